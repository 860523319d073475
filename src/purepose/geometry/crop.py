"""The crop as a virtual camera."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import frexp

import cv2
import numpy as np

from purepose.compiled import kernel
from purepose.geometry.box import Box
from purepose.geometry.camera import Camera
from purepose.geometry.pose import Pose, rotation_about, rotation_onto, turned_point

_CORNERS = np.array([(-1, -1, 1), (-1, 1, 1), (1, -1, 1), (1, 1, 1)])
_MAX_PIXEL_COORDINATE = 1e6  # Outside any image.


@dataclass(frozen=True, eq=False)
class Crop:
    """A square pinhole camera that shares the real one's centre and is turned towards the object.

    An object looks the same in it wherever it lies in the photo, and whatever lens took that.
    `reach` is the tangent of half its field of view.
    """

    crop_from_cam: Pose
    reach: float
    size: int

    @classmethod
    def around_points(cls, points: np.ndarray, size: int, padding: float, roll: float = 0.0) -> Crop:
        """The crop that frames points (n, 3) of the camera frame, `padding` times as wide as they are."""
        aim, turn = _mean_direction(points), rotation_about((0, 0, 1), roll)
        for _ in range(2):  # The first round aims at the middle; the second measures from there.
            rotation = turn @ rotation_onto(aim).T
            x, y, side = _bounds(points, rotation)
            aim = (x, y, 1) @ rotation
        return cls(Pose(rotation, np.zeros(3)), padding * side / 2, size)

    @classmethod
    def around_box(cls, box: Box, camera: Camera, size: int, padding: float) -> Crop:
        sides = np.array([[0, 0.5], [1, 0.5], [0.5, 0], [0.5, 1]]) * (box.width, box.height) + (box.x, box.y)
        return cls.around_points(camera.rays(sides), size, padding)

    @cached_property
    def camera(self) -> Camera:
        focal, middle = self.size / (2 * self.reach), (self.size - 1) / 2
        return Camera(focal, focal, middle, middle, self.size, self.size)

    @cached_property
    def _pixels(self) -> dict[Camera, np.ndarray]:
        return {}

    def rolled(self, angle: float) -> Crop:
        """The same view with the picture turned clockwise by `angle` radians."""
        turn = Pose.from_rotation(rotation_about((0, 0, 1), angle))
        return replace(self, crop_from_cam=turn @ self.crop_from_cam)

    def resized(self, size: int) -> Crop:
        return self if size == self.size else replace(self, size=size)

    def photo_pixels(self, camera: Camera) -> np.ndarray:
        """Where each pixel of the crop lies in the photo, shape (size, size, 2)."""
        if camera in self._pixels:
            return self._pixels[camera]
        build = cv2.fisheye.initUndistortRectifyMap if camera.fisheye else cv2.initUndistortRectifyMap
        distortion = np.array(camera.distortion or (0.0,) * 4)
        rotation, shape = self.crop_from_cam.rotation, (self.size, self.size)
        maps = build(camera.matrix, distortion, rotation, self.camera.matrix, shape, cv2.CV_32FC1)
        pixels = cv2.merge(maps)
        if camera.fisheye:  # OpenCV maps a ray behind the camera to infinity.
            pixels = pixels.clip(-_MAX_PIXEL_COORDINATE, _MAX_PIXEL_COORDINATE)
        return self._pixels.setdefault(camera, pixels)

    def photo_pixels_across(self, camera: Camera) -> float:
        """How many pixels of the photo the crop's side spans, at its middle."""
        step = 1e-3
        rays = np.array([[0, 0, 1], [step, 0, 1], [0, step, 1]]) @ self.crop_from_cam.rotation
        (x, y), (x1, y1), (x2, y2) = camera.project(rays).tolist()
        return 2 * self.reach * abs((x1 - x) * (y2 - y) - (x2 - x) * (y1 - y)) ** 0.5 / step

    def cut(self, image: np.ndarray, camera: Camera) -> np.ndarray:
        """What the crop sees of an image taken by `camera`; zero beyond the image's border."""
        halvings = frexp(self.photo_pixels_across(camera) / self.size / 1.5)[1]
        if halvings <= 0 and camera.is_pinhole:
            return self._warped(image, camera.matrix @ self.crop_from_cam.rotation.T)
        pixels = self.photo_pixels(camera)
        if halvings > 0:  # Average first, or fine detail would alias.
            image, pixels = _shrunk(image, pixels, halvings)
        return cv2.remap(image, pixels, None, cv2.INTER_LINEAR)

    def cut_mask(self, mask: np.ndarray, camera: Camera) -> np.ndarray:
        """How much of each of the crop's pixels a mask of the photo covers, from 0 to 1."""
        return self.cut(mask * np.uint8(255), camera) / np.float32(255)

    def cut_depth(self, depth: np.ndarray, camera: Camera) -> np.ndarray:
        """A depth image along the crop's own axis. Blending pixels would smear its holes and steps."""
        slants = self.camera.rays(self.camera.pixel_grid()) @ self.crop_from_cam.rotation[:, 2]
        return cv2.remap(depth, self.photo_pixels(camera), None, cv2.INTER_NEAREST) / slants

    def carried(self, mask: np.ndarray, other: Crop) -> np.ndarray:
        """A picture of any size that fills this crop, as another crop sees it."""
        turn = self.crop_from_cam.rotation @ other.crop_from_cam.rotation.T
        return other._warped(mask, self.resized(len(mask)).camera.matrix @ turn)

    def coverage(self, camera: Camera) -> np.ndarray:
        """One at the pixels of the crop that lie inside the photo, and zero elsewhere."""
        last = camera.width - 1, camera.height - 1
        if camera.is_pinhole:
            corners = _CORNERS * (self.reach, self.reach, 1) @ self.crop_from_cam.rotation
            pixels = camera.project(corners)
            if corners[:, 2].min() > 0 and pixels.min() >= 0 and (pixels <= last).all():
                return np.ones((self.size, self.size), np.float32)
        return (cv2.inRange(self.photo_pixels(camera), (0, 0), last) > 0).astype(np.float32)

    def _warped(self, picture: np.ndarray, pixel_from_ray: np.ndarray) -> np.ndarray:
        step, first = 2 * self.reach / self.size, self.reach * (1 / self.size - 1)
        homography = pixel_from_ray @ np.array([[step, 0, first], [0, step, first], [0, 0, 1]])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpPerspective(picture, homography, (self.size,) * 2, flags=flags)


