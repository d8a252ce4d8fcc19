"""The network that divides a lung into lobes."""

import torch
from monai.networks.nets import UNet
from torch import Tensor, nn
from torchvision.ops import Conv3dNormActivation


class LobeNet(nn.Module):
    """Logits of the upper, middle and lower lobe of one lung, at half the input's size."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = Conv3dNormActivation(2, 16, 4, stride=2, padding=1)
        self.place = nn.Conv3d(7, 16, 1)
        self.unet = UNet(3, 16, 16, (16, 32, 48, 64, 80), (1, 2, 2, 2), num_res_units=1, norm="batch", act="relu")
        self.head = nn.Conv3d(16, 3, 1)

    def forward(self, views: Tensor, sizes_mm: Tensor, left: Tensor) -> Tensor:
        maps = self.stem(views.contiguous(memory_format=torch.channels_last_3d))
        axes = (torch.linspace(-1, 1, length, device=views.device) for length in maps.shape[2:])
        relative = torch.stack(torch.meshgrid(*axes, indexing="ij")).expand(len(maps), -1, -1, -1, -1)
        is_left = left.view(-1, 1, 1, 1, 1).expand_as(relative[:, :1])
        place = torch.cat([relative, relative * (sizes_mm / 200).view(-1, 3, 1, 1, 1), is_left], 1)
        logits: Tensor = self.head(self.unet(maps + self.place(place.contiguous(memory_format=torch.channels_last_3d))))
        return logits.float() - 30 * is_left * logits.new_tensor([0, 1, 0]).view(3, 1, 1, 1)
