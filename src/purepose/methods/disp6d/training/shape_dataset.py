"""Reading directories of training meshes for DISP6D."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from purepose.errors import InputError
from purepose.geometry.part import Part
from purepose.parts.mesh_io import parse_axis, read_triangles
from purepose.parts.scene_parser import MESH_SUFFIXES

MAX_SHAPES = 100_000


@dataclass(frozen=True, eq=False)
class TrainingShape:
    """A part normalised so that its bounding box is centred on the origin and has a unit diagonal."""

    part: Part
    category: str | None


def read_shapes(paths: Sequence[Path], up: str | None) -> list[TrainingShape]:
    """Read the mesh files and directories in `paths`. A subdirectory names its meshes' category.

    For meshes with a category, `up` defaults to y.
    """
    entries = [entry for path in paths for entry in _list_meshes(path)]
    if not 2 <= len(entries) <= MAX_SHAPES:
        raise InputError(f"DISP6D requires 2 to {MAX_SHAPES:,} meshes, and was given {len(entries):,}")
    uncategorised_paths = [path for path, category in entries if category is None]
    if 0 < len(uncategorised_paths) < len(entries):
        raise InputError(
            f"{uncategorised_paths[0]}: this mesh has no category, but others do. Move it into a subdirectory"
        )
    up_vector = None if up is None and uncategorised_paths else parse_axis(up or "y")
    return [_read_shape(path, category, up_vector) for path, category in entries]


def _list_meshes(root: Path) -> list[tuple[Path, str | None]]:
    if not root.is_dir():
        return [(root, None)]
    relative_paths = (
        path.relative_to(root) for path in root.rglob("*") if path.suffix.lower() in MESH_SUFFIXES
    )
    mesh_paths = sorted(
        path for path in relative_paths if not any(part.startswith((".", "__")) for part in path.parts)
    )
    if not mesh_paths:
        raise InputError(f"{root}: this directory holds no mesh ({', '.join(MESH_SUFFIXES)})")
    return [(root / path, path.parts[0].lower() if len(path.parts) > 1 else None) for path in mesh_paths]


def _read_shape(path: Path, category: str | None, up: np.ndarray | None) -> TrainingShape:
    mesh = read_triangles(path)
    mesh = replace(mesh, vertices=(mesh.vertices - mesh.centre) / np.linalg.norm(mesh.extents))
    return TrainingShape(Part(path.stem, mesh, up=up), category)
