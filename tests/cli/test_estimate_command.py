"""`purepose estimate` and `purepose bop` with a trained model."""

import csv
import io
import json
import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest
import trimesh
from conftest import run_cli, sample_pose
from example_scene import BOX, MASK, MESH, compute_relative_add
from PIL import Image
from scipy.spatial.transform import Rotation

from purepose import Pose
from purepose.datasets.bop_results import read_results
from purepose.geometry.pose import compute_geodesic_angle, rotation_from_axis_angle
from purepose.geometry.symmetry import Symmetries
from purepose.io.images import read_image
from purepose.methods.registry import read_model
from purepose.model_file import write_model
from purepose.synthesis.examples import EXAMPLE_CAMERA, EXAMPLE_POSE


def run_estimate(trained_model_path, *arguments):
    return run_cli(
        "estimate",
        "--object",
        trained_model_path,
        "--camera",
        trained_model_path.with_name("camera.json"),
        *arguments,
    )


def parse_single_pose(result):
    (estimate,) = json.loads(result.stdout)["objects"]
    return Pose.from_matrix(estimate["cam_from_obj"])


def test_estimate_command_writes_pose_overlay_and_panel(example_directory, trained_model_path, tmp_path):
    image = read_image(example_directory / "photo.png")
    result = run_estimate(
        trained_model_path, example_directory / "photo.png", "--box", BOX, "--json", "--strip", "-o", tmp_path
    )
    record = json.loads(result.stdout)
    (estimate,) = record["objects"]
    assert compute_relative_add(Pose.from_matrix(estimate["cam_from_obj"])) < 0.03
    assert (estimate["name"], estimate["box"]) == ("support", list(BOX)) and 0.5 < estimate["score"] <= 1
    assert json.loads((tmp_path / "photo.pose.json").read_text()) == record
    overlay_mask = (read_image(tmp_path / "photo.overlay.png") != image).any(axis=2)
    outline = MASK & ~cv2.erode(MASK.astype(np.uint8), None).astype(bool)
    assert overlay_mask[outline].mean() > 0.7 and overlay_mask.mean() < 0.1
    assert read_image(tmp_path / "photo.strip.png").shape == (256, 768, 3)


def test_estimate_command_accepts_mask_instead_of_box(example_directory, trained_model_path, tmp_path):
    Image.fromarray(MASK).save(tmp_path / "mask.png")
    result = run_estimate(
        trained_model_path, example_directory / "photo.png", "--mask", tmp_path / "mask.png", "--json"
    )
    assert (
        compute_relative_add(Pose.from_matrix(json.loads(result.stdout)["objects"][0]["cam_from_obj"])) < 0.03
    )


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["photo.png", "--box", "500,10,50,50"], "covers no pixel of the 480×480 image"),
        (["photo.png", "--box", "1,2,3"], "four numbers"),
        (["photo.png", "--box", "1,2,-3,4"], "above zero"),
        (["photo.png", "--box", BOX, "--name", "nut"], "no object is named 'nut'"),
        (["photo.png", "--name", "nut"], "no object is named 'nut'"),
        (["photo.png", "--depth", "depth.png"], "give --depth-scale"),
        (["gone.png", "--box", BOX], "gone.png: no such image"),
        (["support.pose.run/samples.png", "--box", BOX], "calibrated at 480×480"),
    ],
)
def test_estimate_command_reports_invalid_input_in_one_line(
    example_directory, trained_model_path, tmp_path, arguments, expected_message
):
    result = run_estimate(
        trained_model_path, example_directory / arguments[0], *arguments[1:], "-o", tmp_path / "out"
    )
    assert (result.returncode, result.stdout, len(result.stderr.splitlines())) == (2, "", 1)
    assert expected_message in result.stderr and not any(tmp_path.iterdir())


