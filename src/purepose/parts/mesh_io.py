"""Reading mesh files as parts, and encoding meshes."""

import re
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, TypedDict, Unpack

import numpy as np
from PIL import ImageColor

from purepose.errors import InputError, Parameter, prefix_errors, wrap_read_errors
from purepose.geometry.mesh import Mesh
from purepose.geometry.part import Part
from purepose.geometry.pose import Pose, normalise_vectors
from purepose.geometry.symmetry import Symmetries, SymmetryAxis
from purepose.io.text import parse_number, read_json
from purepose.parts.materials import concatenate_meshes
from purepose.parts.scene_parser import MESH_SUFFIXES, STEP_SUFFIXES, read_bodies
from purepose.parts.simplification import simplify_mesh

METRES_PER_UNIT = {"mm": 0.001, "cm": 0.01, "m": 1.0, "in": 0.0254}
DIAMETER_RANGE = 0.0005, 30.0  # In metres. A size outside this range most likely has the wrong unit.
_UNIT, _LENGTH = Parameter("unit"), Parameter("length")


class MeshOptions(TypedDict, total=False):
    """How a mesh file is read, as docs/reference.md describes."""

    unit: str | None
    up: str | None
    length: str | None
    body: str | None
    colour: str | None
    finish: str | None


def list_set_options(options: MeshOptions) -> list[str]:
    """Return the names of the `options` that are not None."""
    if unknown_names := set(options) - MeshOptions.__optional_keys__:
        raise TypeError(f"unexpected keyword argument '{unknown_names.pop()}'")
    return [name for name, value in options.items() if value is not None]


def check_mesh_options_apply(paths: list[Path], option_names: list[str]) -> None:
    """Reject the first of `option_names` if `paths` holds only `.pose` files."""
    if paths and option_names and not any(path.suffix.lower() in MESH_SUFFIXES for path in paths):
        raise InputError(
            t"{Parameter(option_names[0])} applies to meshes; "
            t"a .pose file keeps the options that it was made with"
        )


def read_part(
    path: str | PathLike[str],
    unit: str | None = None,
    up: str | None = None,
    *,
    length: str | None = None,
    body: str | None = None,
    colour: str | None = None,
    finish: str | None = None,
    simplify: bool = True,
) -> Part:
    """Read a mesh file as a part named after it, with symmetries from an adjacent `models_info.json`."""
    options = MeshOptions(unit=unit, up=up, length=length, body=body, colour=colour, finish=finish)
    return read_part_and_unit(Path(path), simplify, **options)[0]


def read_part_and_unit(
    path: Path, simplify: bool = True, **options: Unpack[MeshOptions]
) -> tuple[Part, float]:
    """Return the part, and the metres per unit of its entry in `models_info.json`."""
    unit, up = options.get("unit"), options.get("up")
    up_direction = None if up is None else parse_axis(up)
    mesh, scale = _read_in_metres(
        path, unit, options.get("length"), options.get("body"), options.get("colour"), simplify
    )
    scale = scale if unit is None else get_metres_per_unit(unit)
    info_path, symmetries = path.with_name("models_info.json"), Symmetries()
    if info_path.exists():
        with wrap_read_errors(info_path, "models_info"):
            symmetries = parse_symmetries(read_json(info_path).get(get_info_key(path.stem), {}), scale)
            _check_symmetry_offsets(symmetries, mesh, scale)
    finish = (options.get("finish") or "any").lower()
    return Part(path.stem, mesh, symmetries, up_direction, finish=finish), scale


def _check_symmetry_offsets(symmetries: Symmetries, mesh: Mesh, metres_per_unit: float) -> None:
    """A symmetry maps the part onto itself. One listed in another unit or frame moves it away."""
    if not symmetries:
        return
    transformed_centres = symmetries.as_matrices(2)[:, :3] @ np.append(mesh.centre, 1)
    if (distance := np.linalg.norm(transformed_centres - mesh.centre, axis=1).max()) > mesh.diameter:
        raise InputError(
            f"a listed symmetry moves the part by {format_size(np.array([distance]))}: "
            f"give offsets in the mesh's frame, in units of {format_size(np.array([metres_per_unit]))}"
        )


