"""What the card of ct-lesions measures."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from torch import nn

from chestnode.pipelines.arrays import CONSOLIDATION, GROUND_GLASS, Labels, Mask
from chestnode.pipelines.ct.lesions import segment_lesions
from chestnode.pipelines.ct.lungs import segment_lungs
from chestnode.pipelines.training.figures import Figure, Overlap, dice, measure, pooled_dice
from chestnode.pipelines.training.scans import Scan

BASELINE_HU, DENSE_HU = -650, -300
CLASSES = {"Ground glass": GROUND_GLASS, "Consolidation": CONSOLIDATION}


@dataclass(frozen=True)
class Reading:
    dice: float
    overlap: Overlap
    classes: dict[int, Overlap]
    percent: float
    error_points: float


@dataclass(frozen=True)
class Readings:
    scan: Scan
    percent: float
    has_classes: bool
    model: Reading
    """Inside the reference lungs, like the baseline."""
    threshold: Reading
    pipeline: Reading
    """Inside the lungs that ct-lungs finds."""


def _reading(scan: Scan, lesions: Labels, lung: Mask) -> Reading:
    percent = float(100 * np.count_nonzero(lesions) / max(lung.sum(), 1))
    return Reading(
        dice(lesions > 0, scan.lesions),
        Overlap.of(lesions > 0, scan.lesions),
        {label: Overlap.of(lesions == label, scan.classes == label) for label in CLASSES.values()},
        percent,
        abs(percent - scan.involved_percent),
    )


def read(scan: Scan, lung_network: nn.Module, network: nn.Module) -> Readings:
    lung, found_lungs = scan.lungs > 0, segment_lungs(lung_network, scan.hu)
    return Readings(
        scan,
        scan.involved_percent,
        bool(scan.classes.any()),
        model=_reading(scan, segment_lesions(network, scan.hu, scan.lungs), lung),
        threshold=_reading(scan, np.digitize(scan.hu, (BASELINE_HU, DENSE_HU)).astype(np.uint8) * lung, lung),
        pipeline=_reading(scan, segment_lesions(network, scan.hu, found_lungs), found_lungs > 0),
    )


def lesion_figures(outcomes: Sequence[Readings]) -> list[Figure]:
    def row(name: str, quantity: str, among: Sequence[Readings], *, end_to_end: bool = False) -> Figure:
        return measure(
            name,
            [(o.scan.patient, getattr(o.pipeline if end_to_end else o.model, quantity)) for o in among],
            baseline=[(o.scan.patient, getattr(o.threshold, quantity)) for o in among],
            lower_is_better=quantity != "dice",
        )

    def pooled(name: str, among: Sequence[Readings], *labels: int) -> Figure:
        def overlaps(reading: Reading) -> list[int]:
            return [n for label in labels for n in reading.classes[label]] or list(reading.overlap)

        model = [(o.scan.patient, *overlaps(o.model)) for o in among]
        return measure(name, model, pooled_dice, baseline=[(o.scan.patient, *overlaps(o.threshold)) for o in among])

    volumes = [o for o in outcomes if not o.scan.is_slice]
    outlined, clear = [o for o in volumes if o.scan.lesions_by], [o for o in volumes if o.scan.is_clear]
    classed = [o for o in outlined if o.has_classes]
    pictures = [o for o in outcomes if o.scan.is_picture]
    sources = sorted({o.scan.source for o in outlined})
    return [
        row("Dice, end to end", "dice", outlined, end_to_end=True),
        row("Error of percent involved, end to end", "error_points", outlined, end_to_end=True),
        row("Dice", "dice", outlined),
        pooled("Dice, pooled over all voxels", outlined),
        row("Error of percent involved, points", "error_points", outlined),
        *(row(f"Dice: {source}", "dice", [o for o in outlined if o.scan.source == source]) for source in sources),
        pooled("Dice, pooled: single slices of medseg-1", pictures),
        replace(pooled("Mean of both classes: Dice, pooled over volumes", classed, *CLASSES.values()), decides=True),
        *(pooled(f"{name}: Dice, pooled over volumes", classed, label) for name, label in CLASSES.items()),
        *(pooled(f"{name}: Dice, pooled over single slices", pictures, label) for name, label in CLASSES.items()),
        row("Percent involved in volumes without pneumonia, end to end", "percent", clear, end_to_end=True),
        measure("Share of those that read under 1%", [(o.scan.patient, o.pipeline.percent < 1) for o in clear]),
    ]
