"""The audit log, which is also each study's timeline. It names a study by its number, and never a patient."""

import time
from collections.abc import Iterator
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any

from sqlalchemy import ColumnElement, Connection, select, true

from chestnode.daemon.states import State
from chestnode.daemon.store.ledger import Ledger
from chestnode.daemon.store.schema import events, studies

NODE = "node"
"""The actor of what happens by itself."""
_PAGE = 5000


class Action(StrEnum):
    RECEIVED = "received"
    FETCHED = "fetched"
    CORRECTED = "corrected"
    ANALYSED = "analysed"
    SKIPPED = "skipped"
    FAILED = "failed"
    SENT = "sent"
    REFUSED = "refused"
    COMMITTED = "committed"
    LOST = "lost"
    VIEWED = "viewed"
    EXPIRED = "expired"
    PURGED = "purged"
    STEERED = "steered"
    LOGIN = "login"


def note(connection: Connection, action: Action, study_id: int | None, detail: str = "", actor: str = NODE) -> None:
    row = {"at": time.time(), "study_id": study_id, "action": action, "actor": actor, "detail": detail}
    connection.execute(events.insert(), row)


def moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


class Events:
    def __init__(self, ledger: Ledger) -> None:
        self._transaction = ledger.transaction

    def note(self, action: Action, study_id: int | None, detail: str, actor: str) -> None:
        with self._transaction() as connection:
            note(connection, action, study_id, detail, actor)

    def of(self, study_id: int) -> list[dict[str, Any]]:
        return list(self._read(events.c.study_id == study_id))

    def since(self, start: datetime | None) -> Iterator[dict[str, Any]]:
        return self._read(events.c.at >= start.timestamp() if start else true())

    def _read(self, where: ColumnElement[bool]) -> Iterator[dict[str, Any]]:
        """Oldest first, with the UID of each study that has not been purged."""
        query, last = select(events, studies.c.uid, studies.c.state).outerjoin(studies).order_by(events.c.id), 0
        while True:
            with self._transaction() as connection:
                page = connection.execute(query.where(where, events.c.id > last).limit(_PAGE)).all()
            for row in page:
                study = {"study": row.study_id, "study_instance_uid": None if row.state == State.PURGED else row.uid}
                yield {"at": moment(row.at), "action": row.action, "actor": row.actor, **study, "detail": row.detail}
            if len(page) < _PAGE:
                return
            last = page[-1].id
