"""Fits a recipe on the training split, or on the folds of a cross-validation."""

import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from sklearn.model_selection import StratifiedGroupKFold

from chestnode.pipelines.networks.runtime import serialise
from chestnode.pipelines.training.loop import Run
from chestnode.pipelines.training.recipe import C, Recipe
from chestnode.pipelines.training.tables import SPLITS
from chestnode.weights.registry import Registry

FOLDS = 5
VALIDATION_PARTS = 7
"""Within a fold, one part in so many of the training patients stands in for the `val` split."""


def _parts(recipe: Recipe[C, Any], cases: Sequence[C], count: int, index: int) -> tuple[list[C], list[C]]:
    """The cases outside and inside one of `count` groups of patients."""
    splitter = StratifiedGroupKFold(count, shuffle=True, random_state=0)
    splits = splitter.split(cases, [recipe.stratum(case) for case in cases], [case.patient for case in cases])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")  # A small stratum cannot be in every part.
        outside, inside = list(splits)[index]
    return [cases[i] for i in outside], [cases[i] for i in inside]


def partition(recipe: Recipe[C, Any], fold: int | None) -> tuple[list[C], list[C], list[C]]:
    """Training, validation and test cases: the collection's own split, or those of a fold."""
    cases = recipe.cases()
    if fold is None:
        train, val, test = ([case for case in cases if case.split == split] for split in SPLITS)
    else:
        rest, test = _parts(recipe, cases, FOLDS, fold)
        train, val = _parts(recipe, rest, VALIDATION_PARTS, 0)
    return [case for case in train if case.trainable], [case for case in val if case.trainable], test


def fold_registry(registry: Registry, fold: int | None) -> Registry:
    return registry if fold is None else Registry(registry.folder / "folds" / str(fold))


def train(
    recipe: Recipe[Any, Any], fold: int | None, steps: int, seed: int, on_step: Callable[[int, float], None]
) -> Path:
    """Fit and store one network, and return its folder."""
    registry = fold_registry(recipe.registry, fold)
    train_cases, val_cases, _ = partition(recipe, fold)
    torch.manual_seed(seed)
    run = Run(steps, seed, registry.folder / f"{recipe.name}-{steps}-{seed}.checkpoint", on_step)
    registry.add(recipe.name, serialise(recipe.fit(train_cases, val_cases, run)))
    return registry.folder
