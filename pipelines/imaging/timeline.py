"""Which remembered images are a patient's earlier ones, and in what order. The same for films and CTs."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from io import BytesIO
from itertools import combinations, pairwise
from typing import ClassVar, TypeVar

from pydicom import Dataset

from chestnode.pipelines.findings import Moment
from chestnode.pipelines.imaging.files import parse
from chestnode.pipelines.imaging.instances import acquired, text
from chestnode.pipelines.imaging.patients import Patient, has_clock, precedes

_NONE = "so no comparison could be made."


@dataclass(frozen=True, eq=False)
class Dated:
    """What the record of a film and that of a CT share."""

    noun: ClassVar[str]
    session: ClassVar[timedelta] = timedelta()
    """Images that are closer together in time count as simultaneous."""
    header_bytes: bytes
    """The file of the film, or of the CT's lowest slice, up to its pixels."""
    digest: str
    """Changes with the image, its UID, its time or its view. It does not with its encoding, or with the models."""

    @cached_property
    def header(self) -> Dataset:
        return parse(BytesIO(self.header_bytes))

    @cached_property
    def patient(self) -> Patient:
        return Patient.of(self.header)

    @cached_property
    def acquired(self) -> datetime | None:
        return acquired(self.header)

    @property
    def study_uid(self) -> str:
        return text(self.header, "StudyInstanceUID")

    @property
    def sop_uid(self) -> str:
        return text(self.header, "SOPInstanceUID")

    @property
    def when(self) -> datetime:
        assert self.acquired
        return self.acquired

    @property
    def stamp(self) -> Moment:
        return self.when.isoformat(timespec="seconds") if has_clock(self.when) else self.when.date().isoformat()

    def precedes(self, other: "Dated") -> bool:
        if not precedes(self.acquired, other.acquired):
            return False
        return other.when - self.when >= self.session or not has_clock(other.when)

    def days_since(self, prior: "Dated") -> float:
        then, now = prior.when, self.when
        return (now - then if has_clock(then) and has_clock(now) else now.date() - then.date()) / timedelta(1)


D = TypeVar("D", bound=Dated)


@dataclass(frozen=True)
class Earlier:
    """Images that may be earlier ones of the same patient. Which of them are is decided here."""

    records: Sequence[Dated] = ()
    problem: str | None = None
    """Why there may be more, as the start of a sentence."""
    merged: frozenset[str] = frozenset()
    """The UIDs of studies that are known to be the patient's, whatever their headers say."""

    @property
    def warnings(self) -> list[str]:
        """For a report that has a course."""
        return [f"{self.problem}, so the course may be incomplete."] if self.problem else []

    def priors_of(self, own: D) -> tuple[list[D], str]:
        """Those of its kind that are surely its patient's and surely earlier, in order. Also what to say if none is."""
        if not own.patient.identified:
            return [], f"The patient ID is empty or a placeholder, {_NONE}"
        if not own.acquired:
            return [], f"The {own.noun} has no date, {_NONE}"
        alike = (record for record in self.records if isinstance(record, type(own)))
        same = (r for r in alike if r.study_uid in self.merged or own.patient.matches(r.patient))
        others = [r for r in same if r.study_uid != own.study_uid]
        before = sorted((r for r in others if r.precedes(own)), key=lambda r: (r.when, r.sop_uid))
        identities = {r.patient for r in before if r.study_uid not in self.merged}
        if any(one.contradicts(other) for one, other in combinations(identities, 2)):
            return [], f"Earlier {own.noun}s under this patient ID disagree in birth date or sex, {_NONE}"
        # Of images whose order among themselves is unknown, the one that sorts last stands for all.
        ordered = [one for one, following in pairwise([*before, own]) if one.precedes(following)]
        if self.problem:
            return ordered, f"{self.problem}, {_NONE}"
        if any(r.acquired and not own.precedes(r) for r in others):
            return ordered, f"The times do not tell this {own.noun} from another of the same day, {_NONE}"
        return ordered, f"No earlier chest {own.noun} of this patient was found that could be analysed, {_NONE}"
