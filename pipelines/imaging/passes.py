"""Tells apart the passes over one body that share a series."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from datetime import datetime
from typing import Protocol, TypeVar

import numpy as np

OVERLAP_MM = 5
SHORTEST_MM = 150
"""Of a stack that may hold the lungs."""
SHORTEST_RUN = 10
"""Fewer slices in a row say nothing about their order, which may be arbitrary."""


class Slice(Protocol):
    @property
    def position_mm(self) -> float: ...
    @property
    def acquisition(self) -> Hashable: ...
    @property
    def acquired(self) -> datetime | None: ...


S = TypeVar("S", bound=Slice)


def passes(slices: Sequence[S]) -> list[tuple[list[S], bool]]:
    """`slices` are in the order of their numbers. Each pass comes with whether it is spliced from several.

    Acquisitions are kept apart only where one covers another's ground, since a sequential scan numbers every rotation.
    """
    acquisitions = defaultdict(list)
    for one in slices:
        acquisitions[one.acquisition].append(one)
    parts = [run for acquisition in acquisitions.values() for run in _runs(acquisition)]
    if sum(np.ptp(_positions(part)) for part in parts) <= np.ptp(_positions(slices)) + OVERLAP_MM:
        return [(list(slices), False)]
    chains: list[list[S]] = []
    for part in parts:
        for chain in chains:
            low, high = min(_positions(chain)), max(_positions(chain))
            if len(beyond := [one for one in part if not low <= one.position_mm <= high]) > len(part) / 2:
                chain += beyond
                break
        else:
            chains.append(list(part))
    # A chest and an abdomen may be two breath-holds that overlap in the lungs. The chest alone is then the better scan.
    alone = [part for part in parts if part in chains or np.ptp(_positions(part)) >= SHORTEST_MM]
    return [(part, False) for part in alone] + [(chain, True) for chain in chains if chain not in parts]


def _positions(slices: Sequence[Slice]) -> list[float]:
    return [one.position_mm for one in slices]


def _runs(slices: list[S]) -> list[list[S]]:
    """Cut where the table turns back, if the numbers or the times show it moving steadily otherwise."""
    steps = np.diff(_positions(slices))
    if (steps > 0).all() or (steps < 0).all():
        return [slices]
    for order in (slices, sorted(slices, key=lambda one: one.acquired or datetime.min)):
        runs, direction = [order[:1]], 0.0
        for one in order[1:]:
            step = one.position_mm - runs[-1][-1].position_mm
            if step * direction < 0:
                runs.append([])
            direction = (direction or step) if runs[-1] else 0.0
            runs[-1].append(one)
        if len(runs) > 1 and min(map(len, runs)) >= SHORTEST_RUN:
            return runs
    return [slices]
