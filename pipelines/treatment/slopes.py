"""How the slope of severity changes once a drug is started. That is an association, and no effect."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta

import numpy as np
from scipy import stats

from chestnode.pipelines.treatment.curves import Curve, Point, Scale, days
from chestnode.pipelines.treatment.medication import Period

WINDOW = timedelta(14)
"""Before the start, and after it."""
FEWEST_PATIENTS = 5
CAVEAT = (
    "This is an association, not an effect of the drug. Drugs are started when patients worsen, and disease often "
    "turns by itself afterwards. Other drugs, and the patients who died or went home before a second image, are not "
    "allowed for."
)


@dataclass(frozen=True)
class SlopeChange:
    """Slopes are per day, and means over patients."""

    drug: str
    scale: Scale
    patients: int
    before: float
    during: float
    interval: tuple[float, float] | None
    """95%, of `during` less `before`. None for too few patients."""


def _slope(points: Sequence[Point]) -> float | None:
    """By least squares, of comparable images that span a day or more."""
    if len(points) < 2 or days(points[0].when, points[-1].when) < 1 or not all(p.comparable for p in points[1:]):
        return None
    return float(np.polyfit([days(points[0].when, point.when) for point in points], [p.value for p in points], 1)[0])


def _slopes(curve: Curve, period: Period, earlier: Period | None) -> tuple[float, float] | None:
    """An image of the first day counts as before. None is on both sides, where its noise would mimic a change."""
    first = max(period.start - WINDOW, earlier.end + timedelta(1)) if earlier and earlier.end else period.start - WINDOW
    last = min(period.end or period.start + WINDOW, period.start + WINDOW)
    before = _slope([point for point in curve.points if first <= point.when.date() <= period.start])
    during = _slope([point for point in curve.points if period.start < point.when.date() <= last])
    return None if before is None or during is None else (before, during)


def slope_changes(patients: Iterable[tuple[Sequence[Curve], Sequence[Period]]]) -> list[SlopeChange]:
    """Each patient counts once per drug and scale, with the mean of their periods."""
    means = defaultdict(list)
    for curves, periods in patients:
        own = defaultdict(list)
        for earlier, period in zip([None, *periods], periods, strict=False):
            for curve in curves:
                if slopes := _slopes(curve, period, earlier if earlier and earlier.drug == period.drug else None):
                    own[period.drug, curve.scale].append(slopes)
        for key, pairs in own.items():
            means[key].append(np.mean(pairs, 0))
    found = []
    for (drug, scale), rows in sorted(means.items()):
        before, during = np.transpose(rows)
        interval = None
        if len(rows) >= FEWEST_PATIENTS:  # Student's, since a bootstrap of so few is too narrow.
            reach = stats.t.ppf(0.975, len(rows) - 1) * stats.sem(during - before)
            interval = float((during - before).mean() - reach), float((during - before).mean() + reach)
        found.append(SlopeChange(drug, scale, len(rows), float(before.mean()), float(during.mean()), interval))
    return found
