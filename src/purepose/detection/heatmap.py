"""Training-free detection from heatmaps of feature and colour similarity."""

from collections.abc import Callable, Collection, Sequence

import cv2
import numpy as np
from scipy.special import expit

from purepose.detection.appearance import AppearanceModel
from purepose.detection.box_coding import compute_iou
from purepose.detection.colour_histogram import compute_colour_bins, count_colours, normalise_histogram
from purepose.detection.feature_map import extract_feature_map
from purepose.features.encoder import ImageEncoder
from purepose.geometry.box import Box
from purepose.geometry.camera import Camera
from purepose.pipeline.instance_mask import InstanceMask
from purepose.pipeline.interfaces import BoxProposal

PYRAMID_PATCH_COUNTS = 52, 26, 12  # Patches along the image's longer side, per level.
MAX_FAILED_PROPOSALS = 12  # Consecutive failures after which a part is considered absent.
MAX_PROPOSAL_IOU = 0.35  # A box that overlaps an earlier proposal more would give the same pose.
MIN_PEAK_CONTRAST = 0.05  # Weaker maxima of the centre-surround contrast are noise.
_SIMILARITY_MIDPOINT = (
    1.5  # In standard deviations above the image's mean, since most patches are background.
)
_COLOUR_IMAGE_SIZE = 320  # Colours are averaged over patches, so more pixels add only cost.
_PROPOSALS_PER_BATCH = 2
_BOX_SIDE_LENGTHS = 2, 3, 4, 5, 7, 9, 12  # In patches.
_BOX_SHAPES = [
    (w, h) for w in _BOX_SIDE_LENGTHS for h in _BOX_SIDE_LENGTHS if w * h > 8 and max(w, h) <= 3 * min(w, h)
]


class HeatmapDetector:
    """Proposes boxes at heatmap peaks. Loads the encoder and appearance models lazily, as both are slow."""

    def __init__(
        self,
        names: Sequence[str],
        get_encoder: Callable[[], ImageEncoder],
        get_appearance: Callable[[str], AppearanceModel],
    ) -> None:
        self._names, self._get_encoder, self._get_appearance = names, get_encoder, get_appearance

    def create_proposer(self, image: np.ndarray, camera: Camera, names: Collection[str]) -> _HeatmapProposer:
        appearances = {name: self._get_appearance(name) for name in self._names if name in names}
        if not appearances:
            return _HeatmapProposer([])
        feature_maps = [
            extract_feature_map(self._get_encoder(), image, patch_count)
            for patch_count in PYRAMID_PATCH_COUNTS
        ]
        scale = _COLOUR_IMAGE_SIZE / max(image.shape)
        bins = compute_colour_bins(cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA))
        image_histogram = normalise_histogram(count_colours(bins))
        level_cameras = [camera.resized(*features.shape[1::-1]) for features in feature_maps]
        ray_grids = [level_camera.rays(level_camera.make_pixel_grid()) for level_camera in level_cameras]
        searches = []
        for name, appearance in appearances.items():
            heatmaps = _compute_heatmaps(appearance, feature_maps, bins, image_histogram)
            searches.append(_PartSearch(name, heatmaps, ray_grids, camera))
        return _HeatmapProposer(searches)


class _HeatmapProposer:
    """Proposes up to `_PROPOSALS_PER_BATCH` boxes of each part whose search is not finished."""

    def __init__(self, searches: list[_PartSearch]) -> None:
        self._searches = searches

    def propose_boxes(self, accepted_masks: Sequence[InstanceMask]) -> list[BoxProposal]:
        proposals, unfinished_searches = [], []
        for search in self._searches:
            search.exclude_masks(accepted_masks)
            for _ in range(_PROPOSALS_PER_BATCH):
                if search.is_finished:
                    break
                proposals.append(search.propose_next_box())
            else:
                unfinished_searches.append(search)
        self._searches = unfinished_searches
        return proposals


