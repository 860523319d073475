"""Triangle meshes."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.spatial import ConvexHull
from scipy.spatial.distance import cdist

from purepose.compiled import kernel
from purepose.errors import InputError
from purepose.geometry.pose import unit

CREASE_ANGLE = np.radians(35)
_LIGHT_CELLS = 40  # Across the diameter.
_MEDIUM_CELLS, _MEDIUM_FACE_COUNT = 100, 40_000
_FOOTING_BEND = np.radians(3)  # Faces of a hull that are this near to parallel are one side.


class Footings(NamedTuple):
    """The direction (n, 3) that points down on each, and its area in square diameters."""

    downs: np.ndarray
    areas: np.ndarray


@dataclass(frozen=True, eq=False)
class Mesh:
    """Vertices (v, 3) in metres, in the file's own frame, and faces (f, 3).

    Colour is `colours` (v, 3) in bytes, or `uv` (v, 2) into an RGB `texture` with v pointing up, or absent.
    """

    vertices: np.ndarray
    faces: np.ndarray
    colours: np.ndarray | None = None
    uv: np.ndarray | None = None
    texture: np.ndarray | None = None

    def __post_init__(self) -> None:
        types = {"vertices": float, "faces": np.int32, "colours": np.uint8, "uv": float, "texture": np.uint8}
        for name, dtype in types.items():
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, np.require(value, dtype, ["C", "W", "E"]))
        self._check()

    def _check(self) -> None:
        """Compiled code trusts these arrays, and would read past the end of a wrong one."""
        count = len(self.vertices)
        if len(self.faces) == 0:
            raise InputError("the mesh has no triangles; it is damaged, or a point cloud")
        shapes = (self.vertices, (count, 3)), (self.colours, (count, 3)), (self.uv, (count, 2))
        fits = all(array is None or array.shape == shape for array, shape in shapes)
        if self.texture is not None:
            fits &= self.uv is not None and self.texture.shape[2:] == (3,) and self.texture.size > 0
        if not fits or self.faces.shape[1:] != (3,) or not 0 <= self.faces.min() <= self.faces.max() < count:
            raise InputError(
                "the mesh is damaged: its triangles, vertices and colours do not belong together"
            )
        if not np.isfinite(self.vertices).all():
            raise InputError("the mesh is damaged: a vertex is not a number")

    @property
    def has_colour(self) -> bool:
        return self.colours is not None or self.texture is not None

    @cached_property
    def centre(self) -> np.ndarray:
        """The middle of the bounding box."""
        return (self.vertices.min(axis=0) + self.vertices.max(axis=0)) / 2

    @cached_property
    def extents(self) -> np.ndarray:
        return np.ptp(self.vertices, axis=0)

    @cached_property
    def extremes(self) -> np.ndarray:
        """At most 512 vertices that stand in for the convex hull: the farthest in as many directions."""
        centred = self.vertices - self.centre
        hull = (
            ConvexHull(centred, qhull_options="QJ").vertices
            if len(centred) > 512
            else np.arange(len(centred))
        )
        farthest = [
            np.argmax(centred[hull] @ rays.T, axis=0) for rays in np.split(spread_directions(512), 16)
        ]
        return self.vertices[hull[np.unique(farthest)]]

    @cached_property
    def footings(self) -> Footings:
        """The sides of its hull that it can rest on."""
        points = (self.extremes - self.surface_points(512).mean(axis=0)) / self.diameter
        hull = ConvexHull(np.vstack([points, np.zeros(3)]), qhull_options="QJ")
        a, b, c = hull.points[hull.simplices.T]
        areas, normals = np.linalg.norm(np.cross(b - a, c - a), axis=1) / 2, hull.equations[:, :3]
        below = normals * -hull.equations[:, 3:]  # Where the centre of mass lies over each side's plane.
        downs = normals[(below @ normals.T + hull.equations[:, 3]).max(axis=1) < 1e-4]
        is_alike = downs @ downs.T > np.cos(_FOOTING_BEND)
        downs = downs[~np.tril(is_alike, -1).any(axis=1)]
        return Footings(downs, (downs @ normals.T > np.cos(_FOOTING_BEND)) @ areas)

    @cached_property
    def landmarks(self) -> np.ndarray:
        """The extremes, and some points of the surface between them."""
        return np.vstack([self.extremes, self.surface_points(128)])

    @cached_property
    def diameter(self) -> float:
        """The largest distance between two vertices, to within 1%."""
        return float(cdist(self.extremes, self.extremes).max())

    @cached_property
    def radius(self) -> float:
        """Of the bounding sphere about `centre`."""
        return float(np.linalg.norm(self.extremes - self.centre, axis=1).max())

    @cached_property
    def face_areas(self) -> np.ndarray:
        """Each face's normal, as long as its area: shape (f, 3)."""
        a, b, c = self.vertices[self.faces.T]
        return np.cross(b - a, c - a) / 2

    @cached_property
    def corner_normals(self) -> np.ndarray:
        """A normal (f, 3, 3) for each corner of each face: smooth, except across creases."""
        corners = np.unique(self.vertices, axis=0, return_inverse=True)[1].ravel()[self.faces].ravel()
        order = np.argsort(corners, kind="stable")
        starts = np.searchsorted(corners[order], np.arange(corners.max() + 2))
        smoothed = _smooth_normals(unit(self.face_areas), self.face_areas, order, starts)
        return unit(smoothed).astype(np.float32).reshape(-1, 3, 3)

    def sample(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Faces (count,) and barycentric weights (count, 3), spread by area; the same on every call."""
        random = np.random.default_rng(0)
        areas = np.linalg.norm(self.face_areas, axis=1)
        return random.choice(len(areas), count, p=areas / areas.sum()), random.dirichlet(np.ones(3), count)

    def blend(self, of_vertices: np.ndarray, faces: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """A quantity (v, k) of the vertices, at the points that `sample` gave."""
        return np.einsum("nc,ncx->nx", weights, of_vertices[self.faces[faces]])

    def surface_points(self, count: int) -> np.ndarray:
        return self.blend(self.vertices, *self.sample(count))

    def painted(self, colour: np.ndarray | None) -> Mesh:
        """In one colour of RGB bytes, or bare. It shares what has been worked out about the shape."""
        colours = None if colour is None else np.tile(colour, (len(self.vertices), 1))
        painted = Mesh(self.vertices, self.faces, colours)
        for name in "diameter", "extremes", "landmarks", "corner_normals":
            vars(painted)[name] = getattr(self, name)
        return painted

    @cached_property
    def light(self) -> Mesh:
        """With no more detail than a crop of 128 pixels shows. It keeps the centre, so offsets carry over."""
        light = self.coarsened(self.diameter / _LIGHT_CELLS) if len(self.faces) > _LIGHT_CELLS**2 else self
        vars(light)["centre"] = self.centre
        return light

    @cached_property
    def medium_resolution(self) -> Mesh:
        """With as much detail as the matcher's crops resolve. It keeps the centre, so offsets carry over."""
        if len(self.faces) <= _MEDIUM_FACE_COUNT or self.texture is not None:
            return self
        mesh = self.coarsened(self.diameter / _MEDIUM_CELLS)
        vars(mesh)["centre"] = self.centre
        return mesh

    @cached_property
    def stand_in(self) -> Mesh:
        """Good enough for clutter."""
        return self.coarsened(self.diameter / 24)

    def coarsened(self, cell: float) -> Mesh:
        """The mesh with all vertices in each cube of side `cell` merged. A texture becomes vertex colours."""
        cells = np.floor((self.vertices - self.centre) / cell).astype(np.int64)
        _, first, merged, counts = np.unique(
            cells, axis=0, return_index=True, return_inverse=True, return_counts=True
        )
        merged = merged.ravel()
        vertices = np.stack([np.bincount(merged, axis) for axis in self.vertices.T], axis=1) / counts[:, None]
        faces = merged[self.faces]
        faces = faces[(faces != np.roll(faces, 1, axis=1)).all(axis=1)]
        colours = self.colours
        if self.uv is not None and self.texture is not None:
            colours = texels(self.texture, self.uv)
        return Mesh(vertices, faces, None if colours is None else colours[first]) if len(faces) else self


def texels(texture: np.ndarray, uv: np.ndarray) -> np.ndarray:
    height, width = texture.shape[:2]
    return texture[((1 - uv[:, 1]) * height).astype(int) % height, (uv[:, 0] * width).astype(int) % width]


def spread_directions(count: int) -> np.ndarray:
    """Unit vectors (count, 3) that cover the sphere evenly: a Fibonacci lattice."""
    z = 1 - (2 * np.arange(count) + 1) / count
    turn = np.pi * (3 - np.sqrt(5)) * np.arange(count)
    return np.stack([np.sqrt(1 - z * z) * np.cos(turn), np.sqrt(1 - z * z) * np.sin(turn), z], axis=1)


@kernel
def _smooth_normals(
    normals: np.ndarray, areas: np.ndarray, order: np.ndarray, starts: np.ndarray
) -> np.ndarray:
    smoothed = np.zeros((len(order), 3))
    for vertex in range(len(starts) - 1):
        corners = order[starts[vertex] : starts[vertex + 1]]
        stride = len(corners) // 64 + 1  # The hub of a fan may join thousands of faces.
        for corner in corners:
            own = normals[corner // 3]
            smoothed[corner] = 1e-20 * own
            for other in corners[::stride]:
                beside = normals[other // 3]
                cosine = own[0] * beside[0] + own[1] * beside[1] + own[2] * beside[2]
                if abs(cosine) > np.cos(CREASE_ANGLE):  # Either sign, since faces may be flipped.
                    for axis in range(3):
                        smoothed[corner, axis] += np.sign(cosine) * areas[other // 3, axis]
    return smoothed
