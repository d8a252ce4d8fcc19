"""Whether a CT was made with intravenous contrast. Headers often name an agent on a plain series, or none at all."""

import numpy as np

from chestnode.pipelines.arrays import LEFT, RIGHT, Floats, Labels
from chestnode.pipelines.components import bounds

ENHANCED_HU = 85
"""Blood is about 45 HU without contrast."""


def blood_hu(hu: Floats, lungs: Labels) -> float:
    """Of the heart and the great vessels: what lies between the lungs, away from the spine and the sternum."""
    box = bounds(lungs > 0)
    levels, rows, _ = lungs[box].shape
    core = np.s_[int(0.35 * levels) : int(0.7 * levels), int(0.2 * rows) : int(0.55 * rows)]
    hu, lungs = hu[box][core], lungs[box][core]
    between = (np.cumsum(lungs == RIGHT, 2) > 0) & (np.cumsum(lungs[..., ::-1] == LEFT, 2)[..., ::-1] > 0)
    soft = hu[between & (lungs == 0) & (hu > -20)]
    return float(np.percentile(soft, 60)) if len(soft) else 0.0


def has_contrast(hu: Floats, lungs: Labels) -> bool:
    return blood_hu(hu, lungs) > ENHANCED_HU
