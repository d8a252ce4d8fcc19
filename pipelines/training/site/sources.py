"""Where the studies of a table are."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Protocol

from chestnode.pipelines.imaging.folders import files_under, find_studies
from chestnode.pipelines.tables.cells import may_mean, unpadded
from chestnode.pipelines.training.loop import Tracker


class LeftOut(Exception):
    """Why a row is not used, in words that name no patient."""


class Source(Protocol):
    def accessions(self, accession: str) -> Mapping[str, str]:
        """Of the studies that may be meant by this one, by their UIDs."""

    def files(self, study_uid: str) -> AbstractContextManager[Sequence[Path]]: ...


def study_of(accession: str, source: Source) -> str:
    """Spreadsheets drop leading zeros, so a number without any may stand for one with some."""
    if not accession:
        raise LeftOut("It names no study")
    found = {uid: own for uid, own in source.accessions(accession).items() if may_mean(accession, own)}
    if len(uids := list(found)) != 1:
        raise LeftOut("Several studies fit its accession number; give study_uid" if uids else "No such study")
    return uids[0]


class Folder:
    def __init__(self, path: Path, track: Tracker) -> None:
        self._studies = find_studies(track(files_under([path]), "Reading headers")).studies
        self._accessions: dict[str, dict[str, str]] = defaultdict(dict)
        for uid, study in self._studies.items():
            for accession in study.accessions:
                self._accessions[unpadded(accession)][uid] = accession

    def accessions(self, accession: str) -> Mapping[str, str]:
        return self._accessions[unpadded(accession)]

    @contextmanager
    def files(self, study_uid: str) -> Iterator[Sequence[Path]]:
        yield self._studies[study_uid].paths if study_uid in self._studies else []
