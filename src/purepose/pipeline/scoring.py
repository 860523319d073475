"""Score calibration: the probability that a pose is correct, and bounds on its error.

The log odds and the log bounds are linear in the logarithms of the score features. The
`fit-score-weights` benchmark fits the weights on renders.
"""

import json
from dataclasses import dataclass
from importlib.resources import files
from math import hypot, log
from typing import NamedTuple

import numpy as np
from scipy.special import expit

_MIN_DEPTH_SCORE = 0.2
# Renders have exact intrinsics. These bound a good calibration's errors in principal point and focal length,
# as fractions of the focal length.
_PRINCIPAL_POINT_ERROR, _FOCAL_ERROR = 0.006, 0.007
_UNCALIBRATED_ERRORS = 0.02, 0.05  # The same for an uncalibrated camera: assumed, not measured.
COVERAGE = 0.9  # The fraction of correct poses whose error lies within each bound.


class ScoreFeatures(NamedTuple):
    """The verification scores, the hypothesis confidence and the other inputs of the calibrated score.

    `visible_area` and `diameter_pixels` are the part's, in image pixels. `score_margin` is 1 − (second-best
    score / best score). `depth` is None if there are no depth measurements.
    """

    outline: float
    overlap: float
    surface: float
    shading: float
    confidence: float
    visible_fraction: float
    visible_area: float
    diameter_pixels: float
    score_margin: float
    depth: float | None

    def as_feature_vector(self) -> np.ndarray:
        log_fractions = (log(fraction + 0.02) for fraction in self[:6])
        # Clamp to the fitted range: more pixels only resolve differences between the part and its mesh.
        log_sizes = (
            log(min(max(self.visible_area, 50), 150**2) / 2500),
            log(min(max(self.diameter_pixels, 20), 250) / 100),
        )
        depth_terms = (0, 0) if self.depth is None else (1, log(self.depth + 0.02))
        return np.array(
            [1, *log_fractions, *log_sizes, log(min(self.score_margin, 0.3) + 0.02), *depth_terms]
        )


@dataclass(frozen=True)
class Uncertainty:
    """Bounds on the error of a correct pose, each with 90% coverage.

    `sideways` and `depth` are in metres, perpendicular and parallel to the viewing ray of the part's centre.
    """

    rotation_degrees: float
    sideways: float
    depth: float


@dataclass(frozen=True, eq=False)
class ScoreCalibration:
    """Weights of `ScoreFeatures.as_feature_vector`: (n,) for the log odds, (3, n) for the log bounds."""

    log_odds_weights: np.ndarray
    log_bound_weights: np.ndarray

    def predict_probability(self, features: ScoreFeatures, detection_prior: float = 1.0) -> float:
        """Return the probability that the pose is correct.

        `detection_prior` multiplies the odds: a detector's box is less likely to contain the part than a
        caller's.
        """
        # The calibration renders contain no printed images or rescaled copies of a part, which only depth can
        # reject.
        depth_factor = 1 if features.depth is None else min(features.depth / _MIN_DEPTH_SCORE, 1)
        return (
            float(expit(self.log_odds_weights @ features.as_feature_vector() + np.log(detection_prior)))
            * depth_factor
        )

    def predict_relative_depth_bound(self, features: ScoreFeatures) -> float:
        """Return the depth bound as a fraction of the distance.

        It excludes the error of the intrinsics, which is common to all parts in an image.
        """
        return float(np.exp(self.log_bound_weights[2] @ features.as_feature_vector()))

    def predict_uncertainty(
        self, features: ScoreFeatures, diameter: float, distance: float, is_uncalibrated: bool = False
    ) -> Uncertainty:
        principal_point_error, focal_error = (
            _UNCALIBRATED_ERRORS if is_uncalibrated else (_PRINCIPAL_POINT_ERROR, _FOCAL_ERROR)
        )
        degrees, lateral, depth = np.exp(self.log_bound_weights @ features.as_feature_vector()).tolist()
        lateral, depth = (
            hypot(lateral * diameter, principal_point_error * distance),
            hypot(depth, focal_error) * distance,
        )
        return Uncertainty(min(degrees, 180), lateral, depth)


def load_score_calibration(package: str) -> ScoreCalibration:
    """Read the `score_weights.json` of a method's package."""
    weights = json.loads(files(package).joinpath("score_weights.json").read_bytes())
    return ScoreCalibration(np.array(weights["odds"]), np.array(weights["bounds"]))
