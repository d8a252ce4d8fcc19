"""Ground glass and consolidation in a CT."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from monai.losses import DiceCELoss
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from chestnode.pipelines.arrays import CONSOLIDATION, GROUND_GLASS, Floats, Mask
from chestnode.pipelines.ct.grid import CONTEXT, in_context, scaled
from chestnode.pipelines.ct.lesions import segment_lesions
from chestnode.pipelines.ct.lobes import doubt, segment_lobes
from chestnode.pipelines.ct.quantities import measure_extent
from chestnode.pipelines.findings import Extent
from chestnode.pipelines.imaging.volume import AIR_HU
from chestnode.pipelines.training import augment, credits
from chestnode.pipelines.training.figures import Figure, Point, Scatter
from chestnode.pipelines.training.lesion_figures import DENSE_HU, Readings, lesion_figures, read
from chestnode.pipelines.training.loop import DEVICE, Run, fast_precision, optimise
from chestnode.pipelines.training.recipe import Description, Marks, Recipe, draw, released
from chestnode.pipelines.training.recipes.ct_lungs import CtLungs
from chestnode.pipelines.training.repeat_figures import Repeats, repeat, repeat_figures
from chestnode.pipelines.training.scans import Scan, read_scans

BATCH = 24
PATCH = 64
MOST_CLEAR = 100
"""Of a site's scans without pneumonia. All are held in memory."""
REACH = 48
"""Half the side of the square from which a patch is warped."""


def _surface(lung: Mask) -> NDArray[np.intp]:
    """The top and the bottom of the lungs, where thick slices mislead."""
    return np.argwhere(lung[1:] != lung[:-1])


def _patch(scan: Scan, centre: Sequence[int]) -> Tensor:
    """The slices, the lung, the lesions, their two classes, and how near each pixel is to the back of the lung."""
    index, row, column = centre
    lung, classes = scan.lungs[index] > 0, scan.classes[index]
    dependent = np.exp(-np.cumsum(lung[::-1], 0, np.float32)[::-1] / 6)
    labels = lung, scan.lesions[index], classes == GROUND_GLASS, classes == CONSOLIDATION, dependent
    layers = np.concatenate([scan.hu[in_context(index, len(scan.hu))] - AIR_HU, np.stack(labels)])
    return augment.around(layers, row, column, REACH)


