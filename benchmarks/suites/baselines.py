"""Time and score purepose against OpenCV's LINE-2D (images) and rapid (videos).

The model is trained on LM-O's eight objects. opencv_python is the interpreter of an environment with
opencv-contrib-python-headless, which conflicts with purepose's OpenCV package.
"""

import itertools
import pickle
import subprocess
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

import purepose
from benchmarks import opencv_worker, videos
from benchmarks.metrics import summarise_times, time_call
from benchmarks.public_data import LMO_DIRECTORY
from benchmarks.report import Report
from purepose.datasets.bop import BopDataset, ImageId
from purepose.datasets.bop_results import BopResult
from purepose.evaluation.bop_score import score_results
from purepose.geometry.mesh import Mesh, sample_fibonacci_sphere
from purepose.geometry.part import compute_upright_roll
from purepose.geometry.pose import Pose, rotation_from_axis_angle, rotation_from_z_axis
from purepose.io.images import read_image
from purepose.parts.mesh_io import parse_bop_id
from purepose.rendering.rasteriser import SurfaceRender

LINE2D_THRESHOLDS = 75, 85
# Class name, search line count, search radius and maximum iterations.
RAPID_SETTINGS = (
    ("Rapid", 100, 15, 5),
    ("OLSTracker", 100, 15, 5),
    ("GOSTracker", 100, 15, 5),
    ("OLSTracker", 200, 20, 10),
)


class OpenCvClient:
    """Calls the functions of `opencv_worker` in another interpreter."""

    def __init__(self, interpreter: Path) -> None:
        command = [str(interpreter), opencv_worker.__file__]
        self._process: Any = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def __call__(self, function: Callable[..., Any], *arguments: Any) -> Any:
        pickle.dump((function.__name__, arguments), self._process.stdin)
        self._process.stdin.flush()
        return pickle.load(self._process.stdout)


def add_line2d_templates(client: OpenCvClient, part_index: int, mesh: Mesh, focal: float) -> dict[int, Any]:
    """Add 1,998 templates: 111 upper-hemisphere views × 3 rolls × 6 distances in LM-O's range."""
    templates, up = {}, np.array([0, 0, 1.0])
    views = [
        rotation_from_z_axis(-direction).T for direction in sample_fibonacci_sphere(222) if direction[2] > 0
    ]
    for view, roll, distance in itertools.product(views, (-0.35, 0, 0.35), np.geomspace(0.62, 1.35, 6)):
        rotation = rotation_from_axis_angle((0, 0, 1), compute_upright_roll(view @ up) + roll) @ view
        half_size = int(0.6 * focal * mesh.diameter / distance) + 8
        camera = purepose.Camera(focal, focal, half_size, half_size, 2 * half_size, 2 * half_size)
        render = SurfaceRender(camera).draw(
            mesh, Pose.from_point_pair(mesh.centre, (0, 0, distance), rotation)
        )
        image = render.render_pure_image()
        image[~render.mask] = 0 if image[render.mask].mean() > 110 else 255  # For silhouette contrast.
        template_id, corner = client(
            opencv_worker.add_template, part_index, image, render.mask * np.uint8(255)
        )
        templates[template_id] = rotation, distance, half_size - np.array(corner)
    return templates


def compare_on_images(report: Report, estimator: purepose.Estimator, client: OpenCvClient) -> None:
    dataset, parts = BopDataset(LMO_DIRECTORY), list(estimator.parts.values())
    camera = dataset.get_camera(dataset.image_ids[0], 640, 480)
    templates = [
        add_line2d_templates(client, index, part.mesh, camera.fx) for index, part in enumerate(parts)
    ]

    def run_estimator(image_id: ImageId, image: np.ndarray) -> tuple[list[BopResult], float]:
        estimates, seconds = time_call(estimator.estimate, image, camera, min_score=0)
        results = [
            BopResult(image_id, parse_bop_id(estimate.name), estimate.score, estimate.cam_from_obj)
            for estimate in estimates
        ]
        return results, seconds

    def run_line2d(threshold: int, image_id: ImageId, image: np.ndarray) -> tuple[list[BopResult], float]:
        (matches, seconds), results = client(opencv_worker.match_templates, image, threshold), []
        for index, (template_id, x, y, similarity) in matches.items():
            rotation, distance, centre_offset = templates[index][template_id]
            ray = camera.rays(centre_offset + np.array([x, y]))
            pose = Pose.from_point_pair(
                parts[index].mesh.centre, ray * distance, rotation_from_z_axis(ray) @ rotation
            )
            results.append(BopResult(image_id, parse_bop_id(parts[index].name), similarity, pose))
        return results, seconds

    methods: dict[str, Callable[..., tuple[list[BopResult], float]]] = {"purepose": run_estimator}
    for threshold in LINE2D_THRESHOLDS:
        methods[f"LINE-2D, threshold {threshold}"] = partial(run_line2d, threshold)
    run_estimator(dataset.image_ids[0], read_image(dataset.get_image_path(dataset.image_ids[0])))  # Warm-up.
    runs_by_method = defaultdict(list)
    for image_id in dataset.image_ids:
        image = read_image(dataset.get_image_path(image_id))
        for name, method in methods.items():
            runs_by_method[name].append(method(image_id, image))
    for name, runs in runs_by_method.items():
        results, seconds = zip(*runs, strict=True)
        scores = score_results(dataset, list(itertools.chain(*results)), []).overall
        report.record(f"images, {name}", ar2=scores["ar2"], add=scores["add"], **summarise_times(seconds))


def compare_on_videos(report: Report, estimator: purepose.Estimator, client: OpenCvClient) -> None:
    """rapid has no detector, so it gets the ground-truth pose at the first frame and at each re-entry."""
    runs_by_method = defaultdict(list)
    for seed, part in enumerate(estimator.parts.values()):
        video = videos.render_moving_video(part, seed)
        is_visible, proxy = video.visible_fractions >= 0.5, part.mesh.proxy
        estimates, seconds = videos.track_video(estimator, video)
        outputs = {"purepose": (videos.get_poses(estimates), seconds)}
        is_reentry = is_visible & ~np.roll(is_visible, 1)
        initial_poses = [
            pose.matrix if index == 0 or is_reentry[index] else None for index, pose in enumerate(video.poses)
        ]
        for settings in RAPID_SETTINGS:
            scene = proxy.vertices, proxy.faces, videos.CAMERA.matrix, video.frames, initial_poses
            poses, seconds = client(opencv_worker.track_frames, *settings, *scene)
            outputs[f"rapid {settings}"] = [pose and Pose(*pose) for pose in poses], np.array(seconds)
        for name, (poses, seconds) in outputs.items():
            is_precise = videos.compute_precise_mask(video, poses)
            runs_by_method[name].append((is_precise[is_visible], seconds[is_visible]))
    for name, runs in runs_by_method.items():
        is_precise, seconds = map(np.concatenate, zip(*runs, strict=True))
        times = summarise_times(seconds)
        report.record(
            f"videos, {name}", frame_count=len(is_precise), precise_fraction=is_precise.mean(), **times
        )


def run_suite(
    report: Report, model_path: Path, opencv_python: Path, inputs: Literal["all", "images", "videos"] = "all"
) -> None:
    estimator, client = purepose.load(model_path), OpenCvClient(opencv_python)
    if inputs != "videos":
        compare_on_images(report, estimator, client)
    if inputs != "images":
        compare_on_videos(report, estimator, client)
