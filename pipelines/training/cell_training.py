"""Teaches the convolutions of a 3D regressor, on patches, how much lung and lesion each of their cells holds."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from chestnode.pipelines.ct.estimates import as_volumes, cropped
from chestnode.pipelines.networks.regressors import VolumeRegressor
from chestnode.pipelines.training import augment
from chestnode.pipelines.training.loop import DEVICE, Run, fast_precision, optimise
from chestnode.pipelines.training.recipe import draw
from chestnode.pipelines.training.scans import Scan

CELL, BORDER = VolumeRegressor.CELL, VolumeRegressor.BORDER
BATCH, PATCH_CELLS = 6, (2, 3, 3)


def chest_layers(scan: Scan, whole: bool = False) -> Tensor:
    """HU, lung and lesions, as the network sees them."""
    lung = scan.lungs > 0
    return cropped(np.stack([scan.hu, lung, scan.lesions & lung]), lung, whole).half()


def rescanned(layers: Tensor, whole: bool = False) -> Tensor:
    """Volumes of HU and lung as the network's input, from another scanner and at another depth of breath."""
    hu, lung = layers[:, 0], layers[:, 1]
    return as_volumes(augment.rescanned(hu + augment.uniform(hu, -0.04, 0.1) * (-hu).clamp(min=0)), lung, whole)


def _patch(layers: Tensor, centres: Tensor, generator: np.random.Generator) -> Tensor:
    size = torch.tensor(PATCH_CELLS) * CELL + 2 * BORDER
    start = centres[generator.integers(len(centres))] - size // 2
    part = layers[:, *(slice(max(at, 0), at + n) for at, n in zip(start.tolist(), size.tolist(), strict=True))]
    before = (-start).clamp(min=0)
    padding = torch.stack([before, size - before - torch.tensor(part.shape[1:])], 1).flip(0)
    return F.pad(part.float(), padding.flatten().tolist()).flip([axis for axis in (1, 3) if generator.random() < 0.5])


def fit_cells(network: VolumeRegressor, thin: Sequence[Tensor], thick: Sequence[Tensor], run: Run) -> None:
    """From the layers of scans, and of their thickened copies."""

    def around(layer: int, among: Sequence[Tensor]) -> list[tuple[Tensor, Tensor]]:
        found = ((layers, torch.argwhere(layers[layer, ::2, ::4, ::4] > 0.5)) for layers in among)
        return [(layers, voxels * torch.tensor([2, 4, 4])) for layers, voxels in found if len(voxels) > 20]

    groups = [(around(2, thin), 0.4), (around(1, thin), 0.35), (around(2, thick), 0.08), (around(1, thick), 0.17)]
    reader = nn.Conv3d(256, 2, 1)

    def loss(generator: np.random.Generator) -> Tensor:
        batch = torch.stack([_patch(*drawn, generator) for drawn in draw(generator, groups, BATCH)]).to(DEVICE)
        shares = F.avg_pool3d(batch[:, 1:, BORDER:-BORDER, BORDER:-BORDER, BORDER:-BORDER], CELL)
        with fast_precision():
            maps = network.cells(rescanned(batch, network.whole).contiguous(memory_format=torch.channels_last_3d))
        # Linear, and by least squares, so that the mean of the features over a volume tells both shares unbiased.
        errors = (0.1 * reader(maps.float()) - shares).square().mean((0, 2, 3, 4))
        value: Tensor = errors @ shares.new_tensor([2, 8])
        return value

    optimise(nn.ModuleList([network.cells, reader]), loss, run, 2e-3)
