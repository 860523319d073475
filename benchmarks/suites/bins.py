"""Recall in rendered bins of ten identical T-LESS parts, with no boxes.

The model is built from meshes in $PUREPOSE_DATA/tless/models_cad. The bin's floor is a COCO image.
"""

from pathlib import Path

import numpy as np

import purepose
from benchmarks.public_data import load_coco_backgrounds
from benchmarks.report import Report
from purepose.evaluation.synthetic import (
    CORRECT_MSSD,
    MIN_VISIBLE_FRACTION,
    PRECISE_MSSD,
    compute_mssd_matrix,
)
from purepose.synthesis.scenes import SceneGenerator


def run_suite(report: Report, model_path: Path, bins_per_part: int = 12) -> None:
    estimator, backgrounds = purepose.load(model_path), load_coco_backgrounds()
    for part in estimator.parts.values():
        generator = SceneGenerator([part], backgrounds, 640)
        min_errors, is_false_positive = [], []
        for index in range(bins_per_part):
            rng = np.random.default_rng([11, index])
            scene = generator.generate_pile(rng, 0, 10, rng.uniform(110, 170))
            estimates = estimator.estimate(scene.image, scene.camera, names=[part.name])
            errors = compute_mssd_matrix(estimates, part, scene.instances)
            is_target = [instance.visible_fraction >= MIN_VISIBLE_FRACTION for instance in scene.instances]
            min_errors += errors[is_target].min(axis=1, initial=np.inf).tolist()
            is_false_positive += (errors.min(axis=0) >= CORRECT_MSSD).tolist()
        report.record(
            part.name,
            target_count=len(min_errors),
            correct_fraction=np.mean(np.less(min_errors, CORRECT_MSSD)),
            precise_fraction=np.mean(np.less(min_errors, PRECISE_MSSD)),
            estimate_count=len(is_false_positive),
            false_positive_count=sum(is_false_positive),
        )
