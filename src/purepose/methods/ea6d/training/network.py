"""The EA6D network. The methods that return flat tuples of tensors are exported as the model's graphs."""

from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from purepose.errors import InputError
from purepose.methods.ea6d.training.fourier_features import FREQUENCY_COUNT, FourierFeatures
from purepose.methods.ea6d.training.pose_decoder import PoseDecoder
from purepose.methods.ea6d.training.unet import UNetDecoder, UNetEncoder
from purepose.methods.ea6d.training.vae import Vae
from purepose.networks.backbone import Backbone
from purepose.networks.blocks import PerPartLinear
from purepose.networks.settings import Settings


class UNetOutput(NamedTuple):
    """The outputs of one U-Net evaluation. `skips` are the encoder's features at each level.

    `generated_latent` is ĝ0 = r0 − d̂, predicted from the environment decoder's `cells` (batch, n, width).
    """

    generated_latent: Tensor
    cells: Tensor
    skips: list[Tensor]


class DenseOutput(NamedTuple):
    """The dense predictions.

    `coordinates` (normalised object coordinates), their `fourier_features` and `log_error` (the log of their
    predicted error) are (batch, channels, latent cells). `masks` are the logits of the visible and amodal
    masks, at twice the latent resolution.
    """

    coordinates: Tensor
    fourier_features: Tensor
    log_error: Tensor
    masks: Tensor


class Ea6d(nn.Module):
    def __init__(
        self, settings: Settings, part_count: int, backbone_weights_path: Path | None = None
    ) -> None:
        super().__init__()
        self.settings = settings
        channels, width = settings.latent_channels, settings.decoder_widths[0]
        self.vae = Vae(settings)
        self.backbone = Backbone(
            settings.trunk,
            settings.trunk_levels,
            settings.trunk_frozen,
            backbone_weights_path,
            settings.crop_size,
        )
        if self.backbone.strides != [4 << level for level in range(len(settings.encoder_widths))]:
            raise InputError(
                f"timm/{settings.trunk} lacks the strides of this preset's backbone: name one of its family"
            )
        self.encoder = UNetEncoder(settings, self.backbone.widths, part_count)
        self.environment_decoder = UNetDecoder(
            settings.encoder_widths, settings.decoder_widths, settings.decoder_blocks
        )
        self.noise_decoder = UNetDecoder(
            settings.encoder_widths, settings.noise_decoder_widths, settings.decoder_blocks
        )
        self.noise_head = nn.Conv2d(settings.noise_decoder_widths[0], channels, 1)
        self.pose_decoder = PoseDecoder(settings, part_count)
        self.fourier_features = FourierFeatures()
        self.latent_head = PerPartLinear(part_count, width, channels)
        dense_widths = settings.dense_widths
        self.dense_decoder = UNetDecoder(settings.encoder_widths, dense_widths, 0) if dense_widths else None
        self.head_widths = [3, 2 * FREQUENCY_COUNT, 1, 8]  # See `DenseOutput`; 4 subpixels per mask.
        self.dense_head = PerPartLinear(
            part_count, dense_widths[0] if dense_widths else width, sum(self.head_widths)
        )

    def condition(self, crops: Tensor) -> tuple[Tensor, ...]:
        """Return the image latent r0 and backbone features of uint8 `crops` (batch, size, size, 3)."""
        images = normalise_images(crops)
        with torch.no_grad():
            latent = self.vae.encode(images)
        return latent, *self.backbone(images)

    def forward(self, state: Tensor, t: Tensor, part_index: Tensor, *conditions: Tensor) -> UNetOutput:
        skips, latent_size = self.encoder(state, t, part_index, conditions), self.settings.crop_size // 4
        cells = _as_cells(self.environment_decoder(skips))
        generated_latent = self.latent_head(cells, part_index).transpose(1, 2)
        return UNetOutput(
            generated_latent.reshape(-1, self.settings.latent_channels, latent_size, latent_size),
            cells,
            skips,
        )

    def predict_dense(self, unet_output: UNetOutput, part_index: Tensor) -> DenseOutput:
        latent_size = self.settings.crop_size // 4
        cells = _as_cells(self.dense_decoder(unet_output.skips)) if self.dense_decoder else unet_output.cells
        outputs = self.dense_head(cells, part_index).transpose(1, 2)
        coordinates, fourier_features, log_error, masks = outputs.split(self.head_widths, dim=1)
        return DenseOutput(
            coordinates,
            fourier_features,
            log_error - 2,
            functional.pixel_shuffle(masks.reshape(-1, 8, latent_size, latent_size), 2),
        )

    def denoise(
        self, state: Tensor, t: Tensor, part_index: Tensor, *conditions: Tensor
    ) -> tuple[Tensor, ...]:
        unet_output, latent_size = self(state, t, part_index, *conditions), self.settings.crop_size // 4
        dense_output = self.predict_dense(unet_output, part_index)
        coordinates = self.fourier_features.decode_coordinates(
            dense_output.coordinates, dense_output.fourier_features
        ).reshape(-1, 3, latent_size, latent_size)
        log_error = dense_output.log_error.reshape(-1, 1, latent_size, latent_size)
        return unet_output.generated_latent, coordinates, log_error, dense_output.masks, *unet_output.skips

    def noise(self, state: Tensor, t: Tensor, latent: Tensor, *skips: Tensor) -> tuple[Tensor]:
        """Return the noise estimate n̂.

        It is the linear MMSE estimate for a unit-variance g0, which is exact at t = 1, plus a learned
        residual.
        """
        t = t[:, None, None, None]
        variance = t + (1 - t) ** 2
        residual = self.noise_head(self.noise_decoder(skips)).float()
        return (t.sqrt() / variance * (state - t * latent) + (1 - t) / variance.sqrt() * residual,)

    def pose(self, generated_latent: Tensor, part_index: Tensor) -> tuple[Tensor, Tensor]:
        return self.pose_decoder(generated_latent, part_index)

    def decode(self, latent: Tensor) -> tuple[Tensor]:
        """Return the pure render (batch, size, size, 3) decoded from `latent`, in [0, 255]."""
        return ((self.vae.decode(latent).permute(0, 2, 3, 1) * 127.5 + 127.5).clamp(0, 255),)


def normalise_images(crops: Tensor) -> Tensor:
    """Convert uint8 `crops` (batch, height, width, 3) to channels-first floats in [-1, 1]."""
    return crops.float().permute(0, 3, 1, 2) / 127.5 - 1


def _as_cells(feature_map: Tensor) -> Tensor:
    return feature_map.permute(0, 2, 3, 1).flatten(1, 2)
