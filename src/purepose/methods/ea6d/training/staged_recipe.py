"""The EA6D paper's training recipe: VAE, EDDM and pose decoder in sequence, with earlier stages frozen."""

from functools import partial

import torch
from torch import Tensor, nn

from purepose.errors import InputError
from purepose.methods.ea6d.diffusion import compute_forward_state
from purepose.methods.ea6d.training import losses
from purepose.methods.ea6d.training.joint_recipe import LOSS_WEIGHTS, compute_vae_losses, sample_noise_like
from purepose.methods.ea6d.training.network import Ea6d, normalise_images
from purepose.methods.ea6d.training.sampler import TrainingSampler
from purepose.methods.ea6d.training.targets import CropBatch, make_crop_loader
from purepose.training.loop import TrainingStage
from purepose.training.optimiser import OptimiserConfig, make_autocast

VAE_LEARNING_RATES, LEARNING_RATES = (1e-4, 5e-7), (2e-4, 5e-6)  # Initial and final.
DENSE_LEARNING_RATE = 2e-3  # The paper has no dense decoder.


def _make_optimiser_config(initial_lr: float, final_lr: float) -> OptimiserConfig:
    """The two learning rates are the paper's. The schedule and other values follow the authors' code."""

    def compute_lr_factor(_: int, progress: float) -> float:
        return max((1 - progress) ** 0.96, final_lr / initial_lr)

    return OptimiserConfig(
        False, compute_lr_factor, betas=(0.9, 0.999), weight_decay=1e-4, max_gradient_norm=1
    )


class StagedRecipe:
    """Three stages that use a quarter, a half and a quarter of `budget_fraction` of the run."""

    def __init__(
        self, network: Ea6d, sampler: TrainingSampler, budget_fraction: float, device: torch.device
    ) -> None:
        if network.dense_decoder is None:
            raise InputError("the staged recipe needs settings with dense_widths")
        self._network, self._autocast = network, make_autocast(device)
        self._symmetries = losses.build_symmetry_table(sampler.parts).to(device)
        head_rates: dict[nn.Module, float] = {
            network.pose_decoder: LEARNING_RATES[0],
            network.dense_decoder: DENSE_LEARNING_RATE,
            network.dense_head: DENSE_LEARNING_RATE,
        }
        eddm_rates = {
            module: LEARNING_RATES[0]
            for module in network.children()
            if module not in (network.vae, *head_rates)
        }
        batch_size, optimiser_config = network.settings.batch_size, _make_optimiser_config(*LEARNING_RATES)
        vae_loader, eddm_loader, pose_loader = (
            make_crop_loader(sampler, size) for size in (max(batch_size // 3, 2), batch_size, 2 * batch_size)
        )
        vae_loss_function = partial(compute_vae_losses, network.vae)
        self.stages = [
            TrainingStage(
                "VAE",
                budget_fraction / 4,
                {network.vae: VAE_LEARNING_RATES[0]},
                vae_loader,
                vae_loss_function,
                optimiser_config=_make_optimiser_config(*VAE_LEARNING_RATES),
            ),
            TrainingStage(
                "EDDM",
                3 * budget_fraction / 4,
                eddm_rates,
                eddm_loader,
                self._compute_eddm_losses,
                optimiser_config=optimiser_config,
            ),
            TrainingStage(
                "Pose decoder",
                budget_fraction,
                head_rates,
                pose_loader,
                self._compute_pose_losses,
                is_validated=True,
                optimiser_config=optimiser_config,
            ),
        ]

    def _compute_eddm_losses(self, batch: CropBatch, rng: torch.Generator) -> dict[str, Tensor]:
        """Return the terms of Eq. 4, with t sampled uniformly."""
        network = self._network
        t = torch.rand(len(batch.part_index), generator=rng).clamp(min=1e-4).to(batch.site.device)
        with self._autocast:
            with torch.no_grad():
                pure_latent = network.vae.encode(normalise_images(batch.pure))
            latent, *conditions = network.condition(batch.crops)
            noise = sample_noise_like(pure_latent, rng)
            state = compute_forward_state(pure_latent, latent - pure_latent, noise, t[:, None, None, None])
            unet_output = network(state, t, batch.part_index, *conditions)
            (predicted_noise,) = network.noise(state, t, latent, *unet_output.skips)
        return {
            "environment": losses.compute_latent_loss(unet_output.generated_latent, pure_latent),
            "noise": losses.compute_latent_loss(predicted_noise, noise),
        }

    def _compute_pose_losses(self, batch: CropBatch, rng: torch.Generator) -> dict[str, Tensor]:
        """Return the head losses on the one-step sample from t = 1, because a state at t < 1 leaks g0."""
        network, symmetries = self._network, self._symmetries[batch.part_index]
        with self._autocast:
            with torch.no_grad():
                latent, *conditions = network.condition(batch.crops)
                ones = latent.new_ones(len(latent))
                unet_output = network(
                    latent + sample_noise_like(latent, rng), ones, batch.part_index, *conditions
                )
            rotation, site = network.pose(unet_output.generated_latent, batch.part_index)
            dense_output = network.predict_dense(unet_output, batch.part_index)
        dense_losses = losses.compute_dense_losses(dense_output, batch, symmetries, network.fourier_features)
        pose_loss = losses.compute_pose_loss(
            rotation, site, batch.rotation, batch.site, symmetries, use_quaternions=True
        )
        return {"pose": pose_loss} | {name: LOSS_WEIGHTS[name] * term for name, term in dense_losses.items()}
