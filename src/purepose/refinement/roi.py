"""The region of interest (ROI) in which a pose is refined and verified."""

from dataclasses import dataclass

import cv2
import numpy as np

from purepose.geometry.camera import Camera
from purepose.geometry.crop import Crop
from purepose.geometry.mesh import Mesh
from purepose.geometry.pose import Pose
from purepose.refinement.colour_model import ColourModel
from purepose.rendering.rasteriser import SurfaceRender
from purepose.runtime.jit import jit_kernel

ROI_SIZE_RANGE = 128, 512  # Within this range, the ROI has the source image's resolution.
ROI_PADDING = 1.3  # ROI width over object width, which leaves background for the edge search.
_POSTERIOR_BLUR_SIZE = 5, 5  # In pixels. It removes isolated misclassified pixels.
_POSTERIOR_GAIN = np.float32(4)  # Visibility rises from 0 to 1 between foreground posteriors 0.25 and 0.5.
_VISIBILITY_WINDOW_COUNT = 20  # Per ROI width. Visibility is averaged over a window that spans the contour.
# Added to the visible and silhouette areas, so that a pixel far from the silhouette has weight 0.5.
_VISIBLE_PRIOR, _SILHOUETTE_PRIOR = 0.01, 0.02
_BORDER_KERNEL = np.ones((7, 7), np.uint8)  # Excludes 3 pixels at the image border, which is a false edge.


def restrict_to_mask(visible: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Average `visible` with `mask` inside it, and zero it outside, where it is another instance."""
    return mask * (1 + visible) / 2


@dataclass(frozen=True, eq=False)
class SegmentationMasks:
    """Per-pixel probabilities in `crop` of the `visible` mask and of the amodal `silhouette`."""

    crop: Crop
    visible: np.ndarray
    silhouette: np.ndarray

    @classmethod
    def from_outline(
        cls, crop: Crop, visible: np.ndarray, outline: np.ndarray, dilation_size: int
    ) -> SegmentationMasks:
        """Zero `visible` outside a hypothesis's `outline`, dilated by a square kernel of `dilation_size`."""
        visible = visible * np.minimum(
            2 * cv2.dilate(outline, np.ones((dilation_size, dilation_size), np.uint8)), 1
        )
        return cls(crop, visible, np.maximum(visible, outline))

    def with_image_mask(self, mask: np.ndarray, camera: Camera) -> SegmentationMasks:
        """Return these masks restricted to `mask`, which is in the image coordinates of `camera`."""
        visible = restrict_to_mask(self.visible, self.crop.resized(len(self.visible)).warp_mask(mask, camera))
        return SegmentationMasks(self.crop, visible, np.maximum(self.silhouette, visible))

    def average_with(self, other: SegmentationMasks) -> SegmentationMasks:
        """Return the mean with the masks of `other`, where its crop overlaps this one."""
        crop = self.crop.resized(len(self.visible))
        other_weight = other.crop.warp_to_crop(np.full_like(other.visible, 0.5), crop)
        visible, silhouette = other.warp_masks(crop)
        return SegmentationMasks(
            crop,
            (1 - other_weight) * self.visible + visible / 2,
            (1 - other_weight) * self.silhouette + silhouette / 2,
        )

    def warp_masks(self, crop: Crop) -> tuple[np.ndarray, np.ndarray]:
        """Return `visible` and `silhouette` resampled into `crop`."""
        return self.crop.warp_to_crop(self.visible, crop), self.crop.warp_to_crop(self.silhouette, crop)


@dataclass(frozen=True, eq=False)
class RegionOfInterest:
    """The image data in `crop` that refinement and verification read.

    `layers` (size, size, 5) stacks RGB, the colour model's foreground probability, and the expected
    silhouette. `visibility_weights` is the probability that the object would be unoccluded near each pixel.
    `depth` is z in the crop's frame, or zero where there is no measurement.
    """

    crop: Crop
    layers: np.ndarray
    visible: np.ndarray
    visibility_weights: np.ndarray
    depth: np.ndarray | None = None

    @classmethod
    def from_pose(
        cls,
        image: np.ndarray,
        camera: Camera,
        mesh: Mesh,
        cam_from_obj: Pose,
        masks: SegmentationMasks,
        depth: np.ndarray | None = None,
    ) -> RegionOfInterest:
        crop = Crop.from_points(cam_from_obj.apply(mesh.hull_vertices), ROI_SIZE_RANGE[0], ROI_PADDING)
        source_width = crop.compute_source_width(camera)
        min_size, max_size = ROI_SIZE_RANGE
        crop = crop.resized(int(min(source_width, max_size)) if source_width > min_size else min_size)
        crop_image, valid_mask = crop.warp_image(image, camera), crop.compute_valid_mask(camera)
        visible, silhouette = masks.warp_masks(crop)
        visible *= valid_mask
        return cls(
            crop,
            ColourModel.from_image(crop_image, visible, valid_mask).compute_layers(crop_image, silhouette),
            visible,
            _compute_visibility_weights(visible, silhouette, valid_mask),
            None if depth is None else crop.warp_depth(depth, camera),
        )

    @classmethod
    def from_colour_model(
        cls,
        crop: Crop,
        crop_image: np.ndarray,
        valid_mask: np.ndarray,
        colour_model: ColourModel,
        silhouette: np.ndarray,
    ) -> RegionOfInterest:
        """Build an ROI without a network: `colour_model` segments the visible part of `silhouette`."""
        layers = colour_model.compute_layers(crop_image, np.full_like(silhouette, 0.5))
        foreground_probability = cv2.blur(cv2.extractChannel(layers, 3), _POSTERIOR_BLUR_SIZE)
        visible = _compute_visible_mask(foreground_probability, silhouette, valid_mask)
        return cls(crop, layers, visible, _compute_visibility_weights(visible, silhouette, valid_mask))

    @property
    def scale(self) -> float:
        """The size relative to the smallest ROI, in whose pixels the refiner's lengths are specified."""
        return self.crop.size / ROI_SIZE_RANGE[0]

    def render_mesh(self, mesh: Mesh, cam_from_obj: Pose, size: int | None = None) -> SurfaceRender:
        """Render `mesh` at `size` pixels, or at the ROI's size if that is None."""
        crop = self.crop.resized(size) if size else self.crop
        return SurfaceRender(crop.camera).draw(mesh, self.crop.crop_from_cam @ cam_from_obj)


@jit_kernel
def _compute_visible_mask(
    foreground_probability: np.ndarray, silhouette: np.ndarray, valid_mask: np.ndarray
) -> np.ndarray:
    zero, one = np.float32(0), np.float32(1)
    return (
        np.minimum(np.maximum(_POSTERIOR_GAIN * foreground_probability - one, zero), one)
        * silhouette
        * valid_mask
    )


def _compute_visibility_weights(
    visible: np.ndarray, silhouette: np.ndarray, valid_mask: np.ndarray
) -> np.ndarray:
    kernel_size = (len(visible) // _VISIBILITY_WINDOW_COUNT | 1,) * 2
    visible_area = cv2.blur(visible, kernel_size) + _VISIBLE_PRIOR
    silhouette_area = cv2.blur(silhouette, kernel_size) + _SILHOUETTE_PRIOR
    weights = np.minimum(visible_area / silhouette_area, 1)
    return weights if valid_mask.min() else weights * cv2.erode(valid_mask, _BORDER_KERNEL)
