"""Sorts a study's CT images into axial stacks, best first."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from chestnode.pipelines.imaging.instances import Instance, code, number, numbers, text
from chestnode.pipelines.imaging.scope import SERIES_TAGS, says_chest, says_other_part

STEEPEST_DEGREES = 35
SAME_POSITION_MM = 0.05
THICK_MM = 5.0
_NOT_ATTENUATION = re.compile(
    r"(?<![A-Z])(LOCALIZER|MIP|MINIP|MAX_IP|MIN_IP|MAXIMUM|MINIMUM|PERFUSION|IODINE)(?![A-Z])"
)
_OTHER_UNITS = ("Z_EFF", "ED", "EDW", "MGML", "PCT")
"""Of the maps that a dual-energy scanner adds."""
_EXPIRATION = re.compile(r"(?<![A-Z])EXS?P(IR|(?![A-Z]))")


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
        normal = np.cross(*self.cosines)
        return np.asarray(normal * np.sign(normal[2]))

    @cached_property
    def position_mm(self) -> float:
        return float(self.origin_mm @ self.normal)


@dataclass(frozen=True, eq=False)
class Stack:
    frames: list[Frame]
    """From the feet to the head."""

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
    groups: dict[Hashable, list[Frame]] = defaultdict(list)
    for instance in sorted(
        instances, key=lambda instance: (number(instance.header, "InstanceNumber", 0), instance.uid)
    ):
        series = tuple(text(instance.header, keyword) for keyword in ("SeriesInstanceUID", "Rows", "Columns"))
        for frame in _axial_frames(instance):
            groups[series, *frame.cosines.round(2).flat, *np.round(frame.pixel_mm, 2)].append(frame)
    return sorted((stack for frames in groups.values() for stack in _acquisitions(frames)), key=_preference)


def _axial_frames(instance: Instance) -> Iterator[Frame]:
    header = instance.header
    if _NOT_ATTENUATION.search(f"{code(header, 'ImageType')} {code(header, 'SeriesDescription')}"):
        return
    run = [text(header, keyword) for keyword in ("AcquisitionNumber", "ConvolutionKernel", "SliceThickness")]
    for index in range(max(len(header.get("PerFrameFunctionalGroupsSequence") or ()), 1)):
        cosines = numbers(_macro(header, index, "PlaneOrientationSequence"), "ImageOrientationPatient")
        origin = numbers(_macro(header, index, "PlanePositionSequence"), "ImagePositionPatient")
        spacing = numbers(_macro(header, index, "PixelMeasuresSequence"), "PixelSpacing")
        rescale = _macro(header, index, "PixelValueTransformationSequence")
        content = _macro(header, index, "FrameContentSequence")
        intercept = numbers(rescale, "RescaleIntercept")
        if (len(cosines), len(origin), len(spacing), len(intercept)) != (6, 3, 2, 1) or min(spacing) <= 0:
            continue
        if code(rescale, "RescaleType") in _OTHER_UNITS:
            continue
        frame = Frame(
            instance,
            index,
            np.reshape(cosines, (2, 3)),
            np.array(origin),
            (spacing[0], spacing[1]),
            number(rescale, "RescaleSlope", 1),
            intercept[0],
            (*run, text(content, "StackID"), text(content, "TemporalPositionIndex")),
        )
        if frame.normal[2] > np.cos(np.radians(STEEPEST_DEGREES)):
            yield frame


def _macro(header: Dataset, index: int, keyword: str) -> Dataset:
    """Where a frame's attributes are: in its own functional groups, in the shared ones, or at the top level."""
    own = (header.get("PerFrameFunctionalGroupsSequence") or [])[index : index + 1]
    for groups in (*own, *(header.get("SharedFunctionalGroupsSequence") or ())):
        if groups.get(keyword):
            item: Dataset = groups.get(keyword)[0]
            return item
    return header


def _acquisitions(frames: list[Frame]) -> list[Stack]:
    """Split by acquisition only where one covers another's ground: a sequential scan numbers every rotation."""
    acquisitions = defaultdict(list)
    for frame in frames:
        acquisitions[frame.acquisition].append(frame)
    stacks = [_stack(part) for part in acquisitions.values()]
    whole = _stack(frames)
    covered_mm = sum(np.ptp(stack.positions_mm) for stack in stacks)
    return stacks if covered_mm > 1.1 * np.ptp(whole.positions_mm) else [whole]


def _stack(frames: list[Frame]) -> Stack:
    """Of several images at one position, the first is kept."""
    kept: list[Frame] = []
    for frame in sorted(frames, key=lambda frame: round(frame.position_mm, 2)):
        if not kept or frame.position_mm - kept[-1].position_mm > SAME_POSITION_MM:
            kept.append(frame)
    return Stack(kept)


def _preference(stack: Stack) -> tuple[object, ...]:
    header, length_mm = stack.header, float(np.ptp(stack.positions_mm))
    return (
        length_mm < 150,
        stack.expiratory,
        says_other_part(header, SERIES_TAGS),
        not says_chest(header, SERIES_TAGS),
        is_thick(stack.step_mm),
        bool(text(header, "ContrastBolusAgent")),
        not code(header, "ImageType").startswith("ORIGINAL"),
        -round(min(length_mm, 350) / 50),
        round(abs(stack.step_mm - 2), 1),
        number(header, "SeriesNumber", 0),
        stack.frames[0].instance.uid,
    )
