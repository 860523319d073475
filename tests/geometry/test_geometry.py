import cv2
import numpy as np
import pytest
import trimesh
from conftest import CAMERA, CAMERAS, sample_pose
from example_scene import MESH
from scipy.spatial.distance import pdist
from scipy.spatial.transform import Rotation

from purepose import Box, Camera, Detection, InputError, Pose
from purepose.geometry.crop import Crop
from purepose.geometry.mesh import Mesh
from purepose.geometry.part import compute_upright_roll
from purepose.geometry.pose import (
    compute_geodesic_angle,
    normalise_vectors,
    rotation_from_axis_angle,
    rotation_from_z_axis,
)
from purepose.geometry.symmetry import Symmetries, SymmetryAxis
from purepose.methods.ea6d.site import decode_site, encode_site
from purepose.synthesis.examples import EXAMPLE_CAMERA, make_shaft_support


def test_pose_composition_matches_matrix_product(rng):
    a, b, points = sample_pose(rng), sample_pose(rng), rng.normal(size=(9, 3))
    assert np.allclose((a @ b).matrix, a.matrix @ b.matrix)
    assert np.allclose(a.inverse().apply(a.apply(points)), points)
    assert np.allclose(Pose.from_matrix(a.matrix).apply(points), a.apply(points))


@pytest.mark.parametrize("sigma", [1, 1e-9])
def test_rotation_from_z_axis_has_minimal_angle(rng, sigma):
    ray = normalise_vectors(rng.normal(size=3) * sigma + (0, 0, 1))
    rotation = rotation_from_z_axis(ray)
    assert np.allclose(rotation[:, 2], ray)
    assert compute_geodesic_angle(rotation, np.eye(3)) == pytest.approx(np.arccos(ray[2]), abs=1e-6)


def test_roll_to_upright_aligns_direction_with_image_up(rng):
    direction = rng.normal(size=3)
    x, y, _ = rotation_from_axis_angle((0, 0, 1), compute_upright_roll(direction)) @ direction
    assert x == pytest.approx(0) and y < 0


@pytest.mark.parametrize("camera", CAMERAS)
def test_camera_rays_invert_projection(rng, camera):
    pixels = rng.uniform(0, (640, 480), (50, 2))
    assert np.allclose(camera.project(camera.rays(pixels) * 2.5), pixels, atol=1e-4)


def test_camera_resized_preserves_corner_rays():
    assert np.allclose(
        CAMERA.resized(160, 240).rays(np.array([159.5, 239.5])), CAMERA.rays(np.array([639.5, 479.5]))
    )


@pytest.mark.parametrize("values", [(0, 1, 1, 1, 4, 4), (1, 1, np.nan, 1, 4, 4), (1, 1, 1, 1, 4, 4, (0.1,))])
def test_camera_rejects_invalid_intrinsics(values):
    with pytest.raises(InputError):
        Camera(*values)


@pytest.mark.parametrize("camera", CAMERAS)
@pytest.mark.parametrize("size", [32, 200])
def test_crop_warp_matches_virtual_camera_projection(rng, camera, size):
    pixel = rng.uniform(120, (520, 360))
    blob = np.exp(-((camera.make_pixel_grid() - pixel) ** 2).sum(axis=2) / 50).astype(np.float32)
    crop = Crop.from_box(Box(*(pixel - (40, 60)), 100, 100), camera, size, 1.3).with_roll(rng.uniform(0, 6))
    moments = cv2.moments(crop.warp_image(blob, camera))
    expected = crop.camera.project(crop.crop_from_cam.apply(camera.rays(pixel)))
    assert np.allclose(np.array([moments["m10"], moments["m01"]]) / moments["m00"], expected, atol=0.1)


def test_downsampled_crop_does_not_alias():
    stripes = np.tile(np.array([0, 255], np.uint8), (480, 320))
    assert Crop.from_box(Box(200, 100, 256, 256), CAMERA, 32, 1).warp_image(stripes, CAMERA).std() < 10


def test_site_encoding_round_trips_pose(rng):
    mesh, pose = make_shaft_support(), sample_pose(rng)
    camera = Crop(Pose.identity(), 0.3, 128).camera
    assert np.allclose(decode_site(*encode_site(pose, mesh, camera), mesh, camera).matrix, pose.matrix)


