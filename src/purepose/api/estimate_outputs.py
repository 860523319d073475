"""The output files of one image's estimates, as the command writes them and the page offers them."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from purepose.api.formatting import add_base_pose, format_csv_header, format_csv_row
from purepose.geometry.camera import Camera
from purepose.geometry.pose import Pose
from purepose.io.figures import encode_figure

COMMAND_NAME = "estimate"


@dataclass(frozen=True, eq=False)
class EstimateOutputs:
    """The `estimates` that an `Estimator` or a `CategoryEstimator` returned for `image`."""

    estimator: Any
    image_name: str
    image: np.ndarray
    camera: Camera
    estimates: list[Any]
    base_from_cam: Pose | None = None

    def format_json(self) -> str:
        return json.dumps({"image": self.image_name, "objects": self._objects})

    def format_csv_rows(self) -> str:
        """Return a line for each estimate, without the header."""
        return "".join(
            f"{format_csv_row(self.image_name, fields, self._has_base)}\n" for fields in self._objects
        )

    def encode_files(self, file_names: Iterable[str]) -> dict[str, bytes]:
        """Return the content of each of `file_names`. With no estimates there is no `strip.png`."""
        inputs = self.image, self.camera, self.estimates
        encoders = {
            "pose.json": lambda: f"{self.format_json()}\n".encode(),
            "pose.csv": lambda: f"{format_csv_header(self._has_base)}\n{self.format_csv_rows()}".encode(),
            "overlay.png": lambda: encode_figure(self.estimator.overlay(*inputs), COMMAND_NAME),
            "strip.png": lambda: encode_figure(self.estimator.strip(*inputs), COMMAND_NAME),
            "scene.glb": lambda: self.estimator.scene(*inputs),
        }
        return {name: encoders[name]() for name in file_names if self.estimates or name != "strip.png"}

    @property
    def _has_base(self) -> bool:
        return self.base_from_cam is not None

    @cached_property
    def _objects(self) -> list[dict[str, Any]]:
        return [add_base_pose(estimate.as_dict(), self.base_from_cam) for estimate in self.estimates]
