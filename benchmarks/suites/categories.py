"""Errors with no mesh, on renders of unseen ShapeNet instances and on REAL275.

Without model_path, it evaluates the bundled network.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

import purepose
from benchmarks.metrics import time_call
from benchmarks.public_data import DATA_DIRECTORY, load_coco_backgrounds
from benchmarks.report import Report
from purepose.datasets.nocs import SPLITS, NocsDataset
from purepose.evaluation.nocs_errors import compute_rotation_error, compute_translation_error
from purepose.geometry.categories import compute_rotation_errors, is_axially_symmetric
from purepose.geometry.pose import rotation_from_axis_angle
from purepose.methods.disp6d.training.shape_dataset import read_shapes
from purepose.synthesis.samples import CropGenerator, CropSettings, Sample
from purepose.synthesis.views import View


def render_sample(generator: CropGenerator, index: int) -> tuple[Sample, bool]:
    """Return a sample that is at least 90% visible, and whether a mug's handle would be visible in it.

    The view has any azimuth, 10° to 70° of elevation, and at most 20° of roll.
    """
    rng, part_index = np.random.default_rng([12, index]), index % len(generator.parts)
    azimuth, elevation, roll = np.radians(rng.uniform((0, 10, -20), (360, 70, 20)))
    rotation = rotation_from_axis_angle((0, 0, 1), roll) @ rotation_from_axis_angle(
        (1, 0, 0), np.pi + elevation
    )
    rotation = rotation @ rotation_from_axis_angle((0, 1, 0), azimuth)
    sample = generator.generate_sample(
        rng, part_index, View(rotation, rotation[:, 1]), CropSettings(256, 1.6, 0, 0.9)
    )
    length, _, width = generator.parts[part_index].mesh.extents
    is_handle = (
        sample.offsets[sample.visible_mask, 0] > 1.05 * width - length / 2
    )  # Outside the mug's cylinder.
    return sample, is_handle.mean() > 0.01


def record_medians(report: Report, label: str, rows: Sequence[tuple[float, ...]]) -> None:
    labelled, unlabelled, constant, position_error, seconds, _ = np.median(rows, axis=0)
    report.record(
        label,
        degrees_with_category=labelled,
        degrees_without_category=unlabelled,
        degrees_of_best_constant=constant,
        classification_accuracy=np.mean(rows, axis=0)[5],
        position_error_diagonals=position_error,
        median_ms=1000 * seconds,
    )


def evaluate_renders(report: Report, label: str, estimator: purepose.CategoryEstimator, count: int) -> None:
    shapes, backgrounds = read_shapes([DATA_DIRECTORY / "categories"], None), load_coco_backgrounds()
    rows = []
    for category in estimator.categories:
        generator = CropGenerator([shape.part for shape in shapes if shape.category == category], backgrounds)
        samples, handle_flags = zip(*(render_sample(generator, index) for index in range(count)), strict=True)
        rotations = np.array([sample.cam_from_obj.rotation for sample in samples])
        is_symmetric = np.array([is_axially_symmetric(category, has_handle) for has_handle in handle_flags])
        constant_errors = min(
            (compute_rotation_errors(rotation, rotations, is_symmetric) for rotation in rotations),
            key=np.median,
        )
        for sample, has_handle, constant_error in zip(samples, handle_flags, constant_errors, strict=True):
            box, true_pose = purepose.Box.from_mask(sample.visible), sample.cam_from_obj
            depth = true_pose.apply(sample.offsets)[..., 2] * sample.visible
            detections = [purepose.Detection(box, category)]
            (labelled,) = estimator.estimate(sample.image, sample.camera, detections, depth)
            (unlabelled,), seconds = time_call(estimator.estimate, sample.image, sample.camera, [box])
            degrees = [
                compute_rotation_error(category, estimate.cam_from_obj, true_pose, has_handle)
                for estimate in (labelled, unlabelled)
            ]
            position_error = compute_translation_error(labelled.cam_from_obj, true_pose)
            rows.append((*degrees, constant_error, position_error, seconds, unlabelled.name == category))
        record_medians(report, f"{label}, {category}", rows[-count:])
    record_medians(report, f"{label}, all", rows)


def evaluate_real275(report: Report, estimator: purepose.CategoryEstimator) -> None:
    """Estimate from the ground-truth box, with depth and without the category."""
    for split in SPLITS:
        dataset = NocsDataset(DATA_DIRECTORY / "real275", split)
        for frame in dataset.frames:
            for instance in dataset.read_ground_truth(frame):
                if instance.category not in estimator.categories:
                    continue
                image_path, depth = dataset.get_image_path(frame), dataset.read_depth(frame)
                (estimate,) = estimator.estimate(image_path, dataset.camera, [instance.box], depth)
                poses = estimate.cam_from_obj, instance.cam_from_obj
                report.record(
                    f"{split}, {instance.category}",
                    predicted_category=estimate.name,
                    score=estimate.score,
                    error_degrees=compute_rotation_error(
                        instance.category, *poses, instance.handle_is_visible
                    ),
                    error_cm=100 * compute_translation_error(*poses),
                    size_cm=100 * np.asarray(estimate.size),
                    true_size_cm=100 * np.asarray(instance.size),
                )


def run_suite(report: Report, model_path: Path | None = None, renders_per_category: int = 100) -> None:
    estimator = purepose.load(model_path, category="any")
    evaluate_renders(report, "renders", estimator, renders_per_category)
    evaluate_real275(report, estimator)
