import numpy as np
import pytest
import trimesh
from conftest import sample_pose

from purepose import Camera, Pose
from purepose.geometry.mesh import Mesh
from purepose.geometry.pose import normalise_vectors
from purepose.rendering.rasteriser import DEFAULT_ALBEDO, SurfaceRender

SMALL_CAMERA = Camera(60, 62, 23.2, 20.7, 48, 40)


def cast_rays(camera, corners):
    """Return each pixel's nearest triangle, depth and barycentric weights, by a linear solve."""
    rays = camera.rays(camera.make_pixel_grid())
    nearest, depth, weights = (
        np.full(rays.shape[:2], -1),
        np.full(rays.shape[:2], np.inf),
        np.zeros(rays.shape),
    )
    for index, (a, b, c) in enumerate(corners):
        system = np.stack(np.broadcast_arrays(rays, a - b, a - c), axis=-1)
        z, u, v = np.moveaxis(np.linalg.solve(system, a), -1, 0)
        hit = (u >= 0) & (v >= 0) & (u + v <= 1) & (z > 0) & (z < depth)
        nearest[hit], depth[hit], weights[hit] = index, z[hit], np.stack([1 - u - v, u, v], axis=-1)[hit]
    return nearest, depth, weights


@pytest.mark.parametrize("distance", [0.6, 0.05])  # At 0.05 m, triangles cross the plane z = 0.
def test_render_matches_ray_casting(rng, distance):
    faces = np.arange(45).reshape(15, 3)
    meshes = [Mesh(rng.normal(0, 0.1, (45, 3)), faces, rng.integers(256, size=(45, 3))) for _ in range(2)]
    poses = [sample_pose(rng, distance) for _ in meshes]
    render = SurfaceRender(SMALL_CAMERA).draw(meshes[0], poses[0]).draw(meshes[1], poses[1])

    corners = np.vstack([pose.apply(mesh.vertices)[faces] for mesh, pose in zip(meshes, poses, strict=True)])
    nearest, depth, weights = cast_rays(SMALL_CAMERA, corners)
    hit = nearest >= 0

    def interpolate_values(values):
        return np.einsum("nc,ncx->nx", weights[hit], np.vstack([v[faces] for v in values])[nearest[hit]])

    assert hit.mean() > 0.1
    assert np.array_equal(render.instance_ids, nearest // 15)
    assert np.allclose(render.depth, depth, rtol=1e-5)
    assert np.allclose(
        render.offsets[hit], interpolate_values([m.vertices - m.centre for m in meshes]), atol=1e-6
    )
    assert np.allclose(render.albedo[hit], interpolate_values([m.colours / 255 for m in meshes]), atol=1e-5)
    normals = normalise_vectors(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]))
    normals *= -np.sign((normals * corners[:, 0]).sum(axis=1, keepdims=True))
    assert np.allclose(render.normals[hit], normals[nearest[hit]], atol=1e-5)


def test_render_is_watertight_at_shared_edges():
    box = trimesh.creation.box((1, 1, 1)).subdivide().subdivide()
    render = SurfaceRender(Camera(32, 32, 20, 20, 41, 41)).draw(
        Mesh(box.vertices, box.faces), Pose(np.eye(3), (0, 0, 1.5))
    )
    assert np.allclose(render.depth[5:36, 5:36], 1)
    assert np.allclose(render.albedo[render.mask], DEFAULT_ALBEDO)


def test_render_samples_texture_with_v_up():
    texture = np.array([[(255, 0, 0), (0, 255, 0)], [(0, 0, 255), (255, 255, 255)]])
    square = [(-1, -1, 0), (1, -1, 0), (1, 1, 0), (-1, 1, 0)]
    mesh = Mesh(square, [(0, 1, 2), (0, 2, 3)], uv=[(0, 1), (1, 1), (1, 0), (0, 0)], texture=texture)
    render = SurfaceRender(Camera(2, 2, 0.5, 0.5, 2, 2)).draw(mesh, Pose(np.eye(3), (0, 0, 2)))
    assert np.array_equal(render.albedo * 255, texture)


def test_pure_render_is_white_for_mesh_behind_camera():
    box = trimesh.creation.box()
    assert (
        SurfaceRender(SMALL_CAMERA)
        .draw(Mesh(box.vertices, box.faces), Pose(np.eye(3), (0, 0, -3)))
        .render_pure_image()
        == 255
    ).all()
