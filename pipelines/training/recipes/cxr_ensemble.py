"""Pneumonia, and COVID-19 against other pneumonia, from four networks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor, nn
from torch.nn import functional as F

from chestnode.pipelines.cxr.canvas import standardised
from chestnode.pipelines.cxr.crop import cropped, surroundings
from chestnode.pipelines.cxr.detection import INPUT_SIZE, covid_score, detect
from chestnode.pipelines.networks.ensemble import END_TO_END, FROZEN, TASKS, FilmEnsemble
from chestnode.pipelines.networks.storage import load_backbone
from chestnode.pipelines.training import credits
from chestnode.pipelines.training.detecting import Detecting, Reading, detection_figures
from chestnode.pipelines.training.features import Features
from chestnode.pipelines.training.figures import Figure, Point, Scatter, auc, measure
from chestnode.pipelines.training.films import Film, read_films
from chestnode.pipelines.training.loop import DEVICE, Run, optimise
from chestnode.pipelines.training.randaugment import rand_augmented
from chestnode.pipelines.training.recipe import Description, draw
from chestnode.pipelines.training.recipes.cxr_pneumonia import CxrPneumonia
from chestnode.pipelines.training.thresholds import Aim, choose_threshold
from chestnode.weights.backbones import MEMBERS
from chestnode.weights.registry import ENSEMBLE

BATCH, FROZEN_BATCH, COPIES = 24, 128, 2
PENALTY = 0.05
"""On the squares of the heads' weights. There are more features than films."""


@dataclass(frozen=True)
class Opinions:
    reading: Reading
    covid: float
    covid_threshold: float
    members: list[list[float]]
    """Logits, by task and member."""


def _labels(film: Film) -> tuple[bool | None, bool | None]:
    return film.finding == "pneumonia" if film.read_by_radiologist else None, film.covid


