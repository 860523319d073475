"""Layers shared by several networks."""

import torch
from torch import Tensor, nn
from torch.nn import functional


def make_conv_block(
    in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1
) -> nn.Sequential:
    """Return a convolution followed by batch norm and ReLU."""
    # Batch norm folds into the convolution on export; the paper's group norm would double the cost.
    convolution = nn.Conv2d(in_channels, out_channels, kernel_size, stride, kernel_size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True))


class ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(make_conv_block(width, width), nn.Conv2d(width, width, 3, padding=1))

    def forward(self, features: Tensor) -> Tensor:
        return features + self.branch(features)


def make_residual_blocks(width: int, count: int) -> list[nn.Module]:
    return [ResidualBlock(width) for _ in range(count)]


class SelfAttentionBlock(nn.Module):
    """A transformer block over the cells of a feature map, for a global receptive field."""

    def __init__(self, width: int, map_size: int) -> None:
        super().__init__()
        self.head_count = max(width // 32, 1)
        self.position_embedding = nn.Parameter(0.2 * torch.randn(map_size * map_size * width))
        self.qkv_projection = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.output_projection = nn.Linear(width, width)
        self.mlp = _make_mlp(width)

    def forward(self, features: Tensor) -> Tensor:
        _, width, rows, columns = features.shape
        position_embedding = self.position_embedding.view(-1, width).to(features.dtype)
        tokens = features.permute(0, 2, 3, 1).flatten(1, 2) + position_embedding
        query, key, value = self.qkv_projection(tokens).chunk(3, dim=2)
        tokens = tokens + self.output_projection(_apply_attention(self.head_count, query, key, value))
        tokens = tokens + self.mlp(tokens)
        return tokens.reshape(-1, rows, columns, width).permute(0, 3, 1, 2)


class CrossAttentionBlock(nn.Module):
    """The EA6D paper's fusion: `query_features` attend to `features` on a coarse grid.

    The output is a residual at the input resolution.
    """

    head_count, grid_size = 8, 8

    def __init__(self, width: int, map_size: int) -> None:
        super().__init__()
        self.stride = max(map_size // self.grid_size, 1)
        self.position_embedding = nn.Parameter(0.2 * torch.randn((map_size // self.stride) ** 2 * width))
        self.query = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width))
        self.key_value = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2 * width))
        self.mlp = _make_mlp(width)

    def forward(self, query_features: Tensor, features: Tensor) -> Tensor:
        query_features, features = (
            functional.avg_pool2d(feature_map, self.stride) for feature_map in (query_features, features)
        )
        _, width, rows, columns = features.shape
        query_tokens, key_tokens = (
            feature_map.permute(0, 2, 3, 1).flatten(1, 2) + self.position_embedding.view(-1, width)
            for feature_map in (query_features, features)
        )
        key, value = self.key_value(key_tokens).chunk(2, dim=2)
        tokens = _apply_attention(self.head_count, self.query(query_tokens), key, value)
        feature_map = (tokens + self.mlp(tokens)).reshape(-1, rows, columns, width).permute(0, 3, 1, 2)
        return functional.interpolate(feature_map, scale_factor=float(self.stride), mode="bilinear")


def _apply_attention(head_count: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Apply multi-head scaled dot-product attention. All tensors are (batch, tokens, width)."""
    _, token_count, width = query.shape
    query, key, value = (
        tensor.view(-1, token_count, head_count, width // head_count).transpose(1, 2)
        for tensor in (query, key, value)
    )
    return functional.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)


def _make_mlp(width: int) -> nn.Module:
    return nn.Sequential(
        nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width)
    )


class PerPartLinear(nn.Module):
    """A linear layer with per-part weights: (batch, n, in_channels) to (batch, n, out_channels)."""

    def __init__(self, part_count: int, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.weight_shape = in_channels, out_channels
        self.weights = nn.Embedding(part_count, in_channels * out_channels)
        self.biases = nn.Embedding(part_count, out_channels)
        nn.init.normal_(self.weights.weight, std=0.1 * in_channels**-0.5)
        nn.init.zeros_(self.biases.weight)

    def forward(self, features: Tensor, part_index: Tensor) -> Tensor:
        weights = self.weights(part_index).view(-1, *self.weight_shape)
        return (features @ weights).float() + self.biases(part_index)[:, None]


def upsample_2x(features: Tensor) -> Tensor:
    return functional.interpolate(features, scale_factor=2.0)
