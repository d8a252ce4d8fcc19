"""Patient IDs that the admin has declared to be one person's. Each row is one declaration, and can be undone alone."""

import json
from collections.abc import Callable, Iterable
from dataclasses import astuple, dataclass, replace

from sqlalchemy import ColumnElement, Connection, select, tuple_

from chestnode.daemon.store.schema import merges, studies
from chestnode.pipelines.imaging.patients import Patient

Identity = tuple[str, str]
"""A Patient ID and its issuer."""

_FROM, _INTO = tuple_(*merges.c["patient_id", "issuer"]), tuple_(*merges.c["into_id", "into_issuer"])


def identity_of(patient: Patient) -> Identity:
    return patient.id, patient.issuer


@dataclass(frozen=True)
class Group:
    identities: frozenset[Identity]
    vouched: list[set[Patient]]
    """For each forced merge, the identities that it was about, with their differing birth dates and sexes."""

    @property
    def studies(self) -> ColumnElement[bool]:
        indexed = studies.c.patient_id.in_([patient_id for patient_id, _ in self.identities])
        return indexed & tuple_(studies.c.patient_id, studies.c.issuer).in_(list(self.identities))

    def joins(self, one: Patient, other: Patient) -> bool:
        """Whether two studies are one person's. A later one under a mistyped ID is not, although the ID is merged."""
        if not {identity_of(one), identity_of(other)} <= self.identities:
            return False
        forced = one.key != other.key and any({one, other} <= patients for patients in self.vouched)
        return forced or one.matches(replace(other, id=one.id, issuer=one.issuer))


def group(connection: Connection, identity: Identity) -> Group:
    found = {identity}
    while True:
        links = connection.execute(select(merges).where(_FROM.in_(list(found)) | _INTO.in_(list(found)))).all()
        linked = found.union(*({(row.patient_id, row.issuer), (row.into_id, row.into_issuer)} for row in links))
        if linked == found:
            return Group(frozenset(found), [{Patient(*one) for one in json.loads(row.vouched)} for row in links])
        found = linked


def renaming(connection: Connection) -> Callable[[Patient], Patient]:
    """Gives a patient the ID that stays, and drops the details that the admin has overruled."""
    links = {(row.patient_id, row.issuer): row for row in connection.execute(select(merges))}

    def renamed(patient: Patient) -> Patient:
        while link := links.get(identity_of(patient)):
            overruled = list(astuple(patient)) in json.loads(link.vouched)
            patient = replace(patient, id=link.into_id, issuer=link.into_issuer)
            patient = replace(patient, birth_date="", sex="") if overruled else patient
        return patient

    return renamed


def is_merged(connection: Connection, identity: Identity) -> bool:
    return connection.execute(select(merges).where(_FROM.in_([identity]))).first() is not None


def join(connection: Connection, identity: Identity, into: Identity, vouched: Iterable[Patient]) -> None:
    overruled = json.dumps([astuple(patient) for patient in vouched])
    connection.execute(merges.insert(), dict(zip(merges.c.keys(), (*identity, *into, overruled), strict=True)))


def split(connection: Connection, identity: Identity) -> None:
    connection.execute(merges.delete().where(_FROM.in_([identity])))


def drop_if_empty(connection: Connection, identity: Identity) -> None:
    """Once a group has no study left, its IDs are forgotten too."""
    members = group(connection, identity)
    if len(members.identities) > 1 and not connection.execute(select(studies).where(members.studies)).first():
        connection.execute(merges.delete().where(_FROM.in_(list(members.identities))))
