"""Timing and error measures that several suites use."""

import time
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from purepose.evaluation.pose_errors import compute_mssd
from purepose.geometry.part import Part
from purepose.geometry.pose import Pose


def time_call[**P, T](function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> tuple[T, float]:
    """Return the result of the call and its wall time in seconds."""
    start = time.perf_counter()
    result = function(*args, **kwargs)
    return result, time.perf_counter() - start


def summarise_times(seconds: ArrayLike) -> dict[str, float]:
    milliseconds = 1000 * np.asarray(seconds)
    median, p95 = np.percentile(milliseconds, [50, 95])
    return {"mean_ms": milliseconds.mean(), "median_ms": median, "p95_ms": p95}


def compute_relative_mssd(part: Part, pose: Pose | None, ground_truth: Pose | None) -> float:
    """Return the MSSD in diameters, or infinity if either pose is None."""
    if pose is None or ground_truth is None:
        return np.inf
    return (
        compute_mssd(pose, ground_truth, part.mesh.hull_vertices, part.symmetries.as_matrices())
        / part.mesh.diameter
    )
