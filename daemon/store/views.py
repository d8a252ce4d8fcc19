"""The ledger as the web pages, the metrics and `show` read it."""

import json
import re
import time
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, Select, and_, false, func, or_, select, true

from chestnode.daemon.errors import CommandError
from chestnode.daemon.states import State
from chestnode.daemon.store import merges, rows
from chestnode.daemon.store.commitments import unconfirmed
from chestnode.daemon.store.ledger import Ledger
from chestnode.daemon.store.schema import EVERY_PEER, Delivery, history, outbox, pauses, studies, users
from chestnode.pipelines.imaging.patients import Patient

PAGE = 200
MOST_WORDS = 8
_URGENCY = {"worse": 0, "mixed": 1}
_KEPT = studies.c.state != State.PURGED


@dataclass(frozen=True)
class Backlog:
    """What waits for one peer."""

    files: int = 0
    oldest_seconds: float = 0
    problem: str | None = None
    paused: bool = False
    uncommitted: int = 0


def brief(study: Row[Any]) -> dict[str, Any]:
    """What the study's current results say. Empty if it has none."""
    return dict(json.loads(study.brief)) if study.stands and study.brief else {}


def _studies(connection: Connection, where: ColumnElement[bool], limit: int | None = None) -> list[Row[Any]]:
    """The latest to arrive first."""
    query = select(studies, history.c.latest.label("acquired")).outerjoin(history).where(_KEPT, where)
    return list(connection.execute(query.order_by(studies.c.id.desc()).limit(limit)))


def _of_patient(connection: Connection, study: Row[Any]) -> list[Row[Any]]:
    """The latest to be taken first."""
    patient = rows.patient_of(study)
    if not (patient and patient.identified):
        return [study]
    group = merges.group(connection, merges.identity_of(patient))
    found = _studies(connection, group.studies)
    same = [row for row in found if (other := rows.patient_of(row)) and group.joins(patient, other)]
    return sorted(same, key=lambda row: row.acquired or datetime.min, reverse=True)


