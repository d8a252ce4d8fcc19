"""The result of one study. The SR, the pictures and `findings.json` are views of it. What was not measured is None."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from chestnode.pipelines.refusal import Reason

Outline = list[tuple[float, float]]
"""An open ring of (column, row) in the source image, where (0, 0) is the top left corner of the first pixel."""


class _Value(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, serialize_by_alias=True, populate_by_name=True
    )


class Pneumonia(_Value):
    probability: float = Field(ge=0, le=1)
    threshold: float
    positive: bool


class Zone(_Value):
    severity: None = None
    outline: Outline


class FilmLung(_Value):
    outline: Outline


class CxrFindings(_Value):
    pneumonia: Pneumonia
    severity: None = None
    lungs: dict[str, FilmLung]
    zones: dict[str, Zone]
    progression: None = None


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
