from functools import cache

import numpy as np
import pytest

from purepose.errors import InputError
from purepose.geometry.camera import Camera
from purepose.geometry.categories import CATEGORIES
from purepose.geometry.mesh import Mesh
from purepose.geometry.pose import Pose, sample_rotation
from purepose.rendering.rasteriser import SurfaceRender
from purepose.synthesis.categories import generate_shape

parametrize_category = pytest.mark.parametrize("category", CATEGORIES)


@cache
def generate_shapes(category: str) -> list[Mesh]:
    rng = np.random.default_rng(0)
    return [generate_shape(category, rng) for _ in range(40)]


@parametrize_category
def test_shapes_are_low_resolution_centred_and_normalised(category):
    for mesh in generate_shapes(category):
        assert mesh.centre == pytest.approx(0, abs=1e-9)
        assert np.linalg.norm(mesh.extents) == pytest.approx(1)
        assert len(mesh.faces) <= 4000
        assert np.linalg.norm(mesh.face_area_vectors, axis=1).min() > 0
        assert mesh.uv is None or 0 < mesh.uv.min() < mesh.uv.max() < 1


@parametrize_category
def test_generate_is_deterministic_by_seed(category):
    first, repeated = generate_shapes(category)[0], generate_shape(category, np.random.default_rng(0))
    for name in "vertices", "faces", "uv", "texture":
        assert np.array_equal(getattr(first, name), getattr(repeated, name))


@parametrize_category
def test_face_normals_point_outwards(category):
    rng, camera = np.random.default_rng(0), Camera(120, 120, 31.5, 31.5, 64, 64)
    for mesh in generate_shapes(category)[:20]:
        cam_from_obj = Pose(sample_rotation(rng), (0, 0, 2))
        render = SurfaceRender(camera).draw(mesh, cam_from_obj)
        visible_faces = render._face_indices[render.mask]
        to_camera = cam_from_obj.inverse().translation - mesh.vertices[mesh.faces[visible_faces, 0]]
        assert np.mean(np.vecdot(mesh.face_area_vectors[visible_faces], to_camera) > 0) > 0.98


@parametrize_category
def test_shapes_vary_in_aspect_ratio_and_colour(category):
    meshes = generate_shapes(category)
    aspect_ratios = [mesh.extents[1] / mesh.extents[0] for mesh in meshes]
    assert max(aspect_ratios) > 2 * min(aspect_ratios)
    assert 0.6 < np.mean([mesh.has_colour for mesh in meshes]) < 1


@pytest.mark.parametrize(("category", "sign"), [("bottle", -1), ("bowl", 1)])
def test_bottles_narrow_and_bowls_widen_upwards(category, sign):
    for mesh in generate_shapes(category):
        x, y, z = mesh.vertices.T
        radii, end = np.hypot(x, z), 0.95 * y.max()
        assert sign * (radii[y > end].mean() - radii[y < -end].max()) > 0


def test_mug_handle_points_along_x():
    for mesh in generate_shapes("mug"):
        x, _, z = mesh.vertices.T
        body_radius = z.max()
        handle = x > x.min() + 2 * body_radius + 1e-6
        assert x[handle].max() - x[handle].min() > 0.05 * body_radius
        assert np.abs(z[handle]).max() < 0.4 * body_radius


def test_camera_lens_points_along_x():
    def is_front_circular(mesh):
        x = mesh.vertices[:, 0]
        _, height, width = np.ptp(mesh.vertices[x > x.max() - 0.025], axis=0)
        return height == pytest.approx(width, rel=0.1)

    # A grip or a microphone may extend beyond a short lens.
    assert np.mean([is_front_circular(mesh) for mesh in generate_shapes("camera")]) > 0.75


def test_laptop_opens_towards_x_about_z_axis():
    opening_angles = []
    for mesh in generate_shapes("laptop"):
        x, y, z = mesh.vertices.T
        lid, front = y > 0, x > x.max() - 0.01
        assert y[front].max() < y.min() + 0.1
        assert np.ptp(z[lid]) == pytest.approx(mesh.extents[2], rel=0.01)
        opening_angles.append(90 - np.degrees(np.arctan(np.polyfit(y[lid], x[lid], 1)[0])))
    assert 65 < min(opening_angles) < 95
    assert 125 < max(opening_angles) < 147


def test_generate_rejects_unknown_category():
    with pytest.raises(InputError, match=r"'teapot'.*mug"):
        generate_shape("teapot", np.random.default_rng(0))
