"""The networks that may be used on patients."""

from typing import TypeVar

from torch import nn

from chestnode.pipelines.networks.runtime import restore
from chestnode.weights.registry import MODELS, Registry

Network = TypeVar("Network", bound=nn.Module)


class Models:
    def __init__(self, registry: Registry) -> None:
        self._networks = {name: restore(name, registry.read_proven(name)) for name in MODELS}
        self._versions = {name: registry.entry(name).version for name in MODELS}

    def __getitem__(self, name: str) -> nn.Module:
        return self._networks[name]

    def get(self, name: str, architecture: type[Network]) -> Network:
        network = self._networks[name]
        assert isinstance(network, architecture)
        return network

    def versions(self, pipeline: str) -> dict[str, str]:
        return {name: version for name, version in self._versions.items() if name.startswith(f"{pipeline}-")}
