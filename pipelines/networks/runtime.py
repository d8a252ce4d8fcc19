"""Turns stored weights into networks, and runs them."""

from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from chestnode.pipelines.networks import lungmask
from chestnode.pipelines.networks.catalogue import ARCHITECTURES
from chestnode.pipelines.networks.ensemble import FROZEN, FilmEnsemble
from chestnode.pipelines.networks.storage import VARIANT, load_backbone, read_state
from chestnode.weights.backbones import MEMBERS
from chestnode.weights.registry import REGRESSION, is_regressor

BATCH = 8
_ON_GPU: WeakKeyDictionary[nn.Module, nn.Module] = WeakKeyDictionary()
"""Twins for the forward passes. Heads and Grad-CAM are small, and stay with the originals on the CPU."""


def restore(name: str, weights: bytes, folder: Path | None = None) -> nn.Module:
    """`folder` may hold the backbones that the weights leave out."""
    state = read_state(name, weights)
    variant = [bytes(state.pop(VARIANT).tolist()).decode()] if VARIANT in state else []
    network: nn.Module
    if variant == [lungmask.VARIANT]:
        network = lungmask.Lungmask(lungmask.CLASSES[name])
    else:
        network = ARCHITECTURES[REGRESSION if is_regressor(name) else name](*variant)
    if isinstance(network, FilmEnsemble) and network.variant == FROZEN:
        for backbone, member in zip(network.backbones, MEMBERS, strict=True):
            load_backbone(backbone, member, beside=folder)
        state |= network.backbones.state_dict(prefix="backbones.")
    network.load_state_dict(state)
    return channels_last(network).eval().requires_grad_(False)


def channels_last(network: nn.Module) -> nn.Module:
    """The memory layout in which convolutions run fastest on a CPU."""
    nn.utils.convert_conv2d_weight_memory_format(network, torch.channels_last)
    return nn.utils.convert_conv3d_weight_memory_format(network, torch.channels_last_3d)


def best_device() -> str:
    """A GPU counts only if a convolution runs on it: torch also lists those that it has no kernels for."""
    with suppress(RuntimeError):
        if torch.cuda.is_available():
            nn.Conv2d(1, 1, 3).cuda()(torch.ones(1, 1, 8, 8, device="cuda")).sum().item()
            return "cuda"
    return "cpu"


def accelerated(network: nn.Module, device: str) -> nn.Module:
    """Have `predict` run this network on the device. Its weights must not change afterwards."""
    if device == "cuda":
        torch.backends.cudnn.allow_tf32 = False  # It rounds enough to move an outline.
        _ON_GPU[network] = deepcopy(network).cuda()
    return network


def coarse_precision(device: str) -> torch.autocast:
    """bfloat16 where the processor has it: twice as fast there, and far slower elsewhere."""
    native = torch.cuda.is_bf16_supported(False) if device == "cuda" else torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(device, torch.bfloat16, enabled=native)


def predict_coarsely(network: nn.Module, images: Tensor) -> Tensor:
    """For feature maps that are only averaged, which takes the rounding out. No outline or vote may depend on it."""
    with coarse_precision("cpu"):
        return predict(network, images).float()


@torch.no_grad()
def predict(network: nn.Module, images: Tensor) -> Tensor:
    """Of slices or volumes. What goes in and comes out is on the CPU."""
    network = _ON_GPU.get(network, network)
    device = next(network.parameters()).device
    layout = torch.channels_last if images.ndim == 4 else torch.contiguous_format
    return torch.cat(
        [network(batch.to(device).contiguous(memory_format=layout)).cpu() for batch in images.split(BATCH)]
    )
