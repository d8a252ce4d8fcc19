"""Pleural fluid behind the lungs of a CT."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from monai.losses import DiceCELoss
from torch import Tensor, nn
from torch.nn import functional as F

from chestnode.pipelines.arrays import EFFUSION, Mask
from chestnode.pipelines.ct.effusion import fluid_in_slices, segment_effusion, soft_tissue
from chestnode.pipelines.ct.grid import CONTEXT, VOXEL_ML, in_context
from chestnode.pipelines.imaging.volume import AIR_HU
from chestnode.pipelines.training import augment, credits, painting
from chestnode.pipelines.training.figures import Figure, Overlap, Point, Scatter, measure, pooled_dice
from chestnode.pipelines.training.loop import DEVICE, Run, fast_precision, optimise
from chestnode.pipelines.training.recipe import Description, Marks, Recipe, draw
from chestnode.pipelines.training.recipes.ct_lungs import CtLungs
from chestnode.pipelines.training.scans import Scan, read_scans

BATCH = 16
PATCH = 64
REACH = 44


@dataclass(frozen=True)
class Fluid:
    scan: Scan
    model: Overlap
    pipeline: Overlap
    band: Overlap
    volume_ml: float
    true_ml: float


def _band_behind(lung: Mask) -> Mask:
    """The centimetre behind the lungs."""
    return np.asarray(np.roll(lung, 5, 1) & (np.cumsum(lung[:, ::-1], 1)[:, ::-1] == 0))


def _patch(scan: Scan, generator: np.random.Generator) -> Tensor:
    """Around the back of one lung: the slices, the lung and the fluid."""
    level = int(generator.choice(np.flatnonzero(scan.lungs.any((1, 2)))))
    context, middle = in_context(level, len(scan.hu)), len(CONTEXT) // 2
    places = np.argwhere(scan.lungs[level])
    row, column = places[generator.integers(len(places), size=6)].max(0)[0], generator.choice(places[:, 1])
    hu, lungs, fluid = scan.hu[context], scan.lungs[context], scan.classes[context] == EFFUSION
    if not scan.is_picture:
        if generator.random() < 0.3:
            hu = painting.consolidated(hu, lungs, generator)
        if generator.random() < 0.4 and not fluid.any():
            hu, fluid = painting.flooded(hu, lungs, generator)
        if generator.random() < 0.3:
            hu = painting.as_picture(hu, (lungs > 0) & ~fluid, generator)
    layers = np.concatenate([hu - AIR_HU, [(lungs[middle] > 0) & ~fluid[middle], fluid[middle]]])
    return augment.around(layers, int(row), int(column), REACH)


class CtEffusion(Recipe[Scan, Fluid]):
    name = "ct-effusion"
    steps = 2000
    follows = CtLungs
    needs = "CTs with a mask under `lesions` that tells the classes apart, some of them with effusion"
    description = Description(
        purpose="Marks pleural effusion behind the lungs.",
        method="A small MONAI 2D U-Net that sees the same five slices as ct-lungs in a soft-tissue window, and the "
        "lung mask. It learns from outlined effusions, and from synthetic ones in scans that have none outlined. "
        "Validation patients are trained on too. All outlined effusions are in one group of slices whose patients "
        "cannot be told apart, so the test split has none. The stored weights learnt from that group. The fold that "
        "measures it learnt from synthetic effusions alone. The baseline marks the centimetre behind the "
        "reference lungs, whose border gives the effusion's away. On single slices the 30 ml floor cannot apply.",
        data=credits.SCANS + credits.SCAN_PICTURES + credits.SCAN_LUNGS,
        limits=(
            "It is measured on 25 single slices, mostly of thin effusions, in 8-bit pictures that are cropped to the "
            "lungs, and its design was chosen on them. No volume with an outlined effusion exists, so its millilitres "
            "are not validated.",
            "Collections under 30 ml or 6 mm are not counted, so 0 ml does not rule out an effusion.",
            "Fluid on slices below the lung is not counted, so a large effusion reads too small.",
            "Airless lung or a tumour that ct-lungs leaves out may be counted as fluid.",
            "Fluid that is loculated, in a fissure, or in front of the lung in a prone patient was not taught.",
        ),
    )

    def cases(self) -> list[Scan]:
        if self.at_site:
            return self._classed
        return [scan for scan in CtLungs(self.data, self.registry).cases() if scan.lungs_by]

    @cached_property
    def _classed(self) -> list[Scan]:
        """A mask without classes says nothing of effusion."""
        return [s for s in read_scans(self.data) if s.lesions_by == "people" and replace(s).classes.any()]

    def fit(self, train: Sequence[Scan], val: Sequence[Scan], run: Run) -> nn.Module:
        network, scans = self.starting(run, nn.Module), [*train, *val]
        volumes = [scan for scan in scans if not scan.is_slice]
        groups = [
            (volumes, 0.5),
            ([scan.thickened for scan in volumes], 0.1),
            ([scan for scan in scans if scan.is_slice and not scan.is_picture], 0.25),
            ([scan for scan in scans if scan.is_picture], 0.07),
            ([scan for scan in scans if scan.is_picture and (scan.classes == EFFUSION).any()], 0.08),
        ]
        criterion = DiceCELoss(sigmoid=True, batch=True)

        def loss(generator: np.random.Generator) -> Tensor:
            batch = torch.stack([_patch(scan, generator) for scan in draw(generator, groups, BATCH)])
            batch = augment.warped(augment.mirrored(batch.to(DEVICE)), PATCH, degrees=12, zoom=(0.6, 0.85), shift=0.15)
            above_air, lung, fluid = batch.split([len(CONTEXT), 1, 1], 1)
            lung = torch.where(augment.chance(batch, 0.3), F.max_pool2d(lung, 3, 1, 1), lung).round()
            images = torch.cat([soft_tissue(augment.rescanned(above_air + AIR_HU)), lung], 1)
            with fast_precision():
                logits = network(images.contiguous(memory_format=torch.channels_last))
            value: Tensor = criterion(logits.float(), fluid)
            return value

        optimise(network, loss, run, 4e-3)
        return network

    def _fluid(self, network: nn.Module, case: Scan) -> Mask:
        lungs = self.scan_lungs(case.hu)
        return (fluid_in_slices if case.is_slice else segment_effusion)(network, case.hu, lungs)

    def observe(self, network: nn.Module, case: Scan) -> Fluid:
        true, found = case.classes == EFFUSION, self._fluid(network, case)
        return Fluid(
            case,
            model=Overlap.of(fluid_in_slices(network, case.hu, case.lungs) if case.is_slice else found, true),
            pipeline=Overlap.of(found, true),
            band=Overlap.of(_band_behind(case.lungs > 0), true),
            volume_ml=float(found.sum() * VOXEL_ML),
            true_ml=float(true.sum() * VOXEL_ML),
        )

    def figures(self, outcomes: Sequence[Fluid]) -> list[Figure]:
        pictures = [o for o in outcomes if o.scan.is_picture or self.at_site]
        band = [(o.scan.patient, *o.band) for o in pictures]
        volumes = [o for o in outcomes if not (o.scan.is_slice or o.true_ml)]
        return [
            measure(
                "Dice, pooled over slices with and without effusion, end to end",
                [(o.scan.patient, *o.pipeline) for o in pictures],
                pooled_dice,
                baseline=band,
            ),
            measure(
                "The same behind the reference lungs",
                [(o.scan.patient, *o.model) for o in pictures],
                pooled_dice,
                baseline=band,
            ),
            measure(
                "Volumes with none outlined: share that read 0 ml", [(o.scan.patient, not o.volume_ml) for o in volumes]
            ),
            measure("Volumes with none outlined: mean ml", [(o.scan.patient, o.volume_ml) for o in volumes]),
        ]

    def scatters(self, outcomes: Sequence[Fluid]) -> list[Scatter]:
        wet = [o for o in outcomes if o.true_ml]
        volumes = [Point(o.scan, o.volume_ml, o.true_ml) for o in outcomes if not o.scan.is_slice]
        overlaps = [Point(o.scan, o.pipeline.dice) for o in wet]
        return [Scatter("Effusion", "overlap", overlaps), Scatter("Effusion, ml", "quantity", volumes)]

    def marks(self, network: nn.Module, case: Scan) -> Marks:
        return Marks(self._fluid(network, case), case.classes == EFFUSION)