class Views:
    def __init__(self, ledger: Ledger) -> None:
        self._transaction = ledger.transaction

    def study(self, name: str, *, bare_number: bool = True) -> Row[Any]:
        """By Study Instance UID, accession number or its own number. With a # before it, that alone counts.

        Where a mistake would do harm, a `bare_number` must not count: it may be an accession number that we lack.
        """
        number = re.fullmatch(("#?" if bare_number else "#") + "([1-9][0-9]{0,14})", name)
        named = studies.c.id == int(number[1]) if number else false()
        if not (number and name.startswith("#")):
            named |= (studies.c.uid == name) | (studies.c.accession == name)
        with self._transaction() as connection:
            found = _studies(connection, named, PAGE) if name else []
        if len(found) != 1:
            numbers = ", ".join(f"'#{study.id}'" for study in found)
            raise CommandError(
                f"That fits several studies. Name one of {numbers}."
                if found
                else "No such study. Its own number is written '#17'."
            )
        return found[0]

    def numbered(self, number: int) -> Row[Any]:
        return self.study(f"#{number}")

    def search(self, words: str = "", state: str = "") -> list[Row[Any]]:
        """A name fits if it holds every word, in any order and letter case."""
        exact = [func.lower(column) == func.lower(words) for column in studies.c["uid", "accession", "patient_id"]]
        parts = re.findall(r"[^\s,^]+", words.casefold())[:MOST_WORDS] or [words]
        named = (func.casefold(studies.c.patient_name).contains(part, autoescape=True) for part in parts)
        fits = or_(*exact, and_(*named)) if words else true()
        with self._transaction() as connection:
            return _studies(connection, fits & (studies.c.state == state if state else true()), PAGE)

    def of_patient(self, study: Row[Any]) -> list[Row[Any]]:
        with self._transaction() as connection:
            return _of_patient(connection, study)

    def ward(self, days: float) -> list[Row[Any]]:
        """The latest chest study of each patient who had one forwarded in so many days, the worsening first."""
        reported = studies.c.forwarded & (studies.c.state != State.SKIPPED) & ~studies.c.excluded
        latest: dict[int, Row[Any]] = {}
        seen: set[int] = set()
        with self._transaction() as connection:
            recent = _studies(connection, reported & (studies.c.received_at > time.time() - days * 86_400))
        for study in recent:
            if study.id not in seen:
                own = [s for s in self.of_patient(study) if s.forwarded and s.state != State.SKIPPED and not s.excluded]
                seen.update(other.id for other in own)
                latest |= {other.id: other for other in own[:1]}

        def urgency(study: Row[Any]) -> tuple[int, float]:
            said = brief(study)
            return _URGENCY.get(said.get("verdict", ""), 2), -said.get("change", 0)

        return sorted(latest.values(), key=urgency)

    def standing(self, patient_id: str | None) -> list[tuple[Row[Any], Patient]]:
        """The studies with current results, of everybody or of one ID and those merged with it, in order of arrival."""
        columns = studies.c["uid", "revision", "accession", "excluded", "patient_id", "issuer", "birth_date", "sex"]
        query: Select[Any] = select(*columns).add_columns(history.c.latest).outerjoin(history)
        query = query.where(studies.c.stands, _KEPT).order_by(studies.c.id)
        with self._transaction() as connection:
            if patient_id is not None:
                issuers = connection.scalars(
                    select(studies.c.issuer).where(studies.c.patient_id == patient_id).distinct()
                )
                groups = [merges.group(connection, (patient_id, issuer)).studies for issuer in issuers.all()]
                query = query.where(or_(false(), *groups))
            renamed = merges.renaming(connection)
            return [(row, renamed(patient)) for row in connection.execute(query) if (patient := rows.patient_of(row))]

    def deliveries(self, study: Row[Any]) -> list[Row[Any]]:
        latest = outbox.c.study_id == study.id, outbox.c.revision == study.revision
        with self._transaction() as connection:
            return list(connection.execute(select(outbox).where(*latest).order_by(outbox.c.peer, outbox.c.id)))

    def failed(self) -> list[int]:
        with self._transaction() as connection:
            return list(connection.scalars(select(studies.c.id).where(studies.c.state == State.FAILED)))

    def counts(self) -> Counter[str]:
        """Of studies, by state."""
        with self._transaction() as connection:
            counted = connection.execute(select(studies.c.state, func.count()).where(_KEPT).group_by(studies.c.state))
            return Counter(dict(counted.tuples().all()))

    def queue_age_seconds(self) -> float:
        """For how long the oldest complete study has been without its results."""
        unfinished = studies.c.state.in_([State.RECEIVING, State.ANALYSING])
        with self._transaction() as connection:
            due_at = connection.scalar(select(func.min(studies.c.due_at)).where(unfinished))
            return max(time.time() - due_at, 0) if due_at else 0

    def backlogs(self, peers: Collection[str], committers: Collection[str]) -> dict[str, Backlog]:
        """For these peers, and for any former one that results still wait for."""
        totals = select(outbox.c.peer, func.count(), func.min(outbox.c.queued_at), func.max(outbox.c.problem))
        open_questions = select(outbox.c.peer, func.count()).join(studies).where(unconfirmed(committers))
        with self._transaction() as connection:
            pending = connection.execute(totals.where(outbox.c.state == Delivery.PENDING).group_by(outbox.c.peer))
            waiting = {peer: (count, time.time() - oldest, problem) for peer, count, oldest, problem in pending}
            uncommitted = dict(connection.execute(open_questions.group_by(outbox.c.peer)).tuples().all())
            paused = set(connection.scalars(select(pauses.c.peer)))
        return {
            peer: Backlog(*waiting.get(peer, (0, 0, None)), bool(paused & {peer, EVERY_PEER}), uncommitted.get(peer, 0))
            for peer in (*peers, *waiting)
        }

    def password_hashes(self) -> dict[str, str]:
        with self._transaction() as connection:
            return dict(connection.execute(select(users.c.name, users.c.password_hash)).tuples().all())
