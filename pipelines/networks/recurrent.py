"""The GRUs that compare two films."""

import torch
from torch import Tensor, nn

from chestnode.pipelines.networks.architectures import FEATURES

GRANULARITIES = {"image": 1, "lung": 2, "zone": 6}
"""How many regions a film is read in."""
RELEASED = "lung"


class ChangeGru(nn.Module):
    """The logit of `worse`: the difference in severity, plus what a GRU makes of each region on both films.

    A film comes as (film, zone, value). The values are the zone's features, its severity, its area and the lungs'
    height. Swapping the films negates the logit exactly, and a film against itself gives 0.
    """

    NARROW, WIDTH = 4, 32
    """Some hundreds of scored pairs support no more."""

    def __init__(self, regions: int) -> None:
        super().__init__()
        self.regions = regions
        self.narrow = nn.Sequential(nn.Dropout(0.5), nn.Linear(FEATURES, self.NARROW, bias=False))
        self.gru = nn.GRU(self.NARROW + 3, self.WIDTH, batch_first=True)
        self.head = nn.Sequential(nn.Linear(self.WIDTH, self.WIDTH // 2), nn.ReLU(), nn.Linear(self.WIDTH // 2, 1))

    def forward(self, prior: Tensor, current: Tensor) -> Tensor:
        difference, correction = self.terms(prior, current)
        return difference + correction

    def terms(self, prior: Tensor, current: Tensor) -> tuple[Tensor, Tensor]:
        # Each film is seen against the mean of both. What they share is the patient, and says nothing of change.
        features, severity, shape = (self._by_region(current) - self._by_region(prior)).split([FEATURES, 1, 2], 2)
        # The features enter faintly. Any stronger, the GRU learns its few patients by heart.
        later = torch.cat([0.005 * self.narrow(features), severity, 5 * shape], 2)
        sequence = torch.stack([-later, later], 2).flatten(1, 2)
        # In separate calls, because a row's result may depend in its last bit on its place in a batch.
        return 2.5 * severity.mean((1, 2)), self._read(sequence) - self._read(-sequence)

    def _read(self, sequence: Tensor) -> Tensor:
        logit: Tensor = self.head(self.gru(sequence)[0][:, -1])[:, 0]
        return logit

    def _by_region(self, zones: Tensor) -> Tensor:
        features, severity, area, height = zones.unflatten(1, (self.regions, -1)).split([FEATURES, 1, 1, 1], 3)
        whole = area.sum(2) + 1e-3
        return torch.cat([(features * area).sum(2) / whole, severity.mean(2), whole.log(), height.mean(2).log()], 2)


class FilmProgression(nn.Module):
    """One GRU per granularity. Reports use the released one; the card measures all."""

    def __init__(self) -> None:
        super().__init__()
        self.grus = nn.ModuleDict({name: ChangeGru(regions) for name, regions in GRANULARITIES.items()})

    def at(self, granularity: str = RELEASED) -> ChangeGru:
        gru = self.grus[granularity]
        assert isinstance(gru, ChangeGru)
        return gru
