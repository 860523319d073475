"""EA6D inference on crops."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.special import expit

from purepose.methods.ea6d.diffusion import apply_reverse_step
from purepose.runtime.inference import Network

GRAPH_NAMES = "condition", "denoise", "noise", "pose", "decode"


@dataclass(frozen=True, eq=False)
class Ea6dOutput:
    """The network's output for one crop.

    `latent` (channels, n, n) is the generated latent. `coordinates` (n, n, 3) and their predicted `error` (n,
    n) are normalised. `visible` and `silhouette` (2n, 2n) are probabilities.
    """

    latent: np.ndarray
    coordinates: np.ndarray
    error: np.ndarray
    visible: np.ndarray
    silhouette: np.ndarray


@dataclass(frozen=True, eq=False)
class Ea6dModel:
    networks: Mapping[str, Network]
    crop_size: int
    crop_padding: float
    diffusion_steps: int = 1

    def predict(self, crops: Sequence[np.ndarray], part_index: int) -> list[Ea6dOutput]:
        """Remove the environment from each crop's latent, in equal reverse steps from t = 1 to 0."""
        latent, *conditions = self.networks["condition"](np.stack(crops))
        part_indices, rng = np.full(len(crops), part_index, np.int64), np.random.default_rng(0)

        def sample_noise() -> np.ndarray:  # Shared by all crops, so results do not depend on batching.
            return rng.standard_normal(latent.shape[1:], np.float32)

        state = latent + sample_noise()
        for t, u in pairwise(np.linspace(1, 0, self.diffusion_steps + 1).tolist()):
            times = np.full(len(crops), t, np.float32)
            generated, *outputs = self.networks["denoise"](state, times, part_indices, *conditions)
            if t == 1:  # The dense heads are trained only at t = 1.
                coordinates, log_error, mask_logits = outputs[:3]
            if u > 0:  # The last step is r0 − d̂, so n̂ would only add error.
                (predicted_noise,) = self.networks["noise"](state, times, latent, *outputs[3:])
                state = apply_reverse_step(state, latent - generated, predicted_noise, t, u, sample_noise())
        return [
            Ea6dOutput(
                generated[i],
                coordinates[i].transpose(1, 2, 0),
                np.exp(log_error[i, 0]),
                *expit(mask_logits[i]),
            )
            for i in range(len(crops))
        ]

    def decode_pose(self, latent: np.ndarray, part_index: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the paper's direct prediction: an allocentric rotation and the SITE values."""
        rotation, site = self.networks["pose"](latent[None], np.array([part_index], np.int64))
        return rotation[0].astype(float), site[0].astype(float)

    def decode_image(self, latent: np.ndarray) -> np.ndarray:
        """Decode `latent` to a uint8 RGB pure render."""
        return self.networks["decode"](latent[None])[0][0].astype(np.uint8)
