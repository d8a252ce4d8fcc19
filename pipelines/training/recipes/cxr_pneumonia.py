"""The probability of a pneumonia-like opacity on a film."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_curve
from torch import Tensor, nn
from torch.nn import functional as F

from chestnode.pipelines.arrays import Floats, Labels
from chestnode.pipelines.cxr.canvas import standardised
from chestnode.pipelines.cxr.crop import cropped, surroundings
from chestnode.pipelines.cxr.detection import INPUT_SIZE, detect
from chestnode.pipelines.cxr.lungs import segment_lungs, split_zones
from chestnode.pipelines.networks.architectures import FilmPneumonia
from chestnode.pipelines.training import augment, credits
from chestnode.pipelines.training.figures import Figure, auc, measure
from chestnode.pipelines.training.films import Film, read_films
from chestnode.pipelines.training.loop import DEVICE, Run, fast_precision, freeze, optimise, start_from_imagenet
from chestnode.pipelines.training.recipe import Description, Recipe, draw
from chestnode.weights.registry import Registry

BATCH = 16
OTHER_TARGET = 0.2


@dataclass(frozen=True)
class Reading:
    film: Film
    probability: float
    positive: bool
    peak_in_box: bool
    lung_in_box: float
    """How often a random point of the lungs would hit a box."""


def _has_opacity(film: Film) -> bool | None:
    """None where the label is about the patient, or was mined from a report, and says too little about the film."""
    if film.extent is not None:
        return True if film.extent >= 2 else False if film.extent < 0.5 else None
    if film.brixia is not None:
        return True if sum(film.brixia) >= 4 else False if sum(film.brixia) == 0 else None
    if film.finding == "normal":
        return False
    if film.read_by_radiologist:
        return film.finding == "pneumonia"
    return True if film.source == "cohen" and film.finding == "pneumonia" else None


def _opacity_map(film: Film, lungs: Labels) -> tuple[Floats, Floats]:
    """Where the opacity is, and where that is known."""
    opacity = film.boxed.astype(np.float32)
    known = np.full_like(opacity, bool(film.boxes) or not _has_opacity(film))
    if film.brixia is not None:
        for zone, score in zip(split_zones(lungs).values(), film.brixia, strict=True):
            opacity[zone], known[zone] = score >= 2, score != 1
    return opacity, known


class CxrPneumonia(Recipe[Film, Reading]):
    name = "cxr-pneumonia"
    steps = 700
    description = Description(
        purpose="The probability that a frontal film shows a pneumonia-like lung opacity, with Grad-CAM.",
        method="An ImageNet DenseNet-121, fine-tuned from its third block, on the lungs alone at 256 px. Each cell of "
        "the last feature map is also trained against radiologists' boxes and Brixia zones. Platt scaling and the "
        "Youden threshold are set on the validation split's radiologist-read films, with `other` films (not normal, "
        "but without opacity) as negatives. Figures are on radiologist-read NIH films unless they name another group. "
        "The baseline of an AUC is the view alone, with AP as positive; that of the Brier score is the prevalence; "
        "that of the peak is a random point in the lungs.",
        data=credits.FILMS + credits.COVID_FILMS + credits.SMALL_FILM_SETS + credits.EXTENT_SCORES,
        limits=(
            "It does not tell pneumonia from oedema or atelectasis, nor COVID-19 from other causes.",
            "About a third of the calibration films have an opacity. Where it is rarer, the probability is too high.",
            "Nearly all clear training films are from one hospital. Measure specificity on your own films first.",
            "Grad-CAM has 8 x 8 cells. It points at a region and is no outline.",
        ),
    )

    def __init__(self, data: Path, registry: Registry) -> None:
        super().__init__(data, registry)
        self._lungs_of: dict[str, Labels] = {}

    def cases(self) -> list[Film]:
        return [f for f in read_films(self.data) if f.finding != "out-of-scope" and _has_opacity(f) is not None]

    def stratum(self, case: Film) -> str:
        return f"{case.finding} {case.view}" if case.read_by_radiologist else f"{_has_opacity(case)}"

    def _lungs(self, film: Film) -> Labels:
        if film.id not in self._lungs_of:
            self._lungs_of[film.id] = segment_lungs(self.earlier_stage("cxr-lungs"), film.canvas)
        return self._lungs_of[film.id]

    def _layers(self, film: Film) -> Tensor:
        lungs = self._lungs(film)
        return cropped([film.canvas, lungs > 0, *_opacity_map(film, lungs)], lungs, INPUT_SIZE).half()

    def fit(self, train: Sequence[Film], val: Sequence[Film], run: Run) -> nn.Module:
        network = FilmPneumonia()
        start_from_imagenet(network.backbone, "densenet121.tv_in1k", prefix="features.")
        freeze(network.backbone, up_to="transition2")
        nn.init.zeros_(network.head.weight)

        def group(member: Callable[[Film], object], target: float) -> list[tuple[Tensor, float]]:
            return [(self._layers(film), target) for film in train if member(film)]

        def read_as(finding: str, view: str) -> Callable[[Film], bool]:
            return lambda film: film.read_by_radiologist and (film.finding, film.view) == (finding, view)

        # Each view and each source is drawn both clear and sick, so that its style predicts little. Films that are
        # not normal, or may not be, have targets a little over 0: faint opacities are hidden among them.
        groups = [
            (group(read_as("pneumonia", "AP"), 1), 0.15),
            (group(read_as("pneumonia", "PA"), 1), 0.15),
            (group(read_as("normal", "AP"), 0), 0.03),
            (group(read_as("normal", "PA"), 0), 0.13),
            (group(read_as("other", "AP"), OTHER_TARGET), 0.08),
            (group(read_as("other", "PA"), OTHER_TARGET), 0.08),
            (group(lambda f: f.source == "nih" and not f.read_by_radiologist, 0.05), 0.17),
            (group(lambda f: f.source != "nih" and _has_opacity(f), 1), 0.16),
            (group(lambda f: f.source != "nih" and not _has_opacity(f), 0), 0.05),
        ]

        def loss(generator: np.random.Generator) -> Tensor:
            layers, labels = zip(*draw(generator, groups, BATCH), strict=True)
            batch = augment.mirrored(torch.cat(layers).to(DEVICE).float())
            batch = augment.warped(batch, INPUT_SIZE, degrees=8, zoom=(0.9, 1.1), shift=0.07, bend=0.015)
            films, lungs, opacity, known = batch.split(1, 1)
            with fast_precision():
                features = network(
                    standardised(augment.reprocessed(augment.retoned(films)), surroundings(lungs))
                ).float()
            cells = network.cells(features)
            opacity, known = (F.adaptive_avg_pool2d(layer, cells.shape[-1]) for layer in (opacity * known, known))
            where = F.binary_cross_entropy_with_logits(cells, (opacity / (known + 1e-6)).clamp(0, 1), known)
            whether = F.binary_cross_entropy_with_logits(network.logit(features, lungs), cells.new_tensor(labels))
            return whether + 4 * where

        optimise(network, loss, run, 1e-3)
        self._calibrate(network.half().float().requires_grad_(False), [f for f in val if f.read_by_radiologist])
        return network

    def _calibrate(self, network: FilmPneumonia, films: Sequence[Film]) -> None:
        logits = np.array([detect(network, film.canvas, self._lungs(film)).logit for film in films])
        truth = [_has_opacity(film) for film in films]
        platt = LogisticRegression().fit(logits[:, None], truth)
        network.calibration = torch.tensor([platt.coef_[0, 0], platt.intercept_[0]], dtype=torch.float32)
        false_rate, true_rate, cuts = roc_curve(truth, logits, drop_intermediate=False)
        best = int(np.argmax((true_rate - false_rate)[1:-1])) + 1
        network.threshold = network.probability(torch.tensor((cuts[best] + cuts[best + 1]) / 2)).float()

    def observe(self, network: nn.Module, case: Film) -> Reading:
        assert isinstance(network, FilmPneumonia)
        lungs = self._lungs(case)
        detection = detect(network, case.canvas, lungs)
        hit = bool(detection.heat.any() and case.boxed.flat[detection.heat.argmax()])
        return Reading(case, detection.probability, detection.positive, hit, float(case.boxed[lungs > 0].mean()))

    def figures(self, outcomes: Sequence[Reading]) -> list[Figure]:
        def area(name: str, among: Sequence[Reading]) -> Figure:
            scores = [(o.film.patient, o.probability, bool(_has_opacity(o.film))) for o in among]
            views = [(o.film.patient, o.film.view == "AP", bool(_has_opacity(o.film))) for o in among]
            return measure(f"AUC, {name}", scores, auc, baseline=views)

        def right(name: str, among: Sequence[Reading]) -> Figure:
            return measure(name, [(o.film.patient, o.positive == _has_opacity(o.film)) for o in among])

        read = [o for o in outcomes if o.film.read_by_radiologist]
        sick, normal, other = ([o for o in read if o.film.finding == f] for f in ("pneumonia", "normal", "other"))
        elsewhere = [o for o in outcomes if o.film.source != "nih"]
        found = [o for o in sick if o.positive and o.film.boxes]
        prevalence = len(sick) / len(read)
        subgroups: dict[str, Callable[[Film], bool]] = {
            "AP": lambda film: film.view == "AP",
            "PA": lambda film: film.view == "PA",
            "women": lambda film: film.sex == "F",
            "men": lambda film: film.sex == "M",
            "under 55": lambda film: (film.age_years or math.inf) < 55,
            "55 and over": lambda film: (film.age_years or 0) >= 55,
        }
        return [
            area("pneumonia against normal", sick + normal),
            *(
                area(f"against normal: {name}", [o for o in sick + normal if of(o.film)])
                for name, of in subgroups.items()
            ),
            area("pneumonia against normal and other", read),
            right("Sensitivity", sick),
            right("Specificity, normal and other", normal + other),
            right("Specificity, normal", normal),
            right("Specificity, other", other),
            measure(
                "Brier score",
                [(o.film.patient, (o.probability - bool(_has_opacity(o.film))) ** 2) for o in read],
                baseline=[(o.film.patient, (prevalence - bool(_has_opacity(o.film))) ** 2) for o in read],
                lower_is_better=True,
            ),
            measure(
                "Grad-CAM peak inside a box, of the boxed films called positive",
                [(o.film.patient, o.peak_in_box) for o in found],
                baseline=[(o.film.patient, o.lung_in_box) for o in found],
            ),
            area("sources other than NIH", elsewhere),
            right("Sensitivity, sources other than NIH", [o for o in elsewhere if _has_opacity(o.film)]),
            right("Specificity, sources other than NIH", [o for o in elsewhere if not _has_opacity(o.film)]),
        ]
