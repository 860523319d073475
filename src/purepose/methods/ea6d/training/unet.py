"""The U-Net of the environment-decoupling diffusion model (EDDM): one encoder, and decoders for d and n."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from purepose.networks.blocks import (
    CrossAttentionBlock,
    SelfAttentionBlock,
    make_conv_block,
    make_residual_blocks,
    upsample_2x,
)
from purepose.networks.settings import Settings


class ConditionEmbedding(nn.Module):
    """Embeds the diffusion time and the part index in one vector."""

    frequencies: Tensor

    def __init__(self, width: int, part_count: int) -> None:
        super().__init__()
        self.register_buffer("frequencies", torch.logspace(-1, 1.5, width // 2))
        self.time_mlp = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width))
        self.part_embedding = nn.Embedding(part_count, width)

    def forward(self, t: Tensor, part_index: Tensor) -> Tensor:
        angles = t.log()[:, None] / 4 * self.frequencies
        return self.time_mlp(torch.cat([angles.sin(), angles.cos()], dim=1)) + self.part_embedding(part_index)


class FusionBlock(nn.Module):
    """One encoder level. It fuses the U-Net features, a backbone feature map and the condition embedding."""

    def __init__(self, settings: Settings, level: int, backbone_width: int) -> None:
        super().__init__()
        in_channels, width = (settings.latent_channels, *settings.encoder_widths)[level : level + 2]
        stride, block_count = 2 if level else 1, settings.encoder_blocks[level]
        self.input_projection = nn.Conv2d(in_channels, width, stride, stride, bias=False)
        self.condition_projection = nn.Conv2d(backbone_width, width, 1, bias=False)
        self.embedding_projection = nn.Linear(settings.time_width, width)
        self.norm = nn.Sequential(nn.BatchNorm2d(width), nn.ReLU(inplace=True))
        map_size = settings.crop_size >> level + 2
        self.attention = CrossAttentionBlock(width, map_size) if settings.fusion == "attention" else None
        self.blocks = nn.Sequential(*make_residual_blocks(width, block_count))
        # Initialise near zero, because the state is mostly noise at t = 1.
        nn.init.normal_(self.input_projection.weight, std=0.01)

    def forward(self, features: Tensor, condition: Tensor, embedding: Tensor) -> Tensor:
        condition = self.condition_projection(condition)
        fused = self.norm(
            self.input_projection(features)
            + condition
            + self.embedding_projection(embedding)[..., None, None]
        )
        return self.blocks(fused + self.attention(condition, fused) if self.attention else fused)


class UNetEncoder(nn.Module):
    def __init__(self, settings: Settings, backbone_widths: Sequence[int], part_count: int) -> None:
        super().__init__()
        widths = settings.encoder_widths
        self.embedding = ConditionEmbedding(settings.time_width, part_count)
        self.levels = nn.ModuleList(
            FusionBlock(settings, *indexed_width) for indexed_width in enumerate(backbone_widths)
        )
        map_size = settings.crop_size // 2 ** (len(widths) + 1)
        self.bottleneck = nn.Sequential(
            *(SelfAttentionBlock(widths[-1], map_size) for _ in range(settings.attention_blocks))
        )

    def forward(
        self, state: Tensor, t: Tensor, part_index: Tensor, conditions: Sequence[Tensor]
    ) -> list[Tensor]:
        """Return the features of each level, finest first."""
        embedding, skips = self.embedding(t, part_index), [state]
        for level, condition in zip(self.levels, conditions, strict=True):
            skips.append(level(skips[-1], condition, embedding))
        return [*skips[1:-1], self.bottleneck(skips[-1])]


class UNetDecoder(nn.Module):
    """Decodes multi-scale `skips` to a feature map at the finest level's resolution."""

    def __init__(self, skip_widths: Sequence[int], widths: Sequence[int], block_count: int) -> None:
        super().__init__()
        self.channel_reductions = nn.ModuleList(
            nn.Conv2d(in_width, out_width, 1) for in_width, out_width in zip(widths[1:], widths, strict=False)
        )
        self.skip_projections = nn.ModuleList(
            nn.Identity() if in_width == out_width else nn.Conv2d(in_width, out_width, 1)
            for in_width, out_width in zip(skip_widths, widths, strict=True)
        )
        self.levels = nn.ModuleList(
            nn.Sequential(make_conv_block(width, width), *make_residual_blocks(width, block_count))
            for width in widths
        )

    def forward(self, skips: Sequence[Tensor]) -> Tensor:
        features = self.levels[-1](self.skip_projections[-1](skips[-1]))
        for i in reversed(range(len(skips) - 1)):
            features = self.levels[i](
                upsample_2x(self.channel_reductions[i](features)) + self.skip_projections[i](skips[i])
            )
        return features
