"""Both lungs on a film, and their six zones."""

import numpy as np
from scipy import ndimage
from torch import nn

from chestnode.pipelines.arrays import LEVELS, SIDES, Floats, Labels, Mask
from chestnode.pipelines.components import extent, main_parts
from chestnode.pipelines.cxr.canvas import SIZE, network_input, resized
from chestnode.pipelines.networks.runtime import predict

INPUT_SIZE = 224


def segment_lungs(network: nn.Module, canvas: Floats) -> Labels:
    """RIGHT and LEFT on the canvas, the lung behind the heart included."""
    labels = resized(predict(network, network_input(canvas, INPUT_SIZE)), SIZE)[0].numpy().argmax(0)
    lungs = np.zeros(canvas.shape, np.uint8)
    for side in SIDES.values():
        lungs[ndimage.binary_fill_holes(main_parts(labels == side))] = side
    return lungs


def split_zones(lungs: Labels, heights_of: Labels | None = None) -> dict[str, Mask]:
    """Each lung in thirds of its height, or of that of another outline, from `right_upper` to `left_lower`."""
    zones: dict[str, Mask] = {}
    for name, side in SIDES.items():
        lung, ruler = lungs == side, (lungs if heights_of is None else heights_of) == side
        rows = extent(ruler, 0) if ruler.any() else slice(0, 1)
        third = ((np.arange(len(lung))[:, None] - rows.start) * 3 // (rows.stop - rows.start)).clip(0, 2)
        zones |= {f"{name}_{level}": lung & (third == index) for index, level in enumerate(LEVELS)}
    return zones
