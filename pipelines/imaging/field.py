"""The exposed part of a film, without the padding or the collimator's shadow around it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from chestnode.pipelines.arrays import Floats

Box = tuple[slice, slice]

SAMPLES = 128
"""A line is averaged in so many stretches, which takes the noise out of a shadow."""
FLAT = 0.04
"""The most that a line of the border varies, as a share of the contrast within the film."""
MARKED = 0.1
"""The share of such a line that a side marker or a label may take."""
FARTHEST = 1.5
"""How far outside the greys of the middle a pixel may lie, in units of their range, before it is clipped."""
NARROWEST = 0.03
"""A narrower border, as a share of the film, does no harm and stays."""


def exposed_field(pixels: Floats) -> Box:
    """Padding may surround a shadow, and each edge may have another grey, so borders are peeled off in turn."""
    box = [slice(0, length) for length in pixels.shape]
    for _ in range(3):
        before = list(box)
        for axis in (0, 1):
            inside = pixels[box[0], box[1]]
            first, last = _detailed(inside.T if axis else inside)
            box[axis] = slice(box[axis].start + first, box[axis].start + last)
        if box == before:
            break
    return box[0], box[1]


def full_range(field: Floats) -> Floats:
    """From 0 to 1. Padding in a corner, or a burnt-in marker, may be stored far outside the greys of the anatomy."""
    low, high = _middle_greys(field)
    lowest, highest = float(field.min()), float(field.max())
    if high > low:
        lowest, highest = max(lowest, low - FARTHEST * (high - low)), min(highest, high + FARTHEST * (high - low))
    scaled = (field - np.float32(lowest)) / np.float32(highest - lowest or 1)
    return np.asarray(scaled.clip(0, 1, out=scaled))


def middle_sample(pixels: NDArray[Any]) -> NDArray[Any]:
    """Of the middle of an image. Greys that fill whole areas, as padding does, are left out."""
    rows, columns = pixels.shape
    middle = pixels[
        rows // 4 : rows - rows // 4 : rows // 128 + 1, columns // 4 : columns - columns // 4 : columns // 128 + 1
    ]
    inner = middle[1:-1, 1:-1]
    varying = inner[(inner != middle[2:, 2:]) & (inner != middle[:-2, :-2])]
    return np.asarray(varying if varying.size else middle)


def _middle_greys(pixels: Floats) -> tuple[float, float]:
    low, high = np.percentile(middle_sample(pixels), [2, 98])
    return float(low), float(high)


def _detailed(lines: Floats) -> tuple[int, int]:
    """Where the lines that are no border start and stop."""
    low, high = _middle_greys(lines)
    flat, step = FLAT * (high - low), max(lines.shape[1] // (4 * SAMPLES), 1)
    sampled = Image.fromarray(np.ascontiguousarray(lines[:, ::step]))
    means = np.asarray(sampled.resize((SAMPLES, len(lines)), Image.Resampling.BOX))
    departure = np.abs(means - np.median(means, 1, keepdims=True))
    (detailed,) = np.nonzero((departure > flat).mean(1) > MARKED)
    if not len(detailed):
        return 0, len(lines)
    widths = int(detailed[0]), len(lines) - 1 - int(detailed[-1])
    first, last = (width * (width > NARROWEST * len(lines)) for width in widths)
    return first, len(lines) - last
