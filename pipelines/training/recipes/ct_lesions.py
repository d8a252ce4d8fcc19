"""Ground glass and consolidation in a CT."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from monai.losses import DiceCELoss
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from chestnode.pipelines.arrays import Mask
from chestnode.pipelines.ct.grid import CONTEXT, in_context, scaled
from chestnode.pipelines.ct.lesions import segment_lesions
from chestnode.pipelines.ct.lungs import segment_lungs
from chestnode.pipelines.imaging.volume import AIR_HU
from chestnode.pipelines.networks.catalogue import ARCHITECTURES
from chestnode.pipelines.training import augment, credits
from chestnode.pipelines.training.figures import Figure, dice, measure, weighted_mean
from chestnode.pipelines.training.loop import DEVICE, Run, fast_precision, optimise
from chestnode.pipelines.training.recipe import Description, Recipe, draw
from chestnode.pipelines.training.scans import Scan, read_scans

BATCH = 24
PATCH = 64
REACH = 48
"""Half the side of the square from which a patch is warped."""
BASELINE_HU = -650


@dataclass(frozen=True)
class Reading:
    dice: float
    voxels: int
    """Found and true together: the scan's weight in a pooled Dice."""
    percent: float
    error_points: float


@dataclass(frozen=True)
class Readings:
    scan: Scan
    model: Reading
    """Inside the reference lungs, like the baseline."""
    threshold: Reading
    pipeline: Reading
    """Inside the lungs that ct-lungs finds."""


def _reading(scan: Scan, lesions: Mask, lung: Mask) -> Reading:
    percent = float(100 * lesions.sum() / max(lung.sum(), 1))
    true_percent = float(100 * scan.lesions.sum() / np.count_nonzero(scan.lungs))
    return Reading(
        dice(lesions, scan.lesions), int(lesions.sum() + scan.lesions.sum()), percent, abs(percent - true_percent)
    )


def _surface(lung: Mask) -> NDArray[np.intp]:
    """The top and the bottom of the lungs, where thick slices mislead."""
    return np.argwhere(lung[1:] != lung[:-1])


