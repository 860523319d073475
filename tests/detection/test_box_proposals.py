"""The detectors' proposals, with stub networks."""

import cv2
import numpy as np
import pytest

from purepose import Box, Camera
from purepose.detection.appearance import AppearanceModel
from purepose.detection.colour_histogram import HISTOGRAM_SHAPE
from purepose.detection.heatmap import MAX_FAILED_PROPOSALS, HeatmapDetector
from purepose.detection.learned import LearnedDetector
from purepose.geometry.crop import Crop
from purepose.pipeline.instance_mask import InstanceMask

CAMERA = Camera(500, 500, 319.5, 239.5, 640, 480)
IMAGE = cv2.resize(np.random.default_rng(0).integers(256, size=(15, 20, 3), dtype=np.uint8), (640, 480))


class MeanColourEncoder:
    size, grid_size = 168, 12

    def __call__(self, crop):
        return cv2.resize(crop, (12, 12), interpolation=cv2.INTER_AREA).reshape(-1, 3).astype(np.float32)


class TwoInstanceNetwork:
    """Detects two 48-pixel boxes in an image that is 640 pixels wide, and records each input's width."""

    def __init__(self):
        self.input_widths = []

    def __call__(self, images):
        height, width = images.shape[1:3]
        self.input_widths.append(width)
        logits = np.full((1, 1, height // 8, width // 8), -9.0)
        if width == 640:
            logits[..., 10:13, 10:13], logits[..., 40:43, 60:63] = 5, 3
        return logits, np.zeros((1, 4, *logits.shape[2:]))


def make_heatmap_detector():
    appearance = AppearanceModel(np.array([1, -1, 0], np.float32), np.zeros(np.prod(HISTOGRAM_SHAPE)))
    return HeatmapDetector(["part"], MeanColourEncoder, lambda name: appearance)


def make_learned_detector():
    return LearnedDetector(TwoInstanceNetwork(), ["part"], (30, 180))


def make_instance_mask(box):
    return InstanceMask("part", Crop.from_box(box, CAMERA, 16, 1.2), np.ones((16, 16), bool))


def collect_proposals(detector, accepted_masks=(), names=("part",)):
    proposer, proposals = detector.create_proposer(IMAGE, CAMERA, names), []
    while batch := proposer.propose_boxes(accepted_masks):
        proposals += batch
    assert proposer.propose_boxes(accepted_masks) == []
    return proposals


@pytest.mark.parametrize("make_detector", [make_heatmap_detector, make_learned_detector])
def test_proposer_skips_accepted_masks(make_detector):
    first_proposal, *_ = collect_proposals(make_detector())
    proposals = collect_proposals(make_detector(), (make_instance_mask(first_proposal.box),))
    assert proposals and first_proposal.box not in [proposal.box for proposal in proposals]


@pytest.mark.parametrize("make_detector", [make_heatmap_detector, make_learned_detector])
def test_proposer_ignores_unsupported_names(make_detector):
    assert collect_proposals(make_detector(), names=["other"]) == []


def test_heatmap_search_stops_sooner_after_one_instance():
    proposals = collect_proposals(make_heatmap_detector())
    assert [proposal.prior for proposal in proposals] == [1 / (2 + i) for i in range(MAX_FAILED_PROPOSALS)]
    assert len(collect_proposals(make_heatmap_detector(), (make_instance_mask(Box(0, 0, 50, 50)),))) == 4


@pytest.mark.parametrize(("max_diameter", "expected_widths"), [(180, [640, 192]), (90, [640, 192, 64])])
def test_pyramid_depth_follows_diameter_range(max_diameter, expected_widths):
    network = TwoInstanceNetwork()
    collect_proposals(LearnedDetector(network, ["part"], (30, max_diameter)))
    assert network.input_widths == expected_widths
