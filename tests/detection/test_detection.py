"""Detection in full images: one estimate per instance, and no false positives."""

import json
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from conftest import render_test_image, run_cli
from example_scene import BOX, MESH, compute_relative_add
from PIL import Image

import purepose
from purepose import Box, Camera, InputError, Pose
from purepose.datasets.coco_rle import RleMask
from purepose.detection.box_coding import cluster_boxes, decode_boxes, encode_boxes
from purepose.detection.feature_map import extract_feature_map
from purepose.evaluation.pose_errors import decompose_pose_error
from purepose.geometry.part import Part
from purepose.geometry.pose import rotation_from_axis_angle
from purepose.io.images import read_image
from purepose.methods.registry import METHODS, read_model
from purepose.model_file import write_model
from purepose.pipeline.scoring import ScoreFeatures, load_score_calibration
from purepose.rendering.rasteriser import SurfaceRender
from purepose.synthesis.backgrounds import Backgrounds
from purepose.synthesis.examples import EXAMPLE_CAMERA, EXAMPLE_POSE
from purepose.synthesis.scenes import SceneGenerator
from purepose.synthesis.sensor import simulate_depth_sensor

RENDER = SurfaceRender(EXAMPLE_CAMERA).draw(MESH, EXAMPLE_POSE)
DEPTH = np.minimum(RENDER.depth, 0.45)


@pytest.fixture(scope="module", params=["trained_model_path", "onboarded_model_path"])
def estimator(request):
    return purepose.load(request.getfixturevalue(request.param))


@pytest.fixture(scope="module")
def image(example_directory):
    return read_image(example_directory / "photo.png")


def test_estimate_detects_each_instance_once(estimator):
    positions = (-0.11, -0.1, 0.62), (0.1, -0.06, 0.66), (-0.02, 0.11, 0.6)
    ground_truths = [
        Pose(EXAMPLE_POSE.rotation @ rotation_from_axis_angle((0, 0, 1), 0.4 * i), position)
        for i, position in enumerate(positions)
    ]
    estimates = estimator.estimate(render_test_image(MESH, ground_truths), EXAMPLE_CAMERA, names=["support"])
    assert len(estimates) == 3
    assert all(
        min(compute_relative_add(estimate.cam_from_obj, ground_truth) for estimate in estimates) < 0.06
        for ground_truth in ground_truths
    )


@pytest.mark.parametrize("corner", [(0.25, 0.25), (0, 0.5)])
def test_redetection_recovers_from_partial_box(onboarded_model_path, image, monkeypatch, corner):
    size = np.array(BOX[2:])
    partial_detection = purepose.Detection((*(BOX[:2] + corner * size), *(size / 2)), "support", score=0.5)
    monkeypatch.setattr(
        "purepose.detection.heatmap.HeatmapDetector.propose_boxes", lambda *_: iter([[partial_detection]])
    )
    estimator = purepose.load(onboarded_model_path)
    assert (
        compute_relative_add(
            estimator.estimate(image, EXAMPLE_CAMERA, [partial_detection], min_score=0)[0].cam_from_obj
        )
        > 0.1
    )
    (estimate,) = estimator.estimate(image, EXAMPLE_CAMERA)
    assert compute_relative_add(estimate.cam_from_obj) < 0.05


def test_estimate_returns_empty_list_for_absent_part(estimator):
    clutter = Backgrounds(5, generated_count=1).sample_patch(np.random.default_rng(0), 480)
    assert estimator.estimate(clutter, EXAMPLE_CAMERA, names=["support"]) == []
    assert estimator.estimate(clutter, EXAMPLE_CAMERA, [BOX]) == []
    assert estimator.estimate(clutter, EXAMPLE_CAMERA, [BOX], min_score=0)[0].score < 0.2


def test_duplicate_boxes_give_one_pose_within_its_uncertainty(estimator, image):
    (estimate,) = estimator.estimate(image, EXAMPLE_CAMERA, [BOX, np.add(BOX, 9), np.subtract(BOX, 12)])
    errors = decompose_pose_error(estimate.cam_from_obj, EXAMPLE_POSE, Part("support", MESH))
    bounds = estimate.uncertainty.rotation_degrees, estimate.uncertainty.sideways, estimate.uncertainty.depth
    assert np.less(errors, bounds).all() and np.less(bounds, (10, 0.004, 0.015)).all()
    assert estimate.visible_fraction > 0.75 and estimate.runner_up is None