def test_estimate_command_continues_after_corrupt_image(example_directory, trained_model_path, tmp_path):
    (tmp_path / "photo.png").write_bytes((example_directory / "photo.png").read_bytes()[:999])
    result = run_estimate(
        trained_model_path,
        tmp_path / "photo.png",
        example_directory / "photo.png",
        "--box",
        BOX,
        "-o",
        tmp_path / "out",
    )
    assert result.returncode == 2
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [
        "2-photo.overlay.png",
        "2-photo.pose.json",
    ]


def test_estimate_command_writes_base_frame_csv_and_scene_for_directory(
    example_directory, trained_model_path, tmp_path
):
    (directory := tmp_path / "=Prüfung 写真").mkdir()
    shutil.copy(example_directory / "photo.png", directory / "b 1.PNG")
    (directory / "a.jpg").write_text("not a photo")
    (directory / "notes.txt").touch()
    base_from_cam = sample_pose(np.random.default_rng(0))
    np.savetxt(tmp_path / "base.txt", base_from_cam.matrix, "%.5f")
    options = (
        "--object",
        trained_model_path,
        "--camera",
        example_directory / "camera.json",
        "--box",
        BOX,
        "--base-from-cam",
        "base.txt",
    )
    for _ in range(2):  # The second run skips the overlays of the first.
        result = run_cli(
            "estimate", directory.name, *options, "--csv", "--glb", "-o", directory, cwd=tmp_path
        )
        (row,) = csv.DictReader(io.StringIO(result.stdout))
    assert result.returncode == 2 and "a.jpg" in result.stderr and row["image"].startswith("'=Prüfung")
    rotation = Rotation.from_quat([float(row[f"base_q{axis}"]) for axis in "xyzw"]).as_matrix()
    assert (
        compute_relative_add(
            base_from_cam.inverse() @ Pose(rotation, [float(row[f"base_{axis}"]) for axis in "xyz"])
        )
        < 0.03
    )

    (estimate,) = json.loads((directory / "b 1.pose.json").read_text())["objects"]
    assert np.allclose(estimate["base_from_obj"], base_from_cam.matrix @ estimate["cam_from_obj"], atol=1e-4)
    scene = trimesh.load_scene(directory / "b 1.scene.glb")
    assert np.allclose(scene.graph.get("support 1", "cam")[0], estimate["cam_from_obj"], atol=1e-6)
    assert scene.has_camera and scene.bounds[1, 2] < 1e-6  # The scene is in front of the glTF camera.


def test_estimate_command_rejects_base_pose_in_millimetres(example_directory, trained_model_path, tmp_path):
    np.savetxt(tmp_path / "base.txt", Pose(np.eye(3), (400, 0, 900)).matrix)
    assert (
        "in metres"
        in run_estimate(
            trained_model_path, example_directory / "photo.png", "--base-from-cam", tmp_path / "base.txt"
        ).stderr
    )


