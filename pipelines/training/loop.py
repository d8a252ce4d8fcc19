"""The one training loop."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import timm
import torch
from torch import Tensor, nn

from chestnode.pipelines.networks.runtime import channels_last

CHECKPOINT_STEPS = 50
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
"""Where a network is while it learns, and so where a loss must put its batch."""

Loss = Callable[[np.random.Generator], Tensor]
"""Draws a batch and returns its loss."""


@dataclass(frozen=True)
class Run:
    steps: int
    seed: int
    checkpoint: Path
    """Resumed if it exists, and removed at the end."""
    on_step: Callable[[int, float], None]


def start_from_imagenet(backbone: nn.Module, hub_name: str, prefix: str = "") -> None:
    pretrained = timm.create_model(hub_name, pretrained=True).state_dict()
    backbone.load_state_dict({key: pretrained[prefix + key] for key in backbone.state_dict()})


def freeze(backbone: nn.Module, up_to: str) -> None:
    """Keep the weights of the stages before this one."""
    for name, stage in backbone.named_children():
        if name == up_to:
            return
        stage.requires_grad_(False)


def fast_precision() -> torch.autocast:
    """bfloat16 where the processor has it: twice as fast there, and far slower elsewhere."""
    native = torch.cuda.is_bf16_supported(False) if DEVICE.type == "cuda" else torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(DEVICE.type, torch.bfloat16, enabled=native)


def optimise(network: nn.Module, loss: Loss, run: Run, learning_rate: float) -> None:
    """AdamW on a one-cycle schedule. Each step has its own seed, so a resumed run equals an unbroken one."""
    channels_last(network).to(DEVICE).train()
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d) and not module.weight.requires_grad:
            module.eval()
    parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
    optimiser = torch.optim.AdamW(parameters, learning_rate, weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, learning_rate, run.steps, pct_start=0.15)
    if run.checkpoint.exists():
        saved = torch.load(run.checkpoint, "cpu", weights_only=True)
        network.load_state_dict(saved["network"])
        optimiser.load_state_dict(saved["optimiser"])
        schedule.load_state_dict(saved["schedule"])
    run.checkpoint.parent.mkdir(parents=True, exist_ok=True)
    for step in range(schedule.last_epoch + 1, run.steps + 1):
        generator = np.random.default_rng([run.seed, step])
        torch.manual_seed(generator.integers(2**32))
        value = loss(generator)
        optimiser.zero_grad()
        value.backward()
        nn.utils.clip_grad_norm_(parameters, 5.0)
        optimiser.step()
        schedule.step()
        if step % CHECKPOINT_STEPS == 0:
            state = {"network": network, "optimiser": optimiser, "schedule": schedule}
            partial = run.checkpoint.with_suffix(".partial")
            torch.save({name: part.state_dict() for name, part in state.items()}, partial)  # type: ignore[attr-defined]
            partial.replace(run.checkpoint)
        run.on_step(step, value.item())
    run.checkpoint.unlink(missing_ok=True)
    network.cpu().eval()
