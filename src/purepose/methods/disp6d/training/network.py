"""The DISP6D network (Wen et al. 2022). `encode`, `decode` and `condition` are exported as graphs."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from purepose.geometry.harmonics import ENCODING_WIDTHS
from purepose.methods.disp6d.model import MASK_SIZE
from purepose.methods.disp6d.storage import CODE_DIMENSION
from purepose.methods.disp6d.training.encoders import (
    LEAKY_RELU_SLOPE,
    PixelEncoder,
    TokenEncoder,
    instance_normalise,
)
from purepose.networks.blocks import upsample_2x
from purepose.networks.disp6d_settings import Disp6dSettings


class AdaInDecoder(nn.Module):
    """Decodes the pose code to an image. The shape code modulates each layer through AdaIN."""

    def __init__(self, settings: Disp6dSettings, channels: int) -> None:
        super().__init__()
        widths = settings.decoder_widths
        kernel_size = settings.decoder_kernel
        self.map_size = settings.decoder_side
        self.input_projection = nn.Linear(CODE_DIMENSION, widths[0] * self.map_size**2, bias=False)
        self.input_bias = nn.Parameter(torch.zeros(widths[0], 1, 1))
        self.styles = nn.ModuleList(nn.Linear(CODE_DIMENSION, 2 * width) for width in widths)
        self.layers = nn.ModuleList(
            nn.Conv2d(in_width, out_width, kernel_size, padding=kernel_size // 2)
            for in_width, out_width in pairwise((*widths, channels))
        )

    def forward(self, shape_code: Tensor, pose_code: Tensor) -> Tensor:
        feature_map = (
            self.input_projection(pose_code)
            .view(-1, self.map_size, self.map_size, len(self.input_bias))
            .permute(0, 3, 1, 2)
        )
        feature_map = feature_map + self.input_bias
        for style, layer in zip(self.styles, self.layers, strict=True):
            scale, bias = style(shape_code)[..., None, None].chunk(2, dim=1)
            feature_map = layer(
                upsample_2x(
                    (1 + scale) * instance_normalise(functional.leaky_relu(feature_map, LEAKY_RELU_SLOPE))
                    + bias
                )
            )
        return feature_map.float().sigmoid()


class ConditionedBlock(nn.Module):
    """The paper's block B, which predicts the pose code of a shape at a given rotation."""

    def __init__(self, settings: Disp6dSettings) -> None:
        super().__init__()
        self.is_conditioned = settings.conditions_on_shape
        self.shape_projection = nn.Linear(CODE_DIMENSION, settings.conditioning_width)
        self.rotation_projection = nn.Linear(ENCODING_WIDTHS[settings.harmonics], CODE_DIMENSION)
        self.bilinear_weights = nn.Parameter(
            torch.randn(settings.conditioning_width, CODE_DIMENSION**2) / CODE_DIMENSION**0.5
        )
        self.mlp = nn.Sequential(
            nn.Linear(CODE_DIMENSION, settings.block_width),
            nn.LeakyReLU(LEAKY_RELU_SLOPE),
            nn.Linear(settings.block_width, CODE_DIMENSION),
        )

    def forward(self, shape_code: Tensor, harmonics: Tensor) -> Tensor:
        """Return unit codes (batch, n, 128) for `harmonics` (batch or 1, n, width)."""
        shape_embedding = _activate_and_normalise(
            self.shape_projection(shape_code.detach() * float(self.is_conditioned))
        )
        rotation_embedding = _activate_and_normalise(self.rotation_projection(harmonics))
        fused = _activate_and_normalise(
            rotation_embedding
            @ (shape_embedding @ self.bilinear_weights).view(-1, CODE_DIMENSION, CODE_DIMENSION)
        )
        return functional.normalize((fused + self.mlp(fused)).float(), dim=-1)


class Disp6d(nn.Module):
    """Without categories (the paper's setting II), the depth decoder and conditioned block are omitted."""

    def __init__(self, settings: Disp6dSettings, has_categories: bool) -> None:
        super().__init__()
        self.settings, self.has_categories = settings, has_categories
        self.encoder = (
            TokenEncoder(settings.encoder_widths)
            if settings.has_trunk
            else PixelEncoder(settings.crop_size, settings.encoder_widths, has_categories)
        )
        map_width, shape_width, pose_width = self.encoder.widths
        self.shape_head = nn.Linear(shape_width, CODE_DIMENSION)
        self.pose_head = nn.Linear(pose_width, CODE_DIMENSION)
        upscale_factor = MASK_SIZE // self.encoder.map_size
        self.mask_head = nn.Sequential(
            nn.Conv2d(map_width, upscale_factor**2, 3, padding=1), nn.PixelShuffle(upscale_factor)
        )
        self.amodal_box_head = nn.Linear(pose_width, 3)
        nn.init.zeros_(self.amodal_box_head.weight)
        self.decoders = nn.ModuleList(
            AdaInDecoder(settings, channels) for channels in ((3, 1) if has_categories else (3,))
        )
        if has_categories:
            self.conditioned_block = ConditionedBlock(settings)

    def encode(self, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the shape code, pose code, visible mask logits and amodal box, as in `Disp6dEncoding`."""
        feature_map, shape_features, pose_features = self.encoder(inputs)
        shape_code, pose_code = self.shape_head(shape_features).float(), self.pose_head(pose_features).float()
        if self.has_categories or self.settings.has_trunk:
            shape_code, pose_code = functional.normalize(shape_code), functional.normalize(pose_code)
        return (
            shape_code,
            pose_code,
            self.mask_head(feature_map)[:, 0].float(),
            0.1 * self.amodal_box_head(pose_features).float(),
        )

    def decode(self, shape_code: Tensor, pose_code: Tensor) -> tuple[Tensor]:
        """Return RGB and, with categories, depth: (batch, channels, size, size), in [0, 1]."""
        return (torch.cat([decoder(shape_code, pose_code) for decoder in self.decoders], dim=1),)

    def condition(self, shape_code: Tensor, harmonics: Tensor) -> tuple[Tensor]:
        """Return the codebook (n, 128) for one `shape_code` (1, 128) and `harmonics` (n, width)."""
        return (self.conditioned_block(shape_code, harmonics[None])[0],)


def _activate_and_normalise(values: Tensor) -> Tensor:
    return functional.normalize(functional.leaky_relu(values, LEAKY_RELU_SLOPE), dim=-1)
