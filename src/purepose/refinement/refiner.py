"""Pose refinement by aligning a render with the image."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from purepose.geometry.mesh import Mesh
from purepose.geometry.pose import Pose, rotate_point
from purepose.refinement.depth import DepthCorrespondences, translate_to_measured_depth
from purepose.refinement.edge_search import SEARCH_RADIUS, search_lines
from purepose.refinement.edges import Edges
from purepose.refinement.gauss_newton import (
    accumulate_normal_equations,
    apply_pose_update,
    compute_projection_jacobian,
    project_offsets,
    project_point,
    solve_normal_equations,
)
from purepose.refinement.pnp import CorrespondenceArrays, Correspondences, accumulate_correspondences
from purepose.refinement.point_to_plane import (
    NO_PLANE_CONSTRAINTS,
    PlaneConstraints,
    accumulate_plane_constraints,
)
from purepose.refinement.roi import RegionOfInterest
from purepose.refinement.shading import BandPassImages
from purepose.rendering.rasteriser import SurfaceRender
from purepose.runtime.jit import jit_kernel

MIN_EDGE_COUNT = 12  # Two equations per degree of freedom.
_ITERATION_COUNT = 5  # Gauss-Newton steps per pass.
_OUTLIER_MASS = 0.15  # At this local probability mass, an edge is equally likely to be an inlier or clutter.
_MIN_VARIANCE = 0.25  # In samples². It bounds the weight of an edge whose mass is all in one bin.
_GAUSSIAN_RADIUS = 3  # In standard deviations. Bins beyond it have about 1% of the peak weight or less.
_CORRESPONDENCE_LOSS_SCALE = 1.5  # In expected errors: wider than PnP's last, as the edges move the pose.


class RefinementPass(NamedTuple):
    """Parameters of one pass of edge alignment.

    `sample_spacing` is the step along each edge normal, in pixels of a 128-pixel ROI. The Gaussian weight on
    the samples is annealed from `initial_sigma` to `final_sigma`, both in samples. Neighbouring
    correspondences have correlated errors, so their total weight is limited to `effective_count`.
    """

    sample_spacing: float
    initial_sigma: float
    final_sigma: float
    effective_count: float


# Each group of passes extracts edges from one render; its later passes only reproject them.
_COARSE_PASSES = RefinementPass(2, 3, 1.5, 100), RefinementPass(1, 2.5, 1.2, 100)
_FINE_PASSES = (
    RefinementPass(1, 1.5, 0.8, 100),
    RefinementPass(0.7, 1.5, 0.8, 30),
    RefinementPass(0.5, 1.5, 0.8, 15),
)
_COARSE_RENDER_SIZE, _COARSE_EDGE_COUNT, _FINE_EDGE_COUNT = 64, 160, 256
_MAX_CORRESPONDENCES = 160


def refine_pose(
    roi: RegionOfInterest, mesh: Mesh, cam_from_obj: Pose, correspondences: Correspondences
) -> Pose:
    """Refine `cam_from_obj`, coarse to fine, against edges, shading, `correspondences` and any depth."""
    correspondences = correspondences.subsample(_MAX_CORRESPONDENCES)
    initial_depth_pairs = None
    if roi.depth is not None:
        initial_depth_pairs = DepthCorrespondences.from_render(roi, roi.render_mesh(mesh, cam_from_obj))
    if initial_depth_pairs is None:  # No depth image, or too few valid measurements on the part.
        roi = replace(roi, depth=None)

    def align_to_render(
        render: SurfaceRender,
        initial_pose: Pose,
        max_edge_count: int,
        passes: Sequence[RefinementPass],
        constraints: PlaneConstraints,
    ) -> Pose:
        if depth_pairs := DepthCorrespondences.from_render(roi, render):
            constraints = constraints.concatenate(depth_pairs.build_plane_constraints(mesh))
        edges = Edges.from_render(render, mesh, roi, max_edge_count)
        return align_edges(roi, mesh, initial_pose, edges, correspondences, passes, constraints)

    if initial_depth_pairs is None:
        render = roi.render_mesh(mesh.low_resolution, cam_from_obj, _COARSE_RENDER_SIZE)
        pose = align_to_render(render, cam_from_obj, _COARSE_EDGE_COUNT, _COARSE_PASSES, NO_PLANE_CONSTRAINTS)
    else:
        pose = translate_to_measured_depth(initial_depth_pairs, mesh, cam_from_obj)
        # Depth is associated through a render's pixels, so each pass renders again.
        for coarse_pass in _COARSE_PASSES:
            render = roi.render_mesh(mesh.low_resolution, pose)
            pose = align_to_render(render, pose, _COARSE_EDGE_COUNT, [coarse_pass], NO_PLANE_CONSTRAINTS)
    render = roi.render_mesh(mesh, pose)
    shading_constraints = BandPassImages.from_render(roi, render).build_plane_constraints(render)
    return align_to_render(render, pose, _FINE_EDGE_COUNT, _FINE_PASSES, shading_constraints)


def align_edges(
    roi: RegionOfInterest,
    mesh: Mesh,
    cam_from_obj: Pose,
    edges: Edges,
    correspondences: Correspondences,
    passes: Sequence[RefinementPass],
    constraints: PlaneConstraints,
) -> Pose:
    """Run `passes` on the `edges` of one render.

    Return `cam_from_obj` unchanged with fewer than `MIN_EDGE_COUNT` edges, or if the solver diverges.
    """
    if len(edges.pixels) < MIN_EDGE_COUNT:
        return cam_from_obj
    crop_from_cam, camera = roi.crop.crop_from_cam, roi.crop.camera
    arrays = correspondences.as_kernel_arrays(crop_from_cam, mesh.centre)
    normalised_weights = arrays.weights / max(arrays.weights.sum(), 1)
    pose = crop_from_cam @ cam_from_obj
    rotation, centre = pose.rotation.copy(), pose.apply(mesh.centre)
    for refinement_pass in passes:
        weights = normalised_weights * refinement_pass.effective_count
        _run_alignment_pass(
            rotation,
            centre,
            roi.layers,
            edges.offsets,
            edges.normals,
            edges.kinds,
            edges.weights,
            CorrespondenceArrays(arrays.offsets, arrays.normalised_points, arrays.errors, weights),
            constraints,
            pixel_scale=edges.pixel_scale,
            focal_length=camera.fx,
            principal_point=camera.cx,
            roi_scale=roi.scale,
            # Numba would compile the kernel again for an int.
            sample_spacing=float(refinement_pass.sample_spacing),
            initial_sigma=float(refinement_pass.initial_sigma),
            final_sigma=float(refinement_pass.final_sigma),
        )
    pose = Pose.from_point_pair(mesh.centre, centre, rotation)
    return crop_from_cam.inverse() @ pose if np.isfinite(centre).all() and centre[2] > 0 else cam_from_obj


@jit_kernel
def _run_alignment_pass(
    rotation: np.ndarray,
    centre: np.ndarray,
    layers: np.ndarray,
    offsets: np.ndarray,
    normals: np.ndarray,
    kinds: np.ndarray,
    edge_weights: np.ndarray,
    correspondences: CorrespondenceArrays,
    constraints: PlaneConstraints,
    pixel_scale: float,
    focal_length: float,
    principal_point: float,
    roi_scale: float,
    sample_spacing: float,
    initial_sigma: float,
    final_sigma: float,
) -> None:
    """Update `rotation` and `centre` in place by expectation-maximisation over the edge positions.

    Each edge moves to the Gaussian-weighted mean of its likely positions, while `sigma` is annealed.
    Distances are in samples along the search line. The fields of `Edges` are passed as plain parameters,
    which Numba dispatches faster than a `NamedTuple`.
    """
    pixels = project_offsets(offsets, rotation, centre, focal_length, principal_point)
    probabilities = search_lines(layers, pixels, normals, kinds, pixel_scale, sample_spacing * roi_scale)
    origins = (pixels - principal_point) / focal_length
    weights = edge_weights * sample_spacing**2
    # Converts a displacement on the plane z = 1 to samples.
    scaled_normals = normals * (focal_length / sample_spacing / roi_scale)
    for sigma in np.linspace(initial_sigma, final_sigma, _ITERATION_COUNT):
        hessian, gradient = np.zeros((6, 6)), np.zeros(6)
        decay, radius = np.exp(-1 / sigma**2), _GAUSSIAN_RADIUS * sigma
        accumulate_correspondences(
            hessian, gradient, correspondences, rotation, centre, _CORRESPONDENCE_LOSS_SCALE
        )
        accumulate_plane_constraints(hessian, gradient, constraints, rotation, centre)
        for i in range(len(offsets)):
            offset = rotate_point(rotation, offsets, i)
            projection = project_point(offset, centre)
            position = (
                SEARCH_RADIUS
                + (projection.u - origins[i, 0]) * scaled_normals[i, 0]
                + (projection.v - origins[i, 1]) * scaled_normals[i, 1]
            )
            mass, mean, second_moment = 1e-30, 0.0, 0.0
            if not -radius < position < 2 * SEARCH_RADIUS + radius:
                continue
            # Evaluate the Gaussian by recurrence, with two multiplications per bin.
            first_bin = int(position - radius) + 1 if position >= radius else 0
            distance = first_bin - position
            gaussian, ratio = np.exp(-0.5 * (distance / sigma) ** 2), np.exp(-(distance + 0.5) / sigma**2)
            for bin_index in range(first_bin, min(int(position + radius), 2 * SEARCH_RADIUS) + 1):
                responsibility = probabilities[i, np.uint32(bin_index)] * gaussian
                mass += responsibility
                mean += responsibility * distance
                second_moment += responsibility * distance * distance
                distance, gaussian, ratio = distance + 1, gaussian * ratio, ratio * decay
            mean /= mass
            variance = second_moment / mass - mean * mean + _MIN_VARIANCE
            weight = weights[i] * mass / (mass + _OUTLIER_MASS) / variance
            nx, ny = scaled_normals[i, 0], scaled_normals[i, 1]
            jacobian = compute_projection_jacobian(offset, projection, nx, ny)
            accumulate_normal_equations(hessian, gradient, jacobian, mean, weight)
        apply_pose_update(rotation, centre, solve_normal_equations(hessian, gradient))
