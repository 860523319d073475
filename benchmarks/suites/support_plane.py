"""The effect of the support-plane correction on LM-O, rendered tables and rendered piles.

The model has LM-O's eight objects. The tables are rendered into output_directory, and reused.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

import purepose
from benchmarks.public_data import (
    COCO_DIRECTORY,
    LMO_CAMERA,
    LMO_DETECTIONS,
    LMO_DIRECTORY,
    load_coco_backgrounds,
)
from benchmarks.report import Report
from purepose.datasets.bop import BopDataset
from purepose.datasets.bop_results import BopDetection, BopResult, read_detections
from purepose.evaluation.bop_predict import get_ground_truth_boxes
from purepose.evaluation.bop_score import score_results
from purepose.geometry.box import Box
from purepose.io.images import read_image
from purepose.pipeline.support_plane import snap_to_support_plane
from purepose.pipeline.suppression import suppress_duplicates
from purepose.synthesis.scenes import SceneGenerator


def evaluate_dataset(
    report: Report,
    label: str,
    estimator: purepose.Estimator,
    dataset: BopDataset,
    detections: Sequence[BopDetection],
) -> None:
    by_score = sorted(detections, key=lambda detection: detection.score)
    best = {(detection.image_id, detection.object_id): detection for detection in by_score}
    results: dict[str, list[BopResult]] = {"uncorrected": [], "corrected": []}
    for image_id, targets in dataset.get_targets().items():
        image = read_image(dataset.get_image_path(image_id))
        boxes = [
            purepose.Detection(detection.box, f"obj_{object_id:06d}", score=detection.score)
            for object_id in targets
            if (detection := best.get((image_id, object_id)))
        ]
        camera = dataset.get_camera(image_id, *image.shape[1::-1])
        uncorrected = suppress_duplicates(estimator.estimate_in_boxes(image, camera, None, boxes))
        for variant, candidates in (
            ("uncorrected", uncorrected),
            ("corrected", snap_to_support_plane(uncorrected)),
        ):
            results[variant] += [
                BopResult(image_id, int(candidate.part.name[4:]), candidate.score, candidate.cam_from_obj)
                for candidate in candidates
            ]
    for variant, variant_results in results.items():
        scores = score_results(dataset, variant_results).overall
        report.record(f"{label}, {variant}", ar2=scores["ar2"], add=scores["add"])


def evaluate_piles(report: Report, estimator: purepose.Estimator) -> None:
    """Parts in a pile share no support plane, so no pose should change."""
    parts = list(estimator.parts.values())
    generator, displacements = SceneGenerator(parts, load_coco_backgrounds(), 640), []
    for index in range(2 * len(parts)):
        part = parts[index % len(parts)]
        scene = generator.generate_pile(np.random.default_rng([11, index]), index % len(parts), 10, 140)
        masks = [instance.visible_mask for instance in scene.instances if instance.visible_fraction > 0.5]
        boxes = [purepose.Detection(Box.from_mask(mask), part.name) for mask in masks]
        candidates = suppress_duplicates(estimator.estimate_in_boxes(scene.image, scene.camera, None, boxes))
        for before, after in zip(candidates, snap_to_support_plane(candidates), strict=True):
            displacements.append(np.linalg.norm(after.centre - before.centre) / part.mesh.diameter)
    report.record(
        "piles",
        pose_count=len(displacements),
        changed_count=np.count_nonzero(displacements),
        max_displacement_diameters=max(displacements),
    )


def run_suite(report: Report, model_path: Path, output_directory: Path) -> None:
    estimator, root = purepose.load(model_path), output_directory / "tables"
    if not root.exists():
        purepose.render(
            sorted(LMO_DIRECTORY.glob("models/*.ply")),
            root,
            unit="mm",
            up="z",
            camera=purepose.Camera.from_file(LMO_CAMERA),
            split="test",
            frames=40,
            distances=(0.7, 1.3),
            backgrounds=COCO_DIRECTORY,
        )
    evaluate_dataset(report, "tables", estimator, BopDataset(root), get_ground_truth_boxes(BopDataset(root)))
    evaluate_piles(report, estimator)
    evaluate_dataset(report, "LM-O", estimator, BopDataset(LMO_DIRECTORY), read_detections(LMO_DETECTIONS))
