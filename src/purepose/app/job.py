"""From the page's inputs to its results. This runs in the worker process."""

import json
import logging
import math
import shutil
import tempfile
from dataclasses import dataclass
from logging.handlers import BufferingHandler
from pathlib import Path

import numpy as np
from PIL import Image

from purepose.app import advice
from purepose.app.previews import Corners, zoom_to_points
from purepose.app.worker import ReportProgress
from purepose.errors import InputError
from purepose.estimation.findings import Estimate
from purepose.files.cameras import Cameras
from purepose.files.images import encode_image, read_image
from purepose.files.poses import csv_header, csv_row
from purepose.geometry.box import Box
from purepose.geometry.camera import Camera
from purepose.inspection.words import describe_part
from purepose.pipeline import Estimator
from purepose.progress import subscribe_to_progress
from purepose.result_words import describe_results

_MAX_WARNINGS = 1000


@dataclass(frozen=True)
class Request:
    """The value of every input on the page."""

    mesh_paths: tuple[str, ...]
    unit: str | None
    photo_path: str | None
    camera_path: str | None
    is_resized: bool
    fov: float | None
    corners: Corners
    is_rectified: bool = False
    allow_unusual: bool = False
    camera_id: str | None = None


@dataclass(frozen=True)
class Result:
    text: str
    is_error: bool = False
    overlay: np.ndarray | None = None
    scene_path: str | None = None
    download_paths: list[str] | None = None


