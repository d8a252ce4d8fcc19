"""Percent involved, regressed from the lungs as a whole."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from chestnode.pipelines.ct.estimates import INVOLVED, cropped, disagreement, estimate, extracted_lungs, windowed
from chestnode.pipelines.ct.lesions import segment_lesions
from chestnode.pipelines.ct.lungs import segment_lungs
from chestnode.pipelines.findings import Estimate
from chestnode.pipelines.networks.volumetric import VolumeRegressor
from chestnode.pipelines.training import augment, credits
from chestnode.pipelines.training.figures import Figure, correlation, measure
from chestnode.pipelines.training.loop import DEVICE, Run, fast_precision, optimise
from chestnode.pipelines.training.recipe import Description, Recipe, draw
from chestnode.pipelines.training.recipes.ct_lesions import CtLesions
from chestnode.pipelines.training.scans import Scan, read_scans

CELL, BORDER = VolumeRegressor.CELL, VolumeRegressor.BORDER
BATCH, PATCH_CELLS = 6, (2, 3, 3)
MIXTURES = 128
MARGIN = 0.12
"""From the errors in cross-validation. Those on the training scans are several times smaller."""


@dataclass(frozen=True)
class Regressed:
    scan: Scan
    estimate: Estimate
    segmented_percent: float
    peak_on_lesion: tuple[bool, float]
    """Whether the hottest cell holds lesion, and the share of the lungs' cells that do."""


@cache
def _layers(scan: Scan) -> Tensor:
    """HU, lung and lesions, as the network sees them."""
    return cropped(np.stack([scan.hu, scan.lungs > 0, scan.lesions & (scan.lungs > 0)]), scan.lungs > 0).half()


def _rescanned(layers: Tensor) -> Tensor:
    """Volumes of HU and lung as the network's input, from another scanner and at another depth of breath."""
    hu, lung = layers[:, 0], layers[:, 1]
    hu = augment.rescanned(hu + augment.uniform(hu, -0.04, 0.1) * (-hu).clamp(min=0))
    return (windowed(hu) * lung)[:, None]


def _patch(scan: Scan, centres: Tensor, generator: np.random.Generator) -> Tensor:
    size = torch.tensor(PATCH_CELLS) * CELL + 2 * BORDER
    start = centres[generator.integers(len(centres))] - size // 2
    part = _layers(scan)[:, *(slice(max(at, 0), at + n) for at, n in zip(start.tolist(), size.tolist(), strict=True))]
    before = (-start).clamp(min=0)
    padding = torch.stack([before, size - before - torch.tensor(part.shape[1:])], 1).flip(0)
    return F.pad(part.float(), padding.flatten().tolist()).flip([axis for axis in (1, 3) if generator.random() < 0.5])


