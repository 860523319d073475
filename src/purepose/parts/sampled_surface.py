"""Surface samples of a mesh, for comparison with rotated copies of it."""

import numpy as np
from scipy.ndimage import distance_transform_edt
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from purepose.geometry.mesh import Mesh, sample_texture
from purepose.geometry.pose import normalise_vectors
from purepose.geometry.symmetry import SymmetryAxis
from purepose.parts.triangle_grid import TriangleGrid

OVERLAP_DISTANCE = 0.02  # In diameters.
_SAMPLE_COUNT = 40_000
_VOXEL_SIZE = 0.015
_COLOUR_THRESHOLD = 30  # The channel difference, out of 255, above which two colours differ.
_MAX_RECOLOURED_COUNT = 10  # Of 10,000 samples.
_COLOUR_NEIGHBOUR_COUNT = 12  # Any may match, so that a sample on a colour boundary does not differ.
_PROBE_COUNT = 1500  # Samples that estimate a surface fraction, to a standard error of about 1%.
_COARSE_PROBE_COUNT = 128  # Fewer, because coarse ICP runs on every initial axis.
# The Cauchy scale of each ICP iteration, in diameters. The coarse ones end at the voxel size.
_COARSE_LOSS_SCALES, _FINE_LOSS_SCALES = np.geomspace(0.08, 0.015, 8), np.geomspace(0.015, 0.003, 6)
_DAMPING_PER_POINT = 1e-5  # A twist along or about the axis itself is unconstrained.


