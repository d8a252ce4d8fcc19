"""Between the scanner's slices and true axial ones, where the gantry was tilted or the series is oblique."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch.nn import functional as F

from chestnode.pipelines.arrays import Floats, Labels
from chestnode.pipelines.ct.grid import VOXEL_MM
from chestnode.pipelines.imaging.volume import AIR_HU

NEGLIGIBLE_DEGREES = 3


@dataclass(frozen=True, eq=False)
class Tilt:
    axes: NDArray[np.float64]
    """Its columns are the scanner's three axes, in millimetres to the patient's head, back and left."""
    shape: tuple[int, ...]
    """Of the grid that follows the scanner's slices."""

    @property
    def degrees(self) -> int:
        """The most that one of the axes leans."""
        return round(float(np.degrees(np.arccos((np.diag(self.axes) / np.linalg.norm(self.axes, axis=0)).min()))))

    def straightened(self, hu: Floats) -> Floats:
        """Beyond the first and last slice, the body goes on without lungs."""
        ends = [np.where(ndimage.binary_fill_holes(end > -300), end.clip(0), end) for end in (hu[0], hu[-1])]
        padded = np.pad(np.concatenate([ends[0][None], hu, ends[1][None]]), [(0,), (1,), (1,)], constant_values=AIR_HU)
        return np.asarray(np.rint(self._straight(padded, "bilinear")), np.float32)

    def as_straight(self, labels: Labels) -> Labels:
        return np.asarray(self._straight(np.pad(labels, 1), "nearest"), np.uint8)

    def _straight(self, padded: NDArray[Any], mode: str) -> NDArray[Any]:
        shape = np.rint(np.abs(self.axes) @ np.multiply(self.shape, VOXEL_MM) / VOXEL_MM).astype(int)
        return _resampled(padded, np.linalg.inv(self.axes), tuple(shape), mode)

    def as_scanned(self, labels: Labels) -> Labels:
        return np.asarray(_resampled(labels, self.axes, self.shape, "nearest"), np.uint8)


def _resampled(volume: NDArray[Any], to_volume: NDArray[Any], shape: tuple[int, ...], mode: str) -> NDArray[Any]:
    """The two grids share their centre. `to_volume` takes millimetres from there in the new one to those in the old."""
    matrix = to_volume * np.multiply(shape, VOXEL_MM) / np.multiply(volume.shape, VOXEL_MM)[:, None]
    theta = F.pad(torch.tensor(matrix, dtype=torch.float32).flip(0, 1), (0, 1))[None]
    grid = F.affine_grid(theta, [1, 1, *map(int, shape)], align_corners=False)
    source = torch.from_numpy(volume).float()[None, None]
    return F.grid_sample(source, grid, mode, padding_mode="border", align_corners=False)[0, 0].numpy()
