"""Decimation of meshes with more triangles than an image can resolve."""

import numpy as np
from scipy.spatial import KDTree

from purepose.geometry.mesh import Mesh, sample_texture
from purepose.geometry.pose import normalise_vectors

MAX_TRIANGLES = 100_000  # A mesh with more is simplified.
SIMPLIFICATION_TOLERANCE = 0.002  # The surface error, relative to the bounding box diagonal.
_ERROR_QUANTILE = 0.999  # Not the maximum, because the distances are approximate.
_PROBE_COUNT = 20_000


def simplify_mesh(mesh: Mesh) -> Mesh:
    """Decimate by quadric edge collapse. A texture becomes vertex colours, so coloured meshes keep more."""
    if len(mesh.faces) <= MAX_TRIANGLES:
        return mesh
    import fast_simplification

    diagonal = float(np.linalg.norm(mesh.extents))
    unique_indices, faces = _weld_vertices(mesh, diagonal)
    points = (mesh.vertices[unique_indices] - mesh.centre) / diagonal
    probes = (mesh.sample_surface_points(_PROBE_COUNT) - mesh.centre) / diagonal
    target_count = MAX_TRIANGLES if mesh.has_colour else MAX_TRIANGLES // 4
    while target_count < len(faces):
        decimated = Mesh(*fast_simplification.simplify(points, faces, target_count=target_count))
        error = np.quantile(_compute_surface_distances(probes, decimated), _ERROR_QUANTILE)
        if error <= SIMPLIFICATION_TOLERANCE:
            colours = mesh.colours
            if mesh.uv is not None and mesh.texture is not None:
                colours = sample_texture(mesh.texture, mesh.uv)
            if colours is not None:
                _, nearest_indices = KDTree(points, balanced_tree=False).query(decimated.vertices)
                colours = colours[unique_indices[nearest_indices]]
            return Mesh(decimated.vertices * diagonal + mesh.centre, decimated.faces, colours)
        target_count *= 4
    return mesh


def _weld_vertices(mesh: Mesh, diagonal: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of one vertex per coincident group, and the non-degenerate faces on those."""
    keys = np.zeros(len(mesh.vertices), np.int64)
    for values in mesh.vertices.T:
        keys = keys << 21 | np.rint((values - values.min()) * (2**20 / diagonal)).astype(np.int64)
    _, unique_indices, inverse_indices = np.unique(keys, return_index=True, return_inverse=True)
    faces = inverse_indices[mesh.faces]
    return unique_indices, faces[(faces != np.roll(faces, 1, axis=1)).all(axis=1)].astype(np.int32)


def _compute_surface_distances(points: np.ndarray, mesh: Mesh) -> np.ndarray:
    """Approximate each point's distance to `mesh` by the tangent plane at the nearest surface sample."""
    faces, weights = mesh.sample_faces(20 * _PROBE_COUNT)
    samples = mesh.interpolate_attribute(mesh.vertices, faces, weights)
    distances, nearest_indices = KDTree(samples, balanced_tree=False).query(points)
    plane_distances = np.abs(
        np.vecdot(
            points - samples[nearest_indices],
            normalise_vectors(mesh.face_area_vectors[faces[nearest_indices]]),
        )
    )
    spacing = np.sqrt(np.linalg.norm(mesh.face_area_vectors, axis=1).sum() / len(samples))
    return np.maximum(plane_distances, distances - 2 * spacing)
