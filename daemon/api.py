"""For notebooks and scripts: the findings that the node and `chestnode analyze` give."""

import os
from dataclasses import replace
from pathlib import Path

from chestnode.daemon.reports.flat import as_row
from chestnode.daemon.work.batch import in_date_order
from chestnode.daemon.work.job import run_job
from chestnode.daemon.work.messages import JobResult
from chestnode.pipelines.findings import Findings
from chestnode.pipelines.imaging.folders import files_under, find_studies

__all__ = ["Findings", "analyze", "as_row"]


def analyze(*paths: str | os.PathLike[str], config: str | os.PathLike[str] | None = None) -> list[Findings]:
    """Of each study in these files and folders, oldest first, and compared with the patient's earlier ones among them.

    With `config`, the models are those of the node with these settings. Raises a ValueError for a damaged file, and if
    there is no study.
    """
    found = find_studies(files_under(map(Path, paths)))
    for path, problem in found.damaged.items():
        raise ValueError(f"{path}: {problem}")
    if not found.studies:
        raise ValueError("Found no DICOM study in the given paths.")
    results = in_date_order(
        found.studies, lambda job: run_job(replace(job, findings_only=True)), Path(config) if config else None
    )
    return [result.findings for _, result in results if isinstance(result, JobResult)]
