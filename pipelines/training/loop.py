"""The one training loop."""

import math
from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from io import BytesIO
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from chestnode.pipelines.networks.runtime import channels_last, coarse_precision
from chestnode.pipelines.training.options import RELEASED, Options
from chestnode.weights.files import write_whole

CHECKPOINT_STEPS = 50
PATIENCE = 3
"""Checkpoints without a better validation loss, after which a run that has one ends."""
TUNING_RATE = 0.25
"""Of a recipe's learning rate, for weights that have learnt their job already."""
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
"""Where a network is while it learns, and so where a loss must put its batch."""

Loss = Callable[[np.random.Generator], Tensor]
"""Draws a batch and returns its loss."""
Tracker = Callable[[Sequence[Any], str], Iterable[Any]]
"""Shows progress through a labelled sequence."""


def untracked(items: Sequence[Any], _title: str) -> Iterable[Any]:
    return items


@dataclass(frozen=True)
class Run:
    options: Options
    checkpoint: Path
    """Resumed if it exists, and removed at the end."""
    on_step: Callable[[int, float], None]
    track: Tracker = untracked
    remarks: list[str] = field(default_factory=list)
    """What a recipe has to say on the card about this run."""

    @property
    def tunes(self) -> bool:
        return self.options.start == RELEASED

    def part(self, name: str, **options: Any) -> Self:
        """For a further stage of a recipe, with a checkpoint of its own."""
        checkpoint = self.checkpoint.with_stem(f"{self.checkpoint.stem}-{name}")
        return replace(self, options=replace(self.options, **options), checkpoint=checkpoint)


def freeze(backbone: nn.Module, up_to: str) -> None:
    """Keep the weights of the stages before this one."""
    for name, stage in backbone.named_children():
        if name == up_to:
            return
        stage.requires_grad_(False)


def fast_precision() -> torch.autocast:
    return coarse_precision(DEVICE.type)


def _learning(network: nn.Module) -> None:
    for module in network.train().modules():
        if isinstance(module, nn.BatchNorm2d) and not module.weight.requires_grad:
            module.eval()


def optimise(
    network: nn.Module,
    loss: Loss,
    run: Run,
    learning_rate: float,
    *,
    momentum: float | None = None,
    validation_loss: Callable[[], float] | None = None,
) -> None:
    """AdamW on a one-cycle schedule. Each step has its own seed, so a resumed run equals an unbroken one.

    With a `validation_loss` it stops early, and keeps the weights of the best checkpoint.
    """
    _learning(channels_last(network).to(DEVICE))
    steps, learning_rate = run.options.steps, learning_rate * (TUNING_RATE if run.tunes else 1)
    parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
    optimiser = torch.optim.AdamW(parameters, learning_rate, (momentum or 0.9, 0.999), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, learning_rate, steps, pct_start=0.15, cycle_momentum=not momentum
    )
    parts: dict[str, Any] = {"network": network, "optimiser": optimiser, "schedule": schedule}
    best: dict[str, Any] = {"loss": math.inf, "step": 0}
    if run.checkpoint.exists():
        saved = torch.load(run.checkpoint, "cpu", weights_only=True)
        best = saved["best"]
        for name, part in parts.items():
            part.load_state_dict(saved[name])
    for step in range(schedule.last_epoch + 1, steps + 1):
        generator = np.random.default_rng([run.options.seed, step])
        torch.manual_seed(generator.integers(2**32))
        value = loss(generator)
        optimiser.zero_grad()
        value.backward()
        nn.utils.clip_grad_norm_(parameters, 5.0)
        optimiser.step()
        schedule.step()
        if validation_loss and (step % CHECKPOINT_STEPS == 0 or step == steps):
            with torch.no_grad():
                network.eval()
                if (measured := validation_loss()) < best["loss"]:
                    best = {"loss": measured, "step": step, "network": deepcopy(network.state_dict())}
            _learning(network)
            if step - best["step"] >= PATIENCE * CHECKPOINT_STEPS:
                break
        if step % CHECKPOINT_STEPS == 0:
            torch.save({name: part.state_dict() for name, part in parts.items()} | {"best": best}, state := BytesIO())
            write_whole(run.checkpoint, state.getvalue())
        run.on_step(step, value.item())
    if "network" in best:
        network.load_state_dict(best["network"])
    run.checkpoint.unlink(missing_ok=True)
    network.cpu().eval()
