"""The networks. Thresholds and calibration are buffers, so that they share a file and a checksum with the weights."""

from collections import OrderedDict

import torch
from monai.networks.nets import UNet
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.models import densenet121, resnet18, resnet50
from torchvision.ops import Conv2dNormActivation

FILM_KINDS = ("frontal", "lateral", "child", "not_chest", "cut_off", "turned", "negative")
FEATURES = 1024
"""The channels of DenseNet-121's last maps."""


def _resnet18_trunk() -> nn.Sequential:
    """ResNet-18 without its last stage, which holds three quarters of its weights."""
    return nn.Sequential(OrderedDict(list(resnet18().named_children())[:7]))


def _as_rgb(grey: Tensor) -> Tensor:
    return grey.expand(-1, 3, -1, -1).contiguous(memory_format=torch.channels_last)


class FilmClassifier(nn.Module):
    """Logits of a whole film."""

    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.backbone = _resnet18_trunk()
        self.context = Conv2dNormActivation(256, 128, stride=2)
        self.head = nn.Linear(128, outputs)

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


class _FilmDenseNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.backbone = densenet121().features

    def forward(self, films: Tensor) -> Tensor:
        """The last feature maps."""
        return F.relu(self.backbone(_as_rgb(films)))


class FilmPneumonia(_FilmDenseNet):
    """DenseNet-121 that scores each cell of its last feature map, and pools the cells that lie on lung."""

    CLEAR_LOGIT = -3.0
    """A cell's logit with no evidence either way. Grad-CAM is positive wherever a cell exceeds it."""

    calibration: Tensor
    threshold: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.head = nn.Conv2d(FEATURES, 1, 1, bias=False)
        self.register_buffer("calibration", torch.tensor([1.0, 0.0]))
        self.register_buffer("threshold", torch.tensor(0.5))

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


def zone_cover(zones: Tensor, maps: Tensor) -> Tensor:
    """How much of each cell of the feature maps each zone covers."""
    return F.adaptive_avg_pool2d(zones, (maps.shape[2], maps.shape[3]))


def pooled(maps: Tensor, cover: Tensor) -> Tensor:
    """The mean features of each region, as (film, region, feature)."""
    weights = cover.flatten(2) + 1e-6
    return weights / weights.sum(2, keepdim=True) @ maps.flatten(2).transpose(1, 2)


class FilmSeverity(_FilmDenseNet):
    """DenseNet-121 with one head, which scores each zone from the features pooled over it."""

    normal: Tensor
    worst_distance: Tensor
    """The ends of the profile's scale: the mean features of normal films, and how far the worst films are from them."""

    def __init__(self) -> None:
        super().__init__()
        self.head = nn.Linear(FEATURES, 1)
        self.register_buffer("normal", torch.ones(FEATURES))
        self.register_buffer("worst_distance", torch.tensor(1.0))

    def severities(self, maps: Tensor, cover: Tensor) -> Tensor:
        """From a little under 0 to a little over 3, so that both ends of the scale can be reached."""
        return 3.4 * torch.sigmoid(self.head(pooled(maps, cover))[..., 0]) - 0.2


class RegionClassifier(nn.Module):
    """ResNet-50 with one output."""

    WIDTH = 2048

    def __init__(self) -> None:
        super().__init__()
        self.backbone = nn.Sequential(OrderedDict(list(resnet50().named_children())[:-2]))
        self.head = nn.Sequential(nn.Dropout(0.3), nn.Linear(self.WIDTH, 1))

    def forward(self, regions: Tensor) -> Tensor:
        """The last feature maps."""
        maps: Tensor = self.backbone(_as_rgb(regions))
        return maps

    def logit(self, maps: Tensor) -> Tensor:
        logits: Tensor = self.head(maps.mean((2, 3)))[:, 0]
        return logits


def slice_unet(inputs: int, outputs: int, channels: tuple[int, ...]) -> nn.Module:
    """MONAI's UNet ends in a ReLU as wide as its output. That starves one or three channels, so it gets eight."""
    unet = UNet(2, inputs, 8, channels, (2,) * (len(channels) - 1), num_res_units=2, norm="batch", act="relu")
    return nn.Sequential(unet, nn.Conv2d(8, outputs, 1))
