"""A rigid object whose pose is estimated."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from purepose.errors import InputError
from purepose.geometry.mesh import Mesh
from purepose.geometry.pose import Pose, normalise_vectors
from purepose.geometry.symmetry import Symmetries

FINISHES = "any", "matte", "glossy", "metal"  # Model files store an index into this tuple.
_MAX_CLOSE_LATERAL_OFFSET = 0.15  # In diameters. The silhouettes still overlap at this offset.
_MAX_CLOSE_DISTANCE_CHANGE = 0.15  # A fraction of the distance, which one image determines least accurately.
_MAX_CLOSE_ANGLE = np.radians(25)  # A larger rotation is a different hypothesis, not an imprecise one.


@dataclass(frozen=True, eq=False)
class Part:
    """A named mesh with its symmetries. `up` is its typical up direction in the object frame, if it has one.

    Poses that differ by one of `symmetries` are equivalent. Poses that differ by one of `near_symmetries` are
    only similar in appearance, and are verified against each other. `finish` restricts the materials of its
    training samples.
    """

    name: str
    mesh: Mesh
    symmetries: Symmetries = field(default_factory=Symmetries)
    up: np.ndarray | None = None
    near_symmetries: Symmetries = field(default_factory=Symmetries)
    finish: str = "any"

    def __post_init__(self) -> None:
        if self.finish not in FINISHES:
            raise InputError(f"'{self.finish}' is not a finish: use {', '.join(FINISHES)}")
        if self.up is not None and not (np.shape(self.up) == (3,) and 0 < np.linalg.norm(self.up) < np.inf):
            raise InputError(
                f"the up direction of {self.name} is corrupt: expected a finite, non-zero 3-vector"
            )

    @cached_property
    def canonical_axis(self) -> np.ndarray:
        """The unit axis that crops are rolled to show pointing up, which removes most in-plane rotation.

        Without `up` it is the axis of revolution, or else the first principal axis, which is the least
        foreshortened.
        """
        if self.up is not None:
            return normalise_vectors(self.up)
        if axes := self.symmetries.axes or self.near_symmetries.axes:
            return normalise_vectors(axes[0].direction)
        principal_axis = np.linalg.eigh(np.cov(self.mesh.sample_surface_points(4096).T))[1][:, -1]
        return principal_axis * np.sign(principal_axis[np.argmax(np.abs(principal_axis))])

    def are_poses_close(self, first: Pose, second: Pose) -> bool:
        """Whether two poses nearly coincide modulo `symmetries`, with a wider tolerance along the ray."""
        first_centre, second_centre = first.apply(self.mesh.centre), second.apply(self.mesh.centre)
        first_distance, second_distance = np.linalg.norm(first_centre), np.linalg.norm(second_centre)
        lateral_offset = np.linalg.norm(first_centre - second_centre * first_distance / second_distance)
        return bool(
            lateral_offset < _MAX_CLOSE_LATERAL_OFFSET * self.mesh.diameter
            and abs(first_distance - second_distance) < _MAX_CLOSE_DISTANCE_CHANGE * first_distance
            and self.symmetries.compute_angles(first.rotation, second.rotation[None])[0] < _MAX_CLOSE_ANGLE
        )

    def normalise_points(self, points: np.ndarray) -> np.ndarray:
        """Convert object points (..., 3) to network coordinates: centred, in units of half the diameter."""
        return (points - self.mesh.centre) * (2 / self.mesh.diameter)

    def normalise_symmetries(self, symmetries: Symmetries, step_count: int) -> np.ndarray:
        """Return `Symmetries.as_matrices` as transforms (n, 3, 4) of normalised coordinates."""
        transforms = symmetries.as_matrices(step_count)[:, :3].copy()
        transforms[:, :, 3] = self.normalise_points(transforms @ np.append(self.mesh.centre, 1))
        return transforms

    def denormalise_points(self, coordinates: np.ndarray) -> np.ndarray:
        return coordinates * (self.mesh.diameter / 2) + self.mesh.centre


def compute_upright_roll(direction: np.ndarray) -> float:
    """Return the roll about the camera's z axis, in radians, that makes camera-frame `direction` point up."""
    return float(np.arctan2(-direction[0], -direction[1]))


def check_part_names(names: Sequence[str]) -> None:
    """Raise InputError if `names` is empty or has duplicates, since results are identified by name."""
    if not names:
        raise InputError("no object was given")
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise InputError(f"{count} objects are named '{name}'; an object is named after its mesh file")
