"""Each patient's studies, what is remembered of them, and which reports rest on them."""

import time
from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, func, select
from sqlalchemy.dialects.sqlite import Insert, insert

from chestnode.daemon.states import State
from chestnode.daemon.store import merges, rows
from chestnode.daemon.store.labels import Labels
from chestnode.daemon.store.ledger import Ledger
from chestnode.daemon.store.outbox import withdraw
from chestnode.daemon.store.schema import comparisons, history, studies
from chestnode.pipelines.imaging.instances import Kind
from chestnode.pipelines.imaging.patients import Patient

_KINDS = {Kind.FILM: "has_film", Kind.CT: "has_ct"}


def _noting() -> Insert:
    """Built once, because it runs for every instance received."""
    statement = insert(history)
    new, extremes = statement.excluded, {"earliest": "min"} | dict.fromkeys(("latest", *_KINDS.values()), "max")
    merged = {
        name: func.coalesce(getattr(func, extreme)(new[name], history.c[name]), new[name], history.c[name])
        for name, extreme in extremes.items()
    }
    return statement.on_conflict_do_update(history.primary_key, set_=merged | {"whole": new.whole, "examined": False})


_NOTE = _noting()
FILMS_FIRST = func.coalesce(history.c.has_ct, False), studies.c.due_at


@dataclass(frozen=True)
class Memory:
    """A record under `data_dir`, and the film or the CT slice that it is of."""

    record: str
    image_digest: str
    series_uid: str
    sop_uid: str


@dataclass(frozen=True)
class KnownStudy:
    id: int
    uid: str
    generation: int
    received_at: float
    due_at: float
    forwarded: bool
    patient: Patient
    earliest: datetime | None
    latest: datetime | None
    """When its images were taken. Which of them counts is known only once they are examined."""
    whole: bool
    """False while a fetch of it is unfinished."""
    examined: bool
    """Whether `memory` is of its present images. An examined study without one has nothing that can be judged."""
    memory: Memory | None
    kinds: frozenset[Kind]
    excluded: bool
    modality: str
    labels: Labels

    def may_precede(self, other: "KnownStudy") -> bool:
        """If they are of one patient."""
        dated = self.earliest and other.latest and self.earliest < other.latest
        return bool(dated and self.kinds & other.kinds) and self.id != other.id and not self.excluded


def _known_study(row: Row[Any]) -> KnownStudy:
    patient = rows.patient_of(row)
    assert patient
    memory = Memory(row.record, row.image_digest, row.series_uid, row.sop_uid) if row.record else None
    times = row.earliest, row.latest
    kinds = frozenset(kind for kind, column in _KINDS.items() if getattr(row, column))
    return KnownStudy(
        row.id,
        row.uid,
        row.generation,
        row.received_at,
        row.due_at,
        row.forwarded,
        patient,
        *times,
        row.whole,
        row.examined,
        memory,
        kinds,
        row.excluded,
        row.modality,
        Labels.stored(row),
    )


def _known_studies(connection: Connection, where: ColumnElement[bool], limit: int | None = None) -> list[KnownStudy]:
    query = select(studies, history).join(history).where(where).order_by(*FILMS_FIRST).limit(limit)
    return [_known_study(row) for row in connection.execute(query)]


def known_study(connection: Connection, uid: str) -> KnownStudy | None:
    return next(iter(_known_studies(connection, studies.c.uid == uid)), None)


def note_image(connection: Connection, study_id: int, kind: Kind, acquired: datetime | None, *, whole: bool) -> None:
    """A new or changed image has arrived."""
    row = {"study_id": study_id, "earliest": acquired, "latest": acquired, "whole": whole, "examined": False}
    connection.execute(_NOTE, row | {column: kind is own for own, column in _KINDS.items()})


def note_whole(connection: Connection, study_id: int) -> None:
    connection.execute(history.update().where(history.c.study_id == study_id).values(whole=True))


def remember(connection: Connection, study_id: int, memory: Memory | None, due_at: float, *, examined: bool) -> None:
    """Reports that rest on other images of this study are withdrawn, and due again."""
    columns = asdict(memory) if memory else dict.fromkeys(Memory.__dataclass_fields__)
    connection.execute(history.update().where(history.c.study_id == study_id).values(examined=examined, **columns))
    outdated = (comparisons.c.prior_id == study_id) & (comparisons.c.image_digest != (columns["image_digest"] or ""))
    reissue(connection, outdated, due_at)


def reissue(connection: Connection, outdated: ColumnElement[bool], due_at: float) -> int:
    """The reports with one of these comparisons. Returns how many."""
    dependents = set(connection.scalars(comparisons.delete().where(outdated).returning(comparisons.c.study_id)))
    for dependent in dependents:
        withdraw(connection, dependent)
        rows.restart(connection, dependent, due_at)
    return len(dependents)


