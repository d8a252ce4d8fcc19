"""Names for the arrays that pass between stages."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Mask = NDArray[np.bool_]
Labels = NDArray[np.uint8]

RIGHT, LEFT = 1, 2
"""The patient's sides in a lung label map. 0 is background."""

SIDES = {"right": RIGHT, "left": LEFT}
LEVELS = ("upper", "middle", "lower")
ZONES = tuple(f"{side}_{level}" for side in SIDES for level in LEVELS)

LOBES = {"right_upper": 1, "right_middle": 2, "right_lower": 3, "left_upper": 4, "left_lower": 5}
"""The labels of a lobe map."""

GROUND_GLASS, CONSOLIDATION, EFFUSION = 1, 2, 3
"""The labels of a lesion map."""
LESIONS = {"ground_glass": GROUND_GLASS, "consolidation": CONSOLIDATION, "effusion": EFFUSION}


def involved(lesions: Labels) -> Mask:
    return np.asarray((lesions == GROUND_GLASS) | (lesions == CONSOLIDATION))


def sides_swapped(lungs: Labels) -> bool:
    """Whether the right lung is not on the left of an upright image or volume. Both lungs must be there."""
    right, left = (np.nonzero(lungs == side)[-1].mean() for side in (RIGHT, LEFT))
    return bool(right >= left)


def lobes_of(side: str) -> dict[str, int]:
    return {name: label for name, label in LOBES.items() if name.startswith(side)}
