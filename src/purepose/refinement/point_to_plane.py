"""Point-to-plane constraints, from a depth image or from back-projected image lines."""

from typing import NamedTuple

import numpy as np

from purepose.geometry.pose import rotate_point
from purepose.refinement.gauss_newton import accumulate_normal_equations
from purepose.runtime.jit import jit_kernel

_SQUARED_LOSS_SCALE = 4  # A residual of two expected errors has a quarter of the full weight.


class PlaneConstraints(NamedTuple):
    """Constraints that each surface point lie on a plane in the ROI frame.

    `offsets` (n, 3) are relative to the mesh centre. Each plane is given by `normals` (n, 3) and `points` (n,
    3). `errors` (n,) are the expected residuals in metres.
    """

    offsets: np.ndarray
    normals: np.ndarray
    points: np.ndarray
    errors: np.ndarray
    weights: np.ndarray

    def concatenate(self, other: PlaneConstraints) -> PlaneConstraints:
        return PlaneConstraints(*(np.concatenate(pair) for pair in zip(self, other, strict=True)))


NO_PLANE_CONSTRAINTS = PlaneConstraints(
    np.empty((0, 3)), np.empty((0, 3)), np.empty((0, 3)), np.empty(0), np.empty(0)
)


@jit_kernel
def accumulate_plane_constraints(
    hessian: np.ndarray,
    gradient: np.ndarray,
    constraints: PlaneConstraints,
    rotation: np.ndarray,
    centre: np.ndarray,
) -> None:
    """Accumulate point-to-plane equations under the Geman-McClure loss, which rejects occluders."""
    offsets, normals, plane_points, errors, weights = constraints
    for i in range(len(offsets)):
        x, y, z = rotate_point(rotation, offsets, i)
        nx, ny, nz = normals[i, 0], normals[i, 1], normals[i, 2]
        residual = (
            nx * (plane_points[i, 0] - centre[0] - x)
            + ny * (plane_points[i, 1] - centre[1] - y)
            + nz * (plane_points[i, 2] - centre[2] - z)
        )
        jacobian = y * nz - z * ny, z * nx - x * nz, x * ny - y * nx, nx, ny, nz
        weight = weights[i] / (errors[i] + residual**2 / (_SQUARED_LOSS_SCALE * errors[i])) ** 2
        accumulate_normal_equations(hessian, gradient, jacobian, residual, weight)
