"""The square grid on which every film is analysed, and how networks see it."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from chestnode.pipelines.arrays import Floats

SIZE = 512


def to_canvas(pixels: Floats) -> Floats:
    """Squeeze a film to SIZE x SIZE. Most training films were published squeezed, so shape must carry no meaning."""
    return np.array(Image.fromarray(pixels).resize((SIZE, SIZE), Image.Resampling.BILINEAR), np.float32)


def resized(images: Tensor, size: int) -> Tensor:
    return F.interpolate(images, (size, size), mode="bilinear", antialias=size < images.shape[-1])


def standardised(films: Tensor, within: Tensor | None = None) -> Tensor:
    """Zero mean and unit variance per film, measured `within` a mask and blank outside it."""
    weight = torch.ones_like(films) if within is None else within
    total = weight.sum((2, 3), keepdim=True).clamp(min=1)
    centred = films - (films * weight).sum((2, 3), keepdim=True) / total
    spread = ((centred**2 * weight).sum((2, 3), keepdim=True) / total).sqrt()
    return centred * weight / (spread + 1e-4)


def network_input(canvas: Floats, size: int) -> Tensor:
    return standardised(resized(torch.from_numpy(canvas)[None, None], size))
