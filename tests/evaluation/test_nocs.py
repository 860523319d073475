import json
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from conftest import run_cli, sample_pose
from PIL import Image

from purepose import Pose
from purepose.datasets.nocs import NocsDataset, NocsFrameId, NocsResult, read_results, write_results
from purepose.datasets.safe_pickle import read_pickle
from purepose.errors import InputError
from purepose.evaluation.nocs_errors import (
    Cuboid,
    compute_exact_iou,
    compute_published_iou,
    compute_rotation_error,
    compute_translation_error,
)
from purepose.evaluation.nocs_score import score_results
from purepose.geometry.pose import rotation_from_axis_angle

X, Y = (1, 0, 0), (0, 1, 0)
FRAME, IMAGE_PATH = NocsFrameId(1, 0), Path("elsewhere/real_test/scene_1/0000_color.png")
SIZE = np.array([0.1, 0.2, 0.2])
POSES = [Pose(rotation_from_axis_angle(X, 2.6), (x, 0, 1)) for x in (-0.4, 0, 0.4)]
CUBE = Cuboid(Pose(np.eye(3), (0, -0.2, 1)), np.full(3, 0.1))


def make_rotation(axis, degrees):
    return Pose.from_rotation(rotation_from_axis_angle(axis, np.radians(degrees)))


def make_translation(*metres):
    return Pose(np.eye(3), metres)


def transform_cuboid(box, transform):
    return Cuboid(box.cam_from_obj @ transform, box.size)


def make_exact_results(ground_truths):
    return [
        NocsResult(ground_truth.category, 1.0, ground_truth.cam_from_obj, ground_truth.size, ground_truth.box)
        for ground_truth in ground_truths
    ]


@pytest.fixture
def nocs_dataset(tmp_path):
    """One frame with two cameras and a mug whose handle is occluded. Its annotations also list a background
    object and a can that is not visible."""
    scene, models, ground_truth_directory = (
        tmp_path / name for name in ("real_test/scene_1", "obj_models", "gts/real_test")
    )
    for directory in scene, models / "real_test", ground_truth_directory:
        directory.mkdir(parents=True)
    mask = np.full((480, 640, 3), 255, np.uint8)
    for instance in 1, 2, 4, 5:
        mask[10:30, 100 * instance : 100 * instance + 50] = instance, 0, 0
    for name in "mask", "color":
        Image.fromarray(mask).save(scene / f"0000_{name}.png")
    Image.new("RGB", (640, 480), (232, 3, 0)).save(scene / "0000_depth.png")
    (scene / "0000_meta.txt").write_text("5 6 thing\n1 3 thing\n2 0 other\n3 4 thing\n4 3 thing\n")
    (models / "real_test/thing.txt").write_text("1\n2\n2\n")
    matrices = np.array([pose.matrix * (0.3, 0.3, 0.3, 1) for pose in POSES])
    content = {"gt_RTs": matrices, "handle_visibility": np.array([1, 1, 0])}
    (ground_truth_directory / "results_real_test_scene_1_0000.pkl").write_bytes(
        pickle.dumps(content, protocol=3)
    )
    return NocsDataset(tmp_path)


def test_nocs_errors_ignore_axial_rotation_only_for_symmetric_categories(rng):
    ground_truth = sample_pose(rng)
    rotated_about_axis, tilted = (
        ground_truth @ make_rotation(Y, 70),
        ground_truth @ make_rotation(X, 20) @ make_rotation(Y, 70),
    )
    for category, handle_is_visible in ("bottle", True), ("bowl", True), ("can", True), ("mug", False):
        assert compute_rotation_error(
            category, rotated_about_axis, ground_truth, handle_is_visible
        ) == pytest.approx(0, abs=1e-5)
        assert compute_rotation_error(category, tilted, ground_truth, handle_is_visible) == pytest.approx(20)
        assert compute_rotation_error(
            category, ground_truth @ make_rotation(X, 180), ground_truth, handle_is_visible
        ) == pytest.approx(180)
    for category, handle_is_visible in ("camera", False), ("laptop", True), ("mug", True):
        assert compute_rotation_error(
            category, rotated_about_axis, ground_truth, handle_is_visible
        ) == pytest.approx(70)
    assert compute_translation_error(
        rotated_about_axis @ make_translation(0.03, 0, 0.04), ground_truth
    ) == pytest.approx(0.05)
    box = Cuboid(ground_truth, SIZE)
    for iou in compute_exact_iou, compute_published_iou:
        assert iou("mug", transform_cuboid(box, make_rotation(Y, 234)), box, False) == pytest.approx(1)
        assert iou("mug", transform_cuboid(box, make_rotation(Y, 234)), box, True) < 0.95


