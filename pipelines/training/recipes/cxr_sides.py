"""Is the heart on the wrong side of the film?"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor, nn
from torch.nn import functional as F

from chestnode.pipelines.arrays import Floats
from chestnode.pipelines.cxr.sides import (
    CLEAR_LOGIT,
    INPUT_SIZE,
    chest_layers,
    is_reversed,
    network_input,
    reversal_logit,
)
from chestnode.pipelines.networks.architectures import FilmClassifier
from chestnode.pipelines.training import augment, credits
from chestnode.pipelines.training.figures import Figure, Observation, Point, Scatter, measure
from chestnode.pipelines.training.films import Film, read_films
from chestnode.pipelines.training.loop import DEVICE, Run, fast_precision, freeze, optimise
from chestnode.pipelines.training.recipe import RESNET, Description, Recipe, draw

BATCH = 32


@dataclass(frozen=True)
class Verdict:
    film: Film
    logit: float
    mirrored_logit: float


class CxrSides(Recipe[Film, Verdict]):
    name = "cxr-sides"
    steps = 700
    needs = "frontal films that are hung the usual way"
    description = Description(
        purpose="Notices a film whose anatomy is reversed, so that nothing is reported per side.",
        method="The first three stages of an ImageNet ResNet-18 at 128 px, on the lungs and what lies between and "
        "below them. It learns to tell films from their mirror images, and judges each film together with its own. The "
        "figures include the outlines from cxr-lungs, which has seen the training split's outlined films. The baseline "
        "withholds nothing.",
        data=credits.FILMS + credits.COVID_FILMS + credits.SMALL_FILM_SETS,
        limits=(
            "It was measured on mirrored films. The collection names no patient with dextrocardia.",
            "Every published film counts as rightly hung, although a few may not be.",
            "A heart that is pushed or pulled to the right can look reversed, and white lungs can hide a reversal.",
        ),
    )

    def cases(self) -> list[Film]:
        return [film for film in read_films(self.data) if film.in_scope]

    def stratum(self, case: Film) -> str:
        return case.finding

    def _layers(self, canvas: Floats) -> Tensor | None:
        lungs = self.film_lungs(canvas)
        return chest_layers(canvas, lungs) if lungs.any() else None

    def fit(self, train: Sequence[Film], val: Sequence[Film], run: Run) -> nn.Module:
        network = self.starting(run, FilmClassifier, RESNET)
        freeze(network.backbone, up_to="layer2")
        # Half are outlined as mirror images, so that the outline's own bias tells nothing.
        flipped = [(film, index % 2 == 1) for index, film in enumerate(train)]
        seen = [
            (film, self._layers(np.fliplr(film.canvas).copy() if flip else film.canvas), flip) for film, flip in flipped
        ]
        usual = [(film, layers.flip(3) if flip else layers) for film, layers, flip in seen if layers is not None]
        groups = [
            ([layers for film, layers in usual if film.finding == "normal"], 0.2),
            ([layers for film, layers in usual if film.finding != "normal"], 0.8),
        ]

        def loss(generator: np.random.Generator) -> Tensor:
            batch = torch.cat(draw(generator, groups, BATCH)).to(DEVICE)
            mirrored = augment.chance(batch, 0.5)
            batch = torch.where(mirrored, batch.flip(3), batch)
            films, chests = augment.warped(batch, INPUT_SIZE, degrees=10, zoom=(0.9, 1.1), shift=0.06, bend=0.03).split(
                1, 1
            )
            films = augment.clouded(films, chests, films.amax((2, 3), keepdim=True) * 0.85, 0.3, cells=4)
            with fast_precision():
                logits = network(network_input(torch.cat([augment.reprocessed(films), chests], 1)))
            return F.binary_cross_entropy_with_logits(logits.float().flatten(), 0.002 + 0.996 * mirrored.flatten())

        optimise(network, loss, run, 2e-3)
        return network

    def observe(self, network: nn.Module, case: Film) -> Verdict:
        def logit(canvas: Floats) -> float:
            lungs = self.film_lungs(canvas)
            return reversal_logit(network, canvas, lungs) if lungs.any() else 0.0

        return Verdict(case, logit(case.canvas), logit(np.fliplr(case.canvas).copy()))

    def figures(self, outcomes: Sequence[Verdict]) -> list[Figure]:
        def withheld(name: str, among: Sequence[Verdict]) -> list[Figure]:
            return [
                measure(
                    f"Withheld: {name}, mirrored", [(o.film.patient, is_reversed(o.mirrored_logit)) for o in among]
                ),
                measure(f"Withheld: {name}, as published", [(o.film.patient, is_reversed(o.logit)) for o in among]),
            ]

        right: list[Observation] = [
            (o.film.patient, (1 + is_reversed(o.mirrored_logit) - is_reversed(o.logit)) / 2) for o in outcomes
        ]
        return [
            measure("Balanced accuracy", right, baseline=[(o.film.patient, 0.5) for o in outcomes]),
            *withheld("all films", outcomes),
            *withheld("white lungs (extent 6 or more)", [o for o in outcomes if (o.film.extent or 0) >= 6]),
            *withheld("AP", [o for o in outcomes if o.film.view == "AP"]),
        ]

    def scatters(self, outcomes: Sequence[Verdict]) -> list[Scatter]:
        logits = [(o.film, logit, true) for o in outcomes for true, logit in enumerate((o.logit, o.mirrored_logit))]
        points = [Point(film, expit(logit), true) for film, logit, true in logits]
        return [Scatter("Reversed, of each film and its mirror image", "probability", points, expit(CLEAR_LOGIT))]