def test_estimate_command_handles_large_exif_rotated_jpeg(example_directory, trained_model_path, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    large_image = cv2.resize(
        read_image(example_directory / "photo.png"), (3456, 3456), interpolation=cv2.INTER_CUBIC
    )
    Image.fromarray(np.rot90(large_image)).save(path := tmp_path / "a.jpg", exif=exif, quality=90)
    assert "3456×3456, but the camera was calibrated at 480×480" in (
        stderr := run_estimate(trained_model_path, path).stderr
    )
    assert "--rescale-camera" in stderr
    actual_pose = parse_single_pose(run_estimate(trained_model_path, path, "--rescale-camera", "--json"))
    expected_pose = parse_single_pose(
        run_estimate(trained_model_path, example_directory / "photo.png", "--json")
    )
    assert compute_geodesic_angle(actual_pose.rotation, expected_pose.rotation) < np.radians(1)
    assert (
        np.linalg.norm(actual_pose.translation - expected_pose.translation)
        < 0.01 * expected_pose.translation[2]
    )


def test_approximate_camera_is_flagged_and_increases_uncertainty(example_directory, trained_model_path):
    degrees = np.degrees(2 * np.arctan(240 / 700))
    options = (
        "estimate",
        example_directory / "photo.png",
        "--object",
        trained_model_path,
        "--box",
        BOX,
        "--json",
    )
    approximate, calibrated = (
        json.loads(run_cli(*options, *camera_options).stdout)["objects"][0]
        for camera_options in (["--fov", degrees], ["--camera", example_directory / "camera.json"])
    )
    assert np.allclose(approximate["tvec"], calibrated["tvec"], atol=1e-4)
    assert approximate["camera_is_guessed"] and not calibrated["camera_is_guessed"]
    assert approximate["uncertainty"]["depth"] > 1.5 * calibrated["uncertainty"]["depth"]
    assert "EXIF gives no focal length" in run_cli(*options).stderr


def test_near_option_selects_nearest_symmetric_pose(example_directory, trained_model_path, tmp_path):
    model_file, half_rotation = (
        read_model(trained_model_path),
        Pose.from_rotation(rotation_from_axis_angle((0, 0, 1), np.pi)),
    )
    write_model(
        path := tmp_path / "a.pose",
        replace(model_file, parts=[replace(model_file.parts[0], symmetries=Symmetries((half_rotation,)))]),
    )
    shutil.copy(example_directory / "camera.json", tmp_path)
    for expected_pose in EXAMPLE_POSE, EXAMPLE_POSE @ half_rotation:
        (tmp_path / "near.json").write_text(json.dumps(expected_pose.matrix.tolist()))
        result = run_estimate(
            path, example_directory / "photo.png", "--box", BOX, "--near", tmp_path / "near.json", "--json"
        )
        assert compute_relative_add(parse_single_pose(result), expected_pose) < 0.03


def test_bop_predict_writes_results_that_bop_score_accepts(example_directory, trained_model_path, tmp_path):
    scene = tmp_path / "test/000001"
    for directory in scene / "rgb", tmp_path / "models":
        directory.mkdir(parents=True)
    model_file = read_model(trained_model_path)
    write_model(
        tmp_path / "a.pose", replace(model_file, parts=[replace(model_file.parts[0], name="obj_000004")])
    )
    shutil.copy(example_directory / "photo.png", scene / "rgb/000007.png")
    trimesh.load(example_directory / "support.stl").export(tmp_path / "models/obj_000004.ply")
    ground_truth = {"obj_id": 4, "cam_R_m2c": EXAMPLE_POSE.rotation.tolist(), "cam_t_m2c": [-15, 20, 360]}
    detection = {"scene_id": 1, "image_id": 7, "category_id": 4, "bbox": BOX, "time": 100}
    for path, content in {
        tmp_path / "models/models_info.json": {"4": {"diameter": 1000 * MESH.diameter}},
        tmp_path / "test_targets_bop19.json": [{"scene_id": 1, "im_id": 7, "obj_id": 4, "inst_count": 1}],
        tmp_path / "boxes.json": [detection | {"score": score / 10} for score in range(1, 6)],
        scene / "scene_camera.json": {"7": {"cam_K": EXAMPLE_CAMERA.matrix.tolist()}},
    }.items():
        path.write_text(json.dumps(content))

    for name, options in ("a.csv", ["--detections", "boxes.json"]), ("b.csv", []):
        result = run_cli("bop", "predict", ".", "--object", "a.pose", *options, "-o", name, cwd=tmp_path)
        assert result.returncode == 0, result.stderr
    (from_boxes,), (from_detector, *_) = read_results(tmp_path / "a.csv"), read_results(tmp_path / "b.csv")
    assert (
        from_boxes.seconds > 100
        and 0.4 < from_boxes.score <= 0.5
        and compute_relative_add(from_detector.cam_from_obj) < 0.03
    )
    (scene / "scene_gt.json").write_text(
        json.dumps({"7": [ground_truth]})
    )  # Only now: predicting must not need it.
    scores = json.loads(run_cli("bop", "score", tmp_path, tmp_path / "a.csv", "--json").stdout)
    assert scores["add"] == 100 and scores["ar2"] >= 90
