"""Support-plane correction: parts on a common plane constrain each other's distance.

Distance is the least observable component of a pose in a single image.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from purepose.geometry.pose import Pose, normalise_vectors
from purepose.pipeline.results import PoseCandidate

MIN_INSTANCE_COUNT = 3  # Of two parts that disagree, either may be the outlier.
MAX_REFERENCE_INSTANCES = 32
MIN_FACE_AREA = 0.04  # The minimum area of a stable face whose normal is used, in square diameters.
MAX_TILT = np.radians(10)  # A part rests on the plane if a stable face is within this angle of it.
FACE_NORMAL_SIGMA = np.radians(3)  # The typical error of a stable face's normal.
PLANE_SIGMA = 0.02  # The combined flatness error of the plane and the mesh, in diameters.
OUTLIER_ODDS = 0.15  # The odds that a part near the plane is not on it, per 0.1 diameter of height.
_VARIANCE_SCALES = 4, 2, 1, 1, 1  # Annealed per iteration, so that a poor initial plane loses no inliers.
Z_SCORE_90 = 1.645  # The half-width of a 90% interval, in standard deviations.


def snap_to_support_plane(candidates: Sequence[PoseCandidate]) -> list[PoseCandidate]:
    """Translate each candidate along its viewing ray towards the plane, by at most its depth bound.

    `candidates` must be sorted by descending score. They are returned unchanged unless `MIN_INSTANCE_COUNT`
    confident ones rest on one plane.
    """
    confident_indices = np.flatnonzero([candidate.is_confident for candidate in candidates])
    reference_indices = confident_indices[:MAX_REFERENCE_INSTANCES]
    if len(reference_indices) < MIN_INSTANCE_COUNT:
        return list(candidates)
    centres = np.array([candidate.centre for candidate in candidates])
    face_normals = [_get_stable_face_normals(candidates[i]) for i in reference_indices]
    plane_normal, is_supported = _estimate_plane_normal(
        face_normals, normalise_vectors(centres[reference_indices])
    )
    if is_supported.sum() < MIN_INSTANCE_COUNT:
        return list(candidates)

    contact_points = np.array([_compute_contact_point(candidate, plane_normal) for candidate in candidates])
    diameters = np.array([candidate.part.mesh.diameter for candidate in candidates])
    depth_bounds = np.linalg.norm(centres, axis=1) * [
        candidate.calibration.predict_relative_depth_bound(candidate.features) for candidate in candidates
    ]
    depth_sigmas = depth_bounds / Z_SCORE_90
    ray_cosines = normalise_vectors(centres) @ plane_normal
    variances = (PLANE_SIGMA * diameters) ** 2 + (depth_sigmas * ray_cosines) ** 2
    residuals, inlier_probabilities = _fit_plane(
        contact_points,
        plane_normal,
        variances,
        diameters,
        reference_indices,
        FACE_NORMAL_SIGMA / is_supported.sum() ** 0.5,
    )
    if np.sum(inlier_probabilities[reference_indices[is_supported]] > 0.5) < MIN_INSTANCE_COUNT:
        return list(candidates)
    corrections = np.clip(
        inlier_probabilities * residuals * ray_cosines * depth_sigmas**2 / variances,
        -depth_bounds,
        depth_bounds,
    )
    return [_translate_along_ray(*pair) for pair in zip(candidates, corrections.tolist(), strict=True)]


def _get_stable_face_normals(candidate: PoseCandidate) -> np.ndarray:
    normals, areas = candidate.part.mesh.stable_faces
    return normals[areas > MIN_FACE_AREA] @ candidate.cam_from_obj.rotation.T


def _estimate_plane_normal(face_normals: list[np.ndarray], rays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the stable-face normal that most instances have in common, and which instances have it.

    The normal points away from the camera.
    """
    normals = np.vstack(face_normals)
    normals = normals[(normals @ rays.T).min(axis=1) > 0]
    if not len(normals):
        return np.zeros(3), np.zeros(len(rays), bool)
    cosines = np.array(
        [(instance_normals @ normals.T).max(axis=0, initial=-1) for instance_normals in face_normals]
    )
    best_index = np.argmax(np.maximum(cosines - np.cos(MAX_TILT), 0).sum(axis=0))
    is_supported = cosines[:, best_index] > np.cos(MAX_TILT)
    nearest_normals = [
        face_normals[i][np.argmax(face_normals[i] @ normals[best_index])]
        for i in np.flatnonzero(is_supported)
    ]
    return normalise_vectors(np.sum(nearest_normals, axis=0)), is_supported


def _compute_contact_point(candidate: PoseCandidate, plane_normal: np.ndarray) -> np.ndarray:
    """Return the part's centre, projected along `plane_normal` to the level of its lowest vertex."""
    offsets = candidate.cam_from_obj.apply(candidate.part.mesh.hull_vertices) - candidate.centre
    return candidate.centre + plane_normal * (offsets @ plane_normal).max()


def _fit_plane(
    contact_points: np.ndarray,
    plane_normal: np.ndarray,
    variances: np.ndarray,
    diameters: np.ndarray,
    reference_indices: np.ndarray,
    tilt_sigma: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each contact point's height above the plane, and its probability of lying on the plane.

    The plane is fitted to the reference instances by expectation-maximisation, initialised at their median
    offset. `tilt_sigma` is the prior standard deviation of its tilt, in radians.
    """
    plane_offsets = contact_points @ plane_normal
    design_matrix = np.column_stack(
        [contact_points - np.outer(plane_offsets, plane_normal), np.ones(len(contact_points))]
    )
    residuals = np.quantile(plane_offsets[reference_indices], 0.5, method="lower") - plane_offsets
    prior_information = np.diag([tilt_sigma**-2] * 3 + [1e-9])
    for variance_scale in _VARIANCE_SCALES:
        sigmas = np.sqrt(variance_scale * variances)
        inlier_likelihoods = np.exp(-0.5 * (residuals / sigmas) ** 2) * 0.1 * diameters / sigmas
        inlier_probabilities = inlier_likelihoods / (inlier_likelihoods + OUTLIER_ODDS)
        weights = inlier_probabilities / variances
        weighted_design = design_matrix[reference_indices].T * weights[reference_indices]
        information_matrix = weighted_design @ design_matrix[reference_indices] + prior_information
        coefficients = np.linalg.solve(information_matrix, weighted_design @ plane_offsets[reference_indices])
        residuals = design_matrix @ coefficients - plane_offsets
    return residuals, inlier_probabilities


def _translate_along_ray(candidate: PoseCandidate, distance: float) -> PoseCandidate:
    translation = Pose(np.eye(3), distance * normalise_vectors(candidate.centre))
    return replace(
        candidate,
        cam_from_obj=translation @ candidate.cam_from_obj,
        runner_up=candidate.runner_up and translation @ candidate.runner_up,
        plane_correction=distance,
    )
