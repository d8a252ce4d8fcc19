"""The figures of comparisons between films of one patient."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from chestnode.pipelines.cxr import profile
from chestnode.pipelines.cxr.progression import Change, change_between
from chestnode.pipelines.cxr.severity import Scores
from chestnode.pipelines.cxr.technique import height_change_percent, is_other_inspiration
from chestnode.pipelines.cxr.verdict import CLEAR_MARGIN, gru_verdict, zone_verdict
from chestnode.pipelines.networks.architectures import FilmSeverity
from chestnode.pipelines.networks.recurrent import GRANULARITIES, RELEASED, FilmProgression
from chestnode.pipelines.training.copies import RETAKES
from chestnode.pipelines.training.figures import Figure, Point, Scatter, auc, correlation, measure
from chestnode.pipelines.training.films import Film

_SIGNS = {"improved": -1, "unchanged": 0, "worse": 1}


@dataclass(frozen=True, eq=False)
class Reading:
    """A held-out film, with the networks that held it out."""

    film: Film
    scores: Scores
    progression: FilmProgression
    severity: FilmSeverity
    retakes: dict[str, Scores]
    painted: tuple[bool, float] | None
    """Whether Grad-CAM peaks in a zone that got an opacity, and that zone's share of the lungs."""

    def change_to(self, later: Scores, granularity: str = RELEASED) -> Change:
        return change_between(self.progression.at(granularity), self.severity, self.scores, later)


@dataclass(frozen=True, eq=False)
class _Pair:
    prior: Reading
    current: Reading
    change: Change
    consecutive: bool

    @property
    def patient(self) -> str:
        return self.prior.film.patient

    @property
    def extent_change(self) -> float | None:
        then, now = self.prior.film.extent, self.current.film.extent
        return None if then is None or now is None else round(now - then, 2)

    @property
    def truth(self) -> int:
        return _sign(self.extent_change or 0, 1)

    @property
    def answer(self) -> int:
        return _SIGNS.get(self.change.verdict, _sign(self.change.total, CLEAR_MARGIN))


def _sign(value: float, margin: float) -> int:
    return int(np.sign(value)) * (abs(value) >= margin)


def _series(readings: Sequence[Reading]) -> list[list[Reading]]:
    by_patient = defaultdict(list)
    for reading in sorted((r for r in readings if r.film.visit is not None), key=lambda r: r.film.visit or 0):
        by_patient[reading.film.patient].append(reading)
    return list(by_patient.values())


def _pairs(readings: Sequence[Reading]) -> Iterator[_Pair]:
    for series in _series(readings):
        for prior, current in permutations(series, 2):
            if (apart := (current.film.visit or 0) - (prior.film.visit or 0)) > 0:
                yield _Pair(prior, current, prior.change_to(current.scores), apart == 1)


def _profiles(readings: Sequence[Reading]) -> Iterator[tuple[str, float, float]]:
    """Patient, profile and extent, along each series with days."""
    for series in _series([r for r in readings if r.film.day is not None and r.film.extent is not None]):
        score = profile.first_score(series[0].severity, series[0].scores)
        for prior, now in zip([series[0], *series], series, strict=False):
            days, verdict = (now.film.day or 0) - (prior.film.day or 0), prior.change_to(now.scores).verdict
            score = profile.next_score(
                now.severity, score, (prior.scores, now.scores), verdict, days, now.film.age_years
            )
            yield now.film.patient, score, now.film.extent or 0


def _rankings(pairs: Sequence[_Pair]) -> list[Figure]:
    def area(
        name: str, among: Sequence[_Pair], score: Callable[[_Pair], float], worse: Callable[[_Pair], bool]
    ) -> Figure:
        chance = [(pair.patient, 0, worse(pair)) for pair in among]
        return measure(f"AUC, {name}", [(p.patient, score(p), worse(p)) for p in among], auc, baseline=chance)

    def gru(granularity: str) -> Callable[[_Pair], float]:
        return lambda pair: pair.prior.change_to(pair.current.scores, granularity).logit

    def beside_difference(name: str, among: Sequence[_Pair], worse: Callable[[_Pair], bool]) -> list[Figure]:
        scores = {"GRU": gru(RELEASED), "plain difference": lambda pair: pair.change.total}
        return [area(f"{name}: {method}", among, score, worse) for method, score in scores.items()]

    def by_extent(pair: _Pair) -> bool:
        return pair.truth > 0

    changed = [pair for pair in pairs if pair.truth]
    read = [p for p in pairs if {p.prior.film.finding, p.current.film.finding} in _WITH_AND_WITHOUT_OPACITY]
    others = [name for name in GRANULARITIES if name != RELEASED]
    return [
        *(area(f"extent differs by 1 or more: GRU by {n}", changed, gru(n), by_extent) for n in (RELEASED, *others)),
        area("extent differs by 1 or more: plain difference", changed, lambda pair: pair.change.total, by_extent),
        *beside_difference("by 2 or more", [p for p in changed if abs(p.extent_change or 0) >= 2], by_extent),
        *beside_difference("cohen", [p for p in changed if p.prior.film.source == "cohen"], by_extent),
        *beside_difference("hannover", [p for p in changed if p.prior.film.source == "hannover"], by_extent),
        *beside_difference(
            "NIH, opacity on one film of two",
            [pair for pair in read if pair.prior.film.source == "nih"],
            lambda pair: pair.current.film.finding == "pneumonia",
        ),
    ]


