"""Training-free onboarding and estimation, through the CLI and the Python API."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from conftest import run_cli, sample_pose
from example_scene import BOX, MASK, MESH, compute_relative_add
from scipy.spatial.transform import Rotation

import purepose
from purepose import Box, Detection, InputError, Pose
from purepose.evaluation.synthetic import CORRECT_MSSD, PRECISE_MSSD, compute_recall, evaluate_sample
from purepose.features.dinov2 import DINOV2
from purepose.features.viewpoints import sample_template_rotations
from purepose.geometry.part import Part
from purepose.geometry.pose import rotation_from_axis_angle
from purepose.geometry.symmetry import Symmetries, SymmetryAxis
from purepose.io.images import read_image
from purepose.methods.registry import read_model
from purepose.model_file import write_model
from purepose.rendering.rasteriser import SurfaceRender
from purepose.synthesis.backgrounds import Backgrounds
from purepose.synthesis.examples import EXAMPLE_CAMERA, EXAMPLE_POSE
from purepose.synthesis.samples import CropGenerator

Z_AXIS = SymmetryAxis(np.array([0.0, 0, 1]), np.zeros(3))


@pytest.fixture(scope="module")
def estimator(onboarded_model_path):
    return purepose.load(onboarded_model_path)


def test_estimate_command_onboards_mesh_and_detects_part(example_directory, first_estimate_result):
    (estimate,) = json.loads(first_estimate_result.stdout)["objects"]
    assert compute_relative_add(Pose.from_matrix(estimate["cam_from_obj"])) < 0.03 and estimate["score"] > 0.5
    assert "Onboarding 1 of 1" in first_estimate_result.stderr
    assert read_image(example_directory / "out/photo.strip.png").shape == (256, 768, 3)


def test_cache_is_keyed_by_content_and_avoids_pytorch_import(
    example_directory, first_estimate_result, tmp_path
):
    shutil.copy(example_directory / "support.stl", tmp_path / "renamed.stl")
    program = (
        "import sys, purepose; camera = purepose.Camera.from_file('camera.json');"
        "(found,) = purepose.load(sys.argv[1], unit='mm').estimate('photo.png', camera);"
        "print(found.name, found.score, 'torch' in sys.modules)"
    )
    command_line = [sys.executable, "-c", program, tmp_path / "renamed.stl"]
    result = subprocess.run(command_line, cwd=example_directory, capture_output=True, text=True, check=True)
    assert (
        result.stdout == f"renamed {json.loads(first_estimate_result.stdout)['objects'][0]['score']} False\n"
    )
    assert "Onboarding" not in result.stderr


@pytest.mark.parametrize(
    "settings", [{"unit": "cm"}, {"unit": "mm", "up": "z"}, {"unit": "mm", "symmetry": "none"}]
)
def test_cache_is_keyed_by_settings(example_directory, first_estimate_result, monkeypatch, settings):
    def raise_not_implemented(*arguments):
        raise NotImplementedError

    monkeypatch.setattr("purepose.methods.templates.onboarding.make_codebook", raise_not_implemented)
    purepose.load(example_directory / "support.stl", unit="mm", quiet=True)
    with pytest.raises(NotImplementedError):
        purepose.load(example_directory / "support.stl", quiet=True, **settings)


def test_onboarded_file_and_mesh_give_identical_estimates(
    example_directory, onboarded_model_path, first_estimate_result
):
    options = "--object", onboarded_model_path, "--camera", "camera.json", "--name", "support", "--json"
    assert (
        run_cli("estimate", "photo.png", *options, cwd=example_directory).stdout
        == first_estimate_result.stdout
    )


def test_onboard_requires_overwrite_to_replace_model(example_directory, onboarded_model_path, tmp_path):
    (tmp_path / "a.pose").write_text("original")
    with pytest.raises(InputError, match="give overwrite=True"):
        purepose.onboard(example_directory / "support.stl", tmp_path / "a.pose", unit="mm")
    assert (tmp_path / "a.pose").read_text() == "original"
    purepose.onboard(
        example_directory / "support.stl", tmp_path / "a.pose", unit="mm", overwrite=True, quiet=True
    )
    assert [part.name for part in read_model(tmp_path / "a.pose").parts] == ["support"]


def test_estimate_exceeds_minimum_recall_on_cluttered_renders(estimator):
    generator = CropGenerator([estimator.parts["support"]], Backgrounds(7, generated_count=8))
    samples = [evaluate_sample(estimator, generator, index) for index in range(40)]
    assert compute_recall(samples, CORRECT_MSSD) > 0.7 and compute_recall(samples, PRECISE_MSSD) > 0.6


def compute_keyway_error(estimator, angle, **options):
    """Return the relative ADD of the shaft's estimate, with its keyway visible and rotated by `angle`."""
    shaft = estimator.parts["shaft"].mesh
    rotation = (
        rotation_from_axis_angle((0, 0, 1), 3 * angle)
        @ rotation_from_axis_angle((0, 1, 0), 2.2)
        @ rotation_from_axis_angle((0, 0, 1), angle)
    )
    ground_truth = Pose(rotation, (0, 0, 0.25))
    render = SurfaceRender(EXAMPLE_CAMERA).draw(shaft, ground_truth)
    (estimate,) = estimator.estimate(
        render.render_pure_image(), EXAMPLE_CAMERA, [Box.from_mask(render.mask)], **options
    )
    return compute_relative_add(estimate.cam_from_obj, ground_truth, shaft)


