"""Procedural distractor meshes, which occlude and surround the object in training samples."""

from functools import cache

import numpy as np

from purepose.geometry.mesh import Mesh


def triangulate_grid(rows: int, columns: int) -> np.ndarray:
    """Triangulate a grid of vertices whose last column wraps around to the first."""
    indices = np.arange((rows - 1) * columns).reshape(rows - 1, columns)
    next_indices = np.roll(indices, -1, axis=1)
    corners = [
        indices,
        next_indices,
        next_indices + columns,
        indices,
        next_indices + columns,
        indices + columns,
    ]
    return np.stack(corners, axis=-1).reshape(-1, 3)


@cache
def get_distractors() -> list[Mesh]:
    return [generate_distractor(np.random.default_rng(seed)) for seed in range(128)]


def generate_distractor(rng: np.random.Generator) -> Mesh:
    """Generate a union of 1 to 4 superquadrics (boxes, cylinders, blobs, rods, tori) of diameter about 1."""
    rows, columns = 11, 16
    primitives, is_thin = [], rng.random() < 0.3
    for index in range(rng.integers(1, 5)):
        is_torus = rng.random() < (0.3 if is_thin else 0.1)
        latitude = np.linspace(-1, 1, rows)[:, None] * (np.pi if is_torus else np.pi / 2)
        longitude = np.arange(columns) * 2 * np.pi / columns
        latitude_exponent, longitude_exponent = rng.choice([0.1, 0.5, 1.0, 1.0], 2)
        radius = _compute_signed_power(np.cos(latitude), latitude_exponent)
        height = _compute_signed_power(np.sin(latitude), latitude_exponent)
        if is_torus:
            radius, height = 1 + 0.2 * radius, 0.2 * height
        radius = radius * (1 + rng.uniform(0, 0.3) * np.sin(rng.uniform(1, 5) * height + rng.uniform(0, 6)))
        x = radius * _compute_signed_power(np.cos(longitude), longitude_exponent)
        y = radius * _compute_signed_power(np.sin(longitude), longitude_exponent)
        points = np.stack([x, y, np.broadcast_to(height, x.shape)], axis=-1).reshape(-1, 3)
        if is_thin and not is_torus:  # Thin occluders split a silhouette in two.
            points = points * (*rng.uniform(0.08, 0.3, 2), 1.5)
        else:
            points = points * rng.uniform(0.12 if index else 0.35, 1, 3)
        primitives.append(
            points @ np.linalg.qr(rng.normal(size=(3, 3)))[0] + rng.normal(0, 0.45, 3) * (index > 0)
        )
    # trimesh's `append_faces` would add its import time, about 0.5 s, to every process that renders a scene.
    faces = np.concatenate(
        [triangulate_grid(rows, columns) + i * rows * columns for i in range(len(primitives))]
    )
    mesh = Mesh(np.concatenate(primitives), faces)
    return Mesh(mesh.vertices / np.linalg.norm(mesh.extents) * 1.3, faces)


def _compute_signed_power(values: np.ndarray, exponent: float) -> np.ndarray:
    """Return sign(x) |x|^exponent. A smaller exponent gives a squarer superquadric."""
    return np.sign(values) * np.abs(values.round(9)) ** exponent
