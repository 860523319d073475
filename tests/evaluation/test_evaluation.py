import json
import subprocess
import sys
from functools import cache

import numpy as np
import pytest
import trimesh
from conftest import CAMERA, run_cli
from PIL import Image

from purepose import Pose
from purepose.datasets.bop import BopDataset, ImageId
from purepose.datasets.bop_results import BopResult, write_results
from purepose.evaluation import pose_errors
from purepose.evaluation.bop_score import score_results
from purepose.evaluation.matching import compute_average_precision, match_greedily
from purepose.geometry.mesh import Mesh
from purepose.geometry.pose import rotation_from_axis_angle
from purepose.rendering.rasteriser import SurfaceRender

IMAGE = ImageId(1, 0)
ROD_POSES = [Pose(rotation_from_axis_angle((1, 0, 0), 1.0), (x, 0, 0.6)) for x in (-0.15, 0, 0.15)]


@pytest.fixture
def rod_dataset(tmp_path):
    """A dataset of one image with three cylindrical rods. The last is annotated as 5% visible."""
    rod, scene = trimesh.creation.cylinder(15, 80, sections=90), tmp_path / "test/000001"
    render = SurfaceRender(CAMERA)
    for pose in ROD_POSES:
        render.draw(Mesh(rod.vertices / 1000, rod.faces), pose)
    for directory in tmp_path / "models", scene / "rgb", scene / "depth":
        directory.mkdir(parents=True)
    rod.export(tmp_path / "models/obj_000001.ply")
    Image.fromarray(render.render_pure_image()).save(scene / "rgb/000000.jpg")
    Image.fromarray((np.where(render.mask, render.depth, 1) * 1e4).astype(np.uint16)).save(
        scene / "depth/000000.png"
    )
    axis = {"axis": [0, 0, 1], "offset": [0, 0, 0]}
    ground_truths = [
        {
            "obj_id": 1,
            "cam_R_m2c": pose.rotation.ravel().tolist(),
            "cam_t_m2c": (1000 * pose.translation).tolist(),
        }
        for pose in ROD_POSES
    ]
    for path, content in {
        tmp_path / "models/models_info.json": {"1": {"diameter": 85.44, "symmetries_continuous": [axis]}},
        scene / "scene_camera.json": {"0": {"cam_K": CAMERA.matrix.ravel().tolist(), "depth_scale": 0.1}},
        scene / "scene_gt.json": {"0": ground_truths},
        scene / "scene_gt_info.json": {
            "0": [{"visib_fract": f, "bbox_visib": [0, 0, 9, 9]} for f in (1, 0.9, 0.05)]
        },
    }.items():
        path.write_text(json.dumps(content))
    return BopDataset(tmp_path)


def score_poses(dataset, poses):
    return score_results(
        dataset, [BopResult(IMAGE, 1, 1 / (1 + i), pose) for i, pose in enumerate(poses)]
    ).overall


def test_bop_scores_are_invariant_to_axial_symmetry(rod_dataset):
    scores = score_poses(
        rod_dataset,
        [pose @ Pose.from_rotation(rotation_from_axis_angle((0, 0, 1), 2)) for pose in ROD_POSES[1::-1]],
    )
    assert scores["targets"] == 2 and scores["projection"] == 0 and scores["add_auc"] > 99
    assert {scores[name] for name in ("add", "mssd", "mspd", "vsd", "ar", "ar2", "vsd_20mm", "ap")} == {100}


def test_bop_scoring_matches_each_instance_once(rod_dataset):
    scores = score_poses(rod_dataset, [ROD_POSES[0], ROD_POSES[0], ROD_POSES[1]])
    assert scores["ar"] == scores["add"] == scores["projection"] == 50
    assert scores["ap"] == pytest.approx(100 * (51 + 50 * 2 / 3) / 101)


def test_bop_scoring_ignores_occluded_instance(rod_dataset):
    scores = score_poses(rod_dataset, ROD_POSES[::-1])
    assert (scores["ar"], scores["vsd_20mm"], scores["ap"]) == (50, 0, 100)


def test_recall_averages_over_thresholds(rod_dataset):
    depth_offset = Pose(np.eye(3), (0, 0, 0.22 * 0.08544))
    assert score_poses(rod_dataset, [depth_offset @ pose for pose in ROD_POSES[:2]])["mssd"] == pytest.approx(
        60
    )
    assert set(score_poses(rod_dataset, []).values()) == {2, 0}


