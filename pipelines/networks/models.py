"""The networks that may be used on patients."""

from typing import TypeVar

from torch import nn

from chestnode.pipelines.networks.runtime import accelerated, best_device, restore
from chestnode.weights.registry import MODELS, Registry, is_regressor

Network = TypeVar("Network", bound=nn.Module)


class Models:
    def __init__(self, registry: Registry) -> None:
        self.device, entries = best_device(), registry.entries()
        markers = [name for name, entry in entries.items() if is_regressor(name) and entry.beats_baseline]
        self._entries = {name: registry.entry(name) for name in (*MODELS, *markers)}
        self._networks = {
            name: accelerated(restore(name, registry.read_proven(name)), self.device) for name in self._entries
        }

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
