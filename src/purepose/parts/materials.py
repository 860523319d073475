"""Applying materials to meshes, and concatenating meshes with all their colours."""

import math
from dataclasses import dataclass, field, replace
from typing import ClassVar

import cv2
import numpy as np

from purepose.errors import InputError
from purepose.geometry.mesh import Mesh, sample_texture
from purepose.io.srgb import linear_to_srgb, srgb_to_linear
from purepose.parts.simplification import MAX_TRIANGLES

MAX_TEXTURE_SIZE = 1024


@dataclass(frozen=True, eq=False)
class Material:
    """A flat `colour` and a `texture`, both sRGB bytes.

    `uv_matrix` (2, 3) maps a file's uv to the texture's, with v pointing up. `wrap_modes` extend the texture
    along u and v: "repeat", "clamp" or "mirror".
    """

    DEFAULT_GREY: ClassVar = 178  # Of an uncoloured surface in a coloured mesh.

    colour: np.ndarray | None = None
    texture: np.ndarray | None = None
    uv_matrix: np.ndarray = field(default_factory=lambda: np.eye(2, 3))
    wrap_modes: tuple[str, str] = "repeat", "repeat"

    def transform_uv(self, uv: np.ndarray) -> np.ndarray:
        return np.nan_to_num(uv, posinf=0, neginf=0) @ self.uv_matrix[:, :2].T + self.uv_matrix[:, 2]


def tint_colours(colours: np.ndarray, linear_tint: np.ndarray) -> np.ndarray:
    return colours if (linear_tint == 1).all() else linear_to_srgb(srgb_to_linear(colours) * linear_tint)


def apply_material(mesh: Mesh, material: Material) -> Mesh:
    """Colour `mesh` by the first that applies: the texture, its own vertex colours, the flat colour."""
    mesh, colour = _remove_unused_vertices(mesh), material.colour
    if material.texture is not None and mesh.uv is not None:
        if (material.texture != material.texture[0, 0]).any():
            uv, texture = material.transform_uv(mesh.uv), material.texture
            if material.wrap_modes != ("repeat", "repeat"):  # The renderer only repeats.
                uv, texture = _extend_texture(uv, texture, material.wrap_modes)
            return Mesh(mesh.vertices, mesh.faces, None, uv, texture)
        mesh, colour = replace(mesh, colours=None), material.texture[0, 0]
    if mesh.colours is None and colour is not None:
        return Mesh(mesh.vertices, mesh.faces, np.tile(colour, (len(mesh.vertices), 1)))
    return Mesh(mesh.vertices, mesh.faces, mesh.colours)


def bake_texture(mesh: Mesh, material: Material, linear_tint: np.ndarray) -> Mesh:
    """Multiply the texture by a tint (v, 3) per vertex. A mesh cannot hold both, so it is subdivided."""
    from trimesh.remesh import subdivide

    assert mesh.uv is not None and material.texture is not None
    uv, texture = _extend_texture(material.transform_uv(mesh.uv), material.texture, material.wrap_modes)
    attributes, faces = np.hstack([mesh.vertices, uv, linear_tint]), mesh.faces
    while 4 * len(faces) <= MAX_TRIANGLES:
        attributes, faces = subdivide(attributes, faces)
    vertices, uv, linear_tint = np.split(attributes, [3, 5], axis=1)
    return Mesh(vertices, faces, tint_colours(sample_texture(texture, uv), linear_tint))


def concatenate_meshes(meshes: list[Mesh]) -> Mesh:
    """Join `meshes` into one. If any has a texture, all their colours are packed into a texture atlas."""
    if not meshes:
        raise InputError("the mesh has no triangles; it is corrupt, or a point cloud")
    meshes = [_remove_unused_vertices(mesh) for mesh in meshes]
    if len(meshes) == 1:
        return meshes[0]
    colours = uv = texture = None
    if any(mesh.texture is not None for mesh in meshes):
        meshes = [_convert_to_tile(mesh) for mesh in meshes]
        uv, texture = _build_atlas(meshes)
    elif any(mesh.has_colour for mesh in meshes):
        colours = np.vstack([_get_vertex_colours(mesh) for mesh in meshes])
    from trimesh.util import append_faces

    vertices, faces = append_faces([mesh.vertices for mesh in meshes], [mesh.faces for mesh in meshes])
    return Mesh(vertices, faces, colours, uv, texture)


