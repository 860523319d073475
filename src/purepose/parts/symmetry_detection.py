"""Detection of a mesh's rotational symmetries. See docs/symmetry.md."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d

from purepose.geometry.mesh import Mesh, sample_fibonacci_sphere
from purepose.geometry.pose import Pose, rotation_from_z_axis
from purepose.geometry.symmetry import Symmetries, SymmetryAxis
from purepose.parts.sampled_surface import SampledSurface

# In diameters. The second allows for the tessellation of curved faces.
DISCRETE_TOLERANCE, CONTINUOUS_TOLERANCE = 0.005, 0.01
MIN_NEAR_OVERLAP = 0.8  # The surface fraction that a near symmetry must preserve.
MAX_FOLD_COUNT = 120
SAME_ROTATION_ANGLE = 0.02  # In radians. Less than half the step of a `MAX_FOLD_COUNT`-fold axis.
_DISTINCT_ROTATION_ANGLE = 0.25  # In radians. A closer near symmetry would repeat a pose hypothesis.
_MAX_NEAR_FOLD_COUNT = 12  # Each fold of a near symmetry is one more pose to verify.
_FOLD_OVERLAP_MARGIN = 0.08  # A higher fold count is preferred while it loses less overlap than this.
_MAX_COARSE_RESIDUAL = 0.03  # In diameters: two voxels of the coarse ICP's nearest-sample grid.
_MAX_FINE_AXIS_COUNT = 16  # Per fold count. It covers the 15 two-fold axes of an icosahedron.
_PARALLEL_AXIS_COSINE = 0.99  # Candidate axes within 8° are duplicates.
_SNAP_ANGLE = 0.002  # In radians. CAD axes are usually coordinate axes, which ICP finds only approximately.
_CONTINUOUS_ANGLES = np.arange(1, 98) * 2 * np.pi * 0.618034
_CENTROID = np.zeros(3)


class DetectedSymmetries(NamedTuple):
    exact: Symmetries
    near: Symmetries


def find_symmetries(mesh: Mesh) -> DetectedSymmetries:
    """Return exact symmetries, which preserve shape and colour, and the other near ones.

    A near symmetry preserves most of the shape.
    """
    surface = SampledSurface(mesh)
    axes = _find_candidate_axes(surface)
    revolution_axis = _find_revolution_axis(surface, axes)
    exact = _find_exact_symmetries(surface, axes, revolution_axis)
    rotations = tuple(
        surface.denormalise_axis(axis).get_rotation(2 * np.pi * step / fold_count)
        for axis in axes
        for fold_count in [_find_near_fold_count(surface, axis)]
        for step in range(1, fold_count)
    )
    revolution_axes = (surface.denormalise_axis(revolution_axis),) if revolution_axis else ()
    return DetectedSymmetries(exact, subtract_symmetries(Symmetries(rotations, revolution_axes), exact))


def subtract_symmetries(
    symmetries: Symmetries, known: Symmetries, min_angle: float = _DISTINCT_ROTATION_ANGLE
) -> Symmetries:
    """Return the `symmetries` not in `known`, omitting transforms within `min_angle` radians of another."""
    axes = () if known.axes else symmetries.axes
    quotient, kept_transforms = Symmetries(known.discrete, known.axes or axes), [Pose.identity()]
    # Rotations about a continuous axis are only sampled.
    threshold = max(min_angle, _DISTINCT_ROTATION_ANGLE) if quotient.axes else min_angle
    for transform in symmetries.discrete:
        kept_rotations = np.array([other.rotation for other in kept_transforms])
        if quotient.compute_angles(transform.rotation, kept_rotations).min() > threshold:
            kept_transforms.append(transform)
    return Symmetries(tuple(kept_transforms[1:]), axes)


def _generate_group(generators: Iterable[Pose]) -> tuple[Pose, ...] | None:
    """Return the group that `generators` generate, without the identity, or None if it is not finite."""
    group = [Pose.identity()]
    generators = list(generators)
    for member in group:  # The list grows during iteration until it is closed under the generators.
        for generator in generators:
            product = member @ generator
            rotations = np.array([transform.rotation for transform in group])
            if Symmetries().compute_angles(product.rotation, rotations).min() > SAME_ROTATION_ANGLE:
                group.append(product)
        if len(group) > 2 * MAX_FOLD_COUNT:
            return None
    return tuple(group[1:])


def _find_candidate_axes(surface: SampledSurface) -> list[SymmetryAxis]:
    """Return axes of approximate 2-, 3-, 5- or 7-fold symmetry, by descending overlap."""
    initial_axes = [
        SymmetryAxis(d, _CENTROID) for d in (*surface.principal_axes, *sample_fibonacci_sphere(240)[:120])
    ]
    scored_axes = []
    for fold_count, candidates in (
        (2, initial_axes),
        (3, initial_axes),
        (5, initial_axes[:3]),
        (7, initial_axes[:3]),
    ):
        angle = np.array([2 * np.pi / fold_count])
        coarse_axes, residuals = surface.refine_axes(candidates, angle, is_coarse=True)
        converged_axes = (
            coarse_axes[i] for i in np.argsort(residuals) if residuals[i] < _MAX_COARSE_RESIDUAL
        )
        best_axes = _remove_parallel_axes(converged_axes)[:_MAX_FINE_AXIS_COUNT]
        if best_axes:
            fine_axes, _ = surface.refine_axes(best_axes, angle, is_coarse=False)
            scored_axes += [(surface.compute_overlap(axis, angle), axis) for axis in fine_axes]
    return _remove_parallel_axes(
        axis for overlap, axis in sorted(scored_axes, key=lambda pair: -pair[0]) if overlap > MIN_NEAR_OVERLAP
    )


def _remove_parallel_axes(axes: Iterable[SymmetryAxis]) -> list[SymmetryAxis]:
    kept_axes: list[SymmetryAxis] = []
    for axis in axes:
        if all(abs(axis.direction @ other.direction) < _PARALLEL_AXIS_COSINE for other in kept_axes):
            kept_axes.append(axis)
    return kept_axes


def _find_revolution_axis(surface: SampledSurface, axes: list[SymmetryAxis]) -> SymmetryAxis | None:
    """Return the best approximate axis of revolution, or None if its overlap is too low."""
    if not axes:
        return None
    best_axis = max(axes, key=lambda axis: surface.compute_overlap(axis, _CONTINUOUS_ANGLES))
    (revolution_axis,), _ = surface.refine_axes([best_axis], _CONTINUOUS_ANGLES, is_coarse=False)
    overlap = surface.compute_overlap(revolution_axis, _CONTINUOUS_ANGLES)
    return revolution_axis if overlap > MIN_NEAR_OVERLAP else None


def _find_near_fold_count(surface: SampledSurface, axis: SymmetryAxis) -> int:
    """Return the largest fold count about `axis` whose overlap is close to the best of any count."""
    overlaps = {
        n: min(surface.compute_overlap(axis, np.array([2 * np.pi * k / n])) for k in {1, n // 2})
        for n in range(2, _MAX_NEAR_FOLD_COUNT + 1)
    }
    threshold = max(max(overlaps.values()) - _FOLD_OVERLAP_MARGIN, MIN_NEAR_OVERLAP)
    return max((fold_count for fold_count, overlap in overlaps.items() if overlap > threshold), default=1)


def _find_exact_symmetries(
    surface: SampledSurface, axes: list[SymmetryAxis], revolution_axis: SymmetryAxis | None
) -> Symmetries:
    def count_folds(direction: np.ndarray) -> int:
        candidates = range(MAX_FOLD_COUNT, 1, -1)
        valid_counts = (
            n
            for n in candidates
            if surface.is_invariant(direction, np.arange(1, n) * 2 * np.pi / n, DISCRETE_TOLERANCE)
        )
        return next(valid_counts, 1)

    def make_generator(direction: np.ndarray, fold_count: int) -> Pose:
        return SymmetryAxis(direction, surface.centroid).get_rotation(2 * np.pi / fold_count)

    axis_directions = [axis.direction for axis in ([revolution_axis] if revolution_axis else []) + axes]
    directions = [
        _snap_to_coordinate_axis(direction) for direction in (*axis_directions, *surface.principal_axes)
    ]
    for direction in directions:
        if surface.is_invariant(direction, _CONTINUOUS_ANGLES, CONTINUOUS_TOLERANCE):
            perpendicular = rotation_from_z_axis(direction)[:, 0]
            has_flip = surface.is_invariant(perpendicular, np.array([np.pi]), CONTINUOUS_TOLERANCE)
            return Symmetries(
                (make_generator(perpendicular, 2),) if has_flip else (),
                (SymmetryAxis(direction, surface.centroid),),
            )

    n_fold_axes = sorted(
        ((count_folds(direction), direction) for direction in directions), key=lambda pair: -pair[0]
    )
    max_fold_count, max_fold_direction = n_fold_axes[0]
    if max_fold_count > 2 or revolution_axis:
        main_direction = max_fold_direction if max_fold_count > 2 else directions[0]
        n_fold_axes += [(2, flip) for flip in _find_flip_axes(surface, main_direction)]
    generators: list[Pose] = []
    group: tuple[Pose, ...] = ()
    for fold_count, direction in n_fold_axes:
        extended_group = _generate_group([*generators, make_generator(direction, fold_count)]) or ()
        if len(extended_group) > len(group):
            generators, group = [*generators, make_generator(direction, fold_count)], extended_group
    return Symmetries(group)


def _find_flip_axes(surface: SampledSurface, main_direction: np.ndarray) -> list[np.ndarray]:
    """Return at most one 2-fold axis perpendicular to `main_direction`.

    The search is exhaustive, because only small features may determine the axis, and ICP misses those.
    """
    azimuths = np.linspace(0, np.pi, 720, endpoint=False)
    perpendicular = (
        np.column_stack([np.cos(azimuths), np.sin(azimuths)]) @ rotation_from_z_axis(main_direction)[:, :2].T
    )
    is_symmetric = np.array(
        [
            surface.is_invariant(direction, np.array([np.pi]), DISCRETE_TOLERANCE)
            for direction in perpendicular
        ],
        float,
    )
    if not is_symmetric.any():
        return []
    # Smoothing selects the middle of a range of azimuths that all pass.
    return [perpendicular[np.argmax(is_symmetric * gaussian_filter1d(is_symmetric, 4, mode="wrap"))]]


def _snap_to_coordinate_axis(direction: np.ndarray) -> np.ndarray:
    """Make the dominant component positive, and snap to a coordinate axis if within `_SNAP_ANGLE`."""
    dominant_axis = np.argmax(np.abs(direction))
    if abs(direction[dominant_axis]) > np.cos(_SNAP_ANGLE):
        return np.eye(3)[dominant_axis]
    return direction * np.sign(direction[dominant_axis])
