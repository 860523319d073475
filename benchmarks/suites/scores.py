"""Calibration of the score and the uncertainty on LM-O and COCO images, with no boxes.

The model has LM-O's objects. Every estimate is written to results_path, for `purepose bop score`.
--settle applies the support-plane correction on LM-O.
"""

from collections.abc import Iterator
from dataclasses import astuple
from itertools import pairwise
from pathlib import Path

import numpy as np

import purepose
from benchmarks.metrics import compute_relative_mssd, time_call
from benchmarks.public_data import COCO_DIRECTORY, LMO_DIRECTORY
from benchmarks.report import Report
from purepose.datasets.bop import BopDataset
from purepose.datasets.bop_results import BopResult, write_results
from purepose.evaluation.pose_errors import decompose_pose_error
from purepose.evaluation.synthetic import CORRECT_MSSD
from purepose.io.images import read_image
from purepose.parts.mesh_io import parse_bop_id
from purepose.pipeline.results import DEFAULT_MIN_SCORE


def evaluate_lmo(estimator: purepose.Estimator, settle: bool) -> tuple[list[BopResult], np.ndarray]:
    """Return the BOP results, and a row for each: score, is_correct, three errors and their three bounds."""
    dataset, results, rows = BopDataset(LMO_DIRECTORY), [], []
    for image_id in dataset.image_ids:
        unmatched_poses = {
            instance.object_id: instance.cam_from_obj for instance in dataset.read_ground_truth(image_id)
        }
        image, camera = read_image(dataset.get_image_path(image_id)), dataset.get_camera(image_id, 640, 480)
        estimates, seconds = time_call(estimator.estimate, image, camera, min_score=0, settle=settle)
        for estimate in estimates:
            part, pose = estimator.parts[estimate.name], estimate.cam_from_obj
            object_id = parse_bop_id(estimate.name)
            results.append(BopResult(image_id, object_id, estimate.score, pose, seconds))
            true_pose = unmatched_poses.get(object_id)
            is_correct = compute_relative_mssd(part, pose, true_pose) < CORRECT_MSSD
            if is_correct and estimate.score >= DEFAULT_MIN_SCORE:
                del unmatched_poses[object_id]
            errors = decompose_pose_error(pose, true_pose or pose, part)
            rows.append((estimate.score, is_correct, *errors, *astuple(estimate.uncertainty)))
    return results, np.array(rows)


def detect_in_coco_images(estimator: purepose.Estimator) -> Iterator[bool]:
    """Yield whether each image has an estimate. None of them contains an LM-O object."""
    for path in sorted(COCO_DIRECTORY.glob("*.jpg")):
        image = read_image(path)
        height, width = image.shape[:2]
        camera = purepose.Camera(width, width, width / 2, height / 2, width, height)
        yield bool(estimator.estimate(image, camera))


def run_suite(report: Report, model_path: Path, results_path: Path, settle: bool = False) -> None:
    estimator = purepose.load(model_path)
    results, rows = evaluate_lmo(estimator, settle)
    write_results(results_path, results)
    scores, is_correct, is_accepted = rows[:, 0], rows[:, 1] > 0, rows[:, 0] >= DEFAULT_MIN_SCORE
    for lower, upper in pairwise((0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.01)):
        in_bin = (scores >= lower) & (scores < upper)
        report.record(
            f"score {lower} to {min(upper, 1)}",
            pose_count=in_bin.sum(),
            mean_score=scores[in_bin].mean(),
            correct_fraction=is_correct[in_bin].mean(),
        )
    report.record(
        "default threshold",
        pose_count=is_accepted.sum(),
        correct_fraction=is_correct[is_accepted].mean(),
        accepted_fraction_of_correct=is_accepted[is_correct].mean(),
    )
    true_positives = rows[is_accepted & is_correct]
    errors, bounds = true_positives[:, 2:5] * (1, 1000, 1000), true_positives[:, 5:] * (1, 1000, 1000)
    for name, error, bound in zip(("degrees", "lateral mm", "depth mm"), errors.T, bounds.T, strict=True):
        median, p95 = np.percentile(error, [50, 95])
        report.record(
            f"correct poses, {name}", median=median, p95=p95, bound_coverage=np.mean(error <= bound)
        )
    has_estimate = list(detect_in_coco_images(estimator))
    report.record("COCO", image_count=len(has_estimate), false_positive_image_count=sum(has_estimate))
