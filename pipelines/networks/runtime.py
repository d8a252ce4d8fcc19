"""Turns stored weights into networks, and runs them."""

import safetensors.torch
import torch
from torch import Tensor, nn

from chestnode.pipelines.networks.catalogue import ARCHITECTURES

BATCH = 8


def serialise(network: nn.Module) -> bytes:
    state = network.state_dict()
    return safetensors.torch.save(
        {k: (v.half() if v.is_floating_point() else v).contiguous() for k, v in state.items()}
    )


def restore(name: str, weights: bytes) -> nn.Module:
    network = ARCHITECTURES[name]()
    network.load_state_dict(safetensors.torch.load(weights))
    return channels_last(network).eval().requires_grad_(False)


def channels_last(network: nn.Module) -> nn.Module:
    """The memory layout in which convolutions run fastest on a CPU."""
    converted: nn.Module = network.to(memory_format=torch.channels_last)
    return converted


@torch.no_grad()
def predict(network: nn.Module, images: Tensor) -> Tensor:
    return torch.cat([network(batch.contiguous(memory_format=torch.channels_last)) for batch in images.split(BATCH)])