def test_visible_fraction_accounts_for_image_border(estimator, image):
    camera = replace(EXAMPLE_CAMERA, width=230)
    (estimate,) = estimator.estimate(image[:, :230], camera, [BOX], min_score=0)
    assert estimate.visible_fraction == pytest.approx(
        RENDER.mask[:, :230].sum() / RENDER.mask.sum(), abs=0.17
    )


def test_estimate_detects_part_that_fills_image(estimator):
    camera = Camera(700, 700, 150, 95, 235, 215)
    render = SurfaceRender(camera).draw(MESH, EXAMPLE_POSE)
    (estimate,) = estimator.estimate(render.render_pure_image(), camera)
    assert max(Box.from_mask(render.mask)[2:]) > 200 and compute_relative_add(estimate.cam_from_obj) < 0.05


def test_estimate_reports_runner_up_for_ambiguous_view(onboarded_model_path):
    """The keyway is self-occluded, so the rotation about the shaft's axis is unobservable."""
    estimator = purepose.load(onboarded_model_path)
    ground_truth = Pose(rotation_from_axis_angle((0, 1, 0), -np.pi / 2), (0, 0, 0.25))
    render = SurfaceRender(EXAMPLE_CAMERA).draw(estimator.parts["shaft"].mesh, ground_truth)
    (estimate,) = estimator.estimate(
        render.render_pure_image(), EXAMPLE_CAMERA, [Box.from_mask(render.mask)], min_score=0
    )
    assert not estimator.parts["shaft"].are_poses_close(estimate.cam_from_obj, estimate.runner_up)


def test_depth_corrects_distance_of_undersized_mesh(estimator, image, rng):
    """From RGB alone, a part that is 3% larger than its mesh is estimated 3% too close."""
    depth = simulate_depth_sensor(rng, 1.03 * DEPTH)
    depth[depth == 0] = np.nan
    ground_truth = Pose.from_point_pair(
        MESH.centre, 1.03 * EXAMPLE_POSE.apply(MESH.centre), EXAMPLE_POSE.rotation
    )
    (rgb_estimate,), (rgbd_estimate,) = (
        estimator.estimate(image, EXAMPLE_CAMERA, [BOX], depth_input) for depth_input in (None, depth)
    )
    assert (
        compute_relative_add(rgbd_estimate.cam_from_obj, ground_truth) < 0.03
        and compute_relative_add(rgb_estimate.cam_from_obj, ground_truth) > 0.06
    )


def test_depth_rejects_planar_print_and_ignores_invalid_pixels(estimator, image):
    assert estimator.estimate(image, EXAMPLE_CAMERA, [BOX], np.full(DEPTH.shape, 0.6)) == []
    (rgb_estimate,), (invalid_depth_estimate,) = (
        estimator.estimate(image, EXAMPLE_CAMERA, [BOX], depth_input) for depth_input in (None, 0 * DEPTH)
    )
    assert invalid_depth_estimate.as_dict() == rgb_estimate.as_dict()


@pytest.mark.parametrize(
    ("depth", "expected_message"),
    [
        ((1000 * DEPTH).astype(np.uint16), "divide millimetres"),
        (1000 * DEPTH, "unit"),
        (DEPTH[::2], "480×240"),
    ],
)
def test_estimate_rejects_depth_with_wrong_unit_or_size(trained_model_path, image, depth, expected_message):
    with pytest.raises(InputError, match=expected_message):
        purepose.load(trained_model_path).estimate(image, EXAMPLE_CAMERA, [BOX], depth)


def test_estimate_command_applies_depth_scale(example_directory, trained_model_path, tmp_path):
    Image.fromarray((DEPTH * 10_000).round().astype(np.uint16)).save(tmp_path / "depth.png")
    np.save(tmp_path / "depth.npy", DEPTH)
    options = "--object", trained_model_path, "--camera", example_directory / "camera.json", "--json"
    for name, scale in ("depth.png", 0.1), ("depth.npy", 1000):
        result = run_cli(
            "estimate",
            example_directory / "photo.png",
            *options,
            "--depth",
            tmp_path / name,
            "--depth-scale",
            scale,
        )
        (estimate,) = json.loads(result.stdout)["objects"]
        assert compute_relative_add(Pose.from_matrix(estimate["cam_from_obj"])) < 0.005
        assert np.allclose(estimate["box"], BOX, atol=4) and estimate["uncertainty"]["depth"] < 0.005


