"""A CT stack in Hounsfield units and patient orientation."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from chestnode.pipelines.arrays import Floats
from chestnode.pipelines.components import seeded
from chestnode.pipelines.imaging.instances import MAX_VOXELS, number, numbers
from chestnode.pipelines.imaging.orientation import Orientation
from chestnode.pipelines.imaging.stacks import Frame, Stack
from chestnode.pipelines.refusal import Reason, Refusal

AIR_HU, METAL_HU = -1024, 3071
WIDEST_MM, LONGEST_MM = 1000, 2500


@dataclass(frozen=True, eq=False)
class Volume:
    stack: Stack
    hu: NDArray[np.int16]
    """The axes run to the patient's head, back and left."""
    pixel_mm: tuple[float, float]
    orientation: Orientation


def read_volume(stack: Stack) -> Volume:
    first = stack.frames[0]
    shape = int(number(stack.header, "Rows", 0)), int(number(stack.header, "Columns", 0))
    too_wide = max(np.multiply(shape, first.pixel_mm)) > WIDEST_MM or np.ptp(stack.positions_mm) > LONGEST_MM
    if too_wide or shape[0] * shape[1] * len(stack.frames) > MAX_VOXELS:
        raise Refusal(Reason.TOO_LARGE, "The series is far larger than any scanner makes.")
    orientation = _orientation(first, shape)
    step = -1 if orientation.transposed else 1
    hu = np.empty((len(stack.frames), *shape[::step]), np.int16)
    by_instance = defaultdict(list)
    for level, frame in enumerate(stack.frames):
        by_instance[frame.instance].append((level, frame))
    for instance, frames in by_instance.items():
        stored = instance.frames()
        if len(stored) <= max(frame.index for _, frame in frames):
            raise Refusal(Reason.UNDECODABLE, "An image has fewer frames than its header lists. Send it again.")
        for level, frame in frames:
            values = stored[frame.index] * np.float32(frame.slope) + np.float32(frame.intercept)
            _clear_padding(values, frame)
            hu[level] = orientation.upright(np.rint(values.clip(AIR_HU, METAL_HU)))
    row_mm, column_mm = first.pixel_mm[::step]
    return Volume(stack, hu, (row_mm, column_mm), orientation)


def _clear_padding(hu: Floats, frame: Frame) -> None:
    """Padding is usually far below air, and clipped. Some scanners store it as a large number, declared or not."""
    corners = hu[:: len(hu) - 1 or 1, :: hu.shape[1] - 1 or 1]
    declared = [value * frame.slope + frame.intercept for value in numbers(frame.instance.header, "PixelPaddingValue")]
    for padding in {*declared, *corners.flat[: int(np.ptp(corners) == 0)]}:
        if padding > AIR_HU + 100:
            # Anatomy may have the same value, so only what reaches the edge of the image counts.
            edge = np.ones(hu.shape, bool)
            edge[1:-1, 1:-1] = False
            hu[seeded((hu == padding)[None], edge[None])[0]] = AIR_HU


def _orientation(frame: Frame, shape: tuple[int, int]) -> Orientation:
    """From the direction cosines alone. They already account for Patient Position."""
    across, down = frame.cosines
    transposed = abs(across[1]) > abs(across[0])
    if transposed:
        across, down = down, across
    return Orientation(shape, bool(transposed), bool(down[1] < 0), bool(across[0] < 0))