_WITH_AND_WITHOUT_OPACITY = ({"pneumonia", "normal"}, {"pneumonia", "other"})


def _verdicts(pairs: Sequence[_Pair]) -> list[Figure]:
    steps = [pair for pair in pairs if pair.consecutive and pair.extent_change is not None]

    def share(name: str, holds: Callable[[_Pair], bool], among: Sequence[_Pair] = steps) -> Figure:
        return measure(name, [(pair.patient, holds(pair)) for pair in among])

    def accuracy(name: str, answer: Callable[[_Pair], int]) -> Figure:
        right = [(pair.patient, answer(pair) == pair.truth) for pair in steps]
        always_stable = [(pair.patient, not pair.truth) for pair in steps]
        return measure(f"Three-way accuracy, consecutive pairs: {name}", right, baseline=always_stable)

    marks = [
        (pair.patient, _SIGNS[zone_verdict(change)] * (now - then))
        for pair in pairs
        if pair.prior.film.brixia and pair.current.film.brixia
        for change, then, now in zip(pair.change.zones, pair.prior.film.brixia, pair.current.film.brixia, strict=True)
        if zone_verdict(change) != "unchanged"
    ]
    return [
        accuracy("the verdict", lambda pair: pair.answer),
        accuracy("the raw GRU", lambda pair: _SIGNS[gru_verdict(pair.change.probability_worse)]),
        accuracy("the plain difference, from 2 points", lambda pair: _sign(pair.change.total, 2)),
        *(
            share(
                f"Verdict right where it was {name}",
                lambda p: p.answer == p.truth,
                [p for p in steps if p.truth == sign],
            )
            for name, sign in _SIGNS.items()
        ),
        share("Verdict opposite to the truth", lambda pair: pair.answer * pair.truth < 0),
        share("Verdict `mixed`", lambda pair: pair.change.verdict == "mixed"),
        share("GRU overridden", lambda pair: pair.change.overridden),
        share("Another inspiration stated", lambda pair: _other_inspiration(pair.prior.scores, pair.current.scores)),
        measure("Marked zones that Brixia's reader moved the same way", [(p, agreed > 0) for p, agreed in marks]),
        measure("Marked zones that Brixia's reader moved the other way", [(p, agreed < 0) for p, agreed in marks]),
    ]


def _other_inspiration(prior: Scores, current: Scores) -> bool:
    return is_other_inspiration(height_change_percent(prior.lung_height, current.lung_height))


def change_figures(readings: Sequence[Reading]) -> list[Figure]:
    pairs, copied = list(_pairs(readings)), [reading for reading in readings if reading.retakes]
    painted = [(reading.film.patient, *reading.painted) for reading in readings if reading.painted]
    return [
        *_rankings(pairs),
        *_verdicts(pairs),
        *(
            measure(
                f"`unchanged` against a copy with {name}",
                [(r.film.patient, r.change_to(r.retakes[name]).verdict == "unchanged") for r in copied],
            )
            for name in RETAKES
        ),
        measure(
            "Another inspiration stated of such a copy",
            [(r.film.patient, _other_inspiration(r.scores, copy)) for r in copied for copy in r.retakes.values()],
        ),
        measure(
            "Grad-CAM of the change peaks in a zone with a painted opacity",
            [(patient, hit) for patient, hit, _ in painted],
            baseline=[(patient, chance) for patient, _, chance in painted],
        ),
        measure("Correlation of the profile with extent", list(_profiles(readings)), correlation),
    ]


def change_scatter(readings: Sequence[Reading]) -> Scatter:
    points = [Point(p.current.film, p.change.probability_worse, p.truth > 0) for p in _pairs(readings) if p.truth]
    return Scatter("Worse than the prior, where the extent differs by 1 or more", "probability", points, 0.5)
