"""The five lobes, filled in inside the lungs' outline."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor, nn
from torch.nn import functional as F

from chestnode.pipelines.arrays import LEFT, LEVELS, LOBES, SIDES, Floats, Labels, Mask, lobes_of
from chestnode.pipelines.components import bounds, main_parts
from chestnode.pipelines.ct.grid import VOXEL_MM
from chestnode.pipelines.ct.lungs import lungmask_labels
from chestnode.pipelines.networks.lungmask import STORED_LOBES, Lungmask

BOX = (80, 80, 48)
"""Each lung is stretched to this many voxels, and the left one is mirrored."""
SMALLEST_PART = 0.25
RIGHT_SHARE = (0.45, 0.63)
"""Of both lungs."""
LOBE_SHARES = {
    "right_upper": (0.2, 0.6),
    "right_middle": (0.05, 0.3),
    "right_lower": (0.22, 0.65),
    "left_lower": (0.24, 0.67),
}
"""Of their lung. Each range, like the one above, holds all but the 1 to 4% most unusual of 146 maps with five lobes."""


def boxed(values: Tensor, side: int, size: tuple[int, ...] = BOX) -> Tensor:
    """Channels that are cropped to a lung, as the network sees them. Also the way back, given the crop's size."""
    resized: Tensor = F.interpolate(values[None].float(), size, mode="trilinear")[0]
    return resized.flip(3) if side == LEFT else resized


def lung_view(hu: Tensor, lung: Tensor, seen: Tensor | float = 1.0) -> Tensor:
    """The outline, and the density against the lung's usual one on a scale that shows faint fissures and vessels."""
    inside = (lung * seen > 0.5)[..., ::2, ::2]
    usual = hu[..., ::2, ::2][inside].median() if inside.any() else 0
    return torch.cat([lung, torch.asinh((hu - usual) / 50) / 2 * lung * seen])


def filled(lungs: Labels, scores: Callable[[str, tuple[slice, ...]], Tensor]) -> Labels:
    """The labels of LOBES, from the scores of each lung's three levels. `scores` gets the side and its bounds."""
    lobes = np.zeros_like(lungs)
    for name, side in SIDES.items():
        box = bounds(lungs == side)
        lung = lungs[box] == side
        labels = np.array([LOBES.get(f"{name}_{level}", 0) for level in LEVELS], np.uint8)
        levels = boxed(scores(name, box), side, lung.shape)
        for level, chosen in enumerate(levels.max(0).indices.numpy() == np.arange(len(LEVELS)).reshape(-1, 1, 1, 1)):
            # An island goes to the next likeliest lobe.
            levels[level][torch.from_numpy(chosen & ~main_parts(chosen & lung, SMALLEST_PART))] = -torch.inf
        lobes[box] += labels[levels.max(0).indices.numpy()] * lung
    return lobes


def _nearest(stored: Labels, name: str, box: tuple[slice, ...]) -> Tensor:
    """lungmask's lobes leave gaps where the lung is dense. Each voxel goes to the nearest lobe of its own lung."""
    lobes = [stored[box] == STORED_LOBES.get(f"{name}_{level}", -1) for level in LEVELS]
    absent = [np.full(stored[box].shape, 1e4 if f"{name}_{level}" in LOBES else 1e5) for level in LEVELS]
    away = [
        ndimage.distance_transform_edt(~lobe, VOXEL_MM) if lobe.any() else far
        for lobe, far in zip(lobes, absent, strict=True)
    ]
    return boxed(-torch.from_numpy(np.stack(away)), SIDES[name], stored[box].shape)


@torch.no_grad()
def segment_lobes(network: nn.Module, hu: Floats, lungs: Labels, seen: Mask | None = None) -> Labels:
    """Where `seen` is not set, only the lungs' shape guides the network."""
    if isinstance(network, Lungmask):
        return filled(lungs, partial(_nearest, lungmask_labels(network, hu)))

    def logits(name: str, box: tuple[slice, ...]) -> Tensor:
        side = SIDES[name]
        layers = np.stack([hu[box], lungs[box] == side, *([] if seen is None else [seen[box]])])
        view = lung_view(*boxed(torch.from_numpy(layers), side).split(1))
        size_mm = torch.tensor(layers.shape[1:]) * torch.tensor(VOXEL_MM)
        scores: Tensor = network(view[None], size_mm, torch.tensor(side == LEFT).float())[0]
        return scores

    return filled(lungs, logits)


def doubt(lobes: Labels) -> str | None:
    """Why these lobes are implausible, as the start of a sentence."""
    voxels = np.bincount(lobes[lobes > 0], minlength=len(LOBES) + 1)
    lungs = {side: voxels[list(lobes_of(side).values())].sum() for side in SIDES}
    right_share = lungs["right"] / voxels.sum()
    if not RIGHT_SHARE[0] <= right_share <= RIGHT_SHARE[1]:
        return f"The {'right' if right_share < 0.5 else 'left'} lung is unusually small"
    for name, (least, most) in LOBE_SHARES.items():
        share = voxels[LOBES[name]] / lungs[name.partition("_")[0]]
        if not least <= share <= most:
            return f"The {name.replace('_', ' ')} lobe is unusually {'small' if share < least else 'large'}"
    return None
