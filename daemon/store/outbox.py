"""Results on their way to peers: one row per file and peer."""

import time
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, func, select, true

from chestnode.daemon.reports.names import SUMMARY_FILE
from chestnode.daemon.store.ledger import Ledger
from chestnode.daemon.store.schema import Delivery, State, outbox, studies

LONGEST_WAIT_SECONDS = 60
REFUSALS = 12
"""How often a peer that is up may answer with an error before a file is given up: about six minutes."""

_PENDING = outbox.c.state == Delivery.PENDING


@dataclass(frozen=True)
class Parcel:
    id: int
    study_id: int
    study_uid: str
    revision: int
    file: str
    refusals: int


def _due_for(peer: str) -> ColumnElement[bool]:
    return _PENDING & (outbox.c.peer == peer) & (outbox.c.due_at <= time.time())


def back_off_seconds(failures: int) -> int:
    return min(1 << min(failures, 16), LONGEST_WAIT_SECONDS)


def enqueue(connection: Connection, study_id: int, revision: int, files: Sequence[str], peers: Iterable[str]) -> None:
    """Queue each file for each peer that does not have it, or is not about to."""
    ours = (outbox.c.study_id == study_id) & (outbox.c.revision == revision)
    connection.execute(outbox.delete().where(ours, outbox.c.state == Delivery.REFUSED))
    revived = {"state": Delivery.PENDING, "due_at": 0}
    connection.execute(outbox.update().where(ours, outbox.c.state == Delivery.WITHDRAWN).values(revived))
    queued = {tuple(row) for row in connection.execute(select(outbox.c.peer, outbox.c.file).where(ours))}
    for peer in peers:
        for file in files:
            if (peer, file) not in queued:
                connection.execute(outbox.insert().values(study_id=study_id, revision=revision, file=file, peer=peer))


def withdraw(connection: Connection, study_id: int) -> None:
    connection.execute(outbox.update().where(_PENDING, outbox.c.study_id == study_id).values(state=Delivery.WITHDRAWN))


def settle(connection: Connection, study_id: int) -> None:
    """End a study's sending once nothing is pending. The summary is enough on its own; without it, we have failed."""
    sending = (studies.c.id == study_id) & (studies.c.state == State.SENDING)
    unsent = select(outbox).join(studies).where(sending, _PENDING | (outbox.c.revision == studies.c.revision))
    rows = connection.execute(unsent.where(outbox.c.state != Delivery.SENT)).all()
    if all(row.state == Delivery.REFUSED for row in rows):
        state = State.FAILED if any(row.file == SUMMARY_FILE for row in rows) else State.DELIVERED
        problem = " ".join(f"{row.file} did not reach {row.peer}: {row.problem}" for row in rows) or None
        connection.execute(studies.update().where(sending).values(state=state, problem=problem))


class Outbox:
    def __init__(self, ledger: Ledger) -> None:
        self._transaction = ledger.transaction

    def due(self, peer: str) -> list[Parcel]:
        """The due files of the study that has waited longest."""
        due = _due_for(peer)
        first = select(outbox.c.study_id).where(due).order_by(outbox.c.due_at, outbox.c.id).limit(1)
        columns = outbox.c.id, outbox.c.study_id, studies.c.uid, outbox.c.revision, outbox.c.file, outbox.c.refusals
        with self._transaction() as connection:
            study_id = connection.scalar(first)
            if study_id is None:
                return []
            query = select(*columns).join(studies).where(due, outbox.c.study_id == study_id).order_by(outbox.c.id)
            return [Parcel(*row) for row in connection.execute(query)]

    def is_pending(self, parcel: Parcel) -> bool:
        with self._transaction() as connection:
            return connection.execute(select(outbox).where(_PENDING, outbox.c.id == parcel.id)).first() is not None

    def sent(self, parcel: Parcel) -> None:
        self._record(parcel, true(), state=Delivery.SENT, problem=None)

    def declined(self, parcel: Parcel, problem: str, *, final: bool) -> None:
        state = Delivery.REFUSED if final or parcel.refusals + 1 >= REFUSALS else Delivery.PENDING
        due_at = time.time() + back_off_seconds(parcel.refusals)
        self._record(parcel, _PENDING, state=state, refusals=parcel.refusals + 1, due_at=due_at, problem=problem)

    def postpone(self, peer: str, problem: str, first: Parcel) -> int:
        """The peer is away, so all that is due for it waits. Returns for how many seconds."""
        due = _due_for(peer)
        with self._transaction() as connection:
            seconds = back_off_seconds(connection.scalar(select(func.max(outbox.c.attempts)).where(due)) or 0)
            later = {"due_at": time.time() + seconds, "attempts": outbox.c.attempts + 1, "problem": problem}
            connection.execute(outbox.update().where(due).values(later))
            # The study that met the failure goes last, in case it is what the peer chokes on.
            behind = outbox.update().where(_PENDING, outbox.c.peer == peer, outbox.c.study_id == first.study_id)
            connection.execute(behind.values(due_at=outbox.c.due_at + 0.001))
            return seconds

    def resume(self, peers: Collection[str]) -> set[str]:
        """At a start: whatever waits is due at once. Returns the former peers that results still wait for."""
        problem = "It is no longer a peer with results = true. Its results wait until it is again."
        orphans = outbox.update().where(_PENDING, outbox.c.peer.not_in(peers)).values(problem=problem)
        with self._transaction() as connection:
            connection.execute(outbox.update().where(_PENDING).values(due_at=0))
            return set(connection.scalars(orphans.returning(outbox.c.peer)))

    def _record(self, parcel: Parcel, provided: ColumnElement[bool], **values: object) -> None:
        with self._transaction() as connection:
            connection.execute(outbox.update().where(outbox.c.id == parcel.id, provided).values(values))
            settle(connection, parcel.study_id)
