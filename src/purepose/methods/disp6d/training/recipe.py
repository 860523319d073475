"""DISP6D's training losses: reconstruction, contrastive shape embedding and pose."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from purepose.geometry.categories import compute_rotation_errors, is_axially_symmetric
from purepose.geometry.harmonics import encode_rotations
from purepose.methods.disp6d.category_retrieval import POSE_TEMPERATURE, SHAPE_TEMPERATURE
from purepose.methods.disp6d.storage import CODE_DIMENSION
from purepose.methods.disp6d.training.network import Disp6d
from purepose.methods.disp6d.training.sampler import ShapeBatch
from purepose.methods.disp6d.training.shape_dataset import TrainingShape
from purepose.synthesis.views import sample_test_view
from purepose.training.optimiser import make_autocast

REFERENCE_ROTATION_COUNT = 8192  # Sampled from the distribution of training views.
TEMPLATE_TEMPERATURE = 0.1


class Prototypes(nn.Module):
    """The moving average of each shape's unit code. It is normalised, so the paper's counts cancel."""

    sums: Tensor

    def __init__(self, shape_count: int, momentum: float, initial_std: float) -> None:
        super().__init__()
        self.momentum = momentum
        self.register_buffer("sums", initial_std * torch.randn(shape_count, CODE_DIMENSION))

    def forward(self, codes: Tensor, shape_indices: Tensor) -> Tensor:
        """Return the contrastive loss. In training mode, also update the prototypes."""
        codes = functional.normalize(codes)
        loss = functional.cross_entropy(
            codes @ functional.normalize(self.sums).T / SHAPE_TEMPERATURE, shape_indices
        )
        if self.training:
            self.sums.mul_(self.momentum).index_add_(
                0, shape_indices, codes.detach(), alpha=1 - self.momentum
            )
        return loss


def compute_reconstruction_loss(predicted: Tensor, target: Tensor) -> Tensor:
    """Return the bootstrapped L2 loss: the top 25% of errors per image, as in the authors' code."""
    errors = (predicted - target).square().flatten(1)
    return errors.topk(errors.shape[1] // 4, sorted=False).values.mean()


class Disp6dRecipe:
    """`backbone` maps batch inputs to encoder inputs; it is the identity if the sampler has done so."""

    def __init__(
        self,
        network: Disp6d,
        prototypes: Prototypes,
        shapes: Sequence[TrainingShape],
        backbone: Callable[[Tensor], Tensor],
        device: torch.device,
    ) -> None:
        self._network, self._prototypes, self._shapes, self._backbone = network, prototypes, shapes, backbone
        self._settings, self._autocast, self._device = network.settings, make_autocast(device), device
        rng = np.random.default_rng(0)
        count = REFERENCE_ROTATION_COUNT if network.has_categories else 1
        self.reference_rotations = np.array(
            [sample_test_view(rng, shapes[0].part).rotation for _ in range(count)]
        )
        self._reference_harmonics = self._encode_harmonics(self.reference_rotations)

    def compute_losses(self, batch: ShapeBatch, rng: torch.Generator) -> dict[str, Tensor]:
        network, settings = self._network, self._settings
        decoded_count = max(round(len(batch.shape_index) * settings.decoded_share), 1)
        decoded_indices = torch.randperm(len(batch.shape_index), generator=rng)[:decoded_count]
        with self._autocast:
            shape_codes, pose_codes, mask_logits, amodal_boxes = self._encode_batch(batch)
            shape_code, pose_code = shape_codes[:, 0], pose_codes[:, 0]
            (reconstructions,) = network.decode(shape_code[decoded_indices], pose_code[decoded_indices])
        target = batch.target_images[decoded_indices] / 255
        terms = {
            "rgb": compute_reconstruction_loss(reconstructions[:, :3], target[:, :3]),
            "shape": self._prototypes(shape_code, batch.shape_index),
            "mask": functional.binary_cross_entropy_with_logits(mask_logits[:, 0], batch.visible_mask),
            "frame": (amodal_boxes[:, 0] - batch.amodal_box).abs().sum(dim=1).mean(),
        }
        if network.has_categories:
            terms["depth"] = compute_reconstruction_loss(reconstructions[:, 3:], target[:, 3:])
            terms["pose"] = self._compute_pose_loss(shape_code, pose_code, batch.rotation, rng)
        elif pose_codes.shape[1] > 1:  # Symmetric InfoNCE between the crops and their templates.
            logits = pose_code @ pose_codes[:, 1].T / TEMPLATE_TEMPERATURE
            labels = torch.arange(len(pose_code), device=pose_code.device)
            terms["pose"] = (
                functional.cross_entropy(logits, labels) + functional.cross_entropy(logits.T, labels)
            ) / 2
        return {name: getattr(settings.weights, name) * term for name, term in terms.items()}

    @torch.no_grad()
    def compute_rotation_errors(self, batch: ShapeBatch) -> np.ndarray:
        """Return the angle in degrees between each sample's true and retrieved rotation.

        Retrieval is among `reference_rotations` with categories, or else among the batch's templates.
        Retrieving a template of another shape counts as 180°.
        """
        shape_codes, pose_codes, _, _ = self._encode_batch(batch)
        true_rotations, shape_indices = batch.rotation.cpu().numpy(), batch.shape_index.cpu().numpy()
        if not self._network.has_categories:
            similarities = functional.normalize(pose_codes[:, 0]) @ functional.normalize(pose_codes[:, 1]).T
            best_matches = similarities.argmax(1).cpu()
            return np.where(
                shape_indices[best_matches] == shape_indices,
                compute_rotation_errors(true_rotations[best_matches], true_rotations, False),
                180,
            )
        retrieved_indices = []
        for shape_code, pose_code in zip(shape_codes[:, 0], pose_codes[:, 0], strict=True):
            reference_codes = self._network.condition(shape_code[None], self._reference_harmonics[:2048])[0]
            retrieved_indices.append(int((reference_codes @ pose_code).argmax()))
        is_symmetric = [is_axially_symmetric(str(self._shapes[index].category)) for index in shape_indices]
        return compute_rotation_errors(
            self.reference_rotations[retrieved_indices], true_rotations, np.array(is_symmetric)
        )

    def _encode_batch(self, batch: ShapeBatch) -> list[Tensor]:
        outputs = self._network.encode(self._backbone(batch.inputs.flatten(0, 1)))
        return [output.unflatten(0, batch.inputs.shape[:2]) for output in outputs]

    def _compute_pose_loss(
        self, shape_code: Tensor, pose_code: Tensor, rotations: Tensor, rng: torch.Generator
    ) -> Tensor:
        negative_count = self._settings.rivals
        positives = self._encode_harmonics(rotations.cpu().numpy())[:, None]
        negatives = self._reference_harmonics[
            torch.randint(REFERENCE_ROTATION_COUNT, (negative_count,), generator=rng)
        ]
        with self._autocast:
            codes = self._network.conditioned_block(
                shape_code, torch.cat([positives, negatives.expand(len(positives), -1, -1)], dim=1)
            )
        cosines = (codes @ pose_code[..., None])[..., 0]
        if not negative_count:
            return (1 - cosines).mean() / CODE_DIMENSION
        return -(cosines / POSE_TEMPERATURE).log_softmax(dim=1)[:, 0].mean()

    def _encode_harmonics(self, rotations: np.ndarray) -> Tensor:
        return torch.from_numpy(encode_rotations(rotations, self._settings.harmonics)).to(self._device)
