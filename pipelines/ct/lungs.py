"""Both lungs in a CT."""

import numpy as np
from torch import nn

from chestnode.pipelines.arrays import LEFT, RIGHT, Floats, Labels
from chestnode.pipelines.components import main_parts
from chestnode.pipelines.ct.grid import predict_slices
from chestnode.pipelines.networks.lungmask import Lungmask
from chestnode.pipelines.networks.runtime import predict

SMALLEST_PART = 0.1
"""Smaller islands, as a share of the largest, are gas in the bowel or air outside the patient."""


def lungmask_labels(network: Lungmask, hu: Floats) -> Labels:
    slices, boxes = network.prepared(hu)
    return network.placed(predict(network, slices), boxes, hu.shape)


def segment_lungs(network: nn.Module, hu: Floats) -> Labels:
    """RIGHT and LEFT on the grid, lesions included."""
    if isinstance(network, Lungmask):
        labels = lungmask_labels(network, hu)
        return labels * main_parts(labels > 0, SMALLEST_PART)
    shares = predict_slices(network, hu, range(len(hu))).softmax(1).numpy()
    lung = main_parts(shares[:, 0] < 0.5, SMALLEST_PART)
    return np.where(shares[:, RIGHT] > shares[:, LEFT], np.uint8(RIGHT), np.uint8(LEFT)) * lung
