"""Measured figures, with intervals from resampling patients."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

from chestnode.pipelines.arrays import Mask
from chestnode.pipelines.training.cases import Case

RESAMPLES = 2000

Statistic = Callable[[NDArray[np.float64]], float]
Observation = tuple[Any, ...]
"""A patient, then the numbers observed on one of their images."""


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    interval: tuple[float, float]
    images: int
    patients: int
    baseline: float | None = None
    lower_is_better: bool = False
    decides: bool = False
    """Whether the model may be used only if this figure beats its baseline, as the first of a table always must."""
    proves: str | None = None
    """One of several outputs, which is reported only if this figure beats its baseline."""
    doubt: float = 1.0
    """The share of the resamples in which it does not beat its baseline."""

    @property
    def beats_baseline(self) -> bool:
        if self.baseline is None:
            return False
        return self.value < self.baseline if self.lower_is_better else self.value > self.baseline


class Point(NamedTuple):
    case: Case
    found: float
    true: float = 1.0


@dataclass(frozen=True)
class Scatter:
    """One output on each held-out case. An overlap is a Dice."""

    name: str
    kind: Literal["probability", "quantity", "overlap"]
    points: Sequence[Point]
    threshold: float | None = None


def mean(rows: NDArray[np.float64]) -> float:
    return float(rows[:, 0].mean())


def middle(rows: NDArray[np.float64]) -> float:
    return float(np.median(rows[:, 0]))


def correlation(rows: NDArray[np.float64]) -> float:
    """Pearson's r of rows of two values. Values that never vary tell nothing, which is 0."""
    return float(np.ravel(np.corrcoef(rows.T))[1]) if np.ptp(rows, 0).all() else 0.0


def auc(rows: NDArray[np.float64]) -> float:
    """Of rows of score and label. Not a number without both labels."""
    positive = rows[:, 1] > 0
    count, pairs = positive.sum(), positive.sum() * (~positive).sum()
    return float((rankdata(rows[:, 0])[positive].sum() - count * (count + 1) / 2) / pairs) if pairs else np.nan


class Overlap(NamedTuple):
    """What one image adds to a Dice that is pooled over many."""

    common: int
    total: int

    @classmethod
    def of(cls, first: Mask, second: Mask) -> "Overlap":
        return cls(int((first & second).sum()), int(first.sum() + second.sum()))

    @property
    def dice(self) -> float:
        return 2 * self.common / self.total if self.total else 1.0


def dice(first: Mask, second: Mask) -> float:
    return Overlap.of(first, second).dice


def pooled_dice(rows: NDArray[np.float64]) -> float:
    """Of rows of overlaps. Where a row has several, one per label, it is the mean over the labels that occur."""
    common, total = rows.sum(0).reshape(-1, 2).T
    return float(np.mean(2 * common[total > 0] / total[total > 0])) if total.any() else np.nan


def measure(
    name: str,
    observations: Sequence[Observation],
    statistic: Statistic = mean,
    *,
    baseline: Sequence[Observation] | None = None,
    lower_is_better: bool = False,
) -> Figure:
    """A statistic with its 95% interval. `baseline` holds the trivial method's observations of the same images."""

    def table(source: Sequence[Observation]) -> NDArray[Any]:
        return np.array([observation[1:] for observation in source], np.float64)

    rows = table(observations)
    value = statistic(rows) if observations else np.nan
    if np.isnan(value):
        return Figure(name, value, (value, value), len(observations), 0)
    by_patient = defaultdict(list)
    for index, observation in enumerate(observations):
        by_patient[observation[0]].append(index)
    groups = [np.array(indices) for indices in by_patient.values()]
    resamples = np.random.default_rng(0).integers(len(groups), size=(RESAMPLES, len(groups)))
    trivial = table(baseline) if baseline else None
    if trivial is not None and statistic in (auc, correlation):
        # A score that points the wrong way is as good a guide as its opposite.
        trivial = max(trivial, trivial * [-1, 1], key=statistic)
    tables = [rows] if trivial is None else [rows, trivial]
    picks = (np.concatenate([groups[index] for index in resample]) for resample in resamples)
    values = np.array([[statistic(own[pick]) for own in tables] for pick in picks])
    low, high = np.nanpercentile(values[:, 0], [2.5, 97.5])
    figure = Figure(name, value, (float(low), float(high)), len(rows), len(groups))
    if trivial is None:
        return figure
    gains = (values[:, 0] - values[:, 1]) * (-1 if lower_is_better else 1)
    doubt = float(np.mean(~(gains > 0)))
    return replace(figure, baseline=statistic(trivial), lower_is_better=lower_is_better, doubt=doubt)
