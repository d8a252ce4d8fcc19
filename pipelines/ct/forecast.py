"""Carries the trend of the percent involved a few days on."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit, logit

from chestnode.pipelines.findings import Forecast

FEWEST_SCANS, MOST_SCANS = 3, 4
"""Disease rises and then falls, so only the latest scans are on one line."""
LONGEST_DAYS = 7
LEAST_SCATTER = 0.25
"""In logits: about a quarter of the value. Three scans that happen to lie on a line do not make it certain."""
_OFFSET_PERCENT = 1.0


def extrapolate(days: Sequence[float], involved_percents: Sequence[float]) -> Forecast:
    """A straight line through the logits, which keeps it within 0 and 100, give or take two standard errors.

    It looks ahead by the usual interval between the scans, and at most a week.
    """
    times = np.subtract(days, days[-1])
    values = logit((np.array(involved_percents) + _OFFSET_PERCENT) / (100 + 2 * _OFFSET_PERCENT))
    ahead = round(min(float(np.median(np.diff(times))), LONGEST_DAYS), 1)
    steps = np.diff(values)
    # Before a clear turn, the disease was going the other way.
    for turn in np.flatnonzero((steps * steps[-1] <= 0) & (np.abs(steps) > LEAST_SCATTER))[-1:]:
        times, values = times[turn + 1 :], values[turn + 1 :]
    line = np.polynomial.Polynomial.fit(times, values, 1)
    scatter = max(np.sqrt(((values - line(times)) ** 2).sum() / max(len(times) - 2, 1)), LEAST_SCATTER)
    spread = 2 * scatter * np.sqrt(1 + (1 + (ahead - times.mean()) ** 2 / times.var()) / len(times))
    shares = expit(line(ahead) + np.array([-spread, 0, spread]))
    low, middle, high = (shares * (100 + 2 * _OFFSET_PERCENT) - _OFFSET_PERCENT).clip(0, 100).round(1)
    return Forecast(scans=len(times), days=ahead, involved_percent=middle, low=low, high=high)
