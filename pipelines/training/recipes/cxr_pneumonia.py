"""The probability of a pneumonia-like opacity on a film."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor, nn
from torch.nn import functional as F

from chestnode.pipelines.arrays import Floats, Labels
from chestnode.pipelines.cxr.canvas import standardised
from chestnode.pipelines.cxr.crop import cropped, surroundings
from chestnode.pipelines.cxr.detection import INPUT_SIZE, detect
from chestnode.pipelines.cxr.lungs import split_zones
from chestnode.pipelines.networks.architectures import FilmPneumonia
from chestnode.pipelines.training import augment, credits
from chestnode.pipelines.training.detecting import Detecting, Reading, detection_figures, has_opacity
from chestnode.pipelines.training.figures import Figure, Scatter
from chestnode.pipelines.training.films import Film, read_films
from chestnode.pipelines.training.loop import DEVICE, Run, fast_precision, freeze, optimise
from chestnode.pipelines.training.recipe import DENSENET, Description, draw
from chestnode.pipelines.training.thresholds import Aim, choose_threshold

BATCH = 16
OTHER_TARGET = 0.2


def _opacity_map(film: Film, lungs: Labels) -> tuple[Floats, Floats]:
    """Where the opacity is, and where that is known."""
    opacity = film.boxed.astype(np.float32)
    known = np.full_like(opacity, bool(film.boxes) or not has_opacity(film))
    if film.brixia is not None:
        for zone, score in zip(split_zones(lungs).values(), film.brixia, strict=True):
            opacity[zone], known[zone] = score >= 2, score != 1
    return opacity, known


class CxrPneumonia(Detecting[Reading]):
    name = "cxr-pneumonia"
    steps = 700
    needs = "`pneumonia`, with both yes and no among the training and the validation films"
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

    def cases(self) -> list[Film]:
        films = [film for film in read_films(self.data) if film.in_scope and has_opacity(film) is not None]
        return [film for film in films if film.read_by_radiologist or not self.at_site]

    def stratum(self, case: Film) -> str:
        return f"{case.finding} {case.view}" if case.read_by_radiologist else f"{has_opacity(case)}"

    def _layers(self, film: Film) -> Tensor:
        lungs = self.lungs(film)
        return cropped([film.canvas, lungs > 0, *_opacity_map(film, lungs)], lungs, INPUT_SIZE).half()

    def fit(self, train: Sequence[Film], val: Sequence[Film], run: Run) -> nn.Module:
        read = [film for film in val if film.read_by_radiologist]
        self.require(all(len(set(map(has_opacity, films))) == 2 for films in (train, read)))
        network = self.starting(run, FilmPneumonia, DENSENET)
        freeze(network.backbone, up_to="transition2")
        if not run.tunes:
            nn.init.zeros_(network.head.weight)

        def group(member: Callable[[Film], object], target: float) -> list[tuple[Tensor, float]]:
            return [(self._layers(film), target) for film in train if member(film)]

        def read_as(finding: str, view: str) -> Callable[[Film], bool]:
            return lambda film: (
                film.read_by_radiologist and (film.finding, film.view == "AP") == (finding, view == "AP")
            )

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
            (group(lambda f: f.source != "nih" and has_opacity(f), 1), 0.16),
            (group(lambda f: f.source != "nih" and not has_opacity(f), 0), 0.05),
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
        self._calibrate(network.half().float().requires_grad_(False), read)
        return network

    def _calibrate(self, network: FilmPneumonia, films: Sequence[Film]) -> None:
        logits = np.array([detect(network, film.canvas, self.lungs(film)).logit for film in films])
        truth = [has_opacity(film) for film in films]
        platt = LogisticRegression().fit(logits[:, None], truth)
        network.calibration = torch.tensor([platt.coef_[0, 0], platt.intercept_[0]], dtype=torch.float32)
        network.threshold.fill_(choose_threshold(platt.predict_proba(logits[:, None])[:, 1], truth, Aim()))

    def observe(self, network: nn.Module, case: Film) -> Reading:
        assert isinstance(network, FilmPneumonia)
        lungs = self.lungs(case)
        return Reading.of(case, detect(network, case.canvas, lungs), lungs)

    def figures(self, outcomes: Sequence[Reading]) -> list[Figure]:
        return detection_figures(outcomes)

    def scatters(self, outcomes: Sequence[Reading]) -> list[Scatter]:
        return [self.opacity(outcomes)]
