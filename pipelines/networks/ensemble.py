"""Four ImageNet networks whose scores are combined linearly."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from chestnode.weights.backbones import MEMBERS

TASKS = ("pneumonia", "covid")
"""Opacity against none, and COVID-19 against other pneumonia."""
FROZEN, END_TO_END = "frozen", "end-to-end"
CELLS = 8


def timm_trunk(name: str) -> nn.Module:
    """Without pooling and classifier, and without weights."""
    import timm  # It takes a second, and most nodes never need it.

    return timm.create_model(name, num_classes=0, global_pool="")


def _weights(lungs: Tensor) -> Tensor:
    cover = F.adaptive_avg_pool2d(lungs, CELLS) + 1e-4
    return cover / cover.mean((2, 3), keepdim=True)


class FilmEnsemble(nn.Module):
    combination: Tensor
    """For each task, a weight per member and a bias."""
    thresholds: Tensor

    def __init__(self, variant: str = FROZEN) -> None:
        super().__init__()
        self.variant = variant
        self.colours = nn.ModuleList(nn.Conv2d(1, 3, 1) for _ in MEMBERS)
        for name, values in self.colours.named_parameters():
            nn.init.constant_(values, name.endswith("weight"))
        self.backbones = nn.ModuleList(map(timm_trunk, MEMBERS))
        self._widths = [2048, 1024, 2048, 1536]
        self.heads = nn.ModuleList(
            nn.Sequential(nn.BatchNorm1d(width, 1e-3, affine=False), nn.Dropout(0.5), nn.Linear(width, len(TASKS)))
            for width in self._widths
        )
        self.register_buffer("combination", F.pad(torch.full((len(TASKS), len(MEMBERS)), 1 / len(MEMBERS)), (0, 1)))
        self.register_buffer("thresholds", torch.full((len(TASKS),), 0.5))

    def forward(self, layers: Tensor) -> Tensor:
        """Of films and their lungs: the members' last maps side by side, weighted so that their mean is the lungs'."""
        films, lungs = layers.split(1, 1)
        maps = (
            backbone(colours(films).contiguous(memory_format=torch.channels_last))
            for colours, backbone in zip(self.colours, self.backbones, strict=True)
        )
        # The Inceptions do not pad, and so lack the outer ring of cells.
        cells = torch.cat([F.pad(own, [(CELLS - own.shape[3]) // 2] * 4, "replicate") for own in maps], 1)
        return cells * _weights(lungs)

    def centred(self, features: Tensor, lungs: Tensor) -> Tensor:
        """Less those of the usual film, which would give Grad-CAM the same spots on every one."""
        usual = torch.cat([head.get_buffer("0.running_mean") for head in self.heads])
        return features - usual.view(-1, 1, 1) * _weights(lungs)

    def members(self, pooled: Tensor) -> Tensor:
        """Logits, as (film, task, member)."""
        return torch.stack([head(own) for head, own in zip(self.heads, pooled.split(self._widths, 1), strict=True)], 2)

    def logits(self, pooled: Tensor) -> Tensor:
        return (self.members(pooled) * self.combination[:, :-1]).sum(2) + self.combination[:, -1]

    def logit(self, features: Tensor, _lungs: Tensor) -> Tensor:
        return self.logits(features.mean((2, 3)))[:, 0]

    def probability(self, logit: Tensor) -> Tensor:
        return torch.sigmoid(logit)

    @property
    def threshold(self) -> Tensor:
        return self.thresholds[0]
