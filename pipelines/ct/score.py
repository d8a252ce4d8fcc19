"""The CT score of a lobe. The five add up to 0-25."""

from chestnode.pipelines.findings import FLOOR_PERCENT


def lobe_score(involved_percent: float) -> int:
    """1 under 5%, 2 up to 25%, 3 under 50%, 4 up to 75% and 5 above."""
    percent = involved_percent
    return sum((percent >= FLOOR_PERCENT, percent >= 5, percent > 25, percent >= 50, percent > 75))
