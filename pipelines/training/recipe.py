"""What every recipe provides."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, Generic, Protocol, Self, TypeVar

import numpy as np
from torch import nn

from chestnode.pipelines.networks.runtime import restore
from chestnode.pipelines.training.figures import Figure
from chestnode.pipelines.training.loop import Run
from chestnode.weights.registry import ModelError, Registry


class Case(Protocol):
    @property
    def patient(self) -> str: ...
    @property
    def split(self) -> str: ...
    @property
    def trainable(self) -> bool: ...


C = TypeVar("C", bound=Case)
Outcome = TypeVar("Outcome")
T = TypeVar("T")


@dataclass(frozen=True)
class Description:
    """The prose of a model card."""

    purpose: str
    method: str
    data: str
    limits: tuple[str, ...]


class Recipe(ABC, Generic[C, Outcome]):
    name: ClassVar[str]
    steps: ClassVar[int]
    description: ClassVar[Description]
    follows: ClassVar["type[Recipe[Any, Any]] | None"] = None
    """An earlier stage that learnt from the same patients. Each fold holds out what that stage's fold held out."""

    def __init__(self, data: Path, registry: Registry) -> None:
        self.data = data
        self.registry = registry
        self._fold: int | None = None
        self._in_fold: dict[int, Self] = {}
        self.earlier_stage = cache(self._earlier_stage)

    @abstractmethod
    def cases(self) -> list[C]: ...

    @abstractmethod
    def stratum(self, case: C) -> str:
        """What folds should have equal shares of."""

    @abstractmethod
    def fit(self, train: Sequence[C], val: Sequence[C], run: Run) -> nn.Module: ...

    @abstractmethod
    def observe(self, network: nn.Module, case: C) -> Outcome:
        """What the pipeline makes of one held-out case."""

    @abstractmethod
    def figures(self, outcomes: Sequence[Outcome]) -> list[Figure]:
        """The card's table. The first figure decides whether the model may be used."""

    def in_fold(self, fold: int | None) -> Self:
        """This recipe, fed by earlier stages that have not seen the fold's patients."""
        if fold is None or not self.follows:
            return self
        if fold not in self._in_fold:
            twin = self._in_fold[fold] = type(self)(self.data, self.registry)
            twin._fold, twin._in_fold = fold, self._in_fold
        return self._in_fold[fold]

    def _earlier_stage(self, name: str) -> nn.Module:
        """A model that feeds this one: the one trained beside it, or else the released one."""
        registry = self.registry.fold(self._fold)
        if name in registry.entries():
            return restore(name, registry.read(name))
        if self._fold is not None:
            raise ModelError(f"{self.name} needs the folds of {name}. Run `chestnode train {name} --folds` first.")
        return restore(name, Registry().read(name))


def draw(generator: np.random.Generator, shares: Sequence[tuple[Sequence[T], float]], count: int) -> list[T]:
    """Items from groups, each group with its share of the draws. Empty groups are passed over."""
    groups, weights = zip(*((group, share) for group, share in shares if group), strict=True)
    chosen = generator.choice(len(groups), count, p=np.array(weights) / sum(weights))
    return [groups[index][generator.integers(len(groups[index]))] for index in chosen]
