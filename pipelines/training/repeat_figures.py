"""How the verdict on change does on copies of a CT. Its margins were chosen from these."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from chestnode.pipelines.arrays import Floats
from chestnode.pipelines.ct.change import OTHER_BREATH_PERCENT, compare, volume_change_percent
from chestnode.pipelines.findings import Extent
from chestnode.pipelines.imaging.stacks import is_thick
from chestnode.pipelines.training.figures import Figure, measure
from chestnode.pipelines.training.rescans import RESCANS, THICK
from chestnode.pipelines.training.scans import Scan

SIZEABLE_PERCENT = 3


@dataclass(frozen=True)
class Repeats:
    patient: str
    is_clear: bool
    is_thick: bool
    original: Extent
    copies: dict[str, Extent]
    half_healed: Extent | None


def _half_healed(scan: Scan) -> Floats:
    """The upper half of the lesions, by volume, becomes aerated lung."""
    below = np.cumsum(scan.lesions.sum((1, 2)))
    healed = ndimage.maximum_filter(scan.lesions & (below > below[-1] / 2)[:, None, None], 3) & (scan.lungs > 0)
    return np.where(healed, np.median(scan.hu[(scan.lungs > 0) & ~scan.lesions]), scan.hu)


def repeat(scan: Scan, measured: Callable[[Floats], Extent]) -> Repeats:
    copies = {name: measured(rescan(scan.hu, scan.lungs > 0)) for name, rescan in RESCANS.items()}
    healed = measured(_half_healed(scan)) if scan.involved_percent >= SIZEABLE_PERCENT else None
    return Repeats(scan.patient, scan.is_clear, is_thick(scan.step_mm), measured(scan.hu), copies, healed)


def repeat_figures(scans: Sequence[Repeats]) -> list[Figure]:
    def unchanged(title: str, names: Sequence[str]) -> Figure:
        calls = [
            (scan.patient, compare(scan.original, copy, thick=scan.is_thick or name == THICK).verdict == "unchanged")
            for scan in scans
            for name, copy in scan.copies.items()
            if name in names and abs(volume_change_percent(scan.original, copy)) <= OTHER_BREATH_PERCENT
        ]
        return measure(f"Copies called unchanged: {title}", calls)

    return [
        measure(
            "Share of those that score 0, where there is a score",
            [(s.patient, s.original.score == 0) for s in scans if s.is_clear and s.original.lobes],
        ),
        unchanged("all", list(RESCANS)),
        *(unchanged(name, [name]) for name in RESCANS),
        measure(
            f"Called improved when half of the lesions are erased, from {SIZEABLE_PERCENT}% involved",
            [
                (s.patient, compare(s.original, s.half_healed, thick=s.is_thick).verdict == "improved")
                for s in scans
                if s.half_healed
            ],
        ),
    ]
