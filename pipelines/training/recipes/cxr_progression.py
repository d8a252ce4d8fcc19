"""Whether a film is worse than an earlier one."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import combinations
from zlib import crc32

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from chestnode.pipelines.arrays import ZONES, Floats, Labels
from chestnode.pipelines.cxr.canvas import to_canvas
from chestnode.pipelines.cxr.lungs import split_zones
from chestnode.pipelines.cxr.progression import change_heat, zone_inputs
from chestnode.pipelines.cxr.severity import Scores, score_zones
from chestnode.pipelines.networks.architectures import FilmSeverity
from chestnode.pipelines.networks.recurrent import GRANULARITIES, FilmProgression
from chestnode.pipelines.training.change_figures import Reading, change_figures, change_scatter
from chestnode.pipelines.training.copies import RETAKES, with_opacity
from chestnode.pipelines.training.figures import Figure, Scatter
from chestnode.pipelines.training.films import Film
from chestnode.pipelines.training.loop import DEVICE, Run, optimise
from chestnode.pipelines.training.recipe import Description, Recipe
from chestnode.pipelines.training.recipes.cxr_severity import CxrSeverity, grade
from chestnode.pipelines.training.train import patient_folds

SAME_PATIENT, OTHER_PATIENT = 110, 18
"""Pairs per batch."""
LOGITS_PER_EXTENT = 1.2
"""Targets are soft: readers of one film differ by up to 1, so a change of 1 is worse with a probability of 0.77."""


class CxrProgression(Recipe[Film, Reading]):
    name = "cxr-progression"
    steps = 200
    follows = CxrSeverity
    reads = (CxrSeverity.name,)
    needs = "patients with several dated films, each with `extent` or the Brixia zones"
    description = Description(
        purpose="Compares a film with an earlier one of the same patient.",
        method="A GRU reads each region of the prior and then of the current film: the features of cxr-severity's "
        "DenseNet, its severity, its area and the lungs' height. Its logit is added to the difference in severity. It "
        "reads every pair reversed too and takes the difference, so swapping the films negates the answer exactly. It "
        "learns from changes in extent within a patient and between patients. Each training film is scored by the "
        "fold of cxr-severity that held its patient out, because only there does the GRU see the mistakes that it is "
        "to mend: mostly that a shallow breath reads as disease. Reports use the lung granularity. The verdict comes "
        "from the printed severities, and the GRU decides where their difference is slight; it counts as overridden "
        "where the verdict is not its own. A change in extent under 1 counts as stable, and `mixed` as the sign of its "
        "total if that is clear and else as stable. The baseline of an AUC is chance, and that of an accuracy is "
        "always answering `unchanged`. The column of images counts pairs or zones.",
        data=CxrSeverity.description.data,
        limits=(
            "Four intensive-care patients of one hospital supply most of the scored pairs, and all pairs are of "
            "COVID-19. The intervals are wide, and the gain over the plain difference is far within them: it is about "
            "as large as the difference between two trainings of cxr-severity.",
            "The inputs, the granularity and the margins were chosen on the pairs of the training and validation "
            "patients, so the cross-validation is optimistic. The test split chose nothing, and is very small.",
            "A held-out film passes only through networks that never trained on its patient. The GRU's training films, "
            "however, were scored by other folds of cxr-severity, which did.",
            "The GRU has 32 units and sees four combinations of the features. The published 1,024 units on all "
            "features did no better. Nearly all of the gain comes from the lungs' shape and from weighing the right "
            "lung above the left, and next to none from the features.",
            "Between real consecutive films it is wrong far more often than between copies of one film. Lines, "
            "rotation, effusion and a change of view all move the score.",
            "It can miss a new opacity that is small, round like a mass, or in a zone that already scores high. On NIH "
            "pairs, which are of other diseases, it does far worse.",
            "Grad-CAM of the change has 10 x 10 cells, and lays one lung over the other by their bounding boxes.",
        ),
    )

    def cases(self) -> list[Film]:
        """Scored films, and patients with several films that radiologists read."""
        films = CxrSeverity(self.data, self.registry).cases()
        if self.at_site:
            return [replace(film, extent=grade(film)) for film in films if grade(film) is not None]
        read = Counter(film.patient for film in films if film.read_by_radiologist)
        return [f for f in films if f.extent is not None or f.brixia or (f.read_by_radiologist and read[f.patient] > 1)]

    def _scored(self, film: Film, pixels: Floats) -> tuple[Scores, Labels]:
        """`pixels` are the film's canvas, or a changed or cropped copy of it."""
        canvas, aspect = to_canvas(pixels), film.aspect * pixels.shape[0] / pixels.shape[1]
        lungs = self.film_lungs(canvas)
        return score_zones(self._severity, canvas, lungs, aspect), lungs

    def _retakes(self, film: Film, lungs: Labels) -> dict[str, Scores]:
        random = np.random.default_rng(crc32(film.id.encode()))
        return {name: self._scored(film, retake(film.canvas, lungs, random))[0] for name, retake in RETAKES.items()}

    @property
    def _severity(self) -> FilmSeverity:
        network = self.earlier_stage("cxr-severity")
        assert isinstance(network, FilmSeverity)
        return network

    def _inputs(self, film: Film) -> Tensor:
        """Of the film and its retakes."""
        if film.id not in self._known:
            scores, lungs = self._scored(film, film.canvas)
            takes = scores, *self._retakes(film, lungs).values()
            self._known[film.id] = torch.cat([zone_inputs(self._severity, take) for take in takes])
        return self._known[film.id]

    @cached_property
    def _known(self) -> dict[str, Tensor]:
        return {}

    def fit(self, train: Sequence[Film], val: Sequence[Film], run: Run) -> nn.Module:
        films, folds = [film for film in (*train, *val) if film.extent is not None], patient_folds(self)
        inputs = torch.stack([self.in_fold(folds[film.patient])._inputs(film) for film in films]).to(DEVICE)
        extents = torch.tensor([film.extent for film in films], device=DEVICE)
        # Features compare only within one backbone. A long series counts for less than its many pairs.
        pairs = np.array(
            [p for p in combinations(range(len(films)), 2) if len({folds[films[i].patient] for i in p}) == 1]
        )
        self.require(len(pairs))
        patients = np.array([film.patient for film in films])[pairs]
        same = patients[:, 0] == patients[:, 1]
        counts = Counter(patients[same, 0])
        weights = np.array([counts[patient] ** -0.3 for patient in patients[same, 0]])
        network = self.starting(run, FilmProgression)

        def loss(generator: np.random.Generator) -> Tensor:
            own = generator.choice(pairs[same], SAME_PATIENT, p=weights / weights.sum()) if same.any() else pairs[:0]
            drawn = np.concatenate([own, generator.choice(pairs, OTHER_PATIENT)])
            prior, current = inputs[drawn, generator.integers(inputs.shape[1], size=drawn.shape)].unbind(1)
            worse = torch.sigmoid(LOGITS_PER_EXTENT * extents[drawn].diff()[:, 0])
            terms = [network.at(granularity).terms(prior, current) for granularity in GRANULARITIES]
            losses = [
                F.binary_cross_entropy_with_logits(difference + correction, worse) + 0.05 * correction.square().mean()
                for difference, correction in terms
            ]
            return torch.stack(losses).sum()

        optimise(network, loss, run, 3e-3)
        return network

    def observe(self, network: nn.Module, case: Film) -> Reading:
        assert isinstance(network, FilmProgression)
        scores, lungs = self._scored(case, case.canvas)
        retakes, found = {} if case.extent is None else self._retakes(case, lungs), None
        if case.extent is not None and case.extent <= 4:
            zone = split_zones(lungs)[ZONES[crc32(case.id.encode()) % len(ZONES)]]
            painted, painted_lungs = self._scored(case, with_opacity(case.canvas, zone))
            heat = change_heat(network.at(), self._severity, (scores, painted), (lungs, painted_lungs))
            found = bool(zone.flat[heat.argmax()]), float(zone.sum() / (lungs > 0).sum())
        return Reading(case, scores, network, self._severity, retakes, found)

    def figures(self, outcomes: Sequence[Reading]) -> list[Figure]:
        return change_figures(outcomes)

    def scatters(self, outcomes: Sequence[Reading]) -> list[Scatter]:
        return [change_scatter(outcomes)]