class _PartSearch:
    """The heatmap peaks of one part that remain to be proposed.

    A proposal counts as a failure until a new mask of this part is accepted.
    """

    def __init__(
        self, name: str, heatmaps: list[np.ndarray], ray_grids: list[np.ndarray], camera: Camera
    ) -> None:
        self._name, self._heatmaps, self._ray_grids, self._camera = name, heatmaps, ray_grids, camera
        self._excluded_masks: set[InstanceMask] = set()
        self._proposed_corners: list[np.ndarray] = []
        self._instance_count = self._failure_count = 0
        self._peaks = self._find_peaks()

    @property
    def is_finished(self) -> bool:
        max_failures = MAX_FAILED_PROPOSALS
        if self._instance_count:  # One instance is most common. Each further one makes another more likely.
            max_failures = min(2 + 2 * self._instance_count, MAX_FAILED_PROPOSALS)
        return not len(self._peaks) or self._failure_count >= max_failures

    def exclude_masks(self, accepted_masks: Sequence[InstanceMask]) -> None:
        """Zero the heatmaps inside those of `accepted_masks` that are new, and find the peaks again."""
        new_masks = [mask for mask in accepted_masks if mask not in self._excluded_masks]
        if not new_masks:
            return
        for mask in new_masks:
            if mask.name == self._name:
                self._instance_count += 1
                self._failure_count = 0
            for heatmap, rays in zip(self._heatmaps, self._ray_grids, strict=True):
                heatmap[mask.contains_rays(rays)] = 0
        self._excluded_masks.update(new_masks)
        self._peaks = self._find_peaks()

    def propose_next_box(self) -> BoxProposal:
        """Return the highest peak, with a prior that decreases with each consecutive failure."""
        corners = self._peaks[np.argmax(self._peaks[:, 4]), :4]
        self._proposed_corners.append(corners)
        self._peaks = _remove_overlapping(self._peaks, corners)
        self._failure_count += 1
        left, top, right, bottom = corners.tolist()
        box = Box(left, top, right - left, bottom - top)
        return BoxProposal(box, self._name, prior=1 / (1 + self._failure_count))

    def _find_peaks(self) -> np.ndarray:
        peaks = np.vstack([_find_box_peaks(heatmap, self._camera) for heatmap in self._heatmaps])
        for corners in self._proposed_corners:
            peaks = _remove_overlapping(peaks, corners)
        return peaks


def _remove_overlapping(peaks: np.ndarray, corners: np.ndarray) -> np.ndarray:
    return peaks[compute_iou(peaks[:, :4], corners) < MAX_PROPOSAL_IOU]


def _compute_heatmaps(
    appearance: AppearanceModel, feature_maps: list[np.ndarray], bins: np.ndarray, image_histogram: np.ndarray
) -> list[np.ndarray]:
    """Return each level's per-patch similarity to the part, in [0, 1], normalised over this image."""
    similarities = [features @ appearance.direction for features in feature_maps]
    mean, sigma = similarities[0].mean(), similarities[0].std() + 1e-6
    heatmaps = [(similarity - mean) / sigma - _SIMILARITY_MIDPOINT for similarity in similarities]
    if appearance.colour_histogram.any():
        bin_posteriors = appearance.colour_histogram / (appearance.colour_histogram + image_histogram + 1e-7)
        colour_posterior = bin_posteriors[bins]
        for heatmap in heatmaps:
            probability = cv2.resize(colour_posterior, heatmap.shape[::-1], interpolation=cv2.INTER_AREA)
            heatmap += np.log((probability + 0.05) / (1.05 - probability))
    return [expit(heatmap).astype(np.float32) for heatmap in heatmaps]


def _find_box_peaks(heatmap: np.ndarray, camera: Camera) -> np.ndarray:
    """Return the local maxima of centre-surround contrast, as rows of left, top, right, bottom and score."""
    peaks = []
    for width, height in _BOX_SHAPES:
        outer_shape = width + 2 * max(round(width / 5), 1), height + 2 * max(round(height / 5), 1)
        inner_sum, outer_sum = (
            cv2.boxFilter(heatmap, -1, shape, normalize=False, borderType=cv2.BORDER_CONSTANT)
            for shape in ((width, height), outer_shape)
        )
        area = width * height
        surround_area = outer_shape[0] * outer_shape[1] - area
        box_scores = (inner_sum / area - (outer_sum - inner_sum) / surround_area) * area**0.25
        is_local_maximum = box_scores == cv2.dilate(box_scores, None)
        rows, columns = np.nonzero(is_local_maximum & (box_scores > MIN_PEAK_CONTRAST))
        left, top = columns - width // 2, rows - height // 2
        peaks.append(np.column_stack([left, top, left + width, top + height, box_scores[rows, columns]]))
    scale_x, scale_y = camera.width / heatmap.shape[1], camera.height / heatmap.shape[0]
    return np.vstack(peaks) * (scale_x, scale_y, scale_x, scale_y, 1)