def parse_bop_id(name: str) -> int | None:
    """Return the BOP object id in `name`, such as 6 for `obj_000006`, or None."""
    match = re.fullmatch(r"obj_(\d+)", name)
    return int(match[1]) if match else None


def get_info_key(name: str) -> str:
    """Return the key of the object `name` in `models_info.json`."""
    object_id = parse_bop_id(name)
    return name if object_id is None else str(object_id)


def get_metres_per_unit(unit: str | None) -> float:
    if unit is not None and unit.lower() not in METRES_PER_UNIT:
        raise InputError(f"'{unit}' is not a unit: use {', '.join(METRES_PER_UNIT)}")
    return METRES_PER_UNIT[(unit or "m").lower()]


def parse_axis(name: str) -> np.ndarray:
    match = re.fullmatch(r"([+-]?)([xyz])", name.strip().lower())
    if not match:
        raise InputError(f"'{name}' is not an axis: use x, y, z, -x, -y or -z")
    return np.eye(3)["xyz".index(match[2])] * (-1 if match[1] == "-" else 1)


def parse_symmetries(info: dict[str, Any], metres_per_unit: float) -> Symmetries:
    """Parse the symmetries of one entry of BOP's `models_info.json`."""
    transforms = [Pose.from_matrix(matrix) for matrix in info.get("symmetries_discrete", [])]
    if not all(
        np.allclose(transform.rotation @ transform.rotation.T, np.eye(3), atol=0.02)
        for transform in transforms
    ):
        raise InputError("a discrete symmetry is not a rigid transform")
    axes = [
        SymmetryAxis(
            normalise_vectors(np.reshape(axis["axis"], 3)), np.reshape(axis["offset"], 3) * metres_per_unit
        )
        for axis in info.get("symmetries_continuous", [])
    ]
    if not all(axis.direction.any() for axis in axes):
        raise InputError("a continuous symmetry has no direction")
    return Symmetries(
        tuple(Pose(transform.rotation, transform.translation * metres_per_unit) for transform in transforms),
        tuple(axes),
    )


def serialise_symmetries(symmetries: Symmetries, metres_per_unit: float) -> dict[str, Any]:
    """Return `symmetries` as keys of a `models_info.json` entry: the inverse of `parse_symmetries`."""
    transforms = [
        Pose(transform.rotation, transform.translation / metres_per_unit) for transform in symmetries.discrete
    ]
    return {
        "symmetries_discrete": [transform.matrix.ravel().round(9).tolist() for transform in transforms],
        "symmetries_continuous": [
            {
                "axis": axis.direction.round(9).tolist(),
                "offset": (axis.point / metres_per_unit).round(9).tolist(),
            }
            for axis in symmetries.axes
        ],
    }


def read_mesh(
    path: str | PathLike[str],
    unit: str | None = None,
    length: str | None = None,
    body: str | None = None,
    colour: str | None = None,
    simplify: bool = True,
) -> Mesh:
    """Read the file's triangles as one mesh in metres."""
    return _read_in_metres(Path(path), unit, length, body, colour, simplify)[0]


def _read_in_metres(
    path: Path, unit: str | None, length: str | None, body: str | None, colour: str | None, simplify: bool
) -> tuple[Mesh, float]:
    """Return the mesh, and the metres per unit of the file."""
    scale = get_metres_per_unit(unit)
    if unit is not None and length is not None:
        raise InputError(t"give {_UNIT} or {_LENGTH}, not both")
    axis, metres = _parse_length(length) if length is not None else (None, None)
    unscaled_mesh, declared_scale = _read_unscaled_mesh(path, body, (colour or "auto").lower())
    unscaled_mesh = simplify_mesh(unscaled_mesh) if simplify else unscaled_mesh
    with prefix_errors(path):
        if metres is not None:
            unscaled_length = unscaled_mesh.diameter if axis is None else unscaled_mesh.extents[axis]
            scale = metres / max(unscaled_length, 1e-300)
        elif declared_scale is not None:
            scale = declared_scale
        elif unit is None and path.suffix.lower() not in (".glb", ".gltf"):
            alternative = t" or {_LENGTH}"
            raise InputError(
                t"the file does not say its unit, so give {_UNIT}{alternative}. "
                t"Its size would be, in {_format_size_per_unit(unscaled_mesh)}"
            )
        if not DIAMETER_RANGE[0] <= np.linalg.norm(unscaled_mesh.extents) * scale <= DIAMETER_RANGE[1]:
            if metres is None and declared_scale is None:
                sizes = _format_size_per_unit(unscaled_mesh)
                advice = t"{Parameter('unit', prefix='check')}. It would be, in {sizes}"
            else:
                remedy = t", and give it with {_LENGTH}"
                advice = t"check it{remedy}"
            size = format_size(unscaled_mesh.extents * scale)
            raise InputError(t"a size of {size} is not believable, so " + advice)
    return replace(unscaled_mesh, vertices=unscaled_mesh.vertices * scale), scale


