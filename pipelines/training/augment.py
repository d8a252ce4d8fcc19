"""Random changes to batches of shape (images, channels, rows, columns). The training loop seeds torch."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from chestnode.pipelines.arrays import Floats


def uniform(batch: Tensor, low: float, high: float) -> Tensor:
    """One draw per image, shaped to broadcast over the batch."""
    return batch.new_empty(len(batch), 1, 1, 1).uniform_(low, high)


def chance(batch: Tensor, probability: float) -> Tensor:
    return uniform(batch, 0, 1) < probability


def smooth_noise(batch: Tensor, cells: int, channels: int = 1) -> Tensor:
    """A field of about unit variance with this many bumps across the image."""
    bumps = batch.new_empty(len(batch), channels, cells, cells).normal_()
    return F.interpolate(bumps, batch.shape[2:], mode="bicubic")


def warped(
    batch: Tensor, size: int, *, degrees: float, zoom: tuple[float, float], shift: float, bend: float = 0.0
) -> Tensor:
    """Turn, zoom, stretch, shift and bend all channels alike. A zoom over 1 shows padding of 0."""
    angle = uniform(batch, -degrees, degrees).flatten() * math.pi / 180
    scale = (uniform(batch, *zoom) * batch.new_empty(len(batch), 2, 1, 1).uniform_(0.92, 1.08))[..., 0]
    turn = torch.stack([angle.cos(), -angle.sin(), angle.sin(), angle.cos()], 1).view(-1, 2, 2)
    offset = batch.new_empty(len(batch), 2, 1).uniform_(-shift, shift)
    grid = F.affine_grid(torch.cat([turn * scale, offset], 2), [len(batch), 1, size, size], align_corners=False)
    if bend:
        grid = grid + bend * smooth_noise(grid.permute(0, 3, 1, 2), 4, 2).permute(0, 2, 3, 1)
    return F.grid_sample(batch, grid, align_corners=False)


def mirrored(batch: Tensor) -> Tensor:
    return torch.where(chance(batch, 0.5), batch.flip(3), batch)


def refocused(batch: Tensor, blur: float, sharpen: float) -> Tensor:
    """Anything from a smooth to an edge-enhancing filter."""
    detail = batch - F.avg_pool2d(F.pad(batch, (1, 1, 1, 1), mode="replicate"), 3, 1)
    return batch + uniform(batch, -blur, sharpen) * detail


def reprocessed(films: Tensor) -> Tensor:
    """Films of 0 to 1 as another detector and another vendor's processing would show them."""
    coarse = F.interpolate(F.avg_pool2d(films, 16), films.shape[2:], mode="bilinear")
    films = refocused(films + uniform(films, -0.25, 0.6) * (films - coarse), blur=0.9, sharpen=0.8)
    films = (films - uniform(films, -0.1, 0.1)) / uniform(films, 0.9, 1.2) * (1 + 0.04 * smooth_noise(films, 3))
    films = films.clamp(1e-4, 1) ** uniform(films, -0.5, 0.5).exp()
    return films + torch.randn_like(films) * uniform(films, 0, 0.012)


def retoned(films: Tensor) -> Tensor:
    """Half of the films through a steep S-shaped curve, with black lungs and a white mediastinum."""
    middle = films.mean((2, 3), keepdim=True) + uniform(films, -0.1, 0.15)
    steep = torch.sigmoid((films - middle) * uniform(films, 0.4, 1.6) / (films.std((2, 3), keepdim=True) + 1e-3))
    return torch.where(chance(films, 0.5), steep, films)


def framed(films: Tensor, inside: Tensor) -> Tensor:
    """Fill what lies outside a warped film with black, white or grey, as collimators and padding do."""
    return films + (1 - inside) * uniform(films, -1, 1.5).clamp(0, 1)


def rescanned(hu: Tensor) -> Tensor:
    """CT slices as contrast and another kernel, dose and calibration would show them."""
    enhancement = uniform(hu, -0.25, 0.12).clamp(min=0) * (hu + 1000)
    hu = refocused(hu + enhancement, blur=0.6, sharpen=0.8) * uniform(hu, 0.96, 1.04) + uniform(hu, -25, 25)
    return hu + torch.randn_like(hu) * uniform(hu, -10, 35).clamp(min=0)


def clouded(
    images: Tensor, lungs: Tensor, dense: Tensor, probability: float, cells: int = 6, grain: Tensor | float = 0.3
) -> Tensor:
    """Fade random patches of the lungs towards a dense value, as consolidation does."""
    patches = smooth_noise(images, cells) + grain * smooth_noise(images, 4 * cells) + uniform(images, -1.2, 0.8)
    strength = (2 * patches).clamp(0, 1) * uniform(images, 0.4, 1.2).clamp(max=1) * chance(images, probability)
    return images + strength * lungs * (dense - images).clamp(min=0)


def shaken(images: Tensor, probability: float) -> Tensor:
    """Blend slices with a slightly bent copy, which doubles edges as breathing and the heartbeat do."""
    rows, columns = (torch.linspace(-1, 1, size, device=images.device) for size in images.shape[2:])
    grid = torch.stack(torch.meshgrid(columns, rows, indexing="xy"))
    grid = grid + smooth_noise(images, 3, 2) * uniform(images, 0, 3) / len(rows)
    moved = F.grid_sample(images, grid.permute(0, 2, 3, 1), padding_mode="border", align_corners=True)
    return torch.lerp(images, moved, uniform(images, 0.2, 0.5) * chance(images, probability))


def around(layers: Floats, row: int, column: int, reach: int) -> Tensor:
    """The square around a pixel, padded with 0 where it leaves the image."""
    top, left = max(reach - row, 0), max(reach - column, 0)
    part = torch.from_numpy(layers[:, row - reach + top : row + reach, column - reach + left : column + reach])
    return F.pad(part, (left, 2 * reach - left - part.shape[2], top, 2 * reach - top - part.shape[1]))


def centred(image: Tensor, size: int) -> Tensor:
    """One image cut or padded with 0 to a square, so that images of different sizes can be stacked."""
    rows, columns = size - image.shape[-2], size - image.shape[-1]
    return F.pad(image, (columns // 2, columns - columns // 2, rows // 2, rows - rows // 2))
