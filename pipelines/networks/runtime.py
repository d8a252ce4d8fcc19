"""Turns stored weights into networks, and runs them."""

import torch
from torch import Tensor, nn

from chestnode.pipelines.networks.catalogue import ARCHITECTURES
from chestnode.pipelines.networks.storage import read_state
from chestnode.weights.registry import REGRESSION, is_regressor

BATCH = 8


def restore(name: str, weights: bytes) -> nn.Module:
    network = ARCHITECTURES[REGRESSION if is_regressor(name) else name]()
    network.load_state_dict(read_state(name, weights))
    return channels_last(network).eval().requires_grad_(False)


def channels_last(network: nn.Module) -> nn.Module:
    """The memory layout in which convolutions run fastest on a CPU."""
    nn.utils.convert_conv2d_weight_memory_format(network, torch.channels_last)
    return nn.utils.convert_conv3d_weight_memory_format(network, torch.channels_last_3d)


@torch.no_grad()
def predict(network: nn.Module, images: Tensor) -> Tensor:
    return torch.cat([network(batch.contiguous(memory_format=torch.channels_last)) for batch in images.split(BATCH)])
