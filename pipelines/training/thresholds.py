"""Where a probability becomes a verdict."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Aim:
    """With neither value, the threshold maximises Youden's index."""

    threshold: float | None = None
    sensitivity: float | None = None

    def __str__(self) -> str:
        if self.threshold:
            return "as given"
        return f"for a sensitivity of {self.sensitivity:g}" if self.sensitivity else "for the highest Youden's index"


def choose_threshold(probabilities: Sequence[float], truth: Sequence[object], aim: Aim) -> float:
    """In hundredths, as probabilities are printed and compared. Both classes must be there."""
    if aim.threshold:
        return round(aim.threshold, 2)
    cuts, positive = np.arange(1, 100) / 100, np.array(truth, bool)
    called = np.round(probabilities, 2).clip(0.01, 0.99) >= cuts[:, None]
    sensitivity, false_rate = called[:, positive].mean(1), called[:, ~positive].mean(1)
    if aim.sensitivity:
        return float(cuts[sensitivity >= aim.sensitivity].max())
    best = np.flatnonzero(np.isclose(youden := sensitivity - false_rate, youden.max()))
    return float(cuts[best[len(best) // 2]])
