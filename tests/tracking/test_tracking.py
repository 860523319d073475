import json
import threading
from dataclasses import replace
from itertools import pairwise

import cv2
import numpy as np
import pytest
from conftest import run_cli, sample_pose
from example_scene import MESH, compute_relative_add
from PIL import Image

import purepose
from benchmarks.fixtures.meshes import make_keyed_shaft
from benchmarks.fixtures.videos import AnimatedMesh, render_video
from purepose import InputError, Pose
from purepose.geometry.pose import compute_geodesic_angle, rotation_from_axis_angle
from purepose.geometry.symmetry import Symmetries, SymmetryAxis
from purepose.io.video_writer import open_video_writer
from purepose.io.videos import iterate_latest_frames, open_video_source
from purepose.methods.registry import read_model
from purepose.model_file import write_model
from purepose.synthesis.backgrounds import Backgrounds
from purepose.synthesis.examples import EXAMPLE_CAMERA, EXAMPLE_POSE

BACKGROUND = Backgrounds(104, generated_count=1).sample_patch(np.random.default_rng(3), 480)
Z_AXIS = SymmetryAxis(np.array([0.0, 0, 1]), np.zeros(3))


def make_trajectory(xs, y):
    return [
        Pose(EXAMPLE_POSE.rotation @ Z_AXIS.get_rotation(0.03 * i).rotation, (x, y, 0.55))
        for i, x in enumerate(xs)
    ]


# One instance stays in view. The other exits for six frames and re-enters at another position.
VISIBLE_TRAJECTORY = make_trajectory(np.linspace(-0.06, 0.06, 30), -0.08)
EXITING_TRAJECTORY = make_trajectory(
    [*np.linspace(0.05, 0, 12), *[0.5] * 6, *np.linspace(-0.08, -0.03, 12)], 0.08
)


@pytest.fixture(scope="module")
def frames():
    animated_meshes = [AnimatedMesh(MESH, VISIBLE_TRAJECTORY), AnimatedMesh(MESH, EXITING_TRAJECTORY)]
    return [frame for frame, _ in render_video(1, EXAMPLE_CAMERA, BACKGROUND, animated_meshes)]


def run_track(source, trained_model_path, *arguments):
    return run_cli(
        "track",
        source,
        "--object",
        trained_model_path,
        "--camera",
        trained_model_path.with_name("camera.json"),
        *arguments,
    )


def test_tracker_keeps_ids_and_recovers_lost_track(trained_model_path, frames):
    tracker, ids = purepose.Tracker(purepose.load(trained_model_path), EXAMPLE_CAMERA), set()
    for index, frame in enumerate(frames):
        upper, *lower = sorted(
            tracker.update(frame), key=lambda estimate: estimate.cam_from_obj.translation[1]
        )
        assert compute_relative_add(upper.cam_from_obj, VISIBLE_TRAJECTORY[index]) < 0.05
        if 12 <= index < 18:
            assert not lower and tracker.lost == [(1 - upper.id, "support")]
        elif not 18 <= index < 21:
            assert (
                compute_relative_add(lower[0].cam_from_obj, EXITING_TRAJECTORY[index]) < 0.05
                and not tracker.lost
            )
            ids.add((upper.id, lower[0].id))
    assert ids in ({(0, 1)}, {(1, 0)})


def test_tracker_keeps_rotation_of_static_axially_symmetric_part(onboarded_model_path, tmp_path, monkeypatch):
    model_file = read_model(onboarded_model_path)
    shaft = replace(model_file.parts[1], symmetries=Symmetries(axes=(Z_AXIS,)), near_symmetries=Symmetries())
    method = replace(
        model_file.method,
        codebooks=model_file.method.codebooks[1:],
        appearances=model_file.method.appearances[1:],
    )
    write_model(tmp_path / "a.pose", replace(model_file, parts=[shaft], method=method))
    monkeypatch.setattr(
        "purepose.tracking.tracker.VERIFICATION_INTERVAL", 2
    )  # Each check may return another angle.
    tracker = purepose.Tracker(purepose.load(tmp_path / "a.pose"), EXAMPLE_CAMERA)
    animated_mesh = AnimatedMesh(
        make_keyed_shaft(), [Pose(rotation_from_axis_angle((0, 1, 0), -2.1), (0, 0, 0.3))] * 10
    )
    poses = [
        tracker.update(frame)[0].cam_from_obj
        for frame, _ in render_video(1, EXAMPLE_CAMERA, BACKGROUND, [animated_mesh])
    ]
    assert max(compute_geodesic_angle(a.rotation, b.rotation) for a, b in pairwise(poses)) < np.radians(2)


