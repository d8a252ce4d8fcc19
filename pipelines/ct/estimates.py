"""Numbers that a 3D network regresses from the lungs as a whole: percent involved, or a site's own markers."""

from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from chestnode.pipelines.arrays import Floats, Mask
from chestnode.pipelines.components import bounds
from chestnode.pipelines.findings import Estimate
from chestnode.pipelines.networks.gradcam import grad_cam, normalised
from chestnode.pipelines.networks.runtime import predict
from chestnode.pipelines.networks.volumetric import Target, VolumeRegressor

SHAPE = (64, 128, 128)
WINDOW_HU = (-1000, 400)
INVOLVED = Target(name="involved_percent", meaning="Percent involved", unit="%", lowest=0, highest=100)
DISAGREEMENT_POINTS = 2
"""How far outside the estimate's interval the segmentation may lie without a warning."""


def windowed(hu: Tensor) -> Tensor:
    return (hu.clamp(*WINDOW_HU) - WINDOW_HU[0]) / (WINDOW_HU[1] - WINDOW_HU[0])


def cropped(layers: Floats, lung: Mask) -> Tensor:
    """Layers on the grid, cut to the lungs and stretched to SHAPE."""
    resized: Tensor = F.interpolate(torch.from_numpy(layers[:, *bounds(lung)])[None], SHAPE, mode="trilinear")[0]
    return resized


def extracted_lungs(hu: Floats, lung: Mask) -> Tensor:
    own, share = cropped(np.stack([hu, lung]), lung).split(1)
    return torch.mul(windowed(own), share)[None]


@torch.no_grad()
def estimate(network: VolumeRegressor, lungs: Tensor) -> dict[str, tuple[Estimate, Floats]]:
    """By name, each target's estimate, and its Grad-CAM over the lungs' bounds."""
    maps = predict(network, lungs)

    def output(index: int, maps: Tensor) -> Tensor:
        return network.estimates(maps.mean((2, 3, 4)))[:, index]

    found = {}
    for index, target in enumerate(network.targets):
        middle = float(output(index, maps))
        low, value, high = (round(target.decoded(middle + side * target.margin), 1) for side in (-1, 0, 1))
        evidence = grad_cam(maps, partial(output, index))[0, 0]
        found[target.name] = (
            Estimate(meaning=target.meaning, unit=target.unit, value=value, low=low, high=high),
            # Most cells hold air or clear lung. What they all share points nowhere.
            normalised(evidence - evidence.median()).numpy(),
        )
    return found


def disagreement(involved_percent: float, second_opinion: Estimate) -> str | None:
    if second_opinion.low - DISAGREEMENT_POINTS <= involved_percent <= second_opinion.high + DISAGREEMENT_POINTS:
        return None
    return f"A second network puts the involvement at {second_opinion.value:.0f}%. Check the outlines before use."