class CtLesions(Recipe[Scan, Readings]):
    name = "ct-lesions"
    steps = 2500
    description = Description(
        purpose="Marks ground glass and consolidation inside the lungs, as one class.",
        method="A MONAI 2D U-Net that sees the same five slices as ct-lungs, and the lung mask. Scans from before the "
        "pandemic are trained on as having no such lesion, although nobody outlined them. All are also thickened to "
        "8 mm and given synthetic consolidation. The baseline marks everything over -650 HU. Model and baseline both "
        "get the reference lungs; the rows named end to end use ct-lungs instead, which has seen the training split's "
        "patients. Dice is the mean over scans, unless it is pooled.",
        data=credits.SCANS,
        limits=(
            "Every outlined scan is of COVID-19, and their HU were rebuilt from 8-bit copies.",
            "Tumours, fibrosis, atelectasis and effusion were not taught. They may or may not be counted.",
            "Lesions under about 5 mm, tree-in-bud nodules and faint ground glass are mostly missed.",
            "On slices over 5 mm thick, a blurred diaphragm or rib can be marked. So can dependent density.",
        ),
    )

    def cases(self) -> list[Scan]:
        volumes = [scan for scan in read_scans(self.data) if not scan.slice_pixel_mm and scan.lungs_by]
        return [scan for scan in volumes if scan.lesions_by or scan.finding in ("normal", "non-covid")]

    def stratum(self, case: Scan) -> str:
        return case.source if case.lesions_by else "clear"

    def fit(self, train: Sequence[Scan], val: Sequence[Scan], run: Run) -> nn.Module:
        network = ARCHITECTURES[self.name]()
        thick = [scan.thickened for scan in train]
        groups = [
            ([(scan, np.argwhere(scan.lesions)) for scan in train if scan.lesions.sum() > 500], 0.4),
            ([(scan, np.argwhere(scan.lungs)) for scan in train if scan.lesions_by], 0.2),
            ([(scan, np.argwhere(scan.lungs)) for scan in train if not scan.lesions_by], 0.17),
            ([(scan, np.argwhere(scan.lesions)) for scan in thick if scan.lesions.sum() > 500], 0.08),
            ([(scan, _surface(scan.lungs > 0)) for scan in thick], 0.15),
        ]
        criterion = DiceCELoss(sigmoid=True, batch=True)

        def sample(scan: Scan, centre: Sequence[int]) -> Tensor:
            index, row, column = centre
            above_air = scan.hu[in_context(index, len(scan.hu))] - AIR_HU
            layers = np.concatenate([above_air, [scan.lungs[index] > 0, scan.lesions[index]]])
            padded = np.pad(layers, ((0, 0), (REACH, REACH), (REACH, REACH)))
            return torch.from_numpy(padded[:, row : row + 2 * REACH, column : column + 2 * REACH])

        def loss(generator: np.random.Generator) -> Tensor:
            drawn = draw(generator, groups, BATCH)
            batch = torch.stack([sample(scan, voxels[generator.integers(len(voxels))]) for scan, voxels in drawn])
            batch = augment.warped(augment.mirrored(batch.to(DEVICE)), PATCH, degrees=25, zoom=(0.52, 0.8), shift=0.25)
            above_air, lung, lesions = batch.split([len(CONTEXT), 1, 1], 1)
            above_air = torch.where(augment.chance(batch, 0.5), above_air.flip(1), above_air)
            # The outlined lesions are mostly ground glass, so dense ones are added.
            airless = augment.uniform(batch, -150, 60) - AIR_HU
            denser = augment.clouded(above_air, lung * (above_air < 700), airless, 0.2, cells=3)
            middle = len(CONTEXT) // 2
            added = F.avg_pool2d((denser - above_air)[:, [middle]], 3, 1, 1) > 180
            lesions, above_air = torch.maximum(lesions, added * lung), denser
            # Shallow breathing makes all of the lung denser, which is not disease.
            haze = augment.uniform(batch, -0.04, 0.1) * lung * (-AIR_HU - above_air).clamp(min=0)
            # The lungs that ct-lungs finds may be a little wider than these.
            lung = torch.where(augment.chance(batch, 0.3), F.max_pool2d(lung, 3, 1, 1), lung).round()
            images = torch.cat([scaled(augment.rescanned(above_air + haze + AIR_HU)), lung], 1)
            with fast_precision():
                logits = network(images.contiguous(memory_format=torch.channels_last))
            value: Tensor = criterion(logits.float(), lesions)
            return value

        optimise(network, loss, run, 3e-3)
        return network

    def observe(self, network: nn.Module, case: Scan) -> Readings:
        lung, found_lungs = case.lungs > 0, segment_lungs(self.earlier_stage("ct-lungs"), case.hu)
        return Readings(
            case,
            model=_reading(case, segment_lesions(network, case.hu, case.lungs), lung),
            threshold=_reading(case, lung & (case.hu > BASELINE_HU), lung),
            pipeline=_reading(case, segment_lesions(network, case.hu, found_lungs), found_lungs > 0),
        )

    def figures(self, outcomes: Sequence[Readings]) -> list[Figure]:
        def row(name: str, quantity: str, among: Sequence[Readings], *, end_to_end: bool = False) -> Figure:
            return measure(
                name,
                [(o.scan.patient, getattr(o.pipeline if end_to_end else o.model, quantity)) for o in among],
                baseline=[(o.scan.patient, getattr(o.threshold, quantity)) for o in among],
                lower_is_better=quantity != "dice",
            )

        outlined = [o for o in outcomes if o.scan.lesions_by]
        clear = [o for o in outcomes if not o.scan.lesions_by]
        sources = sorted({o.scan.source for o in outlined})
        return [
            row("Dice", "dice", outlined),
            measure(
                "Dice, pooled over all voxels",
                [(o.scan.patient, o.model.dice, o.model.voxels) for o in outlined],
                weighted_mean,
                baseline=[(o.scan.patient, o.threshold.dice, o.threshold.voxels) for o in outlined],
            ),
            row("Error of percent involved, points", "error_points", outlined),
            row("Dice, end to end", "dice", outlined, end_to_end=True),
            row("Error of percent involved, end to end", "error_points", outlined, end_to_end=True),
            row("Percent involved in scans without pneumonia, end to end", "percent", clear, end_to_end=True),
            *(row(f"Dice: {source}", "dice", [o for o in outlined if o.scan.source == source]) for source in sources),
        ]
