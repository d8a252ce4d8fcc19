"""Whose an image is, and which of two images came first."""

import re
from dataclasses import dataclass, replace
from datetime import date, datetime, time
from typing import Self

from pydicom import Dataset

from chestnode.pipelines.imaging.instances import code, first_item, parse_date, text

_PLACEHOLDER = re.compile(
    r"|0+|9{3,}|X+|ANON(YM(OUS|I[SZ]ED?)?)?|UNK(NOWN)?|UNBEKANNT|INCONNU|UNIDENTIFIED|NONE|NULL|NIL|NA|NO(PATIENT)?ID"
    r"|NOT(AVAILABLE|KNOWN|GIVEN|PROVIDED)|MISSING|REMOVED|DEFAULT|DUMMY|TEMP|TMP|TEST|EMERGENCY|TRAUMA|(PATIENT)?(ID)?"
)
"""Without punctuation and spaces."""
_NOT_LITERAL = set("*?\\\N{REPLACEMENT CHARACTER}")
"""A query would read these as patterns or lists, and they are what an undecodable character becomes."""


def sex_of(header: Dataset) -> str:
    """Empty unless it is a value that DICOM allows."""
    return sex if (sex := code(header, "PatientSex")) in ("M", "F", "O") else ""


@dataclass(frozen=True)
class Patient:
    """An unknown value is empty."""

    id: str
    issuer: str
    birth_date: str
    sex: str

    @classmethod
    def of(cls, header: Dataset) -> Self:
        qualifiers = first_item(header, "IssuerOfPatientIDQualifiersSequence")
        issuer = text(header, "IssuerOfPatientID") or text(qualifiers, "UniversalEntityID")
        born = parse_date(text(header, "PatientBirthDate"))
        return cls(text(header, "PatientID"), issuer, born.isoformat() if born else "", sex_of(header))

    @property
    def key(self) -> str:
        """Equal for one ID from one issuer."""
        return repr((self.id, self.issuer))

    @property
    def identified(self) -> bool:
        """False for an ID that many patients may share."""
        return not (_PLACEHOLDER.fullmatch(re.sub(r"[\W_]", "", self.id.upper())) or _NOT_LITERAL & set(self.id))

    def contradicts(self, other: Self) -> bool:
        details = (self.birth_date, other.birth_date), (self.sex, other.sex)
        return self.key != other.key or any(ours and theirs and ours != theirs for ours, theirs in details)

    def completed_by(self, other: Self | None) -> Self:
        return (
            replace(self, birth_date=self.birth_date or other.birth_date, sex=self.sex or other.sex) if other else self
        )

    def matches(self, other: Self) -> bool:
        return self.identified and not self.contradicts(other)


def has_clock(moment: datetime) -> bool:
    """`acquired` gives midnight where a header has only a date."""
    return moment.time() != time.min


def as_stated(moment: datetime) -> date:
    """The date alone, where the header gave no time."""
    return moment if has_clock(moment) else moment.date()


def precedes(first: datetime | None, second: datetime | None) -> bool:
    """Whether the order is certain. Within one day, that takes both times."""
    if not (first and second):
        return False
    return first < second and (first.date() < second.date() or (has_clock(first) and has_clock(second)))
