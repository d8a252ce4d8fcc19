"""Markers of hypoxia, estimated from a CT."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from chestnode.pipelines.ct.estimates import SHAPE, as_volumes, estimate
from chestnode.pipelines.findings import Estimate
from chestnode.pipelines.imaging.volume import AIR_HU
from chestnode.pipelines.networks.regressors import PROJECTION_BACKBONE, Regressor, Target, VolumeRegressor, regressor
from chestnode.pipelines.networks.runtime import restore
from chestnode.pipelines.networks.storage import load_backbone
from chestnode.pipelines.tables.cells import Value
from chestnode.pipelines.training import augment
from chestnode.pipelines.training.cell_training import chest_layers, fit_cells, rescanned
from chestnode.pipelines.training.features import Features
from chestnode.pipelines.training.figures import Figure, Point, Scatter, correlation, measure
from chestnode.pipelines.training.loop import DEVICE, Run, optimise
from chestnode.pipelines.training.markers import MARKERS
from chestnode.pipelines.training.options import SCRATCH
from chestnode.pipelines.training.recipe import Description, Marks, Recipe, by_value, draw, released
from chestnode.pipelines.training.scans import Scan, read_scans
from chestnode.pipelines.training.train import FOLDS, patient_folds
from chestnode.weights import registry

BATCH, FROZEN_BATCH, COPIES = 4, 32, 2
FEWEST_VALUES = 10
CELL_SCANS = 100
"""Enough for the convolutions to learn what lung and lesion look like."""
COVERAGE = 0.9


@dataclass(frozen=True)
class Estimated:
    scan: Scan
    estimates: dict[str, Estimate]
    targets: dict[str, Target]
    involved_percent: float


def _images(network: Regressor, scan: Scan, copies: int) -> Tensor:
    layers = chest_layers(scan, network.whole)[:2].float()
    scan.forget()
    volumes = [as_volumes(layers[:1], layers[1:], network.whole)]
    air = torch.tensor([AIR_HU, 0]).view(2, 1, 1, 1)
    for _ in range(copies):
        turned = augment.warped((layers - air).flatten(0, 1)[None], SHAPE[1], degrees=25, zoom=(1, 1), shift=0)
        volumes.append(rescanned(turned.view(1, *layers.shape) + air, network.whole))
    return network.seen(torch.cat(volumes))


def _targets(scans: Sequence[Scan]) -> Iterator[Target]:
    for name, marker in MARKERS.items():
        values = [scan.markers[name].number for scan in scans if name in scan.markers]
        if len(values) >= FEWEST_VALUES and np.ptp(values):
            yield marker.model_copy(update={"centre": float(np.median(values)), "spread": float(np.std(values))})


def _bounds(targets: Sequence[Target], scans: Sequence[Scan]) -> Tensor:
    """The least and the most that each value can be, as (2, scan, 1, target). A missing one can be anything."""
    bounds = torch.tensor([-math.inf, math.inf]).view(2, 1, 1).repeat(1, len(scans), len(targets))
    for index, scan in enumerate(scans):
        for column, target in enumerate(targets):
            if value := scan.markers.get(target.name):
                ends = torch.tensor([value.nearest(-math.inf), value.nearest(math.inf)])
                bounds[:, index, column] = target.encoded(ends)
    return bounds[:, :, None].to(DEVICE)


def _error(votes: Tensor, bounds: Tensor) -> Tensor:
    """The mean absolute one, over the values that are known."""
    return (votes - votes.detach().clamp(*bounds)).abs().mean(1).sum() / bounds.isfinite().any(0).sum().clamp(min=1)


def _miss(value: Value, estimated: float) -> float:
    return abs(estimated - value.nearest(estimated))


class CtMarkers(Recipe[Scan, Estimated]):
    name = registry.MARKERS
    steps = 600
    needs_folds = True
    needs = f"CTs of which {FEWEST_VALUES} or more in each training set have a value of one of: {', '.join(MARKERS)}"
    description = Description(
        purpose="Estimates clinical markers from a CT, each with an interval. They are no measurements.",
        method="A 3D network of three convolutions on the chest or the extracted lungs at 128 x 128 x 64, or an "
        "ImageNet EfficientNet-B4 on its mean projections. Unless it is trained end to end, the convolutions are "
        "frozen, and the dense layers learn from each scan and two turned and rescanned copies. The loss is the "
        "absolute error over the values that are known; one like <5 counts as met by any estimate under 5. "
        "Training stops early on the validation split. The interval holds 90% of the errors that the folds made on the "
        "training and validation patients. MAE/range is the mean absolute error as a percentage of the range of all "
        "the site's values, and its baseline is the training patients' median. Involvement is model-labelled "
        "unless the table gave lesion masks.",
        data="",
        limits=(
            "A marker depends on treatment, such as oxygen, which the image does not show.",
            "An estimate may rest on what goes with the marker at this site, such as age, a scanner or a protocol.",
            "The interval has one width for all patients, and is too narrow for unusual ones.",
        ),
    )

    def cases(self) -> list[Scan]:
        return [scan for scan in read_scans(self.data) if scan.markers]

    def stratum(self, case: Scan) -> str:
        return case.kernel

    def fit(self, train: Sequence[Scan], val: Sequence[Scan], run: Run) -> nn.Module:
        targets, frozen = list(_targets(train)), not run.options.end_to_end
        self.require(targets and val)
        network = regressor(run.options.variant or registry.MARKER_VARIANTS[0])
        trunk = self._trunk(network, train, run)
        torch.manual_seed(run.options.seed)
        network.aim_at(targets)
        features = Features(network, trunk, partial(_images, network), COPIES, run, self.registry.folder / "features")
        features.prepare([*train, *val])

        def loss(generator: np.random.Generator) -> Tensor:
            scans = draw(generator, [(train, 1)], FROZEN_BATCH if frozen else BATCH)
            return _error(network.votes(features.drawn(scans, generator)), _bounds(targets, scans))

        def validation_loss() -> float:
            return float(_error(network.estimates(features.plain(val))[:, None], _bounds(targets, val)))

        head = nn.ModuleList([network.get_submodule("dense"), network.outputs])
        # The dense layers are new, whatever the convolutions start from.
        anew = run.part("head", start=SCRATCH)
        optimise(head if frozen else network, loss, anew, 1e-3 if frozen else 1e-4, validation_loss=validation_loss)
        if self.fold is None:
            network.targets = tuple(self._with_margins(targets, [*train, *val], run))
        return network.cpu()

    @staticmethod
    def _trunk(network: Regressor, train: Sequence[Scan], run: Run) -> nn.Module:
        if not isinstance(network, VolumeRegressor):
            for backbone in (backbones := network.get_submodule("backbones")).children():
                load_backbone(backbone, PROJECTION_BACKBONE)
            return backbones
        if run.tunes:
            network.cells.load_state_dict(released(registry.REGRESSION).get_submodule("cells").state_dict())
        if (network.whole or not run.tunes) and not run.options.end_to_end:
            layers = [chest_layers(replace(scan), network.whole) for scan in train[:CELL_SCANS]]
            fit_cells(network, layers, [], run.part("cells", steps=max(run.options.steps // 3, 10)))
        return network.cells

    def _with_margins(self, targets: Sequence[Target], scans: Sequence[Scan], run: Run) -> Iterator[Target]:
        """From the errors of the folds, each on patients that it has not seen."""
        folds = patient_folds(self)
        networks = [restore(self.name, self.registry.fold(fold).read(self.name)) for fold in range(FOLDS)]
        outcomes = [self.observe(networks[folds[scan.patient]], scan) for scan in run.track(scans, "Intervals")]
        for target in targets:
            if errors := sorted(_miss(true, found.value) for _, true, found in _known(outcomes, target.name)):
                rank = min(math.ceil(COVERAGE * (len(errors) + 1)), len(errors))
                yield target.model_copy(update={"margin": errors[rank - 1] / (target.spread or 1)})
            else:
                yield target.model_copy(update={"margin": 100.0})

    def observe(self, network: nn.Module, case: Scan) -> Estimated:
        assert isinstance(network, Regressor)
        found = {name: value for name, (value, _) in estimate(network, case.hu, case.lungs > 0).items()}
        outcome = Estimated(case, found, {target.name: target for target in network.targets}, case.involved_percent)
        case.forget()
        return outcome

    def marks(self, network: nn.Module, case: Scan) -> Marks:
        return Marks(found=case.lesions)

    def figures(self, outcomes: Sequence[Estimated]) -> list[Figure]:
        known = {name: among for name in MARKERS if (among := _known(outcomes, name))}
        errors, others = [], []
        for name, among in known.items():
            meaning = MARKERS[name].meaning
            span = float(np.ptp([scan.markers[name].number for scan in self.cases() if name in scan.markers])) or 1
            errors.append(replace(_error_figure(f"{meaning}: MAE/range, %", name, among, span), proves=name))
            kernels = by_value(among, lambda entry: entry[0].scan.kernel)
            others += [
                _error_figure(f"{meaning}, kernel {k}: MAE/range, %", name, own, span) for k, own in kernels.items()
            ]
            paired = [(o.scan.patient, o.involved_percent, true.number) for o, true, _ in among]
            others.append(
                measure(f"{meaning}: correlation of the true value with percent involved", paired, correlation)
            )
            # Only the stored weights have intervals.
            inside = [
                (o.scan.patient, found.low <= true.nearest(found.value) <= found.high)
                for o, true, found in among
                if o.targets[name].margin != MARKERS[name].margin
            ]
            others.append(measure(f"{meaning}: share of true values inside the interval", inside))
        return errors + others

    def scatters(self, outcomes: Sequence[Estimated]) -> list[Scatter]:
        return [
            Scatter(
                f"{marker.meaning}, {marker.unit}",
                "quantity",
                [Point(o.scan, found.value, true.nearest(found.value)) for o, true, found in _known(outcomes, name)],
            )
            for name, marker in MARKERS.items()
        ]


_Known = tuple[Estimated, Value, Estimate]


def _known(outcomes: Sequence[Estimated], name: str) -> list[_Known]:
    return [(o, o.scan.markers[name], o.estimates[name]) for o in outcomes if name in o.scan.markers.keys() & o.targets]


def _error_figure(title: str, name: str, among: Sequence[_Known], span: float) -> Figure:
    return measure(
        title,
        [(o.scan.patient, 100 * _miss(true, found.value) / span) for o, true, found in among],
        baseline=[(o.scan.patient, 100 * _miss(true, o.targets[name].centre) / span) for o, true, _ in among],
        lower_is_better=True,
    )
