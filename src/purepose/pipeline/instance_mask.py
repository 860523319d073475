"""The image region that a pose explains."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from purepose.geometry.box import Box
from purepose.geometry.camera import Camera
from purepose.geometry.crop import Crop


@dataclass(frozen=True, eq=False)
class InstanceMask:
    """`mask` is true at the pixels of `crop` where the part `name` is visible."""

    name: str
    crop: Crop
    mask: np.ndarray

    @cached_property
    def rays(self) -> np.ndarray:
        """The camera-frame rays (n, 3) of the mask's pixels, subsampled with a stride of 3."""
        pixels = 3 * np.argwhere(self.mask[::3, ::3])[:, ::-1]
        return self.crop.camera.rays(pixels) @ self.crop.crop_from_cam.rotation

    def contains_rays(self, rays: np.ndarray) -> np.ndarray:
        """Return whether each of the camera-frame `rays` (..., 3) projects into the mask."""
        crop_rays = self.crop.crop_from_cam.apply(rays)
        crop_rays[..., 2] = np.maximum(crop_rays[..., 2], 1e-6)
        pixels = np.clip(self.crop.camera.project(crop_rays), -1, self.crop.size).round().astype(int) + 1
        return self._padded_mask[pixels[..., 1], pixels[..., 0]]

    def compute_box_coverage(self, box: Box, camera: Camera) -> float:
        """Return the fraction of a 5×5 grid over the central 60% of `box` that lies in the mask."""
        sample_positions = np.indices((5, 5)).reshape(2, -1).T * 0.15 + 0.2
        return float(self.contains_rays(camera.rays(sample_positions * box[2:] + box[:2])).mean())

    @cached_property
    def _padded_mask(self) -> np.ndarray:
        return np.pad(self.mask, 1)
