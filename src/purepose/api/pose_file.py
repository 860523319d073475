"""Reading a pose from a text file."""

from pathlib import Path

import numpy as np

from purepose.errors import InputError, wrap_read_errors
from purepose.geometry.pose import Pose
from purepose.io.text import read_numbers, read_text

MAX_TRANSLATION = 30.0  # Metres. A larger translation is almost certainly in millimetres.


def read_pose(path: Path) -> Pose:
    """Read a row-major 4×4 or 3×4 rigid transform in metres, and orthonormalise its rotation."""
    with wrap_read_errors(path, "pose"), np.errstate(all="ignore"):
        rows = np.reshape(read_numbers(read_text(path, 1), (16, 12)), (-1, 4))
        rotation, translation = rows[:3, :3], rows[:3, 3]
        is_rotation = np.allclose(rotation @ rotation.T, np.eye(3), atol=0.01) and np.linalg.det(rotation) > 0
        if not is_rotation or not np.allclose(rows[3:], (0, 0, 0, 1)):
            raise InputError(
                "not a rigid transform: expected a rotation and a translation, row by row, then 0 0 0 1"
            )
        if not (distance := np.linalg.norm(translation)) <= MAX_TRANSLATION:
            raise InputError(
                f"the translation is {distance:g} m (limit {MAX_TRANSLATION:g}): give it in metres"
            )
        u, _, vt = np.linalg.svd(rotation)
        return Pose(u @ vt, translation)