class CxrEnsemble(Detecting[Opinions]):
    name = ENSEMBLE
    steps = 400
    follows = CxrPneumonia
    needs = "`pneumonia`, with both yes and no among the training and the validation films, and may use `covid`"
    description = Description(
        purpose="The probability of a pneumonia-like opacity on a frontal film, with Grad-CAM, and a score for "
        "COVID-19 against other pneumonia. Where a site puts it to use, it replaces cxr-pneumonia.",
        method="ImageNet ResNet-50, DenseNet-121, Inception-v3 and Inception-ResNet-v2 see the lungs alone at 256 px. "
        "Each has a linear head for both tasks, on its features averaged over the lungs. "
        "With frozen backbones, the heads learn from each film and two copies "
        "altered by RandAugment. A logistic regression on the validation split combines the four logits, and the "
        "thresholds maximise Youden's index there. The folds are those of cxr-pneumonia, so the two cards compare. "
        "The pooling, the heads' penalty and the combination were revised after a first evaluation on these same "
        "patients, so the figures are a little optimistic. "
        "The baseline of an AUC is the view alone.",
        data=credits.FILMS + credits.COVID_FILMS,
        limits=(
            "With frozen backbones it is slower and less exact than cxr-pneumonia, so that did not learn from it.",
            "The COVID-19 score was learnt and measured within one collection of teaching cases, four fifths of them "
            "COVID-19. Its classes differ in year, journal and country too, so the figure flatters it, and the score "
            "is no probability for your patients.",
            "A linear probe on the whole film ranks COVID-19 better than one on the lungs (AUC 0.77 against 0.73), but "
            "gets 0.66 with the lungs blanked out. So the whole film is not shown.",
            "It does not tell pneumonia from oedema or atelectasis.",
            "Grad-CAM has 8 x 8 cells. It points at a region and is no outline.",
        ),
    )

    def cases(self) -> list[Film]:
        return [film for film in read_films(self.data) if film.in_scope and _labels(film) != (None, None)]

    def stratum(self, case: Film) -> str:
        return f"{_labels(case)}"

    def _images(self, film: Film, copies: int) -> Tensor:
        lungs = self.lungs(film)
        layers = cropped([film.canvas, lungs > 0], lungs, INPUT_SIZE)
        films, lung = torch.cat([layers, *(rand_augmented(layers) for _ in range(copies))]).split(1, 1)
        return torch.cat([standardised(films, surroundings(lung)), lung], 1)

    def fit(self, train: Sequence[Film], val: Sequence[Film], run: Run) -> nn.Module:
        self.require(all({False, True} <= {_labels(film)[0] for film in films} for films in (train, val)))
        network, frozen = self.starting(run, FilmEnsemble), not run.options.end_to_end
        network.variant = FROZEN if frozen else END_TO_END
        for backbone, member in zip(network.backbones, MEMBERS, strict=True):
            load_backbone(backbone, member)
        trunk = nn.ModuleList([network.colours, network.backbones])
        outlines = self.source_of("cxr-lungs").entry("cxr-lungs").version
        features = Features(network, trunk, self._images, COPIES, run, self.registry.folder / "features" / outlines)
        features.prepare([*train, *val])
        # Each view is drawn with both labels alike, so that it predicts nothing.
        groups = [
            ([film for film in train if _labels(film)[task] is label and (film.view == "AP") == bedside], 1)
            for task in range(len(TASKS))
            for label in (False, True)
            for bedside in (False, True)
        ]
        weights = [values for name, values in network.heads.named_parameters() if name.endswith("weight")]

        def loss(generator: np.random.Generator) -> Tensor:
            films = draw(generator, groups, FROZEN_BATCH if frozen else BATCH)
            labels = torch.tensor(np.array(list(map(_labels, films)), np.float32), device=DEVICE)
            logits, known = network.members(features.drawn(films, generator)), ~labels.isnan()
            error = F.binary_cross_entropy_with_logits(logits[known], labels[known][:, None].expand(-1, len(MEMBERS)))
            return error + PENALTY * torch.stack([own.square().sum() for own in weights]).mean()

        optimise(network.heads if frozen else network, loss, run, 1e-3 if frozen else 1e-4)
        with torch.no_grad():
            logits = network.half().float().to(DEVICE).eval().members(features.plain(val)).cpu().numpy()
        self._combine(network.cpu(), logits, np.array(list(map(_labels, val)), np.float32))
        return network

    @staticmethod
    def _combine(network: FilmEnsemble, logits: np.ndarray, labels: np.ndarray) -> None:
        for task in range(len(TASKS)):
            known = ~np.isnan(labels[:, task])
            scores, truth = logits[known, task], labels[known, task]
            if len(set(truth)) == 2:
                # The mean is hardly penalised, so that a few films can tip the members' balance only a little.
                basis = np.column_stack([np.full(len(MEMBERS), 3 / len(MEMBERS)), np.eye(len(MEMBERS)) / 6])
                # The share of COVID-19 changes by the month, so its score is not calibrated to any.
                linear = LogisticRegression(class_weight="balanced" if task else None).fit(scores @ basis, truth)
                network.combination[task] = torch.tensor([*basis @ linear.coef_[0], linear.intercept_[0]])
                network.thresholds[task] = choose_threshold(linear.predict_proba(scores @ basis)[:, 1], truth, Aim())

    def observe(self, network: nn.Module, case: Film) -> Opinions:
        assert isinstance(network, FilmEnsemble)
        lungs = self.lungs(case)
        detection = detect(network, case.canvas, lungs)
        covid, members = covid_score(network, detection), network.members(detection.features.mean((2, 3)))[0]
        return Opinions(Reading.of(case, detection, lungs), covid.probability, covid.threshold, members.tolist())

    def figures(self, outcomes: Sequence[Opinions]) -> list[Figure]:
        def area(name: str, task: int, score: Callable[[Opinions], float]) -> Figure:
            among = [(o, film, label) for o in outcomes if (label := _labels(film := o.reading.film)[task]) is not None]
            views = [(film.patient, film.view == "AP", label) for _, film, label in among]
            return measure(name, [(film.patient, score(o), label) for o, film, label in among], auc, baseline=views)

        def alone(task: int, member: int) -> Callable[[Opinions], float]:
            return lambda opinions: opinions.members[task][member]

        def right(name: str, covid: bool) -> Figure:
            among = [o for o in outcomes if o.reading.film.covid is covid]
            return measure(name, [(o.reading.film.patient, (o.covid >= o.covid_threshold) == covid) for o in among])

        titles = "AUC, pneumonia against normal and other", "AUC, COVID-19 against other pneumonia"
        return [
            *detection_figures([o.reading for o in outcomes if o.reading.film.read_by_radiologist]),
            replace(area(titles[1], 1, lambda o: o.covid), proves="covid"),
            right("Sensitivity for COVID-19", True),
            right("Specificity for COVID-19", False),
            *(
                area(f"{title}: {member} alone", task, alone(task, index))
                for task, title in enumerate(titles)
                for index, member in enumerate(MEMBERS)
            ),
        ]

    def scatters(self, outcomes: Sequence[Opinions]) -> list[Scatter]:
        typed = [Point(film, o.covid, film.covid) for o in outcomes if (film := o.reading.film).covid is not None]
        covid = Scatter("COVID-19 against other pneumonia", "probability", typed, outcomes[0].covid_threshold)
        return [self.opacity([o.reading for o in outcomes]), covid]
