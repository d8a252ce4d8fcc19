"""How a stored image is turned for analysis, and the way back."""

from dataclasses import dataclass, replace
from typing import Any, Self

import contourpy
import numpy as np
from numpy.typing import NDArray

from chestnode.pipelines.arrays import Mask
from chestnode.pipelines.components import bounds
from chestnode.pipelines.findings import Outline

OUTLINE_POINTS = 64


@dataclass(frozen=True)
class Orientation:
    """Transpose first, then reverse."""

    stored_shape: tuple[int, int]
    transposed: bool = False
    rows_reversed: bool = False
    columns_reversed: bool = False
    corner: tuple[int, int] = (0, 0)
    """The row and column at which `stored_shape` starts, where borders were cut off."""

    @property
    def mirrors(self) -> bool:
        return self.transposed ^ self.rows_reversed ^ self.columns_reversed

    def turned(self, quarters: int) -> Self:
        """With the upright image turned further, anticlockwise."""
        if not quarters:
            return self
        once = replace(
            self,
            transposed=not self.transposed,
            rows_reversed=not self.columns_reversed,
            columns_reversed=self.rows_reversed,
        )
        return once.turned(quarters - 1)

    @property
    def aspect(self) -> float:
        """The upright image's height over its width."""
        rows, columns = self.stored_shape
        return columns / rows if self.transposed else rows / columns

    def upright(self, stored: NDArray[Any]) -> NDArray[Any]:
        image = stored.T if self.transposed else stored
        return image[:: -1 if self.rows_reversed else 1, :: -1 if self.columns_reversed else 1]

    def stored(self, upright: NDArray[Any]) -> NDArray[Any]:
        image = upright[:: -1 if self.rows_reversed else 1, :: -1 if self.columns_reversed else 1]
        return image.T if self.transposed else image

    def outline(self, upright: Mask) -> Outline:
        """The longest border of a mask that covers the upright image at any resolution, in stored pixels."""
        mask = self.stored(upright)
        border = max(borders(mask), key=len)[:-1]
        # It starts at the top left, because viewers put a label below and to the right of the first point.
        border = np.roll(border, -int(border.sum(1).argmin()), 0)
        points = border[:: -(-len(border) // OUTLINE_POINTS)] * self.stored_shape[::-1] + self.corner[::-1]
        return [(round(column, 1), round(row, 1)) for column, row in points.tolist()]


def borders(mask: Mask) -> list[NDArray[np.float64]]:
    """The closed rings around a mask, as (x, y) from 0 to 1 across the image."""
    if not mask.any():
        return []
    rows, columns = bounds(mask)
    field = np.pad(mask[rows, columns], 1).astype(float)
    rings = contourpy.contour_generator(z=field, line_type="Separate").lines(0.5)
    return [(np.asarray(ring) + np.array([columns.start, rows.start]) - 0.5) / mask.shape[::-1] for ring in rings]
