"""Pooled features for a head to learn from: kept on disk if the backbone is frozen, and else computed at each step."""

import hashlib
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Generic

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from chestnode.pipelines.training.loop import DEVICE, Run, fast_precision
from chestnode.pipelines.training.recipe import C
from chestnode.weights.files import write_whole

Images = Callable[[C, int], Tensor]
"""A case as a batch of the network's inputs: as it is, and then so many randomly altered copies."""


class Features(Generic[C]):
    """`trunk` holds all the weights that `network.forward` uses."""

    def __init__(self, network: nn.Module, trunk: nn.Module, images: Images[C], copies: int, run: Run, cache: Path):
        self._network, self._images, self._copies, self._run = network.to(DEVICE), images, copies, run
        self._known: dict[str, Tensor] = {}
        trunk.requires_grad_(run.options.end_to_end).eval()
        state = {key: values.cpu().contiguous() for key, values in trunk.state_dict().items()}
        facts = f"{copies} {run.options.seed} {run.options.variant}".encode()
        self._folder = cache / hashlib.sha256(facts + safetensors.torch.save(state)).hexdigest()[:16]

    def prepare(self, cases: Sequence[C]) -> None:
        if not self._run.options.end_to_end:
            self._known |= {case.id: self._cached(case) for case in self._run.track(cases, "Features")}

    def drawn(self, cases: Sequence[C], generator: np.random.Generator) -> Tensor:
        if self._run.options.end_to_end:
            return self._pooled(torch.cat([self._images(case, 1)[1:] for case in cases]))
        return torch.stack([self._known[case.id][generator.integers(self._copies + 1)] for case in cases])

    @torch.no_grad()
    def plain(self, cases: Sequence[C]) -> Tensor:
        if self._run.options.end_to_end:
            self._network.to(DEVICE)
            return torch.cat([self._pooled(self._images(case, 0)) for case in cases])
        return torch.stack([self._known[case.id][0] for case in cases])

    def _pooled(self, images: Tensor) -> Tensor:
        with fast_precision():
            maps: Tensor = self._network(images.to(DEVICE))
        return maps.float().flatten(2).mean(2)

    @torch.no_grad()
    def _cached(self, case: C) -> Tensor:
        path = self._folder / f"{case.id}{case.pixels[:12]}.safetensors"
        if not path.exists():
            with torch.random.fork_rng():
                torch.manual_seed(zlib.crc32(case.id.encode()) + self._run.options.seed)
                pooled = self._pooled(self._images(case, self._copies))
            write_whole(path, safetensors.torch.save({"pooled": pooled}))
        return safetensors.torch.load(path.read_bytes())["pooled"].to(DEVICE)
