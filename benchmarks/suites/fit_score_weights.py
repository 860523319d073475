"""Fit the score and the uncertainty on renders, and overwrite each score_weights.json.

The parts and backgrounds are in $PUREPOSE_DATA/objects and hdri; none is in a test set.
Models and samples in output_directory are reused.
"""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit

import purepose
from benchmarks.metrics import compute_relative_mssd
from benchmarks.public_data import DATA_DIRECTORY, get_hdri_paths
from benchmarks.report import Report
from purepose.evaluation.pose_errors import decompose_pose_error
from purepose.evaluation.synthetic import CORRECT_MSSD
from purepose.geometry.box import Box
from purepose.geometry.part import Part
from purepose.pipeline.scoring import COVERAGE, ScoreFeatures
from purepose.pipeline.suppression import suppress_duplicates
from purepose.synthesis.backgrounds import Backgrounds
from purepose.synthesis.scenes import SceneGenerator
from purepose.synthesis.sensor import simulate_depth_sensor

OBJECT_NAMES = (
    "base_teapot base_toggle_latch gso_Android_Figure_Orange gso_Crayola_Crayons_24_count "
    "gso_Room_Essentials_Mug_White_Yellow gso_Schleich_Hereford_Bull ycb_a_toy_airplane ycb_windex_bottle"
)
MESH_PATHS = [DATA_DIRECTORY / f"objects/{name}.glb" for name in OBJECT_NAMES.split()]
ENVIRONMENT_NAMES = (
    "adams_place_bridge dikhololo_night empty_warehouse_01 immenstadter_horn kiara_1_dawn rooitou_park "
    "studio_small_03 venice_sunset"
)
TRAINING_STEPS, SCENE_COUNT = 600, 560
METHODS_DIRECTORY = Path(__file__).parents[2] / "src/purepose/methods"
# The methods that use each fit. DISP6D has no fit of its own.
METHODS_BY_FIT = {"codebook": ("templates", "disp6d"), "ea6d": ("ea6d",)}


def read_tone_mapped_panorama(path: Path) -> np.ndarray:
    radiance = cv2.imread(str(path), cv2.IMREAD_UNCHANGED)[..., ::-1]
    return (255 * np.minimum(radiance / np.percentile(radiance, 90), 1) ** 0.45).astype(np.uint8)


def perturb_part(rng: np.random.Generator, part: Part) -> Part:
    """Simulate manufacturing error: deform the mesh by about 1% of its size, and lower texture contrast."""
    mesh = part.mesh
    sinusoids = np.sin(part.normalise_points(mesh.vertices) @ rng.normal(0, 3, (3, 6)) + rng.uniform(0, 6, 6))
    displacements = sinusoids @ rng.normal(0, rng.uniform(0.001, 0.005) * mesh.diameter, (6, 3))
    mesh = replace(mesh, vertices=mesh.vertices + displacements)
    if mesh.texture is not None:
        median_colour, contrast = np.median(mesh.texture, axis=(0, 1)), rng.uniform(0.3, 1)
        mesh = replace(mesh, texture=median_colour + contrast * (mesh.texture - median_colour))
    return replace(part, mesh=mesh)


def generate_samples(estimator: purepose.Estimator) -> Iterator[tuple[str, ScoreFeatures, Any]]:
    """Yield each candidate's part name, score features and pose errors (None if the pose is incorrect).

    Candidates come from jittered ground-truth boxes, from random boxes, and from the detector.
    """
    parts = list(estimator.parts.values())
    backgrounds = Backgrounds(
        77, [*map(read_tone_mapped_panorama, get_hdri_paths(ENVIRONMENT_NAMES.split()))]
    )
    for index in range(SCENE_COUNT):
        rng, part = np.random.default_rng([9, index]), parts[index % len(parts)]
        scene = SceneGenerator([perturb_part(rng, part)], backgrounds, 256).generate_scene(rng, (45, 220))
        depth = simulate_depth_sensor(rng, scene.depth) if rng.random() < 0.3 else None
        masks = [instance.visible_mask for instance in scene.instances if instance.visible_fraction > 0.15]
        boxes = [box + rng.normal(0, 0.06 * max(box[2:]), 4) for box in map(Box.from_mask, masks[:4])]
        boxes.append(np.array([*rng.uniform(0, 150, 2), *rng.uniform(40, 130, 2)]))
        detections = [purepose.Detection(Box(*box), part.name) for box in boxes if min(box[2:]) > 4]
        candidates = suppress_duplicates(
            estimator.estimate_in_boxes(scene.image, scene.camera, depth, detections)
        )
        if index // len(parts) % 8 == 0:
            candidates += suppress_duplicates(
                estimator.detect_and_estimate(scene.image, scene.camera, depth, part.name)
            )
        true_poses = [instance.cam_from_obj for instance in scene.instances]
        for candidate in candidates:
            distances = [compute_relative_mssd(part, candidate.cam_from_obj, pose) for pose in true_poses]
            errors = None
            if min(distances, default=np.inf) < CORRECT_MSSD:
                degrees, lateral, axial = decompose_pose_error(
                    candidate.cam_from_obj, true_poses[np.argmin(distances)], part
                )
                errors = degrees, lateral / part.mesh.diameter, axial / np.linalg.norm(candidate.centre)
            yield part.name, candidate.features, errors


