"""The severity of each zone, and the features that comparisons start from."""

from dataclasses import dataclass

from torch import Tensor

from chestnode.pipelines.arrays import Floats, Labels
from chestnode.pipelines.cxr.canvas import standardised
from chestnode.pipelines.cxr.crop import cropped, surroundings
from chestnode.pipelines.cxr.lungs import split_zones
from chestnode.pipelines.cxr.technique import lung_height
from chestnode.pipelines.networks.architectures import FilmSeverity, zone_cover
from chestnode.pipelines.networks.runtime import predict

INPUT_SIZE = 320
WORST = 3
"""The severity of a zone that is all alveolar opacity."""


@dataclass(frozen=True, eq=False)
class Scores:
    """Zones are in the order of ZONES."""

    zones: tuple[float, ...]
    """To one decimal, as they are printed."""
    maps: Tensor
    """The last feature maps, in the half precision in which they are remembered."""
    cover: Tensor
    """How much of each of their cells each zone covers."""
    lung_height: float

    @property
    def total(self) -> float:
        return round(sum(self.zones), 1)


def zone_layers(canvas: Floats, lungs: Labels) -> Tensor:
    """The film and its six zones, as channels at the network's size."""
    return cropped([canvas, *split_zones(lungs).values()], lungs, INPUT_SIZE)


def network_input(films: Tensor, zones: Tensor) -> Tensor:
    return standardised(films, surroundings(zones.sum(1, keepdim=True)))


def score_zones(network: FilmSeverity, canvas: Floats, lungs: Labels, aspect: float) -> Scores:
    film, zones = zone_layers(canvas, lungs).split([1, 6], 1)
    maps = predict(network, network_input(film, zones)).half()
    cover = zone_cover(zones, maps)
    severities = network.severities(maps.float(), cover)[0].clamp(0, WORST).tolist()
    return Scores(tuple(round(severity, 1) + 0.0 for severity in severities), maps, cover, lung_height(lungs, aspect))