def test_nearest_equivalent_pose_inverts_any_symmetry(rng):
    flip = Pose.from_rotation(rotation_from_axis_angle((1, 0, 0), np.pi), about=(0, 0, 0.01))
    symmetries, pose = Symmetries((flip,), (Z_AXIS,)), sample_pose(rng)
    transform = Pose.from_matrix(rng.choice(symmetries.as_matrices()))
    assert np.allclose(
        symmetries.find_nearest_equivalent(pose @ transform, pose.rotation).matrix, pose.matrix
    )


def test_track_command_writes_jsonl_and_overlay_video(trained_model_path, frames, tmp_path):
    with open_video_writer(tmp_path / "clip.mp4", 20, 480, 480) as write_frame:
        for frame in frames:
            write_frame(frame)
    result = run_track(tmp_path / "clip.mp4", trained_model_path, "--json", "-o", tmp_path / "out")
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert [line["time"] for line in lines] == pytest.approx(np.arange(30) / 20)
    assert [len(lines[i]["objects"]) for i in (5, 15, 29)] == [2, 1, 2] and len(lines[15]["lost"]) == 1
    assert (
        compute_relative_add(
            Pose.from_matrix(lines[15]["objects"][0]["cam_from_obj"]), VISIBLE_TRAJECTORY[15]
        )
        < 0.05
    )
    assert (tmp_path / "out/clip.track.jsonl").read_text() == result.stdout
    overlay = list(open_video_source(str(tmp_path / "out/clip.overlay.mp4")).frames)
    assert len(overlay) == 30 and (cv2.absdiff(overlay[9].image, frames[9]) > 80).mean() > 0.002


def test_track_command_sorts_frames_naturally_and_keeps_results_before_error(
    trained_model_path, frames, tmp_path
):
    (directory := tmp_path / "shots").mkdir()
    for index in 8, 9, 10:
        Image.fromarray(frames[index]).save(directory / f"f{index}.png")
    (directory / "f11.png").write_text("not a picture")
    result = run_track(directory, trained_model_path, "-o", tmp_path)
    lines = [json.loads(line) for line in (tmp_path / "shots.track.jsonl").read_text().splitlines()]
    assert [line["image"] for line in lines] == [str(directory / f"f{index}.png") for index in (8, 9, 10)]
    assert result.returncode == 2 and "f11.png" in result.stderr and result.stdout.count("support #0") == 3


@pytest.mark.parametrize(
    ("name", "expected_message"), [("gone.mp4", "no such video"), ("camera.json", "not a readable video")]
)
def test_track_command_reports_invalid_source_in_one_line(
    example_directory, trained_model_path, tmp_path, name, expected_message
):
    result = run_track(example_directory / name, trained_model_path, "-o", tmp_path / "out")
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1)
    assert expected_message in result.stderr and not any(tmp_path.iterdir())


def test_truncated_avi_error_reports_duration(tmp_path):
    with open_video_writer(path := tmp_path / "clip.avi", 10, 64, 64) as write_frame:
        for frame in np.random.default_rng(0).integers(256, size=(60, 64, 64, 3), dtype=np.uint8):
            write_frame(frame)
    assert len(list(open_video_source(str(path)).frames)) == 60
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    frames_read = []
    with pytest.raises(purepose.InputError, match=r"truncated, at .* of its 6.0 s"):
        frames_read.extend(open_video_source(str(path)).frames)
    assert 15 < len(frames_read) < 35


def test_live_capture_drops_stale_frames():
    class StubCapture:
        count, is_released = 0, False
        allowed, waiting = threading.Semaphore(1), threading.Event()

        def read(self):
            if self.count == 6:
                self.waiting.set()
            self.allowed.acquire()
            self.count += 1
            return self.count < 7, np.full((2, 2, 3), self.count, np.uint8)

        def release(self):
            self.is_released = True

    capture = StubCapture()
    frames = iterate_latest_frames(capture, "camera 0")
    assert next(frames).image.max() == 1
    capture.allowed.release(5)
    capture.waiting.wait()
    assert next(frames).image.max() == 6
    capture.allowed.release()
    with pytest.raises(InputError, match="stopped sending"):
        next(frames)
    assert capture.is_released


def test_track_command_accepts_fov_instead_of_camera(trained_model_path, frames, tmp_path):
    Image.fromarray(frames[0]).save(tmp_path / "0.png")
    degrees = np.degrees(2 * np.arctan(EXAMPLE_CAMERA.width / 2 / EXAMPLE_CAMERA.fx))
    result = run_cli("track", tmp_path, "--object", trained_model_path, "--fov", degrees, "--json")
    objects = json.loads(result.stdout)["objects"]
    assert all(estimate["camera_is_guessed"] for estimate in objects)
    assert (
        min(
            compute_relative_add(purepose.Pose.from_matrix(estimate["cam_from_obj"]), VISIBLE_TRAJECTORY[0])
            for estimate in objects
        )
        < 0.05
    )
