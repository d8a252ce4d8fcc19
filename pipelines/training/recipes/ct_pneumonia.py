"""Whether a lesion region of a CT looks like pneumonia."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor, nn
from torch.nn import functional as F

from chestnode.pipelines.arrays import Floats
from chestnode.pipelines.ct.diagnosis import SLAB, Region, classify, find_regions, pattern, region_image
from chestnode.pipelines.ct.lesions import segment_lesions
from chestnode.pipelines.ct.lungs import segment_lungs
from chestnode.pipelines.findings import FLOOR_PERCENT, Pattern
from chestnode.pipelines.networks.architectures import RegionClassifier
from chestnode.pipelines.networks.runtime import predict, restore
from chestnode.pipelines.networks.storage import serialise
from chestnode.pipelines.training import augment, credits, rescans
from chestnode.pipelines.training.figures import Figure, auc, measure, middle
from chestnode.pipelines.training.loop import DEVICE, Run, fast_precision, optimise, start_from_imagenet
from chestnode.pipelines.training.recipe import Description, Recipe, draw
from chestnode.pipelines.training.recipes.ct_lesions import CtLesions
from chestnode.pipelines.training.scans import Scan, read_scans

BATCH = 64
MOST_REGIONS = 40
"""Of each kind, from one scan."""
PNEUMONIA = ("covid", "pneumonia")


@dataclass(frozen=True)
class Diagnosis:
    scan: Scan
    pattern: Pattern
    involved_percent: float
    thick_quantity: float | None


@cache
def _untrained() -> bytes:
    """With the backbone as it will be stored, so that the head learns from the features that it will get."""
    network = RegionClassifier()
    start_from_imagenet(network.backbone, "resnet50.a1_in1k")
    return serialise(network)


def _decoys(scan: Scan, generator: np.random.Generator) -> Iterator[Region]:
    """Regions without pneumonia, around what most looks like it: vessels, dependent density and blurred borders."""
    density = ndimage.uniform_filter(np.where(scan.lungs > 0, scan.hu, -850), (1, 5, 5))
    near_lesion = ndimage.maximum_filter(scan.lesions, (SLAB, 1, 1))
    for percentile in (93, 98.5) if scan.is_clear and not scan.is_slice else (generator.uniform(90, 97),):
        dense = density > np.percentile(density[scan.lungs > 0], percentile)
        for region in find_regions(scan.lungs, dense):
            if not region.cut(near_lesion * (scan.lungs == region.side).astype(np.uint8)).any():
                yield region


@cache
def _features(scan: Scan, positive: bool) -> Tensor:
    """Of regions as they are, and mirrored and rescanned."""
    generator = np.random.default_rng(zlib.crc32(scan.id.encode()))
    regions = list(find_regions(scan.lungs, scan.lesions) if positive else _decoys(scan, generator))
    if not regions:
        return torch.empty(0, RegionClassifier.WIDTH)
    regions = [regions[index] for index in generator.permutation(len(regions))[:MOST_REGIONS]]
    with torch.random.fork_rng():
        torch.manual_seed(generator.integers(2**32))
        other = augment.rescanned(torch.from_numpy(scan.hu)[:, None])[:, 0].numpy()
    images = [region_image(region, scan.hu, scan.lungs) for region in regions]
    images += [region_image(region, other, scan.lungs).flip(3) for region in regions if not scan.is_slice]
    with fast_precision():
        return predict(_backbone(), torch.cat(images)).float().mean((2, 3)).to(DEVICE)


@cache
def _backbone() -> nn.Module:
    return restore(CtPneumonia.name, _untrained()).to(DEVICE)


class CtPneumonia(Recipe[Scan, Diagnosis | None]):
    name = "ct-pneumonia"
    steps = 1500
    follows = CtLesions
    description = Description(
        purpose="Says whether the lesions of a CT have the pattern of pneumonia. It does not tell COVID-19 from other "
        "causes.",
        method="A frozen ImageNet ResNet-50, stored in 8 bits, with a trained head. It sees the lesions of one lung in "
        "one 9 mm slab at 224 px. A scan is positive when more than half of its regions are, and at least three. The "
        "head learnt from outlined lesions, against the densest parts of lung without any. Validation patients are "
        "trained on too. Q adds up the Grad-CAM evidence of the positive regions, per centimetre of height. All rows "
        "are end to end, on whole volumes that no stage has seen. The tumour scan is never trained on; the scans "
        "without pneumonia are mostly of LIDC-IDRI, and many hold nodules.",
        data=credits.SCANS + credits.SCAN_PICTURES + credits.SCAN_LUNGS + credits.OTHER_SCANS,
        limits=(
            "Diagnosis goes with hospital and scanner in these data, so the figures flatter it.",
            "It has seen no oedema, fibrosis, haemorrhage or atelectasis, and will probably call them pneumonia.",
            "It judges only what ct-lesions finds. A negative result does not rule out pneumonia.",
            "Q has no unit, and no clinical meaning has been shown for it. Prefer the involved volume.",
        ),
    )

    def cases(self) -> list[Scan]:
        return self._cases

    @cached_property
    def _cases(self) -> list[Scan]:
        known = [
            s for s in read_scans(self.data) if s.has_image and (s.is_clear or s.finding in (*PNEUMONIA, "tumour"))
        ]
        # The head cannot learn from a scan without outlines, so such a scan serves as a test.
        return [s if s.lesions_by or s.is_clear else replace(s, split="test", reserved=True) for s in known]

    def stratum(self, case: Scan) -> str:
        return "pneumonia" if case.finding in PNEUMONIA else "other"

    def fit(self, train: Sequence[Scan], val: Sequence[Scan], run: Run) -> nn.Module:
        network = restore(self.name, _untrained())
        assert isinstance(network, RegionClassifier)
        shares = {(True, False): 0.42, (True, True): 0.08, (False, False): 0.42, (False, True): 0.08}
        groups = [
            ([(f, positive) for s in (*train, *val) if s.is_slice == flat and len(f := _features(s, positive))], share)
            for (positive, flat), share in shares.items()
        ]

        def loss(generator: np.random.Generator) -> Tensor:
            drawn = draw(generator, groups, BATCH)
            features = torch.stack([regions[generator.integers(len(regions))] for regions, _ in drawn])
            labels = features.new_tensor([positive for _, positive in drawn])
            return F.binary_cross_entropy_with_logits(network.head(features)[:, 0], labels)

        optimise(network.head.requires_grad_(), loss, run, 1e-2)
        return network

    def observe(self, network: nn.Module, case: Scan) -> Diagnosis | None:
        assert isinstance(network, RegionClassifier)
        if case.is_slice:
            return None

        def diagnosed(hu: Floats) -> tuple[Pattern, float]:
            lungs = segment_lungs(self.earlier_stage("ct-lungs"), hu)
            lesions = segment_lesions(self.earlier_stage("ct-lesions"), hu, lungs) > 0
            return pattern(classify(network, hu, lungs, lesions)), float(100 * lesions[lungs > 0].mean())

        found, percent = diagnosed(case.hu)
        thick = diagnosed(rescans.thickened(8)(case.hu, case.lungs > 0))[0].quantity if found.positive else None
        return Diagnosis(case, found, percent, thick)

    def figures(self, outcomes: Sequence[Diagnosis | None]) -> list[Figure]:
        scans = [o for o in outcomes if o]
        others = [o for o in scans if o.scan.finding != "tumour"]

        def called(name: str, among: Sequence[Diagnosis]) -> Figure:
            by_extent = [(o.scan.patient, o.involved_percent >= FLOOR_PERCENT) for o in among]
            observed = [(o.scan.patient, o.pattern.positive) for o in among]
            return measure(f"Called positive: {name} (baseline: 1% or more involved)", observed, baseline=by_extent)

        def ranked(score: Callable[[Diagnosis], float]) -> list[tuple[str, float, float]]:
            return [(o.scan.patient, score(o), o.scan.finding in PNEUMONIA) for o in others]

        return [
            # The AUC of a yes or no is the mean of sensitivity and specificity.
            measure(
                "Balanced accuracy of the vote", ranked(lambda o: o.pattern.positive), auc, baseline=ranked(lambda _: 0)
            ),
            measure(
                "AUC of the share of positive regions (baseline: percent involved)",
                ranked(lambda o: o.pattern.probability),
                auc,
                baseline=ranked(lambda o: o.involved_percent),
            ),
            called("COVID-19", [o for o in scans if o.scan.finding == "covid"]),
            called("other pneumonia", [o for o in scans if o.scan.finding == "pneumonia"]),
            called("no pneumonia", [o for o in scans if o.scan.is_clear]),
            called("lung tumour", [o for o in scans if o.scan.finding == "tumour"]),
            measure(
                "Q of a copy with 8 mm slices over Q of the scan, median",
                [
                    (o.scan.patient, o.thick_quantity / o.pattern.quantity)
                    for o in scans
                    if o.thick_quantity is not None
                ],
                middle,
            ),
        ]
