"""A uniform grid for testing whether oriented points lie on a mesh."""

from typing import NamedTuple

import numpy as np

from purepose.geometry.pose import Vector3, rotate_point
from purepose.runtime.jit import jit_inline, jit_kernel

MAX_TOLERANCE = 0.01  # The largest supported query tolerance, in diameters.
_CELL_SIZE = 0.02
_CELL_RADIUS = 0.87 * _CELL_SIZE  # Half of a cell's diagonal, rounded up.
_MIN_NORMAL_COSINE = np.cos(np.radians(30))  # Allows for the tessellation of curved faces.
_MAX_OUTLIER_COUNT = 2  # The normal of a sliver triangle is unreliable.


class _GridArrays(NamedTuple):
    """A grid of `shape` (3,) cells from `origin`. Cell i has the triangles `faces[starts[i]:starts[i+1]]`."""

    triangles: np.ndarray
    normals: np.ndarray
    origin: np.ndarray
    shape: np.ndarray
    starts: np.ndarray
    faces: np.ndarray


class TriangleGrid:
    """A spatial index of `triangles` (f, 3, 3), in diameters, with their unit `normals` (f, 3)."""

    def __init__(self, triangles: np.ndarray, normals: np.ndarray) -> None:
        origin = triangles.min(axis=(0, 1)) - _CELL_SIZE
        shape = np.ceil((triangles.max(axis=(0, 1)) - origin) / _CELL_SIZE).astype(np.int64) + 2
        starts, faces = _bin_triangles(triangles, normals, origin, shape)
        self._grid = _GridArrays(triangles, normals, origin, shape, starts, faces)

    def contains_points(
        self, points: np.ndarray, normals: np.ndarray, rotations: np.ndarray, tolerance: float
    ) -> bool:
        """Whether the rotated `points` lie within `tolerance` of the mesh. Point i uses rotation i mod r.

        `rotations` is (r, 3, 3). `normals` are compared too, so that a hole in a thin sheet is detected by
        its wall.
        """
        return _contains_points(self._grid, points, normals, np.ascontiguousarray(rotations), tolerance)


@jit_inline
def _is_near_triangle(
    triangles: np.ndarray, normals: np.ndarray, face: int, point: Vector3, tolerance: float
) -> bool:
    nx, ny, nz = normals[face, 0], normals[face, 1], normals[face, 2]
    projects_inside = True
    for k in range(3):
        start, end = triangles[face, k], triangles[face, (k + 1) % 3]
        x, y, z = point[0] - start[0], point[1] - start[1], point[2] - start[2]
        if abs(x * nx + y * ny + z * nz) > tolerance:
            return False
        ex, ey, ez = end[0] - start[0], end[1] - start[1], end[2] - start[2]
        edge_fraction = min(max((x * ex + y * ey + z * ez) / (ex * ex + ey * ey + ez * ez + 1e-30), 0), 1)
        dx, dy, dz = x - edge_fraction * ex, y - edge_fraction * ey, z - edge_fraction * ez
        if dx**2 + dy**2 + dz**2 <= tolerance * tolerance:
            return True
        projects_inside &= nx * (ey * z - ez * y) + ny * (ez * x - ex * z) + nz * (ex * y - ey * x) > 0
    return projects_inside


@jit_kernel
def _bin_triangles(
    triangles: np.ndarray, normals: np.ndarray, origin: np.ndarray, shape: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's start offset and the face lists, in CSR form. One pass counts, and one fills."""
    starts, faces = np.zeros(shape[0] * shape[1] * shape[2] + 1, np.int64), np.empty(0, np.int32)
    low, high = np.empty(3, np.int64), np.empty(3, np.int64)
    for is_filling in (False, True):
        for face in range(len(triangles)):
            for k in range(3):
                a, b, c = triangles[face, 0, k], triangles[face, 1, k], triangles[face, 2, k]
                low[k] = (min(a, b, c) - MAX_TOLERANCE - origin[k]) / _CELL_SIZE
                high[k] = (max(a, b, c) + MAX_TOLERANCE - origin[k]) / _CELL_SIZE + 1
            for i in range(low[0], high[0]):
                for j in range(low[1], high[1]):
                    for k in range(low[2], high[2]):
                        x, y, z = (i + 0.5) * _CELL_SIZE, (j + 0.5) * _CELL_SIZE, (k + 0.5) * _CELL_SIZE
                        cell_centre = origin[0] + x, origin[1] + y, origin[2] + z
                        if _is_near_triangle(
                            triangles, normals, face, cell_centre, MAX_TOLERANCE + _CELL_RADIUS
                        ):
                            cell = (i * shape[1] + j) * shape[2] + k
                            starts[cell] += -1 if is_filling else 1
                            if is_filling:
                                faces[starts[cell]] = face
        if not is_filling:
            starts = np.cumsum(starts)
            faces = np.empty(starts[-1], np.int32)
    return starts, faces


@jit_kernel
def _contains_points(
    grid: _GridArrays, points: np.ndarray, point_normals: np.ndarray, rotations: np.ndarray, tolerance: float
) -> bool:
    triangles, normals, origin, shape, starts, faces = grid
    allowed_outliers = _MAX_OUTLIER_COUNT
    for point_index in range(len(points)):
        rotation = rotations[point_index % len(rotations)]
        point = rotate_point(rotation, points, point_index)
        nx, ny, nz = rotate_point(rotation, point_normals, point_index)
        cell = 0
        for k in range(3):
            cell = cell * shape[k] + min(max(int((point[k] - origin[k]) / _CELL_SIZE), 0), shape[k] - 1)
        for face in faces[starts[cell] : starts[cell + 1]]:
            cosine = nx * normals[face, 0] + ny * normals[face, 1] + nz * normals[face, 2]
            if abs(cosine) > _MIN_NORMAL_COSINE and _is_near_triangle(
                triangles, normals, face, point, tolerance
            ):
                break
        else:
            allowed_outliers -= 1
            if allowed_outliers < 0:
                return False
    return True
