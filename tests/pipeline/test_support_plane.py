from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import trimesh

from purepose import Camera, Estimator, Pose
from purepose.api.formatting import describe_results
from purepose.geometry.crop import Crop
from purepose.geometry.mesh import Mesh
from purepose.geometry.part import Part
from purepose.geometry.pose import normalise_vectors, rotation_from_axis_angle
from purepose.methods.ea6d.generator import Ea6dGenerator
from purepose.pipeline.instance_mask import InstanceMask
from purepose.pipeline.results import PoseCandidate
from purepose.pipeline.scoring import ScoreFeatures
from purepose.pipeline.support_plane import snap_to_support_plane
from purepose.synthesis.examples import make_shaft_support

PART = Part("support", make_shaft_support())
SCORE_FEATURES = ScoreFeatures(0.6, 0.8, 0.8, 0.6, 0.9, 0.9, 2500, 70, 0.3, None)
CAM_FROM_PLANE = Pose(rotation_from_axis_angle((1, 0, 0), np.radians(140)), (0, 0, 1))
DEPTH_BOUND = Ea6dGenerator.calibration.predict_relative_depth_bound(SCORE_FEATURES)


def sample_resting_pose(rng, height=0.0):
    contact_point = np.append(PART.mesh.centre[:2], PART.mesh.vertices[:, 2].min())
    position, rotation = (
        (*rng.uniform(-0.2, 0.2, 2), height),
        rotation_from_axis_angle((0, 0, 1), rng.uniform(0, 6)),
    )
    return CAM_FROM_PLANE @ Pose.from_point_pair(contact_point, position, rotation)


def make_candidate(pose, relative_depth_error=0.0):
    centre = pose.apply(PART.mesh.centre) * (1 + relative_depth_error)
    perturbed_pose = Pose.from_point_pair(PART.mesh.centre, centre, pose.rotation)
    return PoseCandidate(PART, perturbed_pose, None, 1, SCORE_FEATURES, Ea6dGenerator.calibration)


def compute_corrections(candidates):
    return np.array(
        [
            after.centre - before.centre
            for before, after in zip(candidates, snap_to_support_plane(candidates), strict=True)
        ]
    )


def test_plane_correction_reduces_distance_error_by_one_third(rng):
    poses = [sample_resting_pose(rng) for _ in range(16)]
    candidates = [make_candidate(pose, DEPTH_BOUND * 0.7 * (-1) ** i) for i, pose in enumerate(poses)]
    ground_truths = np.array([pose.apply(PART.mesh.centre) for pose in poses])
    before, after = (
        np.linalg.norm([candidate.centre for candidate in group] - ground_truths, axis=1)
        for group in (candidates, snap_to_support_plane(candidates))
    )
    assert after.mean() < 2 / 3 * before.mean()


def test_plane_correction_translates_along_rays_within_bounds(rng):
    candidates = [make_candidate(sample_resting_pose(rng), rng.normal(0, DEPTH_BOUND)) for _ in range(8)]
    for before, after in zip(candidates, snap_to_support_plane(candidates), strict=True):
        assert np.array_equal(before.cam_from_obj.rotation, after.cam_from_obj.rotation)
        assert np.allclose(normalise_vectors(before.centre), normalise_vectors(after.centre))
        assert abs(after.centre[2] / before.centre[2] - 1) <= DEPTH_BOUND + 1e-9


def test_plane_correction_ignores_elevated_part(rng):
    candidates = [make_candidate(sample_resting_pose(rng, height)) for height in (0, 0, 0, 0, 0, 0.05)]
    assert np.abs(compute_corrections(candidates)).max() < 1e-4


@pytest.mark.parametrize("heights", [(0, 0), (0, 0.15, 0.3)])
def test_plane_correction_requires_three_coplanar_parts(rng, heights):
    assert not compute_corrections(
        [make_candidate(sample_resting_pose(rng, height), rng.normal(0, DEPTH_BOUND)) for height in heights]
    ).any()


def test_stable_faces_include_all_box_faces():
    box = trimesh.creation.box((1, 2, 2))
    normals, areas = Mesh(box.vertices, box.faces).stable_faces
    assert np.allclose(np.abs(normals).max(axis=1), 1)
    assert np.allclose(np.sort(areas), np.array([2, 2, 2, 2, 4, 4]) / 9)


def test_stable_faces_exclude_ends_of_oblique_prism():
    box = trimesh.creation.box((1, 1, 4))
    oblique_prism = Mesh(box.vertices + box.vertices[:, 2:] * (0.5, 0, 0), box.faces)
    assert (
        len(oblique_prism.stable_faces.down_directions) == 4
        and np.abs(oblique_prism.stable_faces.down_directions[:, 2]).max() < 0.5
    )


def test_plane_correction_is_opt_in_and_reported(rng, monkeypatch):
    """The first of five parts is on a 10 mm shim."""
    camera, candidates = Camera(60, 60, 31.5, 31.5, 64, 64), []
    for height in 0.01, 0, 0, 0, 0:
        pose = sample_resting_pose(rng, height)
        crop = Crop.from_points(pose.apply(PART.mesh.hull_vertices), 8, 1.3)
        candidates.append(
            replace(make_candidate(pose), claim=InstanceMask(PART.name, crop, np.zeros((8, 8), bool)))
        )
    monkeypatch.setattr(Estimator, "search", lambda *_, **__: candidates)
    monkeypatch.setattr("purepose.pipeline.estimator.suppress_duplicates", list)
    estimator, image = Estimator([SimpleNamespace(parts=[PART])]), np.zeros((64, 64, 3), np.uint8)

    for candidate, estimate in zip(candidates, estimator.estimate(image, camera), strict=True):
        assert estimate.cam_from_obj is candidate.cam_from_obj and estimate.plane_correction == 0
    corrected, *_ = estimator.estimate(image, camera, settle=True)
    translation = corrected.cam_from_obj.translation - candidates[0].cam_from_obj.translation
    assert corrected.plane_correction > 0.003
    assert np.allclose(
        translation, corrected.as_dict()["plane_correction"] * normalise_vectors(candidates[0].centre)
    )
    assert f"moved +{1000 * corrected.plane_correction:.1f} mm" in describe_results("a.png", [corrected])
