"""How a film was taken, where that can look like a change in the lungs."""

import re

from pydicom import Dataset

from chestnode.pipelines.arrays import Labels
from chestnode.pipelines.components import extent
from chestnode.pipelines.findings import View
from chestnode.pipelines.imaging.instances import code, items

INSPIRATION_PERCENT = 12

_VIEWS: dict[View, re.Pattern[str]] = {
    "AP": re.compile(r"(?<![A-Z])(A\.?P|ANTERO-?POSTERIOR)(?![A-Z])"),
    "PA": re.compile(r"(?<![A-Z])(P\.?A|POSTERO-?ANTERIOR)(?![A-Z])"),
}


def view_of(header: Dataset) -> View | None:
    """From the first attribute that names one of the two."""
    coded = [code(item, "CodeMeaning") for item in items(header, "ViewCodeSequence")]
    for words in (code(header, "ViewPosition"), *coded, code(header, "SeriesDescription")):
        named = [view for view, pattern in _VIEWS.items() if pattern.search(words)]
        if len(named) == 1:
            return named[0]
    return None


def lung_height(lungs: Labels, aspect: float) -> float:
    """The lungs' height over their width, which magnification and collimation leave alone.

    `aspect` is the height over the width of the film, before it was squeezed to the canvas.
    """
    rows, columns = extent(lungs > 0, 0), extent(lungs > 0, 1)
    return float(aspect * (rows.stop - rows.start) / (columns.stop - columns.start))


def height_change_percent(prior: float, current: float) -> int:
    """Of their mean, so that swapping the films only changes the sign."""
    return round(200 * (current - prior) / (current + prior))


def is_other_inspiration(height_change_percent: int) -> bool:
    return abs(height_change_percent) >= INSPIRATION_PERCENT
