"""Results on their way to peers: one row per file and peer."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, func, select, true

from chestnode.daemon.config import Peer
from chestnode.daemon.reports.names import SR_FILE, SUMMARY_FILE, is_wanted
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


def enqueue(
    connection: Connection, study_id: int, revision: int, files: Sequence[str], peers: Mapping[str, Peer]
) -> None:
    """Queue each file for each peer that wants it, unless it has it or is about to."""
    ours = (outbox.c.study_id == study_id) & (outbox.c.revision == revision)
    connection.execute(outbox.delete().where(ours, outbox.c.state == Delivery.REFUSED))
    revived = {"state": Delivery.PENDING, "due_at": 0}
    connection.execute(outbox.update().where(ours, outbox.c.state == Delivery.WITHDRAWN).values(revived))
    _drop_unwanted(connection, peers, ours)
    queued = {tuple(row) for row in connection.execute(select(outbox.c.peer, outbox.c.file).where(ours))}
    for name, peer in peers.items():
        for file in files:
            if (name, file) not in queued and is_wanted(file, peer):
                connection.execute(outbox.insert().values(study_id=study_id, revision=revision, file=file, peer=name))


def _drop_unwanted(connection: Connection, peers: Mapping[str, Peer], among: ColumnElement[bool]) -> set[int]:
    """A kind of result may have been turned off since its files were queued. Returns the studies that lose some."""
    waiting = connection.execute(select(outbox).where(_PENDING, among, outbox.c.peer.in_(list(peers)))).all()
    unwanted = [row for row in waiting if not is_wanted(row.file, peers[row.peer])]
    for row in unwanted:
        connection.execute(outbox.delete().where(outbox.c.id == row.id))
    return {row.study_id for row in unwanted}


def withdraw(connection: Connection, study_id: int) -> None:
    connection.execute(outbox.update().where(_PENDING, outbox.c.study_id == study_id).values(state=Delivery.WITHDRAWN))


def settle(connection: Connection, study_id: int) -> None:
    """End a study's sending once nothing is pending. The summary or the SR is enough; with neither, we have failed."""
    sending = (studies.c.id == study_id) & (studies.c.state == State.SENDING)
    latest = select(outbox).join(studies).where(sending, _PENDING | (outbox.c.revision == studies.c.revision))
    rows = connection.execute(latest).all()
    unsent = [row for row in rows if row.state != Delivery.SENT]
    if all(row.state == Delivery.REFUSED for row in unsent):
        served = {row.peer for row in rows if row.state == Delivery.SENT and row.file in (SUMMARY_FILE, SR_FILE)}
        state = State.DELIVERED if all(row.peer in served for row in unsent) else State.FAILED
        problem = " ".join(f"{row.file} did not reach {row.peer}: {row.problem}" for row in unsent) or None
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

    def last_sr_class(self, peer: str, parcel: Parcel) -> str | None:
        """In which the peer stored the latest SR before this revision."""
        earlier = outbox.c.study_id == parcel.study_id, outbox.c.revision < parcel.revision, outbox.c.peer == peer
        query = select(outbox.c.sop_class).where(*earlier, outbox.c.file == SR_FILE, outbox.c.state == Delivery.SENT)
        with self._transaction() as connection:
            sop_class: str | None = connection.scalar(query.order_by(outbox.c.revision.desc()).limit(1))
            return sop_class

    def sent(self, parcel: Parcel, sop_class: str | None = None) -> None:
        self._record(parcel, true(), state=Delivery.SENT, problem=None, sop_class=sop_class)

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

    def resume(self, peers: Mapping[str, Peer]) -> set[str]:
        """At a start: whatever waits is due at once. Returns the former peers that results still wait for."""
        problem = "It is no longer a peer with results = true. Its results wait until it is again."
        orphans = outbox.update().where(_PENDING, outbox.c.peer.not_in(list(peers))).values(problem=problem)
        with self._transaction() as connection:
            connection.execute(outbox.update().where(_PENDING).values(due_at=0))
            for study_id in _drop_unwanted(connection, peers, true()):
                settle(connection, study_id)
            return set(connection.scalars(orphans.returning(outbox.c.peer)))

    def _record(self, parcel: Parcel, provided: ColumnElement[bool], **values: object) -> None:
        with self._transaction() as connection:
            connection.execute(outbox.update().where(outbox.c.id == parcel.id, provided).values(values))
            settle(connection, parcel.study_id)
