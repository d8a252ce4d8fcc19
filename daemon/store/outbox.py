"""Results on their way to peers: one row per file and peer."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, exists, func, select, true, tuple_

from chestnode.daemon.config import Peer
from chestnode.daemon.reports.names import SR_FILE, SUMMARY_FILE, Citation, is_wanted
from chestnode.daemon.states import State
from chestnode.daemon.store import events
from chestnode.daemon.store.events import Action
from chestnode.daemon.store.ledger import Ledger
from chestnode.daemon.store.schema import EVERY_PEER, Delivery, outbox, pauses, studies

LONGEST_WAIT_SECONDS = 60
REFUSALS = 12
"""How often a peer that is up may answer with an error before a file is given up: about six minutes."""

_PENDING, _SENT = outbox.c.state == Delivery.PENDING, outbox.c.state == Delivery.SENT
_UNTOLD = "It gets no captures, so it was not told that its results are superseded."


@dataclass(frozen=True)
class Parcel:
    study_id: int
    study_uid: str
    revision: int
    file: str
    refusals: int
    peer: str
    queued_at: float


def _unpaused(peer: str) -> ColumnElement[bool]:
    return ~exists().where(pauses.c.peer.in_([peer, EVERY_PEER]))


def _due_for(peer: str) -> ColumnElement[bool]:
    """A revision waits for the one before, which must not arrive after it, and which its SR cites."""
    other = outbox.alias()
    same = other.c.study_id == outbox.c.study_id, other.c.peer == peer, other.c.state == Delivery.PENDING
    first = ~exists().where(*same, other.c.revision < outbox.c.revision)
    return _PENDING & (outbox.c.peer == peer) & (outbox.c.due_at <= time.time()) & first & _unpaused(peer)


def back_off_seconds(failures: int) -> int:
    return min(1 << min(failures, 16), LONGEST_WAIT_SECONDS)


def enqueue(
    connection: Connection,
    study_id: int,
    revision: int,
    files: Sequence[str],
    peers: Mapping[str, Peer],
    *,
    only_these: bool = False,
) -> None:
    """Queue each file for each peer that wants it, unless it has it or is about to.

    What other peers refused is forgotten, unless this is for `only_these`.
    """
    among = outbox.c.peer.in_(list(peers)) if only_these else true()
    ours = (outbox.c.study_id == study_id) & (outbox.c.revision == revision)
    connection.execute(outbox.delete().where(ours, outbox.c.state.in_([Delivery.REFUSED, Delivery.WITHDRAWN]), among))
    queued = {tuple(row) for row in connection.execute(select(outbox.c.peer, outbox.c.file).where(ours))}
    served = set(connection.scalars(select(outbox.c.peer).where(outbox.c.study_id == study_id, _SENT)))
    for name, peer in peers.items():
        insert = outbox.insert().values(study_id=study_id, revision=revision, peer=name, queued_at=time.time())
        wanted = [file for file in files if is_wanted(file, peer)]
        for file in wanted:
            if (name, file) not in queued:
                connection.execute(insert.values(file=file))
        if not wanted and name in served and (name, SUMMARY_FILE) not in queued:
            connection.execute(insert.values(file=SUMMARY_FILE, state=Delivery.REFUSED, problem=_UNTOLD))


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
        connection.execute(studies.update().where(sending).values(state=state, problem=problem, touched_at=time.time()))


class Outbox:
    def __init__(self, ledger: Ledger) -> None:
        self._transaction = ledger.transaction

    def due(self, peer: str) -> list[Parcel]:
        """The due files of the study that has waited longest. One that the peer choked on comes last."""
        due = _due_for(peer)
        first = select(outbox.c.study_id).where(due).order_by(outbox.c.due_at, outbox.c.id).limit(1)
        columns = outbox.c.study_id, studies.c.uid, *outbox.c["revision", "file", "refusals", "peer", "queued_at"]
        with self._transaction() as connection:
            study_id = connection.scalar(first)
            if study_id is None:
                return []
            query = select(*columns).join(studies).where(due, outbox.c.study_id == study_id)
            return [Parcel(*row) for row in connection.execute(query.order_by(outbox.c.stalls, outbox.c.id))]

    def is_wanted(self, parcel: Parcel) -> bool:
        """Whether it is still to be sent now."""
        query = select(outbox).where(_PENDING, self._row(parcel), _unpaused(parcel.peer))
        with self._transaction() as connection:
            return connection.execute(query).first() is not None

    def predecessor(self, parcel: Parcel) -> Citation | None:
        """The last SR of the study that the peer has stored, before this revision."""
        earlier = outbox.c.study_id == parcel.study_id, outbox.c.revision < parcel.revision, outbox.c.file == SR_FILE
        query = select(*outbox.c[Citation._fields]).where(*earlier, _SENT, outbox.c.peer == parcel.peer)
        with self._transaction() as connection:
            row = connection.execute(query.order_by(outbox.c.revision.desc())).first()
            return Citation(*row) if row and row.sop_uid else None

    def has_taken_others(self, parcel: Parcel) -> bool:
        """Whether the peer has stored another file of the same results."""
        same = outbox.c.study_id == parcel.study_id, outbox.c.revision == parcel.revision, outbox.c.peer == parcel.peer
        with self._transaction() as connection:
            return connection.execute(select(outbox).where(_SENT, *same)).first() is not None

    def sent(self, parcel: Parcel, stored_as: Citation, commit_due_at: float = 0) -> None:
        stored = {"state": Delivery.SENT, "problem": None, "commit_due_at": commit_due_at, **stored_as._asdict()}
        self._record(parcel, true(), Action.SENT, stored)

    def declined(self, parcel: Parcel, problem: str, *, final: bool) -> None:
        final = final or parcel.refusals + 1 >= REFUSALS
        state, due_at = Delivery.REFUSED if final else Delivery.PENDING, time.time() + back_off_seconds(parcel.refusals)
        values = {"state": state, "refusals": parcel.refusals + 1, "due_at": due_at, "problem": problem}
        self._record(parcel, _PENDING, Action.REFUSED if final else None, values)

    def unreadable(self, parcel: Parcel) -> None:
        """The next analysis must make new files, even if it finds the same."""
        with self._transaction() as connection:
            connection.execute(studies.update().where(studies.c.id == parcel.study_id).values(fingerprint=None))
        self.declined(parcel, "The file under data_dir is gone or damaged.", final=True)

    def postpone(self, peer: str, problem: str, culprit: Parcel) -> int:
        """The peer is away, so all that is due for it waits. Returns for how many seconds."""
        due = _due_for(peer)
        with self._transaction() as connection:
            seconds = back_off_seconds(connection.scalar(select(func.max(outbox.c.attempts)).where(due)) or 0)
            later = {"due_at": time.time() + seconds, "attempts": outbox.c.attempts + 1, "problem": problem}
            connection.execute(outbox.update().where(due).values(later))
            # The study that met the failure goes last, in case it is what the peer chokes on.
            behind = outbox.update().where(_PENDING, outbox.c.peer == peer, outbox.c.study_id == culprit.study_id)
            connection.execute(behind.values(due_at=outbox.c.due_at + 0.001))
            return seconds

    def stalled(self, parcel: Parcel) -> None:
        self._record(parcel, _PENDING, None, {"stalls": outbox.c.stalls + 1})

    def resume(self, peers: Mapping[str, Peer]) -> set[str]:
        """With new settings: whatever waits is due at once. Returns the former peers that results still wait for."""
        problem = "It is no longer a peer with results = true. Its results wait until it is again."
        orphans = outbox.update().where(_PENDING, outbox.c.peer.not_in(list(peers))).values(problem=problem)
        with self._transaction() as connection:
            connection.execute(outbox.update().where(_PENDING).values(due_at=0))
            for row in connection.execute(select(outbox).where(_PENDING, outbox.c.peer.in_(list(peers)))).all():
                if not is_wanted(row.file, peers[row.peer]):
                    connection.execute(outbox.delete().where(outbox.c.id == row.id))
                    settle(connection, row.study_id)
            return set(connection.scalars(orphans.returning(outbox.c.peer)))

    @staticmethod
    def _row(parcel: Parcel) -> ColumnElement[bool]:
        key = parcel.study_id, parcel.revision, parcel.file, parcel.peer
        return tuple_(*outbox.c["study_id", "revision", "file", "peer"]) == key

    def _record(
        self, parcel: Parcel, provided: ColumnElement[bool], action: Action | None, values: Mapping[str, object]
    ) -> None:
        with self._transaction() as connection:
            connection.execute(outbox.update().where(self._row(parcel), provided).values(**values))
            if action:
                detail = f"{parcel.file} of revision {parcel.revision}, to {parcel.peer}. {values['problem'] or ''}"
                events.note(connection, action, parcel.study_id, detail.strip())
            settle(connection, parcel.study_id)
