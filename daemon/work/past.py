"""Hands a patient's history to a job, and takes back what is to be remembered."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from chestnode.daemon.store.history import History, KnownStudy, Memory, latest_first
from chestnode.daemon.store.spool import Spool
from chestnode.daemon.work.messages import UNREADABLE, JobResult, Prior, Remembered
from chestnode.pipelines.imaging.instances import Kind

MOST_UNEXAMINED = 30
"""Of the latest priors that were never analysed, how many films one job takes on."""
FILMS_PER_CT = 5
TOO_MANY = "Not all earlier CTs have been examined"
UNCONFIRMED = "The PACS does not list the last study that the node remembers under this patient"


@dataclass(frozen=True)
class Confirmation:
    """What the archives said of a patient's studies."""

    study_uids: frozenset[str] | None = None
    """None where there is no archive to ask."""
    problem: str | None = None
    disputed: bool = False
    """Whether the study itself is listed under another patient."""


def _effort(study: KnownStudy) -> int:
    return FILMS_PER_CT if Kind.CT in study.kinds else 1


class Past:
    def __init__(self, history: History, spool: Spool) -> None:
        self._history = history
        self._spool = spool

    def record(self, study: KnownStudy) -> Path | None:
        path = study.memory and self._spool.record(study.uid, study.memory.record)
        return path if path and path.exists() else None

    def source(self, study: KnownStudy) -> Prior | None:
        """The study's record while that is of its present images, and else the images. None if both are gone."""
        record = self.record(study)
        if not (record and study.examined):
            files = [self._spool.instance(study.uid, digest) for digest in self._history.digests(study)]
            present = [file for file in files if file.exists()]
            # A CT that was purged and fetched again lacks its reformats. Its gate notices if it lacks slices.
            if present and (present == files or (Kind.CT in study.kinds and not record)):
                return Prior(study.uid, instances=present)
        return Prior(study.uid, record=record) if record else None

    def priors(
        self, study: KnownStudy, confirmation: Confirmation, *, examine: bool
    ) -> tuple[dict[KnownStudy, Prior], str | None]:
        """The priors for a job, and why there may be more."""
        priors: dict[KnownStudy, Prior] = {}
        problem, room = confirmation.problem, MOST_UNEXAMINED * examine
        merged = [] if confirmation.disputed else self._history.merged_before(study)
        for earlier in latest_first([*self._history.before(study), *merged]):
            if not earlier.whole or (earlier.examined and not earlier.memory):
                continue
            if (
                confirmation.study_uids is not None
                and earlier.uid not in confirmation.study_uids
                and earlier not in merged
            ):
                problem = problem or (None if priors else UNCONFIRMED)
            elif (prior := self.source(earlier)) and (prior.record or (room := room - _effort(earlier)) >= 0):
                priors[earlier] = replace(prior, merged=earlier in merged)
            elif prior and Kind.CT in study.kinds:
                problem = problem or TOO_MANY
            else:
                problem = problem or (None if priors else UNREADABLE)
        return priors, problem

    def store(self, result: JobResult, studies: Sequence[KnownStudy]) -> dict[KnownStudy, Memory | None]:
        """Write the new records of these studies to disk."""
        examined = [study for study in studies if study.uid in result.records]
        return {study: self._stored(study, result.records[study.uid]) for study in examined}

    def _stored(self, study: KnownStudy, remembered: Remembered | None) -> Memory | None:
        if remembered is None:
            return None
        digest = hashlib.sha256(remembered.content).hexdigest()[:32]
        self._spool.write_record(study.uid, digest, remembered.content)
        return Memory(digest, remembered.image_digest, remembered.series_uid, remembered.sop_uid)
