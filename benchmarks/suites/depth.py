"""Errors without and with depth, on three real frames and on renders with sensor noise.

The parts are onboarded, and estimated from the box of their ground-truth pose.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np

import purepose
from benchmarks.metrics import compute_relative_mssd
from benchmarks.public_data import DATA_DIRECTORY, load_coco_backgrounds
from benchmarks.report import Report
from purepose.datasets.bop import BopDataset
from purepose.evaluation.pose_errors import decompose_pose_error
from purepose.evaluation.synthetic import PRECISE_MSSD
from purepose.geometry.box import Box
from purepose.io.images import read_image
from purepose.synthesis.scenes import SceneGenerator
from purepose.synthesis.sensor import simulate_depth_sensor

RENDER_COUNT = 160
LMO_OBJECT_IDS = 1, 5, 6, 8, 9, 10, 11, 12


@cache
def load_estimator(dataset_name: str, object_id: int) -> purepose.Estimator:
    mesh_path = DATA_DIRECTORY / dataset_name / f"models/obj_{object_id:06d}.ply"
    return purepose.load(mesh_path, unit="mm", quiet=True)


def compute_errors(
    estimator: purepose.Estimator,
    image: np.ndarray,
    camera: purepose.Camera,
    depth: np.ndarray,
    true_pose: purepose.Pose,
) -> np.ndarray:
    """Rows: RGB and RGB-D. Columns: MSSD in diameters, degrees, lateral mm and depth mm."""
    (part,) = estimator.parts.values()
    box, rows = Box.from_points(camera.project(true_pose.apply(part.mesh.hull_vertices))), []
    for input_depth in None, depth:
        (estimate,) = estimator.estimate(image, camera, [box], input_depth, min_score=0)
        components = np.multiply(
            decompose_pose_error(estimate.cam_from_obj, true_pose, part), (1, 1000, 1000)
        )
        rows.append((compute_relative_mssd(part, estimate.cam_from_obj, true_pose), *components))
    return np.array(rows)


def record_errors(report: Report, label: str, errors: list[np.ndarray]) -> None:
    for modality, table in zip(("RGB", "RGB-D"), np.swapaxes(errors, 0, 1), strict=True):
        relative_mssd, degrees, lateral_mm, depth_mm = np.median(table, axis=0)
        report.record(
            f"{label}, {modality}",
            instance_count=len(table),
            precise_count=np.sum(table[:, 0] < PRECISE_MSSD),
            median_mssd_diameters=relative_mssd,
            median_degrees=degrees,
            median_lateral_mm=lateral_mm,
            median_depth_mm=depth_mm,
        )


def evaluate_renders() -> Iterator[np.ndarray]:
    backgrounds = load_coco_backgrounds()
    for index in range(RENDER_COUNT):
        rng, estimator = np.random.default_rng([12, index]), load_estimator("lmo", LMO_OBJECT_IDS[index % 8])
        scene = SceneGenerator(list(estimator.parts.values()), backgrounds, 256).generate_scene(
            rng, (70, 180)
        )
        if targets := [instance for instance in scene.instances if instance.visible_fraction > 0.5]:
            depth = simulate_depth_sensor(rng, scene.depth)
            yield compute_errors(estimator, scene.image, scene.camera, depth, targets[0].cam_from_obj)


def run_suite(report: Report) -> None:
    for name in "lmo", "ycbv":
        dataset = BopDataset(DATA_DIRECTORY / name)
        for image_id in filter(dataset.has_depth, dataset.image_ids):
            image = read_image(dataset.get_image_path(image_id))
            camera, depth = dataset.get_camera(image_id, *image.shape[1::-1]), dataset.read_depth(image_id)
            errors = [
                compute_errors(
                    load_estimator(name, instance.object_id), image, camera, depth, instance.cam_from_obj
                )
                for instance in dataset.read_ground_truth(image_id)
            ]
            record_errors(report, f"{name} {image_id.scene}/{image_id.image}", errors)
    record_errors(report, "renders", list(evaluate_renders()))
