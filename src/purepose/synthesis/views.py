"""The distributions of part rotations for training and testing."""

from dataclasses import dataclass

import numpy as np

from purepose.geometry.part import Part, compute_upright_roll
from purepose.geometry.pose import normalise_vectors, rotation_from_axis_angle, rotation_from_z_axis

UPRIGHT_PROBABILITY = 0.8
UNIFORM_ROLL_PROBABILITY = 0.1


@dataclass(frozen=True, eq=False)
class View:
    """The rotation of a part on the optical axis, and the ground plane's normal in the camera frame."""

    rotation: np.ndarray
    ground_normal: np.ndarray


def sample_training_view(rng: np.random.Generator, part: Part) -> View:
    """Sample a view whose canonical axis is usually near upright, as in the estimator's crops."""
    is_upright = part.up is not None and rng.random() < UPRIGHT_PROBABILITY
    return _sample_view(rng, part, is_upright, sample_training_roll(rng))


def sample_training_roll(rng: np.random.Generator) -> float:
    """Sample an in-plane rotation from upright, in radians."""
    if rng.random() < UNIFORM_ROLL_PROBABILITY:
        return rng.uniform(-np.pi, np.pi)
    return rng.normal(0, np.radians(28 if rng.random() < 0.5 else 6))


def sample_test_view(rng: np.random.Generator, part: Part) -> View:
    """Sample a view as in a user's image: upright if the part has an `up`, otherwise uniform."""
    if part.up is None:
        return _sample_view(rng, part, False, rng.uniform(-np.pi, np.pi))
    return _sample_view(rng, part, True, rng.normal(0, np.radians(15)))


def _sample_view(rng: np.random.Generator, part: Part, is_upright: bool, roll: float) -> View:
    height, azimuth = rng.uniform(-0.05 if is_upright else -1, 1), rng.uniform(0, 2 * np.pi)
    radius = np.sqrt(1 - height**2)
    towards_camera = rotation_from_z_axis(part.canonical_axis) @ (
        radius * np.cos(azimuth),
        radius * np.sin(azimuth),
        height,
    )
    rotation = rotation_from_z_axis(-towards_camera).T
    # Viewed along the axis, a small axis error causes a large roll error; the noise covers those rolls.
    noisy_axis = rotation @ (part.canonical_axis + rng.normal(0, 0.1, 3))
    rotation = rotation_from_axis_angle((0, 0, 1), compute_upright_roll(noisy_axis) + roll) @ rotation
    if is_upright:
        return View(rotation, rotation @ part.canonical_axis)
    x, y, z = rng.normal(size=3)
    return View(rotation, normalise_vectors([x, y, -abs(z) - 0.4]))
