"""Accuracy on renders of an untextured part, trained for five minutes and onboarded.

`round` is T-LESS part 2. A model in output_directory is reused.
"""

from pathlib import Path
from typing import Literal

import purepose
from benchmarks.fixtures.meshes import make_flat_bracket
from benchmarks.processes import run_purepose
from benchmarks.public_data import DATA_DIRECTORY, load_coco_backgrounds
from benchmarks.report import Report
from purepose.evaluation.synthetic import (
    CORRECT_MSSD,
    PRECISE_MSSD,
    EvaluationSample,
    compute_recall,
    evaluate_sample,
)
from purepose.geometry.pose import normalise_vectors
from purepose.io.atomic import write_atomically
from purepose.parts.mesh_io import encode_stl
from purepose.synthesis.samples import CropGenerator

RENDER_COUNT = 400


def is_edge_on(evaluation: EvaluationSample) -> bool:
    """Whether the viewing ray is within 20° of the part's xy plane."""
    pose = evaluation.sample.cam_from_obj
    return abs(normalise_vectors(pose.apply(evaluation.part.mesh.centre)) @ pose.rotation[:, 2]) < 0.342


def evaluate_estimator(report: Report, part_name: str, method: str, estimator: purepose.Estimator) -> None:
    generator = CropGenerator(list(estimator.parts.values()), load_coco_backgrounds())
    evaluations = [evaluate_sample(estimator, generator, 10_000 + index) for index in range(RENDER_COUNT)]
    groups = {"all views": evaluations}
    if part_name == "bracket":
        groups["within 20° of edge on"] = [sample for sample in evaluations if is_edge_on(sample)]
        groups["other views"] = [sample for sample in evaluations if not is_edge_on(sample)]
    for label, group in groups.items():
        report.record(
            f"{part_name}, {method}, {label}",
            render_count=len(group),
            correct_fraction=compute_recall(group, CORRECT_MSSD),
            precise_fraction=compute_recall(group, PRECISE_MSSD),
        )


def run_suite(report: Report, part_name: Literal["bracket", "round"], output_directory: Path) -> None:
    model_path = output_directory / f"{part_name}.pose"
    if part_name == "bracket":
        mesh_path = output_directory / "bracket.stl"
        write_atomically(mesh_path, encode_stl(make_flat_bracket(), "mm"))
    else:
        mesh_path = DATA_DIRECTORY / "tless/models_cad/obj_000002.ply"
    if not model_path.exists():
        options = "--unit", "mm", "--minutes", 5, "--no-detector", "-o", model_path
        report.record("training", **run_purepose("train", mesh_path, *options).usage)
    evaluate_estimator(report, part_name, "trained", purepose.load(model_path))
    evaluate_estimator(report, part_name, "onboarded", purepose.load(mesh_path, unit="mm"))
