"""The NOCS REAL275 dataset (Wang et al. 2019) and its result files."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from purepose.datasets.safe_pickle import read_pickle
from purepose.errors import InputError, wrap_read_errors
from purepose.geometry.box import Box
from purepose.geometry.camera import Camera
from purepose.geometry.categories import CATEGORIES
from purepose.geometry.pose import Pose
from purepose.io.atomic import write_atomically
from purepose.io.images import read_image, read_values
from purepose.io.text import read_text

CAMERA = Camera(591.0125, 590.16775, 322.525, 244.11084, 640, 480)
SPLITS = "real_test", "real_train"
MIN_PNP_PIXELS = 64  # PnP is unreliable with fewer correspondences.
MAX_DISTANCE = 100  # Metres. Values mistakenly given in millimetres exceed it.
_IMAGE_PATH_PATTERN = re.compile(r"(?:(real_test|real_train)/)?scene_(\d+)/(\d{4})_color\.png$")


class NocsFrameId(NamedTuple):
    scene: int
    number: int


@dataclass(frozen=True, eq=False)
class NocsGroundTruth:
    """An annotated instance. The object frame is centred on the 3D bounding box, with y up.

    `size` is the extents of that box in metres, and `mask` is the visible mask.
    """

    category: str
    cam_from_obj: Pose
    size: np.ndarray
    mask: np.ndarray
    handle_is_visible: bool = True

    @property
    def box(self) -> Box:
        return Box.from_mask(self.mask)


@dataclass(frozen=True, eq=False)
class NocsResult:
    category: str
    score: float
    cam_from_obj: Pose
    size: np.ndarray
    box: Box | None = None
    scale_is_known: bool = True


class _InstanceLabel(NamedTuple):
    """An instance without its pose. `extents` are those of the scanned model, in metres."""

    category: str
    extents: np.ndarray
    mask: np.ndarray


class NocsDataset:
    """One split of REAL275. `root` is the directory into which the archives were extracted."""

    camera = CAMERA

    def __init__(self, root: Path, split: str = "real_test") -> None:
        if not root.is_dir():
            raise InputError(f"{root}: no such dataset directory")
        if split not in SPLITS:
            raise InputError(f"'{split}' is not a split of REAL275: use {' or '.join(SPLITS)}")
        self.root, self.split = root, split
        self.frames = sorted(
            filter(None, map(self.parse_frame_id, (root / split).glob("scene_*/*_color.png")))
        )
        if not self.frames:
            raise InputError(
                f"{root}: no images such as {split}/scene_1/0000_color.png; "
                f"name the directory that holds {split}, gts and obj_models"
            )
        self._get_extents = cache(self._read_extents)

    def parse_frame_id(self, image_path: Path) -> NocsFrameId | None:
        """Parse only the end of `image_path`, so that results can be scored on another machine."""
        match = _IMAGE_PATH_PATTERN.search(str(image_path).replace("\\", "/"))
        return NocsFrameId(int(match[2]), int(match[3])) if match and match[1] in (None, self.split) else None

    def get_image_path(self, frame: NocsFrameId) -> Path:
        return self._get_frame_path(frame, "color.png")

    def read_depth(self, frame: NocsFrameId) -> np.ndarray | None:
        """Return z in metres, with zero for missing measurements, or None if there is no depth image."""
        path = self._get_frame_path(frame, "depth.png")
        if not path.exists():
            return None
        values = read_values(path).astype(np.float32)
        return (values if values.ndim == 2 else 256 * values[..., 1] + values[..., 0]) / 1000

    def read_ground_truth(self, frame: NocsFrameId) -> list[NocsGroundTruth]:
        labels = self._read_labels(frame)
        if not labels:
            return []
        return (
            self._read_published_poses(frame, labels)
            if self.split == "real_test"
            else self._fit_poses(frame, labels)
        )

    def _read_labels(self, frame: NocsFrameId) -> list[_InstanceLabel]:
        """Return the labels by ascending instance id, which is the order of the published poses."""
        instance_ids = read_image(self._get_frame_path(frame, "mask.png"))[..., 0]
        path = self._get_frame_path(frame, "meta.txt")
        if path.is_file() and path.stat().st_size == 0:
            return []
        with wrap_read_errors(path, "meta"):
            lines = [line.split() for line in read_text(path).splitlines() if line.strip()]
            rows = sorted(
                (int(instance_id), int(class_id), model_name) for instance_id, class_id, model_name in lines
            )
            for _, class_id, model_name in rows:
                if not 0 <= class_id <= len(CATEGORIES):
                    raise InputError(f"{model_name} has class {class_id}, but the classes are 0 to 6")
        return [
            _InstanceLabel(CATEGORIES[class_id - 1], self._get_extents(model_name), mask)
            for instance_id, class_id, model_name in rows
            if class_id and (mask := instance_ids == instance_id).any()
        ]

    def _read_published_poses(
        self, frame: NocsFrameId, labels: list[_InstanceLabel]
    ) -> list[NocsGroundTruth]:
        directory = self.root / "gts" / self.split
        if not directory.is_dir():
            raise InputError(f"{directory}: no such directory; extract gts.zip beside {self.split}")
        path = directory / f"results_{self.split}_scene_{frame.scene}_{frame.number:04d}.pkl"
        content, ground_truths = read_pickle(path, "ground truth"), []
        with wrap_read_errors(path, "ground truth"):
            matrices = np.asarray(content["gt_RTs"], float).reshape(-1, 4, 4)
            if len(matrices) != len(labels):
                raise InputError(
                    f"it has {len(matrices)} poses, but the frame's mask shows {len(labels)} instances; "
                    "extract the dataset again"
                )
            handle_visibilities = content.get("handle_visibility", [1] * len(labels))
            for label, matrix, handle_is_visible in zip(labels, matrices, handle_visibilities, strict=True):
                # The matrix is [sR | t], and scales a box with unit diagonal to metres.
                diagonal = np.cbrt(np.linalg.det(matrix[:3, :3]))
                if not (np.isfinite(matrix).all() and diagonal > 0):
                    raise InputError(
                        f"the {label.category}'s matrix is not a valid pose; extract gts.zip again"
                    )
                pose = Pose(matrix[:3, :3] / diagonal, matrix[:3, 3])
                size = diagonal * label.extents / np.linalg.norm(label.extents)
                ground_truths.append(
                    NocsGroundTruth(label.category, pose, size, label.mask, bool(handle_is_visible))
                )
        return ground_truths

    def _fit_poses(self, frame: NocsFrameId, labels: list[_InstanceLabel]) -> list[NocsGroundTruth]:
        """Fit poses to the coordinate maps by PnP, because the training split has no published poses."""
        path, ground_truths = self._get_frame_path(frame, "coord.png"), []
        coordinates = (read_image(path) / 255 - 0.5) * (1, 1, -1)  # The map is left-handed.
        with wrap_read_errors(path, "coordinate map"):
            for category, extents, mask in labels:
                if np.count_nonzero(mask) < MIN_PNP_PIXELS:
                    continue
                points = coordinates[mask] * np.linalg.norm(extents)
                pixels = np.argwhere(mask)[:, ::-1].astype(float, order="C")
                _, rvec, tvec = cv2.solvePnP(points, pixels, CAMERA.matrix, None, flags=cv2.SOLVEPNP_SQPNP)
                ground_truths.append(
                    NocsGroundTruth(category, Pose(cv2.Rodrigues(rvec)[0], tvec), extents.copy(), mask)
                )
        return ground_truths

    def _read_extents(self, model_name: str) -> np.ndarray:
        path = self.root / "obj_models" / self.split / f"{model_name}.txt"
        if not path.exists():
            raise InputError(f"{path}: no such file; extract obj_models.zip beside {self.split}")
        with wrap_read_errors(path, "extents"):
            return _parse_size(read_text(path).split())

    def _get_frame_path(self, frame: NocsFrameId, suffix: str) -> Path:
        return self.root / self.split / f"scene_{frame.scene}" / f"{frame.number:04d}_{suffix}"


def read_results(path: Path) -> dict[Path, list[NocsResult]]:
    """Read the JSON lines of `purepose estimate --json`, by image path. An image may have several."""
    results: dict[Path, list[NocsResult]] = {}
    with wrap_read_errors(path, "results"), path.open(encoding="utf-8-sig") as file:
        for line_number, line in enumerate(file, 1):
            if not line.strip():
                continue
            try:
                row = json.loads(line)
                results.setdefault(Path(row["image"]), []).extend(map(_parse_result, row["objects"]))
            except InputError as error:
                raise InputError(f"line {line_number}: {error}") from error
            except (KeyError, TypeError, ValueError) as error:
                reason = f"has no {error}" if isinstance(error, KeyError) else f"is unreadable ({error})"
                raise InputError(
                    f"line {line_number} {reason}; expected the output of purepose estimate --category --json"
                ) from error
    return results


def write_results(path: Path, results: Mapping[Path, Iterable[NocsResult]]) -> None:
    rows = (
        {"image": str(image_path), "objects": list(map(_as_dict, image_results))}
        for image_path, image_results in results.items()
    )
    write_atomically(path, "".join(f"{json.dumps(row)}\n" for row in rows).encode())


def _as_dict(result: NocsResult) -> dict[str, Any]:
    return {
        "name": result.category,
        "score": float(result.score),
        "cam_from_obj": result.cam_from_obj.matrix.tolist(),
        "box": result.box and list(map(float, result.box)),
        "size": list(map(float, result.size)),
        "scale_is_known": bool(result.scale_is_known),
    }


def _parse_result(entry: dict[str, Any]) -> NocsResult:
    name, score = entry["name"], float(entry["score"])
    if name not in CATEGORIES:
        raise InputError(f"{name!r} is not a category: use {', '.join(CATEGORIES)}")
    if not np.isfinite(score):
        raise InputError(f"the {name}'s score is {score}, but must be a finite number")
    pose, size = _parse_pose(entry["cam_from_obj"]), _parse_size(entry["size"])
    box = Box(*map(float, entry["box"])) if entry.get("box") else None
    return NocsResult(name, score, pose, size, box, bool(entry.get("scale_is_known", True)))


def _parse_pose(values: Any) -> Pose:
    try:
        pose = Pose.from_matrix(values)
    except InputError as error:
        raise InputError(f"cam_from_obj: {error}. Any scale belongs in size") from error
    if (distance := np.linalg.norm(pose.translation)) > MAX_DISTANCE:
        raise InputError(f"cam_from_obj puts the object {distance:.0f} m away; give it in metres")
    return pose


def _parse_size(values: Any) -> np.ndarray:
    size = np.array(values, float)
    if size.shape != (3,) or not ((size > 0) & (size < MAX_DISTANCE)).all():
        raise InputError(f"size must be three lengths above zero, in metres, got {size.tolist()}")
    return size
