"""Numbers that a network regresses from the lungs as a whole: percent involved, or a site's own markers."""

from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from chestnode.pipelines.arrays import Floats, Mask
from chestnode.pipelines.components import bounds, widened
from chestnode.pipelines.findings import CROSS_CHECK, Estimate
from chestnode.pipelines.networks.gradcam import channel_weights, normalised
from chestnode.pipelines.networks.regressors import Regressor, Target
from chestnode.pipelines.networks.runtime import predict_coarsely

SHAPE = (64, 128, 128)
HEAT_SHAPE = (8, 16, 16)
WINDOW_HU = (-1000, 400)
WALL = (0, 20, 20)
"""Voxels around the lungs that belong to the whole chest."""
INVOLVED = Target(name=CROSS_CHECK, meaning="Percent involved", unit="%", lowest=0, highest=100)
DISAGREEMENT_POINTS = 2
"""How far outside the estimate's interval the segmentation may lie without a warning."""


def windowed(hu: Tensor) -> Tensor:
    return (hu.clamp(*WINDOW_HU) - WINDOW_HU[0]) / (WINDOW_HU[1] - WINDOW_HU[0])


def _box(lung: Mask, whole: bool) -> tuple[slice, ...]:
    return tuple(widened(span, wall * whole, n) for span, wall, n in zip(bounds(lung), WALL, lung.shape, strict=True))


def cropped(layers: Floats, lung: Mask, whole: bool = False) -> Tensor:
    """Layers on the grid, cut to the lungs or the whole chest, and stretched to SHAPE."""
    resized: Tensor = F.interpolate(torch.from_numpy(layers[:, *_box(lung, whole)])[None], SHAPE, mode="trilinear")[0]
    return resized


def as_volumes(hu: Tensor, lung: Tensor, whole: bool) -> Tensor:
    return (windowed(hu) * (1 if whole else lung))[:, None]


@torch.no_grad()
def estimate(network: Regressor, hu: Floats, lung: Mask) -> dict[str, tuple[Estimate, Floats]]:
    """By name, each target's estimate, and its Grad-CAM over the lungs' bounds."""
    own, share = cropped(np.stack([hu, lung]), lung, network.whole).split(1)
    maps = predict_coarsely(network, network.seen(as_volumes(own, share, network.whole)))

    def output(index: int, maps: Tensor) -> Tensor:
        return network.estimates(maps.flatten(2).mean(2))[:, index]

    found = {}
    for index, target in enumerate(network.targets):
        middle = float(output(index, maps))
        low, value, high = (round(target.decoded(middle + side * target.margin), 1) for side in (-1, 0, 1))
        evidence = network.placed((channel_weights(maps, partial(output, index)) * maps)[0])
        # Disease lowers some markers, so the heat is what moved the estimate away from the usual value.
        evidence = -evidence if target.spread and middle < 0 else evidence
        evidence = _over_lungs(evidence, lung) if network.whole else evidence
        found[target.name] = (
            Estimate(meaning=target.meaning, unit=target.unit, value=value, low=low, high=high),
            # Most cells hold air or clear lung. What they all share points nowhere.
            normalised(evidence - evidence.median()).numpy(),
        )
    return found


def _over_lungs(evidence: Tensor, lung: Mask) -> Tensor:
    chest = lung[_box(lung, whole=True)]
    spread = F.interpolate(evidence[None, None], chest.shape, mode="trilinear")[0]
    return F.adaptive_avg_pool3d(spread[:, *bounds(chest)], HEAT_SHAPE)[0]


def disagreement(involved_percent: float, second_opinion: Estimate) -> str | None:
    if second_opinion.low - DISAGREEMENT_POINTS <= involved_percent <= second_opinion.high + DISAGREEMENT_POINTS:
        return None
    return f"A second network puts the involvement at {second_opinion.value:.0f}%. Check the outlines before use."
