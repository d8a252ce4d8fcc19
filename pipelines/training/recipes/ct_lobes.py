"""The five lobes, learnt from lobe maps and images that are synthesised from them."""

import zlib
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property

import numpy as np
import torch
from monai.losses import DiceLoss
from torch import Tensor, nn
from torch.nn import functional as F

from chestnode.pipelines.arrays import SIDES, lobes_of
from chestnode.pipelines.components import bounds
from chestnode.pipelines.ct.lobes import BOX, boxed, lung_view, segment_lobes
from chestnode.pipelines.networks.volumetric import LobeNet
from chestnode.pipelines.training import credits
from chestnode.pipelines.training.figures import Figure, Point, Scatter, pooled_dice
from chestnode.pipelines.training.lobe_figures import LobeTrials, Trial, lobe_figures
from chestnode.pipelines.training.loop import DEVICE, Run, fast_precision, optimise
from chestnode.pipelines.training.phantom_lungs import PhantomLung, phantom_lung, whole_lobes
from chestnode.pipelines.training.recipe import Description, Marks, Recipe
from chestnode.pipelines.training.scans import Scan, read_scans

SIDES_IN_BATCH = ("right", "right", "left")
"""The right lung has the harder fissure."""


@cache
def _phantom(scan: Scan, side: str) -> PhantomLung:
    return phantom_lung(whole_lobes(scan.lobes), side, zlib.crc32(scan.id.encode()))


@cache
def _scanned(scan: Scan, side: str) -> Tensor:
    """A site's real image of one lung."""
    box = bounds(np.isin(whole_lobes(scan.lobes), list(lobes_of(side).values())))
    return boxed(torch.from_numpy(scan.hu[box])[None], SIDES[side]).half()


