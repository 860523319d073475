"""Soft matching of a crop's patches to the templates near a pose, and pose fitting to the matches."""

from dataclasses import dataclass

import numpy as np

from purepose.geometry.part import Part
from purepose.geometry.pose import Pose, rotate_point, rotation_from_z_axis
from purepose.methods.templates.patch_descriptors import PatchDescriptors
from purepose.methods.templates.storage import DESCRIPTOR_SCALE, Codebook
from purepose.refinement.gauss_newton import project_point
from purepose.refinement.pnp import CorrespondenceArrays, Correspondences, refine_pnp
from purepose.runtime.jit import jit_kernel

NEIGHBOUR_COUNT = 8
MATCH_SIGMAS = 1.5, 1.0, 0.7  # The spatial standard deviation of a match in each iteration, in patches.
_INVERSE_TEMPERATURE = np.float32(1 / 0.035)  # Scales a cosine to a softmax logit.
# Logits more than _LOGIT_CUTOFF below the maximum are ignored.
_LOGIT_CUTOFF, _MASKED_LOGIT = np.float32(5), np.float32(-np.inf)
_MATCH_ERROR = 0.08  # In half diameters.
_MIN_PATCH_WEIGHT = 0.15


@dataclass(frozen=True, eq=False)
class TemplateAlignment:
    """`similarity`, in [0, 1], is the mean squared cosine of the matches over the visible patches."""

    crop_from_obj: Pose
    correspondences: Correspondences
    similarity: float


