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
