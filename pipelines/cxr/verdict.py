"""From the changes in severity and the GRU's opinion to one word. Negating every input negates the word."""

from collections.abc import Sequence

from chestnode.pipelines.findings import Verdict

ZONE_MARGIN = 1.0
"""A zone has changed from one Brixia grade on."""
SLIGHT_MARGIN, CLEAR_MARGIN = 1.5, 2.5
"""Of the total. Under the first, it has not changed. Between the two, it has if the GRU or a zone agrees."""
GRU_MARGIN = 0.25
"""How far from a half the GRU's probability must be for it to have an opinion."""


def _beyond(change: float, margin: float) -> Verdict:
    return "worse" if change >= margin else "improved" if change <= -margin else "unchanged"


def zone_verdict(change: float) -> Verdict:
    return _beyond(change, ZONE_MARGIN)


def gru_verdict(probability_worse: float) -> Verdict:
    return _beyond(round(probability_worse - 0.5, 2), GRU_MARGIN)


def verdict(zone_changes: Sequence[float], probability_worse: float) -> Verdict:
    """It never goes against the total, and is never `unchanged` beside a zone that has changed."""
    total = round(sum(zone_changes), 1)
    rise, fall = (round(sum(sign * c for c in zone_changes if sign * c >= ZONE_MARGIN), 1) for sign in (1, -1))
    if rise and fall and 2 * min(rise, fall) >= max(rise, fall):
        return "mixed"
    if rise or fall:
        # Zones that drift the other way may together cancel the one that changed.
        direction = _beyond(total, ZONE_MARGIN / 2)
        return direction if direction == _beyond(rise - fall, ZONE_MARGIN) else "mixed"
    slight = _beyond(total, SLIGHT_MARGIN)
    return slight if slight == gru_verdict(probability_worse) else _beyond(total, CLEAR_MARGIN)
