"""`chestnode analyze`"""

import sys
from collections import defaultdict
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from chestnode.daemon.cli.console import printable, progress_bar
from chestnode.daemon.config import Analysis, Results
from chestnode.daemon.errors import SettingsError
from chestnode.daemon.logs import configure_logs
from chestnode.daemon.reports import wording
from chestnode.daemon.reports.names import RESULT_PATTERNS
from chestnode.daemon.work.messages import UNREADABLE, JobRequest, JobResult, Prior
from chestnode.daemon.work.pool import JobFailed, start_workers
from chestnode.pipelines.imaging.folders import FoundStudy, files_under, find_studies


def analyze_paths(paths: list[Path], out: Path) -> bool:
    """Returns whether nothing failed. A study that is rightly not analysed has not."""
    configure_logs()
    (worker,) = start_workers(1)
    with closing(worker), progress_bar() as progress, TemporaryDirectory() as scratch:
        found = find_studies(progress.track(files_under(paths), description="Reading headers"))
        for path, problem in found.damaged.items():
            print(printable(f"{path}: {problem}"), file=sys.stderr)
        if found.strays:
            print(f"Files passed over, as not DICOM or of no study: {len(found.strays)}.", file=sys.stderr)
        if not found.studies and not found.damaged:
            raise SettingsError("Found no DICOM study in the given paths.")
        failures = len(found.damaged)
        out.mkdir(parents=True, exist_ok=True)
        history = _History(found.studies, Path(scratch))
        in_order = sorted(found.studies, key=lambda uid: found.studies[uid].latest)
        for uid in progress.track(in_order, description="Analysing studies"):
            request = history.request(uid)
            try:
                result = worker.run(request, Analysis().deadline_seconds)
            except JobFailed as error:
                print(f"{uid}: failed: {error}", file=sys.stderr)
                history.failed.add(uid)
                failures += 1
                continue
            history.remember(result)
            _replace_results(out / uid, result.files)
            print(out / uid, *wording.lines(result.findings), sep="\n  ")
    return not failures


class _History:
    """The records of one run, in a folder that ends with it."""

    def __init__(self, studies: Mapping[str, FoundStudy], folder: Path) -> None:
        self._studies = studies
        self._folder = folder
        self._examined: dict[str, Path | None] = {}
        self.failed: set[str] = set()
        self._of_patient: dict[str, list[str]] = defaultdict(list)
        for uid, study in studies.items():
            if study.patient and study.patient.identified:
                self._of_patient[study.patient.key].append(uid)

    def request(self, uid: str) -> JobRequest:
        study, priors, problem = self._studies[uid], [], None
        for other in self._of_patient[study.patient.key] if study.patient else ():
            found = self._studies[other]
            if other == uid or found.earliest > study.latest or not found.kinds & study.kinds:
                continue
            if other in self.failed:
                problem = UNREADABLE
            elif other not in self._examined:
                priors.append(Prior(other, instances=found.paths))
            elif self._examined[other]:
                priors.append(Prior(other, self._examined[other]))
        return JobRequest(study.paths, Results().series_number, priors=priors, priors_problem=problem)

    def remember(self, result: JobResult) -> None:
        for uid, record in result.records.items():
            path = self._examined[uid] = self._folder / uid if record else None
            if path and record:
                path.write_bytes(record.content)


def _replace_results(folder: Path, files: dict[str, bytes]) -> None:
    """An earlier run's results must not be left beside these. Any other file stays."""
    folder.mkdir(mode=0o700, exist_ok=True)
    for pattern in RESULT_PATTERNS:
        for stale in folder.glob(pattern):
            stale.unlink()
    for name, content in files.items():
        (folder / name).write_bytes(content)
