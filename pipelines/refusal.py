"""Why a study is not analysed."""

from collections.abc import Callable, Iterable
from enum import StrEnum
from typing import TypeVar

T = TypeVar("T")

NO_CHEST_MODALITY = "The study holds no radiograph and no CT."


class Reason(StrEnum):
    """The `reason_code` of findings. The first two mean that a study is not ours to report."""

    NO_CHEST_MODALITY = "no_chest_modality"
    NOT_CHEST = "not_chest"
    CHILD = "child"
    NOT_FRONTAL = "not_frontal"
    TURNED = "turned"
    NEGATIVE = "negative"
    LUNGS_CUT_OFF = "lungs_cut_off"
    LUNGS_NOT_FOUND = "lungs_not_found"
    NO_AXIAL_SERIES = "no_axial_series"
    SLICES_MISSING = "slices_missing"
    SLICES_TOO_THICK = "slices_too_thick"
    FOR_PROCESSING = "for_processing"
    BLANK = "blank"
    UNDECODABLE = "undecodable"
    TOO_LARGE = "too_large"
    TOO_SMALL = "too_small"
    MIXED_PATIENTS = "mixed_patients"

    @property
    def concerns_chest(self) -> bool:
        """Whether a radiologist may be waiting for a result, and should be told that none is coming."""
        return self not in (Reason.NO_CHEST_MODALITY, Reason.NOT_CHEST)


class Refusal(Exception):
    """Raised by any stage that cannot vouch for its input. The text reaches the PACS, so it names no patient."""

    def __init__(self, reason: Reason, text: str) -> None:
        super().__init__(text)
        self.reason = reason
        self.text = text


_UNSEEN = (Reason.FOR_PROCESSING, Reason.BLANK, Reason.UNDECODABLE, Reason.TOO_LARGE, Reason.TOO_SMALL)
"""These say nothing about what an image shows."""


def first_admitted(candidates: Iterable[Callable[[], T]], *, chest_expected: bool = True) -> T:
    """The result of the first candidate that is not refused. If all are, raise the refusal that explains the study."""
    refusals = []
    for candidate in candidates:
        try:
            return candidate()
        except Refusal as refusal:
            refusals.append(Refusal(refusal.reason, refusal.text))  # Without its traceback, which holds the pixels.

    def weakness(refusal: Refusal) -> tuple[bool, ...]:
        reason = refusal.reason
        return reason in _UNSEEN and not chest_expected, not reason.concerns_chest, reason is Reason.NOT_FRONTAL

    raise min(refusals, key=weakness)
