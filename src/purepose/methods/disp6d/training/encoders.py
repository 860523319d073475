"""DISP6D's encoders. Each returns a feature map for the mask, and features for the shape and pose codes."""

from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from purepose.networks.blocks import SelfAttentionBlock, make_conv_block

LEAKY_RELU_SLOPE = 0.2


class EncoderOutput(NamedTuple):
    feature_map: Tensor
    shape_features: Tensor
    pose_features: Tensor


class PixelEncoder(nn.Module):
    """The paper's encoder: 5×5 convolutions with stride 2, applied to the crop's pixels."""

    def __init__(self, crop_size: int, widths: tuple[int, ...], use_instance_norm: bool) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            nn.Conv2d(in_width, out_width, 5, 2, 2) for in_width, out_width in pairwise((3, *widths))
        )
        self.use_instance_norm, self.map_size = use_instance_norm, crop_size >> len(widths)
        self.widths = widths[-1], *[widths[-1] * self.map_size**2] * 2

    def forward(self, crops: Tensor) -> EncoderOutput:
        feature_map = crops.float().permute(0, 3, 1, 2) / 255
        for layer in self.layers:
            feature_map = functional.leaky_relu(layer(feature_map), LEAKY_RELU_SLOPE)
            if self.use_instance_norm:
                feature_map = instance_normalise(feature_map)
        return EncoderOutput(feature_map, feature_map.flatten(1), feature_map.flatten(1))


class TokenDropout(nn.Module):
    """Drops channels and whole tokens during training, to prevent overfitting to reused samples."""

    def forward(self, tokens: Tensor) -> Tensor:
        if not self.training:
            return tokens
        # Derive the seed from the batch, so that a resumed run uses the same dropout masks.
        rng = torch.Generator().manual_seed(int(1e6 * tokens[:, 0, 0, 0].detach().abs().sum()))
        batch_size, channels, map_size, _ = tokens.shape
        for mask_shape, keep_probability in (
            ((batch_size, channels, 1, 1), 0.6),
            ((batch_size, 1, map_size, map_size), 0.85),
        ):
            keep_mask = torch.rand(mask_shape, generator=rng) < keep_probability
            tokens = tokens * (keep_mask / keep_probability).to(tokens)
        return tokens


class TokenEncoder(nn.Module):
    """An encoder for the patch tokens (batch, 12, 12, 384) of a frozen DINOv2 backbone."""

    def __init__(self, widths: tuple[int, ...]) -> None:
        super().__init__()
        map_size, channels, (fine_width, middle_width, coarse_width) = 12, 384, widths
        self.fine_stage = nn.Sequential(
            nn.BatchNorm2d(channels),
            TokenDropout(),
            make_conv_block(channels, fine_width, 1),
            SelfAttentionBlock(fine_width, map_size),
        )
        self.middle_stage = nn.Sequential(
            make_conv_block(fine_width, middle_width, 3, 2),
            SelfAttentionBlock(middle_width, map_size // 2),
            SelfAttentionBlock(middle_width, map_size // 2),
        )
        self.coarse_stage = make_conv_block(middle_width, coarse_width, 3, 2)
        self.map_size = map_size
        self.widths = (fine_width, middle_width + coarse_width, coarse_width * (map_size // 4) ** 2)

    def forward(self, tokens: Tensor) -> EncoderOutput:
        feature_map = self.fine_stage(tokens.float().permute(0, 3, 1, 2))
        middle_map = self.middle_stage(feature_map)
        coarse_map = self.coarse_stage(middle_map)
        pooled = torch.cat([middle_map.mean(dim=(2, 3)), coarse_map.mean(dim=(2, 3))], dim=1)
        return EncoderOutput(feature_map, pooled, coarse_map.flatten(1))


def instance_normalise(feature_map: Tensor) -> Tensor:
    """Apply instance normalisation without affine parameters."""
    centred = feature_map - feature_map.mean(dim=(2, 3), keepdim=True)
    return centred * (centred.square().mean(dim=(2, 3), keepdim=True) + 1e-5).rsqrt()
