"""The score's named weights, and the effects of a detection's score and a proposal's prior."""

import json
from dataclasses import replace
from importlib.resources import files

import numpy as np
import pytest
from scipy.special import logit

from purepose import Detection
from purepose.methods.registry import METHODS
from purepose.pipeline.results import PoseCandidate
from purepose.pipeline.scoring import ScoreCalibration, ScoreFeatures, load_score_calibration


@pytest.mark.parametrize("method", METHODS)
def test_score_weights_round_trip_in_any_key_order(method):
    package = f"purepose.methods.{method}"
    weights = json.loads(files(package).joinpath("score_weights.json").read_bytes())
    calibration = load_score_calibration(package)
    assert calibration.as_dict() == weights
    reordered = ScoreCalibration.from_dict(json.loads(json.dumps(weights, sort_keys=True)))
    assert np.array_equal(reordered.log_odds_weights, calibration.log_odds_weights)
    assert np.array_equal(reordered.log_bound_weights, calibration.log_bound_weights)


def test_detection_score_scales_probability_and_prior_scales_odds():
    features = ScoreFeatures(0.6, 0.8, 0.8, 0.6, 0.9, 0.9, 2500, 70, 0.3, None)
    candidate = PoseCandidate(None, None, None, 1, features, load_score_calibration("purepose.methods.ea6d"))
    assert replace(candidate, detection=Detection((0, 0, 9, 9), score=0.5)).score == 0.5 * candidate.score
    assert logit(replace(candidate, prior=0.5).score) == pytest.approx(logit(candidate.score) + np.log(0.5))
