"""Gauss-Newton building blocks shared by the pose solvers.

A step is a 6-vector in the camera frame: a rotation vector about the object's centre, then a translation.
Points are passed as offsets from that centre.
"""

from typing import NamedTuple

import numpy as np

from purepose.geometry.pose import Vector3, rotate_point
from purepose.runtime.jit import jit_inline, jit_kernel

# Levenberg-Marquardt damping of the diagonal. The absolute term covers a direction with no constraint.
_RELATIVE_DAMPING, _ABSOLUTE_DAMPING = 1e-6, 1e-12


class Projection(NamedTuple):
    """A point's normalised image coordinates (`u`, `v`) and its `depth`."""

    u: float
    v: float
    depth: float


@jit_inline
def project_point(offset: Vector3, centre: np.ndarray) -> Projection:
    """Project the camera-frame point `centre + offset` onto the plane z = 1."""
    depth = offset[2] + centre[2]
    return Projection((offset[0] + centre[0]) / depth, (offset[1] + centre[1]) / depth, depth)


@jit_kernel
def project_offsets(
    offsets: np.ndarray, rotation: np.ndarray, centre: np.ndarray, focal_length: float, principal_point: float
) -> np.ndarray:
    """Project object-frame `offsets` (n, 3) to crop pixels (n, 2)."""
    pixels = np.empty((len(offsets), 2))
    for i in range(len(offsets)):
        u, v, _ = project_point(rotate_point(rotation, offsets, i), centre)
        pixels[i, 0], pixels[i, 1] = u * focal_length + principal_point, v * focal_length + principal_point
    return pixels


@jit_inline
def compute_projection_jacobian(
    offset: Vector3, projection: Projection, nx: float, ny: float
) -> tuple[float, ...]:
    """Return the Jacobian, with respect to the step, of `projection` along the direction (nx, ny)."""
    u, v, depth = projection
    gx, gy, gz = nx / depth, ny / depth, -(nx * u + ny * v) / depth
    return (
        offset[1] * gz - offset[2] * gy,
        offset[2] * gx - offset[0] * gz,
        offset[0] * gy - offset[1] * gx,
        gx,
        gy,
        gz,
    )


@jit_inline
def accumulate_normal_equations(
    hessian: np.ndarray, gradient: np.ndarray, jacobian: tuple[float, ...], residual: float, weight: float
) -> None:
    """Add the weighted equation jacobian·step = residual. Only the lower triangle of `hessian` is updated."""
    for row in range(6):
        weighted = weight * jacobian[row]
        gradient[row] += weighted * residual
        for column in range(row + 1):
            hessian[row, column] += weighted * jacobian[column]


@jit_kernel
def solve_normal_equations(hessian: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """Solve for the step by Gauss-Jordan elimination, damped since `hessian` is singular along a symmetry."""
    system, step = hessian.copy(), gradient.copy()
    for i in range(6):
        system[i, i] = system[i, i] * (1 + _RELATIVE_DAMPING) + _ABSOLUTE_DAMPING
        for column in range(i):
            system[column, i] = system[i, column]
    for i in range(6):
        for row in range(6):
            if row != i:
                factor = system[row, i] / system[i, i]
                step[row] -= factor * step[i]
                for column in range(6):
                    system[row, column] -= factor * system[i, column]
    for i in range(6):
        step[i] /= system[i, i]
    return step


@jit_kernel
def apply_pose_update(rotation: np.ndarray, centre: np.ndarray, step: np.ndarray) -> None:
    """Apply `step` to `rotation` and `centre` in place, by Rodrigues' formula.

    The formula is written out because a kernel cannot call OpenCV, as `rotation_from_axis_angle` does.
    """
    angle = np.sqrt(step[0] ** 2 + step[1] ** 2 + step[2] ** 2) + 1e-300
    x, y, z, sine, cosine = step[0] / angle, step[1] / angle, step[2] / angle, np.sin(angle), np.cos(angle)
    for k in range(3):
        a, b, c = rotation[0, k], rotation[1, k], rotation[2, k]
        axial = (x * a + y * b + z * c) * (1 - cosine)
        rotation[0, k] = a * cosine + (y * c - z * b) * sine + x * axial
        rotation[1, k] = b * cosine + (z * a - x * c) * sine + y * axial
        rotation[2, k] = c * cosine + (x * b - y * a) * sine + z * axial
        centre[k] += step[3 + k]
