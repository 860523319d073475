"""Pose verification: scoring a render against the image."""

from dataclasses import dataclass

import cv2
import numpy as np

from purepose.geometry.mesh import Mesh
from purepose.geometry.pose import Pose
from purepose.refinement.depth import DepthCorrespondences
from purepose.refinement.edge_search import CONTOUR, SEARCH_RADIUS
from purepose.refinement.edges import Edges
from purepose.refinement.pnp import Correspondences
from purepose.refinement.roi import RegionOfInterest
from purepose.refinement.shading import BandPassImages

VISIBLE_MASK_SIZE = 64
_SURFACE_LOSS_SCALE = 0.06  # In diameters. A correspondence this far from its ray counts as half an inlier.
_MASK_THRESHOLD = 0.4  # For `visible_mask`. Below 0.5, because resizing blends contour pixels with zeros.
_VISIBLE_THRESHOLD = 0.3  # For `visible_fraction`: only a pixel that is clearly occluded is left out.
_OUTLINE_PRIOR_WEIGHT = 30  # About a tenth of a contour's weight. It discounts a few chance matches.
_MIN_SHADING_SCORE = 0.2  # Above zero, so that a part with no usable shading keeps a non-zero score.


@dataclass(frozen=True, eq=False)
class VerificationScores:
    """Five consistency scores in [0, 1], and the visibility of the render.

    `outline` compares its contours with image edges, `overlap` its silhouette with the visible mask,
    `surface` its pose with the correspondences, `shading` its relit normals and albedo with the band-pass
    image, and `depth` its surface with the depth measurements, if there are any.

    `mean_visibility` is the mean visibility probability over the silhouette. `visible_mask` is a
    low-resolution mask of the visible pixels in the ROI, and `visible_fraction` is their fraction of the
    silhouette.
    """

    outline: float
    overlap: float
    surface: float
    shading: float
    depth: float | None
    mean_visibility: float
    visible_mask: np.ndarray
    visible_fraction: float

    @property
    def score(self) -> float:
        """The geometric mean, weighted towards outline, shading and depth, which separate near symmetries."""
        product = self.outline**2 * self.overlap * self.surface * self.shading**2
        return product ** (1 / 6) if self.depth is None else (product * self.depth**3) ** (1 / 9)


def verify_pose(
    roi: RegionOfInterest, mesh: Mesh, cam_from_obj: Pose, correspondences: Correspondences
) -> VerificationScores:
    """Render `mesh` at `cam_from_obj`, and score it against `roi` and `correspondences`."""
    render = roi.render_mesh(mesh, cam_from_obj)
    mask = render.mask
    intersection = roi.visible[mask].sum()
    overlap = intersection / (roi.visible.sum() + (1 - roi.layers[..., 4][mask]).sum() + 1)

    residuals = correspondences.compute_residuals(cam_from_obj) / (_SURFACE_LOSS_SCALE * mesh.diameter)
    surface = correspondences.weights @ (1 / (1 + residuals**2)) / (correspondences.weights.sum() + 1)
    depth_pairs, area = DepthCorrespondences.from_render(roi, render), max(int(mask.sum()), 1)
    return VerificationScores(
        outline=compute_outline_score(roi, Edges.from_render(render, mesh, roi)),
        overlap=float(overlap),
        surface=float(surface),
        shading=compute_shading_score(BandPassImages.from_render(roi, render)),
        depth=depth_pairs.compute_inlier_ratio(mesh) if depth_pairs else None,
        mean_visibility=float(intersection / area),
        visible_mask=cv2.resize(roi.visible * mask, (VISIBLE_MASK_SIZE,) * 2) > _MASK_THRESHOLD,
        visible_fraction=float(np.sum(roi.visible[mask] > _VISIBLE_THRESHOLD) / area),
    )


def compute_outline_score(roi: RegionOfInterest, edges: Edges) -> float:
    """Return the weighted mean probability that an image edge lies within one sample of the contour."""
    distributions = edges.search_positions(roi, roi.scale)
    probabilities = distributions[:, SEARCH_RADIUS - 1 : SEARCH_RADIUS + 2].sum(axis=1)
    # Inner edges are weaker and would favour a pose that hides a keyway, so only shading scores them.
    weights = edges.weights * (edges.kinds == CONTOUR)
    return float(probabilities @ weights / (weights.sum() + _OUTLINE_PRIOR_WEIGHT))


def compute_shading_score(band_pass: BandPassImages) -> float:
    """Map the band-pass correlation to [`_MIN_SHADING_SCORE`, 1]."""
    return _MIN_SHADING_SCORE + (1 - _MIN_SHADING_SCORE) * max(band_pass.correlation, 0)
