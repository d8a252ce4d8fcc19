"""Grad-CAM (Selvaraju et al., 2017) from feature maps that are already computed."""

from collections.abc import Callable

import torch
from torch import Tensor


def channel_weights(features: Tensor, head: Callable[[Tensor], Tensor]) -> Tensor:
    """MONAI's GradCAM would run the backbone a second time, forwards and backwards; only the head is needed."""
    with torch.enable_grad():
        features = features.detach().requires_grad_()
        (gradient,) = torch.autograd.grad(head(features).sum(), features)
    return gradient.mean(tuple(range(2, features.ndim)), keepdim=True)


def grad_cam(features: Tensor, head: Callable[[Tensor], Tensor]) -> Tensor:
    """Evidence for the head's output in each cell, before rectification and in no particular unit."""
    return (channel_weights(features, head) * features.detach()).sum(1, keepdim=True)


def normalised(evidence: Tensor) -> Tensor:
    """0 where nothing speaks for the class and 1 at the peak. A flat map points nowhere, and becomes all 0."""
    heat = evidence.relu()
    return heat / heat.max() if heat.max() > heat.min() else torch.zeros_like(heat)
