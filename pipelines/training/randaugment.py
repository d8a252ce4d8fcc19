"""RandAugment (Cubuk et al., 2020) with nine operations. torchvision's has others, and moves no mask with its image."""

import torch
from torch import Tensor
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional as T

MAGNITUDES, GREATEST = (25, 30), 30
FEWEST, MOST = 4, 6


def rand_augmented(layers: Tensor) -> Tensor:
    """Of one film from 0 to 1 and its masks, as (1, layers, rows, columns)."""
    size, film, masks = layers.shape[-1], layers[:, :1].clamp(0, 1), layers[:, 1:]
    magnitude = MAGNITUDES[int(torch.randint(len(MAGNITUDES), ()))] / GREATEST
    for operation in torch.randint(9, (int(torch.randint(FEWEST, MOST + 1, ())),)).tolist():
        strength = magnitude * (2 * float(torch.rand(())) - 1)
        match operation:
            case 0:
                film = T.autocontrast(film)
            case 1:
                film = T.equalize(film)
            case 2 | 3 | 4:
                film = (T.adjust_contrast, T.adjust_brightness, T.adjust_sharpness)[operation - 2](
                    film, 1 + strength / 3
                )
            case 5:
                side = round(magnitude * size / 8)
                top, left = torch.randint(size - side, (2,)).tolist()
                film = T.erase(film, top, left, side, side, film.mean())
            case _:
                degrees, *shift = (strength * most * (operation == 6 + n) for n, most in enumerate((15, 20, 20)))
                moved = T.affine(torch.cat([film, masks], 1), degrees, shift, 1, [0, 0], InterpolationMode.BILINEAR)
                film, masks = moved[:, :1], moved[:, 1:]
    return torch.cat([film, masks], 1)
