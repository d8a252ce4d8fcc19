"""Both lungs in a CT."""

import numpy as np
from torch import nn

from chestnode.pipelines.arrays import LEFT, RIGHT, Floats, Labels
from chestnode.pipelines.components import main_parts
from chestnode.pipelines.ct.grid import predict_slices

SMALLEST_PART = 0.1
"""Smaller islands, as a share of the largest, are gas in the bowel or air outside the patient."""


def segment_lungs(network: nn.Module, hu: Floats) -> Labels:
    """RIGHT and LEFT on the grid, lesions included."""
    shares = predict_slices(network, hu, range(len(hu))).softmax(1).numpy()
    lung = main_parts(shares[:, 0] < 0.5, SMALLEST_PART)
    return np.where(shares[:, RIGHT] > shares[:, LEFT], np.uint8(RIGHT), np.uint8(LEFT)) * lung