@pytest.mark.parametrize("angle", [-0.3, 0.2, 0.6])
def test_visible_keyway_resolves_axial_rotation(estimator, angle):
    assert compute_keyway_error(estimator, angle) < 0.03


def test_visible_keyway_resolves_axial_rotation_in_most_views(estimator):
    errors = [compute_keyway_error(estimator, angle, min_score=0) for angle in np.linspace(-0.9, 0.9, 19)]
    assert np.mean(np.array(errors) < 0.05) > 0.75  # 0.05 diameters is a rotation of 18°.


def render_overlapping_instances(angular_rate):
    """Return the image, poses and detections of two instances that share a box but have separate masks.

    `angular_rate` is an instance's rotation in radians per metre of offset. Instance 0 occludes instance 1.
    """
    poses = [
        Pose(
            EXAMPLE_POSE.rotation @ rotation_from_axis_angle((0, 0, 1), x * angular_rate), (x, x, 0.5 + 4 * x)
        )
        for x in (-0.015, 0.015)
    ]
    render = SurfaceRender(EXAMPLE_CAMERA).draw(MESH, poses[0]).draw(MESH, poses[1])
    box = Box.from_mask(render.mask)
    return (
        render.render_pure_image(),
        poses,
        [Detection(box, "support", render.instance_ids == index) for index in (0, 1)],
    )


@pytest.mark.parametrize("angular_rate", [52, 60, 66])
def test_mask_selects_instance_in_shared_box(estimator, angular_rate):
    image, poses, detections = render_overlapping_instances(angular_rate)
    for index, detection in enumerate(detections):
        (estimate,) = estimator.estimate(image, EXAMPLE_CAMERA, [detection], min_score=0)
        errors = [compute_relative_add(estimate.cam_from_obj, pose) for pose in poses]
        assert errors[index] < 0.6 * errors[1 - index]


@pytest.mark.parametrize(
    "index",
    [
        0,
        pytest.param(
            1,
            marks=pytest.mark.xfail(
                strict=True,
                raises=AssertionError,
                reason="the occluded instance has an ADD of 0.33 diameters and a score of 0.23",
            ),
        ),
    ],
    ids=["unoccluded", "occluded"],
)
def test_mask_gives_precise_pose_in_shared_box(estimator, index):
    image, poses, detections = render_overlapping_instances(60)
    estimates = estimator.estimate(image, EXAMPLE_CAMERA, [detections[index]])
    assert len(estimates) == 1 and compute_relative_add(estimates[0].cam_from_obj, poses[index]) < 0.05


