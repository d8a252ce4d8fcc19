"""What the recipes of the probability of an opacity share."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from torch import nn

from chestnode.pipelines.arrays import Labels
from chestnode.pipelines.cxr.detection import Detection, detect
from chestnode.pipelines.networks.architectures import FilmPneumonia
from chestnode.pipelines.networks.ensemble import FilmEnsemble
from chestnode.pipelines.training.figures import Figure, Point, Scatter, auc, measure
from chestnode.pipelines.training.films import Film
from chestnode.pipelines.training.recipe import Marks, Outcome, Recipe
from chestnode.pipelines.training.thresholds import Aim, choose_threshold


@dataclass(frozen=True)
class Reading:
    film: Film
    probability: float
    threshold: float
    peak_in_box: bool
    lung_in_box: float
    """How often a random point of the lungs would hit a box."""

    @classmethod
    def of(cls, film: Film, detection: Detection, lungs: Labels) -> "Reading":
        hit = bool(detection.heat.any() and film.boxed.flat[detection.heat.argmax()])
        return cls(film, detection.probability, detection.threshold, hit, float(film.boxed[lungs > 0].mean()))

    @property
    def positive(self) -> bool:
        return self.probability >= self.threshold


def has_opacity(film: Film) -> bool | None:
    """None where the label is about the patient, or was mined from a report, and says too little about the film."""
    if film.read_by_radiologist:
        return film.finding == "pneumonia"
    if film.extent is not None:
        return True if film.extent >= 2 else False if film.extent < 0.5 else None
    if film.brixia is not None:
        return True if sum(film.brixia) >= 4 else False if sum(film.brixia) == 0 else None
    if film.finding == "normal":
        return False
    return True if film.source == "cohen" and film.finding == "pneumonia" else None


class Detecting(Recipe[Film, Outcome]):
    @cached_property
    def _lungs_of(self) -> dict[str, Labels]:
        return {}

    def lungs(self, film: Film) -> Labels:
        if film.id not in self._lungs_of:
            self._lungs_of[film.id] = self.film_lungs(film.canvas)
        return self._lungs_of[film.id]

    def set_threshold(self, network: nn.Module, films: Sequence[Film], aim: Aim) -> float:
        assert isinstance(network, FilmPneumonia | FilmEnsemble)
        read = [] if aim.threshold else [film for film in films if film.read_by_radiologist]
        truth = [film.finding == "pneumonia" for film in read]
        self.require(aim.threshold or len(set(truth)) == 2)
        found = [detect(network, film.canvas, self.lungs(film)).probability for film in read]
        return float(network.threshold.fill_(choose_threshold(found, truth, aim)))

    def marks(self, network: nn.Module, case: Film) -> Marks:
        assert isinstance(network, FilmPneumonia | FilmEnsemble)
        return Marks(true=case.boxed, heat=detect(network, case.canvas, self.lungs(case)).heat)

    @staticmethod
    def opacity(readings: Sequence[Reading]) -> Scatter:
        read = [o for o in readings if o.film.read_by_radiologist]
        points = [Point(o.film, o.probability, o.film.finding == "pneumonia") for o in read]
        return Scatter("Pneumonia-like opacity", "probability", points, readings[0].threshold)


def detection_figures(outcomes: Sequence[Reading]) -> list[Figure]:
    def area(name: str, among: Sequence[Reading]) -> Figure:
        scores = [(o.film.patient, o.probability, bool(has_opacity(o.film))) for o in among]
        views = [(o.film.patient, o.film.view == "AP", bool(has_opacity(o.film))) for o in among]
        return measure(f"AUC, {name}", scores, auc, baseline=views)

    def right(name: str, among: Sequence[Reading]) -> Figure:
        return measure(name, [(o.film.patient, o.positive == has_opacity(o.film)) for o in among])

    read = [o for o in outcomes if o.film.read_by_radiologist]
    sick, normal, other = ([o for o in read if o.film.finding == f] for f in ("pneumonia", "normal", "other"))
    elsewhere = [o for o in outcomes if not o.film.read_by_radiologist and o.film.source != "nih"]
    found = [o for o in sick if o.positive and o.film.boxes]
    prevalence = len(sick) / max(len(read), 1)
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
        *(area(f"against normal: {name}", [o for o in sick + normal if of(o.film)]) for name, of in subgroups.items()),
        replace(area("pneumonia against normal and other", read), decides=True),
        right("Sensitivity", sick),
        right("Specificity, normal and other", normal + other),
        right("Specificity, normal", normal),
        right("Specificity, other", other),
        measure(
            "Brier score",
            [(o.film.patient, (o.probability - bool(has_opacity(o.film))) ** 2) for o in read],
            baseline=[(o.film.patient, (prevalence - bool(has_opacity(o.film))) ** 2) for o in read],
            lower_is_better=True,
        ),
        measure(
            "Grad-CAM peak inside a box, of the boxed films called positive",
            [(o.film.patient, o.peak_in_box) for o in found],
            baseline=[(o.film.patient, o.lung_in_box) for o in found],
        ),
        area("sources other than NIH", elsewhere),
        right("Sensitivity, sources other than NIH", [o for o in elsewhere if has_opacity(o.film)]),
        right("Specificity, sources other than NIH", [o for o in elsewhere if not has_opacity(o.film)]),
    ]
