"""Networks as the bytes of a `.safetensors` file."""

from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from chestnode.pipelines.networks.architectures import RegionClassifier
from chestnode.pipelines.networks.ensemble import FROZEN
from chestnode.weights import backbones

VARIANT = "variant"
"""The key of the architecture's name, where a model may have several."""
_SCALE = ".scale"
_NEVER = -30.0


def serialise(network: nn.Module) -> bytes:
    """In half precision. ResNet-50 would then be larger than all other models together, so its filters get 8 bits."""
    stored = {}
    if variant := getattr(network, "variant", ""):
        stored[VARIANT] = torch.tensor(list(variant.encode()), dtype=torch.uint8)
    for key, values in network.state_dict().items():
        if variant == FROZEN and key.startswith("backbones."):
            continue
        if isinstance(network, RegionClassifier) and values.ndim == 4:
            stored[key + _SCALE] = scale = (values.abs().amax((1, 2, 3), keepdim=True) / 127).clamp(min=1e-6).half()
            stored[key] = (values / scale).round().clamp(-127, 127).to(torch.int8).contiguous()
        else:
            stored[key] = (values.half() if values.is_floating_point() else values).contiguous()
    return safetensors.torch.save(stored)


def load_backbone(backbone: nn.Module, name: str, prefix: str = "", beside: Path | None = None) -> None:
    pretrained = safetensors.torch.load(backbones.read(name, beside))
    learnt = [key for key in backbone.state_dict() if not key.endswith("num_batches_tracked")]
    backbone.load_state_dict({key: pretrained[prefix + key] for key in learnt})


def read_state(name: str, weights: bytes) -> dict[str, Tensor]:
    state = safetensors.torch.load(weights)
    for key in [key.removesuffix(_SCALE) for key in state if key.endswith(_SCALE)]:
        state[key] = state[key] * state.pop(key + _SCALE).float()
    if name == "ct-lesions" and len(state["1.bias"]) == 1:
        # Up to 0.2.0 it knew no classes. It gets an output for consolidation that never fires.
        state["1.weight"] = F.pad(state["1.weight"], (0, 0, 0, 0, 0, 0, 0, 1))
        state["1.bias"] = F.pad(state["1.bias"], (0, 1), value=_NEVER)
    return state