def test_vsd_visibility_modes_differ_on_missing_depth(rod_dataset):
    scene = pose_errors.DepthScene(np.zeros((480, 640)), CAMERA)
    distances, tolerance = (
        scene.render_distances(rod_dataset.get_part(1).mesh, ROD_POSES[0]),
        np.array([0.02]),
    )
    assert (
        scene.compute_vsd(distances, distances, tolerance, True),
        scene.compute_vsd(distances, distances, tolerance, False),
    ) == (0, 1)


def test_matching_is_greedy_and_strict():
    assert match_greedily(
        np.array([[2, 1, 0], [9, 0, 0], [3, 0, 0]]), 3, np.array([True, True, False])
    ).tolist() == [
        1,
        -1,
        -1,
    ]
    assert compute_average_precision(np.array([0.1, 0.9]), np.array([1, 0]), 1) == 0.5


def test_pose_errors_match_bop_toolkit(data_directory):
    load_dataset = cache(lambda name: BopDataset(data_directory / name))
    for case in json.loads((data_directory / "pose_errors.json").read_text()):
        dataset, image = load_dataset(case["dataset"]), ImageId(case["scene_id"], case["im_id"])
        part, camera = dataset.get_part(case["obj_id"]), dataset.get_camera(image, 640, 480)
        poses = [Pose(case[f"R{suffix}"], np.divide(case[f"t{suffix}"], 1000)) for suffix in ("", "_gt")]
        arguments, symmetries = (*poses, part.mesh.vertices), part.symmetries.as_matrices()
        actual = {
            "add": 1000 * pose_errors.compute_add(*arguments),
            "adi": 1000 * pose_errors.compute_add_s(*arguments),
            "proj": pose_errors.compute_projection_error(*arguments, camera),
            "mssd": 1000 * pose_errors.compute_mssd(*arguments, symmetries),
            "mspd": pose_errors.compute_mspd(*arguments, symmetries, camera),
        }
        assert actual == pytest.approx({name: case[name] for name in actual}, abs=1e-3)
        if "vsd" in case:
            scene = pose_errors.DepthScene(dataset.read_depth(image), camera)
            tolerances = 0.05 * np.arange(1, 11) * dataset.get_diameter(case["obj_id"])
            vsd = scene.compute_vsd(
                *(scene.render_distances(part.mesh, pose) for pose in poses), tolerances, True
            )
            assert vsd == pytest.approx(case["vsd"], abs=0.02)


def test_bop_score_command_matches_reference_script(data_directory):
    arguments, reference_script = (
        [data_directory / "lmo", data_directory / "lmo/megapose_lmo-test.csv", "--json"],
        data_directory / "../tools/score_bop.py",
    )
    if not reference_script.exists():
        pytest.skip("no independent scorer beside the data")
    expected = json.loads(subprocess.check_output([sys.executable, reference_script, *arguments]))["all"]
    result = run_cli("bop", "score", *arguments)
    actual = json.loads(result.stdout)
    assert {name: actual[name] for name in expected} == pytest.approx(expected, abs=0.01)
    assert "vsd" not in actual and "no depth" in result.stderr


def test_scoring_rules_are_reported_and_selectable(rod_dataset, tmp_path):
    half_rotation = Pose.from_rotation(rotation_from_axis_angle((0, 0, 1), np.pi))
    write_results(
        path := tmp_path / "a.csv", [BopResult(IMAGE, 1, 1, pose @ half_rotation) for pose in ROD_POSES[:2]]
    )
    (tmp_path / "ycbv").symlink_to(tmp_path)
    for dataset, options, expected_rules, expected_add in (
        (tmp_path, (), "bop", 100),
        (tmp_path, ("--rules", "ycbv"), "ycbv", 0),
        (tmp_path / "ycbv", (), "ycbv", 0),
        (tmp_path / "ycbv", ("--rules", "bop"), "bop", 100),
    ):
        result = run_cli("bop", "score", dataset, path, "--json", *options)
        scores = json.loads(result.stdout)
        assert (scores["rules"], scores["add"]) == (expected_rules, expected_add)
        assert f"--rules {expected_rules}" in result.stderr


def test_requested_object_without_targets_is_reported(rod_dataset):
    assert score_results(rod_dataset, [], [1, 7]).notes == ["Objects with no targets are left out: 7."]
