"""Robust Perspective-n-Point (PnP) from 2D-3D correspondences with outliers."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from purepose.geometry.pose import (
    Pose,
    compute_geodesic_angle,
    normalise_vectors,
    rotate_point,
    rotation_from_z_axis,
)
from purepose.refinement.gauss_newton import (
    accumulate_normal_equations,
    apply_pose_update,
    compute_projection_jacobian,
    project_point,
    solve_normal_equations,
)
from purepose.refinement.subsampling import sample_stratified_indices
from purepose.runtime.jit import jit_kernel

MIN_CORRESPONDENCES = 8  # Twice the four that determine a pose, to tolerate outliers.
_MAX_CORRESPONDENCES = 256
_SEED_COUNT = 64  # Correspondences passed to SQPnP.
_MIN_SOLUTION_ANGLE = 0.1  # In radians. Closer solutions have converged to the same minimum.
# The Cauchy scale of each iteration, in expected errors. A wide start recovers from a poor initial pose.
_LOSS_SCALES = 4.0, 3.0, 2.0, 1.5, 1.0, 1.0, 1.0, 1.0


class CorrespondenceArrays(NamedTuple):
    """`Correspondences` in the form that the kernels read.

    `offsets` (n, 3) are object-frame points relative to the centre of rotation, and `normalised_points`
    (n, 2) are their observations on the plane z = 1. `errors` (n,) are in the unit of `offsets`.
    """

    offsets: np.ndarray
    normalised_points: np.ndarray
    errors: np.ndarray
    weights: np.ndarray


@dataclass(frozen=True, eq=False)
class Correspondences:
    """Object-frame `points` (n, 3) observed along camera-frame `rays` (n, 3).

    `errors` (n,) is each point's expected error in metres, and `weights` (n,) its probability of being valid.
    """

    points: np.ndarray
    rays: np.ndarray
    errors: np.ndarray
    weights: np.ndarray

    def __len__(self) -> int:
        return len(self.points)

    def __add__(self, other: Correspondences) -> Correspondences:
        return Correspondences(
            *(np.concatenate(pair) for pair in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    def subsample(self, max_count: int) -> Correspondences:
        """Return a stratified subset of at most `max_count`, with weights scaled to preserve their total."""
        if len(self) <= max_count:
            return self
        indices = sample_stratified_indices(len(self), max_count)
        weights = self.weights[indices] * (len(self) / max_count)
        return Correspondences(self.points[indices], self.rays[indices], self.errors[indices], weights)

    def compute_residuals(self, cam_from_obj: Pose) -> np.ndarray:
        """Return the distance in metres from each point, under `cam_from_obj`, to its ray."""
        points, rays = cam_from_obj.apply(self.points), normalise_vectors(self.rays)
        return np.linalg.norm(points - rays * np.einsum("nx,nx->n", points, rays)[:, None], axis=1)

    def as_kernel_arrays(self, view_from_cam: Pose, origin: np.ndarray) -> CorrespondenceArrays:
        """Return the points relative to `origin`, and the rays projected in the view frame."""
        rays = view_from_cam.apply(self.rays)
        normalised_points = rays[:, :2] / rays[:, 2:]
        return CorrespondenceArrays(self.points - origin, normalised_points, self.errors, self.weights)


@dataclass(frozen=True, eq=False)
class PnpSolution:
    """A pose and its `inlier_ratio` in [0, 1]: the weighted fraction of correspondences that it explains."""

    cam_from_obj: Pose
    inlier_ratio: float


def estimate_poses(correspondences: Correspondences) -> list[PnpSolution]:
    """Return distinct solutions by descending inlier ratio. A planar view has two, with opposite tilts."""
    if len(correspondences) < MIN_CORRESPONDENCES:
        return []
    correspondences = correspondences.subsample(_MAX_CORRESPONDENCES)
    view_from_cam = Pose.from_rotation(rotation_from_z_axis(correspondences.rays.mean(axis=0)).T)
    origin = np.average(correspondences.points, axis=0, weights=correspondences.weights)
    arrays = correspondences.as_kernel_arrays(view_from_cam, origin)
    solutions: list[PnpSolution] = []
    for rotation, centre in _compute_initial_poses(arrays):
        inlier_ratio = refine_pnp(arrays, rotation, centre)
        pose = view_from_cam.inverse() @ Pose.from_point_pair(origin, centre, rotation)
        is_new = all(
            compute_geodesic_angle(solution.cam_from_obj.rotation, pose.rotation) > _MIN_SOLUTION_ANGLE
            for solution in solutions
        )
        if is_new and np.isfinite(pose.matrix).all() and centre[2] > 0:
            solutions.append(PnpSolution(pose, inlier_ratio))
    return sorted(solutions, key=lambda solution: -solution.inlier_ratio)


def _compute_initial_poses(arrays: CorrespondenceArrays) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the SQPnP (rotation, centre) of a precision-weighted sample, and its mirror image in depth."""
    cumulative_weights = np.cumsum(arrays.weights / arrays.errors**2)
    quantiles = (np.arange(_SEED_COUNT) + 0.5) / _SEED_COUNT
    seed_indices = np.searchsorted(cumulative_weights, quantiles * cumulative_weights[-1])
    offsets, normalised_points = arrays.offsets[seed_indices], arrays.normalised_points[seed_indices]
    scale, image_sigma = offsets.std(), normalised_points.std(axis=0).max()
    if min(scale, image_sigma) < 1e-9:
        return []
    try:
        success, rvec, tvec = cv2.solvePnP(
            offsets / scale, normalised_points, np.eye(3), None, flags=cv2.SOLVEPNP_SQPNP
        )
    except cv2.error:  # The points are collinear, or project to nearly one pixel.
        return []
    if not success:
        return []
    rotation, centre = cv2.Rodrigues(rvec)[0], tvec.ravel() * scale
    normal, ray = np.linalg.eigh(np.cov(offsets.T))[1][:, 0], normalise_vectors(centre)
    mirrored = (np.eye(3) - 2 * np.outer(ray, ray)) @ rotation @ (np.eye(3) - 2 * np.outer(normal, normal))
    return [(rotation, centre), (mirrored, centre.copy())]