class SampledSurface:
    """Oriented, coloured surface samples, in diameters from `centroid`, which every exact symmetry fixes."""

    def __init__(self, mesh: Mesh) -> None:
        areas, triangles = np.linalg.norm(mesh.face_area_vectors, axis=1), mesh.vertices[mesh.faces]
        self.centroid, self._diameter = areas @ triangles.mean(axis=1) / areas.sum(), mesh.diameter
        triangles = (triangles - self.centroid) / mesh.diameter
        corners = np.concatenate([triangles, triangles.sum(axis=1, keepdims=True)], axis=1)
        self.principal_axes = np.linalg.eigh(np.einsum("f,fci,fcj->ij", areas, corners, corners))[1].T
        self._triangle_grid = TriangleGrid(triangles, normalise_vectors(mesh.face_area_vectors))

        faces, weights = mesh.sample_faces(_SAMPLE_COUNT)
        self._points = (
            mesh.interpolate_attribute(mesh.vertices, faces, weights) - self.centroid
        ) / mesh.diameter
        self._normals = normalise_vectors(mesh.face_area_vectors[faces])
        self._colours = _sample_colours(mesh, faces, weights)
        # Samples whose colour rejected one rotation reject most others, so test them first.
        self._mismatch_indices = np.arange(0)
        self._tree = KDTree(self._points, compact_nodes=False, balanced_tree=False)
        self._grid_origin = self._points.min(axis=0) - 8 * _VOXEL_SIZE
        voxels = ((self._points - self._grid_origin) / _VOXEL_SIZE).astype(int)
        sample_indices = np.full(voxels.max(axis=0) + 9, -1)
        sample_indices[*voxels.T] = np.arange(_SAMPLE_COUNT)
        self._nearest_samples = sample_indices[
            *distance_transform_edt(sample_indices < 0, return_distances=False, return_indices=True)
        ]

    def denormalise_axis(self, axis: SymmetryAxis) -> SymmetryAxis:
        """Convert `axis` from normalised coordinates to the object frame, in metres."""
        return SymmetryAxis(axis.direction, self.centroid + axis.point * self._diameter)

    def is_invariant(self, direction: np.ndarray, angles: np.ndarray, tolerance: float) -> bool:
        """Whether shape and colour are invariant under each of `angles` about `direction` at `centroid`."""
        rotations = Rotation.from_rotvec(np.outer(angles, direction))
        if len(self._find_recoloured_samples(self._mismatch_indices, rotations)) > _MAX_RECOLOURED_COUNT:
            return False
        if not self._triangle_grid.contains_points(
            self._points, self._normals, rotations.as_matrix(), tolerance
        ):
            return False
        self._mismatch_indices = self._find_recoloured_samples(np.arange(_SAMPLE_COUNT // 4), rotations)[:100]
        return len(self._mismatch_indices) <= _MAX_RECOLOURED_COUNT

    def compute_recoloured_fraction(self, rotations: np.ndarray) -> float:
        """Return the fraction of the surface whose colour changes under `rotations` (n, 3, 3)."""
        indices = self._find_recoloured_samples(np.arange(_PROBE_COUNT), Rotation.from_matrix(rotations))
        return len(indices) / _PROBE_COUNT

    def compute_overlap(self, axis: SymmetryAxis, angles: np.ndarray) -> float:
        """Return the fraction of samples within `OVERLAP_DISTANCE` of the surface after these rotations."""
        rotations = Rotation.from_rotvec(np.outer(np.resize(angles, _PROBE_COUNT), axis.direction))
        rotated_points = rotations.apply(self._points[:_PROBE_COUNT] - axis.point) + axis.point
        distances, _ = self._tree.query(rotated_points, distance_upper_bound=OVERLAP_DISTANCE)
        return float(np.mean(distances < OVERLAP_DISTANCE))

    def refine_axes(
        self, axes: list[SymmetryAxis], angles: np.ndarray, is_coarse: bool
    ) -> tuple[list[SymmetryAxis], np.ndarray]:
        """Return `axes` refined so that rotation by `angles` maps the surface to itself, and mean residuals.

        This is point-to-plane ICP. A twist s of the axis changes a residual by (J(after) − J(before))·s.
        It solves for axes at fixed angles, whereas `experiments.mesh_registration` fits a free pose.
        """
        points = self._points[: _COARSE_PROBE_COUNT if is_coarse else _PROBE_COUNT]
        angles = np.resize(angles, len(points))[:, None]
        directions = np.array([axis.direction for axis in axes])
        origins = np.array([axis.point for axis in axes])
        for loss_scale in _COARSE_LOSS_SCALES if is_coarse else _FINE_LOSS_SCALES:
            rotated_points = (
                _rotate_vectors(points - origins[:, None], directions[:, None], angles) + origins[:, None]
            )
            nearest_indices = (
                self._look_up_nearest_samples(rotated_points)
                if is_coarse
                else self._tree.query(rotated_points, eps=0.5)[1]
            )
            displacements = rotated_points - self._points[nearest_indices]
            normals = self._normals[nearest_indices]
            if is_coarse:  # Far from convergence, the nearest point's tangent plane is unreliable.
                signs = np.sign((displacements * normals).sum(axis=2, keepdims=True))
                normals = normalise_vectors(displacements + normals * signs * OVERLAP_DISTANCE)
            unrotated_normals = _rotate_vectors(normals, directions[:, None], -angles)
            jacobians = np.dstack(
                [
                    np.cross(rotated_points, normals) - np.cross(points, unrotated_normals),
                    normals - unrotated_normals,
                ]
            )
            residuals = (displacements * normals).sum(axis=2, keepdims=True)
            weighted = (jacobians / (1 + (residuals / loss_scale) ** 2)).transpose(0, 2, 1)
            damping = _DAMPING_PER_POINT * len(points) * np.eye(6)
            twists = -np.linalg.solve(weighted @ jacobians + damping, weighted @ residuals)[..., 0]
            directions = Rotation.from_rotvec(twists[:, :3]).apply(directions)
            origins = origins + np.cross(twists[:, :3], origins) + twists[:, 3:]
        origins -= directions * (origins * directions).sum(axis=1, keepdims=True)
        refined_axes = [SymmetryAxis(*line) for line in zip(directions, origins, strict=True)]
        return refined_axes, np.linalg.norm(displacements, axis=2).mean(axis=1)

    def _find_recoloured_samples(self, probe_indices: np.ndarray, rotations: Rotation) -> np.ndarray:
        """Return the `probe_indices` whose rotated sample has no neighbour of a similar colour."""
        if self._colours is None or not len(probe_indices):
            return probe_indices[:0]
        rotated_points = rotations[probe_indices % len(rotations)].apply(self._points[probe_indices])
        _, neighbour_indices = self._tree.query(rotated_points, _COLOUR_NEIGHBOUR_COUNT)
        channel_differences = np.abs(self._colours[neighbour_indices] - self._colours[probe_indices, None])
        differences = channel_differences.max(axis=2).min(axis=1)
        return probe_indices[differences > _COLOUR_THRESHOLD]

    def _look_up_nearest_samples(self, points: np.ndarray) -> np.ndarray:
        voxels = np.clip(
            (points - self._grid_origin) / _VOXEL_SIZE, 0, np.subtract(self._nearest_samples.shape, 1)
        ).astype(int)
        return self._nearest_samples[*np.moveaxis(voxels, -1, 0)]


def _rotate_vectors(vectors: np.ndarray, direction: np.ndarray, angles: np.ndarray) -> np.ndarray:
    """Rotate `vectors` by Rodrigues' formula, broadcast over axes and angles.

    Each vector may have its own angle, so `rotation_from_axis_angle` would need one call per vector.
    """
    axial = direction * (vectors * direction).sum(axis=-1, keepdims=True)
    return axial + (vectors - axial) * np.cos(angles) + np.cross(direction, vectors) * np.sin(angles)


def _sample_colours(mesh: Mesh, faces: np.ndarray, weights: np.ndarray) -> np.ndarray | None:
    if mesh.uv is not None and mesh.texture is not None:
        return sample_texture(mesh.texture, mesh.interpolate_attribute(mesh.uv, faces, weights)).astype(float)
    return None if mesh.colours is None else mesh.interpolate_attribute(mesh.colours, faces, weights)
