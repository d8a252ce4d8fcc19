"""What an arriving object does to the ledger. Each method is one transaction."""

import json
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Self

import structlog
from pydicom import Dataset
from sqlalchemy import Connection, Row, bindparam, func, select
from sqlalchemy.dialects.sqlite import insert

from chestnode.daemon.states import State
from chestnode.daemon.store import events, history, merges, rows, schema
from chestnode.daemon.store.events import Action
from chestnode.daemon.store.labels import Labels
from chestnode.daemon.store.ledger import Ledger
from chestnode.daemon.store.outbox import withdraw
from chestnode.daemon.store.schema import instances, studies
from chestnode.pipelines.imaging.instances import Kind, acquired, code, kind_of, text
from chestnode.pipelines.imaging.patients import Patient
from chestnode.pipelines.refusal import NO_CHEST_MODALITY, Reason

log = structlog.get_logger()

_HISTORY_ONLY = {"state": State.SKIPPED, "reason_code": None, "reason": "Fetched as a prior, and not forwarded."}
_EMPTIED = {"state": State.SKIPPED, "reason_code": None, "reason": "Its images came back in another patient's study."}

_INSTANCE = insert(instances)
_INSTANCE = _INSTANCE.on_conflict_do_update(
    instances.primary_key,
    set_={"digest": _INSTANCE.excluded.digest, "patient": _INSTANCE.excluded.patient},
    where=instances.c.digest != _INSTANCE.excluded.digest,
)
_COPIES = select(instances).where(instances.c.uid == bindparam("uid"), instances.c.study_id != bindparam("own"))


def modality_of(header: Dataset) -> str:
    return code(header, "Modality")[:16]


@dataclass(frozen=True)
class Image:
    """A radiograph or a CT image in the spool."""

    study_uid: str
    uid: str
    digest: str
    modality: str
    patient: Patient
    kind: Kind
    acquired: datetime | None
    names: Mapping[str, str] = field(default_factory=dict)
    labels: Labels = field(default_factory=Labels)

    @classmethod
    def of(cls, header: Dataset, digest: str, caller: str = "") -> Self:
        uids = text(header, "StudyInstanceUID"), text(header, "SOPInstanceUID")
        return cls(
            *uids,
            digest,
            modality_of(header),
            Patient.of(header),
            kind_of(header),
            acquired(header),
            rows.name_columns(header),
            Labels.of(header, caller),
        )


def _create(connection: Connection, uid: str, modality: str) -> Row[Any]:
    """A study is skipped until a radiograph or CT of it arrives."""
    reason = {"reason_code": Reason.NO_CHEST_MODALITY, "reason": NO_CHEST_MODALITY}
    row: dict[str, object] = {"uid": uid, "modality": modality, "state": State.SKIPPED, **reason}
    row |= dict.fromkeys(("received_at", "touched_at"), time.time())
    return connection.execute(studies.insert().returning(studies), row).one()


def _encoded(patient: Patient) -> str:
    return json.dumps([patient.id, patient.issuer, patient.birth_date, patient.sex])


def _note_stranger(connection: Connection, study_id: int, patient: Patient) -> None:
    stranger = {"study_id": study_id, "patient_id": patient.id, "issuer": patient.issuer}
    connection.execute(insert(schema.strangers).on_conflict_do_nothing(), stranger)


def _joins_delivery(connection: Connection, study: Row[Any], image: Image) -> bool:
    """Whether an image is a further one of a study's first delivery. Under another identity, that makes it mixed."""
    arriving = study.state == State.RECEIVING and not study.revision and study.due_at > time.time()
    same = select(instances).where(instances.c.study_id == study.id, instances.c.uid == image.uid)
    return arriving and connection.execute(same).first() is None


def _unnoted(connection: Connection, image: Image) -> bool:
    """An older ledger may list a CT's images, and its history not know of them."""
    known = history.known_study(connection, image.study_uid)
    return not (known and image.kind in known.kinds)


