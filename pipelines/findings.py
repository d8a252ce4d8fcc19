"""The result of one study. The SR, the pictures and `findings.json` are views of it. What was not measured is None."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from chestnode.pipelines.refusal import Reason

Outline = list[tuple[float, float]]
"""An open ring of (column, row) in the source image, where (0, 0) is the top left corner of the first pixel."""
Verdict = Literal["worse", "improved", "unchanged", "mixed"]
View = Literal["AP", "PA"]
Moment = str
"""ISO 8601 in the header's local time: a date, with the time if the header gives one."""


class _Value(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, serialize_by_alias=True, populate_by_name=True
    )


class Pneumonia(_Value):
    probability: float = Field(ge=0, le=1)
    threshold: float
    positive: bool


class Zone(_Value):
    severity: float = Field(ge=0, le=3)
    outline: Outline


class FilmLung(_Value):
    outline: Outline


class ZoneChange(_Value):
    prior_severity: float
    change: float
    verdict: Verdict


class Progression(_Value):
    """The change since one earlier film."""

    prior_study_instance_uid: str
    prior_sop_instance_uid: str
    prior_acquired: Moment
    prior_view: View | None
    prior_severity: float
    days: float = Field(ge=0)
    severity_change: float
    probability_worse: float = Field(ge=0, le=1)
    verdict: Verdict
    overridden: bool
    """Whether the GRU alone would have given another verdict."""
    zones: dict[str, ZoneChange]
    view_changed: bool | None
    lung_height_change_percent: int
    inspiration_changed: bool


class CourseFilm(_Value):
    study_instance_uid: str
    acquired: Moment
    view: View | None
    severity: float
    verdict: Verdict | None
    """Against the film before."""
    starts_episode: bool
    profile: int = Field(ge=0, le=100)
    age_factor: float | None


class CxrFindings(_Value):
    pneumonia: Pneumonia
    severity: float = Field(ge=0, le=18)
    lungs: dict[str, FilmLung]
    zones: dict[str, Zone]
    progression: Progression | None
    since_first: Progression | None
    """Against the episode's first film, where that is not the prior."""
    course: list[CourseFilm]
    """Oldest first, ending with this film. Empty if it has no date."""


class Involvement(_Value):
    volume_ml: int = Field(gt=0)
    involved_ml: int = Field(ge=0)
    involved_percent: float = Field(ge=0, le=100)


class KeyLesion(_Value):
    """The largest lesion of one lung, on the slice where it is widest."""

    sop_instance_uid: str
    frame_number: int | None
    outline: Outline


class CtFindings(Involvement):
    score: None = None
    lungs: dict[str, Involvement]
    key_lesions: dict[str, KeyLesion]
    lobes: None = None
    lesions: None = None
    pneumonia: None = None
    progression: None = None


class Findings(_Value):
    schema_version: Literal[1] = Field(default=1, alias="schema")
    study_instance_uid: str
    revision: int = 1
    source_sop_instance_uids: list[str] = []
    source: str | None = None
    """Which image or series was analysed, in words."""
    status: Literal["analysed", "not_analysed"]
    reason: str | None = None
    reason_code: Reason | None = None
    warnings: list[str] = []
    models: dict[str, str] = {}
    withheld: dict[str, str] = {}
    cxr: CxrFindings | None = None
    ct: CtFindings | None = None

    @property
    def reportable(self) -> bool:
        """False for a study that is not ours to report."""
        return self.reason_code is None or self.reason_code.concerns_chest


def unmeasured(prefix: str, value: BaseModel) -> dict[str, str]:
    """The `withheld` entries of the values that no released model measures."""
    return {f"{prefix}.{name}": "No released model measures this." for name, field in value if field is None}
