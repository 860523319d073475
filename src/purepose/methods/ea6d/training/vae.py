"""The variational autoencoder of pure renders."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from purepose.networks.blocks import make_residual_blocks
from purepose.networks.settings import Settings


class Vae(nn.Module):
    """Images are (batch, 3, size, size) in [-1, 1]. `latent_scale` normalises latents to unit variance."""

    latent_scale: Tensor

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        patch_size, widths, channels = settings.vae_patch, settings.vae_widths, settings.latent_channels
        if patch_size * 2 ** (len(widths) - 1) != 4:
            raise ValueError("vae_patch and vae_widths must together downsample by a factor of 4")
        encoder_layers: list[nn.Module] = [
            nn.Conv2d(3, widths[0], patch_size, patch_size),
            *make_residual_blocks(widths[0], settings.vae_blocks),
        ]
        decoder_layers: list[nn.Module] = [
            nn.Conv2d(widths[0], 3 * patch_size**2, 3, padding=1),
            nn.PixelShuffle(patch_size),
        ]
        for fine_width, coarse_width in pairwise(widths):
            encoder_layers += [
                nn.Conv2d(fine_width, coarse_width, 3, 2, 1),
                *make_residual_blocks(coarse_width, settings.vae_blocks),
            ]
            upsampling_layers = [
                nn.Upsample(scale_factor=2.0),
                nn.Conv2d(coarse_width, fine_width, 3, padding=1),
            ]
            decoder_layers = [
                *upsampling_layers,
                *make_residual_blocks(fine_width, settings.vae_blocks),
                *decoder_layers,
            ]
        self.encoder = nn.Sequential(*encoder_layers, nn.Conv2d(widths[-1], 2 * channels, 1))
        self.decoder = nn.Sequential(
            nn.Conv2d(channels, widths[-1], 3, padding=1),
            *make_residual_blocks(widths[-1], settings.vae_blocks),
            *decoder_layers,
        )
        self.register_buffer("latent_scale", torch.ones(()))

    def compute_posterior(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the posterior mean and log variance, before scaling by `latent_scale`."""
        mean, log_variance = self.encoder(images).float().chunk(2, dim=1)
        return mean, (log_variance - 6).clamp(-30, 10)

    def encode(self, images: Tensor) -> Tensor:
        return self.compute_posterior(images)[0] * self.latent_scale

    def decode(self, latents: Tensor) -> Tensor:
        return self.decoder(latents / self.latent_scale).float()
