"""Calibrated cameras."""

from dataclasses import dataclass, replace
from math import isfinite
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Self

import cv2
import numpy as np
from numpy.typing import ArrayLike

from purepose.errors import InputError

CameraModel = Literal["pinhole", "brown_conrady", "fisheye", "rectified"]
MAX_MODEL_ERROR = 0.5  # Pixels. A term that Camera cannot represent is rejected if it moves a point further.
MAX_CENTRE_OFFSET = 0.09  # Of the image's width or height.
_MIN_FOV = 3.2  # Degrees. Above π, so that any angle in radians is rejected.
_MAX_PINHOLE_FOV, _MAX_FISHEYE_FOV = 140, 360
_MAX_PIXEL_ASPECT = 1.5  # Anamorphic video, and frames resized to another shape, reach 1.33.
_UNDISTORT_UNTIL = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 100, 1e-10)


@dataclass(frozen=True)
class Camera:
    """OpenCV's camera: x right, y down, z forward, and pixel (i, j) centred on (i, j).

    `distortion` is (k1, k2, p1, p2[, k3[, k4, k5, k6[, s1…s4[, τx, τy]]]]), or (k1…k4) for a fisheye.
    One that `is_guessed` was not calibrated, which widens the uncertainty of its poses.
    `is_rectified` records that the values come from a calibration's projection matrix.
    """

    fx: float
    fy: float
    cx: float
    cy: float
    width: int
    height: int
    distortion: tuple[float, ...] = ()
    fisheye: bool = False
    is_guessed: bool = False
    is_rectified: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "distortion", tuple(float(k) for k in self.distortion))
        if not all(map(isfinite, (self.fx, self.fy, self.cx, self.cy, *self.distortion))):
            raise InputError("the camera has a value that is not a finite number")
        if min(self.fx, self.fy, self.width, self.height) <= 0:
            raise InputError(
                f"the camera's focal lengths ({self.fx:g}, {self.fy:g}) and size "
                f"({self.width}×{self.height}) must be above zero"
            )
        counts = (4,) if self.fisheye else (0, 4, 5, 8, 12, 14)
        if len(self.distortion) not in counts:
            raise InputError(
                f"the camera has {len(self.distortion)} distortion coefficients; "
                f"its model takes {' or '.join(map(str, counts))}"
            )

    @classmethod
    def from_file(
        cls,
        path: str | PathLike[str],
        size: tuple[int, int] | None = None,
        *,
        rectified: bool = False,
        camera_id: str | int | None = None,
        allow_unusual: bool = False,
    ) -> Camera:
        """Read a calibration. `size`, the images' width and height, is required if the file states none.

        `rectified` selects the projection matrix, `camera_id` selects one of several cameras, and
        `allow_unusual` skips `check_plausibility`.
        """
        from purepose.files.cameras import read_camera

        return read_camera(Path(path), size, rectified, camera_id, allow_unusual)

    @classmethod
    def from_camera_info(
        cls, message: Any, *, rectified: bool = False, allow_unusual: bool = False
    ) -> Camera:
        """Convert a ROS 1 or ROS 2 `sensor_msgs/CameraInfo`, or a mapping of its fields.

        `roi` and `binning_*` are applied. `rectified` selects `P`, for `image_rect` topics.
        """
        from purepose.files.cameras import convert_camera_info

        return convert_camera_info(message, rectified, allow_unusual)

    @classmethod
    def from_exif(cls, photo: str | PathLike[str], *, allow_unusual: bool = False) -> Camera:
        """Approximate the camera from an image file's EXIF focal length."""
        from purepose.files.cameras import Cameras

        return Cameras(None, allow_unusual=allow_unusual).of(Path(photo), None)

    @classmethod
    def from_fov(cls, degrees: float, width: int, height: int, *, allow_unusual: bool = False) -> Self:
        """Approximate the camera from its horizontal field of view."""
        if not 0 < degrees < 170:
            raise InputError(f"a field of view lies between 0 and 170 degrees, not {degrees:g}")
        if not (allow_unusual or _MIN_FOV <= degrees <= _MAX_PINHOLE_FOV):
            raise _build_implausible_error(
                f"the field of view is {degrees:g}°; expected {_MIN_FOV}° to {_MAX_PINHOLE_FOV}°, "
                "in degrees and not radians"
            )
        focal = float(width / 2 / np.tan(np.radians(degrees) / 2))
        return cls(focal, focal, (width - 1) / 2, (height - 1) / 2, width, height, is_guessed=True)

    @classmethod
    def from_matrix(
        cls,
        matrix: ArrayLike,
        width: int,
        height: int,
        distortion: ArrayLike = (),
        fisheye: bool = False,
        is_guessed: bool = False,
    ) -> Self:
        values = np.asarray(matrix, float).ravel()
        if len(values) != 9 or not np.allclose(values[[3, 6, 7, 8]], [0, 0, 0, 1], atol=1e-6):
            raise InputError("the camera matrix must be fx 0 cx, 0 fy cy, 0 0 1, row by row")
        fx, skew, cx, _, fy, cy = values[:6].tolist()
        camera = cls(fx, fy, cx, cy, width, height, tuple(np.ravel(distortion)), fisheye, is_guessed)
        if not (skew_error := abs(skew) * max(cy, height - cy) / fy) <= MAX_MODEL_ERROR:
            raise InputError(
                f"the camera matrix has a skew of {skew:g}, which is unsupported and moves points by "
                f"{skew_error:.1f} pixels: calibrate with the skew fixed at 0"
            )
        return camera

    @property
    def matrix(self) -> np.ndarray:
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]], float)

    @property
    def is_pinhole(self) -> bool:
        return not self.fisheye and not any(self.distortion)

    @property
    def model(self) -> CameraModel:
        """The name of the projection model, as results report it."""
        if self.is_pinhole:
            return "rectified" if self.is_rectified else "pinhole"
        return "fisheye" if self.fisheye else "brown_conrady"

    @property
    def centre_offset(self) -> float:
        """The principal point's offset from the image centre, as a fraction of the width or height."""
        return max(abs((self.cx + 0.5) / self.width - 0.5), abs((self.cy + 0.5) / self.height - 0.5))

    def check_plausibility(self, max_centre_offset: float = MAX_CENTRE_OFFSET) -> None:
        """Reject intrinsics that are more likely in another unit, or for another image size, than real."""
        size = f"{self.width}×{self.height}"
        half_extent = max(self.width / self.fx, self.height / self.fy) / 2
        fov = 2 * np.degrees(half_extent if self.fisheye else np.arctan(half_extent))
        max_fov = _MAX_FISHEYE_FOV if self.fisheye else _MAX_PINHOLE_FOV
        if not _MIN_FOV <= fov <= max_fov:
            raise _build_implausible_error(
                f"the focal length (fx={self.fx:g}, fy={self.fy:g}) gives a field of view of {fov:.1f}° at "
                f"{size}; expected {_MIN_FOV}° to {max_fov}°, with fx and fy in pixels"
            )
        if max(self.fx / self.fy, self.fy / self.fx) > _MAX_PIXEL_ASPECT:
            raise _build_implausible_error(
                f"fx={self.fx:g} and fy={self.fy:g} differ by a factor of more than {_MAX_PIXEL_ASPECT}"
            )
        if self.centre_offset > max_centre_offset:
            raise _build_implausible_error(
                f"the principal point (cx={self.cx:g}, cy={self.cy:g}) implies images of about "
                f"{2 * self.cx:.0f}×{2 * self.cy:.0f}, not {size}. State the width and height at which the "
                "camera was calibrated, and give --rescale-camera for scaled images"
            )

    def resized(self, width: int, height: int) -> Camera:
        """The camera of the same photo, scaled to another size."""
        sx, sy = width / self.width, height / self.height
        cx, cy = sx * (self.cx + 0.5) - 0.5, sy * (self.cy + 0.5) - 0.5
        return replace(self, fx=sx * self.fx, fy=sy * self.fy, cx=cx, cy=cy, width=width, height=height)

    def project(self, points: np.ndarray) -> np.ndarray:
        """Pixels (..., 2) of points (..., 3) in front of the camera."""
        if self.is_pinhole:
            pixels, depths = np.empty((*points.shape[:-1], 2)), points[..., 2]
            pixels[..., 0] = points[..., 0] / depths * self.fx + self.cx
            pixels[..., 1] = points[..., 1] / depths * self.fy + self.cy
            return pixels
        project = cv2.fisheye.projectPoints if self.fisheye else cv2.projectPoints
        flat, still = np.array(points, float).reshape(-1, 1, 3), np.zeros(3)
        return project(flat, still, still, self.matrix, np.array(self.distortion))[0].reshape(
            *points.shape[:-1], 2
        )

    def rays(self, pixels: np.ndarray) -> np.ndarray:
        """The points (..., 3) at z = 1 that project to pixels (..., 2)."""
        pixels = np.asarray(pixels)
        rays = np.ones((*pixels.shape[:-1], 3))
        if self.is_pinhole:
            rays[..., 0], rays[..., 1] = (
                (pixels[..., 0] - self.cx) / self.fx,
                (pixels[..., 1] - self.cy) / self.fy,
            )
        else:
            undistort = cv2.fisheye.undistortPoints if self.fisheye else cv2.undistortPoints
            flat = np.array(pixels, float).reshape(-1, 1, 2)
            plane = undistort(flat, self.matrix, np.array(self.distortion), criteria=_UNDISTORT_UNTIL)
            rays[..., :2] = plane.reshape(pixels.shape)
        return rays

    def pixel_grid(self) -> np.ndarray:
        """The centre of every pixel, shape (height, width, 2)."""
        return np.stack(np.meshgrid(np.arange(self.width), np.arange(self.height)), axis=-1).astype(float)


def _build_implausible_error(cause: str) -> InputError:
    return InputError(
        f"{cause}. If the camera is correct, give --allow-unusual-camera (allow_unusual=True in Python)"
    )
