"""DISP6D inference on crops."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.special import expit

from purepose.features.dinov2 import check_encoder
from purepose.features.encoder import ImageEncoder
from purepose.features.viewpoints import build_template_crop
from purepose.geometry.camera import Camera
from purepose.geometry.mesh import Mesh
from purepose.geometry.pose import normalise_vectors, rotation_from_z_axis
from purepose.methods.disp6d.storage import DEFAULT_CROP_PADDING, Disp6dGraphs
from purepose.rendering.rasteriser import SurfaceRender
from purepose.runtime.inference import Network, open_graphs

CROP_PADDING = 1.2  # For training a new network. Inference uses `Disp6dModel.crop_padding`.
MASK_SIZE = 48
_MIN_DISTANCE = 1.5  # In object radii. Keeps every point in front of the camera.
PARTS_MODEL_PATH, CATEGORIES_MODEL_PATH = (
    Path(__file__).parents[2] / f"weights/{name}.pose" for name in ("parts", "categories")
)


@dataclass(frozen=True, eq=False)
class Disp6dEncoding:
    """The encoder's output for one crop: the `shape` and `pose` codes, a mask and a box.

    `visible` (48, 48) is the probability that the object is visible. `amodal_box` is the square around the
    whole object, including occluded regions, in half crop widths: x, y and the log of its half width.
    """

    shape: np.ndarray
    pose: np.ndarray
    visible: np.ndarray
    amodal_box: np.ndarray


@dataclass(frozen=True, eq=False)
class Disp6dModel:
    networks: Mapping[str, Network]
    crop_size: int
    crop_padding: float
    backbone: ImageEncoder | None

    def encode_crop(self, crop: np.ndarray) -> Disp6dEncoding:
        return self.encode(prepare_encoder_input(crop, self.backbone)[None])[0]

    def encode(self, inputs: np.ndarray) -> list[Disp6dEncoding]:
        return [
            Disp6dEncoding(shape, pose, expit(mask_logits), amodal_box.astype(float))
            for shape, pose, mask_logits, amodal_box in zip(*self.networks["encode"](inputs), strict=True)
        ]

    def decode(self, shape_code: np.ndarray, pose_code: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the uint8 RGB pure render and the last channel, which is depth in a category model."""
        channels = self.networks["decode"](shape_code[None], pose_code[None])[0][0]
        return (255 * channels[:3].transpose(1, 2, 0)).astype(np.uint8, order="C"), channels[-1]


def prepare_encoder_input(crop: np.ndarray, backbone: ImageEncoder | None) -> np.ndarray:
    """Return the backbone's token map for `crop`, or `crop` itself if `backbone` is None."""
    if backbone is None:
        return crop
    return backbone(crop).reshape(backbone.grid_size, backbone.grid_size, -1).astype(np.float16)


def render_template(mesh: Mesh, rotation: np.ndarray, size: int, padding: float = CROP_PADDING) -> np.ndarray:
    """Return the pure render at `rotation`, where `padding` is that of a detection's crop."""
    crop, crop_from_obj = build_template_crop(mesh, rotation, size, padding)
    return SurfaceRender(crop.camera).draw(mesh, crop_from_obj).render_pure_image()


def make_depth_camera(size: int, distance: float) -> Camera:
    """Return the camera of the decoded depth image. At a `distance` of one diagonal it equals the paper's."""
    focal_length, principal_point = 140 / 128 * size * distance, (size - 1) / 2
    return Camera(focal_length, focal_length, principal_point, principal_point, size, size)


def compute_amodal_box(points: np.ndarray, tan_half_fov: float) -> np.ndarray:
    """Return `Disp6dEncoding.amodal_box` for an object's `points` (n, 3) in the crop's frame."""
    normalised_points = points[:, :2] / points[:, 2:] / tan_half_fov
    low, high = normalised_points.min(axis=0), normalised_points.max(axis=0)
    return np.append((low + high) / 2, np.log((high - low).max() / 2 + 1e-9))


def solve_translation(amodal_box: np.ndarray, tan_half_fov: float, offsets: np.ndarray) -> np.ndarray:
    """Return the object's centre in the crop's frame at which its projection fills `amodal_box`.

    `offsets` (n, 3) are the object's points relative to its centre, at the allocentric rotation.
    """
    radius = np.linalg.norm(offsets, axis=1).max()
    projected_centre, distance = amodal_box[:2].copy(), radius / (tan_half_fov * np.exp(amodal_box[2]))
    for _ in range(3):
        distance = max(distance, _MIN_DISTANCE * radius)
        ray = normalise_vectors(np.append(projected_centre * tan_half_fov, 1))
        current_box = compute_amodal_box(offsets @ rotation_from_z_axis(ray).T + ray * distance, tan_half_fov)
        zoom = np.exp(amodal_box[2] - current_box[2])
        projected_centre = amodal_box[:2] - (current_box[:2] - projected_centre) * zoom
        distance = distance / zoom
    return normalise_vectors(np.append(projected_centre * tan_half_fov, 1)) * max(
        distance, _MIN_DISTANCE * radius
    )


def open_disp6d(data: Disp6dGraphs, path: Path, get_backbone: Callable[[], ImageEncoder]) -> Disp6dModel:
    check_encoder(data.backbone, path)
    networks = open_graphs(data.graphs, ["encode", "decode"] + ["condition"] * bool(data.shape_library), path)
    crop_padding = data.crop_padding or DEFAULT_CROP_PADDING
    return Disp6dModel(networks, data.crop_size, crop_padding, get_backbone() if data.backbone else None)
