"""Ground glass and consolidation in a CT, as one class."""

import numpy as np
from torch import nn

from chestnode.pipelines.arrays import Floats, Labels, Mask
from chestnode.pipelines.components import extent, widened
from chestnode.pipelines.ct.grid import predict_slices

MARGIN = 8
"""Pixels of chest wall around the lungs that the network also sees."""


def segment_lesions(network: nn.Module, hu: Floats, lungs: Labels) -> Mask:
    lung = lungs > 0
    lesions = np.zeros_like(lung)
    if not lung.any():
        return lesions
    levels = extent(lung, 0)
    rows, columns = (widened(extent(lung, axis), MARGIN, lung.shape[axis]) for axis in (1, 2))
    logits = predict_slices(network, hu[:, rows, columns], range(levels.start, levels.stop), lung[:, rows, columns])
    lesions[levels, rows, columns] = logits[:, 0].numpy() > 0
    return lesions & lung