def test_mesh_diameter_is_within_one_percent(rng):
    points = rng.normal(size=(2000, 3)) * (1, 0.5, 0.01) + 100
    assert Mesh(points, [[0, 1, 2]]).diameter == pytest.approx(pdist(points).max(), rel=0.01)


@pytest.mark.parametrize(
    "change",
    [
        {"faces": [[0, 1, 3]]},
        {"faces": [[0, 1, -1]]},
        {"colours": [[1, 2, 3]]},
        {"texture": np.ones((2, 2, 3))},
    ],
)
def test_mesh_rejects_inconsistent_arrays(change):
    with pytest.raises(InputError, match="corrupt"):
        Mesh(**{"vertices": np.eye(3), "faces": [[0, 1, 2]], **change})


def test_corner_normals_are_flat_on_box_and_smooth_on_sphere():
    box, sphere = trimesh.creation.box(), trimesh.creation.icosphere(2)
    assert np.allclose(Mesh(box.vertices, box.faces).corner_normals, box.face_normals[:, None], atol=1e-6)
    assert np.allclose(
        Mesh(sphere.vertices, sphere.faces).corner_normals, sphere.vertices[sphere.faces], atol=0.03
    )


def test_symmetry_matrices_fix_point_on_offset_axis():
    point = np.array([1.0, 2, 0])
    flip = Pose.from_rotation(rotation_from_axis_angle((1, 0, 0), np.pi), point)
    matrices = Symmetries((flip,), (SymmetryAxis(np.array([0, 0, 1.0]), point),)).as_matrices(10)
    assert len(np.unique(matrices.round(6) + 0.0, axis=0)) == 20
    assert np.allclose(matrices[0], np.eye(4))
    assert np.allclose(matrices @ [*point, 1], [*point, 1])


def test_pose_composes_with_a_matrix_on_either_side(rng):
    a, b = sample_pose(rng), sample_pose(rng)
    for product in a.matrix @ b, a @ b.matrix:
        assert isinstance(product, Pose) and np.allclose(product.matrix, a.matrix @ b.matrix)


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (np.diag([1000, 1000, 1000, 1]), "not rigid"),
        (np.diag([1, 1, 1.05, 1]), "not rigid"),
        (np.diag([1, 1, -1, 1]), "not rigid"),
        (Pose(np.eye(3), (0, 0, 0.5)).matrix.T, "last row"),
        (np.full((4, 4), np.nan), "finite"),
        (np.eye(3), "4×4"),
    ],
)
def test_pose_rejects_non_rigid_matrix(matrix, message):
    with pytest.raises(InputError, match=message):
        Pose.from_matrix(matrix)
    with pytest.raises(InputError, match=message):
        matrix @ Pose.identity()


def test_pose_accepts_rounded_matrix(rng):
    matrix = sample_pose(rng).matrix.round(2)
    assert np.array_equal(Pose.from_matrix(matrix).matrix, matrix)


@pytest.mark.parametrize("score", [90, 1.01, -0.1, np.nan])
def test_detection_rejects_score_that_is_not_a_probability(score):
    with pytest.raises(InputError, match=r"in \[0, 1\]"):
        Detection((0, 0, 9, 9), score=score)


def test_fisheye_crop_is_black_behind_the_camera():
    camera = Camera(420, 420, 319.5, 319.5, 640, 640, (0.02, -0.01, 0, 0), fisheye=True)
    crop = Crop(Pose.from_rotation(rotation_from_axis_angle((0, 1, 0), 0.35)), 6.0, 512)
    image, coverage = (
        crop.warp_image(np.full((640, 640), 255, np.uint8), camera),
        crop.compute_valid_mask(camera),
    )
    assert image[256, 256] == 255 and not image[:, [0, -1]].any()
    assert np.mean((image > 127) != (coverage > 0)) < 0.001


def test_pose_representations_are_equivalent(rng):
    pose = sample_pose(rng)
    for rotation in (
        Rotation.from_quat(pose.quaternion_wxyz, scalar_first=True),
        Rotation.from_quat(pose.quaternion_xyzw),
    ):
        assert np.allclose(rotation.as_matrix(), pose.rotation)
    pixels = cv2.projectPoints(MESH.vertices, pose.rvec, pose.tvec, EXAMPLE_CAMERA.matrix, None)[0][:, 0]
    assert np.allclose(pixels, EXAMPLE_CAMERA.project(pose.apply(MESH.vertices)))
