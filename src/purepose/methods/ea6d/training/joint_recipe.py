"""EA6D's default training recipe: the VAE first, then the EDDM jointly with its heads."""

from functools import partial

import torch
from torch import Tensor

from purepose.methods.ea6d.diffusion import compute_forward_state
from purepose.methods.ea6d.training import losses
from purepose.methods.ea6d.training.network import DenseOutput, Ea6d, normalise_images
from purepose.methods.ea6d.training.sampler import TrainingSampler
from purepose.methods.ea6d.training.targets import CropBatch, make_crop_loader
from purepose.methods.ea6d.training.vae import Vae
from purepose.training.batches import BatchLoader
from purepose.training.loop import TrainingStage
from purepose.training.optimiser import make_autocast

LEARNING_RATE = 6e-3
BACKBONE_LEARNING_RATE = 2e-3
INTERMEDIATE_TIME_SAMPLES = 2  # Crops per batch that are repeated at a random t < 1.
LOSS_WEIGHTS = {
    "environment": 0.15,
    "noise": 0.05,
    "pose": 0.05,
    "coordinates": 1.0,
    "fourier": 0.8,
    "confidence": 0.02,
    "masks": 0.7,
}


class JointRecipe:
    """The VAE and EDDM stages, which together use `budget_fraction` of the run."""

    def __init__(
        self, network: Ea6d, sampler: TrainingSampler, budget_fraction: float, device: torch.device
    ) -> None:
        self.network, batch_loader = network, make_crop_loader(sampler, network.settings.batch_size)
        self._symmetries = losses.build_symmetry_table(sampler.parts).to(device)
        self._autocast = make_autocast(device)
        self.stages = [
            make_short_vae_stage(network.vae, 0.04 * budget_fraction, batch_loader),
            TrainingStage(
                "EDDM",
                budget_fraction,
                get_joint_learning_rates(network),
                batch_loader,
                self._compute_eddm_losses,
                is_validated=True,
            ),
        ]

    def _compute_eddm_losses(self, batch: CropBatch, rng: torch.Generator) -> dict[str, Tensor]:
        network, batch_size = self.network, len(batch.part_index)
        repeat_count = min(INTERMEDIATE_TIME_SAMPLES, batch_size)

        def append_repeats(tensor: Tensor) -> Tensor:
            return torch.cat([tensor, tensor[:repeat_count]])

        intermediate_times = torch.rand(repeat_count, generator=rng).clamp(min=1e-4)
        t = torch.cat([torch.ones(batch_size), intermediate_times]).to(batch.site.device)
        with self._autocast:
            with torch.no_grad():
                pure_latent = append_repeats(network.vae.encode(normalise_images(batch.pure)))
            latent, *conditions = map(append_repeats, network.condition(batch.crops))
            noise = sample_noise_like(pure_latent, rng)
            state = compute_forward_state(pure_latent, latent - pure_latent, noise, t[:, None, None, None])
            part_index = append_repeats(batch.part_index)
            unet_output = network(state, t, part_index, *conditions)
            # The noise decoder trains at t < 1, because the noise is known at t = 1.
            # The heads train at t = 1, because a state at t < 1 leaks g0.
            (predicted_noise,) = network.noise(
                *(tensor[batch_size:] for tensor in (state, t, latent, *unet_output.skips))
            )
            dense_with_repeats = network.predict_dense(unet_output, part_index)
            dense_output = DenseOutput(*(tensor[:batch_size] for tensor in dense_with_repeats))
            rotation, site = network.pose(unet_output.generated_latent[:batch_size], batch.part_index)

        symmetries = self._symmetries[batch.part_index]
        terms = {
            # The latent error equals the environment error: ĝ0 − g0 = d − d̂.
            "environment": losses.compute_latent_loss(unet_output.generated_latent, pure_latent),
            "noise": losses.compute_latent_loss(predicted_noise, noise[batch_size:]),
            "pose": losses.compute_pose_loss(rotation, site, batch.rotation, batch.site, symmetries),
            **losses.compute_dense_losses(dense_output, batch, symmetries, network.fourier_features),
        }
        return {name: LOSS_WEIGHTS[name] * term for name, term in terms.items()}


def get_joint_learning_rates(network: Ea6d) -> dict[torch.nn.Module, float]:
    """Return the peak learning rate of every submodule except the VAE."""
    learning_rates = {module: LEARNING_RATE for module in network.children() if module is not network.vae}
    return learning_rates | {network.backbone: BACKBONE_LEARNING_RATE}


def make_short_vae_stage(
    vae: Vae, end_progress: float, batch_loader: BatchLoader[CropBatch]
) -> TrainingStage[CropBatch]:
    return TrainingStage(
        "VAE", end_progress, {vae: 1e-2}, batch_loader, partial(compute_vae_losses, vae), max_steps=300
    )


def compute_vae_losses(vae: Vae, batch: CropBatch, rng: torch.Generator) -> dict[str, Tensor]:
    images = normalise_images(batch.pure)
    with make_autocast(images.device):
        mean, log_variance = vae.compute_posterior(images)
        reconstruction = vae.decoder(mean + (log_variance / 2).exp() * sample_noise_like(mean, rng)).float()
    vae.latent_scale.lerp_(mean.detach().square().mean().rsqrt(), 0.5)
    return {"reconstruction": losses.compute_vae_loss(reconstruction, images, mean, log_variance)}


def sample_noise_like(tensor: Tensor, rng: torch.Generator) -> Tensor:
    """Return Gaussian noise like `tensor`, sampled on the CPU so that it is device-independent."""
    return torch.empty_like(tensor, device="cpu").normal_(generator=rng).to(tensor.device)
