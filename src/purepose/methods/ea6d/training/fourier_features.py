"""Fourier features of object coordinates.

Direct regression supervises fine position weakly, and is biased towards the object centre under uncertainty.
Sinusoids of several frequencies are a richer target, and their phase has no such bias.
"""

import numpy as np
import torch
from torch import Tensor, nn

from purepose.geometry.mesh import sample_fibonacci_sphere

FREQUENCY_COUNT = 24
FREQUENCY_RANGE = 3.0, 9.0  # Radians per half diameter.


class FourierFeatures(nn.Module):
    frequency_vectors: Tensor

    def __init__(self) -> None:
        super().__init__()
        # A hemisphere, as opposite directions are redundant; shuffled to decouple them from frequency.
        directions = sample_fibonacci_sphere(2 * FREQUENCY_COUNT)[
            np.random.default_rng(0).permutation(FREQUENCY_COUNT)
        ]
        frequency_vectors = directions * np.linspace(*FREQUENCY_RANGE, FREQUENCY_COUNT)[:, None]
        self.register_buffer("frequency_vectors", torch.tensor(frequency_vectors, dtype=torch.float32))

    def encode(self, coordinates: Tensor) -> Tensor:
        """Map `coordinates` (batch, 3, n) to sines and cosines (batch, 2·FREQUENCY_COUNT, n)."""
        phases = self.frequency_vectors @ coordinates
        return torch.cat([phases.sin(), phases.cos()], dim=1)

    def decode_coordinates(self, coordinates: Tensor, features: Tensor) -> Tensor:
        """Refine `coordinates` to match the phases of `features`, weighted by their amplitudes."""
        sines, cosines = features.chunk(2, dim=1)
        precision = (
            self.frequency_vectors.square().sum(dim=1)[None] @ (sines.square() + cosines.square()).sqrt() / 2
            + 3
        )
        refined = coordinates
        for _ in range(3):
            phases = self.frequency_vectors @ refined
            gradient = self.frequency_vectors.T @ (sines * phases.cos() - cosines * phases.sin()) + 3 * (
                coordinates - refined
            )
            refined = refined + gradient / precision
        return refined
