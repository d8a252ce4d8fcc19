"""Pleural fluid behind the lungs of a CT."""

import cc3d
import numpy as np
from scipy import ndimage
from torch import Tensor, nn

from chestnode.pipelines.arrays import Floats, Labels, Mask
from chestnode.pipelines.components import extent, seeded, widened
from chestnode.pipelines.ct.grid import VOXEL_ML, predict_slices

BEHIND, BESIDE = 24, 6
"""Pixels beyond the lungs that the network also sees."""
SMALLEST_ML = 30
"""A smaller collection cannot be told from pleura and muscle, and is not counted."""


def soft_tissue(hu: Tensor) -> Tensor:
    """A window that tells fat, water, muscle and bone apart."""
    return (hu.clamp(-250, 200) + 250) / 150


def fluid_in_slices(network: nn.Module, hu: Floats, lungs: Labels) -> Mask:
    """Only what is at least 6 mm deep."""
    lung = lungs > 0
    fluid = np.zeros_like(lung)
    if not lung.any():
        return fluid
    levels = extent(lung, 0)
    rows, columns = widened(extent(lung, 1), BEHIND, lung.shape[1]), widened(extent(lung, 2), BESIDE, lung.shape[2])
    rows = slice(rows.start + (rows.stop - rows.start) // 3, rows.stop)
    slices = range(levels.start, levels.stop)
    logits = predict_slices(network, hu[:, rows, columns], slices, lung[:, rows, columns], soft_tissue)
    fluid[levels, rows, columns] = logits[:, 0].numpy() > 0
    # Below the lung, a kidney looks much the same. So fluid has to lie against lung in its own slice.
    deep = ndimage.binary_opening(fluid & ~lung, np.ones((1, 3, 3)))
    return seeded(deep, ndimage.maximum_filter(lung, (1, 5, 5)), by_slice=True)


def segment_effusion(network: nn.Module, hu: Floats, lungs: Labels) -> Mask:
    return np.asarray(cc3d.dust(fluid_in_slices(network, hu, lungs), round(SMALLEST_ML / VOXEL_ML), 26))
