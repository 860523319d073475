"""Pose error metrics (Hinterstoisser et al. 2012; Hodaň et al. 2018, 2020).

Distances are in metres, or in pixels for the functions that take a camera.
"""

from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from purepose.geometry.camera import Camera
from purepose.geometry.mesh import Mesh
from purepose.geometry.part import Part
from purepose.geometry.pose import Pose, compute_geodesic_angle, normalise_vectors
from purepose.rendering.rasteriser import DepthRender
from purepose.runtime.jit import jit_kernel


def compute_add(estimate: Pose, ground_truth: Pose, points: np.ndarray) -> float:
    return float(np.linalg.norm(estimate.apply(points) - ground_truth.apply(points), axis=1).mean())


def compute_add_s(estimate: Pose, ground_truth: Pose, points: np.ndarray) -> float:
    """Return the mean distance from each ground-truth point to the nearest estimated point."""
    return float(KDTree(estimate.apply(points)).query(ground_truth.apply(points))[0].mean())


def compute_projection_error(estimate: Pose, ground_truth: Pose, points: np.ndarray, camera: Camera) -> float:
    displacements = camera.project(estimate.apply(points)) - camera.project(ground_truth.apply(points))
    return float(np.linalg.norm(displacements, axis=1).mean())


def decompose_pose_error(estimate: Pose, ground_truth: Pose, part: Part) -> tuple[float, float, float]:
    """Return the rotation error in degrees, and the lateral and depth errors of the centre in metres."""
    ground_truth = part.symmetries.find_nearest_equivalent(ground_truth, estimate.rotation)
    centre = ground_truth.apply(part.mesh.centre)
    offset, ray = estimate.apply(part.mesh.centre) - centre, normalise_vectors(centre)
    degrees = float(np.degrees(compute_geodesic_angle(estimate.rotation, ground_truth.rotation)))
    return degrees, float(np.linalg.norm(np.cross(offset, ray))), float(abs(offset @ ray))


def compute_mssd(estimate: Pose, ground_truth: Pose, points: np.ndarray, symmetries: np.ndarray) -> float:
    """Return the maximum point distance, minimised over `symmetries` (n, 4, 4)."""
    return _compute_min_max_distance(
        estimate.apply(points), points, (ground_truth.matrix @ symmetries)[:, :3], False
    )


def compute_mspd(
    estimate: Pose, ground_truth: Pose, points: np.ndarray, symmetries: np.ndarray, camera: Camera
) -> float:
    """Return the maximum projected point distance in pixels of `camera`, minimised over `symmetries`."""
    estimated_points = estimate.apply(points) @ camera.matrix.T
    return _compute_min_max_distance(
        estimated_points / estimated_points[:, 2:],
        points,
        camera.matrix @ (ground_truth.matrix @ symmetries)[:, :3],
        True,
    )


@jit_kernel
def _compute_min_max_distance(
    estimated_points: np.ndarray, points: np.ndarray, transforms: np.ndarray, perspective_divide: bool
) -> float:
    min_squared = np.inf
    for matrix in transforms:
        max_squared = 0.0
        for i in range(len(points)):
            x, y, z = points[i, 0], points[i, 1], points[i, 2]
            scale = (
                1 / (matrix[2, 0] * x + matrix[2, 1] * y + matrix[2, 2] * z + matrix[2, 3])
                if perspective_divide
                else 1.0
            )
            squared = 0.0
            for k in range(3):
                squared += (
                    scale * (matrix[k, 0] * x + matrix[k, 1] * y + matrix[k, 2] * z + matrix[k, 3])
                    - estimated_points[i, k]
                ) ** 2
            max_squared = np.inf if np.isnan(squared) else max(max_squared, squared)
            if max_squared >= min_squared:
                break
        min_squared = min(min_squared, max_squared)
    return np.sqrt(min_squared)


class DepthScene:
    """A test depth image, for the visible surface discrepancy (VSD)."""

    def __init__(self, depth: np.ndarray, camera: Camera, occlusion_tolerance: float = 0.015) -> None:
        self._ray_lengths = np.linalg.norm(camera.rays(camera.make_pixel_grid()), axis=2)
        self._distances = depth * self._ray_lengths
        self._tolerance = occlusion_tolerance
        # The official renderer samples each pixel half a pixel down and right of OpenCV's centre.
        self._camera = replace(camera, cx=camera.cx - 0.5, cy=camera.cy - 0.5)

    def render_distances(self, mesh: Mesh, pose: Pose) -> np.ndarray:
        """Return the distance from the camera centre to `mesh` at each pixel; infinity for the background."""
        return DepthRender(self._camera).draw(mesh, pose).depth * self._ray_lengths

    def compute_vsd(
        self, estimate: np.ndarray, ground_truth: np.ndarray, tolerances: np.ndarray, missing_is_visible: bool
    ) -> np.ndarray:
        """Return the VSD at each of `tolerances`, from two results of `render_distances`.

        BOP19 treats pixels with no depth measurement as visible (`missing_is_visible`); the older protocol
        does not.
        """
        is_rendered = np.isfinite(estimate) | np.isfinite(ground_truth)
        estimate, ground_truth, measured = (
            estimate[is_rendered],
            ground_truth[is_rendered],
            self._distances[is_rendered],
        )

        def compute_visibility(rendered: np.ndarray) -> np.ndarray:
            return np.isfinite(rendered) & np.where(
                measured > 0, rendered - measured <= self._tolerance, missing_is_visible
            )

        ground_truth_mask = compute_visibility(ground_truth)
        estimate_mask = compute_visibility(estimate) | (ground_truth_mask & np.isfinite(estimate))
        intersection = ground_truth_mask & estimate_mask
        is_within_tolerance = (
            np.abs(estimate[intersection] - ground_truth[intersection]) < tolerances[:, None]
        )
        return 1 - is_within_tolerance.sum(axis=1) / max(
            np.count_nonzero(ground_truth_mask | estimate_mask), 1
        )
