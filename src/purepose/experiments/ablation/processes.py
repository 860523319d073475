"""Diffusion processes that generate the pure render's latent with the same U-Net."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from purepose.methods.ea6d.diffusion import apply_reverse_step, compute_forward_state
from purepose.methods.ea6d.training.losses import compute_latent_loss

# Maps (state, times, origin latent) to the outputs of the U-Net's two decoders.
Denoiser = Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]


class DenoiserPrediction(NamedTuple):
    pure_latent: Tensor
    noise: Tensor


class DiffusionProcess(Protocol):
    """Time runs from 0 (`pure_latent`) to 1. `image_latent` is the latent of the input crop."""

    is_iterative: bool

    def sample_times(self, batch_size: int, rng: torch.Generator) -> Tensor:
        """Sample the diffusion times of one training batch."""

    def compute_state(self, pure_latent: Tensor, image_latent: Tensor, noise: Tensor, t: Tensor) -> Tensor:
        """Return the forward-process state at `t`. At t = 1 it is independent of `pure_latent`."""

    def predict(
        self, denoiser: Denoiser, state: Tensor, image_latent: Tensor, t: Tensor
    ) -> DenoiserPrediction: ...

    def step_backward(
        self,
        state: Tensor,
        prediction: DenoiserPrediction,
        image_latent: Tensor,
        t: float,
        u: float,
        step_noise: Tensor,
    ) -> Tensor:
        """Return the state at time `u` < `t`."""

    def compute_losses(
        self, prediction: DenoiserPrediction, pure_latent: Tensor, noise: Tensor
    ) -> dict[str, Tensor]:
        """Return the loss terms by name. If there are none, the pose loss trains the U-Net."""


class Eddm:
    """The paper's process. Sampling starts from the image latent plus noise."""

    is_iterative = True

    def get_origin(self, image_latent: Tensor) -> Tensor:
        return image_latent

    def sample_times(self, batch_size: int, rng: torch.Generator) -> Tensor:
        """Set 75% of the times to 1, where sampling starts; otherwise a short run relies on the state."""
        return (4 * torch.rand(batch_size, generator=rng)).clamp(1e-4, 1)

    def compute_state(self, pure_latent: Tensor, image_latent: Tensor, noise: Tensor, t: Tensor) -> Tensor:
        return compute_forward_state(
            pure_latent, self.get_origin(image_latent) - pure_latent, noise, t[:, None, None, None]
        )

    def predict(
        self, denoiser: Denoiser, state: Tensor, image_latent: Tensor, t: Tensor
    ) -> DenoiserPrediction:
        return DenoiserPrediction(*denoiser(state, t, self.get_origin(image_latent)))

    def step_backward(
        self,
        state: Tensor,
        prediction: DenoiserPrediction,
        image_latent: Tensor,
        t: float,
        u: float,
        step_noise: Tensor,
    ) -> Tensor:
        return apply_reverse_step(
            state, self.get_origin(image_latent) - prediction.pure_latent, prediction.noise, t, u, step_noise
        )

    def compute_losses(
        self, prediction: DenoiserPrediction, pure_latent: Tensor, noise: Tensor
    ) -> dict[str, Tensor]:
        return {
            "latent": compute_latent_loss(prediction.pure_latent, pure_latent),
            "noise": compute_latent_loss(prediction.noise, noise),
        }


class Ddm(Eddm):
    """The latent decays to zero as the noise grows, so sampling starts from Gaussian noise."""

    def get_origin(self, image_latent: Tensor) -> Tensor:
        return torch.zeros_like(image_latent)


class Ddpm:
    """DDPM (Ho et al. 2020), with β from 0.0001 to 0.02 in 1,000 steps. The larger decoder predicts noise."""

    is_iterative = True
    _LATENT_CLIP = 5  # Latents have unit variance.

    def sample_times(self, batch_size: int, rng: torch.Generator) -> Tensor:
        return torch.rand(batch_size, generator=rng).clamp(min=1e-3)

    def compute_state(self, pure_latent: Tensor, image_latent: Tensor, noise: Tensor, t: Tensor) -> Tensor:
        alpha_bar = _compute_alpha_bar(t)
        return alpha_bar.sqrt() * pure_latent + (1 - alpha_bar).sqrt() * noise

    def predict(
        self, denoiser: Denoiser, state: Tensor, image_latent: Tensor, t: Tensor
    ) -> DenoiserPrediction:
        noise, alpha_bar = denoiser(state, t, image_latent)[0], _compute_alpha_bar(t)
        pure_latent = (state - (1 - alpha_bar).sqrt() * noise) / alpha_bar.sqrt()
        return DenoiserPrediction(pure_latent.clamp(-self._LATENT_CLIP, self._LATENT_CLIP), noise)

    def step_backward(
        self,
        state: Tensor,
        prediction: DenoiserPrediction,
        image_latent: Tensor,
        t: float,
        u: float,
        step_noise: Tensor,
    ) -> Tensor:
        alpha_bar_t, alpha_bar_u = _compute_alpha_bar(state.new_tensor([t, u]))
        beta = 1 - alpha_bar_t / alpha_bar_u
        mean = (
            alpha_bar_u.sqrt() * beta * prediction.pure_latent + (1 - beta).sqrt() * (1 - alpha_bar_u) * state
        ) / (1 - alpha_bar_t)
        return mean + (beta * (1 - alpha_bar_u) / (1 - alpha_bar_t)).sqrt() * step_noise

    def compute_losses(
        self, prediction: DenoiserPrediction, pure_latent: Tensor, noise: Tensor
    ) -> dict[str, Tensor]:
        return {"noise": compute_latent_loss(prediction.noise, noise)}


class DirectRegression(Eddm):
    """The control: one forward pass, without noise or pure render supervision."""

    is_iterative = False

    def sample_times(self, batch_size: int, rng: torch.Generator) -> Tensor:
        return torch.ones(batch_size)

    def compute_state(self, pure_latent: Tensor, image_latent: Tensor, noise: Tensor, t: Tensor) -> Tensor:
        return torch.zeros_like(image_latent)

    def compute_losses(
        self, prediction: DenoiserPrediction, pure_latent: Tensor, noise: Tensor
    ) -> dict[str, Tensor]:
        return {}


def _compute_alpha_bar(t: Tensor) -> Tensor:
    """Return ᾱ(t), with shape (batch, 1, 1, 1)."""
    return (-0.1 * t - 9.95 * t**2).exp()[:, None, None, None]
