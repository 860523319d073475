"""Validation of an estimator's arguments."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from os import PathLike

import numpy as np

from purepose.errors import InputError, Parameter
from purepose.geometry.box import Box
from purepose.geometry.camera import Camera
from purepose.io.images import as_rgb, read_image
from purepose.pipeline.interfaces import Detection

ImageLike = str | PathLike[str] | np.ndarray
BoxesLike = Sequence[Sequence[float] | Detection] | np.ndarray
MAX_BOXES = 10_000


def check_min_score(min_score: float) -> None:
    if not 0 <= min_score <= 1:
        raise InputError(f"min_score must be in [0, 1], got {min_score}")


def check_name(name: str, names: Collection[str]) -> None:
    if name not in names:
        raise InputError(f"no object is named '{name}'; expected one of {', '.join(names)}")


def validate_names(requested_names: Collection[str] | None, names: Collection[str]) -> Collection[str]:
    """Return `requested_names`, which may be a single string, or all `names` if it is None."""
    if requested_names is None:
        return names
    if isinstance(requested_names, str):
        requested_names = [requested_names]
    for name in requested_names:
        check_name(name, names)
    return requested_names


def validate_image(image: ImageLike, camera: Camera) -> np.ndarray:
    rgb = read_image(image) if isinstance(image, str | PathLike) else as_rgb(np.asarray(image))
    height, width = rgb.shape[:2]
    if (width, height) != (camera.width, camera.height):
        if (height, width) == (camera.width, camera.height):
            advice = t"Images are rotated by their EXIF orientation, so calibrate in the same orientation"
        elif abs(camera.height * width / camera.width - height) <= 1:
            rescale_advice = t"{Parameter('rescale', True, 'give')}, or "
            advice = t"If the image was only scaled, {rescale_advice}use Camera.resized"
        else:
            advice = t"The aspect ratios differ, so the camera cannot be rescaled: calibrate at this size"
        raise InputError(
            t"the image is {width}×{height}, but the camera was calibrated at "
            t"{camera.width}×{camera.height}. {advice}"
        )
    return rgb


def validate_detections(boxes: BoxesLike, camera: Camera, names: Collection[str]) -> list[Detection]:
    if len(boxes) > MAX_BOXES:
        raise InputError(f"got {len(boxes):,} boxes; the limit is {MAX_BOXES:,}")
    return [
        _validate_detection(box if isinstance(box, Detection) else Detection(box), camera, names)
        for box in boxes
    ]


def _validate_detection(detection: Detection, camera: Camera, names: Collection[str]) -> Detection:
    box, image_size = Box.from_values(detection.box), f"{camera.width}×{camera.height}"
    if not box.intersects_image(camera.width, camera.height):
        raise InputError(f"the box {box} (X,Y,W,H in pixels) covers no pixel of the {image_size} image")
    if detection.name is not None:
        check_name(detection.name, names)
    if detection.mask is not None and np.shape(detection.mask) != (camera.height, camera.width):
        mask_size = "×".join(map(str, np.shape(detection.mask)[::-1]))
        raise InputError(f"the mask is {mask_size}, but the image is {image_size}")
    mask = None if detection.mask is None else np.asarray(detection.mask) > 0
    return replace(detection, box=box, mask=mask, score=float(detection.score))
