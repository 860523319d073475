"""Preview images of a part."""

import numpy as np

from purepose.geometry.camera import Camera
from purepose.geometry.part import Part, compute_upright_roll
from purepose.geometry.pose import Pose, rotation_from_axis_angle, rotation_from_z_axis
from purepose.parts.description import describe_part
from purepose.rendering.drawing import draw_axes, draw_label, draw_path
from purepose.rendering.rasteriser import SurfaceRender

EXACT_SYMMETRY_COLOUR, NEAR_SYMMETRY_COLOUR = (220, 0, 220), (255, 140, 0)
_TILE_SIZE, _CAMERA_DISTANCE = 320, 6
_VIEW_DIRECTIONS = {
    "from +x": (1, 0, 0),
    "from +y": (0, 1, 0),
    "from +z": (0, 0, 1),
    "from above": (1, -0.7, 0.8),
    "from below": (-1, 0.7, -0.8),
}


def draw_part(part: Part) -> np.ndarray:
    """Draw five views with the mesh file's axes and the symmetry axes: magenta if exact, orange if near."""
    mesh, tiles = part.mesh, []
    focal_length, principal_point = 0.72 * _TILE_SIZE * _CAMERA_DISTANCE, (_TILE_SIZE - 1) / 2
    camera = Camera(focal_length, focal_length, principal_point, principal_point, _TILE_SIZE, _TILE_SIZE)
    for title, view_direction in _VIEW_DIRECTIONS.items():
        rotation = rotation_from_z_axis(-np.array(view_direction, float)).T
        up_direction = rotation[:, 1 if view_direction == (0, 0, 1) else 2]
        rotation = rotation_from_axis_angle((0, 0, 1), compute_upright_roll(up_direction)) @ rotation
        pose = Pose.from_point_pair(mesh.centre, (0, 0, _CAMERA_DISTANCE * mesh.diameter), rotation)
        tile = SurfaceRender(camera).draw(mesh, pose).render_pure_image()
        draw_axes(tile, camera, mesh.centre, mesh.diameter, pose)
        for symmetries, colour in (
            (part.near_symmetries, NEAR_SYMMETRY_COLOUR),
            (part.symmetries, EXACT_SYMMETRY_COLOUR),
        ):
            for axis in *symmetries.axes, *(axis for _, axis in symmetries.find_n_fold_axes(mesh.centre)):
                endpoints = axis.point + np.outer([-0.62, 0.62], axis.direction) * mesh.diameter
                draw_path(tile, camera, pose.apply(endpoints), colour)
        draw_label(tile, title, (2, _TILE_SIZE))
        tiles.append(tile)
    row = np.hstack(tiles)
    draw_label(row, describe_part(part), (2, 0))
    return row
