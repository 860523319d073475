"""Training samples cropped from the annotated images of a BOP split, such as train_pbr."""

import hashlib
from collections.abc import Sequence

import numpy as np

from purepose.datasets.bop import BopDataset, ImageId
from purepose.detection.box_coding import DIAMETER_RANGE_PIXELS
from purepose.errors import InputError, Parameter
from purepose.geometry.camera import Camera
from purepose.geometry.crop import Crop
from purepose.geometry.part import Part, compute_upright_roll
from purepose.geometry.pose import Pose, rotation_from_z_axis
from purepose.io.images import read_image, read_mask, read_size
from purepose.rendering.rasteriser import DepthRender, SurfaceRender
from purepose.synthesis.samples import MIN_VISIBLE_FRACTION, CropSettings, Sample
from purepose.synthesis.scenes import Instance, Scene
from purepose.synthesis.sensor import simulate_sensor
from purepose.synthesis.views import sample_training_roll

# A structured array: a split has a million instances, and each loader process would copy Python objects.
_INSTANCE_DTYPE = np.dtype(
    [
        ("image", "i4", 2),
        ("instance_index", "i4"),
        ("part", "i4"),
        ("visible", "f4"),
        ("pose", "f4", (4, 4)),
        ("camera_matrix", "f4", (3, 3)),
    ]
)
_MAX_SAMPLE_ATTEMPTS = 50