def test_exact_iou_matches_analytic_values(rng):
    for cube in CUBE, Cuboid(sample_pose(rng), CUBE.size):
        for transform, expected in [
            (Pose.identity(), 1),
            (make_translation(0.05, 0, 0), 1 / 3),
            (make_rotation(Y, 45), 0.5**0.5),
            (make_translation(0.1, 0, 0), 0),
            (make_translation(0.1, 0.1, 0), 0),
            (make_translation(0, 0.12, 0), 0),
        ]:
            assert compute_exact_iou("camera", transform_cuboid(cube, transform), cube) == pytest.approx(
                expected, abs=1e-6
            )
        assert compute_exact_iou("camera", Cuboid(cube.cam_from_obj, cube.size / 2), cube) == pytest.approx(
            1 / 8
        )


def test_published_iou_reproduces_upstream_bug():
    assert compute_published_iou(
        "camera", transform_cuboid(CUBE, make_translation(0.05, 0, 0)), CUBE
    ) == pytest.approx(1)
    assert compute_published_iou(
        "camera", transform_cuboid(CUBE, make_translation(0, 0, 0.05)), CUBE
    ) == pytest.approx(0.72, abs=0.005)
    assert compute_published_iou(
        "camera", transform_cuboid(CUBE, make_translation(0.5, 0, 0)), CUBE
    ) == pytest.approx(1)


def test_exact_iou_agrees_with_monte_carlo(rng):
    for _ in range(4):
        first, second = (Cuboid(sample_pose(rng, max_offset=0.05), rng.uniform(0.05, 0.3, 3)) for _ in "ab")
        points = first.cam_from_obj.apply(rng.uniform(-0.5, 0.5, (50_000, 3)) * first.size)
        inside = (np.abs(second.cam_from_obj.inverse().apply(points)) < second.size / 2).all(axis=1)
        intersection_volume = inside.mean() * first.size.prod()
        iou = compute_exact_iou("laptop", first, second)
        assert iou == pytest.approx(
            intersection_volume / (first.size.prod() + second.size.prod() - intersection_volume), abs=0.007
        )
        assert iou == pytest.approx(compute_exact_iou("laptop", second, first), abs=1e-6)


@pytest.mark.parametrize("protocol", [3, 4, 5])
def test_read_pickle_round_trips_arrays(tmp_path, protocol):
    arrays = [np.arange(6.0).reshape(2, 3).T, np.arange(3).astype(">i4"), np.eye(2, dtype=bool), np.empty(0)]
    (path := tmp_path / "a.pkl").write_bytes(pickle.dumps({"a": arrays, "b": (np.int32(7), "c")}, protocol))
    content = read_pickle(path, "test")
    assert content["b"] == (7, "c")
    for actual, expected in zip(content["a"], arrays, strict=True):
        assert type(actual) is np.ndarray and np.array_equal(actual, expected)


def test_read_pickle_rejects_code_execution(tmp_path):
    class ExecPayload:
        def __reduce__(self):
            return exec, (f"open({str(tmp_path / 'ran')!r}, 'w').close()",)

    path = tmp_path / "a.pkl"
    for content, expected_message in (
        ({"gt_RTs": ExecPayload()}, "builtins.exec"),
        (np.array([None]), "only numbers"),
    ):
        path.write_bytes(pickle.dumps(content))
        with pytest.raises(InputError, match=f"a.pkl: .*{expected_message}"):
            read_pickle(path, "test")
    assert not (tmp_path / "ran").exists()


def test_nocs_dataset_assigns_poses_to_visible_instances(nocs_dataset):
    ground_truths = nocs_dataset.read_ground_truth(FRAME)
    assert nocs_dataset.frames == [FRAME] and (nocs_dataset.read_depth(FRAME) == 1).all()
    assert [
        (ground_truth.category, ground_truth.handle_is_visible, ground_truth.box)
        for ground_truth in ground_truths
    ] == [
        ("camera", True, (100, 10, 50, 20)),
        ("camera", True, (400, 10, 50, 20)),
        ("mug", False, (500, 10, 50, 20)),
    ]
    for ground_truth, pose in zip(ground_truths, POSES, strict=True):
        assert np.allclose(ground_truth.cam_from_obj.matrix, pose.matrix) and np.allclose(
            ground_truth.size, SIZE
        )


def test_nocs_dataset_reports_corrupt_file(nocs_dataset):
    (nocs_dataset.root / "real_test/scene_1/0000_meta.txt").write_text("1 3 thing\n")
    with pytest.raises(InputError, match=r"0000\.pkl: it has 3 poses, but .* shows 1"):
        nocs_dataset.read_ground_truth(FRAME)
    with pytest.raises(InputError, match="name the directory that holds real_test"):
        NocsDataset(nocs_dataset.root / "real_test")


def test_nocs_scoring_applies_error_thresholds(nocs_dataset):
    first, second, mug = make_exact_results(nocs_dataset.read_ground_truth(FRAME))
    results = [
        replace(
            first, score=0.9, cam_from_obj=POSES[0] @ make_rotation(X, 7.5) @ make_translation(0.031, 0, 0)
        ),
        replace(second, score=0.8),
        replace(mug, cam_from_obj=POSES[2] @ make_rotation(Y, 90)),
    ]
    scores = score_results(nocs_dataset, {IMAGE_PATH: results})
    camera = scores.exact["camera"]
    assert list(camera.table.values()) == [100, 25, 25, 25, 25, 25, 100, 100]
    assert list(camera.curves["rotation"][7:9]) == list(camera.curves["translation"][6:8]) == [25, 100]
    assert list(scores.exact) == ["camera", "mug", "mean"] and scores.exact["mean"].table["5deg_2cm"] == 62.5
    errors = scores.instances[0].errors
    assert (errors.degrees, errors.centimetres) == pytest.approx((7.5, 3.1))


