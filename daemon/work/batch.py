"""Studies on disk, analysed in date order, each with the patient's earlier ones as priors."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from chestnode.daemon.config import Results, load_settings
from chestnode.daemon.work.messages import UNREADABLE, JobRequest, JobResult, Prior
from chestnode.daemon.work.pool import JobFailed
from chestnode.pipelines.imaging.folders import FoundStudy
from chestnode.weights.selection import Selection, verify


def in_date_order(
    studies: Mapping[str, FoundStudy], run: Callable[[JobRequest], JobResult], config: Path | None
) -> Iterator[tuple[str, JobResult | JobFailed]]:
    """With the released models, or with those of the node that has these settings."""
    if models := Selection(load_settings(config).data_dir).chosen() if config else {}:
        verify(models)
    with TemporaryDirectory() as scratch:
        history = _History(studies, Path(scratch))
        for uid in sorted(studies, key=lambda uid: studies[uid].latest):
            try:
                result = run(replace(history.request(uid), models=models))
            except JobFailed as error:
                history.failed.add(uid)
                yield uid, error
            else:
                history.remember(result)
                yield uid, result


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
