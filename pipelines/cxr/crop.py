"""The part of the canvas that the DenseNets see: the lungs, and a rim around them."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from chestnode.pipelines.arrays import Floats, Labels, Mask
from chestnode.pipelines.components import extent, widened
from chestnode.pipelines.cxr.canvas import resized

MARGIN = 0.05
"""Added around the lungs' bounding box, as a share of its size."""


def lung_box(lungs: Labels | Mask) -> tuple[slice, slice]:
    spans = extent(lungs > 0, 0), extent(lungs > 0, 1)
    rows, columns = (widened(span, round(MARGIN * (span.stop - span.start)), len(lungs)) for span in spans)
    return rows, columns


def cropped(layers: Sequence[Floats | Mask], lungs: Labels, size: int) -> Tensor:
    """Layers of the canvas, cut to the lungs, as channels of one square image."""
    box = lung_box(lungs)
    return resized(torch.from_numpy(np.stack([layer[box] for layer in layers], dtype=np.float32))[None], size)


def uncropped(cells: Tensor, lungs: Labels) -> Floats:
    """A coarse map of the crop, smoothly enlarged and back in its place on the canvas. It is 0 elsewhere."""
    canvas, box = np.zeros(lungs.shape, np.float32), lung_box(lungs)
    canvas[box] = F.interpolate(cells, canvas[box].shape, mode="bicubic")[0, 0].numpy()
    return canvas


def surroundings(lungs: Tensor) -> Tensor:
    """The lungs with a soft rim. Text, markers and borders further out are hidden from the network."""
    coarse = F.max_pool2d(F.adaptive_avg_pool2d(lungs, 32).gt(0.1).float(), 3, 1, 1)
    return resized(coarse, lungs.shape[-1])
