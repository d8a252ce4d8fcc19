"""A complete study's way through analysis. Each method is one transaction."""

import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from sqlalchemy import func, select

from chestnode.daemon.config import Peer
from chestnode.daemon.store import history, rows
from chestnode.daemon.store.history import KnownStudy, Memory
from chestnode.daemon.store.ledger import Ledger
from chestnode.daemon.store.outbox import enqueue, settle
from chestnode.daemon.store.schema import State, studies
from chestnode.pipelines.findings import Findings

ATTEMPTS = 2
"""A worker may have been killed from outside, so a study gets a second try."""


@dataclass(frozen=True)
class Claim:
    """A study as it was when a worker took it."""

    id: int
    uid: str
    generation: int
    revision: int
    """That its results will have."""
    attempts: int
    """That have failed."""
    digests: list[str]
    known: KnownStudy | None


@dataclass(frozen=True)
class Outcome:
    """Of an analysis whose files are on disk."""

    findings: Findings
    fingerprint: str
    objects: Sequence[str]
    memories: Mapping[KnownStudy, Memory | None] = field(default_factory=dict)
    """Of this study, and of each prior that was examined or scored again for it."""
    compared: Mapping[KnownStudy, str] = field(default_factory=dict)
    """The priors that the results rest on, with the digests of their images."""


class Studies:
    def __init__(self, ledger: Ledger) -> None:
        self._transaction = ledger.transaction

    def resume(self, within_seconds: float) -> None:
        """At a start: what was being analysed is due again, and what was arriving is due soon."""
        unfinished = studies.update().where(studies.c.state.in_([State.RECEIVING, State.ANALYSING]))
        due_at = func.min(studies.c.due_at, time.time() + within_seconds)
        with self._transaction() as connection:
            connection.execute(unfinished.values(state=State.RECEIVING, due_at=due_at))

    def claim(self, held: Collection[str] = ()) -> Claim | None:
        """The study that has been due for longest, other than those with these UIDs."""
        due = select(studies).where(studies.c.state == State.RECEIVING, studies.c.due_at <= time.time())
        with self._transaction() as connection:
            first = due.where(studies.c.uid.not_in(held)).order_by(studies.c.due_at).limit(1)
            study = connection.execute(first).first()
            if study is None:
                return None
            rows.change(connection, study.id, state=State.ANALYSING)
            digests = rows.digests(connection, study.id)
            known = history.known_study(connection, study.uid)
            return Claim(study.id, study.uid, study.generation, study.revision + 1, study.attempts, digests, known)

    def finish(self, claim: Claim, outcome: Outcome, peers: Mapping[str, Peer]) -> tuple[str, bool]:
        """Commit results with their history. Returns the study's state, and whether they became a revision.

        They do not if the images or the priors changed meanwhile, or if the last revision already says the same.
        """
        findings = outcome.findings
        with self._transaction() as connection:
            study = rows.find(connection, claim.uid)
            if study.generation != claim.generation:
                return study.state, False
            if not all(history.still_holds(connection, *prior) for prior in outcome.compared.items()):
                rows.restart(connection, claim.id, time.time())
                return State.RECEIVING, False
            history.note_comparisons(connection, claim.id, {p.id: digest for p, digest in outcome.compared.items()})
            for examined, memory in outcome.memories.items():
                if rows.find(connection, examined.uid).generation == examined.generation:
                    history.remember(connection, examined.id, memory, time.time(), examined=True)
            rows.change(connection, claim.id, reason_code=findings.reason_code, reason=findings.reason, problem=None)
            if not findings.reportable:
                rows.change(connection, claim.id, state=State.SKIPPED)
                return State.SKIPPED, False
            new = outcome.fingerprint != study.fingerprint
            revision = claim.revision if new else study.revision
            rows.change(connection, claim.id, state=State.SENDING, revision=revision, fingerprint=outcome.fingerprint)
            enqueue(connection, claim.id, revision, outcome.objects, peers)
            settle(connection, claim.id)
            return rows.find(connection, claim.uid).state, new

    def fail(self, claim: Claim, problem: str) -> str:
        with self._transaction() as connection:
            study = rows.find(connection, claim.uid)
            if study.generation != claim.generation:
                return str(study.state)
            attempts = study.attempts + 1
            state = State.RECEIVING if attempts < ATTEMPTS else State.FAILED
            rows.change(connection, claim.id, state=state, attempts=attempts, due_at=time.time(), problem=problem)
            return state
