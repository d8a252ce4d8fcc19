"""Which studies have outlived their set times, and their removal from the ledger."""

import time
from collections.abc import Collection
from enum import StrEnum
from typing import NamedTuple

from sqlalchemy import ColumnElement, exists, select

from chestnode.daemon.config import Settings
from chestnode.daemon.states import State
from chestnode.daemon.store import events, merges, rows
from chestnode.daemon.store.commitments import unconfirmed
from chestnode.daemon.store.events import Action
from chestnode.daemon.store.history import reissue
from chestnode.daemon.store.ledger import Ledger
from chestnode.daemon.store.schema import Delivery, comparisons, history, instances, outbox, strangers, studies

DAY_SECONDS = 86_400


class Part(StrEnum):
    IMAGES = "images"
    RESULTS = "results"
    EVERYTHING = "everything"


class Stored(NamedTuple):
    id: int
    uid: str
    record: str | None


def _expired(part: Part, settings: Settings) -> ColumnElement[bool]:
    storage, own = settings.storage, outbox.c.study_id == studies.c.id
    known = history.alias()
    days = {Part.IMAGES: storage.image_days, Part.RESULTS: storage.result_days}.get(part, storage.history_days)
    done = studies.c.state.in_([State.DELIVERED, State.SKIPPED]) & (
        studies.c.touched_at < time.time() - days * DAY_SECONDS
    )
    done &= ~exists().where(own, outbox.c.state == Delivery.PENDING)
    if part is Part.IMAGES:
        unexamined = exists().where(known.c.study_id == studies.c.id, known.c.whole, ~known.c.examined)
        return done & studies.c.has_images & ~unexamined
    done &= ~exists().where(own, unconfirmed(settings.committers))
    if part is Part.EVERYTHING:
        return done
    # Results that a peer did not get are the only copy, and stay as long as the history.
    latest = own, outbox.c.revision == studies.c.revision
    return (
        done
        & studies.c.has_results
        & exists().where(*latest)
        & ~exists().where(*latest, outbox.c.state != Delivery.SENT)
    )


class Expiry:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def due(self, part: Part, settings: Settings, study_id: int | None = None) -> list[Stored]:
        query = select(studies.c.id, studies.c.uid, history.c.record).outerjoin(history).where(_expired(part, settings))
        with self._ledger.transaction() as connection:
            return [
                Stored(*row) for row in connection.execute(query.where(studies.c.id == study_id) if study_id else query)
            ]

    def dropped(self, study_id: int, part: Part) -> None:
        with self._ledger.transaction() as connection:
            rows.change(connection, study_id, **{f"has_{part}": False})
            events.note(connection, Action.EXPIRED, study_id, f"its {part}")

    def erase(
        self, study_ids: Collection[int], action: Action, actor: str = events.NODE, *, shun: bool = False
    ) -> None:
        """All that stays of a study is its number, which the audit log uses and no other study may get.

        With `shun`, so does a digest of its UID, lest it be fetched again; and what rested on it is reissued.
        """
        blank = {column.name: None for column in studies.c if column.nullable} | {"modality": "", "state": State.PURGED}
        with self._ledger.transaction() as connection:
            for study_id in study_ids:
                study = rows.numbered(connection, study_id)
                patient, mark = rows.patient_of(study), rows.shunned(study.uid) if shun else "purged"
                if shun:
                    reissue(connection, comparisons.c.prior_id == study_id, time.time())
                connection.execute(comparisons.delete().where(comparisons.c.prior_id == study_id))
                for table in (comparisons, outbox, history, instances, strangers):
                    connection.execute(table.delete().where(table.c.study_id == study_id))
                rows.change(connection, study_id, **blank, uid=f"{mark} {study_id}", stands=False, forwarded=False)
                events.note(connection, action, study_id, "everything", actor)
                if patient:
                    merges.drop_if_empty(connection, merges.identity_of(patient))

    def current_files(self, study_id: int) -> tuple[set[str], int]:
        """Of a corrected study: the digests of its images and its record, and the first revision to keep."""
        with self._ledger.transaction() as connection:
            study = rows.numbered(connection, study_id)
            record = connection.scalar(select(history.c.record).where(history.c.study_id == study_id))
            return {*rows.digests(connection, study_id), record or ""}, study.revision + (not study.stands)

    def scrubbed(self, study_id: int, actor: str) -> None:
        with self._ledger.transaction() as connection:
            connection.execute(strangers.delete().where(strangers.c.study_id == study_id))
            if not rows.numbered(connection, study_id).stands:
                rows.change(connection, study_id, fingerprint=None)
            events.note(connection, Action.PURGED, study_id, "what it held under another identity", actor)

    def flush(self) -> None:
        self._ledger.truncate_log()
