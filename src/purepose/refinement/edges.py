"""Extraction of contours, depth steps and creases from a render."""

from dataclasses import dataclass, replace

import numpy as np

from purepose.geometry.camera import Camera
from purepose.geometry.mesh import Mesh
from purepose.geometry.pose import Pose
from purepose.refinement.edge_search import CONTOUR, CREASE, STEP, search_lines
from purepose.refinement.gauss_newton import project_offsets
from purepose.refinement.roi import RegionOfInterest
from purepose.refinement.subsampling import sample_stratified_indices
from purepose.rendering.rasteriser import SurfaceRender
from purepose.runtime.jit import jit_inline, jit_kernel

MAX_EDGE_COUNT = 320
_INNER_EDGE_WEIGHT = 0.5  # Weight of steps and creases, relative to contours.
_MIN_STEP_DEPTH = 0.04  # In diameters per pixel of the smallest ROI. A smaller change is a surface's slope.
_MIN_STEP_RATIO = 3  # Of the depth changes on a pixel's two sides, which are equal on a slanted face.
_MAX_CREASE_COSINE = 0.75  # 41° between adjacent normals, above the angle at which the mesh smooths them.
_MAX_ACROSS_CREASE_COSINE = 0.85  # 32°: looser, so that all neighbours beyond a crease define its normal.
_MIN_NORMAL_MAGNITUDE = 4  # In pixels. Isolated pixels and thin lines have less, and no reliable normal.


@dataclass(frozen=True, eq=False)
class Edges:
    """Edge samples: `pixels` (n, 2) lie just inside each edge, at the surface points `offsets` (n, 3).

    `normals` (n, 2) are perpendicular to the edge. `weights` (n,) are edge length times visibility
    probability. Coordinates are ROI pixels, and `pixel_scale` is the number of those per render pixel.
    """

    pixels: np.ndarray
    offsets: np.ndarray
    normals: np.ndarray
    kinds: np.ndarray
    weights: np.ndarray
    pixel_scale: float

    @classmethod
    def from_render(
        cls, render: SurfaceRender, mesh: Mesh, roi: RegionOfInterest, max_count: int = MAX_EDGE_COUNT
    ) -> Edges:
        pixel_scale = roi.crop.size / len(render.depth)
        pixel_length = pixel_scale / roi.scale  # One render pixel, in pixels of the smallest ROI.
        depth_threshold = _MIN_STEP_DEPTH * mesh.diameter * pixel_length
        edge_pixels = _find_edges(render.depth, render.normals, depth_threshold)
        attributes = _compute_edge_attributes(
            edge_pixels,
            max_count,
            render.depth,
            render.normals,
            render.offsets,
            depth_threshold,
            roi.visibility_weights,
            pixel_length,
        )
        return cls(*attributes, pixel_scale)

    def reproject(self, crop_from_obj: Pose, mesh: Mesh, camera: Camera) -> Edges:
        """Return the same surface points projected under the nearby pose `crop_from_obj`."""
        centre = crop_from_obj.apply(mesh.centre)
        pixels = project_offsets(self.offsets, crop_from_obj.rotation, centre, camera.fx, camera.cx)
        return replace(self, pixels=pixels)

    def search_positions(self, roi: RegionOfInterest, sample_spacing: float) -> np.ndarray:
        """Return each edge's distribution over positions on its normal, `sample_spacing` pixels apart."""
        return search_lines(
            roi.layers, self.pixels, self.normals, self.kinds, self.pixel_scale, sample_spacing
        )


@jit_inline
def _compute_normal_cosine(
    normals: np.ndarray, row: int, column: int, row_offset: int, column_offset: int
) -> float:
    neighbour = np.uint32(row + row_offset), np.uint32(column + column_offset)
    return (
        normals[row, column, 0] * normals[neighbour[0], neighbour[1], 0]
        + normals[row, column, 1] * normals[neighbour[0], neighbour[1], 1]
        + normals[row, column, 2] * normals[neighbour[0], neighbour[1], 2]
    )


