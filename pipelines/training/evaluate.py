"""Measures stored weights on held-out patients, and decides whether they may be used."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import nn

from chestnode.pipelines.networks.runtime import restore
from chestnode.pipelines.networks.storage import serialise
from chestnode.pipelines.training.cases import Case
from chestnode.pipelines.training.detecting import Detecting
from chestnode.pipelines.training.figures import Figure
from chestnode.pipelines.training.loop import Tracker
from chestnode.pipelines.training.options import Note
from chestnode.pipelines.training.recipe import Marks, Recipe
from chestnode.pipelines.training.thresholds import Aim
from chestnode.pipelines.training.train import FOLDS, partition
from chestnode.weights.errors import ModelError
from chestnode.weights.registry import ALL_MODELS, Registry

FEWEST_PATIENTS = 10
DOUBT = 0.025
"""The share of resamples in which a site's model may fail to beat its baseline. Several outputs share it."""


@dataclass(frozen=True)
class Measured:
    title: str
    outcomes: list[Any]
    figures: list[Figure]
    judges: dict[str, tuple[Recipe[Any, Any], nn.Module]]
    """By case, the stages and the network that held it out."""

    def marks(self, case: Case) -> Marks:
        stages, network = self.judges[case.id]
        return stages.marks(network, case)


def unseen(recipe: Recipe[Any, Any], fold: int | None) -> list[Any]:
    """At a site, that is every patient whom neither this model nor a stage before it has learnt from."""
    if not recipe.at_site:
        return partition(recipe, fold)[2]
    earlier = ALL_MODELS[: ALL_MODELS.index(recipe.name) + 1]
    stages = [name for name in earlier if name.split("-")[0] == recipe.name.split("-")[0]]
    learnt = {patient for name in stages for patient in Note.of(recipe.registry.fold(fold), name).patients}
    return [c for c in (recipe.cases() if fold is None else partition(recipe, fold)[2]) if c.patient not in learnt]


def held_out(
    recipe: Recipe[Any, Any],
    folds: Sequence[int | None],
    track: Tracker,
    title: str = "",
    source: Registry | None = None,
) -> Measured:
    outcomes, judges = [], {}
    for fold in folds:
        stages, network = (
            recipe.in_fold(fold),
            restore(recipe.name, (source or recipe.registry).fold(fold).read(recipe.name)),
        )
        for case in track(unseen(recipe, fold), "Measuring" if fold is None else f"Fold {fold}"):
            outcomes.append(stages.observe(network, case))
            judges[case.id] = stages, network
            if recipe.at_site:
                case.forget()
    return Measured(title, outcomes, recipe.figures(outcomes) if outcomes else [], judges)


def adopt(recipe: Recipe[Any, Any]) -> None:
    """A model that was not trained in the folder is the released one."""
    if recipe.name not in recipe.registry.entries():
        if recipe.name not in Registry().entries():
            raise ModelError(f"{recipe.name} is not in {recipe.registry.folder}, and none is released. Train it first.")
        Note().keep(recipe.registry, recipe.name, Registry().read(recipe.name))


def set_threshold(recipe: Recipe[Any, Any], aim: Aim) -> None:
    """On the validation patients, who then no longer count as held out. The model gets a new version."""
    if not isinstance(recipe, Detecting):
        raise ModelError(f"{recipe.name} has no threshold to set.")
    registry, name, val = recipe.registry, recipe.name, partition(recipe, None)[1]
    network, note = restore(name, registry.read(name)), Note.of(registry, name)
    threshold = recipe.set_threshold(network, val, aim)
    patients = note.patients.union(case.patient for case in val if not aim.threshold)
    changes = {"patients": patients, "threshold": f"Its threshold was set to {threshold:.2f}, {aim}."}
    note.model_copy(update=changes).keep(registry, name, serialise(network))


def evaluate(recipe: Recipe[Any, Any], track: Tracker) -> list[Measured]:
    """Record whether the model may be used. Folds count if all were trained as it was."""
    registry, name = recipe.registry, recipe.name
    whom = "patients that they have not seen" if recipe.at_site else "the test split"
    tables = [held_out(recipe, [None], track, f"The stored weights, on {whom}")]
    folds, made = list(map(registry.fold, range(FOLDS))), Note.of(registry, name).made
    if all(name in fold.entries() and Note.of(fold, name).made == made for fold in folds):
        tables.append(held_out(recipe, range(FOLDS), track, f"The recipe, in {FOLDS}-fold cross-validation by patient"))
    if not any(table.outcomes for table in tables):
        raise ModelError(f"No held-out study has the labels to measure {name}. It needs {recipe.needs}.")
    proven, targets = judge([table.figures for table in tables], surely=recipe.at_site)
    stages = {stage: recipe.source_of(stage).entry(stage) for stage in sorted({*recipe.reads, *recipe.stages_used})}
    rests_on = {
        stage: entry.version
        for stage, entry in stages.items()
        if stage in recipe.reads or (recipe.at_site and entry.sha256 != Registry().entry(stage).sha256)
    }
    registry.judge(name, beats_baseline=proven, proven_targets=targets, rests_on=rests_on)
    shipped = Registry().entries().get(name)
    if recipe.at_site and shipped and shipped.sha256 != registry.entry(name).sha256:
        tables.insert(1, held_out(recipe, [None], track, "The released weights, on the same patients", Registry()))
    return [table for table in tables if table.outcomes]


def judge(tables: Sequence[Sequence[Figure]], *, surely: bool) -> tuple[bool, tuple[str, ...]]:
    """Whether the model is proven, and which of its outputs are. The last table is the largest.

    Every deciding figure must beat its baseline. `surely`, one of the last table must do so beyond chance, since
    a network that has learnt nothing beats the median half of the time. An output always must.
    """

    def hold(groups: Sequence[Sequence[Figure]], doubt: float, surely: bool = True) -> bool:
        measured = [figure for group in groups for figure in group if not math.isnan(figure.value)]
        sure = not surely or any(f.patients >= FEWEST_PATIENTS and f.doubt < doubt for f in groups[-1])
        return bool(measured) and sure and all(figure.beats_baseline for figure in measured)

    names = sorted({figure.proves for table in tables for figure in table if figure.proves})
    targets = [n for n in names if hold([[f for f in table if f.proves == n] for table in tables], DOUBT / len(names))]
    deciding = [[f for f in table if f.decides or (f is table[0] and not f.proves)] for table in tables]
    return hold(deciding, DOUBT, surely) if any(deciding) else bool(targets), tuple(targets)
