"""The paper's pose decoder, whose only input is the generated latent."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from purepose.networks.blocks import PerPartLinear, make_conv_block
from purepose.networks.settings import Settings


class PoseDecoder(nn.Module):
    def __init__(self, settings: Settings, part_count: int) -> None:
        super().__init__()
        width, channels = settings.pose_width, settings.latent_channels
        self.block = nn.Sequential(
            make_conv_block(channels, width // 2, 1),
            make_conv_block(width // 2, width, stride=2),
            nn.Conv2d(width, width, 1),
        )
        self.shortcut = nn.Conv2d(channels, width, 2, 2)
        self.rotation_features = nn.Sequential(
            make_conv_block(width, 2 * width, stride=2),
            make_conv_block(2 * width, 3 * width, stride=2),
            make_conv_block(3 * width, 6 * width),
        )
        self.pooling_power = nn.Parameter(torch.tensor(3.0))
        self.is_quaternion = settings.rotation == "quaternion"
        self.rotation_head = PerPartLinear(part_count, 6 * width, 4 if self.is_quaternion else 6)
        self.site_features = nn.Sequential(
            make_conv_block(width, width, stride=2),
            make_conv_block(width, width, stride=2),
            nn.Flatten(),
            nn.Linear(width * (settings.crop_size // 32) ** 2, 4 * width),
            nn.ReLU(),
        )
        self.site_head = PerPartLinear(part_count, 4 * width, 3)

    def forward(self, latent: Tensor, part_index: Tensor) -> tuple[Tensor, Tensor]:
        """Return allocentric rotations (batch, 3, 3) and SITE values (batch, 3)."""
        features = torch.relu(self.block(latent) + self.shortcut(latent))
        activations = self.rotation_features(features).float().clamp(min=1e-4)
        pooled = (activations**self.pooling_power).mean(dim=(2, 3)) ** (1 / self.pooling_power)  # GeM
        rotation_parameters = self.rotation_head(pooled[:, None], part_index)[:, 0]
        site = self.site_head(self.site_features(features)[:, None], part_index)[:, 0]
        rotation = (
            rotation_from_wxyz(rotation_parameters)
            if self.is_quaternion
            else rotation_from_6d(rotation_parameters)
        )
        return rotation, torch.cat([site[:, :2], site[:, 2:].exp()], dim=1)


def rotation_from_6d(values: Tensor) -> Tensor:
    """Apply Gram-Schmidt to two rows: the continuous 6D representation (Zhou et al. 2019)."""
    first_row = functional.normalize(values[:, :3], dim=1)
    third_row = functional.normalize(torch.linalg.cross(first_row, values[:, 3:]), dim=1)
    return torch.stack([first_row, torch.linalg.cross(third_row, first_row), third_row], dim=1)


def rotation_from_wxyz(values: Tensor) -> Tensor:
    w, x, y, z = functional.normalize(values, dim=1).unbind(dim=1)
    entries = [
        *(0.5 - y * y - z * z, x * y - w * z, x * z + w * y),
        *(x * y + w * z, 0.5 - x * x - z * z, y * z - w * x),
        *(x * z - w * y, y * z + w * x, 0.5 - x * x - y * y),
    ]
    return 2 * torch.stack(entries, dim=1).view(-1, 3, 3)
