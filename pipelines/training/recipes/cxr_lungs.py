"""Both lungs on a film."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

import numpy as np
import torch
from monai.losses import DiceCELoss
from torch import Tensor, nn

from chestnode.pipelines.arrays import LEFT, RIGHT, SIDES, Labels
from chestnode.pipelines.cxr.canvas import resized, standardised
from chestnode.pipelines.cxr.lungs import INPUT_SIZE, segment_lungs, split_zones
from chestnode.pipelines.networks.architectures import FilmLungs
from chestnode.pipelines.training import augment, credits
from chestnode.pipelines.training.figures import Figure, Point, Scatter, dice, measure
from chestnode.pipelines.training.films import Film, read_films
from chestnode.pipelines.training.loop import DEVICE, Run, fast_precision, freeze, optimise
from chestnode.pipelines.training.recipe import RESNET, Description, Marks, Recipe, draw

BATCH = 12


@dataclass(frozen=True)
class Overlap:
    film: Film
    model: dict[str, float]
    """Dice by lung and by zone, and their means as `lungs` and `zones`."""
    average_shape: dict[str, float]


def _overlaps(found: Labels, true: Labels) -> dict[str, float]:
    lungs = {f"{name}_lung": dice(found == side, true == side) for name, side in SIDES.items()}
    true_zones = split_zones(true)
    zones = {name: dice(zone, true_zones[name]) for name, zone in split_zones(found).items()}
    same_cuts = [dice(zone, true_zones[name]) for name, zone in split_zones(found, true).items()]
    means = {"lungs": lungs.values(), "zones": zones.values(), "zones cut at the reference's heights": same_cuts}
    return {name: fmean(values) for name, values in means.items()} | lungs | zones


def _layers(film: Film) -> Tensor:
    layers = np.stack([film.canvas, np.ones_like(film.canvas), film.lungs == RIGHT, film.lungs == LEFT])
    return resized(torch.from_numpy(layers)[None], 256)


class CxrLungs(Recipe[Film, Overlap]):
    name = "cxr-lungs"
    steps = 3200
    needs = "films with a mask under `lungs`"
    description = Description(
        purpose="Outlines both lungs on a frontal film. A zone is a third of a lung's height.",
        method="A U-Net on the first three stages of an ImageNet ResNet-18, at 224 px. Training films are warped, "
        "reprocessed, framed and given synthetic opacities. The baseline is the training split's average lung shape. "
        "The reference zones are cut from the reference lungs and ours from ours, so an error at a lung's tip moves "
        "both cuts; one row shows the outlines' own share by cutting both at the reference's heights.",
        data=credits.COVID_FILMS + credits.FILM_MASKS,
        limits=(
            "The outlines include the lung behind the heart, so the left lung is larger than in most other sets.",
            "Zones fall short of a Dice of 0.95. Where an opacity hides the diaphragm, the lung's height is a guess.",
            "Almost every outlined film shows disease, and none is from the NIH collection.",
            "Sides come from position in the image. A mirrored film whose header does not say so gets them wrong.",
        ),
    )

    def cases(self) -> list[Film]:
        return [film for film in read_films(self.data) if film.has_mask and not film.refused]

    def fit(self, train: Sequence[Film], val: Sequence[Film], run: Run) -> nn.Module:
        network = self.starting(run, FilmLungs, RESNET)
        freeze(network.backbone, up_to="layer1")
        samples = [_layers(film).to(DEVICE) for film in train]
        criterion = DiceCELoss(softmax=True, include_background=False)

        def loss(generator: np.random.Generator) -> Tensor:
            batch = torch.cat(draw(generator, [(samples, 1)], BATCH))
            batch = torch.where(augment.chance(batch, 0.15), batch.flip(3)[:, [0, 1, 3, 2]], batch)
            batch = augment.warped(batch, INPUT_SIZE, degrees=12, zoom=(0.8, 1.3), shift=0.15, bend=0.025)
            films, inside, sides = batch.split([1, 1, 2], 1)
            lung = sides.sum(1, keepdim=True)
            haze = resized(resized(lung, 28), INPUT_SIZE)
            films = augment.clouded(films, 0.7 * haze, augment.uniform(films, 0.6, 0.85), 0.3)
            films = standardised(augment.reprocessed(augment.framed(films, inside)))
            with fast_precision():
                logits = network(films)
            target = resized(torch.cat([1 - lung, sides], 1), INPUT_SIZE // 2)
            logits = resized(logits.float().contiguous(), INPUT_SIZE // 2)
            # Zones are cut from a lung's height, so the thin tips that set it count for more than their area.
            height = (logits.softmax(1)[:, 1:].amax(3) - target[:, 1:].amax(3)).abs().mean()
            value: Tensor = criterion(logits, target) + 2 * height
            return value

        optimise(network, loss, run, 2e-3)
        return network

    @cached_property
    def _average_shape(self) -> Labels:
        masks = np.stack(
            [film.lungs for film in [film for film in self.cases() if film.split == "train"] or self.cases()]
        )
        return np.asarray(np.argmax([(masks == label).sum(0) for label in (0, RIGHT, LEFT)], 0), np.uint8)

    def observe(self, network: nn.Module, case: Film) -> Overlap:
        found = segment_lungs(network, case.canvas)
        return Overlap(case, _overlaps(found, case.lungs), _overlaps(self._average_shape, case.lungs))

    def figures(self, outcomes: Sequence[Overlap]) -> list[Figure]:
        def row(name: str, region: str, among: Sequence[Overlap]) -> Figure:
            baseline = [(o.film.patient, o.average_shape[region]) for o in among]
            return measure(f"Dice, {name}", [(o.film.patient, o.model[region]) for o in among], baseline=baseline)

        subgroups = {source: [o for o in outcomes if o.film.source == source] for source in ("cohen", "hannover")}
        subgroups |= {view: [o for o in outcomes if o.film.view == view] for view in ("AP", "PA")}
        subgroups["extent 6 or more"] = [o for o in outcomes if (o.film.extent or 0) >= 6]
        return [row(region.replace("_", " "), region, outcomes) for region in outcomes[0].model] + [
            row(f"lungs: {name}", "lungs", among) for name, among in subgroups.items()
        ]

    def scatters(self, outcomes: Sequence[Overlap]) -> list[Scatter]:
        return [Scatter("Lungs", "overlap", [Point(o.film, o.model["lungs"]) for o in outcomes])]

    def marks(self, network: nn.Module, case: Film) -> Marks:
        return Marks(segment_lungs(network, case.canvas), case.lungs)
