"""Copies of a CT as a repeat scan without any change in disease might show it."""

from collections.abc import Callable

import numpy as np
from scipy import ndimage

from chestnode.pipelines.arrays import Floats, Mask
from chestnode.pipelines.ct.grid import PIXEL_MM, STEP_MM, to_grid

Rescan = Callable[[Floats, Mask], Floats]
"""From the HU and the lungs on the grid, to other HU on the grid."""


def noisy(hu: Floats, _: Mask) -> Floats:
    """A low dose and a sharp kernel, which are much milder on the grid than in the scanner's own pixels."""
    sharp = hu + 0.6 * (hu - ndimage.uniform_filter(hu, (1, 3, 3)))
    return np.asarray(sharp + 30 * np.random.default_rng(0).standard_normal(hu.shape, np.float32))


def thickened(thickness_mm: float) -> Rescan:
    def rescan(hu: Floats, _: Mask) -> Floats:
        # Averaging slices that lie closer together than the grid's makes slabs that are thicker than the grid's.
        slabs = to_grid(hu, np.arange(len(hu)) * STEP_MM**2 / thickness_mm, (PIXEL_MM, PIXEL_MM))
        return to_grid(slabs, np.arange(len(slabs), dtype=np.float64) * thickness_mm, (PIXEL_MM, PIXEL_MM))

    return rescan


def breathed(volume_ratio: float) -> Rescan:
    """The lungs grow or shrink, mostly in height, and keep their mass. Airless lung keeps its density."""

    def rescan(hu: Floats, lung: Mask) -> Floats:
        tissue = (hu + 1000) / 1000
        aerated = lung * (2 - 2 * tissue).clip(0, 1)
        breath = 1000 * tissue * (1 + aerated * (1 / volume_ratio - 1)) - 1000
        pixel_mm = PIXEL_MM * volume_ratio**0.2
        return to_grid(breath, np.arange(len(hu)) * STEP_MM * volume_ratio**0.6, (pixel_mm, pixel_mm))

    return rescan


THICK = "8 mm slices"
RESCANS = {
    "other noise": noisy,
    "5 mm slices": thickened(5),
    THICK: thickened(8),
    "15% less air": breathed(0.85),
    "15% more air": breathed(1.15),
}
