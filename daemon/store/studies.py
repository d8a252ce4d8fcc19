"""A complete study's way through analysis. Each method is one transaction."""

import json
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydicom import Dataset
from sqlalchemy import Connection, Row, exists, func, select, true

from chestnode.daemon.config import Peer
from chestnode.daemon.reports import wording
from chestnode.daemon.states import State
from chestnode.daemon.store import events, history, rows, schema
from chestnode.daemon.store.events import Action
from chestnode.daemon.store.history import FILMS_FIRST, KnownStudy, Memory
from chestnode.daemon.store.labels import Labels
from chestnode.daemon.store.ledger import Ledger
from chestnode.daemon.store.outbox import enqueue, settle
from chestnode.daemon.store.schema import studies
from chestnode.pipelines.findings import Findings

ATTEMPTS = 3
ATTEMPTS_IF_LOST = 6
"""A kill from outside cannot be told from the kernel's for lack of memory, which the same study would meet again."""
SETTLED_SECONDS = 5
"""After which a study that was only fetched is examined, if no report has needed it."""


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
    due_at: float
    history_only: bool
    served: frozenset[str]
    """The peers that hold results of it."""

    @property
    def is_last_try(self) -> bool:
        return self.attempts + 1 >= ATTEMPTS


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


def _claim(connection: Connection, study: Row[Any]) -> Claim:
    digests, known = rows.digests(connection, study.id), history.known_study(connection, study.uid)
    sent = schema.outbox.c.study_id == study.id, schema.outbox.c.state == schema.Delivery.SENT
    served = frozenset(connection.scalars(select(schema.outbox.c.peer).where(*sent)))
    counts = study.generation, study.revision + 1, study.attempts
    return Claim(study.id, study.uid, *counts, digests, known, study.due_at, study.state == State.SKIPPED, served)


def _summary(findings: Findings) -> dict[str, str]:
    models = " ".join(f"{name}:{version}" for name, version in findings.models.items())
    return {"models": models, "brief": json.dumps(wording.brief(findings))}


def _remember(connection: Connection, memories: Mapping[KnownStudy, Memory | None]) -> None:
    for examined, memory in memories.items():
        if (now := rows.look_up(connection, examined.uid)) and (now.id, now.generation) == (
            examined.id,
            examined.generation,
        ):
            history.remember(connection, examined.id, memory, time.time(), examined=True)


