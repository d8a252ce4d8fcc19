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
CROSS_CHECK = "involved_percent"
"""The key of the estimate that only checks the segmentation."""
FLOOR_PERCENT = 1.0
"""Less involvement of a CT is within the error of the outlines."""
UNPROVEN = "The model has not beaten its baseline for this on held-out patients."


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
    zones: dict[str, ZoneChange] | None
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
    covid: Pneumonia | None = None
    """The ensemble's score for COVID-19 against other causes, on a film with an opacity."""
    severity: float = Field(ge=0, le=18)
    lungs: dict[str, FilmLung] | None
    zones: dict[str, Zone] | None
    """Both are None where the sides are in doubt."""
    progression: Progression | None
    since_first: Progression | None
    """Against the episode's first film, where that is not the prior."""
    course: list[CourseFilm]
    """Oldest first, ending with this film. Empty if it has no date."""


class Involvement(_Value):
    volume_ml: int = Field(gt=0)
    involved_ml: int = Field(ge=0)
    involved_percent: float = Field(ge=0, le=100)
    mean_hu: int


class Lobe(Involvement):
    score: int = Field(ge=0, le=5)


class Lesion(_Value):
    """All of one class."""

    volume_ml: int = Field(ge=0)
    mean_hu: int | None
    percent: float | None
    """Of the lungs. Effusion lies outside them, and has none."""


class Extent(Involvement):
    """All that is counted in a CT's label maps."""

    score: int | None = Field(ge=0, le=25)
    lungs: dict[str, Involvement]
    lobes: dict[str, Lobe] | None
    lesions: dict[str, Lesion]

    @property
    def has_opacity(self) -> bool:
        return self.involved_percent >= FLOOR_PERCENT or bool(self.score)


class SliceOutline(_Value):
    sop_instance_uid: str
    frame_number: int | None
    outline: Outline


class Pattern(Pneumonia):
    """`probability` is the share of the lesion regions that look like pneumonia."""

    regions: int
    positive_regions: int
    quantity: float
    """Q."""


class Estimate(_Value):
    meaning: str
    unit: str
    value: float
    low: float
    high: float


class VolumeChange(_Value):
    prior_involved_ml: int
    change_ml: int
    margin_ml: int
    verdict: Verdict | None


class ExtentChange(VolumeChange):
    lungs: dict[str, VolumeChange]
    lobes: dict[str, VolumeChange] | None


class CtProgression(ExtentChange):
    """The change since the last CT. There is no verdict where the two scans are not comparable."""

    prior_study_instance_uid: str
    prior_acquired: Moment
    prior_involved_percent: float
    prior_score: int | None
    days: float = Field(ge=0)
    lung_volume_change_percent: int
    contrast_changed: bool


class CourseScan(_Value):
    study_instance_uid: str
    acquired: Moment
    involved_ml: int
    involved_percent: float
    score: int | None
    quantity: float
    relative_severity: int | None
    """S: Q as a percentage of Q in the episode's first scan with a pneumonia pattern. None before that scan."""
    verdict: Verdict | None
    """Against the scan before."""
    starts_episode: bool


class Forecast(_Value):
    """Percent involved, some days after this scan."""

    extrapolation: Literal[True] = True
    scans: int
    days: float
    involved_percent: float
    low: float
    high: float


class CtFindings(Extent):
    key_lesions: dict[str, SliceOutline]
    """The largest lesion of each lung, on the slice where it is widest."""
    pneumonia: Pattern
    estimates: dict[str, Estimate]
    contrast: bool
    progression: CtProgression | None = None
    course: list[CourseScan] = []
    """Oldest first, ending with this scan. Empty if it has no date."""
    forecast: Forecast | None = None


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
