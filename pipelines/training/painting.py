"""Paints disease into real CT slices, which come as (context, rows, columns) with the back at the bottom."""

import numpy as np
from PIL import Image
from scipy import ndimage

from chestnode.pipelines.arrays import SIDES, Floats, Labels, Mask
from chestnode.pipelines.components import bounds, widened
from chestnode.pipelines.ct.grid import CONTEXT
from chestnode.pipelines.imaging.volume import AIR_HU
from chestnode.pipelines.training.scans import WALL_PIXELS

FAT_HU = -130
"""A darker pixel beside the lung holds some air."""


def consolidated(hu: Floats, lungs: Labels, generator: np.random.Generator) -> Floats:
    """Patches as dense as the chest wall, mostly at the back. Any darker, and fat would pass for lung."""
    rows, columns = hu.shape[1:]

    def field(cells: int) -> Floats:
        bumps = Image.fromarray(generator.standard_normal((cells, cells), np.float32))
        return np.asarray(bumps.resize((columns, rows), Image.Resampling.BICUBIC))

    patches = (
        field(8) + 0.35 * field(30) + np.linspace(-1, 1, rows, dtype=np.float32)[:, None] + generator.uniform(-1.2, 0.1)
    )
    drift = np.array(CONTEXT, np.float32)[:, None, None] * 0.1 * field(8)
    strength = (generator.uniform(1, 3) * (patches + drift)).clip(0, 1) * _with_rim(lungs > 0, hu)
    # Air is left in some bronchi.
    dense = generator.uniform(5, 70) + 15 * field(100) - generator.uniform(0, 900) * (field(80) - 1.5).clip(0)
    return np.asarray(hu + strength * (dense - hu).clip(0))


def flooded(hu: Floats, lungs: Labels, generator: np.random.Generator) -> tuple[Floats, Mask]:
    """Fluid behind one lung or both: a pool, or a film along the ribs. Returns the slices and the fluid."""
    fluid, hu = np.zeros(lungs.shape, bool), hu.copy()
    for side in generator.permutation(list(SIDES.values()))[: generator.integers(1, 3)]:
        if (lungs[len(lungs) // 2] == side).any():
            spans = zip(bounds((lungs == side).any(0)), hu.shape[1:], strict=True)
            box = np.s_[:, *(widened(span, 3, length) for span, length in spans)]
            own = _fluid(lungs[box] == side, generator)
            fluid[box] |= own
            rest = (lungs[box] > 0) & ~own
            blurred = ndimage.gaussian_filter(
                np.stack([own, rest]) * np.float32(1), generator.uniform(0.5, 0.9), axes=(2, 3)
            )
            cover = np.where(rest, blurred[0], _with_rim(own, hu[box]) * (1 - blurred[1]))
            water = generator.uniform(-15, 30) + generator.uniform(3, 15) * generator.standard_normal(own.shape)
            hu[box] += cover * (water - hu[box])
    return hu, fluid


def _fluid(lung: Mask, generator: np.random.Generator) -> Mask:
    """It is deeper towards the feet."""
    _, height, width = lung.shape
    rows, off_centre = np.arange(height)[:, None], np.linspace(-1, 1, width) + generator.normal(0, 0.2)
    shallower = generator.uniform(0, 0.4) * np.array(CONTEXT)[:, None, None]
    if generator.random() < 0.6:
        film = generator.uniform(2, 12) * (1 - (off_centre / generator.uniform(0.6, 1.4)) ** 2)
        to_wall = np.cumsum(lung[:, ::-1], 1)[:, ::-1]
        return np.asarray(lung & (rows > 0.55 * height) & (to_wall < film - shallower))
    depth = min(np.exp(generator.uniform(1.6, 3.4)), 0.6 * height)
    meniscus = generator.uniform(6, 16 + depth / 2) * off_centre**2
    return np.asarray(lung & (rows > height - depth + shallower - meniscus))


def as_picture(hu: Floats, chest: Mask, generator: np.random.Generator) -> Floats:
    """The middle slice alone, cropped to the lungs and with other contrast, like the slices with outlined effusions."""
    middle = len(hu) // 2
    if not chest[middle].any():
        return hu
    picture = np.full(hu.shape[1:], AIR_HU, np.float32)
    spans = zip(bounds(chest[middle]), hu.shape[1:], strict=True)
    crop = [widened(span, int(generator.integers(1, 12)), length) for span, length in spans]
    picture[*(widened(span, WALL_PIXELS, length) for span, length in zip(crop, hu.shape[1:], strict=True))] = 0
    picture[*crop] = (hu[middle][*crop] - AIR_HU) * generator.uniform(0.88, 1.05) + AIR_HU
    return np.stack([picture] * len(hu))


def _with_rim(mask: Mask, hu: Floats) -> Mask:
    """With the blurred border, which would otherwise remain as a dark line that gives the outline away."""
    near = mask
    for axis in (1, 2, 1, 2):
        near = near | np.roll(near, 1, axis) | np.roll(near, -1, axis)
    return np.asarray(mask | near & (hu < FAT_HU))
