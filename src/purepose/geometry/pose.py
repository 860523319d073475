"""Rigid transforms."""

from dataclasses import dataclass
from math import hypot
from typing import Self

import cv2
import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from purepose.compiled import inlined, kernel
from purepose.errors import InputError

_ORTHONORMALITY_TOLERANCE = 0.02  # Admits two-decimal rounding, and LM's ground truth, which is off by 0.01.


@dataclass(frozen=True, eq=False)
class Pose:
    """The map x → rotation·x + translation, in metres. `a_from_b @ b_from_c` is `a_from_c`.

    Either operand of `@` may be a rigid 4×4 array.
    """

    rotation: np.ndarray
    translation: np.ndarray

    __array_ufunc__ = None  # NumPy then defers `array @ pose` to `__rmatmul__`.

    def __post_init__(self) -> None:
        object.__setattr__(self, "rotation", np.array(self.rotation, float, order="C").reshape(3, 3))
        object.__setattr__(self, "translation", np.array(self.translation, float).reshape(3))

    @classmethod
    def identity(cls) -> Self:
        return cls(np.eye(3), np.zeros(3))

    @classmethod
    def from_matrix(cls, matrix: ArrayLike) -> Self:
        """Raise InputError unless `matrix`, 4×4 or 16 values in row-major order, is a rigid transform."""
        try:
            square = np.reshape(np.asarray(matrix, float), (4, 4))
        except (TypeError, ValueError) as error:
            raise InputError(f"a pose matrix must be 4×4 numbers ({error})") from error
        if not np.isfinite(square).all():
            raise InputError("a pose matrix must be finite")
        if np.abs(square[3] - (0, 0, 0, 1)).max() > 1e-5:
            raise InputError(f"the last row of a pose matrix must be 0, 0, 0, 1, got {square[3].tolist()}")
        rotation = square[:3, :3]
        determinant, deviation = np.linalg.det(rotation), np.abs(rotation @ rotation.T - np.eye(3)).max()
        if determinant < 0 or deviation > _ORTHONORMALITY_TOLERANCE:
            raise InputError(
                f"the pose matrix is not rigid: its 3×3 block has determinant {determinant:.3g}, and "
                f"deviates from orthonormal by {deviation:.3g}; remove any scale, shear or reflection"
            )
        return cls(rotation, square[:3, 3])

    @classmethod
    def from_rotation(cls, rotation: np.ndarray, about: ArrayLike = (0, 0, 0)) -> Self:
        """The rotation that leaves the point `about` where it is."""
        return cls(rotation, about - rotation @ np.asarray(about))

    @classmethod
    def placing(cls, point: np.ndarray, at: ArrayLike, rotation: np.ndarray) -> Self:
        """The pose with this rotation that carries `point` to `at`."""
        return cls(rotation, at - rotation @ point)

    @property
    def matrix(self) -> np.ndarray:
        matrix = np.eye(4)
        matrix[:3, :3], matrix[:3, 3] = self.rotation, self.translation
        return matrix

    @property
    def rvec(self) -> np.ndarray:
        """The rotation as OpenCV's vector, in radians."""
        return Rotation.from_matrix(self.rotation).as_rotvec()

    @property
    def tvec(self) -> np.ndarray:
        return self.translation

    @property
    def quaternion_wxyz(self) -> np.ndarray:
        return Rotation.from_matrix(self.rotation).as_quat(canonical=True, scalar_first=True)

    @property
    def quaternion_xyzw(self) -> np.ndarray:
        """In ROS's order."""
        return np.roll(self.quaternion_wxyz, -1)

    def inverse(self) -> Pose:
        return Pose(self.rotation.T, -self.translation @ self.rotation)

    def apply(self, points: np.ndarray) -> np.ndarray:
        """Transform points of shape (..., 3)."""
        own = np.array(points, float, order="C")
        if own.shape[-1:] != (3,):
            raise ValueError(f"points have three coordinates, not the shape {own.shape}")
        _move(own.reshape(-1, 3), self.rotation, self.translation)
        return own

    def __matmul__(self, other: Pose | np.ndarray) -> Pose:
        other = other if isinstance(other, Pose) else Pose.from_matrix(other)
        return Pose(self.rotation @ other.rotation, self.apply(other.translation))

    def __rmatmul__(self, other: np.ndarray) -> Pose:
        return Pose.from_matrix(other) @ self


@inlined
def turned_point(rotation: np.ndarray, points: np.ndarray, i: int) -> tuple[float, float, float]:
    x, y, z = points[i, 0], points[i, 1], points[i, 2]
    return (
        rotation[0, 0] * x + rotation[0, 1] * y + rotation[0, 2] * z,
        rotation[1, 0] * x + rotation[1, 1] * y + rotation[1, 2] * z,
        rotation[2, 0] * x + rotation[2, 1] * y + rotation[2, 2] * z,
    )


@kernel
def _move(points: np.ndarray, rotation: np.ndarray, translation: np.ndarray) -> None:
    """In place. NumPy is slow along an axis as short as three."""
    for i in range(len(points)):
        turned = turned_point(rotation, points, i)
        for k in range(3):
            points[i, k] = turned[k] + translation[k]


def unit(vectors: ArrayLike) -> np.ndarray:
    """Vectors of shape (..., n) at length one; zero stays zero."""
    array = np.asarray(vectors, float)
    return array / np.maximum(np.sqrt(np.vecdot(array, array))[..., None], 1e-300)


def rotation_about(axis: ArrayLike, angle: float) -> np.ndarray:
    """The right-handed rotation by `angle` radians."""
    return cv2.Rodrigues(unit(axis) * angle)[0]


def rotation_onto(ray: np.ndarray) -> np.ndarray:
    """The shortest rotation that takes the z axis onto `ray`."""
    x, y, z = map(float, ray)
    length = max(hypot(x, y, z), 1e-300)
    x, y, z = x / length, y / length, z / length
    if z < -1 + 1e-12:
        return np.diag([1.0, -1.0, -1.0])
    k = 1 / (1 + z)
    return np.array([[1 - k * x * x, -k * x * y, x], [-k * x * y, 1 - k * y * y, y], [-x, -y, z]])


def random_rotation(random: np.random.Generator) -> np.ndarray:
    """Uniform over all rotations."""
    return rotation_onto(random.normal(size=3)) @ rotation_about((0, 0, 1), random.uniform(0, 2 * np.pi))


def angle_between(first: np.ndarray, second: np.ndarray) -> float:
    """The angle in radians of the rotation that takes one rotation matrix to the other."""
    return float(np.arccos(np.clip((np.sum(first * second) - 1) / 2, -1, 1)))
