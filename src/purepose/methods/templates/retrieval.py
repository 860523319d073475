"""Retrieval of the templates most similar to a crop, and of their poses."""

from collections.abc import Iterator
from functools import cache, cached_property

import numpy as np
from scipy.sparse import csr_array

from purepose.geometry.part import Part
from purepose.geometry.pose import Pose, rotation_from_axis_angle, rotation_from_z_axis
from purepose.methods.templates.patch_descriptors import PatchDescriptors
from purepose.methods.templates.storage import DESCRIPTOR_SCALE, Codebook

# Retrieval uses a pooled grid and the leading descriptor channels.
COARSE_GRID_SIZE, COARSE_CHANNEL_COUNT = 6, 32


def _sample_ring(scale: float, radius: float, phase: float) -> list[tuple[float, float, float]]:
    return [
        (scale, radius * np.cos(angle), radius * np.sin(angle))
        for angle in (np.arange(6) + phase) * np.pi / 3
    ]


# In-plane transforms of a template in the crop: roll, scale and translation in half crop widths. The rolls
# lie between those of the templates. The box of an occluded part covers only an off-centre region of the
# template.
_IN_PLANE_TRANSFORMS = np.array(
    [
        (roll, *scale_and_translation)
        for roll in np.radians([-20, 0, 20])
        for scale_and_translation in [(0.95, 0, 0), *_sample_ring(1.1, 0.24, 0), *_sample_ring(1.4, 0.5, 0.5)]
    ]
)


class TemplateRetriever:
    def __init__(self, part: Part, codebook: Codebook, grid_size: int) -> None:
        self.part, self.codebook, self._grid_size = part, codebook, grid_size

    def retrieve_poses(self, patches: PatchDescriptors, count: int) -> Iterator[Pose]:
        """Yield the crop-frame poses of the `count` most similar templates, by descending similarity."""
        weighted_descriptors = patches.descriptors[:, :COARSE_CHANNEL_COUNT] * patches.weights[:, None]
        warped_descriptors = _build_warp_matrix(self._grid_size) @ weighted_descriptors
        scores = self._coarse_descriptors @ warped_descriptors.reshape(len(_IN_PLANE_TRANSFORMS), -1).T
        top_indices = np.argsort(-scores.max(axis=1))[:count]
        transforms = _IN_PLANE_TRANSFORMS[scores[top_indices].argmax(axis=1)]
        return (
            self._compute_pose(index, transform, patches.crop.tan_half_fov)
            for index, transform in zip(top_indices, transforms, strict=True)
        )

    @cached_property
    def _coarse_descriptors(self) -> np.ndarray:
        codebook = self.codebook
        template_count, cell_count = len(codebook.tan_half_fovs), COARSE_GRID_SIZE**2
        row, column = (
            np.array(np.divmod(codebook.cells, self._grid_size)) * COARSE_GRID_SIZE // self._grid_size
        )
        coarse_indices = (
            np.repeat(np.arange(template_count), np.diff(codebook.starts)) * cell_count
            + row * COARSE_GRID_SIZE
            + column
        )
        weights = np.full(len(coarse_indices), 1 / DESCRIPTOR_SCALE, np.float32)
        pooling = csr_array(
            (weights, (coarse_indices, np.arange(len(coarse_indices)))),
            (template_count * cell_count, len(coarse_indices)),
        )
        return (pooling @ codebook.descriptors[:, :COARSE_CHANNEL_COUNT]).reshape(template_count, -1)

    def _compute_pose(self, template_index: int, transform: np.ndarray, tan_half_fov: float) -> Pose:
        """As in DISP6D, derive the distance from the apparent size, and rotate onto the viewing ray."""
        (roll, scale), translation = transform[:2], transform[2:]
        roll_rotation = rotation_from_axis_angle((0, 0, 1), roll)
        zoom = scale * tan_half_fov / self.codebook.tan_half_fovs[template_index]
        centre = roll_rotation @ self.codebook.centres[template_index] * self.part.mesh.diameter / 2
        ray = np.append(zoom * centre[:2] / centre[2] + translation * tan_half_fov, 1)
        rotation = rotation_from_z_axis(ray) @ roll_rotation @ self.codebook.rotations[template_index]
        return Pose.from_point_pair(self.part.mesh.centre, ray * centre[2] / zoom, rotation)


@cache
def _build_warp_matrix(grid_size: int) -> np.ndarray:
    """Return the fraction of each crop patch (columns) in each transformed coarse cell (rows)."""
    patch_centres, cell_centres = (
        (np.indices((n, n))[::-1].reshape(2, -1).T + 0.5) * 2 / n - 1 for n in (grid_size, COARSE_GRID_SIZE)
    )
    weights = []
    for roll, scale, *translation in _IN_PLANE_TRANSFORMS:
        warped_centres = (
            (patch_centres - translation) @ rotation_from_axis_angle((0, 0, 1), roll)[:2, :2] / scale
        )
        distances = np.abs(warped_centres - cell_centres[:, None])
        weights.append(np.clip((1 / COARSE_GRID_SIZE - distances) * grid_size / 2 + 0.5, 0, 1).prod(axis=2))
    return np.vstack(weights).astype(np.float32)
