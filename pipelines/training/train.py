"""Fits a recipe on the training split, or on the folds of a cross-validation."""

import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from sklearn.model_selection import StratifiedGroupKFold

from chestnode.pipelines.networks.storage import serialise
from chestnode.pipelines.training.loop import Run
from chestnode.pipelines.training.recipe import C, Recipe
from chestnode.pipelines.training.tables import SPLITS

FOLDS = 5
VALIDATION_PARTS = 7
"""Within a fold, one part in so many of the training patients stands in for the `val` split."""


def _grouped(recipe: Recipe[C, Any], cases: Sequence[C], count: int) -> dict[str, int]:
    """Each patient's place in one of `count` groups with like shares of each stratum."""
    strata, patients = [recipe.stratum(case) for case in cases], [case.patient for case in cases]
    if max(Counter(strata).values(), default=0) < count:  # Too few to stratify.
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


def train(
    recipe: Recipe[Any, Any], fold: int | None, steps: int, seed: int, on_step: Callable[[int, float], None]
) -> Path:
    """Fit and store one network, and return its folder."""
    registry = recipe.registry.fold(fold)
    train_cases, val_cases, _ = partition(recipe, fold)
    torch.manual_seed(seed)
    run = Run(steps, seed, registry.folder / f"{recipe.name}-{steps}-{seed}.checkpoint", on_step)
    registry.add(recipe.name, serialise(recipe.in_fold(fold).fit(train_cases, val_cases, run)))
    return registry.folder
