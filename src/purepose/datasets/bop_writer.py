"""Writing datasets in BOP format."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from purepose.datasets.bop import METRES_PER_MM
from purepose.errors import InputError
from purepose.geometry.box import Box
from purepose.geometry.camera import Camera
from purepose.geometry.part import Part
from purepose.geometry.pose import Pose
from purepose.io.atomic import write_atomically
from purepose.io.images import encode_image
from purepose.parts.mesh_io import encode_bop_ply


class Annotation(NamedTuple):
    """One instance. `area` and `box` are amodal, and include any region outside the image."""

    object_id: int
    cam_from_obj: Pose
    silhouette: np.ndarray
    visible: np.ndarray
    area: int
    box: Box


class SceneWriter:
    """Writes one scene directory. `depth_scale` is in millimetres per stored depth unit."""

    def __init__(self, directory: Path, camera: Camera, depth_scale: float) -> None:
        self._directory, self._camera, self._depth_scale = directory, camera, depth_scale
        self._entries: dict[str, dict[int, Any]] = {"camera": {}, "gt": {}, "gt_info": {}}

    def add_image(self, rgb: np.ndarray, depth: np.ndarray, annotations: Sequence[Annotation]) -> None:
        image_id, scaled_depth = (
            len(self._entries["gt"]),
            np.rint(depth / (METRES_PER_MM * self._depth_scale)),
        )
        images = {
            f"rgb/{image_id:06d}": rgb,
            f"depth/{image_id:06d}": np.where(scaled_depth < 2**16, scaled_depth, 0).astype(np.uint16),
        }
        for instance_index, annotation in enumerate(annotations):
            images[f"mask/{image_id:06d}_{instance_index:06d}"] = annotation.silhouette * np.uint8(255)
            images[f"mask_visib/{image_id:06d}_{instance_index:06d}"] = annotation.visible * np.uint8(255)
        for name, image in images.items():
            (path := self._directory / f"{name}.png").parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(encode_image(image))
        camera_matrix = self._camera.matrix.ravel().tolist()
        self._entries["camera"][image_id] = {"cam_K": camera_matrix, "depth_scale": self._depth_scale}
        self._entries["gt"][image_id] = [_encode_gt(annotation) for annotation in annotations]
        self._entries["gt_info"][image_id] = [_encode_gt_info(annotation) for annotation in annotations]

    def write_annotations(self) -> None:
        for kind, entries in self._entries.items():
            (self._directory / f"scene_{kind}.json").write_text(json.dumps(entries))


def _encode_gt(annotation: Annotation) -> dict[str, Any]:
    rotation, translation = (
        annotation.cam_from_obj.rotation,
        annotation.cam_from_obj.translation / METRES_PER_MM,
    )
    return {
        "obj_id": annotation.object_id,
        "cam_R_m2c": rotation.ravel().tolist(),
        "cam_t_m2c": translation.tolist(),
    }


def _encode_gt_info(annotation: Annotation) -> dict[str, Any]:
    visible_pixel_count = int(np.count_nonzero(annotation.visible))
    boxes = {"bbox_obj": annotation.box, "bbox_visib": Box.from_mask(annotation.visible)}
    return {
        # BOP's width and height are max − min of the pixel coordinates.
        **{name: [int(x), int(y), int(w) - 1, int(h) - 1] for name, (x, y, w, h) in boxes.items()},
        "px_count_all": annotation.area,
        "px_count_valid": int(np.count_nonzero(annotation.silhouette)),
        "px_count_visib": visible_pixel_count,
        "visib_fract": visible_pixel_count / annotation.area,
    }


def write_models(directory: Path, parts: Sequence[Part], models_info: dict[str, Any]) -> None:
    """Write the meshes and `models_info`. Accept identical files already written for another split."""
    contents = {"models_info.json": json.dumps(models_info, indent=1).encode()}
    for part in parts:
        contents[f"{part.name}.ply"] = encode_bop_ply(part.mesh, f"{part.name}.png")
        if part.mesh.texture is not None:
            contents[f"{part.name}.png"] = encode_image(part.mesh.texture)
    if directory.exists() and not (directory.is_dir() and not any(directory.iterdir())):
        if not all(
            (directory / name).is_file() and (directory / name).read_bytes() == content
            for name, content in contents.items()
        ):
            raise InputError(f"{directory} holds other meshes: choose another directory")
        return
    for name, content in contents.items():
        write_atomically(directory / name, content)
