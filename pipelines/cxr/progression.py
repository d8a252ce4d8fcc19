"""The change between two scored films, and where the GRU sees it."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from chestnode.pipelines.arrays import SIDES, Floats, Labels
from chestnode.pipelines.cxr.crop import lung_box, uncropped
from chestnode.pipelines.cxr.severity import Scores
from chestnode.pipelines.cxr.verdict import gru_verdict, verdict
from chestnode.pipelines.findings import Verdict
from chestnode.pipelines.networks.architectures import FilmSeverity, pooled
from chestnode.pipelines.networks.gradcam import grad_cam
from chestnode.pipelines.networks.recurrent import ChangeGru


@dataclass(frozen=True)
class Change:
    zones: tuple[float, ...]
    """Current minus prior, from the severities as they are printed."""
    logit: float
    """The GRU's, for worse."""

    @property
    def total(self) -> float:
        return round(sum(self.zones), 1) + 0.0  # Adding 0.0 turns -0.0 into 0.0.

    @property
    def probability_worse(self) -> float:
        """Rounded as a distance from a half, so that swapping the films gives exactly the complement."""
        lean = min(round(math.tanh(abs(self.logit) / 2) / 2, 2), 0.49)
        return round(0.5 + math.copysign(lean, self.logit), 2)

    @property
    def verdict(self) -> Verdict:
        return verdict(self.zones, self.probability_worse)

    @property
    def overridden(self) -> bool:
        return self.verdict != gru_verdict(self.probability_worse)


def zone_inputs(severity: FilmSeverity, scores: Scores, maps: Tensor | None = None) -> Tensor:
    """What the GRU is told of one film. `maps` stand in for the film's own, to take gradients by."""
    maps = scores.maps.float() if maps is None else maps
    severities, areas = severity.severities(maps, scores.cover), scores.cover.sum((2, 3))
    facts = torch.stack([severities, areas, torch.full_like(areas, scores.lung_height)], 2)
    return torch.cat([pooled(maps, scores.cover), facts], 2)


@torch.no_grad()
def change_between(gru: ChangeGru, severity: FilmSeverity, prior: Scores, current: Scores) -> Change:
    logit = gru(zone_inputs(severity, prior), zone_inputs(severity, current))
    return Change(
        tuple(round(now - then, 1) for then, now in zip(prior.zones, current.zones, strict=True)), float(logit)
    )


def change_heat(
    gru: ChangeGru, severity: FilmSeverity, scores: tuple[Scores, Scores], lungs: tuple[Labels, Labels]
) -> Floats:
    """Grad-CAM of `worse` on the current canvas, from -1 to 1. Both pairs are prior, then current.

    Opacity on the current film speaks for `worse`, and on the prior against it. Each lung of the prior is laid over the
    current one and the two maps are added, so that opacity which was there all along cancels out.
    """

    def logit(maps: Tensor) -> Tensor:
        worse: Tensor = gru(
            *(zone_inputs(severity, film, own) for film, own in zip(scores, maps.split(1), strict=True))
        )
        return worse

    evidence = grad_cam(torch.cat([film.maps.float() for film in scores]), logit)
    then, now = (uncropped(cells, outline) for cells, outline in zip(evidence.split(1), lungs, strict=True))
    heat = np.zeros_like(now)
    for side in SIDES.values():
        prior_lung, lung = (outline == side for outline in lungs)
        if prior_lung.any() and lung.any():
            box, laid_over = lung_box(lung), torch.from_numpy(then[lung_box(prior_lung)])[None, None]
            both = now[box] + F.interpolate(laid_over, now[box].shape, mode="bilinear")[0, 0].numpy()
            heat[box] += both * lung[box]
    return heat / peak if (peak := np.abs(heat).max()) else heat
