"""Errors of onboarded parts on real T-LESS and YCB-V images, from ground-truth boxes.

It writes an overlay of each image to output_directory.
"""

from pathlib import Path

import numpy as np

import purepose
from benchmarks.metrics import compute_relative_mssd
from benchmarks.public_data import DATA_DIRECTORY
from benchmarks.report import Report
from purepose.datasets.bop import BopDataset
from purepose.evaluation.synthetic import CORRECT_MSSD, PRECISE_MSSD
from purepose.io.images import read_image, write_png


def evaluate_dataset(report: Report, name: str, mesh_directory: Path, output_directory: Path) -> None:
    dataset, errors = BopDataset(DATA_DIRECTORY / name), []
    for image_id in dataset.image_ids:
        image, instances, estimates = (
            read_image(dataset.get_image_path(image_id)),
            dataset.read_ground_truth(image_id),
            [],
        )
        camera = dataset.get_camera(image_id, *image.shape[1::-1])
        mesh_paths = {mesh_directory / f"obj_{instance.object_id:06d}.ply" for instance in instances}
        estimator = purepose.load(sorted(mesh_paths), unit="mm", quiet=True)
        for instance in instances:
            part = dataset.get_part(
                instance.object_id
            )  # Has the dataset's symmetries, not the detected ones.
            box = purepose.Box.from_points(camera.project(instance.cam_from_obj.apply(part.mesh.vertices)))
            (estimate,) = estimator.estimate(image, camera, [purepose.Detection(box, part.name)], min_score=0)
            estimates.append(estimate)
            errors.append(error := compute_relative_mssd(part, estimate.cam_from_obj, instance.cam_from_obj))
            report.record(
                f"{name} {image_id.scene}/{image_id.image}, object {instance.object_id}",
                mssd_mm=1000 * error * part.mesh.diameter,
                mssd_diameters=error,
                score=estimate.score,
            )
        overlay_path = output_directory / f"{name}-{image_id.scene}-{image_id.image}.png"
        write_png(overlay_path, estimator.overlay(image, camera, estimates))
    correct_count, precise_count = (
        np.sum(np.less(errors, threshold)) for threshold in (CORRECT_MSSD, PRECISE_MSSD)
    )
    report.record(name, instance_count=len(errors), correct_count=correct_count, precise_count=precise_count)


def run_suite(report: Report, output_directory: Path) -> None:
    for name, subdirectory in ("tless", "models_cad"), ("ycbv", "models"):
        evaluate_dataset(report, name, DATA_DIRECTORY / name / subdirectory, output_directory)
