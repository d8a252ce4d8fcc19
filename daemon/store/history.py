"""Each patient's studies with films, what is remembered of them, and which reports rest on them."""

import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, select
from sqlalchemy.dialects.sqlite import insert

from chestnode.daemon.store import rows
from chestnode.daemon.store.ledger import Ledger
from chestnode.daemon.store.outbox import withdraw
from chestnode.daemon.store.schema import State, comparisons, history, studies
from chestnode.pipelines.imaging.patients import Patient


@dataclass(frozen=True)
class Memory:
    """A record under `data_dir`, and the film that it is of."""

    record: str
    film_digest: str
    series_uid: str
    sop_uid: str


@dataclass(frozen=True)
class FilmStudy:
    id: int
    uid: str
    generation: int
    due_at: float
    forwarded: bool
    patient: Patient
    earliest: datetime | None
    latest: datetime | None
    """When its films were taken. Which of them counts is known only once they are examined."""
    whole: bool
    """False while a fetch of it is unfinished."""
    examined: bool
    """Whether `memory` is of its present images. An examined study without one has no film that can be judged."""
    memory: Memory | None

    def may_precede(self, other: "FilmStudy") -> bool:
        dated = self.earliest and other.latest and self.earliest < other.latest
        return bool(dated) and self.id != other.id and self.patient.matches(other.patient)


def _film_study(row: Row[Any]) -> FilmStudy:
    patient = rows.patient_of(row)
    assert patient
    memory = Memory(row.record, row.film_digest, row.series_uid, row.sop_uid) if row.record else None
    times = row.earliest, row.latest
    return FilmStudy(
        row.id, row.uid, row.generation, row.due_at, row.forwarded, patient, *times, row.whole, row.examined, memory
    )


def _film_studies(connection: Connection, where: ColumnElement[bool], limit: int | None = None) -> list[FilmStudy]:
    query = select(studies, history).join(history).where(where).order_by(studies.c.due_at).limit(limit)
    return [_film_study(row) for row in connection.execute(query)]


def film_study(connection: Connection, uid: str) -> FilmStudy | None:
    return next(iter(_film_studies(connection, studies.c.uid == uid)), None)


def note_film(connection: Connection, study_id: int, acquired: datetime | None, *, whole: bool) -> None:
    """A new or changed film has arrived."""
    known = connection.execute(select(history).where(history.c.study_id == study_id)).first()
    times = list(filter(None, (acquired, *((known.earliest, known.latest) if known else ()))))
    row = {"earliest": min(times, default=None), "latest": max(times, default=None), "whole": whole, "examined": False}
    upsert = insert(history).values(study_id=study_id, **row).on_conflict_do_update(history.primary_key, set_=row)
    connection.execute(upsert)


def note_whole(connection: Connection, study_id: int) -> None:
    connection.execute(history.update().where(history.c.study_id == study_id).values(whole=True))


def remember(connection: Connection, study_id: int, memory: Memory | None, due_at: float, *, examined: bool) -> None:
    """Reports that rest on another film of this study are withdrawn, and due again."""
    columns = asdict(memory) if memory else dict.fromkeys(Memory.__dataclass_fields__)
    connection.execute(history.update().where(history.c.study_id == study_id).values(examined=examined, **columns))
    outdated = (comparisons.c.prior_id == study_id) & (comparisons.c.film_digest != (columns["film_digest"] or ""))
    for dependent in connection.scalars(comparisons.delete().where(outdated).returning(comparisons.c.study_id)).all():
        withdraw(connection, dependent)
        rows.restart(connection, dependent, due_at)


def forget(connection: Connection, study_id: int, due_at: float) -> None:
    """What is remembered of a study may be another patient's, and so may what a worker is making of it."""
    remember(connection, study_id, None, due_at, examined=False)
    connection.execute(studies.update().where(studies.c.id == study_id).values(generation=studies.c.generation + 1))
    connection.execute(
        studies.update()
        .where(studies.c.id == study_id, studies.c.state == State.ANALYSING)
        .values(state=State.RECEIVING)
    )


def still_holds(connection: Connection, prior: FilmStudy, film_digest: str) -> bool:
    """Whether a prior is still the same patient's, and the same film, as when a worker was given it."""
    now = film_study(connection, prior.uid)
    if now is None or now.patient != prior.patient:
        return False
    if now.examined:
        return now.memory is not None and now.memory.film_digest == film_digest
    return now.generation == prior.generation


def compared_patients(connection: Connection, study_id: int) -> list[Patient]:
    """Of the studies that this one was compared with, and of those that were compared with it."""
    priors = select(comparisons.c.prior_id).where(comparisons.c.study_id == study_id)
    dependents = select(comparisons.c.study_id).where(comparisons.c.prior_id == study_id)
    return [study.patient for study in _film_studies(connection, studies.c.id.in_(priors.union(dependents)))]


def note_comparisons(connection: Connection, study_id: int, film_digests: Mapping[int, str]) -> None:
    connection.execute(comparisons.delete().where(comparisons.c.study_id == study_id))
    used = [{"study_id": study_id, "prior_id": prior, "film_digest": digest} for prior, digest in film_digests.items()]
    if used:
        connection.execute(comparisons.insert(), used)


class History:
    def __init__(self, ledger: Ledger) -> None:
        self._transaction = ledger.transaction

    def study(self, uid: str) -> FilmStudy | None:
        with self._transaction() as connection:
            return film_study(connection, uid)

    def before(self, study: FilmStudy) -> list[FilmStudy]:
        """The patient's studies that may be earlier than this one, the latest first."""
        if not study.patient.identified:
            return []
        with self._transaction() as connection:
            namesakes = _film_studies(connection, studies.c.patient_id == study.patient.id)
        earlier = [other for other in namesakes if other.may_precede(study)]
        return sorted(earlier, key=lambda other: other.latest or datetime.min, reverse=True)

    def waiting(self, limit: int) -> list[FilmStudy]:
        """The next studies to be analysed."""
        with self._transaction() as connection:
            return _film_studies(connection, studies.c.state == State.RECEIVING, limit)

    def disown(self, study: FilmStudy) -> None:
        """An archive has the study under another patient. Reissue what rests on it, if no correction has."""
        with self._transaction() as connection:
            now = film_study(connection, study.uid)
            if now and now.memory and not now.patient.contradicts(study.patient):
                forget(connection, study.id, time.time())

    def digests(self, study: FilmStudy) -> list[str]:
        with self._transaction() as connection:
            return rows.digests(connection, study.id)
