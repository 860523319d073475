"""Reading datasets in BOP format. Lengths are converted from millimetres to metres."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from purepose.errors import InputError, prefix_errors, wrap_read_errors
from purepose.geometry.box import Box
from purepose.geometry.camera import Camera
from purepose.geometry.part import Part
from purepose.geometry.pose import Pose
from purepose.io.images import read_values
from purepose.io.text import as_integer, read_json
from purepose.parts.mesh_io import parse_bop_id, read_part

METRES_PER_MM = 0.001
TARGETS_FILE = "test_targets_bop19.json"
OBJECT_IDS_FILE = "object_ids.json"  # `purepose render` maps its meshes' names to their ids here.


class ImageId(NamedTuple):
    scene: int
    image: int


@dataclass(frozen=True, eq=False)
class BopGroundTruth:
    """An annotated instance. `visible_fraction` and `visible_box` are None without `scene_gt_info.json`."""

    object_id: int
    cam_from_obj: Pose
    visible_fraction: float | None
    visible_box: Box | None


class BopDataset:
    """One split of a BOP dataset, optionally restricted to `scene_ids`."""

    def __init__(self, root: Path, split: str | None = None, scene_ids: Collection[int] = ()) -> None:
        if not root.is_dir():
            raise InputError(f"{root}: no such dataset directory")
        self.root, self._scene_ids = root, scene_ids
        self.split = self._find_directory([split] if split else ["test", "test_primesense", "test_*", "val*"])
        self._read_cached_json = lru_cache(8)(_read_json)  # A training split has gigabytes of JSON.
        self.get_part = cache(self._read_part)

    @property
    def name(self) -> str:
        return self.root.resolve().name.lower()

    @cached_property
    def listed_targets(self) -> dict[ImageId, dict[int, int]] | None:
        """The instance count by image and object id from `TARGETS_FILE`, or None if it does not apply."""
        path = self.root / TARGETS_FILE
        if not (path.exists() and self.split.name.startswith("test")):
            return None
        targets: dict[ImageId, dict[int, int]] = {}
        with wrap_read_errors(path, "targets"):
            for row in read_json(path):
                image_id = ImageId(row["scene_id"], row["im_id"])
                targets.setdefault(image_id, {})[row["obj_id"]] = row["inst_count"]
        return targets

    @cached_property
    def image_ids(self) -> list[ImageId]:
        """The images in the targets files, or all images if there is no such file."""
        image_ids = {*(self.listed_targets or ()), *self.detection_image_ids}
        return sorted(
            image_id for image_id in image_ids if not self._scene_ids or image_id.scene in self._scene_ids
        )

    @cached_property
    def detection_image_ids(self) -> list[ImageId]:
        """The images of the BOP24 detection task, or else of the localisation task, or else all."""
        path = self.root / "test_targets_bop24.json"
        if path.exists() and self.split.name.startswith("test"):
            with wrap_read_errors(path, "targets"):
                return [ImageId(row["scene_id"], row["im_id"]) for row in read_json(path)]
        if self.listed_targets is not None:
            return list(self.listed_targets)
        scene_ids = [
            int(directory.name) for directory in sorted(self.split.iterdir()) if directory.name.isdigit()
        ]
        return [
            ImageId(scene_id, int(key))
            for scene_id in scene_ids
            for key in self._read_cached_json(self._get_scene_file(scene_id, "camera"))
        ]

    def get_targets(self) -> dict[ImageId, dict[int, int]]:
        """Return `listed_targets`, or else the counts of instances that are at least 10% visible."""
        if self.listed_targets is not None:
            return {
                image_id: self.listed_targets[image_id]
                for image_id in self.image_ids
                if image_id in self.listed_targets
            }
        return {
            image_id: Counter(
                instance.object_id for instance in self.read_ground_truth(image_id) if is_visible(instance)
            )
            for image_id in self.image_ids
        }

    def resolve_object_ids(self, part_names: Sequence[str]) -> list[int]:
        """Return each part's id: from a name like `obj_000006`, or else from `OBJECT_IDS_FILE`."""
        path, object_ids = self.root / OBJECT_IDS_FILE, []
        for name in part_names:
            if (object_id := parse_bop_id(name)) is None:
                ids_by_name = self._read_cached_json(path) if path.exists() else {}
                if name not in ids_by_name:
                    raise InputError(
                        f"'{name}' is not a BOP object of {self.root}: make it from a mesh named like "
                        f"obj_000006.ply, or map its name to an object id in {path}"
                    )
                with wrap_read_errors(path, "object ids"):
                    object_id = as_integer(ids_by_name[name])
            object_ids.append(object_id)
        check_distinct_ids(part_names, object_ids)
        return object_ids

    def get_camera(self, image_id: ImageId, width: int, height: int) -> Camera:
        camera_matrix = self.get_camera_matrix(image_id)
        with prefix_errors(self._get_scene_file(image_id.scene, "camera")):
            return Camera.from_matrix(camera_matrix, width, height)

    def get_camera_matrix(self, image_id: ImageId) -> np.ndarray:
        """Return the 3×3 intrinsic matrix of `image_id`."""
        entry = self._get_entry(image_id, "camera")
        with wrap_read_errors(self._get_scene_file(image_id.scene, "camera"), "camera"):
            return np.reshape(np.array(entry["cam_K"], float), (3, 3))

    def require_gt_info(self) -> None:
        for scene_id in {image_id.scene for image_id in self.image_ids}:
            if not (path := self._get_scene_file(scene_id, "gt_info")).exists():
                raise InputError(f"{path} is missing; it holds the ground-truth boxes and visible fractions")

    def read_ground_truth(self, image_id: ImageId) -> list[BopGroundTruth]:
        poses = self._get_entry(image_id, "gt")
        gt_infos = (
            self._get_entry(image_id, "gt_info")
            if self._get_scene_file(image_id.scene, "gt_info").exists()
            else [None] * len(poses)
        )
        with wrap_read_errors(self._get_scene_file(image_id.scene, "gt"), "ground truth"):
            return [
                BopGroundTruth(
                    int(pose["obj_id"]),
                    Pose(pose["cam_R_m2c"], np.multiply(pose["cam_t_m2c"], METRES_PER_MM)),
                    info and info["visib_fract"],
                    info and Box(*info["bbox_visib"]),
                )
                for pose, info in zip(poses, gt_infos, strict=True)
            ]

    def get_image_path(self, image_id: ImageId) -> Path:
        path = self._find_image_path(image_id, "rgb", "gray")
        if path is None:
            raise InputError(
                f"{self._get_scene_directory(image_id.scene)}: no image {image_id.image:06d} in rgb/ or gray/"
            )
        return path

    def get_visible_mask_path(self, image_id: ImageId, instance_index: int) -> Path:
        """Return the visible mask's path. `instance_index` is the index in `scene_gt.json`."""
        return (
            self._get_scene_directory(image_id.scene)
            / f"mask_visib/{image_id.image:06d}_{instance_index:06d}.png"
        )

    def has_depth(self, image_id: ImageId) -> bool:
        return self._find_image_path(image_id, "depth") is not None

    def read_depth(self, image_id: ImageId) -> np.ndarray | None:
        """Return z in metres, with zero for missing measurements, or None if there is no depth image."""
        path = self._find_image_path(image_id, "depth")
        if path is None:
            return None
        return read_values(path) * (
            self._get_entry(image_id, "camera").get("depth_scale", 1.0) * METRES_PER_MM
        )

    def get_diameter(self, object_id: int) -> float:
        path = self._models_directory / "models_info.json"
        info = self._read_cached_json(path)
        with wrap_read_errors(path, "models_info"):
            return info[str(object_id)]["diameter"] * METRES_PER_MM

    def _read_part(self, object_id: int) -> Part:
        """Read the unsimplified mesh on which pose errors are evaluated."""
        return read_part(self._models_directory / f"obj_{object_id:06d}.ply", "mm", simplify=False)

    @cached_property
    def _models_directory(self) -> Path:
        return self._find_directory(["models_eval", "models", "models_cad"])

    def _find_directory(self, patterns: list[str]) -> Path:
        for pattern in patterns:
            for path in sorted(self.root.glob(pattern)):
                if path.is_dir():
                    return path
        raise InputError(f"{self.root}: not a BOP dataset, since it has no directory {' or '.join(patterns)}")

    def _get_scene_directory(self, scene_id: int) -> Path:
        return self.split / f"{scene_id:06d}"

    def _get_scene_file(self, scene_id: int, kind: str) -> Path:
        return self._get_scene_directory(scene_id) / f"scene_{kind}.json"

    def _get_entry(self, image_id: ImageId, kind: str) -> Any:
        path = self._get_scene_file(image_id.scene, kind)
        if str(image_id.image) not in self._read_cached_json(path):
            raise InputError(f"{path}: no entry for image {image_id.image}")
        return self._read_cached_json(path)[str(image_id.image)]

    def _find_image_path(self, image_id: ImageId, *directory_names: str) -> Path | None:
        names = (
            f"{directory}/{image_id.image:06d}.{extension}"
            for directory in directory_names
            for extension in ("png", "jpg", "tif")
        )
        return next(
            (path for name in names if (path := self._get_scene_directory(image_id.scene) / name).exists()),
            None,
        )


def check_distinct_ids(part_names: Sequence[str], object_ids: Sequence[int]) -> None:
    names_by_id: dict[int, str] = {}
    for name, object_id in zip(part_names, object_ids, strict=True):
        if (other_name := names_by_id.setdefault(object_id, name)) != name:
            raise InputError(f"'{other_name}' and '{name}' both have the object id {object_id}")


def is_visible(ground_truth: BopGroundTruth) -> bool:
    """Return whether the instance meets BOP's visibility threshold of 10%."""
    return ground_truth.visible_fraction is None or ground_truth.visible_fraction >= 0.1


def _read_json(path: Path) -> dict[str, Any]:
    with wrap_read_errors(path, "dataset"):
        return dict(read_json(path))
