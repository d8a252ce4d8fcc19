"""The networks that estimate numbers from a whole CT."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from pydantic import BaseModel, TypeAdapter
from torch import Tensor, nn
from torch.nn import functional as F

from chestnode.pipelines.networks.ensemble import timm_trunk
from chestnode.weights.registry import MARKER_VARIANTS

PROJECTION_BACKBONE = "efficientnet_b4.ra2_in1k"
AXES = {"axial": 0, "coronal": 1, "sagittal": 2}
"""Of a volume: the one that each projection averages along."""


class Target(BaseModel, frozen=True):
    """A number that a regressor estimates."""

    name: str
    meaning: str
    unit: str
    """In UCUM."""
    lowest: float
    highest: float
    centre: float = 0.0
    spread: float | None = None
    """The network counts so many units from the centre. Without it, it gives the root of a share of the range."""
    margin: float = 1.0
    """Half the width of the interval, on the network's scale."""

    def encoded(self, values: Tensor) -> Tensor:
        if self.spread:
            return (values - self.centre) / self.spread
        return ((values - self.lowest) / (self.highest - self.lowest)).clamp(min=0).sqrt()

    def decoded(self, output: float) -> float:
        if self.spread:
            return min(max(self.centre + self.spread * output, self.lowest), self.highest)
        return self.lowest + (self.highest - self.lowest) * min(max(output, 0), 1) ** 2


_TARGETS = TypeAdapter(tuple[Target, ...])


class Regressor(nn.Module):
    """`forward` gives the last feature maps. Its targets are stored with its weights."""

    outputs: nn.Module

    def __init__(self, variant: str) -> None:
        super().__init__()
        self.variant, self.whole = variant, variant.startswith("whole")
        self.targets: tuple[Target, ...] = ()

    def aim_at(self, targets: Sequence[Target]) -> None:
        self.targets = tuple(targets)
        self.outputs = self._outputs(len(targets))

    def seen(self, volumes: Tensor) -> Tensor:
        """The network's input, of volumes from 0 to 1."""
        return volumes

    def votes(self, pooled: Tensor) -> Tensor:
        """As (scan, voter, target)."""
        raise NotImplementedError

    def estimates(self, pooled: Tensor) -> Tensor:
        return self.votes(pooled).mean(1)

    def placed(self, evidence: Tensor) -> Tensor:
        """One scan's weighted feature maps as a coarse volume."""
        return evidence.sum(0)

    def _outputs(self, count: int) -> nn.Module:
        raise NotImplementedError

    def get_extra_state(self) -> Tensor:
        return torch.tensor(list(_TARGETS.dump_json(self.targets)), dtype=torch.uint8)

    def set_extra_state(self, state: Tensor) -> None:
        self.aim_at(_TARGETS.validate_json(bytes(state.tolist())))


class VolumeRegressor(Regressor):
    """Three convolutions with pooling, a global average and a dense layer."""

    CELL, BORDER = 8, 7
    """A cell of the last maps stands for so many voxels each way, and sees so many more on each side."""

    def __init__(self, variant: str = MARKER_VARIANTS[0]) -> None:
        super().__init__(variant)
        self.cells = nn.Sequential(
            *(
                nn.Sequential(nn.Conv3d(inputs, outputs, 3), nn.MaxPool3d(2), nn.BatchNorm3d(outputs), nn.ReLU())
                for inputs, outputs in pairwise((1, 64, 128, 256))
            )
        )
        self.dense = nn.Sequential(nn.BatchNorm1d(256), nn.Linear(256, 512), nn.ReLU(), nn.Dropout(0.3))

    def forward(self, volumes: Tensor) -> Tensor:
        maps: Tensor = self.cells(F.pad(volumes, [self.BORDER] * 6).contiguous(memory_format=torch.channels_last_3d))
        return maps

    def votes(self, pooled: Tensor) -> Tensor:
        outputs: Tensor = self.outputs(self.dense(pooled))
        return outputs[:, None]

    def _outputs(self, count: int) -> nn.Module:
        return nn.Linear(512, count)


class ProjectionRegressor(Regressor):
    """EfficientNet-B4 on mean projections. Two planes share their dense layers when blended, and vote otherwise."""

    SHAPE, WIDTH = (150, 250), 1792

    def __init__(self, variant: str) -> None:
        super().__init__(variant)
        both, kind = ("coronal", "sagittal" if self.whole else "axial"), variant.partition("-")[2]
        self._axes = [AXES[plane] for plane in ((kind,) if kind in AXES else both)]
        self._voters = 2 if kind == "voting" else 1
        self.backbones = nn.ModuleList(timm_trunk(PROJECTION_BACKBONE) for _ in self._axes)
        width = self.WIDTH * len(self._axes) // self._voters
        self.dense = nn.ModuleList(
            nn.Sequential(
                nn.BatchNorm1d(width, 1e-3),
                nn.Dropout(0.3),
                *(layer for sizes in pairwise((width, 256, 64, 32)) for layer in (nn.Linear(*sizes), nn.ReLU())),
            )
            for _ in range(self._voters)
        )

    def seen(self, volumes: Tensor) -> Tensor:
        planes = [F.interpolate(volumes.mean(2 + axis), self.SHAPE, mode="bilinear") for axis in self._axes]
        # A fixed window, since how dense the lungs are is what there is to see.
        return torch.cat(planes, 1) * (6 if self.whole else 14) - (3 if self.whole else 1.5)

    def forward(self, projections: Tensor) -> Tensor:
        planes = (plane.expand(-1, 3, -1, -1) for plane in projections.split(1, 1))
        return torch.cat([backbone(plane) for backbone, plane in zip(self.backbones, planes, strict=True)], 1)

    def votes(self, pooled: Tensor) -> Tensor:
        parts = zip(self.outputs.children(), self.dense, pooled.chunk(self._voters, 1), strict=True)
        return torch.stack([outputs(dense(own)) for outputs, dense, own in parts], 1)

    def placed(self, evidence: Tensor) -> Tensor:
        """Each plane's evidence is spread along its rays."""
        planes = F.interpolate(evidence.unflatten(0, (-1, self.WIDTH)).sum(1)[None], 16, mode="bilinear")[0]
        rays = [plane.unsqueeze(axis).expand(16, 16, 16) for plane, axis in zip(planes, self._axes, strict=True)]
        return torch.stack(rays).sum(0)

    def _outputs(self, count: int) -> nn.Module:
        return nn.ModuleList(nn.Linear(32, count) for _ in range(self._voters))


def regressor(variant: str = MARKER_VARIANTS[0]) -> Regressor:
    return VolumeRegressor(variant) if variant.endswith("3d") else ProjectionRegressor(variant)
