"""Percent involved, regressed from the lungs as a whole."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from chestnode.pipelines.ct.estimates import INVOLVED, cropped, disagreement, estimate
from chestnode.pipelines.ct.lesions import segment_lesions
from chestnode.pipelines.findings import Estimate
from chestnode.pipelines.networks.regressors import VolumeRegressor
from chestnode.pipelines.training import credits
from chestnode.pipelines.training.cell_training import CELL, chest_layers, fit_cells, rescanned
from chestnode.pipelines.training.figures import Figure, Point, Scatter, correlation, measure
from chestnode.pipelines.training.loop import DEVICE, Run, fast_precision, optimise
from chestnode.pipelines.training.recipe import Description, Marks, Recipe
from chestnode.pipelines.training.recipes.ct_lesions import CtLesions
from chestnode.pipelines.training.scans import Scan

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


class CtRegression(Recipe[Scan, Regressed]):
    name = "ct-regression"
    steps = 800
    follows = CtLesions
    needs = "CTs with a mask under `lesions`"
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
        return [scan for scan in CtLesions(self.data, self.registry).cases() if not scan.is_slice]

    def fit(self, train: Sequence[Scan], val: Sequence[Scan], run: Run) -> nn.Module:
        network = self.starting(run, VolumeRegressor)
        if not run.tunes:
            network.aim_at([INVOLVED.model_copy(update={"margin": MARGIN})])
        copies = [chest_layers(copy) for scan in (*train, *val) for copy in (scan, scan.thickened)]
        fit_cells(network, copies[::2], copies[1::2], run)
        with torch.no_grad(), fast_precision():
            network.to(DEVICE)
            maps = [network(rescanned(layers[None].float().to(DEVICE)))[0].flatten(1) for layers in copies]
        features = torch.stack(maps).float().transpose(1, 2)
        shares = torch.stack([F.avg_pool3d(layers[1:].float(), CELL).flatten(1).T for layers in copies]).to(DEVICE)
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

        quiet = replace(run.part("head", steps=2 * run.options.steps), on_step=lambda *_: None)
        optimise(nn.ModuleList([network.dense, network.outputs]), loss, quiet, 1e-3)
        return network.cpu().eval()

    def observe(self, network: nn.Module, case: Scan) -> Regressed:
        assert isinstance(network, VolumeRegressor)
        lungs = self.scan_lungs(case.hu)
        lung, lesions = lungs > 0, segment_lesions(self.earlier_stage("ct-lesions"), case.hu, lungs) > 0
        found, heat = estimate(network, case.hu, lung)[INVOLVED.name]
        in_lung, diseased = F.avg_pool3d(cropped(np.stack([lung, case.lesions]).astype(np.float32), lung), CELL) > 0.1
        peak = bool(diseased.flatten()[int(heat.argmax())]), float(diseased.sum() / in_lung.sum())
        return Regressed(case, found, float(100 * lesions[lung].mean()), peak)

    def figures(self, outcomes: Sequence[Regressed]) -> list[Figure]:
        percents = [(scan.patient, scan.involved_percent) for scan in self.cases()]

        def median(patient: str) -> float:
            return float(np.median([percent for other, percent in percents if other != patient]))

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

    def scatters(self, outcomes: Sequence[Regressed]) -> list[Scatter]:
        points = [Point(o.scan, o.estimate.value, o.scan.involved_percent) for o in outcomes]
        return [Scatter("Percent involved", "quantity", points)]

    def marks(self, network: nn.Module, case: Scan) -> Marks:
        return Marks(true=case.lesions)
