"""Meshes, and an image's poses, as glTF scenes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from purepose.geometry.camera import Camera
from purepose.geometry.mesh import Mesh
from purepose.geometry.part import Part
from purepose.geometry.pose import Pose
from purepose.io.srgb import srgb_to_linear

_GLTF_FROM_CAM = np.diag([1.0, -1, -1, 1])  # In glTF, y is up and a camera looks along −z.


def encode_scene(image: np.ndarray, camera: Camera, posed_parts: Sequence[tuple[Part, Pose]]) -> bytes:
    """Encode a GLB in which each part's node matrix is its `cam_from_obj`, with `image` on a plane behind."""
    import trimesh

    scene = trimesh.Scene()
    scene.graph.update("cam", matrix=_GLTF_FROM_CAM)
    for instance_id, (part, pose) in enumerate(posed_parts, 1):
        scene.add_geometry(
            as_trimesh(part.mesh), f"{part.name} {instance_id}", f"mesh {instance_id}", "cam", pose.matrix
        )
    depth = 1.05 * max(
        (pose.apply(part.mesh.hull_vertices)[:, 2].max() for part, pose in posed_parts), default=1
    )
    uv = np.array([(0, 1), (1, 1), (1, 0), (0, 0)])
    pixels = np.abs(uv - (0, 1)) * (camera.width, camera.height) - 0.5
    corners = depth * Camera.from_matrix(camera.matrix, camera.width, camera.height).rays(pixels)
    (thumbnail := Image.fromarray(image)).thumbnail((1024, 1024))
    image_plane = Mesh(corners, np.array([(0, 2, 1), (0, 3, 2)]), uv=uv, texture=np.asarray(thumbnail))
    scene.add_geometry(as_trimesh(image_plane), "photo", "photo", "cam")
    frustum = trimesh.load_path(np.stack([np.zeros_like(corners), corners], axis=1))
    scene.add_geometry(frustum, "frustum", "frustum", "cam")
    size, focal_lengths = (camera.width, camera.height), (camera.fx, camera.fy)
    scene.camera = trimesh.scene.Camera("camera", size, focal_lengths, z_near=depth / 1000, z_far=10 * depth)
    scene.camera_transform = np.eye(4)
    return export_glb(scene, include_normals=True)


def as_trimesh(mesh: Mesh) -> Any:
    """Return a geometry for `export_glb`."""
    import trimesh

    geometry = trimesh.Trimesh(mesh.vertices, mesh.faces, process=False)
    if mesh.texture is not None:
        material = trimesh.visual.material.PBRMaterial(
            baseColorTexture=Image.fromarray(mesh.texture), metallicFactor=0
        )
        geometry.visual = trimesh.visual.TextureVisuals(mesh.uv, material)
    elif mesh.colours is not None:
        # COLOR_0 is linear. trimesh would write it as bytes, which cannot tell dark sRGB levels apart.
        geometry.vertex_attributes["_COLOR_0"] = srgb_to_linear(mesh.colours).astype(np.float32)
    return geometry


def export_glb(scene: Any, include_normals: bool | None = None) -> bytes:
    """Encode a trimesh scene whose meshes come from `as_trimesh`."""

    def rename_colours(tree: dict[str, Any]) -> None:
        for mesh in tree["meshes"]:
            for primitive in mesh["primitives"]:
                if "_COLOR_0" in (attributes := primitive["attributes"]):
                    attributes["COLOR_0"] = attributes.pop("_COLOR_0")

    return scene.export(file_type="glb", include_normals=include_normals, tree_postprocessor=rename_colours)


def encode_glb(mesh: Mesh) -> bytes:
    return export_glb(as_trimesh(mesh).scene())
