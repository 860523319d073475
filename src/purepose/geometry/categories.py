"""The object categories of the NOCS benchmark, and their rotational symmetries."""

import numpy as np

from purepose.geometry.pose import compute_angles_from_traces

CATEGORIES = ("bottle", "bowl", "camera", "can", "laptop", "mug")


def is_axially_symmetric(category: str, handle_is_visible: bool = True) -> bool:
    """Whether the benchmark ignores rotation about the object's y axis for `category`."""
    return category in ("bottle", "bowl", "can") or (category == "mug" and not handle_is_visible)


def compute_rotation_errors(
    first: np.ndarray, second: np.ndarray, is_symmetric: bool | np.ndarray
) -> np.ndarray:
    """Return degrees between rotations (..., 3, 3), or between their y axes where `is_symmetric`."""
    products = first * second
    axis_angles = np.arccos(np.clip(products[..., 1].sum(axis=-1), -1, 1))
    angles = compute_angles_from_traces(products.sum(axis=(-2, -1)))
    return np.degrees(np.where(is_symmetric, axis_angles, angles))
