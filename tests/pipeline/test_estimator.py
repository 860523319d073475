"""`Estimator` with a trained model."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import cv2
import numpy as np
import pytest
from example_scene import BOX, MESH, compute_relative_add

import purepose
from purepose import Box, Camera, Detection, InputError, Pose
from purepose.geometry.pose import rotation_from_axis_angle
from purepose.io.images import read_image
from purepose.methods.registry import read_model
from purepose.model_file import write_model
from purepose.synthesis.examples import EXAMPLE_CAMERA, EXAMPLE_POSE


@pytest.fixture(scope="module")
def estimator(trained_model_path):
    return purepose.load(trained_model_path)


@pytest.fixture(scope="module")
def image(example_directory):
    return read_image(example_directory / "photo.png")


@pytest.mark.parametrize(("stage", "steps"), [("direct", 1), ("direct", 5), ("pnp", 1)])
def test_refinement_improves_on_earlier_stages(trained_model_path, estimator, image, stage, steps):
    (coarse,) = purepose.load(trained_model_path, stage=stage, diffusion_steps=steps).estimate(
        image, EXAMPLE_CAMERA, [BOX]
    )
    (refined,) = estimator.estimate(image, EXAMPLE_CAMERA, [BOX])
    assert compute_relative_add(refined.cam_from_obj) < compute_relative_add(coarse.cam_from_obj) < 0.7


def test_estimate_is_invariant_to_image_scale(estimator, image):
    large_image = cv2.resize(image, (1920, 1920))
    (estimate,) = estimator.estimate(large_image, EXAMPLE_CAMERA.resized(1920, 1920), [np.multiply(BOX, 4)])
    assert compute_relative_add(estimate.cam_from_obj) < 0.03


def test_estimate_handles_off_axis_part_with_lens_distortion(estimator, image):
    camera = Camera(700, 700, 400, 300, 800, 600, (-0.3, 0.1, 0, 0))
    rotation = Pose.from_rotation(rotation_from_axis_angle((0, 1, 0), 0.3))
    pixels = EXAMPLE_CAMERA.project(rotation.inverse().apply(camera.rays(camera.make_pixel_grid()))).astype(
        np.float32
    )
    box = Box.from_points(camera.project((rotation @ EXAMPLE_POSE).apply(MESH.vertices)))
    (estimate,) = estimator.estimate(cv2.remap(image, pixels, None, cv2.INTER_LINEAR), camera, [box])
    assert compute_relative_add(estimate.cam_from_obj, rotation @ EXAMPLE_POSE) < 0.03


def test_estimate_is_invariant_to_mesh_origin(trained_model_path, image, tmp_path):
    model_file, translation = read_model(trained_model_path), Pose(np.eye(3), (30, -20, 10))
    (part,) = model_file.parts
    translated_part = replace(part, mesh=replace(part.mesh, vertices=translation.apply(part.mesh.vertices)))
    write_model(tmp_path / "far.pose", replace(model_file, parts=[translated_part]))
    (estimate,) = purepose.load(tmp_path / "far.pose").estimate(image, EXAMPLE_CAMERA, [BOX])
    assert compute_relative_add(estimate.cam_from_obj @ translation) < 0.03


def test_estimates_are_deterministic_ranked_and_filtered(estimator, image):
    best, *others = estimator.estimate(
        image, EXAMPLE_CAMERA, [(330, 20, 120, 120), Detection(BOX, "support")], min_score=0
    )
    assert best.box == BOX and all(other.score < best.score - 0.1 for other in others)
    (repeated,) = estimator.estimate(image, EXAMPLE_CAMERA, np.array([BOX]), min_score=best.score)
    assert np.array_equal(repeated.cam_from_obj.matrix, best.cam_from_obj.matrix)
    assert estimator.estimate(image, EXAMPLE_CAMERA, [BOX], min_score=1) == []


def test_estimates_are_finite_for_degenerate_boxes_and_blank_images(estimator, image, rng):
    boxes = [(*rng.uniform(0, 478, 2), *np.exp(rng.uniform(0.1, 8, 2))) for _ in range(8)]
    for input_image in image, np.zeros_like(image):
        for estimate in estimator.estimate(input_image, EXAMPLE_CAMERA, boxes, min_score=0):
            assert np.isfinite(estimate.cam_from_obj.matrix).all() and 0 <= estimate.score <= 1
            assert estimator.overlay(input_image, EXAMPLE_CAMERA, [estimate]).shape == image.shape


def test_load_rejects_duplicate_part_names(trained_model_path):
    with pytest.raises(InputError, match="2 objects are named 'support'"):
        purepose.load([trained_model_path, trained_model_path])


def test_estimator_is_thread_safe(example_directory, trained_model_path, onboarded_model_path):
    image = read_image(example_directory / "photo.png")
    images, boxes = [image, np.roll(image, 40, axis=1)], [[BOX], [BOX._replace(x=BOX.x + 40)]]
    for estimator, detections in (
        (purepose.load(trained_model_path), [None, None]),
        (purepose.load(onboarded_model_path), boxes),
    ):

        def estimate_image(index, estimator=estimator, detections=detections):
            estimates = estimator.estimate(images[index % 2], EXAMPLE_CAMERA, detections[index % 2])
            return [estimate.as_dict() for estimate in estimates]

        with ThreadPoolExecutor(4) as executor:
            results = list(executor.map(estimate_image, range(8)))
        assert results == [estimate_image(0), estimate_image(1)] * 4 and results[0] != results[1]