def test_estimate_detects_part_without_stored_detector(
    trained_model_path, onboarded_model_path, image, tmp_path
):
    model_file = read_model(trained_model_path)
    write_model(tmp_path / "a.pose", replace(model_file, method=replace(model_file.method, detector=None)))
    for path in tmp_path / "a.pose", Path(__file__).parents[1] / "data/version1-onboarded.pose":
        (estimate,) = purepose.load(path, quiet=True).estimate(image, EXAMPLE_CAMERA)
        assert compute_relative_add(estimate.cam_from_obj) < 0.03


@pytest.mark.parametrize("size", [(3, 2), (900, 8), (40, 700)])
def test_estimate_returns_empty_list_for_extreme_image_sizes(estimator, size):
    camera = EXAMPLE_CAMERA.resized(*size)
    assert estimator.estimate(np.zeros(size[::-1], np.uint8), camera, names=["support"]) == []


@pytest.mark.parametrize("method", METHODS)
def test_score_calibration_is_monotonic_in_features(method):
    calibration = load_score_calibration(f"purepose.methods.{method}")
    weak_features, strong_features = (
        ScoreFeatures(*[feature_value] * 6, 3000, 100, 0.3, None) for feature_value in (0.3, 0.85)
    )
    assert (
        calibration.predict_probability(weak_features) < 0.1
        and calibration.predict_probability(strong_features) > 0.9
    )
    assert (
        calibration.predict_uncertainty(strong_features, 0.1, 1).depth
        < calibration.predict_uncertainty(weak_features, 0.1, 1).depth
    )


def test_box_clustering_recovers_boxes_from_noisy_predictions(rng):
    boxes = [Box(*rng.uniform(0, 50, 2) + offset, *rng.uniform(40, 80, 2)) for offset in (0, 150)]
    cells = rng.integers(40, size=(2, 30, 2))
    values = np.vstack([encode_boxes(box_cells, box) for box_cells, box in zip(cells, boxes, strict=True)])
    corners = decode_boxes(cells.reshape(-1, 2), values + rng.normal(0, 0.02, values.shape))
    clustered_boxes, confidences = zip(*cluster_boxes(corners, np.repeat([0.9, 0.6], 30)), strict=True)
    assert np.allclose(clustered_boxes, boxes, atol=4) and np.allclose(confidences, (0.9, 0.6))


def test_tiled_feature_map_matches_full_image(rng):
    class MeanColourEncoder:
        size, grid = 168, 12

        def __call__(self, crop):
            return crop.reshape(12, 14, 12, 14, 3).mean(axis=(1, 3)).reshape(-1, 3)

    rows, columns = rng.integers(1, 40, 2)
    colours = rng.integers(256, size=(rows, columns, 3), dtype=np.uint8)
    image = cv2.resize(colours, None, None, 14, 14, cv2.INTER_NEAREST_EXACT)
    assert np.allclose(
        extract_feature_map(MeanColourEncoder(), image, max(rows, columns)), colours, atol=0.01
    )


def test_scene_poses_match_masks_and_depth(rng):
    scene = SceneGenerator([Part("support", MESH)], Backgrounds(0, generated_count=1), 256).generate_pile(
        rng, 0, 6, 90
    )
    for instance in scene.instances:
        render = SurfaceRender(scene.camera).draw(MESH, instance.cam_from_obj)
        assert np.allclose(render.depth[instance.visible_mask], scene.depth[instance.visible_mask], rtol=0.02)
        assert instance.visible_fraction < instance.visible_mask.sum() / render.mask.sum() + 0.03


def test_scene_visible_fraction_accounts_for_interpenetration():
    generator = SceneGenerator([Part("support", MESH)], Backgrounds(0, generated_count=1), 256)
    for scene in (generator.generate_scene(np.random.default_rng(seed), (80, 160)) for seed in range(25)):
        for instance in scene.instances:
            amodal_mask = SurfaceRender(scene.camera).draw(MESH, instance.cam_from_obj).mask
            assert instance.visible_fraction < instance.visible_mask.sum() / amodal_mask.sum() + 0.1


def test_coco_rle_decodes_compressed_and_uncompressed_counts():
    expected = np.zeros((40, 30), bool)
    expected[3:38, 1], expected[5:9, 2], expected[20:, 28] = True, True, True
    for counts in [43, 35, 7, 4, 1051, 20, 40], "[1S17QOdP1`0]PO":  # The string is pycocotools' output.
        assert np.array_equal(RleMask.from_json({"size": [40, 30], "counts": counts}).as_mask(), expected)
    with pytest.raises(InputError, match="do not add up"):
        RleMask.from_json({"size": [40, 30], "counts": [5, 6]})
