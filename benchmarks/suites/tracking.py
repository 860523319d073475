"""Tracking accuracy and speed on rendered videos, and jitter in a static scene."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

import purepose
from benchmarks import videos
from benchmarks.metrics import summarise_times
from benchmarks.report import Report
from purepose.geometry.mesh import Mesh
from purepose.geometry.pose import Pose, compute_geodesic_angle


def count_recovery_frames(video: videos.Video, is_precise: np.ndarray) -> int:
    """Count the frames from the part's last re-entry (at least 50% visible) to the next precise pose."""
    reentry_index = np.flatnonzero(video.visible_fractions < 0.5)[-1] + 1
    return int(np.argmax(np.append(is_precise[reentry_index:], True)))


def compute_jitter(mesh: Mesh, poses: Sequence[Pose]) -> np.ndarray:
    """Return the RMS change between consecutive poses: degrees, lateral mm and depth mm."""
    degrees = np.degrees(
        [compute_geodesic_angle(first.rotation, second.rotation) for first, second in pairwise(poses)]
    )
    steps = 1000 * np.diff([pose.apply(mesh.centre) for pose in poses], axis=0)
    return np.sqrt([np.mean(degrees**2), (steps[:, :2] ** 2).sum(axis=1).mean(), np.mean(steps[:, 2] ** 2)])


def run_suite(report: Report, model_path: Path, videos_per_part: int = 1) -> None:
    estimator, rows = purepose.load(model_path), []
    jitters: list[np.ndarray] = []
    for seed, part in enumerate(list(estimator.parts.values()) * videos_per_part, 20):
        video = videos.render_moving_video(part, seed)
        estimates, seconds = videos.track_video(estimator, video)
        is_precise = videos.compute_precise_mask(video, videos.get_poses(estimates))
        is_visible, hidden_indices = (
            video.visible_fractions >= 0.5,
            np.flatnonzero(video.visible_fractions == 0),
        )
        report.record(
            f"{part.name}, seed {seed}",
            precise_fraction=is_precise[is_visible].mean(),
            recovery_frame_count=count_recovery_frames(video, is_precise),
            track_id_count=len({estimate.id for estimate in estimates if estimate}),
            out_of_view_pose_count=sum(estimates[index] is not None for index in hidden_indices),
        )
        rows.append((is_precise[is_visible], seconds[is_visible]))
        if len(jitters) < len(estimator.parts):
            estimates, _ = videos.track_video(estimator, videos.render_static_video(part, seed))
            poses = [estimate.cam_from_obj for estimate in estimates if estimate]
            jitters.append(compute_jitter(part.mesh, poses[5:]) if len(poses) > 10 else np.full(3, np.inf))
    is_precise, seconds = map(np.concatenate, zip(*rows, strict=True))
    times = summarise_times(seconds)
    report.record(
        "at least 50% visible", frame_count=len(is_precise), precise_fraction=is_precise.mean(), **times
    )
    degrees, lateral_mm, depth_mm = np.median(jitters, axis=0)
    report.record("static scene, median jitter", degrees=degrees, lateral_mm=lateral_mm, depth_mm=depth_mm)
