"""The networks that see a CT in three dimensions."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from monai.networks.nets import UNet
from pydantic import BaseModel, TypeAdapter
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import Conv3dNormActivation


class LobeNet(nn.Module):
    """Logits of the upper, middle and lower lobe of one lung, at half the input's size."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = Conv3dNormActivation(2, 16, 4, stride=2, padding=1)
        self.place = nn.Conv3d(7, 16, 1)
        self.unet = UNet(3, 16, 16, (16, 32, 48, 64, 80), (1, 2, 2, 2), num_res_units=1, norm="batch", act="relu")
        self.head = nn.Conv3d(16, 3, 1)

    def forward(self, views: Tensor, sizes_mm: Tensor, left: Tensor) -> Tensor:
        maps = self.stem(views.contiguous(memory_format=torch.channels_last_3d))
        axes = (torch.linspace(-1, 1, length, device=views.device) for length in maps.shape[2:])
        relative = torch.stack(torch.meshgrid(*axes, indexing="ij")).expand(len(maps), -1, -1, -1, -1)
        is_left = left.view(-1, 1, 1, 1, 1).expand_as(relative[:, :1])
        place = torch.cat([relative, relative * (sizes_mm / 200).view(-1, 3, 1, 1, 1), is_left], 1)
        logits: Tensor = self.head(self.unet(maps + self.place(place.contiguous(memory_format=torch.channels_last_3d))))
        return logits.float() - 30 * is_left * logits.new_tensor([0, 1, 0]).view(3, 1, 1, 1)


class Target(BaseModel, frozen=True):
    """A number that a regressor estimates. The network works on the square root of its share of the range."""

    name: str
    meaning: str
    unit: str
    """In UCUM."""
    lowest: float
    highest: float
    margin: float = 1.0
    """Half the width of the interval, on the network's scale."""

    def encoded(self, values: Tensor) -> Tensor:
        return ((values - self.lowest) / (self.highest - self.lowest)).clamp(min=0).sqrt()

    def decoded(self, output: float) -> float:
        return self.lowest + (self.highest - self.lowest) * min(max(output, 0), 1) ** 2


_TARGETS = TypeAdapter(tuple[Target, ...])


class VolumeRegressor(nn.Module):
    """Three convolutions with pooling, a global average and a dense layer. Its targets are stored with its weights."""

    CELL, BORDER = 8, 7
    """A cell of the last maps stands for so many voxels each way, and sees so many more on each side."""

    def __init__(self, targets: Sequence[Target] = ()) -> None:
        super().__init__()
        self.targets = tuple(targets)
        self.cells = nn.Sequential(
            *(
                nn.Sequential(nn.Conv3d(inputs, outputs, 3), nn.MaxPool3d(2), nn.BatchNorm3d(outputs), nn.ReLU())
                for inputs, outputs in pairwise((1, 64, 128, 256))
            )
        )
        self.dense = nn.Sequential(nn.BatchNorm1d(256), nn.Linear(256, 512), nn.ReLU(), nn.Dropout(0.3))
        self.outputs = nn.Linear(512, max(len(targets), 1))

    def forward(self, volumes: Tensor) -> Tensor:
        """The last feature maps."""
        maps: Tensor = self.cells(F.pad(volumes, [self.BORDER] * 6).contiguous(memory_format=torch.channels_last_3d))
        return maps

    def estimates(self, pooled: Tensor) -> Tensor:
        outputs: Tensor = self.outputs(self.dense(pooled))
        return outputs

    def get_extra_state(self) -> Tensor:
        return torch.tensor(list(_TARGETS.dump_json(self.targets)), dtype=torch.uint8)

    def set_extra_state(self, state: Tensor) -> None:
        self.targets = _TARGETS.validate_json(bytes(state.tolist()))
        if len(self.targets) != self.outputs.out_features:
            self.outputs = nn.Linear(512, len(self.targets))
