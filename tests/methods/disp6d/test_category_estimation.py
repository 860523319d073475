"""The bundled DISP6D networks, on unseen category instances and unseen parts."""

import json
from dataclasses import replace

import numpy as np
import pytest
from conftest import render_test_image, run_cli
from PIL import Image

import purepose
from purepose import Box, Detection, InputError, Pose
from purepose.evaluation.nocs_errors import compute_rotation_error, compute_translation_error
from purepose.evaluation.pose_errors import compute_add
from purepose.geometry.categories import CATEGORIES
from purepose.geometry.pose import rotation_from_axis_angle
from purepose.methods.disp6d.model import CATEGORIES_MODEL_PATH, PARTS_MODEL_PATH
from purepose.rendering.rasteriser import SurfaceRender
from purepose.synthesis.categories import generate_shape
from purepose.synthesis.examples import EXAMPLE_CAMERA, EXAMPLE_POSE, make_shaft_support

DIAGONAL = 0.18
GROUND_TRUTH = Pose(
    rotation_from_axis_angle((1, 0, 0), np.radians(215)) @ rotation_from_axis_angle((0, 1, 0), -0.6),
    (0.06, -0.04, 0.6),
)


def render_scene(category, seed=5):
    """Return the mesh, image, box and depth of an instance outside the output of `purepose shapes`."""
    mesh = generate_shape(category, np.random.default_rng(seed))
    mesh = replace(mesh, vertices=DIAGONAL * mesh.vertices)
    render = SurfaceRender(EXAMPLE_CAMERA).draw(mesh, GROUND_TRUTH)
    return (
        mesh,
        render_test_image(mesh, [GROUND_TRUTH]),
        Box.from_mask(render.mask),
        np.minimum(render.depth, 0.8),
    )


@pytest.fixture(scope="module")
def estimator():
    return purepose.load(category="any")


@pytest.mark.parametrize("category", CATEGORIES)
def test_category_estimator_recovers_category_pose_and_size(estimator, category):
    rows = []
    for mesh, image, box, depth in (render_scene(category, seed) for seed in range(5, 10)):
        (estimate,) = estimator.estimate(image, EXAMPLE_CAMERA, [box], depth)
        pose, size_error = estimate.cam_from_obj, np.abs(estimate.size - mesh.extents).max()
        errors = (
            compute_rotation_error(category, pose, GROUND_TRUTH),
            compute_translation_error(pose, GROUND_TRUTH),
            size_error,
        )
        rows.append((estimate.name != category, *errors))
    assert np.less(np.median(rows, axis=0), (1, 20, 0.05, 0.04)).all()


def test_category_estimator_without_depth_is_correct_up_to_scale(estimator):
    _, image, box, depth = render_scene("mug")
    (rgbd_estimate,), (rgb_estimate,), (invalid_depth_estimate,) = (
        estimator.estimate(image, EXAMPLE_CAMERA, [box], depth_input)
        for depth_input in (depth, None, 0 * depth)
    )
    scale = np.linalg.norm(rgbd_estimate.size)
    assert not rgb_estimate.scale_is_known and invalid_depth_estimate.as_dict() == rgb_estimate.as_dict()
    assert np.allclose(scale * rgb_estimate.cam_from_obj.translation, rgbd_estimate.cam_from_obj.translation)


def test_category_estimator_keeps_given_category_and_requires_box(estimator):
    _, image, box, _ = render_scene("can")
    (estimate,) = estimator.estimate(image, EXAMPLE_CAMERA, [Detection(box, "bottle")])
    assert estimate.name == "bottle" and all(name.startswith("bottle") for name in estimate.nearest_shapes)
    with pytest.raises(InputError, match="give a box"):
        estimator.estimate(image, EXAMPLE_CAMERA)
    with pytest.raises(InputError, match="not a category"):
        purepose.load(category="teapot")


def test_estimate_command_reports_unknown_scale(example_directory, tmp_path):
    _, image, box, _ = render_scene("mug")
    Image.fromarray(image).save(tmp_path / "a.png")
    options = (
        "--category",
        "mug",
        "--camera",
        example_directory / "camera.json",
        "--box",
        box,
        "--strip",
        "-o",
        tmp_path,
    )
    assert "up to scale" in run_cli("estimate", tmp_path / "a.png", *options).stdout
    (estimate,) = json.loads((tmp_path / "a.pose.json").read_text())["objects"]
    assert estimate["scale_is_known"] is False and np.linalg.norm(estimate["size"]) == pytest.approx(1)
    assert (tmp_path / "a.overlay.png").exists() and (tmp_path / "a.strip.png").exists()


def test_nocs_predict_exceeds_minimum_iou_on_real275(data_directory, tmp_path):
    assert run_cli("nocs", "predict", data_directory / "real275", "-o", tmp_path / "a.jsonl").returncode == 0
    assert (
        json.loads(
            run_cli("nocs", "score", data_directory / "real275", tmp_path / "a.jsonl", "--json").stdout
        )["iou_25"]
        > 75
    )


def test_onboard_with_disp6d_encoder_estimates_pose(example_directory, tmp_path):
    purepose.onboard(
        example_directory / "support.stl",
        tmp_path / "a.pose",
        unit="mm",
        up="z",
        encoder="disp6d",
        quiet=True,
    )
    mesh = make_shaft_support()
    box = Box.from_mask(SurfaceRender(EXAMPLE_CAMERA).draw(mesh, EXAMPLE_POSE).mask)
    (estimate,) = purepose.load(tmp_path / "a.pose").estimate(
        example_directory / "photo.png", EXAMPLE_CAMERA, [box]
    )
    assert compute_add(estimate.cam_from_obj, EXAMPLE_POSE, mesh.vertices) < 0.05 * mesh.diameter


def test_bundled_weights_are_under_30_mb():
    assert CATEGORIES_MODEL_PATH.stat().st_size + PARTS_MODEL_PATH.stat().st_size < 30e6