def read_triangles(path: Path) -> Mesh:
    """Read the file's triangles as one mesh, in the file's unit."""
    return simplify_mesh(_read_unscaled_mesh(path, None, "auto")[0])


def _read_unscaled_mesh(path: Path, body: str | None, colour: str) -> tuple[Mesh, float | None]:
    uniform_colour = None if colour in ("auto", "file", "none") else _parse_colour(colour)
    keep_colour = colour == "file" or (colour == "auto" and path.suffix.lower() not in STEP_SUFFIXES)
    with wrap_read_errors(path, "mesh"), np.errstate(all="ignore"):
        submeshes, declared_scale = read_bodies(path, body, keep_colour)
        mesh = concatenate_meshes(submeshes)
        del submeshes
        if not (mesh.face_area_vectors.any() and np.isfinite(mesh.face_area_vectors).all()):
            raise InputError("the mesh's triangles have no area, or no finite one")
    if uniform_colour is not None:
        return replace(mesh, colours=np.tile(uniform_colour, (len(mesh.vertices), 1))), declared_scale
    # A uniform colour is usually a CAD program's default, so it is discarded.
    is_uniform = colour == "auto" and mesh.colours is not None and np.ptp(mesh.colours, axis=0).max() <= 1
    return replace(mesh, colours=None) if is_uniform else mesh, declared_scale


def _parse_colour(text: str) -> tuple[int, ...]:
    try:
        return ImageColor.getrgb(f"#{text}" if re.fullmatch(r"[\da-f]{6}", text) else text)[:3]
    except ValueError:
        raise InputError(
            f"'{text}' is not a colour: use auto, file, none, or one like red or c8a032"
        ) from None


def _parse_length(text: str) -> tuple[int | None, float]:
    """Return the axis index, or None if `text` names no axis, and the length in metres."""
    match = re.fullmatch(r"(?:([xyz])=)?([\d.,]+)([a-z]+)", str(text).lower().replace(" ", ""))
    if not match:
        raise InputError(f"'{text}' is not a length: give one like 120mm, or z=120mm for the size along z")
    axis_name, number, unit = match.groups()
    axis = "xyz".index(axis_name) if axis_name else None
    return axis, parse_number(number) * get_metres_per_unit(unit)


def _format_size_per_unit(unscaled_mesh: Mesh) -> str:
    return "; ".join(
        f"{name}: {format_size(unscaled_mesh.extents * scale)}" for name, scale in METRES_PER_UNIT.items()
    )


def encode_stl(mesh: Mesh, unit: str) -> bytes:
    import trimesh

    return trimesh.Trimesh(mesh.vertices / METRES_PER_UNIT[unit], mesh.faces).export(file_type="stl")


def encode_bop_ply(mesh: Mesh, texture_name: str) -> bytes:
    """Encode `mesh` as a PLY in millimetres. A texture is referenced by `texture_name`, not embedded."""
    import trimesh

    geometry = trimesh.Trimesh(1000 * mesh.vertices, mesh.faces, vertex_colors=mesh.colours, process=False)
    if mesh.uv is None:
        return geometry.export(file_type="ply")
    geometry.vertex_attributes = dict(
        zip(("texture_u", "texture_v"), mesh.uv.T.astype(np.float32), strict=True)
    )
    comment = f"comment TextureFile {texture_name}\n".encode()
    return geometry.export(file_type="ply").replace(b"element vertex", comment + b"element vertex", 1)


def format_size(extents: np.ndarray) -> str:
    scale, name = (1, "m") if extents.max() >= 1 else (1000, "mm")
    return f"{' × '.join(f'{extent * scale:.4g}' for extent in extents)} {name}"
