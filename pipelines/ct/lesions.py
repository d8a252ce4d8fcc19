"""Ground glass and consolidation in a CT."""

import numpy as np
from torch import nn

from chestnode.pipelines.arrays import CONSOLIDATION, GROUND_GLASS, Floats, Labels
from chestnode.pipelines.components import extent, seeded, widened
from chestnode.pipelines.ct.grid import predict_slices

MARGIN = 8
"""Pixels of chest wall around the lungs that the network also sees."""
SURE_LOGIT = 3
"""A lesion counts if the network is this sure of it somewhere. The others are mostly vessels and blurred borders."""


def segment_lesions(network: nn.Module, hu: Floats, lungs: Labels) -> Labels:
    """GROUND_GLASS and CONSOLIDATION inside the lungs."""
    lung = lungs > 0
    lesions = np.zeros_like(lungs)
    if not lung.any():
        return lesions
    levels = extent(lung, 0)
    rows, columns = (widened(extent(lung, axis), MARGIN, lung.shape[axis]) for axis in (1, 2))
    logits = predict_slices(network, hu[:, rows, columns], range(levels.start, levels.stop), lung[:, rows, columns])
    found, dense = logits.transpose(0, 1).numpy()
    inside = lung[levels, rows, columns]
    diseased = seeded((found > 0) & inside, found > SURE_LOGIT)
    lesions[levels, rows, columns] = diseased * np.where(dense > 0, np.uint8(CONSOLIDATION), np.uint8(GROUND_GLASS))
    return lesions
