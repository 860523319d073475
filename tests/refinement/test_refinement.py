import cv2
import numpy as np
import pytest
import trimesh
from conftest import CAMERA, sample_pose

from purepose import Pose
from purepose.evaluation.pose_errors import compute_add
from purepose.geometry.crop import Crop
from purepose.geometry.mesh import Mesh
from purepose.geometry.pose import compute_geodesic_angle, rotate_point, rotation_from_axis_angle
from purepose.refinement.gauss_newton import (
    apply_pose_update,
    compute_projection_jacobian,
    project_point,
    solve_normal_equations,
)
from purepose.refinement.pnp import Correspondences, estimate_poses
from purepose.refinement.refiner import refine_pose
from purepose.refinement.roi import RegionOfInterest, SegmentationMasks
from purepose.refinement.verifier import verify_pose
from purepose.rendering.rasteriser import SurfaceRender
from purepose.synthesis.backgrounds import Backgrounds
from purepose.synthesis.examples import make_shaft_support

MESH = make_shaft_support()


def make_exact_correspondences(points, pose, error=0.002):
    return Correspondences(points, pose.apply(points), np.full(len(points), error), np.ones(len(points)))


def perturb_pose(rng, pose, angle, translation_sigma):
    return pose @ Pose(
        rotation_from_axis_angle(rng.normal(size=3), angle), rng.normal(0, translation_sigma, 3)
    )


def render_roi(rng, ground_truth, predicted_pose):
    """Render the part at `ground_truth`. Return the ROI and correspondences for `predicted_pose`."""
    render = SurfaceRender(CAMERA.resized(1280, 960)).draw(MESH, ground_truth)
    background = Backgrounds(int(rng.integers(99)), generated_count=1).sample_patch(rng, 1280)[:960]
    shaded = np.clip(render.normals @ (0.3, -0.3, -0.5) + 0.45, 0.1, 1)[..., None] * (90, 160, 255)
    image = cv2.resize(np.where(render.mask[..., None], shaded.astype(np.uint8), background), (640, 480))
    crop = Crop.from_points(predicted_pose.apply(MESH.hull_vertices), 64, 1.4)
    mask = SurfaceRender(crop.camera).draw(MESH, crop.crop_from_cam @ predicted_pose).mask.astype(np.float32)
    mask = cv2.GaussianBlur(mask, (0, 0), 1.5)
    roi = RegionOfInterest.from_pose(image, CAMERA, MESH, predicted_pose, SegmentationMasks(crop, mask, mask))
    return roi, make_exact_correspondences(MESH.sample_surface_points(300), predicted_pose, 0.008)


def test_projection_jacobian_matches_finite_differences(rng):
    pose, point, (nx, ny) = sample_pose(rng), rng.normal(0, 0.05, (1, 3)), rng.normal(size=2)

    def project_onto_normal(step):
        rotation, centre = pose.rotation.copy(), pose.translation.copy()
        apply_pose_update(rotation, centre, step)
        u, v, _ = project_point(rotate_point(rotation, point, 0), centre)
        return nx * u + ny * v

    offset = rotate_point(pose.rotation, point, 0)
    finite_differences = [
        (project_onto_normal(step) - project_onto_normal(-step)) / 2e-6 for step in 1e-6 * np.eye(6)
    ]
    assert np.allclose(
        compute_projection_jacobian(offset, project_point(offset, pose.translation), nx, ny),
        finite_differences,
        atol=1e-6,
    )


def test_gauss_newton_step_solves_normal_equations(rng):
    jacobian, step = rng.normal(size=(30, 6)), rng.normal(size=6)
    assert np.allclose(
        solve_normal_equations(jacobian.T @ jacobian, jacobian.T @ jacobian @ step), step, atol=1e-4
    )


def test_pnp_tolerates_25_percent_outliers(rng):
    ground_truth, points = sample_pose(rng), MESH.sample_surface_points(400)
    correspondences = make_exact_correspondences(points, ground_truth)
    correspondences.points[:100] = rng.permutation(points)[:100]
    assert (
        compute_add(estimate_poses(correspondences)[0].cam_from_obj, ground_truth, MESH.vertices)
        < 0.01 * MESH.diameter
    )