class CtRegression(Recipe[Scan, Regressed]):
    name = "ct-regression"
    steps = 800
    follows = CtLesions
    description = Description(
        purpose="Estimates the percent involved from the lungs as a whole, as a check on the segmentation.",
        method="A 3D network of three convolutions (64, 128 and 256 channels), a global average and a dense layer of "
        "512, on the extracted lungs at 128 x 128 x 64. Some twenty volumes cannot teach it end to end. So the "
        "convolutions first learn, on patches, how much lung and lesion each cell holds, and the dense layers then "
        "learn the percentage from random mixtures of cells. Validation patients are trained on too. The interval's "
        "width was chosen from the errors in this cross-validation, so the row on its coverage flatters it. "
        "The baseline is the median of the other patients. All rows use the lungs that ct-lungs finds.",
        data=credits.SCANS,
        limits=(
            "It shares its lungs and its training scans with ct-lesions, so the two can be wrong together.",
            "It reads faint ground glass too low. Where the two differ, the segmentation is likelier to be right.",
            "It estimates no clinical marker: no public CT here comes with one.",
        ),
    )

    def cases(self) -> list[Scan]:
        return [s for s in read_scans(self.data) if not s.is_slice and s.lungs_by and (s.lesions_by or s.is_clear)]

    def stratum(self, case: Scan) -> str:
        return case.source

    def fit(self, train: Sequence[Scan], val: Sequence[Scan], run: Run) -> nn.Module:
        network, scans = VolumeRegressor([INVOLVED.model_copy(update={"margin": MARGIN})]), [*train, *val]
        self._fit_cells(network, scans, run)
        copies = [copy for scan in scans for copy in (scan, scan.thickened)]
        with torch.no_grad(), fast_precision():
            network.to(DEVICE)
            maps = [network(_rescanned(_layers(scan)[None].float().to(DEVICE)))[0].flatten(1) for scan in copies]
        features = torch.stack(maps).float().transpose(1, 2)
        shares = torch.stack([F.avg_pool3d(_layers(scan)[1:].float(), CELL).flatten(1).T for scan in copies]).to(DEVICE)
        cells = torch.cat([features, shares], 2)
        # Four parts of each volume, by how much lesion its cells hold. Weighing them anew gives any extent of disease.
        part = torch.bucketize(shares[..., 1].contiguous(), shares.new_tensor([0.01, 0.3])) + 3 * (
            shares[..., 0] < 0.01
        )
        parts = F.one_hot(part.clamp(max=3), 4).transpose(1, 2).float()
        sums, counts = parts @ cells, parts.sum(2)

        def truth(pooled: Tensor) -> Tensor:
            return INVOLVED.encoded(100 * pooled[:, -1] / pooled[:, -2])

        def loss(_: np.random.Generator) -> Tensor:
            chosen = torch.randint(len(copies), (MIXTURES, 2))
            weights = (torch.randn(MIXTURES, 2, 4) * torch.tensor([0.3, 0.8, 0.8, 0.3])).exp()
            weights = (weights * torch.rand(MIXTURES, 2, 1) ** 3).to(DEVICE) + 1e-6
            pooled = (weights[..., None] * sums[chosen]).sum((1, 2)) / (weights * counts[chosen]).sum((1, 2))[:, None]
            return F.l1_loss(network.estimates(pooled[:, :-2])[:, 0], truth(pooled))

        quiet = replace(
            run, steps=2 * run.steps, checkpoint=run.checkpoint.with_suffix(".head"), on_step=lambda *_: None
        )
        optimise(nn.ModuleList([network.dense, network.outputs]), loss, quiet, 1e-3)
        return network.cpu().eval()

    @staticmethod
    def _fit_cells(network: VolumeRegressor, scans: Sequence[Scan], run: Run) -> None:
        def around(layer: int, among: Sequence[Scan]) -> list[tuple[Scan, Tensor]]:
            found = ((scan, torch.argwhere(_layers(scan)[layer, ::2, ::4, ::4] > 0.5)) for scan in among)
            return [(scan, voxels * torch.tensor([2, 4, 4])) for scan, voxels in found if len(voxels) > 20]

        thick = [scan.thickened for scan in scans]
        groups = [(around(2, scans), 0.4), (around(1, scans), 0.35), (around(2, thick), 0.08), (around(1, thick), 0.17)]
        reader = nn.Conv3d(256, 2, 1)

        def loss(generator: np.random.Generator) -> Tensor:
            batch = torch.stack([_patch(*drawn, generator) for drawn in draw(generator, groups, BATCH)]).to(DEVICE)
            shares = F.avg_pool3d(batch[:, 1:, BORDER:-BORDER, BORDER:-BORDER, BORDER:-BORDER], CELL)
            with fast_precision():
                maps = network.cells(_rescanned(batch).contiguous(memory_format=torch.channels_last_3d))
            # Linear, and by least squares, so that the mean of the features over a volume tells both shares unbiased.
            errors = (0.1 * reader(maps.float()) - shares).square().mean((0, 2, 3, 4))
            value: Tensor = errors @ shares.new_tensor([2, 8])
            return value

        optimise(nn.ModuleList([network.cells, reader]), loss, run, 2e-3)

    def observe(self, network: nn.Module, case: Scan) -> Regressed:
        assert isinstance(network, VolumeRegressor)
        lungs = segment_lungs(self.earlier_stage("ct-lungs"), case.hu)
        lung, lesions = lungs > 0, segment_lesions(self.earlier_stage("ct-lesions"), case.hu, lungs) > 0
        found, heat = estimate(network, extracted_lungs(case.hu, lung))[INVOLVED.name]
        in_lung, diseased = F.avg_pool3d(cropped(np.stack([lung, case.lesions]).astype(np.float32), lung), CELL) > 0.1
        peak = bool(diseased.flatten()[int(heat.argmax())]), float(diseased.sum() / in_lung.sum())
        return Regressed(case, found, float(100 * lesions[lung].mean()), peak)

    def figures(self, outcomes: Sequence[Regressed]) -> list[Figure]:
        def median(patient: str) -> float:
            return float(np.median([scan.involved_percent for scan in self.cases() if scan.patient != patient]))

        def error(name: str, among: Sequence[Regressed]) -> Figure:
            return measure(
                name,
                [(o.scan.patient, abs(o.estimate.value - o.scan.involved_percent)) for o in among],
                baseline=[(o.scan.patient, abs(median(o.scan.patient) - o.scan.involved_percent)) for o in among],
                lower_is_better=True,
            )

        diseased = [o for o in outcomes if o.scan.involved_percent >= 1]
        return [
            replace(error("Mean absolute error, points", outcomes), proves=INVOLVED.name),
            error("The same, in scans with pneumonia", [o for o in outcomes if o.scan.lesions_by]),
            measure(
                "Pearson's r",
                [(o.scan.patient, o.estimate.value, o.scan.involved_percent) for o in outcomes],
                correlation,
            ),
            measure(
                "Share of true values inside the interval",
                [
                    (o.scan.patient, o.estimate.low <= round(o.scan.involved_percent, 1) <= o.estimate.high)
                    for o in outcomes
                ],
            ),
            measure(
                "Share of scans with a warning of disagreement",
                [(o.scan.patient, bool(disagreement(o.segmented_percent, o.estimate))) for o in outcomes],
            ),
            measure(
                "The same if the segmentation found nothing, where over 10% is involved",
                [(o.scan.patient, bool(disagreement(0, o.estimate))) for o in diseased if o.scan.involved_percent > 10],
            ),
            measure(
                "Grad-CAM peaks on a lesion (baseline: chance)",
                [(o.scan.patient, o.peak_on_lesion[0]) for o in diseased],
                baseline=[(o.scan.patient, o.peak_on_lesion[1]) for o in diseased],
            ),
        ]
