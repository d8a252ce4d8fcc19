"""A study's way through the ledger. Each method is one transaction."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Row, bindparam, func, select
from sqlalchemy.dialects.sqlite import insert

from chestnode.daemon.store.ledger import Ledger
from chestnode.daemon.store.outbox import enqueue, settle
from chestnode.daemon.store.schema import State, instances, studies
from chestnode.pipelines.findings import Findings
from chestnode.pipelines.refusal import NO_CHEST_MODALITY, Reason

ATTEMPTS = 2
"""A worker may have been killed from outside, so a study gets a second try."""

# Built once, because they run for every instance received.
_STUDY = select(studies).where(studies.c.uid == bindparam("study_uid"))
_CHANGE = studies.update().where(studies.c.id == bindparam("study_id"))
_INSTANCE = insert(instances)
_INSTANCE = _INSTANCE.on_conflict_do_update(
    instances.primary_key,
    set_={"digest": _INSTANCE.excluded.digest},
    where=instances.c.digest != _INSTANCE.excluded.digest,
)


@dataclass(frozen=True)
class Claim:
    """A study as it was when a worker took it."""

    id: int
    uid: str
    generation: int
    revision: int
    """That its results will have."""
    digests: list[str]


def _find(connection: Connection, uid: str) -> Row[Any]:
    return connection.execute(_STUDY, {"study_uid": uid}).one()


def _change(connection: Connection, study_id: int, **values: object) -> None:
    connection.execute(_CHANGE, {"study_id": study_id, **values})


def _create(connection: Connection, uid: str, modality: str) -> Row[Any]:
    """A study is skipped until a radiograph or CT of it arrives."""
    reason = {"reason_code": Reason.NO_CHEST_MODALITY, "reason": NO_CHEST_MODALITY}
    row = {"uid": uid, "modality": modality, "state": State.SKIPPED, "received_at": time.time(), **reason}
    return connection.execute(studies.insert().returning(studies), row).one()


class Studies:
    def __init__(self, ledger: Ledger) -> None:
        self._transaction = ledger.transaction

    def skip(self, uid: str, modality: str) -> int | None:
        """Record a study for an object that we do not analyse, and return its id. A known study is left alone."""
        with self._transaction() as connection:
            known = connection.execute(_STUDY, {"study_uid": uid}).first()
            return None if known else int(_create(connection, uid, modality).id)

    def add(self, uid: str, sop_uid: str, modality: str, digest: str, wait_seconds: float) -> None:
        """Record an image. An identical resend starts nothing, unless the study had failed."""
        with self._transaction() as connection:
            study = connection.execute(_STUDY, {"study_uid": uid}).first() or _create(connection, uid, modality)
            changed = connection.execute(_INSTANCE, {"study_id": study.id, "uid": sop_uid, "digest": digest}).rowcount
            if changed or study.state in (State.RECEIVING, State.FAILED):
                _change(
                    connection,
                    study.id,
                    state=State.RECEIVING,
                    modality=modality,
                    due_at=time.time() + wait_seconds,
                    generation=study.generation + 1,
                    attempts=0,
                    reason_code=None,
                    reason=None,
                    problem=None,
                )

    def complete_within(self, uid: str, seconds: float) -> int:
        with self._transaction() as connection:
            study = _find(connection, uid)
            _change(connection, study.id, due_at=min(study.due_at, time.time() + seconds))
            return int(study.id)

    def resume(self, within_seconds: float) -> None:
        """At a start: what was being analysed is due again, and what was arriving is due soon."""
        unfinished = studies.update().where(studies.c.state.in_([State.RECEIVING, State.ANALYSING]))
        due_at = func.min(studies.c.due_at, time.time() + within_seconds)
        with self._transaction() as connection:
            connection.execute(unfinished.values(state=State.RECEIVING, due_at=due_at))

    def claim(self, busy: Sequence[int] = ()) -> Claim | None:
        """The study that has been due for longest, other than those that a worker still has."""
        due = select(studies).where(studies.c.state == State.RECEIVING, studies.c.due_at <= time.time())
        with self._transaction() as connection:
            study = connection.execute(due.where(studies.c.id.not_in(busy)).order_by(studies.c.due_at).limit(1)).first()
            if study is None:
                return None
            _change(connection, study.id, state=State.ANALYSING)
            digests = connection.scalars(select(instances.c.digest).where(instances.c.study_id == study.id))
            return Claim(study.id, study.uid, study.generation, study.revision + 1, list(digests))

    def finish(
        self, claim: Claim, findings: Findings, fingerprint: str, objects: Sequence[str], peers: Iterable[str]
    ) -> tuple[str, bool]:
        """Commit results that are on disk. Returns the study's state, and whether they became a revision.

        They do not if images arrived meanwhile, or if the last revision already says the same.
        """
        with self._transaction() as connection:
            study = _find(connection, claim.uid)
            if study.generation != claim.generation:
                return study.state, False
            _change(connection, claim.id, reason_code=findings.reason_code, reason=findings.reason, problem=None)
            if not findings.reportable:
                _change(connection, claim.id, state=State.SKIPPED)
                return State.SKIPPED, False
            new = fingerprint != study.fingerprint
            revision = claim.revision if new else study.revision
            _change(connection, claim.id, state=State.SENDING, revision=revision, fingerprint=fingerprint)
            enqueue(connection, claim.id, revision, objects, peers)
            settle(connection, claim.id)
            return _find(connection, claim.uid).state, new

    def fail(self, claim: Claim, problem: str) -> str:
        with self._transaction() as connection:
            study = _find(connection, claim.uid)
            if study.generation != claim.generation:
                return str(study.state)
            state = State.RECEIVING if study.attempts + 1 < ATTEMPTS else State.FAILED
            _change(connection, claim.id, state=state, attempts=study.attempts + 1, due_at=time.time(), problem=problem)
            return state
