"""Encoding, decoding and clustering of a detector's per-cell box predictions."""

from collections.abc import Iterator

import numpy as np

from purepose.geometry.box import Box
from purepose.runtime.jit import jit_inline, jit_kernel

CELL_SIZE = 8  # Pixels.
_ANCHOR_SIZE = 48.0
_CLUSTER_IOU = 0.45  # Cell predictions above this IoU belong to one instance.
# A cluster's confidence is averaged over at least this many cells, which penalises a few outlier cells.
_MIN_CELL_COUNT, _MIN_CELL_FRACTION = 2, 0.15  # A constant, plus a fraction of the cells in its box.
DIAMETER_RANGE_PIXELS = 30, 180  # The part diameters that a new network is trained on. Its file records them.


def encode_boxes(cells: np.ndarray, box: Box) -> np.ndarray:
    """Return the regression targets (n, 4) of `box` for `cells` (n, 2), given as column and row.

    They are the offset to the box's centre in units of its size, and the log of its size over the anchor's.
    """
    sizes = np.array([box.width, box.height])
    centre_offsets = (box.centre - (cells + 0.5) * CELL_SIZE) / sizes
    return np.hstack([centre_offsets, np.broadcast_to(np.log(sizes / _ANCHOR_SIZE), centre_offsets.shape)])


def decode_boxes(cells: np.ndarray, encoded_boxes: np.ndarray) -> np.ndarray:
    """Return the corners (n, 4) as left, top, right and bottom, in pixels."""
    sizes = _ANCHOR_SIZE * np.exp(np.clip(encoded_boxes[:, 2:], -3, 3))
    centres = (cells + 0.5) * CELL_SIZE + encoded_boxes[:, :2] * sizes
    return np.hstack([centres - sizes / 2, centres + sizes / 2])


def cluster_boxes(corners: np.ndarray, probabilities: np.ndarray) -> Iterator[tuple[Box, float]]:
    """Yield the weighted mean box of each cluster of `corners` (n, 4), with a confidence in [0, 1]."""
    order = np.argsort(-probabilities)
    clusters = _cluster_sorted_boxes(corners[order], probabilities[order].astype(float))
    for left, top, right, bottom, confidence in clusters.tolist():
        yield Box(left, top, right - left, bottom - top), confidence


@jit_kernel
def _cluster_sorted_boxes(corners: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Cluster greedily by IoU. The inputs must be sorted by descending probability."""
    clusters, cluster_count = np.empty((len(probabilities), 5)), 0
    is_unassigned = np.ones(len(probabilities), np.bool_)
    member_indices = np.empty(len(probabilities), np.int64)
    for seed in range(len(probabilities)):
        if not is_unassigned[seed]:
            continue
        mean_box = corners[seed]
        for _ in range(2):
            weighted_sums, member_count = np.zeros(5), 0
            for i in range(seed, len(probabilities)):
                if i == seed or (is_unassigned[i] and _compute_pair_iou(corners, i, mean_box) > _CLUSTER_IOU):
                    for k in range(4):
                        weighted_sums[k] += corners[i, k] * probabilities[i] ** 2
                    weighted_sums[4] += probabilities[i] ** 2
                    member_indices[member_count] = i
                    member_count += 1
            mean_box = weighted_sums[:4] / weighted_sums[4]
        area = (mean_box[2] - mean_box[0]) * (mean_box[3] - mean_box[1])
        min_cell_count = int(_MIN_CELL_COUNT + _MIN_CELL_FRACTION * area / CELL_SIZE**2)
        top_indices = member_indices[: min(member_count, min_cell_count)]
        clusters[cluster_count, :4] = mean_box
        clusters[cluster_count, 4] = probabilities[top_indices].sum() / min_cell_count
        is_unassigned[member_indices[:member_count]] = False
        cluster_count += 1
    return clusters[:cluster_count]


@jit_inline
def _compute_pair_iou(corners: np.ndarray, i: int, other_corners: np.ndarray) -> float:
    left, top, right, bottom = corners[i, 0], corners[i, 1], corners[i, 2], corners[i, 3]
    x0, y0, x1, y1 = other_corners[0], other_corners[1], other_corners[2], other_corners[3]
    intersection = max(min(right, x1) - max(left, x0), 0) * max(min(bottom, y1) - max(top, y0), 0)
    return intersection / ((right - left) * (bottom - top) + (x1 - x0) * (y1 - y0) - intersection)


@jit_kernel
def compute_iou(corners: np.ndarray, other_corners: np.ndarray) -> np.ndarray:
    """Return the intersection over union of each row of `corners` (n, 4) with `other_corners` (4,)."""
    return np.array([_compute_pair_iou(corners, i, other_corners) for i in range(len(corners))], np.float64)
