"""EA6D's losses. The coordinate and pose losses use the nearest symmetric equivalent of the target."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from purepose.geometry.part import Part
from purepose.methods.ea6d.training.fourier_features import FourierFeatures
from purepose.methods.ea6d.training.network import DenseOutput
from purepose.methods.ea6d.training.targets import CropBatch
from purepose.parts.symmetry_mode import get_loss_symmetries

AXIAL_ROTATION_COUNT = 120  # An axis of revolution is sampled every 3°.
OCCLUDED_WEIGHT = 0.4


def build_symmetry_table(parts: Sequence[Part]) -> Tensor:
    """Return each part's loss symmetries (parts, n, 3, 4) in normalised coordinates, tiled to n."""
    tables = [part.normalise_symmetries(get_loss_symmetries(part), AXIAL_ROTATION_COUNT) for part in parts]
    max_count = max(len(table) for table in tables)
    return torch.tensor(
        np.stack([np.resize(table, (max_count, 3, 4)) for table in tables]), dtype=torch.float32
    )


def find_nearest_equivalent(predicted: Tensor, target: Tensor, weights: Tensor, symmetries: Tensor) -> Tensor:
    """Transform `target` (batch, 3, n) by the symmetry (batch, s, 3, 4) nearest to `predicted`."""
    points = functional.pad(target, (0, 0, 0, 1), value=1.0)
    weighted_points = (points * weights).transpose(1, 2)
    # Σ w·|S·x − p|² = ⟨S·Σ w·x·xᵀ − 2·Σ w·p·xᵀ, S⟩ + a constant, so no S needs a pass over the pixels.
    costs = (
        symmetries @ (points @ weighted_points)[:, None] - 2 * (predicted.detach() @ weighted_points)[:, None]
    ) * symmetries
    return symmetries[torch.arange(len(target)), costs.sum(dim=(2, 3)).argmin(dim=1)] @ points


def compute_dense_losses(
    output: DenseOutput, batch: CropBatch, symmetries: Tensor, fourier_features: FourierFeatures
) -> dict[str, Tensor]:
    """Return the coordinate, Fourier feature, negative log-likelihood and mask cross-entropy losses."""
    visible, amodal = functional.avg_pool2d(batch.masks, 2).flatten(2).split(1, dim=1)
    weights = visible + OCCLUDED_WEIGHT * (amodal - visible)
    weights = weights / weights.sum(dim=2, keepdim=True).clamp(min=1) / len(weights)
    target = find_nearest_equivalent(output.coordinates, batch.coordinates.flatten(2), weights, symmetries)
    distance = ((output.coordinates - target).square().sum(dim=1, keepdim=True) + 1e-5).sqrt()
    # Downweight cells with a high predicted error, which would otherwise dominate the loss.
    confidence_weights = weights * (-0.5 * output.log_error.detach()).exp()
    fourier_error = (output.fourier_features - fourier_features.encode(target)).square()
    return {
        "coordinates": (confidence_weights * distance).sum() / confidence_weights.sum(),
        "fourier": (weights * fourier_error.mean(dim=1, keepdim=True)).sum(),
        "confidence": (weights * (distance.detach() * (-output.log_error).exp() + output.log_error)).sum(),
        "masks": functional.binary_cross_entropy_with_logits(output.masks, batch.masks),
    }


def compute_pose_loss(
    rotation: Tensor,
    site: Tensor,
    target_rotation: Tensor,
    target_site: Tensor,
    symmetries: Tensor,
    use_quaternions: bool = False,
) -> Tensor:
    """Return the paper's pose loss, on rotation matrices or on quaternions of the nearer sign."""
    equivalents = target_rotation[:, None] @ symmetries[..., :3]
    rotation_error = torch.linalg.matrix_norm(rotation[:, None] - equivalents).amin(dim=1) / 8**0.5
    if use_quaternions:  # From sin(θ/2) to 2·sin(θ/4).
        rotation_error = 2 * (rotation_error.clamp(max=0.9999).asin() / 2).sin()
    return (rotation_error + (site - target_site).abs().sum(dim=1)).mean()


def compute_latent_loss(predicted: Tensor, target: Tensor) -> Tensor:
    """Return one term of Eq. 4: the batch mean of each sample's root-mean-square error."""
    return ((predicted - target).square().mean(dim=(1, 2, 3)) + 1e-8).sqrt().mean()


def compute_vae_loss(reconstruction: Tensor, images: Tensor, mean: Tensor, log_variance: Tensor) -> Tensor:
    kl_divergence = (mean.square() + log_variance.exp() - 1 - log_variance).mean() / 2
    return (
        functional.l1_loss(reconstruction, images)
        + functional.mse_loss(reconstruction, images)
        + 1e-4 * kl_divergence
    )
