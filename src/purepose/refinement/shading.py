"""Photometric comparison of the image with a relit render, in a band of spatial frequencies."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from purepose.refinement.gauss_newton import accumulate_normal_equations, solve_normal_equations
from purepose.refinement.point_to_plane import PlaneConstraints
from purepose.refinement.roi import RegionOfInterest
from purepose.rendering.rasteriser import SurfaceRender
from purepose.runtime.jit import jit_inline, jit_kernel

_GRID_SIZE, _LIGHTING_GRID_SIZE = 64, 42  # Grid widths for the comparison and for the lighting fit.
# Difference of Gaussians, as (sigma, kernel size) in cells. It suppresses shadows and glare.
_FINE_BLUR, _COARSE_BLUR = (0.7, 5), (2.2, 13)
_MAX_CONSTRAINT_COUNT = 200
# Total constraint weight: it resolves what the contour leaves ambiguous, and more overshoots.
_EFFECTIVE_COUNT = 200
_MIN_NOISE_VARIANCE = 0.25  # In grey levels². It bounds the constraints' precision on a noise-free image.
_MIN_VISIBILITY = 0.01  # A pixel with less adds almost nothing to its cell, and is skipped.


class _SurfaceMaps(NamedTuple):
    """The arrays of a `SurfaceRender` that relighting reads."""

    instance_ids: np.ndarray
    normals: np.ndarray
    albedo: np.ndarray


@dataclass(frozen=True, eq=False)
class BandPassImages:
    """Band-pass `values` per ROI cell: three channels of the image, then three of the relit render.

    `weights` is the part's visible area in each cell. The lighting is fitted per colour channel, with ambient
    and directional terms (low-order spherical harmonics).
    """

    values: np.ndarray
    weights: np.ndarray

    @classmethod
    def from_render(cls, roi: RegionOfInterest, render: SurfaceRender) -> BandPassImages:
        surface = _SurfaceMaps(render.instance_ids, render.normals, render.albedo)
        lighting = _fit_lighting(roi.layers, roi.visible, surface, roi.crop.size // _LIGHTING_GRID_SIZE)
        cells = _accumulate_relit_cells(roi.layers, roi.visible, surface, lighting)
        fine, coarse = (
            cv2.GaussianBlur(cells, (kernel_size, kernel_size), sigma)
            for sigma, kernel_size in (_FINE_BLUR, _COARSE_BLUR)
        )
        return cls(_band_pass(fine, coarse, cells), cells[..., 6].copy())

    @property
    def correlation(self) -> float:
        """The weighted normalised cross-correlation of the image and the render, in [−1, 1]."""
        image_energy, cross_energy, render_energy = _compute_inner_products(self.values, self.weights)
        return cross_energy / ((image_energy * render_energy) ** 0.5 + 1)

    def build_plane_constraints(self, render: SurfaceRender) -> PlaneConstraints:
        """Return constraints that align the render with the image, by the optical flow equation.

        Each equation gives an image line, which back-projects to a plane through the camera centre.
        """
        image_energy, cross_energy, render_energy = _compute_inner_products(self.values, self.weights)
        gain = max(cross_energy, 0) / (render_energy + 1e-9)
        residual_variance = (image_energy - gain * cross_energy) / (3 * self.weights.sum() + 1e-9)
        noise = np.sqrt(residual_variance + _MIN_NOISE_VARIANCE)
        camera = render.camera
        rows = _build_flow_constraints(
            self.values, self.weights, gain, noise, render.depth, render.offsets, camera.fx, camera.cx
        )
        weight_scale = _EFFECTIVE_COUNT / (rows[:, 7].sum() + 1e-9)
        if len(rows) > _MAX_CONSTRAINT_COUNT:  # The strongest gradients carry nearly all the information.
            rows = rows[np.argpartition(rows[:, 6], _MAX_CONSTRAINT_COUNT)[:_MAX_CONSTRAINT_COUNT]]
        weights = rows[:, 7] * weight_scale
        return PlaneConstraints(
            rows[:, :3].copy(), rows[:, 3:6].copy(), np.zeros((len(rows), 3)), rows[:, 6].copy(), weights
        )


@jit_kernel
def _band_pass(fine: np.ndarray, coarse: np.ndarray, cells: np.ndarray) -> np.ndarray:
    values = np.zeros((_GRID_SIZE, _GRID_SIZE, 6), np.float32)
    for row in range(_GRID_SIZE):
        for column in range(_GRID_SIZE):
            if cells[row, column, 6] > 0:
                fine_scale, coarse_scale = 1 / fine[row, column, 6], 1 / coarse[row, column, 6]
                for k in range(6):
                    values[row, column, k] = (
                        fine[row, column, k] * fine_scale - coarse[row, column, k] * coarse_scale
                    )
    return values


@jit_kernel
def _compute_inner_products(values: np.ndarray, weights: np.ndarray) -> tuple[float, float, float]:
    """Return the weighted sums of image × image, image × render and render × render."""
    image_energy, cross_energy, render_energy = 0.0, 0.0, 0.0
    for row in range(_GRID_SIZE):
        for column in range(_GRID_SIZE):
            for k in range(3):
                a, b, weight = values[row, column, k], values[row, column, 3 + k], weights[row, column]
                image_energy += weight * a * a
                cross_energy += weight * a * b
                render_energy += weight * b * b
    return image_energy, cross_energy, render_energy


@jit_inline
def _get_intensity(values: np.ndarray, row: int, column: int, first_channel: int) -> float:
    return (
        values[row, column, first_channel]
        + values[row, column, first_channel + 1]
        + values[row, column, first_channel + 2]
    ) / 3


@jit_kernel
def _build_flow_constraints(
    values: np.ndarray,
    weights: np.ndarray,
    gain: float,
    noise: float,
    depth: np.ndarray,
    offsets: np.ndarray,
    focal_length: float,
    principal_point: float,
) -> np.ndarray:
    """Return rows of (surface offset (3), plane normal (3), error, weight)."""
    constraints, count, cell_size = np.empty((_GRID_SIZE**2, 8)), 0, len(depth) / _GRID_SIZE
    for row in range(1, _GRID_SIZE - 1):
        for column in range(1 + row % 2, _GRID_SIZE - 1, 2):
            horizontal_weight = min(weights[row, column - 1], weights[row, column + 1])
            weight = min(
                horizontal_weight, weights[row - 1, column], weights[row + 1, column], weights[row, column]
            )
            v, u = int((row + 0.5) * cell_size), int((column + 0.5) * cell_size)
            if weight == 0 or np.isinf(depth[v, u]):
                continue
            x_change = _get_intensity(values, row, column + 1, 3) - _get_intensity(values, row, column - 1, 3)
            y_change = _get_intensity(values, row + 1, column, 3) - _get_intensity(values, row - 1, column, 3)
            x, y = gain * x_change / (2 * cell_size), gain * y_change / (2 * cell_size)
            magnitude = np.sqrt(x * x + y * y) + 1e-9
            residual = gain * _get_intensity(values, row, column, 3) - _get_intensity(values, row, column, 0)
            displacement = residual / magnitude
            x, y = x / magnitude, y / magnitude
            for k in range(3):
                constraints[count, k] = offsets[v, u, k]
            constraints[count, 3], constraints[count, 4] = x, y
            constraints[count, 5] = (
                -(x * (u - principal_point) + y * (v - principal_point) + displacement) / focal_length
            )
            constraints[count, 6] = noise / magnitude * depth[v, u] / focal_length
            constraints[count, 7] = weight
            count += 1
    return constraints[:count]


@jit_inline
def _is_interior(instance_ids: np.ndarray, row: int, column: int) -> bool:
    """Whether a pixel and its 4 neighbours are foreground. Contour pixels mix with the background."""
    vertical_min = min(instance_ids[row - 1, column], instance_ids[row + 1, column])
    horizontal_min = min(instance_ids[row, column - 1], instance_ids[row, column + 1])
    return min(vertical_min, horizontal_min, instance_ids[row, column]) >= 0


@jit_inline
def _evaluate_lighting_basis(
    normals: np.ndarray, albedo: np.ndarray, row: int, column: int, channel: int
) -> tuple[float, ...]:
    reflectance = np.float64(albedo[row, column, channel])
    x, y, z = normals[row, column, 0], normals[row, column, 1], normals[row, column, 2]
    return 1.0, reflectance, reflectance * x, reflectance * y, reflectance * z, reflectance * z * z


@jit_kernel
def _fit_lighting(image: np.ndarray, visible: np.ndarray, surface: _SurfaceMaps, stride: int) -> np.ndarray:
    """Return each channel's least-squares coefficients (3, 6) for `_evaluate_lighting_basis`."""
    instance_ids, normals, albedo = surface
    lighting = np.empty((3, 6))
    pixels, count = np.empty(((len(image) // stride + 1) ** 2, 2), np.uint32), 0
    for row in range(1, len(image) - 1, stride):
        for column in range(1, len(image) - 1, stride):
            if visible[row, column] > 0 and _is_interior(instance_ids, row, column):
                pixels[count, 0], pixels[count, 1], count = row, column, count + 1
    for channel in range(3):
        hessian, gradient = np.zeros((6, 6)), np.zeros(6)
        for i in range(count):
            row, column = pixels[i, 0], pixels[i, 1]
            basis = _evaluate_lighting_basis(normals, albedo, row, column, channel)
            accumulate_normal_equations(
                hessian, gradient, basis, image[row, column, channel], visible[row, column]
            )
        lighting[channel] = solve_normal_equations(hessian, gradient)
    return lighting


@jit_kernel
def _accumulate_relit_cells(
    image: np.ndarray, visible: np.ndarray, surface: _SurfaceMaps, lighting: np.ndarray
) -> np.ndarray:
    """Return visibility-weighted sums per cell of the image's RGB, the relit render's RGB, and 1."""
    instance_ids, normals, albedo = surface
    cells = np.zeros((_GRID_SIZE, _GRID_SIZE, 7), np.float32)
    cell_indices = (np.arange(len(image)) * _GRID_SIZE // len(image)).astype(np.uint32)
    for row in range(1, len(image) - 1):
        for column in range(1, len(image) - 1):
            weight = visible[row, column]
            if weight > _MIN_VISIBILITY and _is_interior(instance_ids, row, column):
                cell_row, cell_column = cell_indices[row], cell_indices[column]
                for channel in range(3):
                    basis, relit = _evaluate_lighting_basis(normals, albedo, row, column, channel), 0.0
                    for k in range(6):
                        relit += basis[k] * lighting[channel, k]
                    cells[cell_row, cell_column, channel] += weight * image[row, column, channel]
                    cells[cell_row, cell_column, 3 + channel] += weight * relit
                cells[cell_row, cell_column, 6] += weight
    return cells