@jit_inline
def _is_depth_step(depth_change: float, opposite_change: float, depth_threshold: float) -> bool:
    return (depth_change > depth_threshold) & (depth_change > _MIN_STEP_RATIO * abs(opposite_change))


@jit_kernel
def _find_edges(depth: np.ndarray, normals: np.ndarray, depth_threshold: float) -> np.ndarray:
    """Return a row of (row, column, kind) for each edge pixel."""
    edge_pixels, count = np.empty((depth.size, 3), np.uint32), 0
    for row in range(2, len(depth) - 2):
        for column in range(2, len(depth) - 2):
            z = depth[row, column]
            if z == np.inf:
                continue
            left, right = depth[row, column - 1] - z, depth[row, column + 1] - z
            above, below = depth[row - 1, column] - z, depth[row + 1, column] - z
            max_change = max(left, right, above, below)
            if max_change == np.inf:
                kind = CONTOUR
            elif max_change > depth_threshold and (
                _is_depth_step(left, right, depth_threshold)
                | _is_depth_step(right, left, depth_threshold)
                | _is_depth_step(above, below, depth_threshold)
                | _is_depth_step(below, above, depth_threshold)
            ):
                kind = STEP
            elif (
                _compute_normal_cosine(normals, row, column, 0, 1) < _MAX_CREASE_COSINE
                and abs(right) < depth_threshold
            ) or (
                _compute_normal_cosine(normals, row, column, 1, 0) < _MAX_CREASE_COSINE
                and abs(below) < depth_threshold
            ):
                kind = CREASE
            else:
                continue
            edge_pixels[count, 0], edge_pixels[count, 1], edge_pixels[count, 2] = row, column, kind
            count += 1
    return edge_pixels[:count]


@jit_kernel
def _compute_edge_attributes(
    edge_pixels: np.ndarray,
    max_count: int,
    depth: np.ndarray,
    normals: np.ndarray,
    offset_map: np.ndarray,
    depth_threshold: float,
    visibility_weights: np.ndarray,
    pixel_length: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the array fields of `Edges` for at most `max_count` of `edge_pixels`."""
    selected_indices = sample_stratified_indices(len(edge_pixels), max_count)
    max_count, count, pixel_scale = len(selected_indices), 0, len(visibility_weights) / len(depth)
    pixels, offsets, directions = np.empty((max_count, 2)), np.empty((max_count, 3)), np.empty((max_count, 2))
    kinds, weights = np.empty(max_count, np.int64), np.empty(max_count)
    stride = len(edge_pixels) / max(max_count, 1)
    for index in selected_indices:
        row, column, kind = edge_pixels[index, 0], edge_pixels[index, 1], edge_pixels[index, 2]
        x, y = 0, 0
        for row_offset in range(-2, 3):
            for column_offset in range(-2, 3):
                if kind == CREASE:
                    cosine = _compute_normal_cosine(normals, row, column, row_offset, column_offset)
                    is_across = cosine < _MAX_ACROSS_CREASE_COSINE
                else:
                    neighbour_depth = depth[np.uint32(row + row_offset), np.uint32(column + column_offset)]
                    depth_change = neighbour_depth - depth[row, column]
                    is_across = depth_change == np.inf if kind == CONTOUR else depth_change > depth_threshold
                is_across &= abs(row_offset * column_offset) < 4  # Omit the corners of the 5×5 window.
                x, y = x + column_offset * is_across, y + row_offset * is_across
        magnitude = np.sqrt(x * x + y * y)
        if magnitude >= _MIN_NORMAL_MAGNITUDE:
            u, v = (column + 0.5) * pixel_scale, (row + 0.5) * pixel_scale
            pixels[count, 0], pixels[count, 1] = u - 0.5, v - 0.5
            directions[count, 0], directions[count, 1], kinds[count] = x / magnitude, y / magnitude, kind
            for k in range(3):
                offsets[count, k] = offset_map[row, column, k]
            kind_weight = 1 if kind == CONTOUR else _INNER_EDGE_WEIGHT
            weights[count] = visibility_weights[int(v), int(u)] * stride * pixel_length * kind_weight
            count += 1
    return pixels[:count], offsets[:count], directions[:count], kinds[:count], weights[:count]