def forget(connection: Connection, study_id: int, due_at: float) -> None:
    """What is remembered of a study may be another patient's, and so may what a worker is making of it."""
    remember(connection, study_id, None, due_at, examined=False)
    connection.execute(studies.update().where(studies.c.id == study_id).values(generation=studies.c.generation + 1))
    connection.execute(
        studies.update()
        .where(studies.c.id == study_id, studies.c.state == State.ANALYSING)
        .values(state=State.RECEIVING)
    )


def still_holds(connection: Connection, study: KnownStudy, prior: KnownStudy, image_digest: str) -> bool:
    """Whether a prior is still the same patient's, and of the same images, as when a worker was given it."""
    now = known_study(connection, prior.uid)
    if now is None or now.excluded or now.patient != prior.patient:
        return False
    if not merges.group(connection, merges.identity_of(study.patient)).joins(study.patient, prior.patient):
        return False
    if now.examined:
        return now.memory is not None and now.memory.image_digest == image_digest
    return now.generation == prior.generation


def compared_patients(connection: Connection, study_id: int) -> list[Patient]:
    """Of the studies that this one was compared with, and of those that were compared with it."""
    priors = select(comparisons.c.prior_id).where(comparisons.c.study_id == study_id)
    dependents = select(comparisons.c.study_id).where(comparisons.c.prior_id == study_id)
    return [study.patient for study in _known_studies(connection, studies.c.id.in_(priors.union(dependents)))]


def note_comparisons(connection: Connection, study_id: int, digests: Mapping[int, str]) -> None:
    connection.execute(comparisons.delete().where(comparisons.c.study_id == study_id))
    used = [{"study_id": study_id, "prior_id": prior, "image_digest": digest} for prior, digest in digests.items()]
    if used:
        connection.execute(comparisons.insert(), used)


def latest_first(found: Iterable[KnownStudy]) -> list[KnownStudy]:
    return sorted(found, key=lambda study: study.latest or datetime.min, reverse=True)


class History:
    def __init__(self, ledger: Ledger) -> None:
        self._transaction = ledger.transaction

    def study(self, uid: str) -> KnownStudy | None:
        with self._transaction() as connection:
            return known_study(connection, uid)

    def before(self, study: KnownStudy) -> list[KnownStudy]:
        """The patient's studies of the same kind that may be earlier than this one, the latest first."""
        if not study.patient.identified:
            return []
        with self._transaction() as connection:
            namesakes = _known_studies(connection, studies.c.patient_id == study.patient.id)
        return latest_first(
            other for other in namesakes if other.may_precede(study) and other.patient.matches(study.patient)
        )

    def merged_before(self, study: KnownStudy) -> list[KnownStudy]:
        """The same under the other IDs that the admin has merged with this one."""
        with self._transaction() as connection:
            group = merges.group(connection, merges.identity_of(study.patient))
            found = _known_studies(connection, group.studies) if len(group.identities) > 1 else []
        others = (other for other in found if other.patient.key != study.patient.key and other.may_precede(study))
        return [other for other in others if group.joins(study.patient, other.patient)]

    def waiting(self, limit: int) -> list[KnownStudy]:
        """The next films to be analysed and the next CTs, so many of each."""
        kinds = [(studies.c.state == State.RECEIVING) & kind for kind in (~history.c.has_ct, history.c.has_ct)]
        with self._transaction() as connection:
            return [study for kind in kinds for study in _known_studies(connection, kind, limit)]

    def is_shunned(self, uid: str) -> bool:
        mark = rows.shunned(uid)
        with self._transaction() as connection:
            return bool(connection.execute(select(studies).where(studies.c.uid.between(mark, f"{mark}~"))).first())

    def behind_arrivals(self, limit: int, fetched: Collection[str] = ()) -> set[str]:
        """Those of them whose earlier CT is still being forwarded, and not `fetched`. Half of it would be no prior."""
        return {
            study.uid
            for study in self.waiting(limit)
            for other in (self.before(study) if Kind.CT in study.kinds else ())
            if other.forwarded and other.uid not in fetched and other.due_at > time.time()
        }

    def disown(self, study: KnownStudy) -> None:
        """An archive has the study under another patient. Reissue what rests on it, if no correction has."""
        with self._transaction() as connection:
            now = known_study(connection, study.uid)
            if now and now.memory and not now.patient.contradicts(study.patient):
                forget(connection, study.id, time.time())

    def digests(self, study: KnownStudy) -> list[str]:
        with self._transaction() as connection:
            return rows.digests(connection, study.id)
