"""Deterministic subsampling of pixels and correspondences."""

import numpy as np

from purepose.runtime.jit import jit_kernel

_GOLDEN_RATIO_CONJUGATE = (5**0.5 - 1) / 2


@jit_kernel
def sample_stratified_indices(count: int, max_count: int) -> np.ndarray:
    """Return all `count` indices, or one from each of `max_count` equal strata if there are more.

    Offsets follow a golden-ratio sequence, because a fixed stride would alias with image rows.
    """
    indices = np.arange(min(count, max_count))
    if count > max_count:
        for i in range(max_count):
            indices[i] = (i + i * _GOLDEN_RATIO_CONJUGATE % 1) * count / max_count
    return indices
