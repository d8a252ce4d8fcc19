"""The grid on which every CT is analysed, whatever its pixel size and slice thickness."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F

from chestnode.pipelines.arrays import Floats, Mask
from chestnode.pipelines.imaging.volume import AIR_HU
from chestnode.pipelines.networks.runtime import BATCH, predict

PIXEL_MM = 2.0
STEP_MM = 3.0
VOXEL_MM = (STEP_MM, PIXEL_MM, PIXEL_MM)
VOXEL_ML = PIXEL_MM**2 * STEP_MM / 1000
CONTEXT = (-4, -1, 0, 1, 4)
"""Slices above and below tell the dome of the liver from consolidation, and a vessel from a lesion."""
DENSE_HU = 150
"""Networks see nothing denser: some training scans saturate there, and contrast then matters less."""


def slab_edges_mm(positions_mm: NDArray[np.float64]) -> NDArray[np.float64]:
    """Each slice stands for the slab that reaches half way to its neighbours."""
    if len(positions_mm) == 1:
        return np.array([positions_mm[0] - STEP_MM / 2, positions_mm[0] + STEP_MM / 2])
    middles = (positions_mm[1:] + positions_mm[:-1]) / 2
    return np.concatenate([[2 * positions_mm[0] - middles[0]], middles, [2 * positions_mm[-1] - middles[-1]]])


def grid_positions_mm(positions_mm: NDArray[np.float64]) -> NDArray[np.float64]:
    """The middle of each grid slice."""
    edges = slab_edges_mm(positions_mm)
    return np.asarray(edges[0] + STEP_MM * (np.arange(max(round((edges[-1] - edges[0]) / STEP_MM), 1)) + 0.5))


def plane_shape(shape: Sequence[int], pixel_mm: Sequence[float]) -> tuple[int, int]:
    """Of the grid, for slices of this shape."""
    rows, columns = (max(round(n * mm / PIXEL_MM), 1) for n, mm in zip(shape, pixel_mm, strict=True))
    return rows, columns


def to_grid(slices: NDArray[Any], positions_mm: NDArray[np.float64], pixel_mm: tuple[float, float]) -> Floats:
    """Average slices, at rising and possibly uneven positions, onto the grid."""
    rows, columns = plane_shape(slices.shape[1:], pixel_mm)
    # A box filter averages true areas, but would only repeat pixels when it enlarges.
    resample = Image.Resampling.BOX if max(pixel_mm) <= PIXEL_MM / 2 else Image.Resampling.BILINEAR
    planes = np.array([Image.fromarray(plane.astype(np.float32)).resize((columns, rows), resample) for plane in slices])
    edges = slab_edges_mm(positions_mm)
    grid = []
    for middle in grid_positions_mm(positions_mm):
        overlap = np.diff(edges.clip(middle - STEP_MM / 2, middle + STEP_MM / 2))
        grid.append(np.average(planes[overlap > 0], 0, overlap[overlap > 0].astype(np.float32)))
    return np.stack(grid)


def scaled(hu: Tensor) -> Tensor:
    """Air is 0, so that padding looks like the air around a patient."""
    return (hu.clamp(AIR_HU, DENSE_HU) - AIR_HU) / 500


def windowed(hu: Floats) -> Floats:
    """In the lung window, from 0 to 1."""
    return np.asarray(((hu + 1250) / 1500).clip(0, 1), np.float32)


def in_context(level: int, count: int) -> list[int]:
    """The slices that a network sees for one slice."""
    return [min(max(level + offset, 0), count - 1) for offset in CONTEXT]


def predict_slices(
    network: nn.Module,
    hu: Floats,
    levels: range,
    masks: Mask | None = None,
    window: Callable[[Tensor], Tensor] = scaled,
) -> Tensor:
    """Run a U-Net on slices of any size, each in its context, and with its mask as a further channel."""
    rows, columns = hu.shape[1:]
    padding = (0, -columns % 16, 0, -rows % 16)
    images = F.pad(window(torch.from_numpy(hu)), padding)
    logits = []
    for batch in torch.tensor(levels).split(BATCH):
        inputs = images[torch.tensor([in_context(level, len(hu)) for level in batch.tolist()])]
        if masks is not None:
            inputs = torch.cat([inputs, F.pad(torch.from_numpy(masks)[batch, None].float(), padding)], 1)
        logits.append(predict(network, inputs)[..., :rows, :columns])
    return torch.cat(logits)