@pytest.mark.parametrize("stage", ["direct", "pnp"])
def test_refinement_improves_on_earlier_stages(example_directory, onboarded_model_path, estimator, stage):
    arguments = example_directory / "photo.png", EXAMPLE_CAMERA, [BOX]
    (coarse,), (refined,) = (
        purepose.load(onboarded_model_path, stage=stage).estimate(*arguments),
        estimator.estimate(*arguments),
    )
    assert compute_relative_add(refined.cam_from_obj) < compute_relative_add(coarse.cam_from_obj) < 0.7


def test_estimates_are_finite_for_degenerate_boxes_and_blank_images(example_directory, estimator, rng):
    image = read_image(example_directory / "photo.png")
    boxes = [(*rng.uniform(0, 478, 2), *np.exp(rng.uniform(0.1, 8, 2))) for _ in range(4)]
    single_pixel_mask = np.zeros_like(MASK)
    single_pixel_mask[*BOX.centre[::-1].astype(int)] = True
    for input_image in image, np.zeros_like(image):
        assert not estimator.estimate(input_image, EXAMPLE_CAMERA, [Detection(BOX, mask=np.zeros_like(MASK))])
        for estimate in estimator.estimate(
            input_image, EXAMPLE_CAMERA, [*boxes, Detection(BOX, mask=single_pixel_mask)], min_score=0
        ):
            assert np.isfinite(estimate.cam_from_obj.matrix).all() and 0 <= estimate.score <= 1


def test_load_rejects_unknown_encoder(onboarded_model_path, tmp_path):
    model_file = read_model(onboarded_model_path)
    method = replace(model_file.method, encoder=replace(DINOV2, name="another"))
    write_model(tmp_path / "a.pose", replace(model_file, method=method))
    with pytest.raises(InputError, match="an encoder that this purepose lacks"):
        purepose.load(tmp_path / "a.pose")


def test_codebook_rejects_out_of_range_offsets(onboarded_model_path):
    codebook = read_model(onboarded_model_path).method.codebooks[0]
    with pytest.raises(InputError, match="corrupt"):
        replace(codebook, starts=codebook.starts + 1)


def test_version_1_onboarded_file_estimates_pose(example_directory):
    """The fixture is frozen: never write it again. It has few templates, to limit its size."""
    estimator = purepose.load(Path(__file__).parents[2] / "data/version1-onboarded.pose")
    (estimate,) = estimator.estimate(example_directory / "photo.png", EXAMPLE_CAMERA, [BOX])
    assert compute_relative_add(estimate.cam_from_obj) < 0.03


@pytest.mark.parametrize(
    ("symmetries", "max_count"),
    [
        (Symmetries(), 1800),
        (Symmetries((Z_AXIS.get_rotation(np.pi),)), 1700),
        (Symmetries(axes=(Z_AXIS,)), 400),
    ],
)
def test_template_rotations_cover_so3_modulo_symmetry(symmetries, max_count):
    rotations = sample_template_rotations(Part("part", MESH, symmetries))
    angular_distances = [
        symmetries.compute_angles(rotation, rotations).min()
        for rotation in Rotation.random(300, rng=0).as_matrix()
    ]
    assert (
        len(rotations) <= max_count
        and np.degrees(max(angular_distances)) < 20
        and np.degrees(np.mean(angular_distances)) < 11
    )


def test_up_axis_concentrates_templates_on_upright_poses(rng):
    upright_templates, all_templates = (
        sample_template_rotations(Part("part", MESH, up=up)) for up in (Z_AXIS.direction, None)
    )
    upright = [
        rotation_from_axis_angle((1, 0, 0), rng.uniform(1.6, 3))
        @ Z_AXIS.get_rotation(rng.uniform(0, 7)).rotation
        for _ in range(99)
    ]
    tilted = [sample_pose(rng).rotation for _ in range(99)]
    assert len(upright_templates) < len(all_templates) / 2
    assert (
        np.degrees(
            max(Symmetries().compute_angles(rotation, upright_templates).min() for rotation in upright)
        )
        < 20
    )
    assert (
        np.degrees(max(Symmetries().compute_angles(rotation, upright_templates).min() for rotation in tilted))
        < 35
    )