@kernel
def _mean_direction(points: np.ndarray) -> np.ndarray:
    total = np.zeros(3)
    for i in range(len(points)):
        length = np.sqrt(points[i, 0] ** 2 + points[i, 1] ** 2 + points[i, 2] ** 2)
        for axis in range(3):
            total[axis] += points[i, axis] / length
    return total


@kernel
def _bounds(points: np.ndarray, rotation: np.ndarray) -> tuple[float, float, float]:
    """The centre and the longer side of the box round the turned points' picture on the plane z = 1."""
    nearest = 0.05 * np.abs(points).max()
    left, right, top, bottom = np.inf, -np.inf, np.inf, -np.inf
    for i in range(len(points)):
        x, y, z = turned_point(rotation, points, i)
        x, y = x / max(z, nearest), y / max(z, nearest)
        left, right, top, bottom = min(left, x), max(right, x), min(top, y), max(bottom, y)
    return (left + right) / 2, (top + bottom) / 2, max(right - left, bottom - top)


def _shrunk(image: np.ndarray, pixels: np.ndarray, halvings: int) -> tuple[np.ndarray, np.ndarray]:
    """The region of `image` that `pixels` touch, reduced, and the pixels within it.

    OpenCV halves a picture many times faster than it reduces one by any other factor.
    """
    limit = np.array(image.shape[1::-1])
    factor = 1 << (halvings := min(halvings, int(limit.min()).bit_length() - 1))
    border = np.vstack([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
    # The border does not bound the interior if the crop reaches behind the camera.
    box = Box.around(border if np.abs(border).max() < _MAX_PIXEL_COORDINATE else np.array([(0, 0), limit]))
    start = np.clip(np.array([box.x, box.y]) - factor, 0, limit - factor).astype(int)
    stop = np.clip(np.array([box.x + box.width, box.y + box.height]) + 2 * factor, start + factor, limit)
    stop = start + (stop.astype(int) - start) // factor * factor
    small = image[start[1] : stop[1], start[0] : stop[0]]
    for _ in range(halvings):
        small = cv2.resize(small, None, None, 0.5, 0.5, cv2.INTER_AREA)
    return small, cv2.transform(pixels, np.column_stack([np.eye(2) / factor, (0.5 - start) / factor - 0.5]))