class CtLesions(Recipe[Scan, tuple[Readings, Repeats | None]]):
    name = "ct-lesions"
    steps = 3000
    follows = CtLungs
    needs = "CTs with a mask under `lesions`"
    description = Description(
        purpose="Marks ground glass and consolidation inside the lungs. The involved volumes, the CT score and the "
        "verdict on change come from it.",
        method="A MONAI 2D U-Net that sees the same five slices as ct-lungs, and the lung mask. A UNet++ did about as "
        "well on one fold, at three times the cost. One output finds lesions, and another tells their class. A lesion "
        "counts only if its probability passes 0.95 somewhere, a value chosen on these folds. Scans from before the "
        "pandemic are trained on as having no such lesion, although nobody outlined them. Scans are thickened to 8 "
        "mm, rescanned, and given synthetic consolidation, dependent density and breathing motion. Validation "
        "patients are trained on too. The baseline marks everything over -650 HU, and calls it consolidation over "
        "-300 HU. The rows named end to end use ct-lungs, which has not seen the patient either. The other rows and "
        "the baseline get the reference lungs, many of which were made to hold the lesions. Dice is the mean over "
        "volumes, unless it is pooled. The classes of medseg-2 were partly restored from density, which favours the "
        "baseline. The rows on change compare each volume with copies of itself, because no real follow-up scans "
        "exist.",
        data=credits.SCANS + credits.SCAN_PICTURES + credits.SCAN_LUNGS,
        limits=(
            "Every outlined scan is of COVID-19, and their HU were rebuilt from 8-bit copies.",
            "Tumours, fibrosis and atelectasis were not taught. A tumour is mostly counted as consolidation.",
            "Consolidation that still holds much air is called ground glass. In some scans that is nearly all of it.",
            "Lesions under about 5 mm, tree-in-bud nodules and faint ground glass are mostly missed.",
            "The volumes without pneumonia were not read as clear. Some show opacities, which count against it here.",
            "On slices over 5 mm thick, a blurred diaphragm or rib can be marked.",
            "The verdict's margins were chosen on these same copies, so their rows flatter it. Real repeat scans "
            "differ more. The test for contrast has been checked against no labels.",
        ),
    )

    def cases(self) -> list[Scan]:
        scans = [scan.as_labelled for scan in read_scans(self.data) if scan.lungs_by]
        clear = [scan for scan in scans if scan.is_clear][: MOST_CLEAR if self.at_site else None]
        return [scan for scan in scans if scan.lesions_by or scan in clear]

    def fit(self, train: Sequence[Scan], val: Sequence[Scan], run: Run) -> nn.Module:
        self.require(any(scan.lesions_by for scan in (*train, *val)))
        network = self.starting(run, nn.Module)
        volumes, slices = ([scan for scan in (*train, *val) if scan.is_slice == flat] for flat in (False, True))
        thick = [scan.thickened for scan in volumes]
        groups = [
            ([(scan, np.argwhere(scan.lesions)) for scan in volumes if scan.lesions.sum() > 500], 0.33),
            ([(scan, np.argwhere(scan.lungs)) for scan in volumes if scan.lesions_by], 0.14),
            ([(scan, np.argwhere(scan.lungs)) for scan in volumes if scan.is_clear], 0.14),
            ([(scan, np.argwhere(scan.lesions)) for scan in thick if scan.lesions.sum() > 500], 0.07),
            ([(scan, _surface(scan.lungs > 0)) for scan in thick], 0.13),
            ([(scan, np.argwhere(scan.lungs)) for scan in slices if scan.lesions_by], 0.11),
            ([(scan, np.argwhere(scan.lungs)) for scan in slices if scan.is_clear], 0.08),
        ]
        criterion = DiceCELoss(sigmoid=True, batch=True)

        def loss(generator: np.random.Generator) -> Tensor:
            drawn = draw(generator, groups, BATCH)
            batch = torch.stack([_patch(scan, voxels[generator.integers(len(voxels))]) for scan, voxels in drawn])
            batch = augment.warped(augment.mirrored(batch.to(DEVICE)), PATCH, degrees=25, zoom=(0.52, 0.8), shift=0.25)
            above_air, lung, lesions, glass, dense, dependent = batch.split([len(CONTEXT), 1, 1, 1, 1, 1], 1)
            above_air = torch.where(augment.chance(batch, 0.5), above_air.flip(1), above_air)
            # The outlined lesions are mostly ground glass, so dense ones are added.
            airless = augment.uniform(batch, -150, 60) - AIR_HU
            denser = augment.clouded(above_air, lung * (above_air < 700), airless, 0.2, cells=3)
            middle = len(CONTEXT) // 2
            gain, after = (F.avg_pool2d(image[:, [middle]], 3, 1, 1) for image in (denser - above_air, denser))
            added, solid = (gain > 180) * lung, after + AIR_HU > DENSE_HU
            lesions, above_air = torch.maximum(lesions, added), denser
            glass, dense = torch.lerp(glass, ~solid * 1.0, added), torch.lerp(dense, solid * 1.0, added)
            # Shallow breathing makes all of the lung denser, and its back most of all. Neither is disease.
            haze = augment.uniform(batch, -0.04, 0.1) + augment.uniform(batch, -0.3, 0.25).clamp(min=0) * dependent
            above_air = augment.shaken(above_air + haze * lung * (-AIR_HU - above_air).clamp(min=0), 0.15)
            # The lungs that ct-lungs finds may be a little wider than these.
            lung = torch.where(augment.chance(batch, 0.3), F.max_pool2d(lung, 3, 1, 1), lung).round()
            images = torch.cat([scaled(augment.rescanned(above_air + AIR_HU)), lung], 1)
            with fast_precision():
                logits = network(images.contiguous(memory_format=torch.channels_last))
            found, kind = logits.float().split(1, 1)
            known = glass + dense
            confusion = F.binary_cross_entropy_with_logits(kind, dense / known.clamp(min=1e-3), known, reduction="sum")
            value: Tensor = criterion(found, lesions) + 0.2 * confusion / (known.sum() + 100)
            return value

        optimise(network, loss, run, 3e-3)
        return network

    def observe(self, network: nn.Module, case: Scan) -> tuple[Readings, Repeats | None]:
        def measured(hu: Floats) -> Extent:
            lungs = self.scan_lungs(hu)
            lobes = segment_lobes(self._lobe_network, hu, lungs)
            return measure_extent(hu, lungs, None if doubt(lobes) else lobes, segment_lesions(network, hu, lungs))

        return read(case, self.earlier_stage("ct-lungs"), network), None if case.is_slice else repeat(case, measured)

    @cached_property
    def _lobe_network(self) -> nn.Module:
        """The released one learnt from no image, so it serves every fold."""
        return released("ct-lobes")

    def figures(self, outcomes: Sequence[tuple[Readings, Repeats | None]]) -> list[Figure]:
        readings, repeats = zip(*outcomes, strict=True)
        return lesion_figures(readings) + repeat_figures(list(filter(None, repeats)))

    def scatters(self, outcomes: Sequence[tuple[Readings, Repeats | None]]) -> list[Scatter]:
        volumes = [o for o, _ in outcomes if not o.scan.is_slice]
        return [
            Scatter("Lesions", "overlap", [Point(o.scan, o.pipeline.dice) for o in volumes if o.scan.lesions_by]),
            Scatter("Percent involved", "quantity", [Point(o.scan, o.pipeline.percent, o.percent) for o in volumes]),
        ]

    def marks(self, network: nn.Module, case: Scan) -> Marks:
        lungs = self.scan_lungs(case.hu)
        return Marks(segment_lesions(network, case.hu, lungs) > 0, case.lesions)
