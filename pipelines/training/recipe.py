"""What every recipe provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import numpy as np
from torch import nn

from chestnode.pipelines.arrays import Floats, Labels, Mask
from chestnode.pipelines.ct import lungs as ct_lungs
from chestnode.pipelines.cxr import lungs as cxr_lungs
from chestnode.pipelines.networks.catalogue import ARCHITECTURES
from chestnode.pipelines.networks.runtime import restore
from chestnode.pipelines.networks.storage import load_backbone
from chestnode.pipelines.training.cases import Case, is_site
from chestnode.pipelines.training.figures import Figure, Scatter
from chestnode.pipelines.training.loop import Run
from chestnode.pipelines.training.options import Note
from chestnode.weights.backbones import XRAY
from chestnode.weights.errors import ModelError
from chestnode.weights.registry import Registry

C = TypeVar("C", bound=Case)
Outcome = TypeVar("Outcome")
Network = TypeVar("Network", bound=nn.Module)
T = TypeVar("T")

DENSENET, RESNET = "densenet121.tv_in1k", "resnet18.a1_in1k"


@dataclass(frozen=True)
class Description:
    """The prose of a model card."""

    purpose: str
    method: str
    data: str
    limits: tuple[str, ...]


class Marks(NamedTuple):
    """What to draw on a case's image."""

    found: Labels | Mask | None = None
    true: Labels | Mask | None = None
    heat: Floats | None = None


class Recipe(ABC, Generic[C, Outcome]):
    name: ClassVar[str]
    steps: ClassVar[int]
    description: ClassVar[Description]
    needs: ClassVar[str]
    """What a site's table must hold."""
    follows: ClassVar["type[Recipe[Any, Any]] | None"] = None
    """An earlier stage that learnt from the same patients. Each fold holds out what that stage's fold held out."""
    reads: ClassVar[tuple[str, ...]] = ()
    """The earlier stage whose features it reads, and without which it means nothing."""
    needs_folds: ClassVar[bool] = False

    def __init__(self, data: Path, registry: Registry) -> None:
        self.data = data
        self.registry = registry
        self.at_site = is_site(data)
        self.fold: int | None = None
        self.stages_used: set[str] = set()
        self._in_fold: dict[int, Self] = {}
        self.earlier_stage = cache(self._earlier_stage)

    @abstractmethod
    def cases(self) -> list[C]: ...

    def stratum(self, case: C) -> str:
        """What folds should have equal shares of."""
        return case.source

    @abstractmethod
    def fit(self, train: Sequence[C], val: Sequence[C], run: Run) -> nn.Module: ...

    @abstractmethod
    def observe(self, network: nn.Module, case: C) -> Outcome:
        """What the pipeline makes of one held-out case."""

    @abstractmethod
    def figures(self, outcomes: Sequence[Outcome]) -> list[Figure]:
        """The card's table. The first figure decides whether the model may be used."""

    @abstractmethod
    def scatters(self, outcomes: Sequence[Outcome]) -> list[Scatter]:
        """What the page plots, and breaks down by group."""

    def marks(self, network: nn.Module, case: C) -> Marks:
        return Marks()

    def film_lungs(self, canvas: Floats) -> Labels:
        return cxr_lungs.segment_lungs(self.earlier_stage("cxr-lungs"), canvas)

    def scan_lungs(self, hu: Floats) -> Labels:
        return ct_lungs.segment_lungs(self.earlier_stage("ct-lungs"), hu)

    def require(self, enough: object) -> None:
        if not enough:
            raise ModelError(f"There are too few labelled studies for {self.name}. It needs {self.needs}.")

    def starting(self, run: Run, architecture: type[Network], imagenet: str = "") -> Network:
        """The released network if that is to be fine-tuned, and else a new one on this pretrained backbone."""
        network = released(self.name).requires_grad_() if run.tunes else ARCHITECTURES[self.name]()
        if imagenet and not run.tunes:
            name = XRAY if run.options.start == XRAY else imagenet
            load_backbone(network.get_submodule("backbone"), name, "features." * (imagenet == DENSENET))
        assert isinstance(network, architecture)
        return network

    def in_fold(self, fold: int | None) -> Self:
        """This recipe, fed by earlier stages that have not seen the fold's patients."""
        if fold is None or not (self.follows or self.at_site):
            return self
        if fold not in self._in_fold:
            twin = self._in_fold[fold] = type(self)(self.data, self.registry)
            twin.fold, twin._in_fold = fold, self._in_fold
        return self._in_fold[fold]

    def source_of(self, name: str) -> Registry:
        """Of a model that feeds this one: the folder in which it was trained beside it, or else the released one."""
        own, entry = self.registry.fold(self.fold), self.registry.entries().get(name)
        if self.at_site and not (entry and (entry.beats_baseline or name in self.reads)):
            return Registry()  # The node would not run any other.
        if name in own.entries():
            return own
        # No released model has seen a site's patients.
        has_seen = bool(Note.of(self.registry, name).options) if self.at_site else self._follows(name)
        if self.fold is not None and has_seen:
            raise ModelError(f"{self.name} needs the folds of {name}. Run `chestnode train {name} --folds` first.")
        return self.registry if name in self.registry.entries() else Registry()

    @classmethod
    def _follows(cls, name: str) -> bool:
        return bool(cls.follows and (cls.follows.name == name or cls.follows._follows(name)))

    def _earlier_stage(self, name: str) -> nn.Module:
        self.stages_used.add(name)
        return restore(name, self.source_of(name).read(name))


def released(name: str) -> nn.Module:
    return restore(name, Registry().read(name))


def draw(generator: np.random.Generator, shares: Sequence[tuple[Sequence[T], float]], count: int) -> list[T]:
    """Items from groups, each group with its share of the draws. Empty groups are passed over."""
    groups, weights = zip(*((group, share) for group, share in shares if group), strict=True)
    chosen = generator.choice(len(groups), count, p=np.array(weights) / sum(weights))
    return [groups[index][generator.integers(len(groups[index]))] for index in chosen]


def by_value(items: Sequence[T], value: Callable[[T], str]) -> dict[str, list[T]]:
    """In the order of the values. Items without one are left out."""
    groups: dict[str, list[T]] = {}
    for item in items:
        groups.setdefault(value(item), []).append(item)
    return {name: groups[name] for name in sorted(groups) if name}
