"""Pictures for people."""

from collections.abc import Sequence
from itertools import combinations, product

import cv2
import numpy as np

from purepose.geometry.camera import Camera
from purepose.geometry.crop import Crop
from purepose.geometry.mesh import Mesh
from purepose.geometry.pose import Pose
from purepose.rendering.labels import render_text
from purepose.rendering.rasteriser import DepthRender

GREEN, YELLOW, WHITE = (0, 255, 90), (255, 220, 0), (255, 255, 255)
_AXIS_COLOURS = (255, 40, 40), (40, 200, 40), (60, 110, 255)
_SUBPIXEL_BITS = 4
_FONT_SIZE = 13  # Pixels, per pixel of line width.
_PIECES = np.linspace(0, 1, 16)[:, None]


def draw_pose(image: np.ndarray, camera: Camera, mesh: Mesh, cam_from_obj: Pose, label: str = "") -> None:
    """Draw the 3D box, the mesh file's axes (x red, y green, z blue) and, on top, the outline, in place."""
    draw_box(image, camera, mesh.extents, cam_from_obj @ Pose(np.eye(3), mesh.centre), label)
    draw_axes(image, camera, mesh.centre, mesh.diameter, cam_from_obj)
    draw_outline(image, camera, mesh, cam_from_obj, GREEN, weight=2)


def draw_box(image: np.ndarray, camera: Camera, size: np.ndarray, cam_from_box: Pose, label: str) -> None:
    signs = np.array(list(product((-0.5, 0.5), repeat=3)))
    corners = cam_from_box.apply(signs * size)
    for a, b in combinations(range(8), 2):
        if np.count_nonzero(signs[a] != signs[b]) == 1:
            draw_path(image, camera, _line(corners[a], corners[b]), YELLOW)
    if label and (corners[:, 2] > 0).all():
        draw_label(
            image, label, np.clip(camera.project(corners).min(axis=0), 0, (camera.width, camera.height))
        )


def draw_axes(
    image: np.ndarray, camera: Camera, centre: np.ndarray, diameter: float, cam_from_obj: Pose
) -> None:
    # An origin far from the mesh would put the axes out of the picture.
    origin = centre if np.linalg.norm(centre) > 1.5 * diameter else np.zeros(3)
    for axis, colour in zip(np.eye(3), _AXIS_COLOURS, strict=True):
        path = _line(origin, origin + axis * diameter * 0.4)
        draw_path(image, camera, cam_from_obj.apply(path), colour, weight=2)


def draw_outline(
    image: np.ndarray, camera: Camera, mesh: Mesh, cam_from_obj: Pose, colour: tuple, weight: int = 1
) -> None:
    crop = Crop.around_points(cam_from_obj.apply(mesh.extremes), 512, 1.05)
    if (across := 1.5 * crop.photo_pixels_across(camera)) < crop.size:
        crop = crop.resized(int(across) + 8)
    mask = DepthRender(crop.camera).draw(mesh, crop.crop_from_cam @ cam_from_obj).mask
    for contour in cv2.findContours(mask.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]:
        pixels = np.vstack([contour[::3, 0], contour[0]])
        draw_path(image, camera, crop.crop_from_cam.inverse().apply(crop.camera.rays(pixels)), colour, weight)


def draw_label(image: np.ndarray, text: str, corner: Sequence[float] | np.ndarray) -> None:
    """Draw white text on black above `corner`, moved inside the image if it would leave it."""
    coverage = render_text(text, _FONT_SIZE * _line_width(image))[: image.shape[0], : image.shape[1]]
    height, width = coverage.shape
    left = np.clip(int(corner[0]), 0, image.shape[1] - width)
    top = np.clip(int(corner[1]) - height - 2 * _line_width(image), 0, image.shape[0] - height)
    image[top : top + height, left : left + width] = coverage[..., None]


def strip(crop: np.ndarray, latent: np.ndarray, decoded: np.ndarray, side: int = 256) -> np.ndarray:
    """The paper's figure: the crop, the generated latent's first three channels, and the decoded object."""
    shown = cv2.normalize(
        np.ascontiguousarray(latent[:3].transpose(1, 2, 0)), None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U
    )
    shown = cv2.resize(shown, (side, side), interpolation=cv2.INTER_NEAREST)
    return np.hstack([cv2.resize(crop, (side, side)), shown, cv2.resize(decoded, (side, side))])


def sheet(tiles: Sequence[np.ndarray], columns: int) -> np.ndarray:
    """Pictures of one size, in rows."""
    filled = [*tiles, *[np.full_like(tiles[0], 255)] * (-len(tiles) % columns)]
    return np.vstack([np.hstack(filled[start : start + columns]) for start in range(0, len(filled), columns)])


def _line(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """In pieces, which a lens can bend."""
    return start + _PIECES * (end - start)


def _line_width(image: np.ndarray) -> int:
    return max(round(max(image.shape) / 900), 1)


def draw_path(image: np.ndarray, camera: Camera, points: np.ndarray, colour: tuple, weight: int = 1) -> None:
    ahead = points[points[:, 2] > 1e-6]
    if len(ahead) > 1:
        pixels = (np.clip(camera.project(ahead), -1e5, 1e5) * 2**_SUBPIXEL_BITS).round().astype(np.int32)
        cv2.polylines(
            image, [pixels], False, colour, weight * _line_width(image), cv2.LINE_AA, _SUBPIXEL_BITS
        )
