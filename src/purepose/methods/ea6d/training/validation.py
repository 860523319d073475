"""Validation of EA6D during training and after export."""

from collections.abc import Sequence

import numpy as np

from purepose.detection.box_coding import DIAMETER_RANGE_PIXELS
from purepose.detection.learned import LearnedDetector
from purepose.evaluation.synthetic import (
    CORRECT_MSSD,
    PRECISE_MSSD,
    EvaluationSample,
    compute_recall,
    evaluate_sample,
    evaluate_scene,
)
from purepose.geometry.part import Part
from purepose.io.images import encode_image
from purepose.methods.ea6d.generator import Ea6dGenerator
from purepose.methods.ea6d.model import Ea6dModel
from purepose.networks.settings import Settings
from purepose.pipeline.estimator import Estimator
from purepose.rendering.drawing import GREEN, draw_label, draw_outline, make_image_grid
from purepose.runtime.inference import Network
from purepose.synthesis.backgrounds import Backgrounds
from purepose.synthesis.samples import CropGenerator
from purepose.synthesis.scenes import SceneGenerator
from purepose.training.budget import TrainingBudget
from purepose.training.report import embed_image
from purepose.training.results import ValidationSummary

MAX_FINAL_RENDERS = 100  # Per part.
WORST_CASE_COUNT = 12
_RED = 255, 40, 40


class Validator:
    """Evaluates the full pipeline on renders with held-out backgrounds."""

    def __init__(self, parts: Sequence[Part], settings: Settings, seed: int, budget: TrainingBudget) -> None:
        self._parts, self._settings, self._budget = parts, settings, budget
        self._backgrounds = Backgrounds(seed + 1, generated_count=16)
        self._crop_generator = CropGenerator(parts, self._backgrounds)

    def build_estimator(self, networks: dict[str, Network], detector: Network | None = None) -> Estimator:
        model = Ea6dModel(networks, self._settings.crop_size, self._settings.crop_padding)
        names = [part.name for part in self._parts]
        detectors = [LearnedDetector(detector, names, DIAMETER_RANGE_PIXELS)] if detector else []
        return Estimator([Ea6dGenerator(model, part, i) for i, part in enumerate(self._parts)], detectors)

    def run_periodic_evaluation(self, estimator: Estimator, step: int) -> list[EvaluationSample]:
        """Evaluate one render per 50 training steps, which costs about 1% of the run."""
        return [
            evaluate_sample(estimator, self._crop_generator, sample_index)
            for sample_index in range(np.clip(step // 50, 4, 64))
        ]

    def run_detection_evaluation(self, estimator: Estimator, step: int) -> list[bool]:
        """Return whether each instance is detected, in one full scene per 100 training steps."""
        scene_generator = SceneGenerator(self._parts, self._backgrounds, 320)
        return [
            is_detected
            for sample_index in range(min(step // 100, 24))
            for is_detected in evaluate_scene(estimator, scene_generator, sample_index)
        ]

    def run_final_evaluation(self, estimator: Estimator, step: int) -> list[EvaluationSample]:
        """Evaluate the parts round-robin, until the render limit or the time budget is reached."""
        part_count, results = len(self._parts), []
        for iteration in range(np.clip(step // (2 * part_count), 4, MAX_FINAL_RENDERS)):
            if iteration >= 4 and self._budget.elapsed_seconds > self._budget.seconds - 1:
                break
            results += [
                evaluate_sample(estimator, self._crop_generator, iteration * part_count + part_index)
                for part_index in range(part_count)
            ]
        return results


def render_worst_cases(results: list[EvaluationSample]) -> str:
    """Return an HTML section that shows the `results` with the largest errors."""
    worst_results = sorted(results, key=lambda result: -result.error)[:WORST_CASE_COUNT]
    encoded_grid = encode_image(
        make_image_grid([_draw_result(result) for result in worst_results], 4), "jpeg"
    )
    return f"""<h2>Worst cases</h2>
<p>The ground truth is green and the estimate red. The number is the error in diameters. Where the two agree
and the error is large, the part looks the same in both poses.</p>
{embed_image(encoded_grid, "jpeg", "The worst cases")}"""


def _draw_result(result: EvaluationSample) -> np.ndarray:
    image, camera, mesh = result.sample.image.copy(), result.sample.camera, result.part.mesh
    draw_outline(image, camera, mesh, result.sample.cam_from_obj, GREEN)
    if result.estimate:
        draw_outline(image, camera, mesh, result.estimate.cam_from_obj, _RED)
    draw_label(image, f"{result.part.name} {f'{result.error:.2f}' if result.estimate else 'no pose'}", (2, 2))
    return image


def summarise_results(name: str, results: list[EvaluationSample]) -> ValidationSummary:
    """Return the fractions of correct and precise poses among the `results` for the part `name`."""
    part_results = [result for result in results if result.part.name == name]
    return ValidationSummary(
        name,
        len(part_results),
        compute_recall(part_results, CORRECT_MSSD),
        compute_recall(part_results, PRECISE_MSSD),
    )
