"""Selecting one camera of a calibration, and completing and checking its image size."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from purepose.errors import InputError, Parameter, prefix_errors
from purepose.io.intrinsics.calibration_file import read_calibrations
from purepose.io.intrinsics.fields import Calibration, parse_calibration
from purepose.io.intrinsics.record import Intrinsics

Size = tuple[int, int]
_MAX_CENTRE_OFFSET_WITHOUT_SIZE = 0.05  # The principal point is then the only evidence of the size.
_CAMERA_INFO_FIELDS = "width", "height", "distortion_model", "binning_x", "binning_y", "roi", *"DKPdkp"
_ROI_FIELDS = "x_offset", "y_offset", "width", "height"


def read_camera(
    path: Path, size: Size | None, rectified: bool, camera_id: str | int | None, allow_unusual: bool
) -> Intrinsics:
    """Implement `Camera.from_file`."""
    selected_id = None if camera_id is None else str(camera_id)
    size = size and (size[0], size[1])
    calibrations = read_calibrations(path, rectified, selected_id)
    with prefix_errors(path):
        camera = build_camera(select_calibration(calibrations, None, size), size, allow_unusual)
    if size is not None and size != get_size(camera):
        raise InputError(
            f"{path}: size is {size[0]}×{size[1]}, but the camera was calibrated at {camera.width}×"
            f"{camera.height}. For scaled images, omit size and call Camera.resized"
        )
    return camera


def convert_camera_info(message: Any, rectified: bool, allow_unusual: bool) -> Intrinsics:
    """Implement `Camera.from_camera_info`."""

    def convert_value(value: Any) -> Any:
        if hasattr(value, "x_offset"):
            value = {name: getattr(value, name) for name in _ROI_FIELDS}
        if isinstance(value, Mapping):
            return {name: convert_value(item) for name, item in value.items()}
        return np.asarray(value).tolist()

    if not isinstance(message, Mapping):
        message = {name: getattr(message, name) for name in _CAMERA_INFO_FIELDS if hasattr(message, name)}
    return build_camera(parse_calibration(convert_value(message), rectified), None, allow_unusual)


def get_size(camera: Intrinsics) -> Size:
    return camera.width, camera.height


def select_calibration(
    calibrations: list[Calibration], image_path: Path | None, size: Size | None
) -> Calibration:
    image_id = int(image_path.stem) if image_path and image_path.stem.isdecimal() else None
    for candidates in (
        calibrations,
        [entry for entry in calibrations if entry.is_per_image and int(entry.camera_id or 0) == image_id],
        [entry for entry in calibrations if get_size(entry.camera) == size],
    ):
        if len({calibration.camera for calibration in candidates}) == 1:
            return candidates[0]
    ids = ", ".join(str(calibration.camera_id) for calibration in calibrations[:8])
    select_one = Parameter("camera_id", prefix="select one with")
    raise InputError(t"it holds {len(calibrations)} cameras ({ids}): {select_one}")


def build_camera(calibration: Calibration, size: Size | None, allow_unusual: bool) -> Intrinsics:
    """Fill in a missing size, and check that the intrinsics are plausible."""
    camera, should_check = calibration.camera, not (allow_unusual or calibration.allow_unusual)
    if calibration.has_size:
        if should_check:
            (calibration.sensor_camera or camera).check_plausibility()
        return camera
    if size is None:
        raise InputError("it does not state the size of the images: give their width and height")
    camera = replace(camera, width=size[0], height=size[1])
    if should_check:  # BOP has a camera for each image because some datasets' images are crops.
        camera.check_plausibility(math.inf if calibration.is_per_image else _MAX_CENTRE_OFFSET_WITHOUT_SIZE)
    return camera
