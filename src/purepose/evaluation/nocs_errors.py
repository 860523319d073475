"""Errors of an estimated pose and 3D box, as defined by NOCS (Wang et al. 2019)."""

from collections.abc import Callable
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
from scipy.spatial import ConvexHull

from purepose.geometry.categories import compute_rotation_errors, is_axially_symmetric
from purepose.geometry.pose import Pose, rotation_from_axis_angle

_CORNERS = np.array(list(product((-0.5, 0.5), repeat=3)))
_EDGES = np.array([(a, b) for a, b in combinations(range(8), 2) if (a ^ b).bit_count() == 1])
_Y_ROTATIONS = [
    Pose.from_rotation(rotation_from_axis_angle((0, 1, 0), 2 * np.pi * step / 20)) for step in range(20)
]
_TOLERANCE = 1e-9  # In metres. An edge that lies in a face of the other box counts as inside it.


class Cuboid(NamedTuple):
    """A box centred on the object's origin, with `size` in metres along its axes."""

    cam_from_obj: Pose
    size: np.ndarray

    @property
    def corners(self) -> np.ndarray:
        return self.cam_from_obj.apply(_CORNERS * self.size)


def compute_rotation_error(
    category: str, estimate: Pose, ground_truth: Pose, handle_is_visible: bool = True
) -> float:
    """Return the error in degrees: for a rotationally symmetric object, the angle between the y axes."""
    return float(
        compute_rotation_errors(
            estimate.rotation, ground_truth.rotation, is_axially_symmetric(category, handle_is_visible)
        )
    )


def compute_translation_error(estimate: Pose, ground_truth: Pose) -> float:
    """Return the error in metres."""
    return float(np.linalg.norm(estimate.translation - ground_truth.translation))


def compute_exact_iou(
    category: str, estimate: Cuboid, ground_truth: Cuboid, handle_is_visible: bool = True
) -> float:
    """Return the volumetric IoU: for a rotationally symmetric object, the maximum of 20 rotations about y."""
    max_distance = (np.linalg.norm(estimate.size) + np.linalg.norm(ground_truth.size)) / 2
    if compute_translation_error(estimate.cam_from_obj, ground_truth.cam_from_obj) >= max_distance:
        return 0.0
    # A box is invariant to a rotation by 180°.
    rotation_count = 10 if is_axially_symmetric(category, handle_is_visible) else 1
    return _maximise_iou_over_rotations(_compute_volume_iou, estimate, ground_truth, rotation_count)


def compute_published_iou(
    category: str, estimate: Cuboid, ground_truth: Cuboid, handle_is_visible: bool = True
) -> float:
    """Return the IoU of the NOCS code, which many papers report. It is not volumetric: see docs/nocs.md."""
    return _maximise_iou_over_rotations(
        _compute_nocs_iou,
        estimate,
        ground_truth,
        20 if is_axially_symmetric(category, handle_is_visible) else 1,
    )


def _maximise_iou_over_rotations(
    iou_function: Callable[[Cuboid, Cuboid], float],
    estimate: Cuboid,
    ground_truth: Cuboid,
    rotation_count: int,
) -> float:
    return max(
        iou_function(Cuboid(estimate.cam_from_obj @ rotation, estimate.size), ground_truth)
        for rotation in _Y_ROTATIONS[:rotation_count]
    )


def _compute_volume_iou(first: Cuboid, second: Cuboid) -> float:
    # The intersection is convex, and each of its vertices lies on an edge of one of the boxes.
    corners = np.vstack([_clip_edges(first, second), _clip_edges(second, first)])
    if len(corners) < 4:
        return 0.0
    volumes = first.size.prod(), second.size.prod()
    # QJ joggles the input, so that duplicate points and the degenerate hull of touching boxes do not raise.
    intersection = min(ConvexHull(corners - corners[0], qhull_options="QJ").volume, *volumes)
    return float(intersection / (sum(volumes) - intersection))


def _clip_edges(box: Cuboid, container: Cuboid) -> np.ndarray:
    """Return the endpoints of the edges of `box`, clipped to `container` (Liang and Barsky 1984)."""
    starts, ends = container.cam_from_obj.inverse().apply(box.corners)[_EDGES.T]
    directions, half_size = ends - starts, container.size / 2 + _TOLERANCE
    crossings = (np.array([[-half_size], [half_size]]) - starts) / np.where(
        directions == 0, 1e-30, directions
    )
    t_enter = np.maximum(crossings.min(axis=0).max(axis=1), 0)
    t_exit = np.minimum(crossings.max(axis=0).min(axis=1), 1)
    points = starts + np.array([t_enter, t_exit])[..., None] * directions
    return container.cam_from_obj.apply(points[:, t_enter <= t_exit].reshape(-1, 3))


def _compute_nocs_iou(first: Cuboid, second: Cuboid) -> float:
    corners = np.array([first.corners, second.corners])
    # Reproduces the NOCS bug: it reduces over each corner's x, y and z instead of over the eight corners.
    lows, highs = corners.min(axis=2), corners.max(axis=2)
    intersection = np.maximum(highs.min(axis=0) - lows.max(axis=0), 0).prod()
    return float(intersection and intersection / ((highs - lows).prod(axis=1).sum() - intersection))
