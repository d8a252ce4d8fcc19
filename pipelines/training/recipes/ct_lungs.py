"""Both lungs in a CT."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from monai.losses import DiceLoss
from scipy import ndimage
from torch import Tensor, nn

from chestnode.pipelines.arrays import CONSOLIDATION, LEFT, RIGHT, SIDES, Mask
from chestnode.pipelines.components import main_parts
from chestnode.pipelines.ct.grid import CONTEXT, VOXEL_ML, in_context, scaled
from chestnode.pipelines.ct.lungs import SMALLEST_PART, segment_lungs
from chestnode.pipelines.imaging.volume import AIR_HU
from chestnode.pipelines.training import augment, credits, painting
from chestnode.pipelines.training.figures import Figure, Point, Scatter, dice, measure
from chestnode.pipelines.training.loop import DEVICE, Run, fast_precision, optimise
from chestnode.pipelines.training.recipe import Description, Marks, Recipe, draw
from chestnode.pipelines.training.scans import Scan, read_scans

BATCH = 12
PATCH = 160
AIR_BELOW_HU = -450
NEAR = (1, 11, 11)
"""Within 1 cm, in the slice."""


@dataclass(frozen=True)
class Outline:
    scan: Scan
    both: float
    sides: float
    air_threshold: float
    volume_error_percent: float
    wall_consolidation: tuple[int, int, int]
    """Voxels of it in the model's lungs, in the baseline's, and in all."""
    stray_gas_ml: tuple[float, float]


def _air_in_body(scan: Scan) -> Mask:
    air = scan.hu < AIR_BELOW_HU
    body = np.stack([~main_parts(np.pad(plane, 1, constant_values=True))[1:-1, 1:-1] for plane in air])
    return main_parts(body & air, SMALLEST_PART)


class CtLungs(Recipe[Scan, Outline]):
    name = "ct-lungs"
    steps = 2500
    needs = "CTs with a mask under `lungs` or `lobes`"
    description = Description(
        purpose="Labels the right and the left lung in a CT, with their lesions and without effusion.",
        method="A MONAI 2D U-Net that sees an axial slice and those 3 and 12 mm above and below it, at 2 x 2 x 3 mm. "
        "Most training volumes have masks made by a rule, and one by a model. They are warped, thickened, rescanned "
        "and given synthetic consolidation and effusion. Validation patients are trained on too. The baseline is air "
        "under -450 HU inside the body. Figures are on masks made by people unless they say otherwise.",
        data=credits.SCANS + credits.SCAN_PICTURES + credits.SCAN_LUNGS,
        limits=(
            "Few whole volumes have masks by people, so their intervals say little.",
            "A collapsed lobe or a large tumour may be left out of the lung, which makes both the volume and the "
            "percent involved too small.",
            "Beside extensive consolidation, the outline can stray into the chest wall or the diaphragm.",
            "No training scan is of a child, or shows a pneumothorax or a pneumonectomy.",
        ),
    )

    def cases(self) -> list[Scan]:
        if self.at_site:
            return [scan for scan in read_scans(self.data) if scan.lungs_by == "people"]
        # The rule that made the tumour scan's mask left the tumour out, which must not be learnt.
        return [s for s in read_scans(self.data) if (s.lungs_by or s.finding == "no-lung") and s.finding != "tumour"]

    def fit(self, train: Sequence[Scan], val: Sequence[Scan], run: Run) -> nn.Module:
        network = self.starting(run, nn.Module)
        scans = [*train, *val]
        volumes = [scan for scan in scans if not scan.is_slice]
        groups = [
            ([scan for scan in volumes if scan.lungs_by == "people"], 0.28),
            ([scan for scan in volumes if scan.lungs_by != "people"], 0.38),
            ([scan.thickened for scan in volumes], 0.12),
            ([scan for scan in scans if scan.is_slice and not scan.is_picture], 0.12),
            ([scan for scan in scans if scan.is_picture], 0.08),
        ]
        overlap = DiceLoss(include_background=False, batch=True)

        def sample(scan: Scan, generator: np.random.Generator) -> Tensor:
            context, middle = in_context(int(generator.integers(len(scan.hu))), len(scan.hu)), len(CONTEXT) // 2
            hu, lungs = scan.hu[context], scan.lungs[context]
            if not scan.is_picture and generator.random() < 0.25:
                hu = painting.consolidated(hu, lungs, generator)
            if not scan.is_picture and generator.random() < 0.1:
                hu, fluid = painting.flooded(hu, lungs, generator)
                lungs = lungs * ~fluid
            if generator.random() < 0.06:
                hu = hu[[middle] * len(hu)]
            target = [*(lungs[middle] == side for side in (RIGHT, LEFT)), scan.lesions[context[middle]]]
            return augment.centred(torch.from_numpy(np.concatenate([hu - AIR_HU, np.stack(target)])), 224)

        def loss(generator: np.random.Generator) -> Tensor:
            batch = torch.stack([sample(scan, generator) for scan in draw(generator, groups, BATCH)])
            batch = augment.warped(batch.to(DEVICE), PATCH, degrees=20, zoom=(0.6, 0.9), shift=0.15)
            above_air, labels, diseased = batch.split([len(CONTEXT), 2, 1], 1)
            images = scaled(augment.rescanned(above_air + AIR_HU))
            with fast_precision():
                logits = network(images.contiguous(memory_format=torch.channels_last))
            target = torch.cat([1 - labels.sum(1, keepdim=True), labels], 1)
            logs = logits.float().contiguous().log_softmax(1)
            # Dense lung is little of the whole, and most of what the percent involved depends on.
            value: Tensor = overlap(logs.exp(), target) - ((logs * target).sum(1) * (1 + 2 * diseased[:, 0])).mean()
            return value

        optimise(network, loss, run, 4e-3)
        return network

    def observe(self, network: nn.Module, case: Scan) -> Outline:
        found, true = segment_lungs(network, case.hu), case.lungs
        air = _air_in_body(case)
        at_wall = (case.classes == CONSOLIDATION) & (true > 0) & ~ndimage.minimum_filter(true > 0, NEAR)
        other_gas = (case.hu < -800) & ~ndimage.maximum_filter(true > 0, (3, 7, 7))
        in_model, in_air = (int((at_wall & mask).sum()) for mask in (found > 0, air))
        stray, stray_air = (float((other_gas & mask).sum() * VOXEL_ML) for mask in (found > 0, air))
        return Outline(
            case,
            both=dice(found > 0, true > 0),
            sides=sum(dice(found == side, true == side) for side in SIDES.values()) / 2,
            air_threshold=dice(air, true > 0),
            volume_error_percent=float(100 * abs((found > 0).sum() / (true > 0).sum().clip(1) - 1)),
            wall_consolidation=(in_model, in_air, int(at_wall.sum())),
            stray_gas_ml=(stray, stray_air),
        )

    def figures(self, outcomes: Sequence[Outline]) -> list[Figure]:
        def row(name: str, among: Sequence[Outline]) -> Figure:
            baseline = [(o.scan.patient, o.air_threshold) for o in among]
            return measure(f"Dice, {name}", [(o.scan.patient, o.both) for o in among], baseline=baseline)

        by_people = [o for o in outcomes if o.scan.lungs_by == "people"]
        volumes = [o for o in by_people if not o.scan.is_slice]
        pictures = [o for o in outcomes if o.scan.is_picture]
        at_wall = [o for o in outcomes if o.wall_consolidation[2]]
        return [
            row("volumes", volumes),
            row("single slices", [o for o in by_people if o.scan.is_slice]),
            measure("Dice per side, volumes and slices", [(o.scan.patient, o.sides) for o in by_people]),
            measure("Error of lung volume, %", [(o.scan.patient, o.volume_error_percent) for o in volumes]),
            row("volumes with masks by rule", [o for o in outcomes if o.scan.lungs_by == "rule"]),
            row("slices of severe pneumonia, with masks by a model", pictures),
            measure(
                "Share of consolidation within 1 cm of the pleura that is in the lung",
                [(o.scan.patient, o.wall_consolidation[0], o.wall_consolidation[2]) for o in at_wall],
                lambda rows: float(rows[:, 0].sum() / rows[:, 1].sum()),
                baseline=[(o.scan.patient, *o.wall_consolidation[1:]) for o in at_wall],
            ),
            measure(
                "Gas of trachea and bowel taken for lung, ml",
                [(o.scan.patient, o.stray_gas_ml[0]) for o in volumes],
                baseline=[(o.scan.patient, o.stray_gas_ml[1]) for o in volumes],
                lower_is_better=True,
            ),
        ]

    def scatters(self, outcomes: Sequence[Outline]) -> list[Scatter]:
        return [Scatter("Lungs", "overlap", [Point(o.scan, o.both) for o in outcomes if o.scan.lungs_by == "people"])]

    def marks(self, network: nn.Module, case: Scan) -> Marks:
        return Marks(segment_lungs(network, case.hu), case.lungs)
