"""What the card of ct-lobes measures."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import nn

from chestnode.pipelines.arrays import LOBES, SIDES, Floats, Labels, lobes_of
from chestnode.pipelines.components import bounds
from chestnode.pipelines.ct.grid import PIXEL_MM, STEP_MM
from chestnode.pipelines.ct.lesions import segment_lesions
from chestnode.pipelines.ct.lobes import boxed, doubt, filled, segment_lobes
from chestnode.pipelines.ct.lungs import segment_lungs
from chestnode.pipelines.findings import FLOOR_PERCENT
from chestnode.pipelines.training.figures import Figure, Observation, Overlap, dice, measure, pooled_dice
from chestnode.pipelines.training.phantom_lungs import PhantomLung, whole_lobes
from chestnode.pipelines.training.scans import Scan

SECTION_MM2 = 100
"""Of lesion in one lobe on one slice, before the lobe counts as involved there."""


@dataclass
class Trial:
    scan: Scan
    overlaps: dict[str, list[float]] = field(default_factory=dict)
    """By method, the overlap of each lobe in a row."""
    withheld: bool = False
    lobectomies_noticed: list[bool] = field(default_factory=list)
    lobes_read: list[tuple[bool, bool]] = field(default_factory=list)
    sections_read: list[tuple[bool, bool]] = field(default_factory=list)
    """Whether we, and whether the radiologist, call each involved."""

    def compare(self, method: str, found: Labels, true: Labels) -> None:
        self.overlaps[method] = [n for label in LOBES.values() for n in Overlap.of(found == label, true == label)]


def _lungs(lobes: Labels) -> Labels:
    return np.asarray(sum(side * np.isin(lobes, list(lobes_of(name).values())) for name, side in SIDES.items()), "u1")


def _stretched(image: NDArray[np.generic], shape: tuple[int, ...], how: Image.Resampling) -> Floats:
    return np.asarray(Image.fromarray(image.astype(np.float32)).resize((shape[1], shape[0]), how))


@dataclass(frozen=True)
class LobeTrials:
    phantoms: dict[Scan, dict[str, PhantomLung]]
    stage: Callable[[str], nn.Module]

    def run(self, network: nn.Module, scan: Scan) -> Trial:
        trial = Trial(scan)
        if scan.has_reading:
            self._against_reading(network, trial)
        elif scan.is_slice:
            self._on_slice(network, trial)
        else:
            true = whole_lobes(scan.lobes)
            lungs = _lungs(true)
            hu = scan.hu if scan.has_image else self._synthesised(scan, lungs)
            found = segment_lobes(network, hu, lungs)
            trial.compare("model", found, true)
            trial.compare("shape", segment_lobes(network, hu, lungs, np.zeros(hu.shape, bool)), true)
            trial.compare("atlas", self._atlas(scan, lungs), true)
            trial.withheld = doubt(found) is not None
            if scan.has_image:
                trial.compare("pipeline", segment_lobes(network, hu, segment_lungs(self.stage("ct-lungs"), hu)), true)
            else:
                rests = (lungs * (true != label) for label in LOBES.values())
                trial.lobectomies_noticed = [doubt(segment_lobes(network, hu, rest)) is not None for rest in rests]
        return trial

    def _atlas(self, scan: Scan, lungs: Labels) -> Labels:
        others = [phantoms for other, phantoms in self.phantoms.items() if other.patient != scan.patient]
        others = others or list(self.phantoms.values())
        return filled(lungs, lambda name, _: torch.stack([lung[name].lobes for lung in others]).sum(0))

    def _synthesised(self, scan: Scan, lungs: Labels) -> Floats:
        hu = np.zeros(lungs.shape, np.float32)
        for name, side in SIDES.items():
            box = bounds(lungs == side)
            image = boxed(self.phantoms[scan][name].image(np.random.default_rng(len(lungs))), side, hu[box].shape)
            hu[box] += image[0].numpy() * (lungs[box] == side)
        return hu

    def _on_slice(self, network: nn.Module, trial: Trial) -> None:
        """Set the slice into its patient's lungs, at the level whose outline it fits best."""
        scan = trial.scan
        lungs = _lungs(whole_lobes(next(other for other in self.phantoms if other.patient == scan.patient).lobes))
        own = bounds(scan.lungs[0] > 0)

        def fitted(image: NDArray[np.generic], level: int, how: Image.Resampling = Image.Resampling.NEAREST) -> Floats:
            placed = np.zeros(lungs.shape[1:], np.float32)
            box = bounds(lungs[level] > 0)
            placed[box] = _stretched(image[0][own], placed[box].shape, how)
            return placed

        levels = np.flatnonzero(lungs.any((1, 2))).tolist()
        level = max(levels, key=lambda level: dice(fitted(scan.lungs, level) > 0, lungs[level] > 0))
        hu, seen = np.zeros(lungs.shape, np.float32), np.zeros(lungs.shape, bool)
        hu[level], seen[level] = fitted(scan.hu, level, Image.Resampling.BILINEAR), True
        true = fitted(scan.lobes, level).astype(np.uint8) * (lungs[level] > 0)
        trial.compare("model", segment_lobes(network, hu, lungs, seen)[level] * (true > 0), true)
        trial.compare("atlas", self._atlas(scan, lungs)[level] * (true > 0), true)

    def _against_reading(self, network: nn.Module, trial: Trial) -> None:
        scan = trial.scan
        lungs = segment_lungs(self.stage("ct-lungs"), scan.hu)
        diseased = segment_lesions(self.stage("ct-lesions"), scan.hu, lungs) > 0
        lobes = segment_lobes(network, scan.hu, lungs)
        for name, label in LOBES.items():
            lobe = lobes == label
            areas_mm2 = (diseased & lobe).sum((1, 2)) * PIXEL_MM**2
            trial.lobes_read.append(
                (100 * diseased[lobe].mean() >= FLOOR_PERCENT, any(name in named for _, named in scan.reading))
            )
            for z_mm, named in scan.reading:
                level = np.clip(round((z_mm - scan.first_slice_mm) / STEP_MM), 0, len(lobes) - 1)
                trial.sections_read.append((areas_mm2[level] >= SECTION_MM2, name in named))