def fit_log_odds(features: np.ndarray, is_correct: np.ndarray) -> np.ndarray:
    """L2-regularised logistic regression."""

    def compute_loss(weights: np.ndarray) -> float:
        logits = features @ weights
        return -log_expit(np.where(is_correct, logits, -logits)).sum() + 0.1 * weights[1:] @ weights[1:]

    return minimize(compute_loss, np.zeros(features.shape[1])).x


def fit_error_bound(features: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Quantile regression on the log error, with a smoothed pinball loss."""

    def compute_loss(weights: np.ndarray) -> float:
        residuals = np.log(errors + 1e-5) - features @ weights
        pinball_loss = (COVERAGE * residuals - 0.02 * log_expit(residuals / 0.02)).sum()
        return pinball_loss + 0.5 * weights[1:] @ weights[1:]

    return minimize(compute_loss, np.zeros(features.shape[1])).x


def fit_weights(report: Report, fit_name: str, samples: list[Any]) -> dict[str, Any]:
    """Fit on all `samples`, and record the calibration under leave-one-part-out cross-validation."""
    names, feature_rows, error_rows = zip(*samples, strict=True)
    features = np.array([ScoreFeatures(*row).as_feature_vector() for row in feature_rows])
    is_correct, scores = np.array([*map(bool, error_rows)]), np.empty(len(samples))
    for name in set(names):
        is_held_out = np.array(names) == name
        weights = fit_log_odds(features[~is_held_out], is_correct[~is_held_out])
        scores[is_held_out] = expit(features[is_held_out] @ weights)
    report.record(fit_name, pose_count=len(samples), correct_fraction=is_correct.mean())
    for lower in np.arange(0, 1, 0.2):
        in_bin = (scores >= lower) & (scores < lower + 0.2)
        report.record(
            f"{fit_name}, held-out score {lower:.1f} to {lower + 0.2:.1f}",
            pose_count=in_bin.sum(),
            mean_score=scores[in_bin].mean(),
            correct_fraction=is_correct[in_bin].mean(),
        )
    error_columns = np.transpose([*filter(None, error_rows)])
    bounds = [fit_error_bound(features[is_correct], errors) for errors in error_columns]
    return {
        "odds": fit_log_odds(features, is_correct).round(3).tolist(),
        "bounds": np.round(bounds, 3).tolist(),
    }


def load_or_generate_samples(fit_name: str, output_directory: Path) -> list[Any]:
    model_path, samples_path = output_directory / f"{fit_name}.pose", output_directory / f"{fit_name}.json"
    if not samples_path.exists():
        if fit_name == "ea6d" and not model_path.exists():
            purepose.train(MESH_PATHS, model_path, steps=TRAINING_STEPS, detector=False)
        estimator = purepose.load(model_path if fit_name == "ea6d" else MESH_PATHS)
        samples_path.write_text(json.dumps(list(generate_samples(estimator))))
    return json.loads(samples_path.read_text())


def run_suite(report: Report, output_directory: Path) -> None:
    output_directory.mkdir(parents=True, exist_ok=True)
    for fit_name, methods in METHODS_BY_FIT.items():
        weights = fit_weights(report, fit_name, load_or_generate_samples(fit_name, output_directory))
        text = json.dumps(weights).replace(', "bounds', ',\n "bounds') + "\n"
        for method in methods:
            (METHODS_DIRECTORY / method / "score_weights.json").write_text(text)
