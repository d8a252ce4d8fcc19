"""Stores arriving instances, and decides when their study counts as complete."""

import hashlib
import threading
from collections.abc import Hashable

import structlog
from pydicom import Dataset

from chestnode.daemon.dimse.entity import IDLE_SECONDS
from chestnode.daemon.store.spool import Spool
from chestnode.daemon.store.studies import Studies
from chestnode.pipelines.imaging.instances import Kind, code, is_uid, kind_of, text

log = structlog.get_logger()

BROKEN_SECONDS = 30
"""The least wait after an association broke off: the sender is likely to try again."""


class UnfitUid(Exception):
    pass


class Intake:
    def __init__(self, studies: Studies, spool: Spool, quiet_seconds: float) -> None:
        self._studies = studies
        self._spool = spool
        self._quiet_seconds = quiet_seconds
        self._broken_seconds = max(quiet_seconds, BROKEN_SECONDS)
        self._sending: dict[Hashable, str] = {}
        """The study that each open association sent last."""
        self._lock = threading.Lock()

    def resume(self) -> None:
        """At a start. Any association that was open has broken off."""
        self._studies.resume(self._broken_seconds)

    def receive(self, association: Hashable, header: Dataset, content: bytes) -> None:
        """When this returns, the instance is on disk, or is of a kind that we record and do not keep."""
        study_uid, sop_uid = text(header, "StudyInstanceUID"), text(header, "SOPInstanceUID")
        modality = code(header, "Modality")[:16]
        if kind_of(header) is Kind.OTHER:
            if is_uid(study_uid) and (study := self._studies.skip(study_uid, modality)):
                log.info("no radiograph or CT so far", study=study)
            return
        if not (is_uid(study_uid) and is_uid(sop_uid)):
            raise UnfitUid
        digest = hashlib.sha256(content).hexdigest()[:32]
        self._spool.write_instance(study_uid, digest, content)
        with self._lock:
            if self._sending.get(association) != study_uid:
                self._leave(association, self._quiet_seconds)
            self._sending[association] = study_uid
            # Until its association ends, a study waits for as long as an association may be silent.
            self._studies.add(study_uid, sop_uid, modality, digest, max(self._quiet_seconds, IDLE_SECONDS))

    def released(self, association: Hashable) -> None:
        with self._lock:
            self._leave(association, self._quiet_seconds)

    def aborted(self, association: Hashable) -> None:
        with self._lock:
            self._leave(association, self._broken_seconds)

    def _leave(self, association: Hashable, wait_seconds: float) -> None:
        study_uid = self._sending.pop(association, None)
        if study_uid and study_uid not in self._sending.values():
            log.info("received", study=self._studies.complete_within(study_uid, wait_seconds))
