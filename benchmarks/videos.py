"""Rendered videos over COCO images, and tracking accuracy on them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

import purepose
from benchmarks.fixtures.videos import AnimatedMesh, render_video
from benchmarks.metrics import compute_relative_mssd, time_call
from benchmarks.public_data import COCO_DIRECTORY
from purepose.evaluation.synthetic import PRECISE_MSSD
from purepose.geometry.mesh import Mesh
from purepose.geometry.part import Part
from purepose.geometry.pose import Pose, rotation_from_axis_angle, sample_rotation
from purepose.io.images import read_image
from purepose.synthesis.distractors import get_distractors

CAMERA = purepose.Camera(572, 572, 319.5, 239.5, 640, 480)
FRAME_COUNT, MAX_PIXELS_PER_FRAME, MAX_DEGREES_PER_FRAME = 160, 10, 5


class Video(NamedTuple):
    part: Part
    frames: list[np.ndarray]
    visible_fractions: np.ndarray
    poses: list[Pose]


def render_moving_video(part: Part, seed: int) -> Video:
    """The part rotates and translates, passes behind an occluder, exits at the right and re-enters."""
    rng, mesh, t = np.random.default_rng(seed), part.mesh, np.arange(FRAME_COUNT)
    diameter_pixels = rng.uniform(90, 170)
    x = np.interp(t, [0, 30, 60, 70, 105, 115, 150, 160], [420, 170, 330, 400, 740, 740, 410, 380])
    y = 240 + 70 * np.sin(t / 22 + rng.uniform(0, 6))
    pixels = np.column_stack([x, y])
    assert np.linalg.norm(np.diff(pixels, axis=0), axis=1).max() < MAX_PIXELS_PER_FRAME + 0.25
    distances = CAMERA.fx * mesh.diameter / diameter_pixels * (1 + 0.15 * np.sin(t / 25 + rng.uniform(0, 6)))
    angular_velocities = np.sin(t[:, None] / rng.uniform(12, 30, 3) + rng.uniform(0, 6, 3))
    angular_velocities *= np.radians(MAX_DEGREES_PER_FRAME) / np.linalg.norm(angular_velocities, axis=1).max()
    rotation, poses = sample_rotation(rng), []
    for centre, rvec in zip(CAMERA.rays(pixels) * distances[:, None], angular_velocities, strict=True):
        poses.append(Pose.from_point_pair(mesh.centre, centre, rotation))
        rotation = rotation_from_axis_angle(rvec, float(np.linalg.norm(rvec))) @ rotation

    occluder, depth = get_distractors()[seed], distances.min() - mesh.diameter
    scale = 0.9 * diameter_pixels * depth / CAMERA.fx / occluder.diameter
    occluder = Mesh(occluder.vertices * scale, occluder.faces)
    trajectory = pixels[45] + (0.2 * diameter_pixels, 0) + (t[:, None] - 45) * (3, 7)
    occluder_poses = [
        Pose.from_point_pair(occluder.centre, depth * ray, np.eye(3)) for ray in CAMERA.rays(trajectory)
    ]
    return _render_video(part, seed, [AnimatedMesh(mesh, poses), AnimatedMesh(occluder, occluder_poses)])


def render_static_video(part: Part, seed: int, frame_count: int = 60) -> Video:
    position = (0, 0, CAMERA.fx * part.mesh.diameter / 130)
    pose = Pose.from_point_pair(part.mesh.centre, position, sample_rotation(np.random.default_rng(seed)))
    return _render_video(part, seed, [AnimatedMesh(part.mesh, [pose] * frame_count)])


def _render_video(part: Part, seed: int, animated_meshes: Sequence[AnimatedMesh]) -> Video:
    paths = sorted(COCO_DIRECTORY.glob("*.jpg"))
    background = read_image(paths[seed * 7 % len(paths)])
    frames, visible_fractions = zip(*render_video(seed, CAMERA, background, animated_meshes), strict=True)
    return Video(part, list(frames), np.array(visible_fractions), list(animated_meshes[0].poses))


def track_video(
    estimator: purepose.Estimator, video: Video
) -> tuple[list[purepose.Tracked | None], np.ndarray]:
    """Return, for each frame, the highest-scoring estimate of `video.part` and the time in seconds."""
    tracker, best_estimates, frame_seconds = purepose.Tracker(estimator, CAMERA), [], []
    for frame in video.frames:
        estimates, seconds = time_call(tracker.update, frame)
        frame_seconds.append(seconds)
        part_estimates = [estimate for estimate in estimates if estimate.name == video.part.name]
        best_estimates.append(max(part_estimates, key=lambda estimate: estimate.score, default=None))
    return best_estimates, np.array(frame_seconds)


def get_poses(estimates: Sequence[purepose.Tracked | None]) -> list[Pose | None]:
    return [estimate.cam_from_obj if estimate else None for estimate in estimates]


def compute_precise_mask(video: Video, poses: Sequence[Pose | None]) -> np.ndarray:
    pairs = zip(poses, video.poses, strict=True)
    return np.array([compute_relative_mssd(video.part, *pair) < PRECISE_MSSD for pair in pairs])