class BopSampler:
    """Samples crops and scenes of `parts` from `dataset`, like `CropGenerator` and `SceneGenerator`."""

    def __init__(self, dataset: BopDataset, parts: Sequence[Part]) -> None:
        self._dataset, self._parts = dataset, parts
        object_ids = dataset.resolve_object_ids([part.name for part in parts])
        part_indices = {object_id: part_index for part_index, object_id in enumerate(object_ids)}
        dataset.require_gt_info()
        self._instances = np.fromiter(
            (
                (
                    image_id,
                    instance_index,
                    part_indices[ground_truth.object_id],
                    ground_truth.visible_fraction,
                    ground_truth.cam_from_obj.matrix,
                    dataset.get_camera_matrix(image_id),
                )
                for image_id in dataset.image_ids
                for instance_index, ground_truth in enumerate(dataset.read_ground_truth(image_id))
                if ground_truth.object_id in part_indices
            ),
            _INSTANCE_DTYPE,
        )
        self.fingerprint = hashlib.sha256(self._instances.tobytes()).hexdigest()
        self._image_keys = self._instances["image"] @ np.array([1 << 32, 1])
        is_visible = self._instances["visible"] >= MIN_VISIBLE_FRACTION
        self._indices_by_part = [
            np.flatnonzero(is_visible & (self._instances["part"] == part_index))
            for part_index in range(len(parts))
        ]
        for part, record_indices in zip(parts, self._indices_by_part, strict=True):
            if not len(record_indices):
                raise InputError(f"{dataset.split}: no image there shows {part.name}")
            self._validate_mesh_scale(part, self._instances[record_indices[0]])

    def generate_training_sample(
        self, rng: np.random.Generator, part_index: int, crop_settings: CropSettings
    ) -> Sample:
        for _ in range(_MAX_SAMPLE_ATTEMPTS):
            record = self._instances[rng.choice(self._indices_by_part[part_index])]
            if sample := self._try_sample(rng, record, crop_settings):
                return sample
        raise InputError(
            f"{self._dataset.split}: the poses of {self._parts[part_index].name} do not match its masks"
        )

    def generate_scene(self, rng: np.random.Generator, size: int) -> Scene:
        """Return a square crop, scaled so that a random instance is within the detector's size range."""
        record_index = rng.choice(self._indices_by_part[rng.integers(len(self._parts))])
        record = self._instances[record_index]
        source_image, camera = self._read_image(record)
        mesh = self._parts[record["part"]].mesh
        centre = Pose.from_matrix(record["pose"]).apply(mesh.centre)
        diameter_pixels = np.exp(rng.uniform(*np.log(DIAMETER_RANGE_PIXELS)))
        tan_half_fov = (
            min(size / diameter_pixels * mesh.diameter / np.linalg.norm(centre), camera.height / camera.fy)
            / 2
        )
        offset_rotation = rotation_from_z_axis(np.append(rng.uniform(-0.9, 0.9, 2) * tan_half_fov, 1))
        crop = Crop(
            Pose.from_rotation((rotation_from_z_axis(centre) @ offset_rotation).T), tan_half_fov, size
        )
        instances = []
        image_key = self._image_keys[record_index]
        start, stop = np.searchsorted(self._image_keys, [image_key, image_key + 1])
        for image_record in self._instances[start:stop]:
            mask = self._read_mask(image_record)
            visible_mask = crop.warp_mask(mask, camera) > 0.5
            if visible_mask.any():
                fraction_inside = min(
                    visible_mask.mean() * crop.compute_source_width(camera) ** 2 / mask.sum(), 1
                )
                pose = crop.crop_from_cam @ Pose.from_matrix(image_record["pose"])
                visible_fraction = float(image_record["visible"] * fraction_inside)
                instances.append(Instance(int(image_record["part"]), pose, visible_mask, visible_fraction))
        image = simulate_sensor(rng, crop.warp_image(source_image, camera), min_resolution=0.7)
        return Scene(image, np.zeros((size, size), np.float32), crop.camera, instances)

    def _try_sample(
        self, rng: np.random.Generator, record: np.void, crop_settings: CropSettings
    ) -> Sample | None:
        """Return a sample of the instance `record`, or None if too little of it is visible."""
        part = self._parts[record["part"]]
        pose = Pose.from_matrix(record["pose"])
        mask = self._read_mask(record)
        source_image, camera = self._read_image(record)
        keypoints = pose.apply(part.mesh.keypoints)
        columns, rows = (np.clip(camera.project(keypoints).round(), -1, mask.shape[::-1]).astype(int) + 1).T
        is_keypoint_visible = np.pad(mask, 1)[rows, columns]
        if np.count_nonzero(is_keypoint_visible) < 8:
            return None
        canonical_axis = (
            rotation_from_z_axis(pose.apply(part.mesh.centre)).T @ pose.rotation @ part.canonical_axis
        )
        crop = crop_settings.sample_crop(
            rng,
            keypoints,
            is_keypoint_visible,
            compute_upright_roll(canonical_axis) + sample_training_roll(rng),
        )
        pose = crop.crop_from_cam @ pose
        render = SurfaceRender(crop.camera).draw(part.mesh, pose)
        visible_mask = render.mask & (crop.warp_mask(mask, camera) > 0.5)
        if np.count_nonzero(visible_mask) < crop_settings.size / 4:
            return None
        image = simulate_sensor(rng, crop.warp_image(source_image, camera), min_resolution=0.7)
        return Sample(
            image, render.render_pure_image(), render.offsets, render.mask, visible_mask, crop.camera, pose
        )

    def _validate_mesh_scale(self, part: Part, record: np.void) -> None:
        """Raise InputError if the mesh does not match its mask, as with a wrong unit, before training."""
        camera = Camera.from_matrix(
            record["camera_matrix"], *read_size(self._dataset.get_image_path(_get_image_id(record)))
        )
        rendered_mask = DepthRender(camera).draw(part.mesh, Pose.from_matrix(record["pose"])).mask
        mask = self._read_mask(record)
        min_overlap = max(0.6 * mask.sum(), 0.5 * record["visible"] * rendered_mask.sum())
        if (rendered_mask & mask).sum() < min_overlap:
            raise InputError(
                t"{self._dataset.split}: {part.name} does not fit its mask there. "
                t"Give the dataset's own mesh, with {Parameter('unit', 'mm')}"
            )

    def _read_image(self, record: np.void) -> tuple[np.ndarray, Camera]:
        source_image = read_image(self._dataset.get_image_path(_get_image_id(record)))
        return source_image, Camera.from_matrix(record["camera_matrix"], *source_image.shape[1::-1])

    def _read_mask(self, record: np.void) -> np.ndarray:
        return read_mask(
            self._dataset.get_visible_mask_path(_get_image_id(record), int(record["instance_index"]))
        )


def _get_image_id(record: np.void) -> ImageId:
    return ImageId(*record["image"].tolist())