def lobe_figures(trials: Sequence[Trial]) -> list[Figure]:
    def row(name: str, among: Sequence[Trial], method: str = "model", lobe: int | None = None) -> Figure:
        def scored(trial: Trial, method: str) -> Observation:
            overlaps = np.array([trial.overlaps[method]])
            if trial.scan.is_slice:
                return trial.scan.patient, *overlaps[0]
            own = pooled_dice(overlaps) if lobe is None else pooled_dice(overlaps[:, 2 * lobe - 2 : 2 * lobe])
            return trial.scan.patient, own

        return measure(
            name,
            [scored(trial, method) for trial in among],
            lambda rows: pooled_dice(rows) if rows.shape[1] > 1 else float(rows.mean()),
            baseline=[scored(trial, "atlas") for trial in among],
        )

    def share(name: str, values: Callable[[Trial], Sequence[bool]]) -> Figure:
        return measure(name, [(trial.scan.patient, value) for trial in trials for value in values(trial)])

    def agreement(unit: str, calls: Callable[[Trial], Sequence[tuple[bool, bool]]]) -> list[Figure]:
        return [
            share(
                f"{unit} that the radiologist calls involved: found", lambda t: [we for we, they in calls(t) if they]
            ),
            share(
                f"Other {unit.lower()}: not called involved", lambda t: [not we for we, they in calls(t) if not they]
            ),
        ]

    drawn = [trial for trial in trials if trial.overlaps]
    real, maps = ([trial for trial in drawn if trial.scan.has_image == imaged] for imaged in (True, False))
    volumes = [trial for trial in real if not trial.scan.is_slice and trial.scan.lobes_by == "people"]
    return [
        row("Real volume: mean Dice", volumes),
        row("Real slices: mean of each lobe's pooled Dice", [trial for trial in real if trial.scan.is_slice]),
        row("Real volume, inside the lungs of ct-lungs", volumes, "pipeline"),
        *(row(f"Real volume: {name.replace('_', ' ')}", volumes, lobe=label) for name, label in LOBES.items()),
        row(
            "Real volume with lobes by a model, used to choose settings",
            [t for t in real if t.scan.lobes_by == "model"],
        ),
        row("Maps with synthesised images: mean Dice", maps),
        row("Maps with synthesised images: right middle", maps, lobe=LOBES["right_middle"]),
        row("Maps, from shape alone: mean Dice", maps, "shape"),
        row("Maps, from shape alone: right middle", maps, "shape", LOBES["right_middle"]),
        share("Maps whose lobes are withheld as implausible", lambda t: [] if t.scan.has_image else [t.withheld]),
        share("The same with one lobe cut out", lambda t: t.lobectomies_noticed),
        *agreement("Lobes", lambda trial: trial.lobes_read),
        *agreement("Sections of lobes", lambda trial: trial.sections_read),
    ]