class TemplateNeighbourIndex:
    """Nearest-neighbour search over template rotations, modulo the part's symmetries."""

    def __init__(self, part: Part, rotations: np.ndarray) -> None:
        self._symmetries = part.normalise_symmetries(part.symmetries, 120)
        self._rotations = rotations.reshape(-1, 9)

    def find_nearest(self, rotation: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of the `count` templates nearest to `rotation`, and a symmetry for each.

        The symmetry (3, 4) maps the template's points to those observed at `rotation`.
        """
        traces = (rotation @ self._symmetries[:, :, :3]).reshape(-1, 9) @ self._rotations.T
        template_indices = np.argpartition(-traces.max(axis=0), min(count, len(self._rotations) - 1))[:count]
        return template_indices, self._symmetries[traces[:, template_indices].argmax(axis=0)]


class PatchMatcher:
    """Aligns a pose by expectation-maximisation.

    Each iteration assigns every patch the weighted mean point of nearby similar template patches, then solves
    PnP.
    """

    def __init__(
        self,
        part: Part,
        codebook: Codebook,
        neighbour_index: TemplateNeighbourIndex,
        patches: PatchDescriptors,
    ) -> None:
        self._part, self._codebook, self._neighbour_index, self._crop = (
            part,
            codebook,
            neighbour_index,
            patches.crop,
        )
        is_used = patches.weights > _MIN_PATCH_WEIGHT
        self._descriptors = patches.descriptors[is_used].T / np.float32(DESCRIPTOR_SCALE**2)
        self._weights = patches.weights[is_used].astype(float)
        self._cosine_cache: dict[int, np.ndarray] = {}
        rays = self._crop.camera.rays(self._crop.camera.make_pixel_grid().reshape(-1, 2)[is_used])
        self._normalised_points, self._rays = (
            rays[:, :2].copy(),
            self._crop.crop_from_cam.inverse().apply(rays),
        )
        self._errors = np.full(len(rays), _MATCH_ERROR)

    def align_pose(self, initial_pose: Pose, update_pose: bool = True) -> TemplateAlignment:
        codebook, radius = self._codebook, self._part.mesh.diameter / 2
        rotation, centre = initial_pose.rotation.copy(), initial_pose.apply(self._part.mesh.centre) / radius
        for sigma in MATCH_SIGMAS if update_pose else MATCH_SIGMAS[-1:]:
            template_indices, symmetries = self._neighbour_index.find_nearest(
                rotation_from_z_axis(centre).T @ rotation, NEIGHBOUR_COUNT
            )
            points, cosines = _match_patches(
                (codebook.starts, codebook.points, template_indices, symmetries),
                np.concatenate(
                    [self._compute_cosines(template_index) for template_index in template_indices.tolist()]
                ),
                (self._normalised_points, self._crop.camera.fx),
                rotation,
                centre,
                sigma,
            )
            weights, fitted = self._weights * cosines, (rotation.copy(), centre.copy())
            if update_pose and np.count_nonzero(weights) >= 4:
                arrays = CorrespondenceArrays(points, self._normalised_points, self._errors, weights)
                refine_pnp(arrays, *fitted)
                if np.isfinite(fitted[1]).all() and 0.5 < fitted[1][2] / centre[2] < 2:
                    rotation, centre = fitted
        return TemplateAlignment(
            Pose.from_point_pair(self._part.mesh.centre, centre * radius, rotation),
            Correspondences(
                self._part.denormalise_points(points), self._rays, self._errors * radius, weights
            ),
            float(weights @ cosines / (self._weights.sum() + 1)),
        )

    def _compute_cosines(self, template_index: int) -> np.ndarray:
        """Return the cosines (template patches, crop patches), cached across iterations and hypotheses."""
        if template_index not in self._cosine_cache:
            start, stop = self._codebook.starts[template_index : template_index + 2]
            self._cosine_cache[template_index] = self._codebook.descriptors[start:stop] @ self._descriptors
        return self._cosine_cache[template_index]


@jit_kernel
def _match_patches(
    codebook: tuple,
    similarities: np.ndarray,
    crop: tuple,
    rotation: np.ndarray,
    centre: np.ndarray,
    sigma: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each crop patch's mean matched point, and its mean cosine attenuated by distance."""
    (starts, template_points, template_indices, symmetries), (normalised_points, focal_length) = (
        codebook,
        crop,
    )
    columns, rows = (
        (normalised_points[:, 0] * focal_length).astype(np.float32),
        (normalised_points[:, 1] * focal_length).astype(np.float32),
    )
    points, point_count = np.empty((len(similarities), 3)), 0
    for k, template_index in enumerate(template_indices):
        for row in range(starts[template_index], starts[template_index + 1]):
            rotated = rotate_point(symmetries[k], template_points, row)
            for axis in range(3):
                points[point_count, axis] = rotated[axis] + symmetries[k, axis, 3]
            point_count += 1

    squared_distances, logits = np.empty_like(similarities), np.empty_like(similarities)
    min_logits = np.full(len(normalised_points), -1e3, np.float32)
    max_squared_distance, precision = np.float32((1 + 2.2 * sigma) ** 2), np.float32(0.5 / sigma**2)
    for row in range(len(points)):
        x, y, _ = project_point(rotate_point(rotation, points, row), centre)
        u, v = np.float32(x * focal_length), np.float32(y * focal_length)
        for i in range(len(normalised_points)):
            squared_distance = (columns[i] - u) * (columns[i] - u) + (rows[i] - v) * (rows[i] - v)
            logit = (
                similarities[row, i] * _INVERSE_TEMPERATURE - squared_distance * precision
                if squared_distance < max_squared_distance
                else _MASKED_LOGIT
            )
            squared_distances[row, i], logits[row, i], min_logits[i] = (
                squared_distance,
                logit,
                max(min_logits[i], logit - _LOGIT_CUTOFF),
            )

    sums = np.zeros((len(normalised_points), 6))  # Weighted sums of x, y, z, cosine, squared distance and 1.
    for row in range(len(points)):
        for i in range(len(normalised_points)):
            if logits[row, i] > min_logits[i]:
                weight = np.exp(logits[row, i] - min_logits[i])
                for axis in range(3):
                    sums[i, axis] += weight * points[row, axis]
                sums[i, 3] += weight * similarities[row, i]
                sums[i, 4] += weight * squared_distances[row, i]
                sums[i, 5] += weight
    matched_points, cosines = np.zeros((len(normalised_points), 3)), np.zeros(len(normalised_points))
    for i in range(len(normalised_points)):
        if sums[i, 5] > 0:
            for axis in range(3):
                matched_points[i, axis] = sums[i, axis] / sums[i, 5]
            cosines[i] = max(sums[i, 3] / sums[i, 5], 0) * np.exp(-sums[i, 4] / sums[i, 5] / 8)
    return matched_points, cosines
