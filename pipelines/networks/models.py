"""The networks that may be used on patients."""

from copy import copy
from typing import Self, TypeVar

from torch import nn

from chestnode.pipelines.networks.runtime import accelerated, best_device, restore
from chestnode.weights.registry import MODELS, Entry, Registry, is_regressor
from chestnode.weights.selection import Chosen

Network = TypeVar("Network", bound=nn.Module)


class Models:
    def __init__(self, registry: Registry) -> None:
        self.device = best_device()
        self._entries: dict[str, Entry] = {}
        self._networks: dict[str, nn.Module] = {}
        markers = [name for name, entry in registry.entries().items() if is_regressor(name) and entry.beats_baseline]
        for name in dict.fromkeys((*MODELS, *markers)):
            self._load(name, registry)

    def with_chosen(self, chosen: Chosen) -> Self:
        """These models, with a site's in their place or beside them."""
        models = copy(self)
        models._entries, models._networks = dict(self._entries), dict(self._networks)
        for name, folder in chosen.items():
            models._load(name, Registry(folder))
        return models

    def __contains__(self, name: str) -> bool:
        return name in self._networks

    def __getitem__(self, name: str) -> nn.Module:
        return self._networks[name]

    def get(self, name: str, architecture: type[Network]) -> Network:
        network = self._networks[name]
        assert isinstance(network, architecture)
        return network

    def proves(self, name: str, target: str) -> bool:
        return target in self._entries[name].proven_targets

    def versions(self, pipeline: str) -> dict[str, str]:
        return {name: entry.version for name, entry in self._entries.items() if name.startswith(f"{pipeline}-")}

    def _load(self, name: str, registry: Registry) -> None:
        self._entries[name] = registry.entry(name)
        self._networks[name] = accelerated(restore(name, registry.read_proven(name), registry.folder), self.device)
