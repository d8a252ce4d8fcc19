"""Fits a recipe on the training split, or on the folds of a cross-validation."""

import hashlib
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from sklearn.model_selection import StratifiedGroupKFold

from chestnode.pipelines.networks.storage import serialise
from chestnode.pipelines.tables.cells import SPLITS
from chestnode.pipelines.training.loop import Run, Tracker, untracked
from chestnode.pipelines.training.options import Note, Options
from chestnode.pipelines.training.recipe import C, Recipe

FOLDS = 5
VALIDATION_PARTS = 7
"""Within a fold, one part in so many of the training patients stands in for the `val` split."""


def _grouped(recipe: Recipe[C, Any], cases: Sequence[C], count: int) -> dict[str, int]:
    """Each patient's place in one of `count` groups with like shares of each stratum."""
    strata, patients = [recipe.stratum(case) for case in cases], [case.patient for case in cases]
    if min(max(Counter(strata).values(), default=0), len(set(patients))) < count:  # Too few to stratify.
        return {patient: index % count for index, patient in enumerate(dict.fromkeys(patients))}
    splits = StratifiedGroupKFold(count, shuffle=True, random_state=0).split(cases, strata, patients)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")  # A small stratum cannot be in every part.
        return {cases[index].patient: group for group, (_, inside) in enumerate(splits) for index in inside}


def patient_folds(recipe: Recipe[C, Any]) -> dict[str, int]:
    earlier = patient_folds(recipe.follows(recipe.data, recipe.registry)) if recipe.follows else {}
    others = [case for case in recipe.cases() if case.patient not in earlier]
    return earlier | _grouped(recipe, others, FOLDS)


def partition(recipe: Recipe[C, Any], fold: int | None) -> tuple[list[C], list[C], list[C]]:
    """Training, validation and test cases: the collection's own split, or those of a fold."""
    cases = recipe.cases()
    if fold is None:
        train, val, test = ([case for case in cases if case.split == split] for split in SPLITS)
    else:
        folds = patient_folds(recipe)
        rest, test = ([case for case in cases if (folds[case.patient] == fold) == held] for held in (False, True))
        parts = _grouped(recipe, rest, VALIDATION_PARTS)
        train, val = ([case for case in rest if (parts[case.patient] == 0) == held] for held in (False, True))
    return [case for case in train if case.trainable], [case for case in val if case.trainable], test


def _data_digest(data: Path) -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(data.glob("*/*.csv")))).hexdigest()[:12]


def _digest(recipe: Recipe[Any, Any], options: Options) -> str:
    stages = [recipe.source_of(name).entry(name).version for name in recipe.reads]
    return hashlib.sha256(f"{options} {stages} {_data_digest(recipe.data)}".encode()).hexdigest()[:12]


def is_trained(recipe: Recipe[Any, Any], fold: int | None, options: Options) -> bool:
    """With these options, on these data."""
    registry = recipe.registry.fold(fold)
    note, entry = Note.of(registry, recipe.name), registry.entries().get(recipe.name)
    return bool(entry and entry.version == note.version and note.recipe == _digest(recipe.in_fold(fold), options))


def train(
    recipe: Recipe[Any, Any],
    fold: int | None,
    options: Options,
    on_step: Callable[[int, float], None],
    track: Tracker = untracked,
) -> Path:
    """Fit and store one network, and return its folder."""
    registry, stages = recipe.registry.fold(fold), recipe.in_fold(fold)
    train_cases, val_cases, _ = partition(recipe, fold)
    recipe.require(train_cases)
    torch.manual_seed(options.seed)
    digest = _digest(stages, options)
    run = Run(options, registry.folder / f"{recipe.name}-{digest}.checkpoint", on_step, track)
    weights = serialise(stages.fit(train_cases, val_cases, run))
    patients = frozenset(case.patient for case in (*train_cases, *val_cases))
    Note(
        recipe=digest, data=_data_digest(recipe.data), options=options, patients=patients, remarks=tuple(run.remarks)
    ).keep(registry, recipe.name, weights)
    return registry.folder
