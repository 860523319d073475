"""A camera's intrinsic parameters, and their validation."""

from dataclasses import dataclass, replace
from math import isfinite
from string.templatelib import Template
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from purepose.errors import InputError, Parameter
from purepose.io.orientation import get_orientation_transform

CameraModel = Literal["pinhole", "brown_conrady", "fisheye", "rectified"]
MAX_MODEL_ERROR = 0.5  # Pixels. An unsupported term is rejected if it moves a point further.
MAX_CENTRE_OFFSET = 0.09  # Of the image's width or height.
_MIN_FOV = 3.2  # Degrees. Above π, so that any angle in radians is rejected.
_MAX_PINHOLE_FOV, _MAX_FISHEYE_FOV = 140, 360
_MAX_PIXEL_ASPECT = 1.5  # Anamorphic video, and frames resized to another shape, reach 1.33.


@dataclass(frozen=True)
class Intrinsics:
    """OpenCV's intrinsics, in pixels, with pixel (i, j) centred on (i, j).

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
    def from_fov(cls, degrees: float, width: int, height: int, *, allow_unusual: bool = False) -> Self:
        """Approximate the camera from its horizontal field of view."""
        if not 0 < degrees < 170:
            raise InputError(f"a field of view lies between 0 and 170 degrees, not {degrees:g}")
        if not (allow_unusual or _MIN_FOV <= degrees <= _MAX_PINHOLE_FOV):
            raise _build_implausible_error(
                t"the field of view is {degrees:g}°; expected {_MIN_FOV}° to {_MAX_PINHOLE_FOV}°, "
                t"in degrees and not radians"
            )
        focal_length = float(width / 2 / np.tan(np.radians(degrees) / 2))
        cx, cy = (width - 1) / 2, (height - 1) / 2
        return cls(focal_length, focal_length, cx, cy, width, height, is_guessed=True)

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
                t"the focal length (fx={self.fx:g}, fy={self.fy:g}) gives a field of view of {fov:.1f}° at "
                t"{size}; expected {_MIN_FOV}° to {max_fov}°, with fx and fy in pixels"
            )
        if max(self.fx / self.fy, self.fy / self.fx) > _MAX_PIXEL_ASPECT:
            raise _build_implausible_error(
                t"fx={self.fx:g} and fy={self.fy:g} differ by a factor of more than {_MAX_PIXEL_ASPECT}"
            )
        if self.centre_offset > max_centre_offset:
            rescale_advice = t", and {Parameter('rescale', True, 'give')} for scaled images"
            raise _build_implausible_error(
                t"the principal point (cx={self.cx:g}, cy={self.cy:g}) implies images of about "
                t"{2 * self.cx:.0f}×{2 * self.cy:.0f}, not {size}. State the width and height at which the "
                t"camera was calibrated{rescale_advice}"
            )

    def resized(self, width: int, height: int) -> Self:
        """Return the intrinsics of the same image after resizing."""
        sx, sy = width / self.width, height / self.height
        cx, cy = sx * (self.cx + 0.5) - 0.5, sy * (self.cy + 0.5) - 0.5
        return replace(self, fx=sx * self.fx, fy=sy * self.fy, cx=cx, cy=cy, width=width, height=height)


def _build_implausible_error(cause: Template) -> InputError:
    return InputError(cause + t". If the camera is correct, {Parameter('allow_unusual', True, 'give')}")


def orient_camera(camera: Intrinsics, orientation: int) -> Intrinsics:
    """Return the upright image's camera. `camera` has no thin-prism or tilt coefficients."""
    swaps_axes, reverses_x, reverses_y = get_orientation_transform(orientation)
    has_tangential_terms = bool(camera.distortion) and not camera.fisheye
    p1, p2 = camera.distortion[2:4] if has_tangential_terms else (0.0, 0.0)
    fx, fy, cx, cy, width, height = camera.fx, camera.fy, camera.cx, camera.cy, camera.width, camera.height
    # (p2, p1) transforms as a vector in the image plane.
    if swaps_axes:
        fx, fy, cx, cy, width, height, p1, p2 = fy, fx, cy, cx, height, width, p2, p1
    if reverses_x:
        cx, p2 = width - 1 - cx, -p2
    if reverses_y:
        cy, p1 = height - 1 - cy, -p1
    distortion = camera.distortion
    if has_tangential_terms:
        distortion = (*distortion[:2], p1, p2, *distortion[4:])
    return replace(camera, fx=fx, fy=fy, cx=cx, cy=cy, width=width, height=height, distortion=distortion)
