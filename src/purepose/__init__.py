"""The 6D pose of an object, from its CAD model and a photo."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

# ONNX Runtime reads this when it is first imported, and its API cannot disable the uploader afterwards.
# Setting it here covers every submodule, and the dependencies that import ONNX Runtime themselves.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

if TYPE_CHECKING:
    from purepose.calibrating import calibrate
    from purepose.category_pipeline import CategoryEstimate, CategoryEstimator
    from purepose.errors import InputError
    from purepose.estimation.findings import Estimate
    from purepose.estimation.source import Detection
    from purepose.exporting import export
    from purepose.geometry.box import Box
    from purepose.geometry.camera import Camera
    from purepose.geometry.pose import Pose
    from purepose.loading import load
    from purepose.onboarding.run import onboard
    from purepose.pipeline import Estimator
    from purepose.rendered_datasets import render
    from purepose.tracking.tracker import Tracker
    from purepose.training.start import train

__all__ = [
    "Box",
    "Camera",
    "CategoryEstimate",
    "CategoryEstimator",
    "Detection",
    "Estimate",
    "Estimator",
    "InputError",
    "Pose",
    "Tracker",
    "calibrate",
    "export",
    "load",
    "onboard",
    "render",
    "train",
]

# Each is imported on first use, so that `--help` is quick and only `train` loads PyTorch.
_HOMES = {
    "Box": "geometry.box",
    "Camera": "geometry.camera",
    "CategoryEstimate": "category_pipeline",
    "CategoryEstimator": "category_pipeline",
    "Detection": "estimation.source",
    "Estimate": "estimation.findings",
    "Estimator": "pipeline",
    "InputError": "errors",
    "Pose": "geometry.pose",
    "Tracker": "tracking.tracker",
    "calibrate": "calibrating",
    "export": "exporting",
    "load": "loading",
    "onboard": "onboarding.run",
    "render": "rendered_datasets",
    "train": "training.start",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'purepose' has no attribute '{name}'")
    return getattr(import_module(f"purepose.{_HOMES[name]}"), name)