def _seen(generator: np.random.Generator) -> Tensor:
    """Usually all of the image. At times none, or one slice, so that the network also learns the lobes from shape."""
    kind, seen = generator.random(), torch.zeros(1, BOX[0], 1, 1)
    if kind < 0.12:
        level = generator.integers(BOX[0] // 4, 3 * BOX[0] // 4)
        seen[:, level : level + generator.integers(1, 3)] = 1
    return seen + (kind > 0.2)


def _bent(generator: np.random.Generator) -> Tensor:
    """A sampling grid that shears and bends a lung a little."""
    shear = torch.eye(3, 4) + torch.from_numpy(generator.normal(0, (0.035, 0.035, 0.035, 0.015), (3, 4))).float()
    knots = F.affine_grid(shear[None], [1, 1, 5, 5, 4], align_corners=True).permute(0, 4, 1, 2, 3)
    knots = knots + torch.from_numpy(generator.normal(0, 0.035, knots.shape)).float()
    grid: Tensor = F.interpolate(knots, BOX, mode="trilinear", align_corners=True).permute(0, 2, 3, 4, 1)
    return grid


class CtLobes(Recipe[Scan, Trial]):
    name = "ct-lobes"
    steps = 2400
    needs = "CTs with a mask under `lobes`"
    description = Description(
        purpose="Divides each lung of a CT into its lobes.",
        method="A MONAI 3D U-Net that sees one lung, stretched to 80 x 80 x 48 voxels: its outline and its density. "
        "It learnt from lobe maps, made or reviewed by people, that came without images. "
        "The images were synthesised, with vessel trees "
        "that stay inside their lobes, faint and incomplete fissures, pneumonia and noise. The first rows are the only "
        "real test: images with lobes by people, whose patients no model learnt from. A single slice is set into its "
        "patient's lung outline, with no image above or below it. Rows on synthesised images show that the network "
        "reads our own synthesis, and say little about real scans; rows on shape alone give it no image at all. The "
        "baseline is the mean of the other patients' maps, stretched over each lung. The radiologist's reading names "
        "the involved lobes of each slice; a lobe counts as involved from 1%, and on a slice from 1 cm2.",
        data=credits.LOBE_MAPS + "- The sample of COVID-CT-MD (P. Afshar, S. Heidarian et al., 2021), to measure on.\n",
        limits=(
            "One real volume and 19 slices are too few to promise any figure, and none of them shows pneumonia.",
            "Where fissures and vessels are hidden, by disease or by thick slices, lobes follow the lung's shape.",
            "The right middle lobe is the least certain. Disease along a fissure can spill into the next lobe's count.",
            "The network always draws five lobes. A lobectomy is noticed only by the sizes of the lungs and lobes, so "
            "one is missed where the rest of the lung has filled the space. No real one was available to test, and "
            "cutting a lobe out of a map leaves its space empty. The plausible sizes were taken from all the maps.",
        ),
    )

    def cases(self) -> list[Scan]:
        return self._cases

    @cached_property
    def _cases(self) -> list[Scan]:
        scans = [scan for scan in read_scans(self.data) if scan.lobes_by or scan.has_reading]
        imaged = {scan.patient for scan in scans if scan.has_image and not self.at_site}
        return [replace(scan, split="test", trainable=False) if scan.patient in imaged else scan for scan in scans]

    def fit(self, train: Sequence[Scan], val: Sequence[Scan], run: Run) -> nn.Module:
        network, maps = self.starting(run, LobeNet), [*train, *val]
        overlap = DiceLoss(softmax=False, batch=True)

        def sample(side: str, generator: np.random.Generator) -> tuple[Tensor, ...]:
            phantom = _phantom(scan := maps[generator.integers(len(maps))], side)
            image = _scanned(scan, side).float() if scan.has_image else None
            lobes, grid = phantom.lobes.float(), _bent(generator)
            layers = torch.cat([phantom.image(generator) if image is None else image, lobes.sum(0, keepdim=True)])
            hu, lung = F.grid_sample(layers[None], grid, align_corners=True)[0].split(1)
            lung = ((lung - generator.uniform(0.3, 0.7)) * generator.uniform(1, 2) + 0.5).clamp(0, 1) * (lung > 0)
            middles = (grid[:, ::2, ::2, ::2] + grid[:, 1::2, 1::2, 1::2]) / 2
            return (
                lung_view(hu, lung, _seen(generator)),
                phantom.size_mm * torch.from_numpy(generator.uniform(0.93, 1.07, 3)).float(),
                torch.tensor(side == "left").float(),
                F.grid_sample(lobes[None], middles, align_corners=True)[0],
            )

        def loss(generator: np.random.Generator) -> Tensor:
            samples = [sample(side, generator) for side in SIDES_IN_BATCH]
            *inputs, lobes = (torch.stack(parts).to(DEVICE) for parts in zip(*samples, strict=True))
            with fast_precision():
                logs = network(*inputs).log_softmax(1)
            lung = lobes.sum(1, keepdim=True)
            value: Tensor = overlap(logs.exp() * lung, lobes) - (logs * lobes).sum() / lung.sum()
            return value

        optimise(network, loss, run, 4e-3)
        return network

    @cached_property
    def _trials(self) -> LobeTrials:
        maps = [scan for scan in self.cases() if self.at_site or not scan.has_image]
        return LobeTrials({scan: {side: _phantom(scan, side) for side in SIDES} for scan in maps}, self.earlier_stage)

    def observe(self, network: nn.Module, case: Scan) -> Trial:
        return self._trials.run(network, case)

    def figures(self, outcomes: Sequence[Trial]) -> list[Figure]:
        return lobe_figures(outcomes)

    def scatters(self, outcomes: Sequence[Trial]) -> list[Scatter]:
        real = [trial for trial in outcomes if trial.overlaps and trial.scan.has_image]
        return [
            Scatter("Lobes", "overlap", [Point(t.scan, pooled_dice(np.array([t.overlaps["model"]]))) for t in real])
        ]

    def marks(self, network: nn.Module, case: Scan) -> Marks:
        return Marks(None if case.is_slice else segment_lobes(network, case.hu, case.lungs), case.lobes)