class Arrivals:
    def __init__(self, ledger: Ledger, settling_seconds: float) -> None:
        """`settling_seconds` pass before a report is reissued, since more of the same correction may be on its way."""
        self._transaction = ledger.transaction
        self._settling_seconds = settling_seconds

    def skip(self, header: Dataset, caller: str) -> int | None:
        """Record a study for an object that we do not analyse, and return its id. A known study is left alone."""
        uid = text(header, "StudyInstanceUID")
        with self._transaction() as connection:
            if rows.look_up(connection, uid):
                return None
            study_id = int(_create(connection, uid, modality_of(header)).id)
            rows.change(connection, study_id, **rows.patient_columns(Patient.of(header)), **rows.name_columns(header))
            events.note(connection, Action.RECEIVED, study_id, "an object that is not kept", caller)
            return study_id

    def add(self, image: Image, wait_seconds: float, *, fetched: bool = False, leads: bool = True) -> None:
        """Record an image. An identical resend starts nothing, unless the study had failed or was only fetched.

        Only an image that `leads` its delivery can correct a study. A later one under another identity makes it mixed.
        """
        with self._transaction() as connection:
            study = rows.look_up(connection, image.study_uid) or _create(connection, image.study_uid, image.modality)
            changed = self._file(connection, study, image, fetched, leads)
            kept = {"has_images": True, "touched_at": time.time()}
            values = {"modality": image.modality, "generation": study.generation + 1, **image.names, **kept}
            values |= image.labels._replace(calling_aes=() if fetched else image.labels.calling_aes).columns(study)
            if leads:
                caller = next(iter(image.labels.calling_aes), "")
                events.note(connection, Action.FETCHED if fetched else Action.RECEIVED, study.id, "", caller)
            due_at = time.time() + wait_seconds
            if fetched and changed:
                rows.change(connection, study.id, **values | ({} if study.forwarded else _HISTORY_ONLY))
                # A study that has had its report gets another only if it was corrected.
                if rows.find(connection, study.uid).state in (State.RECEIVING, State.ANALYSING):
                    rows.restart(connection, study.id, due_at)
            elif not fetched and (changed or not study.forwarded or study.state in (State.RECEIVING, State.FAILED)):
                if not study.forwarded:
                    history.note_whole(connection, study.id)
                rows.change(connection, study.id, **values, **rows.AFRESH, forwarded=True, due_at=due_at)
            elif not study.has_images:
                rows.change(connection, study.id, **kept)

    def complete_within(self, uid: str, seconds: float) -> int:
        with self._transaction() as connection:
            study = rows.find(connection, uid)
            rows.change(connection, study.id, due_at=min(study.due_at, time.time() + seconds))
            return int(study.id)

    def was_forwarded(self, uid: str) -> bool:
        with self._transaction() as connection:
            study = rows.look_up(connection, uid)
            return bool(study and study.forwarded)

    def end_fetch(self, uid: str, *, only_fetched: bool) -> None:
        """All of a study's images have been fetched. `only_fetched` says that those which looked forwarded were too."""
        with self._transaction() as connection:
            if study := rows.look_up(connection, uid):
                history.note_whole(connection, study.id)
                if only_fetched and not study.revision:
                    rows.change(connection, study.id, **_HISTORY_ONLY, forwarded=False, generation=study.generation + 1)

    def unread(self) -> list[tuple[str, list[str]]]:
        """The studies that an older ledger left out of the history, each with its images' digests."""
        query = select(studies.c.uid, func.group_concat(instances.c.digest)).join(instances).group_by(studies.c.id)
        with self._transaction() as connection:
            found = connection.execute(query.where(studies.c.id.not_in(select(schema.history.c.study_id))))
            return [(uid, digests.split(",")) for uid, digests in found]

    def read(self, uid: str, images: Iterable[Image]) -> None:
        """Note the patient and the times of such a study, without starting anything."""
        with self._transaction() as connection:
            study = rows.find(connection, uid)
            for image in images:
                if study.patient_id is None:
                    rows.change(connection, study.id, **rows.patient_columns(image.patient))
                    own = instances.update().where(instances.c.study_id == study.id)
                    connection.execute(own.values(patient=_encoded(image.patient)))
                history.note_image(connection, study.id, image.kind, image.acquired, whole=True)
            if study.reason_code == Reason.NOT_CHEST:
                history.remember(connection, study.id, None, 0, examined=True)

    def _file(self, connection: Connection, study: Row[Any], image: Image, fetched: bool, leads: bool) -> bool:
        """Put an image into its study, and follow any correction that it brings. False if that changes nothing."""
        # Before the first image, the study has the patient of some other object, which need not agree in every detail.
        known, identity = rows.patient_of(study) if study.generation else None, _encoded(image.patient)
        fits = not (known and known.contradicts(image.patient))
        corrects = not fits and leads and (fetched or not _joins_delivery(connection, study, image))
        row = {"study_id": study.id, "uid": image.uid, "digest": image.digest, "patient": identity}
        unnoted = fetched and _unnoted(connection, image)
        if not (connection.execute(_INSTANCE, row).rowcount or corrects or unnoted):
            return False
        for patient in (known, image.patient) if known and known.key != image.patient.key else ():
            _note_stranger(connection, study.id, patient)
        if corrects:
            others = instances.c.study_id == study.id, instances.c.patient.is_distinct_from(identity)
            connection.execute(instances.delete().where(*others))
            self._retract(connection, study.id)
            rows.change(connection, study.id, **rows.patient_columns(image.patient))
        elif fits and (patient := image.patient.completed_by(known)) != known:
            rows.change(connection, study.id, **rows.patient_columns(patient))
            # A birth date or sex that was missing may show that a comparison was with somebody else.
            compared = history.compared_patients(connection, study.id)
            group = merges.group(connection, merges.identity_of(patient))
            if not all(group.joins(patient, other) for other in compared):
                self._retract(connection, study.id)
        whole = not fetched or (study.forwarded and not unnoted)
        history.note_image(connection, study.id, image.kind, image.acquired, whole=whole)
        self._take_from_other_patients(connection, study.id, image)
        return True

    def _retract(self, connection: Connection, study_id: int) -> None:
        """What we made of a study was about somebody else."""
        withdraw(connection, study_id)
        due_at = time.time() + self._settling_seconds
        history.forget(connection, study_id, due_at)
        rows.restart(connection, study_id, due_at)
        events.note(connection, Action.CORRECTED, study_id, "Its images came back under another identity.")
        log.warning("images came back under another identity", study=study_id)

    def _take_from_other_patients(self, connection: Connection, study_id: int, image: Image) -> None:
        """A misfiled image may be moved into another study. An anonymised copy, with a placeholder ID, is no move."""
        if not image.patient.identified:
            return
        for former, _, _, identity in connection.execute(_COPIES, {"uid": image.uid, "own": study_id}).all():
            if not (identity and Patient(*json.loads(identity)).contradicts(image.patient)):
                continue
            connection.execute(instances.delete().where(instances.c.study_id == former, instances.c.uid == image.uid))
            _note_stranger(connection, former, image.patient)
            self._retract(connection, former)
            if not connection.execute(select(instances).where(instances.c.study_id == former)).first():
                rows.change(connection, former, **_EMPTIED)
                history.remember(connection, former, None, 0, examined=True)
