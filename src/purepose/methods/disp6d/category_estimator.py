"""Category-level estimation, without a mesh: crop, encode, retrieve, decode and solve the translation."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from purepose.errors import InputError
from purepose.geometry.box import Box
from purepose.geometry.camera import Camera
from purepose.geometry.crop import Crop
from purepose.geometry.pose import Pose, rotation_from_z_axis
from purepose.io.images import as_depth
from purepose.methods.disp6d.category_retrieval import CategoryRetriever
from purepose.methods.disp6d.category_scale import backproject_decoded_depth, estimate_scale
from purepose.methods.disp6d.model import MASK_SIZE, Disp6dModel, solve_translation
from purepose.methods.disp6d.storage import ShapeLibrary
from purepose.pipeline.interfaces import Detection, DiagnosticImages
from purepose.pipeline.results import BaseEstimate
from purepose.pipeline.validation import (
    BoxesLike,
    ImageLike,
    check_min_score,
    validate_detections,
    validate_image,
)
from purepose.rendering import drawing
from purepose.runtime.threads import map_in_threads

ANY_CATEGORY = "any"


@dataclass(frozen=True, eq=False)
class CategoryEstimate(BaseEstimate):
    """The estimated pose and size of an object of the category `name`.

    The object frame's origin is the centre of its bounding box, whose extents are `size`. Lengths are in
    metres if `scale_is_known`, and otherwise in diagonals of that box. `score` is the predicted probability
    that the rotation error is below 20°. `nearest_shapes` names the most similar training meshes. `surface`
    (n, 3) holds the camera-facing points of the decoded shape, in the object frame.
    """

    size: np.ndarray
    scale_is_known: bool
    nearest_shapes: list[str]
    surface: np.ndarray
    strip: DiagnosticImages

    def as_dict(self) -> dict[str, Any]:
        return super().as_dict() | {
            "size": self.size.tolist(),
            "scale_is_known": self.scale_is_known,
            "nearest_shapes": self.nearest_shapes,
        }


class CategoryEstimator:
    """Estimates the poses of objects that have no mesh. Create one with `purepose.load(category=...)`."""

    def __init__(self, model: Disp6dModel, shape_library: ShapeLibrary, category: str = ANY_CATEGORY) -> None:
        self._model, self._distance = model, shape_library.distance
        self._retriever = CategoryRetriever(model.networks["condition"], shape_library)
        self.categories: list[str] = self._retriever.categories.tolist()
        if (category := category.strip().lower()) not in (*self.categories, ANY_CATEGORY):
            raise InputError(
                f"'{category}' is not a category: use {', '.join(self.categories)} or {ANY_CATEGORY}"
            )
        self._category = None if category == ANY_CATEGORY else category

    def estimate(
        self,
        image: ImageLike,
        camera: Camera,
        boxes: BoxesLike | None = None,
        depth: np.ndarray | None = None,
        min_score: float | None = None,
    ) -> list[CategoryEstimate]:
        """Return an estimate for each box, by descending score. A detection's name is its category."""
        if boxes is None:
            raise InputError("an object with no mesh cannot be detected: give a box around it, or a mask")
        score_threshold = min_score or 0
        check_min_score(score_threshold)
        detections, rgb = validate_detections(boxes, camera, self.categories), validate_image(image, camera)
        depth = None if depth is None else as_depth(depth, camera.width, camera.height)
        estimates = map_in_threads(partial(self._estimate_in_box, rgb, camera, depth), detections)
        return sorted(
            (estimate for estimate in estimates if estimate and estimate.score >= score_threshold),
            key=lambda estimate: -estimate.score,
        )

    def overlay(self, image: ImageLike, camera: Camera, estimates: Sequence[CategoryEstimate]) -> np.ndarray:
        """Return a copy of `image` with each estimate's 3D bounding box and axes."""
        canvas = validate_image(image, camera).copy()
        for estimate in estimates:
            drawing.draw_box(canvas, camera, estimate.size, estimate.cam_from_obj, estimate.label)
            drawing.draw_axes(
                canvas, camera, np.zeros(3), float(np.linalg.norm(estimate.size)), estimate.cam_from_obj
            )
        return canvas

    def strip(self, image: ImageLike, camera: Camera, estimates: Sequence[CategoryEstimate]) -> np.ndarray:
        """Return a diagnostic panel with one row per estimate: crop, decoded depth and decoded shape."""
        return np.vstack([drawing.draw_diagnostic_panel(*estimate.strip) for estimate in estimates])

    def _estimate_in_box(
        self, image: np.ndarray, camera: Camera, depth: np.ndarray | None, detection: Detection
    ) -> CategoryEstimate | None:
        if (tight_box := detection.get_tight_box(camera)) is None:
            return None
        crop = Crop.from_box(tight_box, camera, self._model.crop_size, self._model.crop_padding)
        crop_image = crop.warp_image(image, camera)
        encoding = self._model.encode_crop(crop_image)
        prediction = self._retriever.predict(encoding, detection.name or self._category)
        pure_render, decoded_depth = self._model.decode(prediction.shape_code, encoding.pose)
        offsets = backproject_decoded_depth(decoded_depth, self._distance)
        centre = solve_translation(encoding.amodal_box, crop.tan_half_fov, offsets)
        ray_rotation, diagonal = rotation_from_z_axis(centre), None
        if depth is not None:
            mask_crop = crop.resized(MASK_SIZE)
            visible_mask = (
                encoding.visible if detection.mask is None else mask_crop.warp_mask(detection.mask, camera)
            )
            diagonal = estimate_scale(
                offsets @ ray_rotation.T + centre,
                _backproject_measured_depth(mask_crop, camera, depth, visible_mask),
            )
        scale = diagonal or 1.0
        return CategoryEstimate(
            prediction.category,
            detection.score * prediction.probability,
            crop.crop_from_cam.inverse() @ Pose(ray_rotation @ prediction.rotation, scale * centre),
            Box(*detection.box),
            scale * prediction.extents,
            diagonal is not None,
            prediction.nearest_shapes,
            scale * offsets @ prediction.rotation,
            DiagnosticImages(crop_image, np.array([decoded_depth] * 3), pure_render),
            camera_is_guessed=camera.is_guessed,
            camera_model=camera.model,
        )


def _backproject_measured_depth(
    crop: Crop, camera: Camera, depth: np.ndarray, visible_mask: np.ndarray
) -> np.ndarray:
    """Return the measured points (n, 3) inside `visible_mask`, in the crop's frame."""
    measured_depth = crop.warp_depth(depth, camera)
    is_valid = (visible_mask > visible_mask.max() / 2) & (measured_depth > 0)
    return crop.camera.rays(crop.camera.make_pixel_grid()[is_valid]) * measured_depth[is_valid, None]
