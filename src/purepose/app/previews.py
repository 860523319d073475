"""Images at the size that the page displays them, so that their lines and labels stay legible."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import cv2
import numpy as np

from purepose.files.images import read_image
from purepose.geometry.camera import Camera
from purepose.rendering.drawing import YELLOW

Corners = Sequence[tuple[float, float]]  # As fractions of the photo's width and height.
_MAX_PHOTO_SIZE, _OVERLAY_SIZE = 960, 440
_MIN_REGION_SIZE, _REGION_PADDING = 160, 1.6


@lru_cache(1)
def read_preview(photo_path: str) -> np.ndarray:
    image = read_image(photo_path)
    return _resize_image(image, min(max(image.shape), _MAX_PHOTO_SIZE))


def draw_corners(photo_path: str, corners: Corners) -> np.ndarray:
    image = read_preview(photo_path).copy()
    pixels = [np.multiply(corner, image.shape[1::-1]).astype(int).tolist() for corner in corners]
    if pixels:
        thickness = max(round(max(image.shape) / 240), 1)
        cv2.drawMarker(image, pixels[0], YELLOW, markerSize=10 * thickness, thickness=thickness)
        cv2.rectangle(image, pixels[0], pixels[-1], YELLOW, thickness)
    return image


def zoom_to_points(image: np.ndarray, camera: Camera, points: np.ndarray) -> tuple[np.ndarray, Camera]:
    """Return the region round `points` (n, 3) of the camera frame at the overlay's size, and its camera."""
    image_size, pixels = np.array([camera.width, camera.height]), camera.project(points)
    low, high = pixels.min(axis=0).clip(0, image_size), pixels.max(axis=0).clip(0, image_size)
    size = np.minimum(max(_REGION_PADDING * (high - low).max(), _MIN_REGION_SIZE), image_size).astype(int)
    left, top = ((low + high - size) / 2).clip(0, image_size - size).astype(int).tolist()
    width, height = size.tolist()
    region = _resize_image(image[top : top + height, left : left + width], _OVERLAY_SIZE)
    cropped = replace(camera, cx=camera.cx - left, cy=camera.cy - top, width=width, height=height)
    return region, cropped.resized(region.shape[1], region.shape[0])


def _resize_image(image: np.ndarray, max_size: int) -> np.ndarray:
    scale = max_size / max(image.shape[:2])
    size = [max(round(scale * side), 1) for side in image.shape[1::-1]]
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)
