"""Whether a film's anatomy agrees with the sides that its header implies."""

import numpy as np
import torch
from torch import Tensor, nn

from chestnode.pipelines.arrays import Floats, Labels, sides_swapped
from chestnode.pipelines.cxr.canvas import standardised
from chestnode.pipelines.cxr.crop import cropped, surroundings
from chestnode.pipelines.networks.runtime import predict

INPUT_SIZE = 128
CLEAR_LOGIT = 1.0


def chest_layers(canvas: Floats, lungs: Labels) -> Tensor:
    """The film, and a mask of the lungs with all between them. Side markers lie outside it, and so decide nothing."""
    lung = lungs > 0
    chest = np.maximum.accumulate(lung, 1) & np.maximum.accumulate(lung[:, ::-1], 1)[:, ::-1]
    return cropped([canvas, np.maximum.accumulate(chest, 0)], lungs, INPUT_SIZE)


def network_input(layers: Tensor) -> Tensor:
    films, chests = layers.split(1, 1)
    return standardised(films, surroundings(chests))


def reversal_logit(network: nn.Module, canvas: Floats, lungs: Labels) -> float:
    """Positive where the heart, the aortic arch and the stomach lie on the image's left."""
    film = network_input(chest_layers(canvas, lungs))
    as_given, mirrored = predict(network, torch.cat([film, film.flip(3)]))[:, 0].tolist()
    return float(as_given - mirrored) / 2


def is_reversed(logit: float) -> bool:
    return logit > CLEAR_LOGIT


def looks_reversed(network: nn.Module, canvas: Floats, lungs: Labels) -> bool:
    """By the anatomy, or because the outlines have changed places."""
    return sides_swapped(lungs) or is_reversed(reversal_logit(network, canvas, lungs))