@jit_kernel
def accumulate_correspondences(
    hessian: np.ndarray,
    gradient: np.ndarray,
    arrays: CorrespondenceArrays,
    rotation: np.ndarray,
    centre: np.ndarray,
    loss_scale: float,
) -> float:
    """Accumulate reprojection equations under a Cauchy loss, and return the inlier ratio.

    `loss_scale` is in multiples of each point's error.
    """
    offsets, normalised_points, errors, weights = arrays
    inlier_weight, total_weight = 0.0, 1e-30
    for i in range(len(offsets)):
        offset = rotate_point(rotation, offsets, i)
        projection = project_point(offset, centre)
        du, dv = normalised_points[i, 0] - projection.u, normalised_points[i, 1] - projection.v
        precision = (centre[2] / errors[i]) ** 2
        robust_weight = 1 / (1 + (du * du + dv * dv) * precision / loss_scale**2)
        weight = weights[i] * precision * robust_weight
        u_jacobian = compute_projection_jacobian(offset, projection, 1.0, 0.0)
        v_jacobian = compute_projection_jacobian(offset, projection, 0.0, 1.0)
        accumulate_normal_equations(hessian, gradient, u_jacobian, du, weight)
        accumulate_normal_equations(hessian, gradient, v_jacobian, dv, weight)
        inlier_weight += weights[i] * robust_weight
        total_weight += weights[i]
    return inlier_weight / total_weight


@jit_kernel
def refine_pnp(arrays: CorrespondenceArrays, rotation: np.ndarray, centre: np.ndarray) -> float:
    """Refine `rotation` and `centre` in place under an annealed Cauchy loss, and return the inlier ratio."""
    for loss_scale in _LOSS_SCALES:
        hessian, gradient = np.zeros((6, 6)), np.zeros(6)
        inlier_ratio = accumulate_correspondences(hessian, gradient, arrays, rotation, centre, loss_scale)
        apply_pose_update(rotation, centre, solve_normal_equations(hessian, gradient))
    return inlier_ratio
