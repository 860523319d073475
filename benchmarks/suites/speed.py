"""Time warm estimates from LM-O's boxes, stage by stage, and a cold run of the command.

The model has LM-O objects, trained or onboarded.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import cv2
import numpy as np

import purepose
from benchmarks.metrics import summarise_times, time_call
from benchmarks.processes import run_purepose
from benchmarks.public_data import LMO_CAMERA, LMO_DIRECTORY, EstimateInput, iterate_lmo_inputs
from benchmarks.report import Report
from purepose.features.encoder import PatchEncoder
from purepose.geometry.crop import Crop
from purepose.methods.ea6d import generator
from purepose.methods.ea6d.model import Ea6dModel
from purepose.methods.templates.matching import PatchMatcher
from purepose.methods.templates.retrieval import TemplateRetriever
from purepose.pipeline import selection
from purepose.refinement.roi import RegionOfInterest

# The stage's name, the class or module to patch, and the function to time.
STAGES: list[tuple[str, object, Callable[..., Any]]] = [
    ("crop", Crop, Crop.warp_image),
    ("network", Ea6dModel, Ea6dModel.predict),
    ("network", PatchEncoder, PatchEncoder.__call__),
    ("retrieve", TemplateRetriever, TemplateRetriever.retrieve_poses),
    ("match", PatchMatcher, PatchMatcher.align_pose),
    ("pnp", generator, generator.estimate_poses),
    ("roi", RegionOfInterest, RegionOfInterest.from_pose),
    ("refine", selection, selection.refine_pose),
    ("verify", selection, selection.verify_pose),
]


def instrument_stages() -> dict[str, float]:
    """Patch each of STAGES to add its exclusive time in seconds to the returned dictionary."""
    stage_seconds: dict[str, float] = defaultdict(float)

    def add_timer(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call_with_timer(*args: Any, **kwargs: Any) -> Any:
            start, initial_total = time.perf_counter(), sum(stage_seconds.values())
            result = function(*args, **kwargs)
            stage_seconds[name] += time.perf_counter() - start - (sum(stage_seconds.values()) - initial_total)
            return result

        return call_with_timer

    for name, owner, function in STAGES:
        setattr(owner, function.__name__, add_timer(name, function))
    return stage_seconds


def upscale_input(image: np.ndarray, camera: purepose.Camera, detection: purepose.Detection) -> EstimateInput:
    scaled_detection = purepose.Detection(np.multiply(detection.box, 6.25), detection.name)
    return cv2.resize(image, (4000, 3000)), camera.resized(4000, 3000), scaled_detection


def time_estimates(
    report: Report,
    label: str,
    estimator: purepose.Estimator,
    inputs: Iterable[EstimateInput],
    stage_seconds: dict[str, float],
) -> None:
    stage_seconds.clear()
    seconds = [time_call(estimator.estimate, image, camera, [box])[1] for image, camera, box in inputs]
    stage_ms = {f"{name}_ms": 1000 * total / len(seconds) for name, total in stage_seconds.items()}
    report.record(label, box_count=len(seconds), **summarise_times(seconds))
    report.record(
        f"{label}, mean by stage", **stage_ms, other_ms=1000 * np.mean(seconds) - sum(stage_ms.values())
    )


def run_suite(report: Report, model_path: Path) -> None:
    estimator, stage_seconds = purepose.load(model_path), instrument_stages()
    inputs = list(iterate_lmo_inputs(estimator.parts))[::3]
    for image, camera, detection in inputs[:30]:  # Warm-up.
        estimator.estimate(image, camera, [detection])
    time_estimates(report, "640×480", estimator, inputs, stage_seconds)
    time_estimates(
        report, "4000×3000", estimator, (upscale_input(*item) for item in inputs[::7]), stage_seconds
    )

    detection, image_path = inputs[0][2], min(LMO_DIRECTORY.glob("test/*/rgb/*"))
    options = "--object", model_path, "--camera", LMO_CAMERA, "--box", detection.box, "--name", detection.name
    report.record("purepose estimate, cold", **run_purepose("estimate", image_path, *options).usage)
    report.record("purepose --help", wall_seconds=run_purepose("--help").wall_seconds)
