"""Volumes, densities and scores from label maps. Each total is a sum of rounded parts, so that tables add up."""

from collections.abc import Collection
from typing import Any

import numpy as np

from chestnode.pipelines.arrays import (
    CONSOLIDATION,
    EFFUSION,
    GROUND_GLASS,
    LESIONS,
    LOBES,
    SIDES,
    Floats,
    Labels,
    lobes_of,
)
from chestnode.pipelines.ct.grid import VOXEL_ML
from chestnode.pipelines.ct.score import lobe_score
from chestnode.pipelines.findings import Extent, Involvement, Lesion, Lobe

_OUTSIDE = 0
_INVOLVED = [GROUND_GLASS, CONSOLIDATION]


def measure_extent(hu: Floats, lungs: Labels, lobes: Labels | None, lesions: Labels) -> Extent:
    counts = _Counts(hu, lungs if lobes is None else lobes, lesions)
    parts = {name: [side] if lobes is None else list(lobes_of(name).values()) for name, side in SIDES.items()}
    by_lobe = None if lobes is None else {name: counts.lobe(label) for name, label in LOBES.items()}
    return Extent(
        **dict(counts.involvement([label for labels in parts.values() for label in labels])),
        score=sum(lobe.score for lobe in by_lobe.values()) if by_lobe else None,
        lungs={name: counts.involvement(labels) for name, labels in parts.items()},
        lobes=by_lobe,
        lesions={name: counts.lesion(label) for name, label in LESIONS.items()},
    )


class _Counts:
    def __init__(self, hu: Floats, parts: Labels, lesions: Labels) -> None:
        shape = len(LOBES) + 1, len(LESIONS) + 1
        labelled = (parts | lesions) > 0
        cells = np.ravel_multi_index((parts[labelled], lesions[labelled]), shape)
        self._voxels = np.bincount(cells, minlength=np.prod(shape)).reshape(shape)
        self._hu_sums = np.bincount(cells, hu[labelled], np.prod(shape)).reshape(shape)
        self._ml = np.rint(self._voxels * VOXEL_ML).astype(int)

    def involvement(self, labels: Collection[int]) -> Involvement:
        rows = list(labels)
        return Involvement(
            volume_ml=self._ml[rows].sum(),
            involved_ml=self._ml[rows][:, _INVOLVED].sum(),
            involved_percent=round(100 * self._voxels[rows][:, _INVOLVED].sum() / self._voxels[rows].sum(), 1),
            mean_hu=self._mean_hu(rows),
        )

    def lobe(self, label: int) -> Lobe:
        involvement = self.involvement([label])
        return Lobe(**dict(involvement), score=lobe_score(involvement.involved_percent))

    def lesion(self, label: int) -> Lesion:
        volume_ml, share = self._ml[:, label].sum(), self._voxels[:, label].sum() / self._voxels[_OUTSIDE + 1 :].sum()
        return Lesion(
            volume_ml=volume_ml,
            mean_hu=self._mean_hu(np.s_[:, label]) if volume_ml else None,
            percent=None if label == EFFUSION else round(100 * share, 1),
        )

    def _mean_hu(self, cells: Any) -> int:
        return round(float(self._hu_sums[cells].sum() / self._voxels[cells].sum()))
