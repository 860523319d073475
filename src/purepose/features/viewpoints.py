"""The rotations at which a part's templates are rendered."""

import numpy as np

from purepose.geometry.crop import Crop
from purepose.geometry.mesh import Mesh, sample_fibonacci_sphere
from purepose.geometry.part import Part, compute_upright_roll
from purepose.geometry.pose import Pose, rotation_from_axis_angle, rotation_from_z_axis

# Viewpoints are sampled more densely than rolls, because retrieval can rotate a template only in the image
# plane.
VIEWPOINT_COUNT, ROLL_COUNT = 300, 6
TILTED_VIEWPOINT_COUNT, TILTED_ROLL_COUNT = 100, 5
UPRIGHT_ROLLS = np.radians([-15, 15])
# The roll offset between consecutive viewpoints, in roll steps, so that neighbours cover different rolls. The
# golden ratio is unsuitable: it also generates the Fibonacci sphere, so neighbours would have similar
# offsets.
_ROLL_PHASE_STEP = 0.3
_TEMPLATE_DISTANCE = 5  # In diameters.


def sample_template_rotations(part: Part) -> np.ndarray:
    """Return rotations (n, 3, 3) that cover SO(3), with upright ones denser if `part.up` is set."""
    symmetries = part.symmetries.as_matrices(120)[:, :3, :3]
    # Symmetric parts need fewer templates, so sample them more densely.
    density_scale = min(len(symmetries), 16) ** (1 / 6)
    if part.up is None:
        return _sample_full_sphere(symmetries, VIEWPOINT_COUNT, ROLL_COUNT, density_scale)
    directions = sample_fibonacci_sphere(round(VIEWPOINT_COUNT * density_scale**2))
    upper_directions = directions[directions[:, 2] > -0.1] @ rotation_from_z_axis(part.up).T
    upright_rotations = [
        rotation_from_axis_angle((0, 0, 1), compute_upright_roll(view @ part.up) + roll) @ view
        for view in _select_unique_views(upper_directions, symmetries, len(directions)).values()
        for roll in UPRIGHT_ROLLS
    ]
    return np.concatenate(
        [
            upright_rotations,
            _sample_full_sphere(symmetries, TILTED_VIEWPOINT_COUNT, TILTED_ROLL_COUNT, density_scale),
        ]
    )


def _sample_full_sphere(
    symmetries: np.ndarray, viewpoint_count: int, roll_count: int, density_scale: float
) -> np.ndarray:
    directions, roll_count = (
        sample_fibonacci_sphere(round(viewpoint_count * density_scale**2)),
        round(roll_count * density_scale),
    )
    return np.array(
        [
            rotation_from_axis_angle((0, 0, 1), 2 * np.pi * (roll + _ROLL_PHASE_STEP * index) / roll_count)
            @ view
            for index, view in _select_unique_views(directions, symmetries, len(directions)).items()
            for roll in range(roll_count)
        ]
    )


def _select_unique_views(
    directions: np.ndarray, symmetries: np.ndarray, sphere_sample_count: int
) -> dict[int, np.ndarray]:
    """Return, by index, a rotation that points each direction at the camera, up to symmetry."""
    max_cosine = np.cos(0.7 * np.sqrt(4 * np.pi / sphere_sample_count))
    is_uncovered, views = np.ones(len(directions), bool), {}
    for index, direction in enumerate(directions):
        if is_uncovered[index]:
            views[index] = rotation_from_z_axis(-direction).T
            is_uncovered &= (directions @ (symmetries @ direction).T).max(axis=1) < max_cosine
    return views


def build_template_crop(mesh: Mesh, rotation: np.ndarray, size: int, padding: float) -> tuple[Crop, Pose]:
    """Return the crop that frames `mesh` at `rotation`, and the mesh's pose in the crop's frame."""
    cam_from_obj = Pose.from_point_pair(mesh.centre, (0, 0, _TEMPLATE_DISTANCE * mesh.diameter), rotation)
    crop = Crop.from_points(cam_from_obj.apply(mesh.hull_vertices), size, padding)
    return crop, crop.crop_from_cam @ cam_from_obj
