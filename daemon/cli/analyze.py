"""`chestnode analyze`"""

import sys
from contextlib import closing
from pathlib import Path

from chestnode.daemon.cli.console import printable, progress_bar
from chestnode.daemon.config import Analysis
from chestnode.daemon.errors import SettingsError
from chestnode.daemon.logs import configure_logs
from chestnode.daemon.reports import wording
from chestnode.daemon.reports.names import RESULT_PATTERNS
from chestnode.daemon.work.batch import in_date_order
from chestnode.daemon.work.pool import JobFailed, start_workers
from chestnode.pipelines.imaging.folders import files_under, find_studies


def analyze_paths(paths: list[Path], out: Path, config: Path | None) -> bool:
    """Returns whether nothing failed. A study that is rightly not analysed has not."""
    configure_logs()
    (worker,) = start_workers(1)
    with closing(worker), progress_bar() as progress:
        found = find_studies(progress.track(files_under(paths), description="Reading headers"))
        for path, problem in found.damaged.items():
            print(printable(f"{path}: {problem}"), file=sys.stderr)
        if found.strays:
            print(f"Files passed over, as not DICOM or of no study: {len(found.strays)}.", file=sys.stderr)
        if not found.studies and not found.damaged:
            raise SettingsError("Found no DICOM study in the given paths.")
        failures = len(found.damaged)
        out.mkdir(parents=True, exist_ok=True)
        results = in_date_order(found.studies, lambda job: worker.run(job, Analysis().deadline_seconds), config)
        for uid, result in progress.track(results, len(found.studies), description="Analysing studies"):
            if isinstance(result, JobFailed):
                print(f"{uid}: failed: {result}", file=sys.stderr)
                failures += 1
                continue
            _replace_results(out / uid, result.files)
            print(out / uid, *wording.lines(result.findings), sep="\n  ")
    return not failures


def _replace_results(folder: Path, files: dict[str, bytes]) -> None:
    """An earlier run's results must not be left beside these. Any other file stays."""
    folder.mkdir(mode=0o700, exist_ok=True)
    for pattern in RESULT_PATTERNS:
        for stale in folder.glob(pattern):
            stale.unlink()
    for name, content in files.items():
        (folder / name).write_bytes(content)
