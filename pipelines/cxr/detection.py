"""The probability of a pneumonia-like opacity, and where the network sees it."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from chestnode.pipelines.arrays import Floats, Labels
from chestnode.pipelines.cxr.canvas import standardised
from chestnode.pipelines.cxr.crop import cropped, lung_box, surroundings
from chestnode.pipelines.findings import Pneumonia
from chestnode.pipelines.networks.architectures import FilmPneumonia
from chestnode.pipelines.networks.ensemble import FilmEnsemble
from chestnode.pipelines.networks.gradcam import grad_cam, normalised
from chestnode.pipelines.networks.runtime import predict, predict_coarsely

INPUT_SIZE = 256


@dataclass(frozen=True)
class Detection:
    logit: float
    probability: float
    threshold: float
    heat: Floats
    """Grad-CAM on the canvas, 0 to 1."""
    features: Tensor

    @property
    def positive(self) -> bool:
        return self.probability >= self.threshold


def _printed(probability: Tensor, threshold: Tensor) -> tuple[float, float]:
    """Rounded before they are compared, so that the verdict always agrees with the numbers printed beside it."""
    return min(max(round(float(probability), 2), 0.01), 0.99), round(float(threshold), 2)


def covid_score(network: FilmEnsemble, detection: Detection) -> Pneumonia:
    score, threshold = _printed(network.logits(detection.features.mean((2, 3)))[0, 1].sigmoid(), network.thresholds[1])
    return Pneumonia(probability=score, threshold=threshold, positive=score >= threshold)


def detect(network: FilmPneumonia | FilmEnsemble, canvas: Floats, lungs: Labels) -> Detection:
    film, lung = cropped([canvas, lungs > 0], lungs, INPUT_SIZE).split(1, 1)
    visible = surroundings(lung)
    if isinstance(network, FilmEnsemble):
        features = predict_coarsely(network, torch.cat([standardised(film, visible), lung], 1))
        telling = network.centred(features, lung)
    else:
        features = telling = predict(network, standardised(film, visible))
    logit = network.logit(features, lung)
    evidence = grad_cam(telling, lambda maps: network.logit(maps, lung))
    evidence = F.interpolate(evidence, film.shape[2:], mode="bicubic").relu() * visible
    heat = np.zeros_like(canvas)
    box = lung_box(lungs)
    heat[box] = normalised(F.interpolate(evidence, heat[box].shape, mode="bilinear"))[0, 0].numpy()
    return Detection(float(logit), *_printed(network.probability(logit), network.threshold), heat, features)
