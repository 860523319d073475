"""The warning for a depth image that contradicts the colour image. The pose search is mocked."""

from types import SimpleNamespace

import numpy as np
import pytest

from purepose import Estimator
from purepose.geometry.crop import Crop
from purepose.geometry.part import Part
from purepose.methods.ea6d.generator import Ea6dGenerator
from purepose.pipeline.instance_mask import InstanceMask
from purepose.pipeline.results import PoseCandidate
from purepose.pipeline.scoring import ScoreFeatures
from purepose.rendering.rasteriser import DepthRender
from purepose.synthesis.examples import EXAMPLE_CAMERA, EXAMPLE_POSE, make_shaft_support


@pytest.mark.parametrize(
    ("depth_scale", "expected_message"),
    [
        (10, "the image puts the part at 0.36 m and the depth at 3.6 m"),
        (0.5, "the image puts the part at 0.36 m and the depth at 0.18 m"),
        (1, None),
        (0, None),
    ],
)
def test_empty_result_reports_depth_mismatch(depth_scale, expected_message, monkeypatch, caplog):
    mesh = make_shaft_support()
    crop = Crop.from_points(EXAMPLE_POSE.apply(mesh.hull_vertices), 64, 1.3)
    instance_mask = InstanceMask("support", crop, np.ones((64, 64), bool))
    features = ScoreFeatures(0.6, 0.8, 0.8, 0.6, 0.9, 0.9, 2500, 70, 0.3, None)
    candidate = PoseCandidate(
        Part("support", mesh), EXAMPLE_POSE, instance_mask, 1, features, Ea6dGenerator.calibration
    )

    def detect_stub(self, image, camera, depth, names):
        return [candidate] if depth is None else []

    monkeypatch.setattr(Estimator, "search", detect_stub)
    depth = depth_scale * np.minimum(DepthRender(EXAMPLE_CAMERA).draw(mesh, EXAMPLE_POSE).depth, 0.5)
    estimator = Estimator([SimpleNamespace(parts=[candidate.part])])
    assert estimator.estimate(np.zeros(depth.shape, np.uint8), EXAMPLE_CAMERA, depth=depth) == []
    assert expected_message in caplog.text if expected_message else not caplog.text
