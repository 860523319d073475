"""EA6D's training batches: crops and their targets."""

from typing import NamedTuple

import cv2
import numpy as np
from torch import Tensor

from purepose.geometry.part import Part
from purepose.methods.ea6d.site import encode_site
from purepose.methods.ea6d.training.sampler import TrainingSampler
from purepose.synthesis.samples import Sample
from purepose.training.batches import BatchLoader


class CropBatch(NamedTuple):
    """`coordinates` are at the latent resolution; `masks` (visible, amodal coverage) at twice that."""

    crops: Tensor
    pure: Tensor
    coordinates: Tensor
    masks: Tensor
    rotation: Tensor
    site: Tensor
    part_index: Tensor


def make_crop_loader(sampler: TrainingSampler, batch_size: int) -> BatchLoader[CropBatch]:
    def get_sample_arrays(sample_index: int) -> list[np.ndarray]:
        sample, part_index = sampler.generate_sample(sample_index)
        return [*_build_targets(sample, sampler.parts[part_index]), np.array(part_index, np.int64)]

    return BatchLoader(get_sample_arrays, CropBatch, batch_size)


def _build_targets(sample: Sample, part: Part) -> list[np.ndarray]:
    def downsample(image: np.ndarray, factor: int) -> np.ndarray:
        return cv2.resize(
            image.astype(np.float32, copy=False), None, None, 1 / factor, 1 / factor, cv2.INTER_AREA
        )

    coverage = downsample(sample.silhouette, 4)[..., None]
    coordinates = downsample(sample.offsets, 4) / np.maximum(coverage, 1e-6) * (2 / part.mesh.diameter)
    masks = np.stack([downsample(sample.visible_mask, 2), downsample(sample.silhouette, 2)])
    rotation, site = encode_site(sample.cam_from_obj, part.mesh, sample.camera)
    targets = coordinates.transpose(2, 0, 1), masks, rotation, site
    return [sample.image, sample.pure, *(array.astype(np.float32) for array in targets)]
