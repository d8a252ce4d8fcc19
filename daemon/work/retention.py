"""Deletes what has outlived its set time, and what the admin purges."""

import time
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any

import structlog
from sqlalchemy import Row

from chestnode.daemon.config import Live
from chestnode.daemon.errors import CommandError
from chestnode.daemon.store.backup import no_backup
from chestnode.daemon.store.events import Action
from chestnode.daemon.store.expiry import DAY_SECONDS, Expiry, Part, Stored
from chestnode.daemon.store.ledger import Ledger
from chestnode.daemon.store.spool import Spool

log = structlog.get_logger()

PATIENCE_SECONDS = 60

Selection = tuple[list[Row[Any]], list[Row[Any]]]
"""The studies to purge, and those that are another patient's now, and lose only their past."""
Holding = Callable[[], AbstractContextManager[set[str]]]
"""Keeps a part of the node from taking up any study, and yields the UIDs of those that it is working on."""


class Retention:
    def __init__(self, live: Live, ledger: Ledger, spool: Spool, holders: Collection[Holding]) -> None:
        self._live = live
        self._expiry = Expiry(ledger)
        self._spool = spool
        self._holders = holders

    @property
    def interval_seconds(self) -> float:
        storage = self._live.settings.storage
        return min(max(min(storage.image_days, storage.result_days) * DAY_SECONDS / 10, 0.5), 600)

    def sweep(self, stopped: Callable[[], bool]) -> None:
        for part in Part:
            due = self._expiry.due(part, self._live.settings)
            for study in due:
                if stopped():
                    return
                with suppress(BlockingIOError), self._alone({study.uid}):
                    for still_due in self._expiry.due(part, self._live.settings, study.id):
                        self._drop(still_due, part)
                self._spool.empty_trash()
            if due and part is Part.EVERYTHING:
                self._expiry.flush()

    def purge(self, choose: Callable[[], Selection], actor: str, *, shun: bool) -> Selection:
        """The files go first, so that a purge that a crash cut short can be repeated."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            uids = {study.uid for studies in choose() for study in studies}
            with suppress(BlockingIOError), self._alone(uids):
                # A search that has just ended may have fetched more.
                whole, corrected = chosen = choose()
                if {study.uid for studies in chosen for study in studies} == uids:
                    for study in corrected:
                        self._spool.trash_superseded(study.uid, *self._expiry.current_files(study.id))
                        self._expiry.scrubbed(study.id, actor)
                    for study in whole:
                        self._spool.trash_study(study.uid)
                    self._expiry.erase([study.id for study in whole], Action.PURGED, actor, shun=shun)
                    break
            if time.monotonic() > deadline:
                raise CommandError(
                    "Nothing was purged: a study is arriving, being searched for or analysed, or a backup is running."
                )
            time.sleep(0.05)
        self._spool.empty_trash()
        self._expiry.flush()
        return chosen

    @contextmanager
    def _alone(self, uids: set[str]) -> Iterator[None]:
        """Raises BlockingIOError if anything else is using these studies."""
        with ExitStack() as stack:
            stack.enter_context(no_backup(self._live.settings.data_dir))
            if any(uids & stack.enter_context(holding()) for holding in self._holders):
                raise BlockingIOError
            yield

    def _drop(self, study: Stored, part: Part) -> None:
        if part is Part.EVERYTHING:
            self._spool.trash_study(study.uid)
            self._expiry.erase([study.id], Action.EXPIRED)
        else:
            if part is Part.IMAGES:
                self._spool.trash_images(study.uid, study.record)
            else:
                self._spool.thin_results(study.uid)
            self._expiry.dropped(study.id, part)
        log.info("expired", study=study.id, part=part)
