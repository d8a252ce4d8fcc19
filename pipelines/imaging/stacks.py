"""Sorts a study's CT images into axial stacks, best first."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, lru_cache, partial

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from chestnode.pipelines.imaging.instances import Instance, acquired, code, first_item, items, number, numbers, text
from chestnode.pipelines.imaging.passes import SHORTEST_MM, passes
from chestnode.pipelines.imaging.scope import SERIES_TAGS, says_chest, says_other_part

STEEPEST_DEGREES = 35
SAME_POSITION_MM = 0.05
THICK_MM = 5.0
_NOT_ATTENUATION = re.compile(
    r"(?<![A-Z])(LOCALIZER|MIP|MINIP|MAX_IP|MIN_IP|MAXIMUM|MINIMUM|PERFUSION|IODINE)(?![A-Z])"
)
_PROJECTION = re.compile(r"(?<![A-Z])(LOCALIZER|MIP|MINIP)(?![A-Z])")
_ACQUISITION = {
    "AcquisitionNumber": "UnassignedPerFrameConvertedAttributesSequence",
    "ConvolutionKernel": "CTReconstructionSequence",
    "SliceThickness": "PixelMeasuresSequence",
    **dict.fromkeys(("FrameAcquisitionNumber", "StackID", "TemporalPositionIndex"), "FrameContentSequence"),
}
"""What may tell two acquisitions apart, with the functional group that an enhanced object keeps it in."""
_OTHER_UNITS = ("Z_EFF", "ED", "EDW", "MGML", "PCT")
"""Of the maps that a dual-energy scanner adds."""
_EXPIRATION = re.compile(r"(?<![A-Z])EXS?P(IR|(?![A-Z]))")


@lru_cache
def _normal(*cosines: float) -> NDArray[np.float64]:
    normal = np.cross(cosines[:3], cosines[3:])
    return np.asarray(normal * np.sign(normal[2]))


@dataclass(frozen=True, eq=False)
class Frame:
    instance: Instance
    index: int
    cosines: NDArray[np.float64]
    """The direction of rising column, then of rising row, in patient coordinates."""
    origin_mm: NDArray[np.float64]
    pixel_mm: tuple[float, float]
    slope: float
    intercept: float
    acquisition: tuple[str, ...]

    @property
    def number(self) -> int | None:
        """As DICOM counts frames, in an object that has several."""
        return self.index + 1 if self.instance.frame_count > 1 else None

    @cached_property
    def normal(self) -> NDArray[np.float64]:
        """Towards the head."""
        return _normal(*self.cosines.flat)

    @cached_property
    def position_mm(self) -> float:
        return float(self.origin_mm @ self.normal)

    @property
    def acquired(self) -> datetime | None:
        return acquired(self.instance.header)

    def is_like(self, other: "Frame") -> bool:
        """In plane and pixel size, to within the rounding of headers."""
        differences = *(self.cosines - other.cosines).flat, *np.subtract(self.pixel_mm, other.pixel_mm)
        return bool(max(map(abs, differences)) < 0.005)


@dataclass(frozen=True, eq=False)
class Stack:
    frames: list[Frame]
    """From the feet to the head."""
    spliced: bool = False

    @property
    def header(self) -> Dataset:
        return self.frames[0].instance.header

    @property
    def instances(self) -> list[Instance]:
        return list(dict.fromkeys(frame.instance for frame in self.frames))

    @cached_property
    def positions_mm(self) -> NDArray[np.float64]:
        return np.array([frame.origin_mm for frame in self.frames]) @ self.frames[0].normal

    @property
    def step_mm(self) -> float:
        return float(np.median(np.diff(self.positions_mm))) if len(self.frames) > 1 else 0.0

    @property
    def expiratory(self) -> bool:
        return _EXPIRATION.search(code(self.header, "SeriesDescription")) is not None


def is_thick(step_mm: float) -> bool:
    return round(step_mm, 1) > THICK_MM


def axial_stacks(instances: Sequence[Instance]) -> list[Stack]:
    """Scouts and other odd images differ in orientation, matrix or spacing, and so fall out of their series."""
    groups: dict[Hashable, list[list[Frame]]] = defaultdict(list)
    for instance in sorted(instances, key=lambda image: (number(image.header, "InstanceNumber", 0), image.uid)):
        series = groups[tuple(text(instance.header, keyword) for keyword in ("SeriesInstanceUID", "Rows", "Columns"))]
        for frame in axial_frames(instance):
            if alike := next((frames for frames in series if frames[0].is_like(frame)), None):
                alike.append(frame)
            else:
                series.append([frame])
    stacks = (_stack(*part) for series in groups.values() for frames in series for part in passes(frames))
    return sorted(stacks, key=_preference)


def axial_frames(instance: Instance) -> Iterator[Frame]:
    header = instance.header
    image_type, description = code(header, "ImageType"), code(header, "SeriesDescription")
    # An original may well be described as "maximum inspiration" or "with iodine".
    described = _PROJECTION if image_type.startswith("ORIGINAL") else _NOT_ATTENUATION
    if _NOT_ATTENUATION.search(image_type) or described.search(description):
        return
    shared = first_item(header, "SharedFunctionalGroupsSequence")
    for index, own in enumerate(items(header, "PerFrameFunctionalGroupsSequence") or [Dataset()]):
        macro = partial(_macro, own, shared, header)
        cosines = numbers(macro("PlaneOrientationSequence"), "ImageOrientationPatient")
        origin = numbers(macro("PlanePositionSequence"), "ImagePositionPatient")
        spacing = numbers(macro("PixelMeasuresSequence"), "PixelSpacing")
        rescale = macro("PixelValueTransformationSequence")
        intercept = numbers(rescale, "RescaleIntercept")
        if (len(cosines), len(origin), len(spacing), len(intercept)) != (6, 3, 2, 1) or min(spacing) <= 0:
            continue
        frame_type = code(macro("CTImageFrameTypeSequence"), "FrameType")
        if code(rescale, "RescaleType") in _OTHER_UNITS or _NOT_ATTENUATION.search(frame_type):
            continue
        frame = Frame(
            instance,
            index,
            np.reshape(cosines, (2, 3)),
            np.array(origin),
            (spacing[0], spacing[1]),
            number(rescale, "RescaleSlope", 1),
            intercept[0],
            tuple(text(macro(sequence), keyword) for keyword, sequence in _ACQUISITION.items()),
        )
        if frame.normal[2] > np.cos(np.radians(STEEPEST_DEGREES)):
            yield frame


def _macro(own: Dataset, shared: Dataset, header: Dataset, keyword: str) -> Dataset:
    """Where a frame's attributes are: in its own functional groups, in the shared ones, or at the top level."""
    return next((item for groups in (own, shared) if groups for item in items(groups, keyword)), header)


def _stack(frames: list[Frame], spliced: bool) -> Stack:
    """Of several images at one position, the first is kept."""
    kept: list[Frame] = []
    for frame in sorted(frames, key=lambda frame: round(frame.position_mm, 2)):
        if not kept or frame.position_mm - kept[-1].position_mm > SAME_POSITION_MM:
            kept.append(frame)
    return Stack(kept, spliced)


def _preference(stack: Stack) -> tuple[object, ...]:
    header, length_mm = stack.header, float(np.ptp(stack.positions_mm))
    return (
        length_mm < SHORTEST_MM,
        stack.expiratory,
        says_other_part(header, SERIES_TAGS),
        not says_chest(header, SERIES_TAGS),
        stack.spliced,
        is_thick(stack.step_mm),
        bool(text(header, "ContrastBolusAgent")),
        not code(header, "ImageType").startswith("ORIGINAL"),
        -round(min(length_mm, 350) / 50),
        round(abs(stack.step_mm - 2), 1),
        number(header, "SeriesNumber", 0),
        stack.frames[0].instance.uid,
    )