class JobRunner:
    """Keeps the estimator of the last mesh. Uploads and results are in subdirectories of `directory`."""

    def __init__(self, directory: Path, weights: Path | None) -> None:
        self._directory, self._weights = directory, weights
        self._loaded: tuple[tuple, Estimator, list[str]] | None = None

    def __call__(self, request: Request, report_progress: ReportProgress) -> Result:
        if not request.mesh_paths or not request.photo_path:
            raise InputError("give a mesh and a photo first.")
        photo_path = Path(request.photo_path)
        with advice.add_advice(advice.PHOTO_ADVICE, self._directory):
            image = read_image(photo_path)
        camera = self._resolve_camera(request, photo_path, (image.shape[1], image.shape[0]))
        corners = np.reshape(request.corners, (-1, 2)) * (camera.width, camera.height)
        if len(corners) == 1 or (len(corners) == 2 and np.ptp(corners, axis=0).min() < 1):
            raise InputError("the box is incomplete. Click two opposite corners, or press Clear the box.")
        boxes = [Box.around(corners)] if len(corners) else None
        stage = "Loading the mesh"

        def forward_progress(title: str, fraction: float) -> None:
            report_progress(*((title, fraction) if fraction < 1 else (stage, None)))

        with subscribe_to_progress(forward_progress), advice.add_advice("", self._directory):
            report_progress(stage, None)
            estimator, warnings = self._load_estimator(request)
            report_progress(stage := "Estimating the pose", None)
            estimates = estimator.estimate(image, camera, boxes)
        notes = [*map(describe_part, estimator.parts.values()), *warnings]
        if not estimates:
            next_step = advice.NOTHING_IN_BOX_ADVICE if boxes else advice.NOTHING_FOUND_ADVICE
            return Result("\n".join([describe_results(photo_path.name, []), next_step, *notes]), True)
        report_progress("Drawing the result", None)
        lines = [describe_results(photo_path.name, estimates), *_describe_camera(request, camera), *notes]
        paths = self._write_downloads(estimator, image, camera, estimates, photo_path.name)
        points = [each.cam_from_obj.apply(estimator.parts[each.name].mesh.vertices) for each in estimates]
        overlay = estimator.overlay(*zoom_to_points(image, camera, np.vstack(points)), estimates)
        return Result("\n".join(lines), False, overlay, paths["scene.glb"], list(paths.values()))

    def _resolve_camera(self, request: Request, photo_path: Path, size: tuple[int, int]) -> Camera:
        if request.camera_path is None:
            with advice.add_advice(advice.FOV_ADVICE, self._directory):
                return Cameras(None, request.fov, allow_unusual=request.allow_unusual).of(photo_path, size)
        if request.fov is not None:
            raise InputError("give a camera file or a field of view, not both.")
        camera_path = Path(request.camera_path)
        if camera_path.suffix.lower() in (*advice.MODEL_SUFFIXES, *Image.registered_extensions()):
            raise InputError(f"{camera_path.name} is not a camera file.\n{advice.CAMERA_ADVICE}")
        with advice.add_advice(advice.CAMERA_ADVICE, self._directory):
            camera = Cameras(
                camera_path,
                None,
                request.is_resized,
                rectified=request.is_rectified,
                camera_id=request.camera_id,
                allow_unusual=request.allow_unusual,
            ).of(photo_path, size)
        if (camera.width, camera.height) == size:
            return camera
        is_scaled = abs(camera.height * size[0] / camera.width - size[1]) <= 1
        raise InputError(
            f"the photo is {size[0]}×{size[1]}, but the camera was calibrated at "
            f"{camera.width}×{camera.height}.\n{advice.SCALED_ADVICE if is_scaled else advice.CROPPED_ADVICE}"
        )

    def _load_estimator(self, request: Request) -> tuple[Estimator, list[str]]:
        """Return the estimator, and the warnings that loading it logged."""
        from purepose.loading import load

        key = request.mesh_paths, request.unit
        if self._loaded is None or self._loaded[0] != key:
            # Each upload has its own directory, but a mesh's textures must be beside it.
            self._loaded, directory = None, tempfile.mkdtemp(dir=self._directory)
            # Of uploads that share a name, the last one counts.
            paths = list(dict.fromkeys(Path(shutil.copy(path, directory)) for path in request.mesh_paths))
            if not (models := [path for path in paths if path.suffix.lower() in advice.MODEL_SUFFIXES]):
                raise InputError(f"{paths[0].name} is not a mesh. {advice.MESH_ADVICE}")
            logger, log = logging.getLogger("purepose"), BufferingHandler(_MAX_WARNINGS)
            logger.addHandler(log)
            try:
                estimator = load(models, unit=request.unit, weights=self._weights, quiet=True)
            except InputError as error:
                if "not a readable" not in str(error) and "no triangles" not in str(error):
                    raise
                raise InputError(f"{error}. Export it again. {advice.MESH_ADVICE}") from error
            finally:
                logger.removeHandler(log)
            messages = [advice.adapt_message(record.getMessage(), self._directory) for record in log.buffer]
            self._loaded = key, estimator, [f"Warning: {message}" for message in messages]
        return self._loaded[1:]

    def _write_downloads(
        self, estimator: Estimator, image: np.ndarray, camera: Camera, estimates: list[Estimate], name: str
    ) -> dict[str, str]:
        objects = [estimate.as_dict() for estimate in estimates]
        contents = {
            "pose.json": json.dumps({"image": name, "objects": objects}).encode(),
            "pose.csv": "\n".join(
                [csv_header(False), *(csv_row(name, each) for each in objects), ""]
            ).encode(),
            "overlay.png": encode_image(estimator.overlay(image, camera, estimates)),
            "scene.glb": estimator.scene(image, camera, estimates),
        }
        directory = Path(tempfile.mkdtemp(dir=self._directory))
        for file_name, content in contents.items():
            (directory / file_name).write_bytes(content)
        return {file_name: str(directory / file_name) for file_name in contents}


def _describe_camera(request: Request, camera: Camera) -> list[str]:
    """Return a line on what the distance depends on, if the camera is uncalibrated."""
    if request.camera_path is not None:
        return []
    width_in_focal_lengths = camera.width / camera.fx
    line = f"The distance rests on a horizontal field of view of {_compute_fov(width_in_focal_lengths):.0f}°"
    if request.fov is None:
        return [f"{line}, from the photo's EXIF."]
    ratio = math.hypot(camera.width, camera.height) / camera.width
    fov = _compute_fov(width_in_focal_lengths / ratio)
    return [f"{line}. If that is the diagonal, enter {fov:.0f}: the part is then {ratio:.2f} times as far."]


def _compute_fov(width_in_focal_lengths: float) -> float:
    return 2 * math.degrees(math.atan(width_in_focal_lengths / 2))
