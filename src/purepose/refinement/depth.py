"""Comparison of a rendered surface with a measured depth image."""

from dataclasses import dataclass

import numpy as np

from purepose.geometry.mesh import Mesh
from purepose.geometry.pose import Pose
from purepose.refinement.point_to_plane import PlaneConstraints
from purepose.refinement.roi import RegionOfInterest
from purepose.rendering.rasteriser import SurfaceRender

MIN_POINT_COUNT = 20
_MAX_POINT_COUNT = 1000
_EFFECTIVE_COUNT = 150  # Total weight of all measurements, whose errors are spatially correlated.
_MIN_ERROR = 0.006  # Combined sensor and mesh error, in diameters.
_MAX_DISTANCE_RATIO = 1.3  # Beyond this, a measurement is of clutter or of a similar object of another size.
_MIN_FACING_COSINE = 0.3  # Depth is unreliable on a surface tilted more than 73° from the image plane.
_MIN_VISIBILITY = 0.01  # Added to each measurement's weight, so that the total is never zero.
_SIGMA_PER_MEDIAN = 1.5  # A Gaussian's standard deviation is about 1.5 median absolute residuals.
_DIAMETER_TOLERANCE = 0.025  # The inlier tolerance for pose and mesh error, in diameters.
_DEPTH_TOLERANCE = 0.002  # Its other term, as a fraction of depth, because sensor noise grows with distance.
_FREE_SPACE_WEIGHT = 2  # Of an outlier behind the surface, which no occluder can explain.


@dataclass(frozen=True, eq=False)
class DepthCorrespondences:
    """The pixels that have both a rendered surface and a depth measurement.

    `offsets` (n, 3) and `normals` (n, 3) come from the render. `measured_points` (n, 3) are in the ROI frame.
    `residuals` (n,) are measured minus rendered depth, and `visible` (n,) is the visibility probability.
    """

    offsets: np.ndarray
    normals: np.ndarray
    measured_points: np.ndarray
    residuals: np.ndarray
    visible: np.ndarray

    @classmethod
    def from_render(cls, roi: RegionOfInterest, render: SurfaceRender) -> DepthCorrespondences | None:
        """Return None with fewer than `MIN_POINT_COUNT` measurements, as on glass and polished metal."""
        if roi.depth is None:
            return None
        rows, columns = np.nonzero((roi.depth > 0) & (np.abs(render.normals[..., 2]) > _MIN_FACING_COSINE))
        if len(rows) < MIN_POINT_COUNT:
            return None
        stride = len(rows) // _MAX_POINT_COUNT + 1
        indices = rows[::stride], columns[::stride]
        measured_points = render.camera.rays(np.column_stack(indices[::-1])) * roi.depth[indices][:, None]
        offsets, normals = render.offsets[indices].astype(float), render.normals[indices].astype(float)
        residuals = measured_points[:, 2] - render.depth[indices]
        return cls(offsets, normals, measured_points, residuals, roi.visible[indices] + _MIN_VISIBILITY)

    def build_plane_constraints(self, mesh: Mesh) -> PlaneConstraints:
        """Return point-to-plane constraints, with the error estimated from the median absolute residual."""
        median_residual = _compute_weighted_median(np.abs(self.residuals * self.normals[:, 2]), self.visible)
        error = max(_SIGMA_PER_MEDIAN * median_residual, _MIN_ERROR * mesh.diameter)
        errors = np.full(len(self.measured_points), error)
        weights = self.visible * _EFFECTIVE_COUNT / self.visible.sum()
        return PlaneConstraints(self.offsets, self.normals, self.measured_points, errors, weights)

    def compute_inlier_ratio(self, mesh: Mesh) -> float:
        """Return a ratio in [0, 1]. An outlier in front may be an occluder, so one behind costs more."""
        tolerance = _DIAMETER_TOLERANCE * mesh.diameter + _DEPTH_TOLERANCE * self.measured_points[:, 2]
        inlier_weights = np.exp(-0.5 * (self.residuals * self.normals[:, 2] / tolerance) ** 2)
        outlier_weight = (1 - inlier_weights) @ np.where(self.residuals > 0, _FREE_SPACE_WEIGHT, self.visible)
        return float(inlier_weights.sum() / (inlier_weights.sum() + outlier_weight + 1))


def translate_to_measured_depth(depth_pairs: DepthCorrespondences, mesh: Mesh, cam_from_obj: Pose) -> Pose:
    """Translate the pose along its viewing ray, where RGB constrains it least, to fit the measured depth."""
    centre = cam_from_obj.apply(mesh.centre)
    ratios = 1 + depth_pairs.residuals / np.linalg.norm(centre)
    weights = depth_pairs.visible**2 * ((ratios > 1 / _MAX_DISTANCE_RATIO) & (ratios < _MAX_DISTANCE_RATIO))
    if not weights.any():
        return cam_from_obj
    return Pose.from_point_pair(
        mesh.centre, centre * _compute_weighted_median(ratios, weights), cam_from_obj.rotation
    )


def _compute_weighted_median(values: np.ndarray, weights: np.ndarray) -> float:
    return float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))
