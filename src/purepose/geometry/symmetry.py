"""Rigid transforms under which an object's appearance is invariant."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial.transform import Rotation

from purepose.geometry.pose import (
    Pose,
    compute_angles_from_traces,
    normalise_vectors,
    rotation_from_axis_angle,
)

_ANGLE_STEP_COUNT = 120  # Samples of an axis of revolution in `compute_angles`, which errs by at most 1.5°.
_SAME_AXIS_COSINE = 0.9999  # Rotations whose axes are within 0.8° belong to one n-fold axis.
_SINGULAR_VALUE_CUTOFF = 0.01  # I − R is singular along the axis, but not exactly so if R is rounded.


@dataclass(frozen=True, eq=False)
class SymmetryAxis:
    """The line along `direction` through `point`, in the object frame."""

    direction: np.ndarray
    point: np.ndarray

    def get_rotation(self, angle: float) -> Pose:
        """Return the rotation by `angle` radians about this axis."""
        return Pose.from_rotation(rotation_from_axis_angle(self.direction, angle), self.point)


@dataclass(frozen=True, eq=False)
class Symmetries:
    """BOP's representation: `discrete` transforms, excluding the identity, and `axes` of revolution."""

    discrete: tuple[Pose, ...] = ()
    axes: tuple[SymmetryAxis, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.discrete or self.axes)

    def as_matrices(self, step_count: int = 315) -> np.ndarray:
        """Return all transforms (n, 4, 4), identity first, with `step_count` equal angles per axis."""
        axial_rotations = [
            axis.get_rotation(2 * np.pi * step / step_count).matrix
            for axis in self.axes
            for step in range(step_count)
        ]
        discrete = np.array([np.eye(4), *(transform.matrix for transform in self.discrete)])
        return (np.array(axial_rotations or [np.eye(4)]) @ discrete[:, None]).reshape(-1, 4, 4)

    def compose(self, other: Symmetries) -> Symmetries:
        """Return the pairwise products of these transforms and those of `other`, possibly with duplicates."""
        left_factors, right_factors = (
            (Pose.identity(), *symmetries.discrete) for symmetries in (self, other)
        )
        products = tuple(left @ right for left in left_factors for right in right_factors)
        return Symmetries(products[1:], other.axes or self.axes)

    def compute_angles(self, rotation: np.ndarray, other_rotations: np.ndarray) -> np.ndarray:
        """Return radians from `rotation` to each of `other_rotations` (n, 3, 3), modulo symmetries."""
        traces = other_rotations.reshape(-1, 9) @ (rotation @ self._rotations).reshape(-1, 9).T
        return compute_angles_from_traces(traces.max(axis=1))

    def filter_by_min_angle[Item](
        self, items: Iterable[Item], get_rotation: Callable[[Item], np.ndarray], min_angle: float
    ) -> Iterator[Item]:
        """Yield the items whose rotation is more than `min_angle` radians from all those already yielded."""
        kept_rotations = np.empty((0, 3, 3))
        for item in items:
            rotation = get_rotation(item)
            if self.compute_angles(rotation, kept_rotations).min(initial=np.inf) > min_angle:
                kept_rotations = np.vstack([kept_rotations, rotation[None]])
                yield item

    def find_nearest_equivalent(self, pose: Pose, rotation: np.ndarray) -> Pose:
        """Return the symmetric equivalent of `pose` with the smallest geodesic angle to `rotation`."""
        equivalents = [pose, *(pose @ transform for transform in self.discrete)]
        for axis in self.axes:
            for index, equivalent in enumerate(equivalents):
                # The trace of Rᵀ·rotation(θ) is a·cos θ + b·sin θ + c, so its maximum has a closed form.
                relative, direction = equivalent.rotation.T @ rotation, normalise_vectors(axis.direction)
                sine = direction @ (relative - relative.T)[[2, 0, 1], [1, 2, 0]]
                angle = np.arctan2(sine, np.trace(relative) - direction @ relative @ direction)
                equivalents[index] = equivalent @ axis.get_rotation(angle)
        return max(equivalents, key=lambda equivalent: np.sum(equivalent.rotation * rotation))

    def find_n_fold_axes(self, reference_point: np.ndarray) -> list[tuple[int, SymmetryAxis]]:
        """Return (n, axis) for each n-fold axis of `discrete`, by descending n.

        Each axis is anchored at its nearest point to `reference_point`.
        """
        axes: list[tuple[int, SymmetryAxis]] = []
        rotations = [
            (Rotation.from_matrix(transform.rotation).as_rotvec(), transform) for transform in self.discrete
        ]
        for rvec, transform in sorted(rotations, key=lambda pair: np.linalg.norm(pair[0])):
            direction = normalise_vectors(rvec)
            if rvec.any() and all(abs(direction @ axis.direction) < _SAME_AXIS_COSINE for _, axis in axes):
                displacement = transform.apply(reference_point) - reference_point
                coefficients = np.eye(3) - transform.rotation
                offset = np.linalg.lstsq(coefficients, displacement, rcond=_SINGULAR_VALUE_CUTOFF)[0]
                fold_count = round(2 * np.pi / float(np.linalg.norm(rvec)))
                axes.append((fold_count, SymmetryAxis(direction, reference_point + offset)))
        return axes

    @cached_property
    def _rotations(self) -> np.ndarray:
        return self.as_matrices(_ANGLE_STEP_COUNT)[:, :3, :3]