class Studies:
    def __init__(self, ledger: Ledger) -> None:
        self._transaction = ledger.transaction

    def resume(self, within_seconds: float) -> None:
        """At a start: what was being analysed is due again, and what was arriving is due soon."""
        unfinished = studies.update().where(studies.c.state.in_([State.RECEIVING, State.ANALYSING]))
        due_at = func.min(studies.c.due_at, time.time() + within_seconds)
        with self._transaction() as connection:
            connection.execute(unfinished.values(state=State.RECEIVING, due_at=due_at))

    def claim(self, held: Collection[str] = (), ahead: int | None = None, *, only: str = "") -> Claim | None:
        """The film that has been due for longest, or else the CT, other than those with these UIDs.

        A CT must be among the next `ahead`. For a later one the worker would wait for priors, and films for it.
        With `only`, no study but the one with that UID is taken.
        """
        scans = (
            select(studies.c.id).join(schema.history).where(studies.c.state == State.RECEIVING, schema.history.c.has_ct)
        )
        near = ~FILMS_FIRST[0] | studies.c.id.in_(scans.order_by(studies.c.due_at).limit(ahead).correlate(None))
        due = studies.c.state == State.RECEIVING, studies.c.due_at <= time.time(), studies.c.uid.not_in(held)
        chosen = studies.c.uid == only if only else true()
        with self._transaction() as connection:
            first = select(studies).outerjoin(schema.history).where(*due, near, chosen).order_by(*FILMS_FIRST).limit(1)
            if study := connection.execute(first).first():
                rows.change(connection, study.id, state=State.ANALYSING)
            return _claim(connection, study) if study else None

    def settling(self, held: Collection[str], within_seconds: float) -> Claim | None:
        """The next study to fall due, films first, as it would be claimed if nothing more arrived."""
        soon = studies.c.state == State.RECEIVING, studies.c.due_at.between(time.time(), time.time() + within_seconds)
        fresh = studies.c.attempts == 0, studies.c.uid.not_in(held)
        query = select(studies).outerjoin(schema.history).where(*soon, *fresh).order_by(*FILMS_FIRST).limit(1)
        with self._transaction() as connection:
            study = connection.execute(query).first()
            return _claim(connection, study) if study else None

    def unexamined(self, held: Collection[str]) -> Claim | None:
        """A study that is only history and has no record yet, as long as no other waits for a worker."""
        others = studies.alias()
        idle = ~exists().where(others.c.state == State.RECEIVING)
        fetched = (
            studies.c.state == State.SKIPPED,
            studies.c.has_images,
            studies.c.touched_at < time.time() - SETTLED_SECONDS,
        )
        query = select(studies).join(schema.history).where(~schema.history.c.examined, schema.history.c.whole, *fetched)
        with self._transaction() as connection:
            study = connection.execute(query.where(idle, studies.c.uid.not_in(held)).limit(1)).first()
            return _claim(connection, study) if study else None

    def release(self, claim: Claim) -> None:
        """For another worker to take."""
        analysing = studies.update().where(studies.c.id == claim.id, studies.c.state == State.ANALYSING)
        with self._transaction() as connection:
            connection.execute(analysing.values(state=State.RECEIVING))

    def remember(self, memories: Mapping[KnownStudy, Memory | None]) -> None:
        with self._transaction() as connection:
            _remember(connection, memories)

    def pass_over(self, claim: Claim, reason: str) -> None:
        with self._transaction() as connection:
            if rows.find(connection, claim.uid).generation == claim.generation:
                rows.change(connection, claim.id, state=State.SKIPPED, reason=reason)
                events.note(connection, Action.SKIPPED, claim.id, reason)

    def finish(self, claim: Claim, outcome: Outcome, peers: Mapping[str, Peer]) -> tuple[str, bool]:
        """Commit results with their history. Returns the study's state, and whether they became a revision.

        They do not if the images or the priors changed meanwhile, or if the last revision already says the same.
        """
        findings = outcome.findings
        with self._transaction() as connection:
            study = rows.find(connection, claim.uid)
            if study.generation != claim.generation:
                return study.state, False
            if not all(
                claim.known and history.still_holds(connection, claim.known, *prior)
                for prior in outcome.compared.items()
            ):
                rows.restart(connection, claim.id, time.time())
                return State.RECEIVING, False
            history.note_comparisons(connection, claim.id, {p.id: digest for p, digest in outcome.compared.items()})
            _remember(connection, outcome.memories)
            ended = {"reason_code": findings.reason_code, "reason": findings.reason, "touched_at": time.time()}
            rows.change(connection, claim.id, **ended, problem=None)
            if not findings.reportable:
                rows.change(connection, claim.id, state=State.SKIPPED)
                events.note(connection, Action.SKIPPED, claim.id, findings.reason or "")
                return State.SKIPPED, False
            new = outcome.fingerprint != study.fingerprint
            revision = claim.revision if new else study.revision
            current = {"revision": revision, "fingerprint": outcome.fingerprint, "stands": True, **_summary(findings)}
            rows.change(connection, claim.id, **current, state=State.SENDING, has_results=new or study.has_results)
            priors = ", ".join(f"#{prior.id}" for prior in outcome.compared) or "none"
            said = f"Revision {revision}{'' if new else ' stands'}. {findings.reason or f'Priors: {priors}.'}"
            events.note(connection, Action.ANALYSED, claim.id, said)
            if new or study.has_results:
                enqueue(connection, claim.id, revision, outcome.objects, peers)
            settle(connection, claim.id)
            return rows.find(connection, claim.uid).state, new

    def fail(self, claim: Claim, problem: str, most: int = ATTEMPTS) -> str:
        with self._transaction() as connection:
            study = rows.find(connection, claim.uid)
            if study.generation != claim.generation:
                return str(study.state)
            attempts = study.attempts + 1
            state = State.RECEIVING if attempts < most else State.FAILED
            rows.change(
                connection, claim.id, state=state, attempts=attempts, due_at=time.time() + attempts, problem=problem
            )
            events.note(connection, Action.FAILED, claim.id, f"Try {attempts} of {most}. {problem}")
            return state

    def undescribed(self) -> list[tuple[Row[Any], str]]:
        """The studies of an older ledger that lack their names and labels, each with the digest of one image."""
        query = select(studies, func.min(schema.instances.c.digest).label("digest")).join(schema.instances)
        with self._transaction() as connection:
            found = connection.execute(query.where(studies.c.accession.is_(None)).group_by(studies.c.id))
            return [(study, study.digest) for study in found]

    def describe(self, study_id: int, header: Dataset | None, findings: Findings | None) -> None:
        header = header or Dataset()
        with self._transaction() as connection:
            labels = Labels.of(header, "").columns(rows.numbered(connection, study_id))
            summary = _summary(findings) if findings else {}
            rows.change(connection, study_id, **rows.name_columns(header), **labels, **summary)