def test_nocs_scoring_matches_each_instance_once(nocs_dataset):
    first, second, _ = make_exact_results(nocs_dataset.read_ground_truth(FRAME))
    scores = score_results(nocs_dataset, {IMAGE_PATH: [replace(second, score=0.1), first, first]})
    assert list(scores.exact["camera"].table.values()) == pytest.approx([100 * (1 + 2 / 3) / 2] * 8)


def test_only_published_pose_scores_ignore_false_negatives(nocs_dataset):
    results = make_exact_results(nocs_dataset.read_ground_truth(FRAME))
    scores = score_results(
        nocs_dataset, {IMAGE_PATH: results[:1], Path("real_train/scene_1/0000_color.png"): results}
    )
    exact, published = scores.exact["camera"].table, scores.published["camera"].table
    assert (exact["5deg_5cm"], published["5deg_5cm"], published["iou_50"]) == (50, 100, 50)
    assert [instance.errors is None for instance in scores.instances] == [False, True, True]
    assert "3 estimates are of images that are not in real_test" in scores.notes[-1]
    assert set(score_results(nocs_dataset, {}).published["mean"].table.values()) == {0}
    with pytest.raises(InputError, match=r"the first is of photo\.png"):
        score_results(nocs_dataset, {Path("photo.png"): results})


@pytest.mark.parametrize(
    ("change", "expected_message"),
    [
        ({"name": "cup"}, "'cup' is not a category"),
        ({"size": [0.1, 0, 0.1]}, "three lengths above zero"),
        ({"score": float("nan")}, "finite"),
        ({"score": None}, "unreadable"),
        ({"cam_from_obj": np.diag([0.2, 0.2, 0.2, 1]).tolist()}, "not rigid"),
        ({"cam_from_obj": make_translation(0, 0, 900).matrix.tolist()}, "in metres"),
        ({"cam_from_obj": POSES[0].matrix.T.tolist()}, "0, 0, 0, 1"),
    ],
)
def test_read_results_reports_invalid_line(tmp_path, change, expected_message):
    write_results(path := tmp_path / "results.jsonl", {IMAGE_PATH: [NocsResult("mug", 1, POSES[0], SIZE)]})
    row = json.loads(line := path.read_text())
    row["objects"][0] |= change
    path.write_text(line + json.dumps(row))
    with pytest.raises(InputError, match=f"results.jsonl: line 2.*{expected_message}"):
        read_results(path)


def test_nocs_score_command_writes_scores_and_plots(nocs_dataset, tmp_path):
    write_results(
        path := tmp_path / "results.jsonl",
        {IMAGE_PATH: make_exact_results(nocs_dataset.read_ground_truth(FRAME))[1:]},
    )
    result = run_cli("nocs", "score", nocs_dataset.root, path, "--json", "-o", tmp_path / "plots")
    scores = json.loads(result.stdout)
    assert (scores["5deg_5cm"], scores["published"]["5deg_5cm"]) == (75, 100)
    assert scores["categories"]["camera"]["iou_75"] == 50 and len(scores["instances"]) == 3
    assert sorted(plot.stem for plot in tmp_path.glob("plots/*.png")) == ["iou", "rotation", "translation"]


@pytest.mark.parametrize("split", ["real_test", "real_train"])
def test_real275_ground_truth_encloses_depth_and_scores_100(data_directory, split):
    dataset = NocsDataset(data_directory / "real275", split)
    ground_truths, depth, camera = dataset.read_ground_truth(FRAME), dataset.read_depth(FRAME), dataset.camera
    points = camera.rays(camera.make_pixel_grid()) * depth[..., None]
    assert len(ground_truths) == 5
    for ground_truth in ground_truths:
        surface = ground_truth.cam_from_obj.inverse().apply(points[ground_truth.mask & (depth > 0)])
        assert (np.abs(surface) < ground_truth.size / 2 + 0.02).all(axis=1).mean() > 0.85
    scores = score_results(dataset, {dataset.get_image_path(FRAME): make_exact_results(ground_truths)})
    assert {*scores.exact["mean"].table.values(), *scores.published["mean"].table.values()} == {100}


def test_estimate_of_unknown_scale_is_false_negative(nocs_dataset):
    first, *others = make_exact_results(nocs_dataset.read_ground_truth(FRAME))
    scores = score_results(nocs_dataset, {IMAGE_PATH: [replace(first, scale_is_known=False), *others]})
    assert scores.exact["mean"].table == score_results(nocs_dataset, {IMAGE_PATH: others}).exact["mean"].table
    assert scores.instances[0].errors is None and "no known scale" in scores.notes[-1]
