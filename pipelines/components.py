"""Connected parts of masks, in two or three dimensions."""

import cc3d
import numpy as np
from scipy import ndimage

from chestnode.pipelines.arrays import Mask


def main_parts(mask: Mask, share_of_largest: float = 1.0) -> Mask:
    """The parts of a mask that are at least this share of the size of its largest part."""
    parts = cc3d.connected_components(mask, connectivity=4 if mask.ndim == 2 else 6)
    sizes = np.bincount(parts.ravel())
    sizes[0] = 0
    kept: Mask = ((sizes > 0) & (sizes >= share_of_largest * sizes.max()))[parts]
    return kept


def seeded(mask: Mask, seeds: Mask, *, by_slice: bool = False) -> Mask:
    """The parts of a volume's mask that hold a seed."""
    neighbours = ndimage.generate_binary_structure(3, 1)
    neighbours[::2] &= not by_slice
    parts, count = ndimage.label(mask, neighbours)
    kept: Mask = (np.bincount(parts[mask & seeds], minlength=count + 1) > 0)[parts]
    return kept


def extent(mask: Mask, axis: int) -> slice:
    """From the first to the last index along an axis at which a mask, which must not be empty, is set."""
    (present,) = np.nonzero(mask.any(tuple(other for other in range(mask.ndim) if other != axis)))
    return slice(int(present[0]), int(present[-1]) + 1)


def bounds(mask: Mask) -> tuple[slice, ...]:
    """The smallest box around a mask, which must not be empty."""
    return tuple(extent(mask, axis) for axis in range(mask.ndim))


def widened(span: slice, margin: int, length: int) -> slice:
    """With a margin at both ends, as far as an axis of this length allows."""
    return slice(max(span.start - margin, 0), min(span.stop + margin, length))
