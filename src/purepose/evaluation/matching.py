"""Matching of estimates to ground-truth instances, and average precision."""

import numpy as np


def match_greedily(errors: np.ndarray, threshold: float, is_eligible: np.ndarray) -> np.ndarray:
    """Return the index of the instance matched to each estimate, or −1.

    `errors` is (estimates, instances), by descending score. Each estimate takes the nearest eligible,
    unmatched instance whose error is strictly below `threshold`.
    """
    is_unmatched, matched_indices = is_eligible.copy(), np.full(len(errors), -1)
    for row, distances in enumerate(errors):
        candidates = np.flatnonzero(is_unmatched & (distances < threshold))
        if len(candidates):
            matched_indices[row] = candidates[np.argmin(distances[candidates])]
            is_unmatched[matched_indices[row]] = False
    return matched_indices


def compute_average_precision(scores: np.ndarray, is_correct: np.ndarray, instance_count: int) -> float:
    """Return the 101-point interpolated AP: the mean precision envelope at recalls 0, 0.01, …, 1."""
    true_positives = np.cumsum(is_correct[np.argsort(-scores, kind="stable")])
    precision = true_positives / np.arange(1, len(true_positives) + 1)
    envelope = np.append(np.maximum.accumulate(precision[::-1])[::-1], 0)
    return float(envelope[np.searchsorted(100 * true_positives, np.arange(101) * instance_count)].mean())
