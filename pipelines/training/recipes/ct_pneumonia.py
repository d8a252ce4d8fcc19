"""Whether a lesion region of a CT looks like pneumonia."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor, nn
from torch.nn import functional as F

from chestnode.pipelines.arrays import Floats, Labels, Mask
from chestnode.pipelines.ct.diagnosis import (
    SIZE,
    SLAB,
    THRESHOLD,
    Region,
    classify,
    find_regions,
    pattern,
    region_image,
)
from chestnode.pipelines.ct.lesions import segment_lesions
from chestnode.pipelines.findings import FLOOR_PERCENT, Pattern
from chestnode.pipelines.networks.architectures import RegionClassifier
from chestnode.pipelines.networks.runtime import predict, restore
from chestnode.pipelines.networks.storage import load_backbone, serialise
from chestnode.pipelines.training import augment, credits, rescans
from chestnode.pipelines.training.figures import Figure, Point, Scatter, auc, measure, middle
from chestnode.pipelines.training.loop import DEVICE, Run, fast_precision, freeze, optimise
from chestnode.pipelines.training.options import SCRATCH
from chestnode.pipelines.training.recipe import Description, Marks, Recipe, draw, released
from chestnode.pipelines.training.recipes.ct_lesions import CtLesions
from chestnode.pipelines.training.scans import Scan, read_scans
from chestnode.pipelines.training.search import Setting, search

BATCH, DEEP_BATCH, VALIDATION_BATCHES = 64, 16, 12
MOST_IMAGES = 5000
"""Of each kind, from all scans, where the backbone learns too."""
BLOCKS = ("conv1", "layer1", "layer2", "layer3", "layer4")
SHARES = {(True, False): 0.42, (True, True): 0.08, (False, False): 0.42, (False, True): 0.08}
"""Of the draws, by whether a region is positive and whether it is of a single slice."""
MOST_REGIONS = 40
"""Of each kind, from one scan."""
PNEUMONIA = ("covid", "pneumonia")

_Groups = list[tuple[list[tuple[Tensor, bool]], float]]
"""For `draw`: the regions of each scan, as images or as features, and whether they are positive."""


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
    load_backbone(network.backbone, "resnet50.a1_in1k")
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


def _images(scan: Scan, positive: bool, most: int = MOST_REGIONS) -> Tensor:
    """Of regions as they are, and mirrored and rescanned."""
    generator = np.random.default_rng(zlib.crc32(scan.id.encode()))
    scan = replace(scan)  # So that its volumes do not stay in memory.
    # What is marked in a scan without pneumonia is something else, and so is a decoy too.
    regions = list(find_regions(scan.lungs, scan.lesions)) if positive == (scan.finding in PNEUMONIA) else []
    regions += [] if positive else _decoys(scan, generator)
    regions = [regions[index] for index in generator.permutation(len(regions))[:most]]
    with torch.random.fork_rng():
        torch.manual_seed(generator.integers(2**32))
        other = augment.rescanned(torch.from_numpy(scan.hu)[:, None])[:, 0].numpy()
    images = [region_image(region, scan.hu, scan.lungs) for region in regions]
    images += [region_image(region, other, scan.lungs).flip(3) for region in regions if not scan.is_slice]
    return torch.cat([torch.empty(0, 1, SIZE, SIZE), *images])


@cache
def _features(scan: Scan, positive: bool) -> Tensor:
    if not len(images := _images(scan, positive)):
        return torch.empty(0, RegionClassifier.WIDTH)
    with fast_precision():
        return predict(_backbone(), images).float().mean((2, 3))


@cache
def _backbone() -> nn.Module:
    return restore(CtPneumonia.name, _untrained()).to(DEVICE)


def _loss(network: RegionClassifier, groups: _Groups, generator: np.random.Generator, batch: int) -> Tensor:
    drawn = draw(generator, groups, batch)
    inputs = torch.stack([regions[generator.integers(len(regions))] for regions, _ in drawn]).to(DEVICE).float()
    if inputs.ndim == 4:
        if network.training:
            inputs = augment.warped(augment.mirrored(inputs), SIZE, degrees=15, zoom=(0.8, 1), shift=0.1)
        with fast_precision():
            maps = network(inputs)
        inputs = maps.float().mean((2, 3))
    labels = inputs.new_tensor([positive for _, positive in drawn])
    return F.binary_cross_entropy_with_logits(network.head(inputs)[:, 0], labels)


class CtPneumonia(Recipe[Scan, Diagnosis | None]):
    name = "ct-pneumonia"
    steps = 1500
    follows = CtLesions
    needs = "CTs with `pneumonia`, both yes and no"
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
        return [s if s.lesions_by or s.is_clear else replace(s, split="test", trainable=False) for s in known]

    def stratum(self, case: Scan) -> str:
        return "pneumonia" if case.finding in PNEUMONIA else "other"

    def fit(self, train: Sequence[Scan], val: Sequence[Scan], run: Run) -> nn.Module:
        self.require(len({scan.finding in PNEUMONIA for scan in (*train, *val)}) == 2)
        most = min(MOST_IMAGES // (len(train) + len(val)) + 1, MOST_REGIONS)
        images = cache(lambda scan, positive: _images(scan, positive, most).half())

        def examples(scans: Sequence[Scan], deep: bool) -> _Groups:
            of = images if deep else _features
            found = [(s, p, of(s, p)) for s in run.track(scans, "Regions") for p in (True, False)]
            return [
                ([(own, positive) for s, p, own in found if (p, s.is_slice) == (positive, flat) and len(own)], share)
                for (positive, flat), share in SHARES.items()
            ]

        def validation_loss(setting: Setting, trial: Run) -> float:
            groups = examples(val, bool(setting.blocks))
            self.require(len({positive for group, _ in groups for _, positive in group}) == 2)
            network = self._fitted(setting, examples(train, bool(setting.blocks)), trial).to(DEVICE)
            generator = np.random.default_rng(0)
            with torch.no_grad():
                return float(np.mean([float(_loss(network, groups, generator, 16)) for _ in range(VALIDATION_BATCHES)]))

        setting = search(validation_loss, len(BLOCKS), run) if run.options.trials else Setting()
        return self._fitted(setting, examples([*train, *val], bool(setting.blocks)), run)

    def _fitted(self, setting: Setting, groups: _Groups, run: Run) -> RegionClassifier:
        network = released(self.name) if run.tunes else restore(self.name, _untrained())
        assert isinstance(network, RegionClassifier)
        network.head[0] = nn.Dropout(setting.dropout)
        network.head.requires_grad_()
        if setting.blocks:
            freeze(network.backbone.requires_grad_(), up_to=BLOCKS[-setting.blocks])
        loss = partial(_loss, network, groups, batch=DEEP_BATCH if setting.blocks else BATCH)
        # A searched learning rate is meant as it stands.
        run = run.part("searched", start=SCRATCH) if run.options.trials else run
        optimise(
            network if setting.blocks else network.head, loss, run, setting.learning_rate, momentum=setting.momentum
        )
        return network

    def _segmented(self, hu: Floats) -> tuple[Labels, Mask]:
        lungs = self.scan_lungs(hu)
        return lungs, segment_lesions(self.earlier_stage("ct-lesions"), hu, lungs) > 0

    def observe(self, network: nn.Module, case: Scan) -> Diagnosis | None:
        assert isinstance(network, RegionClassifier)
        if case.is_slice:
            return None

        def diagnosed(hu: Floats) -> tuple[Pattern, float]:
            lungs, lesions = self._segmented(hu)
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

    def scatters(self, outcomes: Sequence[Diagnosis | None]) -> list[Scatter]:
        points = [Point(o.scan, o.pattern.probability, o.scan.finding in PNEUMONIA) for o in outcomes if o]
        return [Scatter("Pneumonia pattern", "probability", points, THRESHOLD + 0.005)]

    def marks(self, network: nn.Module, case: Scan) -> Marks:
        return Marks(self._segmented(case.hu)[1])
