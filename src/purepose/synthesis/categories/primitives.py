"""Textured surface primitives from which shapes are assembled.

They are point grids because trimesh's primitives cannot wrap a texture across a seam.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from purepose.geometry.mesh import Mesh
from purepose.geometry.pose import normalise_vectors, rotation_from_axis_angle
from purepose.synthesis.distractors import triangulate_grid

X, Y, Z = np.eye(3)
TEXTURE_HEIGHT = 128


@dataclass(frozen=True, eq=False)
class Primitive:
    """A grid of points (rows, columns, 3). Viewed from the front, columns run right and rows run up.

    `material` is uint8 RGB: a colour (3,), or a texture (TEXTURE_HEIGHT, width, 3) mapped over the grid.
    """

    points: np.ndarray
    material: np.ndarray

    def translate(self, x: float = 0, y: float = 0, z: float = 0) -> Self:
        return replace(self, points=np.add(self.points, (x, y, z)))

    def scale(self, x: float = 1, y: float = 1, z: float = 1) -> Self:
        return replace(self, points=self.points * (x, y, z))

    def rotate(self, axis: np.ndarray, degrees: float) -> Self:
        return replace(self, points=self.points @ rotation_from_axis_angle(axis, np.radians(degrees)).T)


def make_outline(segment_count: int, squareness: float = 0.0) -> np.ndarray:
    """Return a closed outline (segment_count + 1, 2) of radius 1; `squareness` 1 gives a square."""
    angles = np.arange(segment_count + 1) % segment_count * 2 * np.pi / segment_count
    return evaluate_superellipse(angles, squareness)


def evaluate_superellipse(angles: np.ndarray, squareness: float) -> np.ndarray:
    points = np.column_stack([np.cos(angles), np.sin(angles)]).round(12)
    power = 2 / max(1 - squareness, 0.05)
    return points / np.linalg.norm(points, power, axis=1, keepdims=True)


def revolve_profile(profile: ArrayLike, outline: np.ndarray, material: np.ndarray) -> Primitive:
    """Revolve the (radius, y) points of `profile` about the y axis. The interior is on its left."""
    radius, y = np.asarray(profile, float).T[..., None]
    return _stack_rings(radius[..., None] * outline, y, material)


def make_cylinder(radius: float, height: float, outline: np.ndarray, material: np.ndarray) -> Primitive:
    """Return a cylinder with its base at the origin."""
    return revolve_profile([(0, 0), (radius, 0), (radius, height), (0, height)], outline, material)


def make_rounded_box(size: ArrayLike, corner_radius: float, bevel: float, material: np.ndarray) -> Primitive:
    """Return a box with its base at the origin.

    `corner_radius` rounds its vertical edges, and `bevel` the others.
    """
    depth, height, width = np.asarray(size, float)
    corner_radius = min(corner_radius, 0.499 * min(depth, width))
    bevel = min(bevel, 0.49 * height, 0.9 * corner_radius)
    quarter = np.linspace(0, np.pi / 2, 4)
    angles = np.concatenate([quarter + k * np.pi / 2 for k in range(4)] + [[0]])
    signs = np.repeat([(1, 1), (-1, 1), (-1, -1), (1, -1), (1, 1)], [4, 4, 4, 4, 1], axis=0)
    insets = bevel * (1 - np.sin(np.r_[quarter, quarter[::-1]]))
    rises = bevel * (1 - np.cos(quarter))
    rings = signs * (depth / 2 - corner_radius, width / 2 - corner_radius)
    rings = rings + (corner_radius - insets)[:, None, None] * evaluate_superellipse(angles, 0)
    y = np.r_[0, rises, height - rises[::-1], height]
    return _stack_rings(np.pad(rings, ((1, 1), (0, 0), (0, 0))), y[:, None], material)


def make_panel(width: float, height: float, material: np.ndarray) -> Primitive:
    """Return a vertical rectangle that is centred on the origin and faces +x."""
    corners = np.array([[(0, -1, 1), (0, -1, -1)], [(0, 1, 1), (0, 1, -1)]])
    return Primitive(corners * (0, height / 2, width / 2), material)


def sweep_section(path: np.ndarray, section: np.ndarray, material: np.ndarray) -> Primitive:
    """Sweep the outline `section` along `path` (n, 2), which lies in the xy plane."""
    tangents = normalise_vectors(np.gradient(path, axis=0))
    normals = np.column_stack([tangents[:, 1], -tangents[:, 0]])
    xy = path[:, None] + normals[:, None] * section[:, :1]
    return Primitive(np.dstack([xy, np.broadcast_to(-section[:, 1], xy.shape[:2])]), material)


def assemble_mesh(primitives: list[Primitive]) -> Mesh:
    """Merge `primitives` into one mesh, with their materials in a texture atlas."""
    tiles = [
        primitive.material
        if primitive.material.ndim == 3
        else np.tile(primitive.material, (TEXTURE_HEIGHT, 1, 1))
        for primitive in primitives
    ]
    texture = np.hstack(tiles)
    faces, texels, vertex_count, left = [], [], 0, 0
    for primitive, tile in zip(primitives, tiles, strict=True):
        rows, columns = primitive.points.shape[:2]
        # A closed outline repeats its first point, so drop the wrap-around faces.
        faces.append(
            vertex_count
            + triangulate_grid(rows, columns).reshape(rows - 1, columns, 6)[:, :-1].reshape(-1, 3)
        )
        arc_lengths = np.r_[0, np.linalg.norm(np.diff(primitive.points[:, 0], axis=0), axis=1).cumsum()]
        u = left + np.linspace(0, tile.shape[1] - 1, columns)
        texels.append(
            np.dstack(np.meshgrid(u, arc_lengths / arc_lengths[-1] * (len(tile) - 1))).reshape(-1, 2)
        )
        vertex_count, left = vertex_count + rows * columns, left + tile.shape[1]
    # Rounding makes the vertices on both sides of a seam equal, so that it is shaded smoothly.
    vertices = np.vstack([primitive.points.reshape(-1, 3) for primitive in primitives]).round(9)
    mesh = Mesh(vertices, np.vstack(faces))
    uv = (np.vstack(texels) + 0.5) / (left, TEXTURE_HEIGHT)
    return Mesh(
        vertices, mesh.faces[np.linalg.norm(mesh.face_area_vectors, axis=1) > 1e-9], None, uv, texture
    )


def _stack_rings(rings: np.ndarray, y: np.ndarray, material: np.ndarray) -> Primitive:
    return Primitive(np.dstack(np.broadcast_arrays(rings[..., 0], y, -rings[..., 1])), material)


def choose_option[T](rng: np.random.Generator, *options: T) -> T:
    return options[rng.integers(len(options))]
