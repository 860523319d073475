"""A crop as a grid of patch descriptors."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from purepose.features.encoder import downsample_area
from purepose.geometry.crop import Crop
from purepose.geometry.pose import normalise_vectors
from purepose.methods.templates.storage import DESCRIPTOR_SCALE
from purepose.refinement.roi import restrict_to_mask

TEMPLATE_PADDING = 1.1
# Larger, because a box encloses only the visible region, which tends to underestimate the part's size.
BOX_PADDING = 1.155
_MASK_CONTRAST = 1.6  # Compensates for the regression's shrinkage towards 0.5.


@dataclass(frozen=True, eq=False)
class PatchDescriptors:
    """A crop's patch features, projected by the head of one part's codebook.

    `descriptors` is (grid_size², d). `visible` (2·grid_size, 2·grid_size) is the probability that the part is
    visible in each patch quadrant.
    """

    crop: Crop
    descriptors: np.ndarray
    visible: np.ndarray

    @classmethod
    def from_features(
        cls, crop: Crop, features: np.ndarray, head: np.ndarray, mask: np.ndarray | None
    ) -> PatchDescriptors:
        """`crop` has one pixel per patch. `mask` is the caller's mask, at the resolution of `visible`."""
        outputs, grid_size = features @ head[:-1] + head[-1], crop.size
        quadrants = (
            outputs[:, -4:]
            .reshape(grid_size, grid_size, 2, 2)
            .swapaxes(1, 2)
            .reshape(2 * grid_size, 2 * grid_size)
        )
        quadrants = quadrants / np.clip(quadrants.max(), 0.1, 1)  # A thin part fills no quadrant.
        visible = np.clip(0.5 + _MASK_CONTRAST * (quadrants - 0.5), 0, 1)
        return cls(
            crop,
            quantise_descriptors(outputs[:, :-4]),
            visible if mask is None else restrict_to_mask(visible, mask),
        )

    @cached_property
    def weights(self) -> np.ndarray:
        return downsample_area(self.visible, self.crop.size).ravel()


def quantise_descriptors(vectors: np.ndarray) -> np.ndarray:
    return np.rint(DESCRIPTOR_SCALE * normalise_vectors(vectors)).astype(np.int8)
