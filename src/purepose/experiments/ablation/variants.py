"""The ablation variants. Each changes one component of EA6D."""

from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from purepose.experiments.ablation.processes import (
    Ddm,
    Ddpm,
    Denoiser,
    DiffusionProcess,
    DirectRegression,
    Eddm,
)
from purepose.methods.ea6d.training.joint_recipe import sample_noise_like
from purepose.methods.ea6d.training.losses import compute_pose_loss
from purepose.methods.ea6d.training.network import Ea6d, normalise_images
from purepose.methods.ea6d.training.pose_decoder import PoseDecoder
from purepose.methods.ea6d.training.targets import CropBatch
from purepose.networks.settings import Settings
from purepose.training.optimiser import make_autocast

_UNSHUFFLE_FACTOR = 4  # Pixel unshuffling by this factor reduces an image to the latent resolution.


@dataclass(frozen=True)
class Variant:
    process: DiffusionProcess
    has_vae: bool = True
    use_decoded_image: bool = False  # Predict the pose from the decoded image instead of the latent.


VARIANTS = {
    "eddm": Variant(Eddm()),
    "ddm": Variant(Ddm()),
    "ddpm": Variant(Ddpm()),
    "no-vae": Variant(Eddm(), has_vae=False),
    "decoded": Variant(Eddm(), use_decoded_image=True),
    "control": Variant(DirectRegression()),
}


class _PixelUnshuffleEncoder(nn.Module):
    def encode(self, images: Tensor) -> Tensor:
        return functional.pixel_unshuffle(images, _UNSHUFFLE_FACTOR)


class VariantNetwork(nn.Module):
    """EA6D without dense outputs. As in the paper, the pose loss does not train a generated latent."""

    def __init__(
        self, variant: Variant, settings: Settings, part_count: int, backbone_weights_path: Path | None
    ) -> None:
        super().__init__()
        self.variant, pixel_settings = variant, replace(settings, latent_channels=3 * _UNSHUFFLE_FACTOR**2)
        self.ea6d = Ea6d(settings if variant.has_vae else pixel_settings, part_count, backbone_weights_path)
        if not variant.has_vae:
            self.ea6d.add_module("vae", _PixelUnshuffleEncoder())
        if variant.use_decoded_image:
            self.ea6d.pose_decoder = PoseDecoder(pixel_settings, part_count)

    def compute_losses(self, symmetries: Tensor, batch: CropBatch, rng: torch.Generator) -> dict[str, Tensor]:
        process = self.variant.process
        t = process.sample_times(len(batch.part_index), rng).to(batch.site.device)
        with make_autocast(t.device):
            with torch.no_grad():
                pure_latent = self.ea6d.vae.encode(normalise_images(batch.pure))
            image_latent, denoiser = self._make_denoiser(batch.crops, batch.part_index)
            noise = sample_noise_like(pure_latent, rng)
            prediction = process.predict(
                denoiser, process.compute_state(pure_latent, image_latent, noise, t), image_latent, t
            )
            terms = process.compute_losses(prediction, pure_latent, noise)
            rotation, site = self._predict_pose(
                prediction.pure_latent.detach() if terms else prediction.pure_latent, batch.part_index
            )
        return terms | {
            "pose": compute_pose_loss(
                rotation, site, batch.rotation, batch.site, symmetries[batch.part_index]
            )
        }

    @torch.no_grad()
    def forward(self, crops: Tensor, part_index: Tensor, step_count: int) -> tuple[Tensor, Tensor]:
        """Return allocentric rotations and SITE values after `step_count` uniform steps from t = 1."""
        process, rng = self.variant.process, torch.Generator().manual_seed(0)
        image_latent, denoiser = self._make_denoiser(crops, part_index)
        ones = image_latent.new_ones(len(image_latent))
        state = process.compute_state(
            torch.zeros_like(image_latent), image_latent, sample_noise_like(image_latent, rng), ones
        )
        for t, u in pairwise(np.linspace(1, 0, step_count + 1).tolist()):
            prediction = process.predict(denoiser, state, image_latent, t * ones)
            if u > 0:
                state = process.step_backward(
                    state, prediction, image_latent, t, u, sample_noise_like(image_latent, rng)
                )
        return self._predict_pose(prediction.pure_latent, part_index)

    def _make_denoiser(self, crops: Tensor, part_index: Tensor) -> tuple[Tensor, Denoiser]:
        image_latent, *conditions = self.ea6d.condition(crops)

        def denoiser(state: Tensor, t: Tensor, origin: Tensor) -> tuple[Tensor, Tensor]:
            unet_output = self.ea6d(state, t, part_index, *conditions)
            return unet_output.generated_latent, self.ea6d.noise(state, t, origin, *unet_output.skips)[0]

        return image_latent, denoiser

    def _predict_pose(self, latent: Tensor, part_index: Tensor) -> tuple[Tensor, Tensor]:
        if self.variant.use_decoded_image:
            with torch.no_grad():
                latent = functional.pixel_unshuffle(self.ea6d.vae.decode(latent), _UNSHUFFLE_FACTOR)
        return self.ea6d.pose(latent, part_index)