def test_pnp_returns_both_solutions_of_planar_ambiguity(rng):
    ground_truth = Pose(rotation_from_axis_angle([*rng.normal(size=2), 0], 0.7), (0, 0, 1.5))
    best, second_best = estimate_poses(
        make_exact_correspondences(rng.uniform(-0.05, 0.05, (200, 3)) * (1, 1, 0), ground_truth)
    )
    assert compute_geodesic_angle(best.cam_from_obj.rotation, ground_truth.rotation) < 1e-3
    assert compute_geodesic_angle(second_best.cam_from_obj.rotation, ground_truth.rotation) == pytest.approx(
        1.4, abs=0.1
    )


@pytest.mark.parametrize("points", [np.zeros((3, 3)), np.zeros((50, 3))])
def test_pnp_returns_empty_list_for_degenerate_points(points):
    assert estimate_poses(make_exact_correspondences(points, Pose(np.eye(3), (0, 0, 1)))) == []


def test_refine_pose_corrects_perturbed_pose(rng):
    ground_truth = sample_pose(rng, 0.45)
    initial_pose = perturb_pose(rng, ground_truth, 0.1, 0.002)
    roi, correspondences = render_roi(rng, ground_truth, initial_pose)
    error = compute_add(refine_pose(roi, MESH, initial_pose, correspondences), ground_truth, MESH.vertices)
    assert error < 0.02 * MESH.diameter < compute_add(initial_pose, ground_truth, MESH.vertices)


def test_verify_pose_scores_ground_truth_above_perturbed_pose(rng):
    ground_truth = sample_pose(rng, 0.45)

    def compute_score(pose):
        roi, correspondences = render_roi(np.random.default_rng(0), ground_truth, pose)
        return verify_pose(roi, MESH, pose, correspondences).score

    assert 1 >= compute_score(ground_truth) > compute_score(perturb_pose(rng, ground_truth, 0.8, 0.01)) + 0.1


def test_subsampling_is_stratified_and_preserves_total_weight(rng):
    count = int(rng.integers(200, 2000))
    subsampled = make_exact_correspondences(
        np.arange(count)[:, None] * np.ones(3), Pose.identity()
    ).subsample(100)
    assert np.allclose(subsampled.points[:, 0] / count * 100, np.arange(100), atol=1)
    assert set(subsampled.points[:, 0] % 2) == {0, 1}
    assert subsampled.weights.sum() == pytest.approx(count)


def test_refine_pose_recovers_sphere_rotation_from_texture(rng):
    """A sphere's silhouette does not constrain its rotation."""
    sphere = trimesh.creation.icosphere(4, 0.05)
    pattern = np.sin(sphere.vertices @ rng.normal(0, 120, (3, 6))).sum(axis=1, keepdims=True)
    mesh = Mesh(sphere.vertices, sphere.faces, np.clip(140 + 35 * pattern, 0, 255) * (1, 0.8, 0.5))
    ground_truth = sample_pose(rng, 0.45)
    initial_pose = ground_truth @ Pose.from_rotation(rotation_from_axis_angle(rng.normal(size=3), 0.04))
    crop = Crop.from_points(ground_truth.apply(mesh.hull_vertices), 64, 1.4)
    mask = SurfaceRender(crop.camera).draw(mesh, crop.crop_from_cam @ ground_truth).mask.astype(np.float32)
    roi = RegionOfInterest.from_pose(
        SurfaceRender(CAMERA).draw(mesh, ground_truth).render_pure_image(),
        CAMERA,
        mesh,
        initial_pose,
        SegmentationMasks(crop, mask, mask),
    )
    refined_pose = refine_pose(
        roi,
        mesh,
        initial_pose,
        make_exact_correspondences(mesh.sample_surface_points(300), initial_pose, 0.008),
    )
    assert (
        compute_geodesic_angle(refined_pose.rotation, ground_truth.rotation) < 0.025
    )  # The correspondences bias it.
