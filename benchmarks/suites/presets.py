"""The EA6D paper's preset: its cost at full size, and the accuracy of a narrowed network.

The default model must include LM-O's driller. Models in output_directory are reused. The full-size backbone
is randomly initialised, since its weights do not affect its cost.
"""

import resource
from dataclasses import replace
from itertools import islice
from pathlib import Path

import purepose
from benchmarks.metrics import time_call
from benchmarks.public_data import CAT_AND_DRILLER, LMO_DETECTIONS, LMO_DIRECTORY, iterate_lmo_inputs
from benchmarks.report import Report
from purepose.datasets.bop import BopDataset
from purepose.datasets.bop_results import read_detections
from purepose.evaluation.bop_predict import predict_dataset
from purepose.evaluation.bop_score import score_results
from purepose.networks.settings import PRESETS, Settings

FULL_SETTINGS = replace(PRESETS["paper"], pretrained=False)
NARROWED_SETTINGS = replace(
    PRESETS["paper"],
    crop_size=128,
    vae_patch=4,
    vae_widths=(24,),
    vae_blocks=1,
    trunk="swin_tiny_patch4_window7_224.ms_in1k",
    trunk_levels=(0, 1, 2),
    encoder_widths=(32, 64, 128),
    encoder_blocks=(0, 0, 1),
    decoder_widths=(32, 64, 128),
    noise_decoder_widths=(16, 16, 16),
    dense_widths=(48, 96, 128),
    decoder_blocks=0,
    time_width=64,
    pose_width=32,
)


def train_if_missing(report: Report, path: Path, settings: Settings, steps: int) -> None:
    if not path.exists():
        result = purepose.train(
            CAT_AND_DRILLER[1], path, unit="mm", up="z", preset=settings, steps=steps, detector=False
        )
        report.record(
            f"{path.stem}, training",
            steps=result.steps,
            wall_seconds=result.seconds,
            peak_gigabytes=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6,
        )


def run_suite(
    report: Report, output_directory: Path, default_model_path: Path, narrowed_steps: int = 500
) -> None:
    narrowed_path, full_path = output_directory / "narrowed.pose", output_directory / "full.pose"
    train_if_missing(report, narrowed_path, NARROWED_SETTINGS, narrowed_steps)
    dataset = BopDataset(LMO_DIRECTORY)
    detections = [detection for detection in read_detections(LMO_DETECTIONS) if detection.object_id == 8]
    for name, model_path in ("narrowed", narrowed_path), ("default", default_model_path):
        for stage in "direct", "refined":
            results = predict_dataset(purepose.load(model_path, stage=stage), dataset, detections, quiet=True)
            scores = score_results(dataset, results, [8]).overall
            report.record(f"{name}, {stage}", ar2=scores["ar2"], add=scores["add"])
    train_if_missing(report, full_path, FULL_SETTINGS, 4)
    for name, model_path in ("paper", full_path), ("default", default_model_path):
        estimator, times = purepose.load(model_path, stage="direct"), []
        for image, camera, detection in islice(iterate_lmo_inputs(["obj_000008"]), 4):
            estimates, seconds = time_call(estimator.estimate, image, camera, [detection])
            times.append(seconds)
        report.record(
            f"{name}, one direct pose",
            estimate_count=len(estimates),
            min_ms=1000 * min(times[1:]),
            file_megabytes=model_path.stat().st_size / 1e6,
        )
