"""Time a first command on empty caches, onboarding, and files of 1 to 100 objects."""

import json
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

import purepose
from benchmarks.processes import run_purepose, run_python
from benchmarks.public_data import CAT_AND_DRILLER, DATA_DIRECTORY, iterate_lmo_inputs
from benchmarks.report import Report

MESH_PATHS = [
    *CAT_AND_DRILLER,
    DATA_DIRECTORY / "ycbv/models/obj_000014.ply",
    DATA_DIRECTORY / "tless/models_cad/obj_000014.ply",
]


def measure_first_command(report: Report, directory: Path) -> None:
    run_purepose("example", directory)
    options = (
        "--unit",
        "mm",
        "--camera",
        directory / "camera.json",
        "--box",
        "95,165,220,171",
        "-o",
        directory,
    )
    for label in "first", "second":
        process = run_purepose(
            "estimate", directory / "photo.png", "--object", directory / "support.stl", *options
        )
        report.record(f"estimate with a box, {label} run", **process.usage)


def measure_onboarding(
    report: Report, label: str, mesh_paths: Sequence[Path | str], model_path: Path
) -> None:
    process = run_purepose("onboard", *mesh_paths, "--unit", "mm", "-o", model_path, "--overwrite")
    report.record(label, **process.usage, file_megabytes=model_path.stat().st_size / 1e6)


def measure_object_scaling(report: Report, directory: Path) -> None:
    """The objects are renamed copies of two meshes, so onboarding reads them from the cache."""
    copies = [
        shutil.copy(MESH_PATHS[index % 2], directory / f"obj_{index + 6:06d}.ply") for index in range(100)
    ]
    model_path = directory / "many.pose"
    for count in 1, 10, 100:
        measure_onboarding(report, f"{count} objects, onboarding from the cache", copies[:count], model_path)
        process = run_python("-m", __name__, model_path)
        times = json.loads(process.stdout)
        report.record(f"{count} objects, inference", **times, peak_gigabytes=process.peak_gigabytes)


def time_inference(model_path: Path) -> dict[str, float]:
    """Runs in a subprocess, so that its peak memory is measured in isolation."""
    start = time.perf_counter()  # Includes the lazy import of `purepose.load`.
    estimator = purepose.load(model_path)
    load_seconds = time.perf_counter() - start
    named_ms: list[float] = []
    unnamed_ms: list[float] = []
    for image, camera, detection in islice(iterate_lmo_inputs(["obj_000006"]), 12):
        for times, box in (unnamed_ms, replace(detection, name=None)), (named_ms, detection):
            start = time.perf_counter()
            estimator.estimate(image, camera, [box])
            times.append(1000 * (time.perf_counter() - start))
    return {
        "load_seconds": load_seconds,
        "named_box_ms": float(np.median(named_ms)),
        "unnamed_box_ms": float(np.median(unnamed_ms)),
    }


def run_suite(report: Report) -> None:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        os.environ["PUREPOSE_CACHE"] = os.environ["NUMBA_CACHE_DIR"] = name
        measure_first_command(report, directory / "demo")
        for path in MESH_PATHS:
            label = f"onboarding {path.relative_to(DATA_DIRECTORY)}"
            measure_onboarding(report, label, [path], directory / "one.pose")
        measure_object_scaling(report, directory)


if __name__ == "__main__":
    print(json.dumps(time_inference(Path(sys.argv[1]))))
