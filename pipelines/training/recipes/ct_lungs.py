"""Both lungs in a CT."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from monai.losses import DiceCELoss
from scipy import ndimage
from torch import Tensor, nn

from chestnode.pipelines.arrays import LEFT, RIGHT, SIDES, Mask
from chestnode.pipelines.components import main_parts
from chestnode.pipelines.ct.grid import CONTEXT, in_context, scaled
from chestnode.pipelines.ct.lungs import SMALLEST_PART, segment_lungs
from chestnode.pipelines.imaging.volume import AIR_HU
from chestnode.pipelines.networks.catalogue import ARCHITECTURES
from chestnode.pipelines.training import augment, credits
from chestnode.pipelines.training.figures import Figure, dice, measure
from chestnode.pipelines.training.loop import DEVICE, Run, fast_precision, optimise
from chestnode.pipelines.training.recipe import Description, Recipe, draw
from chestnode.pipelines.training.scans import Scan, read_scans

BATCH = 12
PATCH = 160


@dataclass(frozen=True)
class Overlap:
    scan: Scan
    both: float
    sides: float
    air_threshold: float
    volume_error_percent: float


def _air_in_body(scan: Scan) -> Mask:
    body = np.stack([~main_parts(np.pad(plane < -450, 1, constant_values=True))[1:-1, 1:-1] for plane in scan.hu])
    return main_parts(body & (scan.hu < -450), SMALLEST_PART)


class CtLungs(Recipe[Scan, Overlap]):
    name = "ct-lungs"
    steps = 2500
    description = Description(
        purpose="Labels the right and the left lung in a CT, lesions included.",
        method="A MONAI 2D U-Net that sees an axial slice and those 3 and 12 mm above and below it, at 2 x 2 x 3 mm. "
        "Most training volumes have masks made by a rule, and one by a model. They are warped, thickened and given "
        "synthetic consolidation. The baseline is air under -450 HU inside the body. Figures are on masks made by "
        "people unless they say otherwise.",
        data=credits.SCANS + credits.SCAN_LUNGS,
        limits=(
            "Few whole volumes have masks by people, so their intervals say little.",
            "A collapsed lobe, a large tumour or dense consolidation at the chest wall may be left out of the lung, "
            "which makes both the volume and the percent involved too small.",
            "No training scan is of a child, or shows a pneumothorax or a pneumonectomy.",
        ),
    )

    def cases(self) -> list[Scan]:
        # The rule that made the tumour scan's mask left the tumour out, which must not be learnt.
        return [s for s in read_scans(self.data) if (s.lungs_by or s.finding == "no-lung") and s.finding != "tumour"]

    def stratum(self, case: Scan) -> str:
        return case.source

    def fit(self, train: Sequence[Scan], val: Sequence[Scan], run: Run) -> nn.Module:
        network = ARCHITECTURES[self.name]()
        volumes = [scan for scan in train if not scan.slice_pixel_mm]
        groups = [
            ([scan for scan in volumes if scan.lungs_by == "people"], 0.3),
            ([scan for scan in volumes if scan.lungs_by != "people"], 0.45),
            ([scan.thickened for scan in volumes], 0.15),
            ([scan for scan in train if scan.slice_pixel_mm], 0.1),
        ]
        criterion = DiceCELoss(softmax=True, include_background=False, batch=True)

        def sample(scan: Scan, generator: np.random.Generator) -> Tensor:
            level = int(generator.integers(len(scan.hu)))
            context = in_context(level, len(scan.hu))
            hu, lungs = torch.from_numpy(scan.hu[context]), torch.from_numpy(scan.lungs[context])
            if generator.random() < 0.25:
                rim = torch.from_numpy(ndimage.maximum_filter(scan.lungs[context] > 0, (1, 3, 3)))
                hu = augment.clouded(hu[None], rim, torch.tensor(generator.uniform(-150, 50)), 1)[0]
            sides = torch.stack([lungs[len(context) // 2] == side for side in (RIGHT, LEFT)])
            return augment.centred(torch.cat([hu - AIR_HU, sides]), 224)

        def loss(generator: np.random.Generator) -> Tensor:
            batch = torch.stack([sample(scan, generator) for scan in draw(generator, groups, BATCH)])
            batch = augment.warped(batch.to(DEVICE), PATCH, degrees=20, zoom=(0.6, 0.9), shift=0.15)
            above_air, sides = batch.split([len(CONTEXT), 2], 1)
            images = scaled(augment.rescanned(above_air + AIR_HU))
            with fast_precision():
                logits = network(images.contiguous(memory_format=torch.channels_last))
            target = torch.cat([1 - sides.sum(1, keepdim=True), sides], 1)
            value: Tensor = criterion(logits.float().contiguous(), target)
            return value

        optimise(network, loss, run, 4e-3)
        return network

    def observe(self, network: nn.Module, case: Scan) -> Overlap:
        found, true = segment_lungs(network, case.hu), case.lungs
        return Overlap(
            case,
            both=dice(found > 0, true > 0),
            sides=sum(dice(found == side, true == side) for side in SIDES.values()) / 2,
            air_threshold=dice(_air_in_body(case), true > 0),
            volume_error_percent=float(100 * abs((found > 0).sum() / (true > 0).sum().clip(1) - 1)),
        )

    def figures(self, outcomes: Sequence[Overlap]) -> list[Figure]:
        def row(name: str, among: Sequence[Overlap]) -> Figure:
            baseline = [(o.scan.patient, o.air_threshold) for o in among]
            return measure(f"Dice, {name}", [(o.scan.patient, o.both) for o in among], baseline=baseline)

        by_people = [o for o in outcomes if o.scan.lungs_by == "people"]
        volumes = [o for o in by_people if not o.scan.slice_pixel_mm]
        return [
            row("volumes", volumes),
            row("single slices", [o for o in by_people if o.scan.slice_pixel_mm]),
            measure("Dice per side, volumes and slices", [(o.scan.patient, o.sides) for o in by_people]),
            measure("Error of lung volume, %", [(o.scan.patient, o.volume_error_percent) for o in volumes]),
            row("volumes with masks by rule", [o for o in outcomes if o.scan.lungs_by == "rule"]),
        ]
