"""Count LM-O's targets by failure mode, from a BOP results file.

image_path receives a row of examples for each mode, with the ground truth in green and the estimate in red.
"""

from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmarks.metrics import compute_relative_mssd
from benchmarks.public_data import LMO_DIRECTORY
from benchmarks.report import Report
from purepose.datasets.bop import BopDataset, BopGroundTruth, ImageId
from purepose.datasets.bop_results import read_results
from purepose.evaluation.pose_errors import decompose_pose_error
from purepose.evaluation.synthetic import PRECISE_MSSD
from purepose.geometry.crop import Crop
from purepose.geometry.part import Part
from purepose.geometry.pose import Pose
from purepose.io.images import read_image, write_png
from purepose.rendering.drawing import GREEN, draw_label, draw_outline, make_image_grid

EXAMPLES_PER_MODE = 8


def classify_failure(part: Part, instance: BopGroundTruth, pose: Pose | None) -> str:
    """Return the first failure mode that applies, or "precise"."""
    diameter = part.mesh.diameter
    if compute_relative_mssd(part, pose, instance.cam_from_obj) < PRECISE_MSSD:
        return "precise"
    degrees, lateral, depth = (
        decompose_pose_error(pose, instance.cam_from_obj, part) if pose else (0, np.inf, 0)
    )
    if instance.visible_fraction < 0.4:
        return "under 40% visible"
    if lateral > 0.5 * diameter:
        return "missed"
    if degrees > 25:
        return "wrong view"
    return (
        "depth error" if depth > max(lateral, np.radians(degrees) * diameter / 2) else "rotation or lateral"
    )


def draw_example(
    dataset: BopDataset, image_id: ImageId, instance: BopGroundTruth, pose: Pose | None, mode: str
) -> np.ndarray:
    mesh = dataset.get_part(instance.object_id).mesh
    crop = Crop.from_points(instance.cam_from_obj.apply(mesh.hull_vertices), 160, 1.3)
    image = crop.warp_image(
        read_image(dataset.get_image_path(image_id)), dataset.get_camera(image_id, 640, 480)
    )
    for cam_from_obj, colour in (instance.cam_from_obj, GREEN), (pose, (255, 40, 40)):
        if cam_from_obj:
            draw_outline(image, crop.camera, mesh, crop.crop_from_cam @ cam_from_obj, colour)
    draw_label(image, mode, (2, 2))
    return image


def run_suite(report: Report, results_path: Path, image_path: Path | None = None) -> None:
    dataset, cases_by_mode = BopDataset(LMO_DIRECTORY), defaultdict(list)
    results = sorted(read_results(results_path), key=lambda result: result.score)
    best_poses = {(result.image_id, result.object_id): result.cam_from_obj for result in results}
    for image_id, targets in dataset.get_targets().items():
        for instance in dataset.read_ground_truth(image_id):
            if instance.object_id in targets:
                pose = best_poses.get((image_id, instance.object_id))
                mode = classify_failure(dataset.get_part(instance.object_id), instance, pose)
                cases_by_mode[mode].append((image_id, instance, pose))
    for mode, cases in sorted(cases_by_mode.items(), key=lambda item: -len(item[1])):
        report.record(mode, target_count=len(cases))
    if image_path:
        tiles = [
            draw_example(dataset, *cases[index * len(cases) // EXAMPLES_PER_MODE], mode)
            for mode, cases in cases_by_mode.items()
            if mode != "precise"
            for index in range(EXAMPLES_PER_MODE)
        ]
        write_png(image_path, make_image_grid(tiles, EXAMPLES_PER_MODE))
