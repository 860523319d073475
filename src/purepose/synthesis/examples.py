"""The example part and a rendered image of it."""

from collections.abc import Sequence

import cv2
import numpy as np
from scipy.spatial import Delaunay
from trimesh.util import append_faces

from purepose.geometry.box import Box
from purepose.geometry.camera import Camera
from purepose.geometry.mesh import Mesh
from purepose.geometry.pose import Pose, rotation_from_axis_angle
from purepose.rendering.rasteriser import SurfaceRender
from purepose.synthesis.backgrounds import Backgrounds
from purepose.synthesis.lighting import MATERIAL, shade_scene

EXAMPLE_CAMERA = Camera(700, 700, 239.5, 239.5, 480, 480)
EXAMPLE_POSE = Pose(
    rotation_from_axis_angle((1, 0, 0), 2.25) @ rotation_from_axis_angle((0, 0, 1), -0.6),
    np.array([-0.015, 0.02, 0.36]),
)


def make_shaft_support() -> Mesh:
    """Build an untextured machined part, 90 × 56 × 52 mm, z up: a base, a bored wall and a boss."""
    base = np.array([(-45, -28), (30, -28), (45, -13), (45, 28), (-45, 28)])
    wall = np.array([(-28, 8), (28, 8), (28, 22), (2, 52), (-28, 52)])
    wall_mesh = extrude_polygon([wall, make_circle(-9, 31, 11)], -45, -33)
    return concatenate_meshes(
        [
            extrude_polygon([base, make_circle(22, 10, 6), make_circle(-8, -15, 5)], 0, 8),
            (wall_mesh[0][:, [2, 0, 1]], wall_mesh[1]),
            extrude_polygon([make_circle(22, 10, 13), make_circle(22, 10, 6)], 8, 24),
        ]
    )


def render_example_image() -> tuple[np.ndarray, Box]:
    """Render the shaft support at `EXAMPLE_POSE`. Return the RGB image and its bounding box."""
    mesh, rng = make_shaft_support(), np.random.default_rng(3)
    scene = SurfaceRender(EXAMPLE_CAMERA).draw(mesh, EXAMPLE_POSE)
    backgrounds = Backgrounds(seed=104, generated_count=2)
    textures = (
        backgrounds.sample_patch(rng, EXAMPLE_CAMERA.width),
        backgrounds.sample_patch(rng, EXAMPLE_CAMERA.width),
    )
    steel = np.array([(np.eye(3, 4), 0, 0.3, 30, 0.1)], MATERIAL)
    ground = EXAMPLE_POSE.rotation[:, 2], float(EXAMPLE_POSE.rotation[:, 2] @ EXAMPLE_POSE.translation)
    image = shade_scene(rng, scene, steel, ground, mesh.diameter, textures)
    return cv2.GaussianBlur(image, (0, 0), 0.7), Box.from_mask(scene.mask)


def make_circle(x: float, y: float, radius: float, segment_count: int = 24) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, segment_count, endpoint=False)
    return np.column_stack([x + radius * np.cos(angles), y + radius * np.sin(angles)])


def extrude_polygon(loops: Sequence[np.ndarray], bottom: float, top: float) -> tuple[np.ndarray, np.ndarray]:
    """Extrude the outline `loops[0]`, with the holes `loops[1:]`, along z. Return vertices and faces."""
    rings = [_subdivide_loop(loop) for loop in loops]  # Short edges survive in the Delaunay triangulation.
    points = np.vstack(rings)
    cap = Delaunay(points).simplices
    outlines = [loop.astype(np.float32) for loop in loops]
    signed_distances = np.array(
        [
            [cv2.pointPolygonTest(outline, centroid, True) for outline in outlines]
            for centroid in points[cap].mean(axis=1)
        ]
    )
    cap = cap[(signed_distances[:, 0] > 1e-3) & (signed_distances[:, 1:] < 0).all(axis=1)]
    faces, start, count = [cap[:, ::-1], cap + len(points)], 0, len(points)
    for ring in rings:
        indices = start + np.arange(len(ring))
        next_indices = np.roll(indices, -1)
        walls = np.column_stack(
            [indices, next_indices, next_indices + count, indices, next_indices + count, indices + count]
        ).reshape(-1, 3)
        faces.append(walls[:, ::-1] if start else walls)
        start += len(ring)
    return np.vstack([np.column_stack([points, np.full(count, z)]) for z in (bottom, top)]), np.vstack(faces)


def _subdivide_loop(loop: np.ndarray, max_length: float = 5.0) -> np.ndarray:
    edges = zip(loop, np.roll(loop, -1, axis=0), strict=True)
    return np.vstack(
        [np.linspace(a, b, int(np.linalg.norm(b - a) / max_length) + 1, endpoint=False) for a, b in edges]
    )


def concatenate_meshes(solids_in_mm: Sequence[tuple[np.ndarray, np.ndarray]]) -> Mesh:
    """Return one mesh, in metres, from (vertices, faces) pairs in millimetres."""
    vertices, faces = append_faces(*zip(*solids_in_mm, strict=True))
    return Mesh(vertices / 1000, faces)
