"""Non-maximum suppression of pose candidates."""

from collections.abc import Sequence

import numpy as np

from purepose.geometry.pose import normalise_vectors
from purepose.pipeline.results import PoseCandidate


def suppress_duplicates(candidates: Sequence[PoseCandidate]) -> list[PoseCandidate]:
    """Return the highest-scoring candidate of each instance, by descending score."""
    ranked = sorted(candidates, key=lambda candidate: -candidate.score)
    if len(ranked) < 2:
        return ranked
    directions = normalise_vectors(np.reshape([candidate.centre for candidate in ranked], (-1, 3)))
    tan_half_fovs = np.array([candidate.instance_mask.crop.tan_half_fov for candidate in ranked])
    is_kept = np.zeros(len(ranked), bool)
    for i, candidate in enumerate(ranked):
        may_overlap = np.linalg.norm(directions - directions[i], axis=1) < tan_half_fovs + tan_half_fovs[i]
        is_kept[i] = not any(
            candidate.is_duplicate_of(ranked[j]) for j in np.flatnonzero(is_kept & may_overlap)
        )
    return [ranked[i] for i in np.flatnonzero(is_kept)]
