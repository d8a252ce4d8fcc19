"""Whether the lesions of a CT look like pneumonia: a vote of its regions, and the quantity Q that they add up to."""

from collections.abc import Iterator, Sequence

import cc3d
import numpy as np
import torch
from pydantic import BaseModel
from scipy import ndimage
from torch import Tensor
from torch.nn import functional as F

from chestnode.pipelines.arrays import SIDES, Floats, Labels, Mask
from chestnode.pipelines.components import bounds
from chestnode.pipelines.ct.grid import STEP_MM, windowed
from chestnode.pipelines.findings import Pattern
from chestnode.pipelines.networks.architectures import RegionClassifier
from chestnode.pipelines.networks.gradcam import channel_weights, normalised
from chestnode.pipelines.networks.runtime import predict

SLAB = 3
"""Grid slices that are averaged into one. At 9 mm, thin and thick scans look alike and have as many regions."""
SMALLEST_LESION_PIXELS = 25
SMALLEST_SIDE, MARGIN = 32, 4
SIZE = 224
QUORUM = 5
"""A scan with fewer regions is counted as if the rest were negative, so that one or two specks cannot carry it."""
THRESHOLD = 0.5


class Region(BaseModel, frozen=True):
    """A square around the lesions of one lung in one slab. It may reach over the edge of the grid."""

    level: int
    """The slab's middle."""
    side: int
    top: int
    left: int
    length: int

    def cut(self, volume: Floats | Labels) -> Floats:
        slab = np.pad(volume[max(self.level - SLAB // 2, 0) : self.level + SLAB // 2 + 1].mean(0), self.length)
        return np.asarray(slab[self._in_padded], np.float32)

    def paste(self, square: Floats, shape: tuple[int, ...]) -> Floats:
        """A slice of the grid that is 0 outside the region."""
        padded = np.pad(np.zeros(shape, np.float32), self.length)
        padded[self._in_padded] = square
        return padded[self.length : -self.length, self.length : -self.length]

    @property
    def _in_padded(self) -> tuple[slice, ...]:
        return tuple(slice(start + self.length, start + 2 * self.length) for start in (self.top, self.left))


class Vote(BaseModel, frozen=True):
    region: Region
    probability: float
    quantity: float
    heat: list[list[float]]
    """Grad-CAM over the region."""

    @property
    def positive(self) -> bool:
        return self.probability > THRESHOLD


def find_regions(lungs: Labels, lesions: Mask) -> Iterator[Region]:
    for start in range(0, len(lungs), SLAB):
        slab = slice(start, start + SLAB)
        for side in SIDES.values():
            lesion = cc3d.dust((lesions[slab] & (lungs[slab] == side)).mean(0) > 0.5, SMALLEST_LESION_PIXELS, 8)
            if lesion.any():
                box = bounds(lesion)
                length = max(SMALLEST_SIDE, *(span.stop - span.start + 2 * MARGIN for span in box))
                top, left = ((span.start + span.stop - length) // 2 for span in box)
                yield Region(level=min(start + SLAB // 2, len(lungs) - 1), side=side, top=top, left=left, length=length)


def region_image(region: Region, hu: Floats, lungs: Labels) -> Tensor:
    """All but the region's own lung is plain soft tissue, so that the scanner's style decides as little as it can."""
    near = slice(max(region.level - SLAB, 0), region.level + SLAB)
    local = region.model_copy(update={"level": region.level - near.start})
    own = ndimage.maximum_filter(local.cut((lungs[near] == region.side).astype(np.uint8)), 3)
    image: Tensor = F.interpolate(
        torch.from_numpy(windowed(local.cut(hu[near]) * own))[None, None], SIZE, mode="bicubic"
    )
    return (image - 0.45) / 0.225


def classify(network: RegionClassifier, hu: Floats, lungs: Labels, lesions: Mask) -> list[Vote]:
    regions = list(find_regions(lungs, lesions))
    if not regions:
        return []
    maps = predict(network, torch.cat([region_image(region, hu, lungs) for region in regions]))
    weighted = channel_weights(maps, network.logit) * maps
    return [
        Vote(
            region=region,
            probability=round(float(logit.sigmoid()), 3),
            quantity=float(evidence.amax((1, 2)).sum().relu()),
            heat=normalised(evidence.sum(0)).double().round(decimals=2).tolist(),
        )
        for region, logit, evidence in zip(regions, network.logit(maps).detach(), weighted, strict=True)
    ]


def pattern(votes: Sequence[Vote]) -> Pattern:
    positive = [vote for vote in votes if vote.positive]
    share = len(positive) / max(len(votes), QUORUM)
    return Pattern(
        probability=round(share, 2),
        threshold=THRESHOLD,
        positive=share > THRESHOLD,
        regions=len(votes),
        positive_regions=len(positive),
        quantity=round(sum(vote.quantity for vote in positive) * SLAB * STEP_MM / 10, 1),
    )
