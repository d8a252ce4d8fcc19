"""Steps on one row of `studies`, inside a transaction that the caller holds."""

import hashlib
from typing import Any

from pydicom import Dataset
from sqlalchemy import Connection, Row, bindparam, func, select

from chestnode.daemon.states import State
from chestnode.daemon.store.schema import instances, studies
from chestnode.pipelines.imaging.instances import text
from chestnode.pipelines.imaging.patients import Patient

# Built once, because they run for every instance received.
_STUDY = select(studies).where(studies.c.uid == bindparam("study_uid"))
_CHANGE = studies.update().where(studies.c.id == bindparam("study_id"))

AFRESH = {
    "state": State.RECEIVING,
    "attempts": 0,
    "reason_code": None,
    "reason": None,
    "problem": None,
    "stands": False,
}


def look_up(connection: Connection, uid: str) -> Row[Any] | None:
    return connection.execute(_STUDY, {"study_uid": uid}).first()


def find(connection: Connection, uid: str) -> Row[Any]:
    return connection.execute(_STUDY, {"study_uid": uid}).one()


def numbered(connection: Connection, study_id: int) -> Row[Any]:
    return connection.execute(select(studies).where(studies.c.id == study_id)).one()


def shunned(uid: str) -> str:
    """How the UID of a study that was purged on its own starts."""
    return f"shunned {hashlib.sha256(uid.encode()).hexdigest()[:24]}"


def change(connection: Connection, study_id: int, **values: object) -> None:
    connection.execute(_CHANGE, {"study_id": study_id, **values})


def restart(connection: Connection, study_id: int, due_at: float) -> None:
    """Have a forwarded study analysed again. An attempt that is under way will be discarded."""
    later = {"generation": studies.c.generation + 1, "due_at": func.max(studies.c.due_at, due_at)}
    connection.execute(studies.update().where(studies.c.id == study_id, studies.c.forwarded).values(AFRESH | later))


def digests(connection: Connection, study_id: int) -> list[str]:
    """Of the study's images, which name their files in the spool."""
    return list(connection.scalars(select(instances.c.digest).where(instances.c.study_id == study_id)))


def patient_of(study: Row[Any]) -> Patient | None:
    """None until one of the study's images has been read."""
    return None if study.patient_id is None else Patient(study.patient_id, study.issuer, study.birth_date, study.sex)


def name_columns(header: Dataset) -> dict[str, str]:
    return {"accession": text(header, "AccessionNumber")[:64], "patient_name": text(header, "PatientName")[:200]}


def patient_columns(patient: Patient) -> dict[str, str]:
    return {"patient_id": patient.id, "issuer": patient.issuer, "birth_date": patient.birth_date, "sex": patient.sex}
