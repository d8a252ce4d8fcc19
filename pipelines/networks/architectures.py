"""The networks. Thresholds and calibration are buffers, so that they share a file and a checksum with the weights."""

from collections import OrderedDict
from collections.abc import Callable

import torch
from monai.networks.nets import UNet
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.models import densenet121, resnet18
from torchvision.ops import Conv2dNormActivation

FILM_KINDS = ("frontal", "lateral", "child", "not_chest", "cut_off", "turned", "negative")


def _resnet18_trunk() -> nn.Sequential:
    """ResNet-18 without its last stage, which holds three quarters of its weights."""
    return nn.Sequential(OrderedDict(list(resnet18().named_children())[:7]))


def _as_rgb(grey: Tensor) -> Tensor:
    return grey.expand(-1, 3, -1, -1).contiguous(memory_format=torch.channels_last)


class FilmGate(nn.Module):
    """Logits of FILM_KINDS."""

    def __init__(self) -> None:
        super().__init__()
        self.backbone = _resnet18_trunk()
        self.context = Conv2dNormActivation(256, 128, stride=2)
        self.head = nn.Linear(128, len(FILM_KINDS))

    def forward(self, films: Tensor) -> Tensor:
        logits: Tensor = self.head(self.context(self.backbone(_as_rgb(films))).mean((2, 3)))
        return logits


class FilmLungs(nn.Module):
    """A U-Net on a ResNet trunk: logits of background, right lung and left lung, at a quarter of the input's size."""

    def __init__(self) -> None:
        super().__init__()
        self.backbone = _resnet18_trunk()
        self.context = nn.Sequential(
            Conv2dNormActivation(256, 96, stride=2),
            Conv2dNormActivation(96, 96),
            Conv2dNormActivation(96, 96, dilation=2),
        )
        self.decoder = nn.ModuleList(
            nn.Sequential(Conv2dNormActivation(below + skip, width, 1), Conv2dNormActivation(width, width))
            for below, skip, width in ((96, 256, 96), (96, 128, 64), (64, 64, 32))
        )
        self.head = nn.Conv2d(32, 3, 1)

    def forward(self, films: Tensor) -> Tensor:
        maps, skips = _as_rgb(films), []
        for stage in self.backbone:
            maps = stage(maps)
            skips.append(maps)
        maps = self.context(maps)
        for block in self.decoder:
            skip = skips.pop()
            maps = block(torch.cat([F.interpolate(maps, skip.shape[2:], mode="bilinear"), skip], 1))
        logits: Tensor = self.head(maps)
        return logits


class FilmPneumonia(nn.Module):
    """DenseNet-121 that scores each cell of its last feature map, and pools the cells that lie on lung."""

    CLEAR_LOGIT = -3.0
    """A cell's logit with no evidence either way. Grad-CAM is positive wherever a cell exceeds it."""

    calibration: Tensor
    threshold: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.backbone = densenet121().features
        self.head = nn.Conv2d(1024, 1, 1, bias=False)
        self.register_buffer("calibration", torch.tensor([1.0, 0.0]))
        self.register_buffer("threshold", torch.tensor(0.5))

    def forward(self, films: Tensor) -> Tensor:
        """The last feature maps, which every head shares."""
        return F.relu(self.backbone(_as_rgb(films)))

    def cells(self, features: Tensor) -> Tensor:
        logits: Tensor = self.head(features).float() + self.CLEAR_LOGIT
        return logits

    def logit(self, features: Tensor, lungs: Tensor) -> Tensor:
        """A soft maximum, so that one small opacity is not averaged away."""
        cells = self.cells(features)
        share = F.adaptive_avg_pool2d(lungs, (cells.shape[2], cells.shape[3])).flatten(1) + 1e-6
        return torch.logsumexp(cells.flatten(1) + (share / share.sum(1, keepdim=True)).log(), 1)

    def probability(self, logit: Tensor) -> Tensor:
        return torch.sigmoid(self.calibration[0] * logit + self.calibration[1])


def _slice_unet(inputs: int, outputs: int, channels: tuple[int, ...]) -> nn.Module:
    """MONAI's UNet ends in a ReLU as wide as its output. That starves one or three channels, so it gets eight."""
    unet = UNet(2, inputs, 8, channels, (2,) * (len(channels) - 1), num_res_units=2, norm="batch", act="relu")
    return nn.Sequential(unet, nn.Conv2d(8, outputs, 1))


ARCHITECTURES: dict[str, Callable[[], nn.Module]] = {
    "cxr-gate": FilmGate,
    "cxr-lungs": FilmLungs,
    "cxr-pneumonia": FilmPneumonia,
    "ct-lungs": lambda: _slice_unet(5, 3, (16, 32, 64, 96, 128)),
    "ct-lesions": lambda: _slice_unet(6, 1, (32, 48, 64, 96)),
}
