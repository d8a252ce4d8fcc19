"""Copies of a film with a known change, or with none."""

from collections.abc import Callable

import numpy as np
from PIL import Image
from scipy import ndimage

from chestnode.pipelines.arrays import Floats, Labels, Mask
from chestnode.pipelines.components import extent
from chestnode.pipelines.cxr.canvas import SIZE


def with_opacity(canvas: Floats, where: Mask) -> Floats:
    """A soft-edged opacity, nearly as white as the mediastinum."""
    strength = 0.75 * ndimage.gaussian_filter(where.astype(np.float32), 8)
    return np.asarray(canvas + strength * (np.quantile(canvas, 0.85) - canvas).clip(0), np.float32)


def _exposed(canvas: Floats, lungs: Labels, random: np.random.Generator) -> Floats:
    """A gamma of 1.2 to 1.5 or its inverse, a gain within 10%, and noise."""
    gamma = random.uniform(1.2, 1.5) ** random.choice([-1, 1])
    pixels = canvas**gamma * random.uniform(0.9, 1.1) + random.normal(0, 0.005, canvas.shape)
    return np.asarray(pixels.clip(0, 1), np.float32)


def _collimated(canvas: Floats, lungs: Labels, random: np.random.Generator) -> Floats:
    """2% to 10% off each edge, as far as that leaves the lungs whole."""
    kept = []
    for axis in (0, 1):
        span, (first, last) = extent(lungs > 0, axis), random.integers(SIZE // 50, SIZE // 10, 2)
        kept.append(slice(min(first, span.start), max(SIZE - last, span.stop)))
    return canvas[kept[0], kept[1]]


def _rotated(canvas: Floats, lungs: Labels, random: np.random.Generator) -> Floats:
    """By 2 to 5 degrees."""
    degrees = random.uniform(2, 5) * random.choice([-1, 1])
    return np.array(Image.fromarray(canvas).rotate(degrees, Image.Resampling.BICUBIC), np.float32).clip(0, 1)


RETAKES: dict[str, Callable[[Floats, Labels, np.random.Generator], Floats]] = {
    "another exposure": _exposed,
    "another crop": _collimated,
    "a slight rotation": _rotated,
}
"""Each leaves the patient as they were."""
