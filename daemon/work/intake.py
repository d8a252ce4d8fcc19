"""Stores arriving instances, tells fetched from forwarded, and decides when a study counts as complete."""

import hashlib
import threading
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import structlog
from pydicom import Dataset

from chestnode.daemon.dimse.entity import IDLE_SECONDS
from chestnode.daemon.store.arrivals import Arrivals, Image, modality_of
from chestnode.daemon.store.spool import Spool
from chestnode.pipelines.imaging.instances import Instance, Kind, is_uid, kind_of, text

log = structlog.get_logger()

BROKEN_SECONDS = 30
"""The least wait after an association broke off: the sender is likely to try again."""
FETCH_SECONDS = 2
"""The least wait for the next image of a forwarded study that a fetch corrects."""
MOST_FILMS = 50
"""A study with more images is taken for a CT when an older ledger is read."""


class UnfitUid(Exception):
    pass


@dataclass
class Fetch:
    """Some archives do not mark the images of a C-MOVE as ours. Those count as forwarded until the numbers add up."""

    sent: int = 0
    """By the archive's own count."""
    marked: int = 0
    unmarked: int = 0
    has_image: bool = False
    """A dose report may come before the first one."""

    @property
    def arrived(self) -> int:
        return self.marked + self.unmarked


class Intake:
    def __init__(self, arrivals: Arrivals, spool: Spool, quiet_seconds: float) -> None:
        self._arrivals = arrivals
        self._spool = spool
        self._quiet_seconds = quiet_seconds
        self.broken_seconds = max(quiet_seconds, BROKEN_SECONDS)
        self._sending: dict[Hashable, str] = {}
        """The study that each open association sent last."""
        self._fetches: dict[str, Fetch] = {}
        self._lock = threading.Lock()

    def resume(self) -> None:
        """At a start: give the studies of an older ledger their place in their patients' histories."""
        for study_uid, digests in self._arrivals.unread():
            images = []
            for digest in digests if len(digests) <= MOST_FILMS else digests[:1]:
                with suppress(Exception):  # The admin may have deleted the file, and a damaged one has been reported.
                    images.append(Image.of(Instance.read(self._spool.instance(study_uid, digest)).header, digest))
            if images:
                self._arrivals.read(study_uid, images)

    def receive(self, association: Hashable, header: Dataset, content: bytes, *, fetched: bool = False) -> None:
        """When this returns, the instance is on disk, or is of a kind that we record and do not keep."""
        study_uid = text(header, "StudyInstanceUID")
        if kind_of(header) is Kind.OTHER:
            if is_uid(study_uid) and (study := self._arrivals.skip(study_uid, modality_of(header))):
                log.info("no radiograph or CT so far", study=study)
            with self._lock:
                self._count(study_uid, fetched)
            return
        image = Image.of(header, hashlib.sha256(content).hexdigest()[:32])
        if not (is_uid(study_uid) and is_uid(image.uid)):
            raise UnfitUid
        self._spool.write_instance(study_uid, image.digest, content)
        with self._lock:
            if fetched:
                fetch = self._fetches.get(study_uid, Fetch())
                leads, fetch.has_image = not fetch.has_image, True
                self._arrivals.add(image, max(self._quiet_seconds, FETCH_SECONDS), fetched=True, leads=leads)
            else:
                if leads := self._sending.get(association) != study_uid:
                    self._leave(association, self._quiet_seconds)
                self._sending[association] = study_uid
                # Until its association ends, a study waits for as long as an association may be silent.
                self._arrivals.add(image, max(self._quiet_seconds, IDLE_SECONDS), leads=leads)
            self._count(study_uid, fetched)

    def released(self, association: Hashable) -> None:
        with self._lock:
            self._leave(association, self._quiet_seconds)

    def aborted(self, association: Hashable) -> None:
        with self._lock:
            self._leave(association, self.broken_seconds)

    @contextmanager
    def fetching(self, study_uid: str) -> Iterator[Fetch]:
        """Around all requests for one study. If they fail, unmarked images get a report: better that than none."""
        with self._lock:
            forwarded = self._arrivals.was_forwarded(study_uid)
            fetch = self._fetches[study_uid] = Fetch()
        try:
            yield fetch
            with self._lock:
                all_ours = 0 < fetch.unmarked <= fetch.sent - fetch.marked
                self._arrivals.end_fetch(study_uid, only_fetched=all_ours and not forwarded)
        finally:
            with self._lock:
                self._fetches.pop(study_uid, None)

    def being_fetched(self) -> set[str]:
        with self._lock:
            return set(self._fetches)

    def _count(self, study_uid: str, marked: bool) -> None:
        if fetch := self._fetches.get(study_uid):
            fetch.marked += marked
            fetch.unmarked += not marked

    def _leave(self, association: Hashable, wait_seconds: float) -> None:
        study_uid = self._sending.pop(association, None)
        if study_uid and study_uid not in self._sending.values():
            log.info("received", study=self._arrivals.complete_within(study_uid, wait_seconds))
