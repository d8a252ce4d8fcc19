"""The probability of a pneumonia-like opacity, and where the network sees it."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from chestnode.pipelines.arrays import Floats, Labels
from chestnode.pipelines.components import extent, widened
from chestnode.pipelines.cxr.canvas import resized, standardised
from chestnode.pipelines.networks.architectures import FilmPneumonia
from chestnode.pipelines.networks.gradcam import grad_cam, normalised
from chestnode.pipelines.networks.runtime import predict

INPUT_SIZE = 256
MARGIN = 0.05
"""Added around the lungs' bounding box, as a share of its size."""


@dataclass(frozen=True)
class Detection:
    logit: float
    probability: float
    threshold: float
    heat: Floats
    """Grad-CAM on the canvas, 0 to 1."""

    @property
    def positive(self) -> bool:
        return self.probability >= self.threshold


def lung_box(lungs: Labels) -> tuple[slice, slice]:
    spans = extent(lungs > 0, 0), extent(lungs > 0, 1)
    rows, columns = (widened(span, round(MARGIN * (span.stop - span.start)), len(lungs)) for span in spans)
    return rows, columns


def cropped(layers: list[Floats], lungs: Labels) -> Tensor:
    """Layers of the canvas, cut to the lungs, as channels at the network's size."""
    box = lung_box(lungs)
    return resized(torch.from_numpy(np.stack([layer[box] for layer in layers]))[None], INPUT_SIZE)


def surroundings(lungs: Tensor) -> Tensor:
    """The lungs with a soft rim. Text, markers and borders further out are hidden from the network."""
    coarse = F.max_pool2d(F.avg_pool2d(lungs, 8).gt(0.1).float(), 3, 1, 1)
    return resized(coarse, lungs.shape[-1])


def detect(network: FilmPneumonia, canvas: Floats, lungs: Labels) -> Detection:
    film, lung = cropped([canvas, (lungs > 0).astype(np.float32)], lungs).split(1, 1)
    visible = surroundings(lung)
    features = predict(network, standardised(film, visible))
    logit = network.logit(features, lung)
    evidence = grad_cam(features, lambda maps: network.logit(maps, lung))
    evidence = F.interpolate(evidence, film.shape[2:], mode="bicubic").relu() * visible
    heat = np.zeros_like(canvas)
    box = lung_box(lungs)
    heat[box] = normalised(F.interpolate(evidence, heat[box].shape, mode="bilinear"))[0, 0].numpy()
    # Rounded before they are compared, so that the verdict always agrees with the numbers printed beside it.
    probability, threshold = (round(float(value), 2) for value in (network.probability(logit), network.threshold))
    return Detection(float(logit), min(max(probability, 0.01), 0.99), threshold, heat)
