"""The U-Nets of the lungmask package (J. Hofmanninger et al., 2020), in place of our lung or lobe network."""

import warnings

import numpy as np
import torch
from torch import Tensor, nn

from chestnode.pipelines.arrays import Floats, Labels
from chestnode.weights.errors import ModelError

VARIANT = "lungmask"
CLASSES = {"ct-lungs": 3, "ct-lobes": 6}
STORED_LOBES = {"left_upper": 1, "left_lower": 2, "right_upper": 3, "right_middle": 4, "right_lower": 5}
"""As lungmask, the collections and a site's NIfTI masks number them."""


class Lungmask(nn.Module):
    variant = VARIANT

    def __init__(self, classes: int) -> None:
        super().__init__()
        try:
            with warnings.catch_warnings():  # Its import silences other libraries' warnings for good.
                from lungmask.resunet import UNet
        except ModuleNotFoundError:
            raise ModelError('This model needs lungmask. In a clone, run: pip install ".[lungmask]"') from None
        self.unet = UNet(n_classes=classes, padding=True, depth=5, up_mode="upsample", batch_norm=True, residual=False)

    def forward(self, slices: Tensor) -> Tensor:
        logs: Tensor = self.unet(slices)
        return logs.argmax(1, keepdim=True).byte()

    @staticmethod
    def prepared(hu: Floats) -> tuple[Tensor, list[object]]:
        """Its input, and the body's box on each slice."""
        from lungmask.utils import preprocess

        slices, boxes = preprocess(hu, [256, 256])
        return torch.from_numpy((slices + 1024) / 1624).float()[:, None], boxes

    @staticmethod
    def placed(labels: Tensor, boxes: list[object], shape: tuple[int, ...]) -> Labels:
        from lungmask.utils import reshape_mask

        planes = zip(labels[:, 0].numpy(), boxes, strict=True)
        return np.array([reshape_mask(plane, box, shape[1:]) for plane, box in planes], np.uint8)
