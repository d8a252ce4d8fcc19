"""Which delivered results a peer has promised to keep."""

import time
from collections.abc import Collection, Mapping
from typing import Any

from sqlalchemy import ColumnElement, Row, select

from chestnode.daemon.states import State
from chestnode.daemon.store import events, rows
from chestnode.daemon.store.events import Action
from chestnode.daemon.store.ledger import Ledger
from chestnode.daemon.store.schema import Commitment, Delivery, outbox, studies

BATCH = 500
AGAIN_SECONDS = 3600
RESENDS = 2
RESEND_SECONDS = 86_400
"""A file that a peer lacks later than this has probably been deleted on purpose, and is not sent again."""

_CURRENT = (outbox.c.state == Delivery.SENT) & (outbox.c.revision == studies.c.revision) & studies.c.stands


def unconfirmed(peers: Collection[str]) -> ColumnElement[bool]:
    """Of the outbox joined with its studies: the files that one of these peers has, and has not committed to."""
    open_question = outbox.c.commitment.is_(None) | (outbox.c.commitment == Commitment.FAILED)
    return _CURRENT & outbox.c.peer.in_(list(peers)) & open_question


class Commitments:
    def __init__(self, ledger: Ledger) -> None:
        self._transaction = ledger.transaction

    def due(self, peer: str) -> list[Row[Any]]:
        waiting = outbox.c.peer == peer, outbox.c.commitment.is_(None), outbox.c.commit_due_at <= time.time()
        query = select(outbox, studies.c.uid.label("study_uid")).join(studies).where(_CURRENT, *waiting)
        with self._transaction() as connection:
            return list(connection.execute(query.limit(BATCH)))

    def asking(self, sop_uids: Mapping[int, str], transaction_uid: str) -> None:
        """By row. It is asked again if no answer comes."""
        asked = {"transaction_uid": transaction_uid, "commit_due_at": time.time() + AGAIN_SECONDS}
        with self._transaction() as connection:
            for row_id, sop_uid in sop_uids.items():
                connection.execute(outbox.update().where(outbox.c.id == row_id).values(sop_uid=sop_uid, **asked))

    def waive(self, row_ids: Collection[int]) -> None:
        with self._transaction() as connection:
            connection.execute(outbox.update().where(outbox.c.id.in_(row_ids)).values(commitment=Commitment.WAIVED))

    def answered(self, transaction_uid: str, kept: Collection[str], lost: Collection[str]) -> None:
        """Only the peer that was asked knows the transaction's UID."""
        asked = outbox.c.transaction_uid == transaction_uid, outbox.c.commitment.is_(None)
        with self._transaction() as connection:
            for row in connection.execute(select(outbox).join(studies).where(_CURRENT, *asked)).all():
                own, detail = outbox.update().where(outbox.c.id == row.id), f"{row.file}, at {row.peer}"
                if row.sop_uid in lost:
                    events.note(connection, Action.LOST, row.study_id, detail)
                    if row.losses < RESENDS and time.time() - row.queued_at < RESEND_SECONDS:
                        connection.execute(own.values(state=Delivery.PENDING, due_at=0, losses=row.losses + 1))
                        rows.change(connection, row.study_id, state=State.SENDING)
                    else:
                        connection.execute(own.values(commitment=Commitment.FAILED))
                        problem = f"{row.peer} does not commit to keeping {row.file}, so the results stay here."
                        rows.change(connection, row.study_id, problem=problem)
                elif row.sop_uid in kept:
                    connection.execute(own.values(commitment=Commitment.COMMITTED))
                    events.note(connection, Action.COMMITTED, row.study_id, detail)
