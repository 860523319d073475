"""DISP6D's training samples: cluttered crops of many shapes, with clean reconstruction targets."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from torch import Tensor

from purepose.features.encoder import ImageEncoder, downsample_area
from purepose.geometry.part import Part
from purepose.geometry.pose import Pose, rotation_from_axis_angle, rotation_from_z_axis
from purepose.methods.disp6d.model import (
    CROP_PADDING,
    MASK_SIZE,
    compute_amodal_box,
    make_depth_camera,
    prepare_encoder_input,
    render_template,
)
from purepose.methods.disp6d.training.shape_dataset import TrainingShape
from purepose.networks.disp6d_settings import Disp6dSettings
from purepose.rendering.rasteriser import SurfaceRender
from purepose.synthesis.backgrounds import Backgrounds
from purepose.synthesis.random_streams import RandomStream
from purepose.synthesis.samples import CropGenerator, CropSettings
from purepose.synthesis.views import View, sample_test_view
from purepose.training.batches import BatchLoader

UNTEXTURED_PROBABILITY = 0.35  # Probability of replacing a mesh's colours with a random one.
VIEWS_PER_SHAPE = 16  # Consecutive views of a shape, whose templates are each other's negatives.
MAX_CACHED_INPUTS = 24_000  # The backbone tokens of one input take 110 kB.
_TEMPLATE_TILT_SIGMA = 0.15  # Radians between a crop and its template, as in a codebook.


class ShapeBatch(NamedTuple):
    """A batch of crops and their targets.

    Axis 1 of `inputs` holds the crop, then its template if there is one. `target_images` are the decoders'
    uint8 targets. `rotation` is allocentric.
    """

    inputs: Tensor
    target_images: Tensor
    visible_mask: Tensor
    amodal_box: Tensor
    rotation: Tensor
    shape_index: Tensor


class ShapeSampler:
    """Generates samples deterministically by index. With a `backbone`, the inputs are its tokens."""

    def __init__(
        self,
        shapes: Sequence[TrainingShape],
        backgrounds: Backgrounds,
        settings: Disp6dSettings,
        seed: int,
        backbone: ImageEncoder | None,
    ) -> None:
        self._settings, self._seed, self._backbone = settings, seed, backbone
        self._has_categories, self._shape_count = shapes[0].category is not None, len(shapes)
        self.has_templates = settings.rivals > 0 and not self._has_categories
        self._views_per_shape = VIEWS_PER_SHAPE if self.has_templates else 1
        parts = [shape.part for shape in shapes]
        self._crop_generator = CropGenerator(
            parts + [replace(part, mesh=part.mesh.with_colour(None)) for part in parts], backgrounds
        )

    def make_batch_loader(self) -> BatchLoader[ShapeBatch]:
        """Return a loader that mostly reuses cached samples, as the backbone costs far more than a step."""
        reuse_count = self._settings.reuse if self._backbone else 1
        cache_size = MAX_CACHED_INPUTS // (1 + self.has_templates) if reuse_count > 1 else 0
        get_cached_arrays = lru_cache(cache_size)(self.get_sample_arrays)

        def get_sample_arrays(sample_index: int) -> list[np.ndarray]:
            group_index, view_index = divmod(sample_index, self._views_per_shape)
            source_group, repeat_index = divmod(group_index, reuse_count)
            if repeat_index:
                oldest_group = max(source_group - int(0.8 * cache_size) // self._views_per_shape, 0)
                rng = np.random.default_rng([self._seed, RandomStream.SAMPLE_REUSE, group_index])
                source_group = int(rng.integers(oldest_group, source_group + 1))
            return get_cached_arrays(source_group * self._views_per_shape + view_index)

        return BatchLoader(get_sample_arrays, ShapeBatch, self._settings.batch_size)

    def get_sample_arrays(self, sample_index: int) -> list[np.ndarray]:
        crops, *targets = self.render_sample(sample_index)
        return [np.array([prepare_encoder_input(crop, self._backbone) for crop in crops]), *targets]

    def render_sample(self, sample_index: int) -> list[np.ndarray]:
        settings, parts = self._settings, self._crop_generator.parts
        group_index = sample_index // self._views_per_shape
        group_rng = np.random.default_rng([self._seed, RandomStream.SHAPE_SELECTION, group_index])
        shape_index = int(group_rng.integers(self._shape_count))
        part_index = shape_index + self._shape_count * (group_rng.random() < UNTEXTURED_PROBABILITY)
        mesh = parts[part_index].mesh
        rng = np.random.default_rng([self._seed, RandomStream.TRAINING_CROPS, sample_index])
        crop_settings = CropSettings(
            settings.crop_size, CROP_PADDING, 0.6, 0.5 if self._has_categories else 0.3
        )
        sample = self._crop_generator.generate_sample(
            rng, part_index, self._sample_view(parts[shape_index], sample_index, rng), crop_settings
        )
        pose = sample.cam_from_obj
        rotation = rotation_from_z_axis(pose.translation).T @ pose.rotation

        crops, target_size = [sample.image], settings.decoder_output_size
        if self.has_templates:
            tilt = rotation_from_axis_angle(rng.normal(size=3), rng.normal(0, _TEMPLATE_TILT_SIGMA))
            crops.append(render_template(mesh, tilt @ rotation, settings.crop_size))
        if self._has_categories:  # Colour varies within a category and must not affect the shape code.
            untextured_mesh, distance = parts[shape_index + self._shape_count].mesh, settings.depth_distance
            depth_camera = make_depth_camera(target_size, distance)
            depth_pose = Pose.from_point_pair(untextured_mesh.centre, (0, 0, distance), rotation)
            depth = SurfaceRender(depth_camera).draw(untextured_mesh, depth_pose).depth
            quantised_depth = np.rint(255 * np.clip(depth - distance + 0.5, 0, 1)).astype(np.uint8)
            target_images = np.dstack(
                [render_template(untextured_mesh, rotation, target_size), quantised_depth]
            )
        else:
            target_images = render_template(mesh, rotation, target_size)
        amodal_box = compute_amodal_box(
            pose.apply(mesh.hull_vertices), settings.crop_size / 2 / sample.camera.fx
        )
        targets = (
            downsample_area(sample.visible_mask, MASK_SIZE),
            amodal_box.astype(np.float32),
            rotation,
            np.array(shape_index),
        )
        return [np.array(crops), target_images.transpose(2, 0, 1), *targets]

    def _sample_view(self, part: Part, sample_index: int, rng: np.random.Generator) -> View:
        """With templates, make groups of four hard negatives: a view, its opposite side and two tilts."""
        if not self.has_templates:
            return sample_test_view(rng, part)
        base_rng = np.random.default_rng([self._seed, RandomStream.BASE_VIEWS, sample_index // 4])
        base_view = sample_test_view(base_rng, part)
        if sample_index % 4 < 2:
            axial_rotation = rotation_from_axis_angle(part.canonical_axis, np.pi * (sample_index % 4))
            return replace(base_view, rotation=base_view.rotation @ axial_rotation)
        tilt = rotation_from_axis_angle(rng.normal(size=3), np.radians(rng.uniform(25, 70)))
        return replace(base_view, rotation=tilt @ base_view.rotation)
