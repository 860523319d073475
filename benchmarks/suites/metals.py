"""Two T-LESS parts, path-traced at the same poses in matte, polished and brushed metal.

It uses ground-truth boxes and four environments. Datasets and the model in output_directory are reused.
"""

from pathlib import Path

import purepose
from benchmarks.public_data import COCO_DIRECTORY, DATA_DIRECTORY, TEST_ENVIRONMENTS, get_hdri_paths
from benchmarks.report import Report
from purepose.datasets.bop import BopDataset
from purepose.evaluation.bop_predict import get_ground_truth_boxes, predict_dataset
from purepose.evaluation.bop_score import score_results
from purepose.synthesis.path_tracing import MATERIALS

MESH_PATHS = [DATA_DIRECTORY / f"tless/models_cad/obj_{object_id:06d}.ply" for object_id in (5, 14)]


def run_suite(
    report: Report, output_directory: Path, steps: int = 400, frames_per_environment: int = 6
) -> None:
    if not (model_path := output_directory / "metals.pose").exists():
        purepose.train(MESH_PATHS, model_path, unit="mm", steps=steps, detector=False)
    estimators = {"trained": purepose.load(model_path), "onboarded": purepose.load(MESH_PATHS, unit="mm")}
    for material in MATERIALS:
        root = output_directory / material
        if not (root / "test").exists():
            purepose.render(
                MESH_PATHS,
                root,
                unit="mm",
                split="test",
                frames=frames_per_environment,
                material=material,
                camera=purepose.Camera(572, 572, 159.5, 119.5, 320, 240),
                distances=(0.4, 0.7),
                min_visible=0.7,
                backgrounds=COCO_DIRECTORY,
                environments=get_hdri_paths(TEST_ENVIRONMENTS),
                samples=16,
            )
        dataset = BopDataset(root)
        for name, estimator in estimators.items():
            results = predict_dataset(estimator, dataset, get_ground_truth_boxes(dataset), quiet=True)
            scores = score_results(dataset, results).overall
            report.record(f"{material}, {name}", ar2=scores["ar2"], target_count=scores["targets"])
