"""Metric scale from a depth image, for an object whose shape is known only up to scale."""

import numpy as np
from scipy.spatial import KDTree

from purepose.methods.disp6d.model import make_depth_camera

BACKGROUND_DEPTH = 0.8  # Decoded depth above this is background.
MIN_POINT_COUNT = 12
_OUTLIER_DISTANCE = 0.3  # In diagonals. For a mug, this equals the paper's 5 cm.


def backproject_decoded_depth(depth: np.ndarray, distance: float) -> np.ndarray:
    """Return the points (n, 3) of a decoded `depth` image, relative to the object's centre, in diagonals."""
    camera = make_depth_camera(len(depth), distance)
    visible_mask = depth < max(BACKGROUND_DEPTH, np.percentile(depth, 2) + 1e-6)
    rays = camera.rays(camera.make_pixel_grid()[visible_mask])
    return rays * (depth[visible_mask, None] + distance - 0.5) - (0, 0, distance)


def estimate_scale(surface: np.ndarray, measured_points: np.ndarray) -> float | None:
    """Return the scale about the camera that aligns a unit-diagonal `surface` (n, 3) to `measured_points`.

    Both are in a frame whose optical axis points at the object. As in the paper, match the mean depths,
    remove the points far from the other cloud, and match again. Return None if there are fewer than
    `MIN_POINT_COUNT` measured points.
    """
    if len(measured_points) < MIN_POINT_COUNT:
        return None
    scale = np.median(measured_points[:, 2]) / np.median(surface[:, 2])
    for _ in range(2):
        surface_inliers = _remove_outliers(surface, measured_points / scale)
        measured_inliers = _remove_outliers(measured_points / scale, surface)
        scale *= measured_inliers[:, 2].mean() / surface_inliers[:, 2].mean()
    return float(scale)


def _remove_outliers(points: np.ndarray, reference_points: np.ndarray) -> np.ndarray:
    distances = KDTree(reference_points).query(points)[0]
    return points[distances <= max(_OUTLIER_DISTANCE, distances.mean() + distances.std())]
