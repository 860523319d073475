"""`purepose.calibrate`: camera calibration from images of a printed board."""

import io
from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image
from scipy.spatial import KDTree

from purepose.errors import (
    InputError,
    Parameter,
    SpellParameter,
    format_message,
    spell_keyword,
    summarise_error,
)
from purepose.geometry.camera import Camera
from purepose.io.bit_depth import BitDepthConverter
from purepose.io.images import load_image

BOARD_SQUARES = 7, 10  # 25 mm squares, which fit A4 and US Letter.
MIN_VIEWS, MAX_VIEWS = 4, 60
MIN_TILT, GOOD_TILT = 10, 30  # Degrees between two views of the board.
GOOD_COVERAGE = 0.75
_MIN_CORNERS = 12
_MAX_DETECTION_SIZE = 2000


@dataclass(frozen=True)
class CalibrationResult:
    """The result of a calibration.

    `error` is the RMS reprojection error in pixels. `coverage` is the fraction of the cells of a 6 × 6 grid
    over the image that contained a corner. `tilt` is the largest angle between two views, in degrees.
    """

    camera: Camera
    error: float
    views: int
    coverage: float
    tilt: float

    @property
    def warnings(self) -> list[str]:
        return self.format_warnings(spell_keyword)

    def format_warnings(self, spell: SpellParameter) -> list[str]:
        """Return a message for each weakness of the calibration, with parameters spelled by `spell`."""
        fisheye = Parameter("fisheye", True)
        checks = [
            (
                self.coverage < GOOD_COVERAGE,
                t"the board covered only {self.coverage:.0%} of the image: show it near the corners too",
            ),
            (
                self.tilt < GOOD_TILT,
                t"the board's tilt varied by only {self.tilt:.0f}°: tilt it further each way",
            ),
            (
                self.error > max(1, self.camera.width / 2000),
                t"the reprojection error is large: keep the board flat and sharp, or try {fisheye}",
            ),
        ]
        messages = [message for is_poor, message in checks if is_poor]
        try:
            self.camera.check_plausibility()
        except InputError as error:
            messages.append(error.template)
        return [format_message(message, spell) for message in messages]


def create_charuco_board() -> cv2.aruco.CharucoBoard:
    return cv2.aruco.CharucoBoard(
        BOARD_SQUARES, 0.025, 0.018, cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_4X4_50)
    )


def encode_board(file_format: str) -> bytes:
    """Encode the board as "pdf" or "png". It may be printed at any size, with a 1:1 aspect ratio."""
    image = create_charuco_board().generateImage((300 * BOARD_SQUARES[0], 300 * BOARD_SQUARES[1]))
    content = io.BytesIO()
    Image.fromarray(np.pad(image, 150, constant_values=255) > 127).save(
        content, file_format, dpi=(304.8, 304.8)
    )
    return content.getvalue()


def calibrate(
    pictures: Iterable[np.ndarray], checkerboard: tuple[int, int] | None = None, fisheye: bool = False
) -> CalibrationResult:
    """Calibrate from RGB images of the ChArUco board, or of a plain checkerboard.

    `checkerboard` is the number of inner corners along each axis.
    """
    if checkerboard and not 3 <= min(checkerboard) <= max(checkerboard) <= 100:
        raise InputError("a checkerboard must have from 3 to 100 inner corners along each axis")
    views, size, stride, count = [], None, 1, 0
    converter = BitDepthConverter()
    for count, image in enumerate((load_image(source, converter) for source in pictures), 1):
        if image.shape[1::-1] != (size := size or image.shape[1::-1]):
            raise InputError(
                f"image {count} is {image.shape[1]}×{image.shape[0]}, but the first is "
                f"{size[0]}×{size[1]}: keep one resolution, and hold the camera one way up"
            )
        if count % stride == 0 and (
            view := _detect_corners(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), checkerboard)
        ):
            views.append(view)
        if len(views) > MAX_VIEWS:  # Subsample a long video uniformly.
            views, stride = views[::2], 2 * stride
    if size is None or len(views) < MIN_VIEWS:
        hint = (
            t"its corners are counted inside, where four squares meet"
            if checkerboard
            else t"for a plain one, give {Parameter('checkerboard')}"
        )
        raise InputError(
            t"the board shows in {len(views)} of {count} images, and {MIN_VIEWS} are needed; {hint}"
        )
    points, pixels = map(list, zip(*views, strict=True))
    try:
        if fisheye:
            flags = cv2.CALIB_RECOMPUTE_EXTRINSIC | cv2.CALIB_FIX_SKEW
            object_points, image_points = (
                [array[None].astype(float) for array in arrays] for arrays in (points, pixels)
            )
            error, matrix, distortion, rvecs, _ = cv2.fisheye.calibrate(
                object_points, image_points, size, None, None, flags=flags
            )
        else:
            error, matrix, distortion, rvecs, _ = cv2.calibrateCamera(points, pixels, size, None, None)
    except cv2.error as exception:
        raise InputError(f"no camera fits these images ({summarise_error(exception)})") from exception
    normals = np.array([cv2.Rodrigues(rvec)[0][:, 2] for rvec in rvecs])
    tilt = float(np.degrees(np.arccos(min(np.abs(normals @ normals.T).min(), 1))))
    if tilt < MIN_TILT:
        raise InputError(
            "the board faces one way in all images, which leaves the focal length unknown: tilt it"
        )
    coverage = len(np.unique(np.clip(6 * np.vstack(pixels) // size, 0, 5), axis=0)) / 36
    return CalibrationResult(
        Camera.from_matrix(matrix, size[0], size[1], distortion, fisheye),
        error,
        len(views),
        coverage,
        tilt,
    )


def _detect_corners(
    grey: np.ndarray, checkerboard: tuple[int, int] | None
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the corners' board coordinates (n, 3) and pixels (n, 2), or None if detection fails."""
    downscale_factor = max(max(grey.shape) / _MAX_DETECTION_SIZE, 1)
    downscaled = cv2.resize(grey, None, None, 1 / downscale_factor, 1 / downscale_factor, cv2.INTER_AREA)
    if checkerboard:
        is_found, pixels = cv2.findChessboardCornersSB(downscaled, checkerboard)
        if not is_found:
            return None
        points = np.array([(x, y, 0) for y in range(checkerboard[1]) for x in range(checkerboard[0])])
    else:
        board = create_charuco_board()
        pixels, ids, _, _ = cv2.aruco.CharucoDetector(board).detectBoard(downscaled)
        if ids is None or len(ids) < _MIN_CORNERS or board.checkCharucoCornersCollinear(ids):
            return None
        points = board.getChessboardCorners()[ids.ravel()]
    pixels = ((pixels.reshape(-1, 2) + 0.5) * downscale_factor - 0.5).astype(np.float32)
    # Refine at full resolution, in a window that excludes the markers.
    half_window = max(int(0.1 * np.median(KDTree(pixels).query(pixels, 2)[0][:, 1])), 2)
    criteria = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 30, 0.01
    return points.astype(np.float32), cv2.cornerSubPix(
        grey, pixels, (half_window, half_window), (-1, -1), criteria
    ).reshape(-1, 2)
