"""Evaluation of an estimator on held-out renders."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from purepose.evaluation.pose_errors import compute_mssd
from purepose.geometry.box import Box
from purepose.geometry.part import Part
from purepose.pipeline.estimator import Estimator
from purepose.pipeline.interfaces import Detection
from purepose.pipeline.results import Estimate
from purepose.synthesis.random_streams import RandomStream
from purepose.synthesis.samples import CropGenerator, CropSettings, Sample
from purepose.synthesis.scenes import Instance, SceneGenerator
from purepose.synthesis.views import sample_test_view

CORRECT_MSSD, PRECISE_MSSD = 0.3, 0.1  # MSSD, in diameters.
MIN_VISIBLE_FRACTION = 0.7
_CROP_SETTINGS = CropSettings(256, 1.6, detector_box_probability=0)


@dataclass(frozen=True, eq=False)
class EvaluationSample:
    """`error` is the MSSD in diameters, or infinity if `estimate` is None."""

    part: Part
    sample: Sample
    estimate: Estimate | None
    error: float


def evaluate_sample(
    estimator: Estimator, crop_generator: CropGenerator, sample_index: int
) -> EvaluationSample:
    """Render a mostly visible sample and estimate its pose from a jittered box.

    The seeds are disjoint from those of training.
    """
    rng = np.random.default_rng([0, RandomStream.EVALUATION_CROPS, sample_index])
    part_index = sample_index % len(crop_generator.parts)
    part = crop_generator.parts[part_index]
    view = sample_test_view(rng, part)
    while (
        sample := crop_generator.generate_sample(rng, part_index, view, _CROP_SETTINGS)
    ).visible_fraction < MIN_VISIBLE_FRACTION:
        pass
    x, y, width, height = Box.from_mask(sample.visible_mask)
    left, top, right, bottom = rng.uniform(-0.05, 0.1, 4) * (width, height, width, height)
    box = Box(x - left, y - top, width + left + right, height + top + bottom)
    estimates = estimator.estimate(sample.image, sample.camera, [Detection(box, part.name)], min_score=0)
    if not estimates:
        return EvaluationSample(part, sample, None, np.inf)
    error = compute_mssd(
        estimates[0].cam_from_obj, sample.cam_from_obj, part.mesh.hull_vertices, part.symmetries.as_matrices()
    )
    return EvaluationSample(part, sample, estimates[0], error / part.mesh.diameter)


def compute_mssd_matrix(
    estimates: Sequence[Estimate], part: Part, instances: Sequence[Instance]
) -> np.ndarray:
    """Return the MSSD in diameters between the part's `instances` (rows) and `estimates` (columns)."""
    mesh, symmetries = part.mesh, part.symmetries.as_matrices()
    poses = [estimate.cam_from_obj for estimate in estimates if estimate.name == part.name]
    errors = [
        [compute_mssd(pose, instance.cam_from_obj, mesh.hull_vertices, symmetries) for pose in poses]
        for instance in instances
    ]
    return np.reshape(errors, (len(instances), len(poses))) / mesh.diameter


def evaluate_scene(estimator: Estimator, scene_generator: SceneGenerator, scene_index: int) -> Iterator[bool]:
    """Yield whether each mostly visible instance of a rendered scene is detected, without input boxes."""
    rng = np.random.default_rng([0, RandomStream.EVALUATION_SCENES, scene_index])
    scene = scene_generator.generate_scene(rng, (50, 120))
    estimates = estimator.estimate(scene.image, scene.camera)
    for instance in scene.instances:
        if instance.visible_fraction >= MIN_VISIBLE_FRACTION:
            yield bool(
                (
                    compute_mssd_matrix(estimates, scene_generator.parts[instance.index], [instance])
                    < CORRECT_MSSD
                ).any()
            )


def compute_recall(samples: list[EvaluationSample], threshold: float) -> float:
    return sum(sample.error < threshold for sample in samples) / max(len(samples), 1)
