"""Stores arriving instances, tells fetched from forwarded, and decides when a study counts as complete."""

import errno
import threading
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import structlog
from pydicom import Dataset

from chestnode.daemon.config import Settings
from chestnode.daemon.store.arrivals import Arrivals, Image
from chestnode.daemon.store.spool import Spool
from chestnode.daemon.work.bell import Bell
from chestnode.pipelines.imaging.instances import Kind, is_uid, kind_of, text

log = structlog.get_logger()

BROKEN_SECONDS = 30
"""The least wait after an association broke off: the sender is likely to try again."""
FETCH_SECONDS = 2
"""The least wait for the next image of a forwarded study that a fetch corrects."""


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
    def __init__(self, arrivals: Arrivals, spool: Spool, settings: Settings, bell: Bell) -> None:
        self._bell = bell
        self._arrivals = arrivals
        self._spool = spool
        self._quiet_seconds, self._idle_seconds = settings.listener.quiet_seconds, settings.listener.idle_seconds
        self._least_free_gb = settings.storage.least_free_gb
        self.broken_seconds = max(self._quiet_seconds, min(self._idle_seconds, BROKEN_SECONDS))
        self._writing: list[str] = []
        self._sending: dict[Hashable, str] = {}
        """The study that each open association sent last."""
        self._fetches: dict[str, Fetch] = {}
        self._lock = threading.Condition()

    def receive(
        self, association: Hashable, header: Dataset, content: bytes, *, fetched: bool = False, caller: str = ""
    ) -> None:
        """When this returns, the instance is on disk, or is of a kind that we record and do not keep."""
        study_uid = text(header, "StudyInstanceUID")
        if kind_of(header) is Kind.OTHER:
            if is_uid(study_uid) and (study := self._arrivals.skip(header, caller)):
                log.info("no radiograph or CT so far", study=study)
            with self._lock:
                self._count(study_uid, fetched)
            return
        if not (is_uid(study_uid) and is_uid(text(header, "SOPInstanceUID"))):
            raise UnfitUid
        if self._spool.free_gb() - len(content) / 1e9 < self._least_free_gb:
            raise OSError(errno.ENOSPC, "Less than storage.least_free_gb is free")
        with self._lock:
            self._writing.append(study_uid)
        try:
            image = Image.of(header, self._spool.write_instance(study_uid, content), caller)
            with self._lock:
                self._note(association, image, fetched)
        finally:
            with self._lock:
                self._writing.remove(study_uid)

    def _note(self, association: Hashable, image: Image, fetched: bool) -> None:
        if fetched:
            fetch = self._fetches.get(image.study_uid, Fetch())
            leads, fetch.has_image = not fetch.has_image, True
            self._arrivals.add(image, max(self._quiet_seconds, FETCH_SECONDS), fetched=True, leads=leads)
        else:
            if leads := self._sending.get(association) != image.study_uid:
                self._leave(association, self._quiet_seconds)
            self._sending[association] = image.study_uid
            # Until its association ends, a study waits for as long as an association may be silent.
            self._arrivals.add(image, max(self._quiet_seconds, self._idle_seconds), leads=leads)
        self._count(image.study_uid, fetched)

    @contextmanager
    def holding(self) -> Iterator[set[str]]:
        """Nothing is stored meanwhile. Yields the UIDs of the studies that are arriving."""
        with self._lock:
            yield {*self._writing, *self._sending.values(), *self._fetches}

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
            # A backfill and a search may want the same study.
            self._lock.wait_for(lambda: study_uid not in self._fetches)
            forwarded = self._arrivals.was_forwarded(study_uid)
            fetch = self._fetches[study_uid] = Fetch()
        try:
            yield fetch
            with self._lock:
                all_ours = 0 < fetch.unmarked <= fetch.sent - fetch.marked
                self._arrivals.end_fetch(study_uid, only_fetched=all_ours and not forwarded)
        finally:
            with self._lock:
                del self._fetches[study_uid]
                self._lock.notify_all()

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
            self._bell.ring(wait_seconds)
