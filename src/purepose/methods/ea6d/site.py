"""Scale-invariant translation estimation (SITE), for a crop that is a virtual camera.

The first two values are the object's centre in the crop, in half crop widths. The third is the paper's T_z /
r, normalised by the focal length and the object's diameter so that one network works for any camera.
"""

import numpy as np

from purepose.geometry.camera import Camera
from purepose.geometry.mesh import Mesh
from purepose.geometry.pose import Pose, rotation_from_z_axis


def encode_site(cam_from_obj: Pose, mesh: Mesh, camera: Camera) -> tuple[np.ndarray, np.ndarray]:
    """Return the allocentric rotation (relative to the viewing ray) and the three SITE values."""
    centre, tan_half_fov = cam_from_obj.apply(mesh.centre), camera.width / (2 * camera.fx)
    site = np.append(centre[:2] / centre[2] / tan_half_fov, 2 * tan_half_fov * centre[2] / mesh.diameter)
    return rotation_from_z_axis(centre).T @ cam_from_obj.rotation, site


def decode_site(rotation: np.ndarray, site: np.ndarray, mesh: Mesh, camera: Camera) -> Pose:
    tan_half_fov = camera.width / (2 * camera.fx)
    centre = np.append(site[:2] * tan_half_fov, 1) * site[2] * mesh.diameter / (2 * tan_half_fov)
    return Pose.from_point_pair(mesh.centre, centre, rotation_from_z_axis(centre) @ rotation)