def split_vertices(mesh: Mesh) -> Mesh:
    """Give each face its own three vertices."""
    return _select_vertices(mesh, mesh.faces.ravel(), np.arange(mesh.faces.size).reshape(-1, 3))


def _remove_unused_vertices(mesh: Mesh) -> Mesh:
    is_used = np.zeros(len(mesh.vertices), bool)
    is_used[mesh.faces] = True
    return mesh if is_used.all() else _select_vertices(mesh, is_used, (np.cumsum(is_used) - 1)[mesh.faces])


def _select_vertices(mesh: Mesh, selection: np.ndarray, faces: np.ndarray) -> Mesh:
    colours, uv = (None if values is None else values[selection] for values in (mesh.colours, mesh.uv))
    return Mesh(mesh.vertices[selection], faces, colours, uv, mesh.texture)


def _get_vertex_colours(mesh: Mesh) -> np.ndarray:
    return np.full(mesh.vertices.shape, Material.DEFAULT_GREY) if mesh.colours is None else mesh.colours


def _extend_texture(
    uv: np.ndarray, texture: np.ndarray, wrap_modes: tuple[str, str]
) -> tuple[np.ndarray, np.ndarray]:
    """Return uv inside the unit square, and a texture that covers every period that the input `uv` touch."""
    start = np.floor(uv.min(axis=0) + 1e-3)
    stop = np.maximum(np.ceil(uv.max(axis=0) - 1e-3), start + 1)
    max_size = 2 * MAX_TEXTURE_SIZE
    sizes = np.clip(max_size // (stop - start), 1, texture.shape[1::-1]).astype(int)
    texture = cv2.resize(texture, sizes.tolist(), interpolation=cv2.INTER_AREA)[::-1]  # Rows by rising v.
    for axis, mode, size, first, last in zip((1, 0), wrap_modes, sizes, start, stop, strict=True):
        positions = np.linspace(first, last, int(min((last - first) * size, max_size)), endpoint=False)
        indices = np.rint(positions * size).astype(int)
        if mode == "mirror":
            indices = np.minimum(indices % (2 * size), (-1 - indices) % (2 * size))
        texture = texture.take(indices, axis, mode="wrap" if mode == "repeat" else "clip")
    return np.clip((uv - start) / (stop - start), 1e-6, 1 - 1e-6), texture[::-1]


def _convert_to_tile(mesh: Mesh) -> Mesh:
    """Return it with uv inside the unit square. Vertex colours become a palette with one texel per face."""
    if mesh.uv is not None and mesh.texture is not None:
        uv, texture = _extend_texture(mesh.uv, mesh.texture, ("repeat", "repeat"))
        return replace(mesh, uv=uv, texture=texture)
    face_colours = _get_vertex_colours(mesh)[mesh.faces].mean(axis=1).astype(np.uint8)
    palette, indices = np.unique(face_colours, axis=0, return_inverse=True)
    if len(palette) > 64**2:
        palette, indices = np.unique(face_colours & 0xF0 | 8, axis=0, return_inverse=True)
    palette_size = math.isqrt(len(palette) - 1) + 1
    rows, columns = np.divmod(np.repeat(indices, 3), palette_size)
    uv = np.column_stack([columns + 0.5, palette_size - rows - 0.5]) / palette_size
    return replace(
        split_vertices(mesh), colours=None, uv=uv, texture=np.resize(palette, (palette_size, palette_size, 3))
    )


def _build_atlas(meshes: list[Mesh]) -> tuple[np.ndarray, np.ndarray]:
    """Pack each texture into a tile of a square atlas, with a one-texel border. Return uv and the atlas."""
    tiles_per_row = math.isqrt(len(meshes) - 1) + 1
    tile_size = max(2 * MAX_TEXTURE_SIZE // tiles_per_row, 4)
    atlas, uvs = np.zeros((tiles_per_row * tile_size, tiles_per_row * tile_size, 3), np.uint8), []
    for index, mesh in enumerate(meshes):
        assert mesh.uv is not None and mesh.texture is not None
        top, left = tile_size * np.array(divmod(index, tiles_per_row))
        tile = cv2.resize(mesh.texture, (tile_size - 2, tile_size - 2), interpolation=cv2.INTER_AREA)
        atlas[top : top + tile_size, left : left + tile_size] = np.pad(tile, ((1, 1), (1, 1), (0, 0)), "edge")
        uvs.append((mesh.uv * (tile_size - 2) + (left + 1, len(atlas) - top - tile_size + 1)) / len(atlas))
    return np.vstack(uvs), atlas
