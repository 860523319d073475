"""Text and JSON descriptions of a part."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from purepose.geometry.part import Part
from purepose.geometry.symmetry import Symmetries, SymmetryAxis
from purepose.parts.mesh_io import format_size, get_info_key, get_metres_per_unit, serialise_symmetries


def describe_part(part: Part) -> str:
    """Return a one-line summary of the size, surface and symmetries."""
    near_text = f"; near: {_format_symmetries(part.near_symmetries, part)}" if part.near_symmetries else ""
    return (
        f"{part.name}: {format_size(part.mesh.extents)}, {_format_surface(part)}; "
        f"symmetries: {_format_symmetries(part.symmetries, part)}{near_text}"
    )


def format_part_details(part: Part) -> str:
    """Return a multi-line description, with one labelled property per line."""
    mesh = part.mesh
    min_corner, max_corner = mesh.centre - mesh.extents / 2, mesh.centre + mesh.extents / 2
    origin = "inside" if (min_corner <= 0).all() and (max_corner >= 0).all() else "outside"
    diameter, centre = format_size(np.array([mesh.diameter])), _format_point(mesh.centre, part)
    lines = {
        "size": f"{format_size(mesh.extents)} along x, y and z; diameter {diameter}",
        "surface": _format_surface(part) + ("" if part.finish == "any" else f", {part.finish}"),
        "frame": f"the file's own; its origin is {origin} the bounding box, whose centre is at {centre}",
        "up": "any direction" if part.up is None else _format_direction(part.up),
        "symmetries": _format_symmetries(part.symmetries, part),
        "near symmetries": _format_symmetries(part.near_symmetries, part),
    }
    return "\n".join([part.name, *(f"  {label:17}{text}" for label, text in lines.items())])


def as_models_info(
    parts: Sequence[Part], unit: str | None, file_units: Mapping[str, float] | None = None
) -> dict[str, Any]:
    """Return BOP's `models_info.json`, in `unit` unless `file_units` has a part's metres per unit."""
    return {
        get_info_key(part.name): _build_info_entry(
            part, (file_units or {}).get(part.name, get_metres_per_unit(unit))
        )
        for part in parts
    }


def _build_info_entry(part: Part, scale: float) -> dict[str, Any]:
    return {
        "diameter": part.mesh.diameter / scale,
        **{f"min_{k}": v for k, v in zip("xyz", part.mesh.vertices.min(axis=0) / scale, strict=True)},
        **{f"size_{k}": v for k, v in zip("xyz", part.mesh.extents / scale, strict=True)},
        **serialise_symmetries(part.symmetries, scale),
        "near": serialise_symmetries(part.near_symmetries, scale),
    }


def _format_surface(part: Part) -> str:
    return f"{len(part.mesh.faces):,} triangles, {'coloured' if part.mesh.has_colour else 'no colour'}"


def _format_symmetries(symmetries: Symmetries, part: Part) -> str:
    phrases = [f"any turn about {_format_axis(axis, part)}" for axis in symmetries.axes]
    for fold_count, group in groupby(symmetries.find_n_fold_axes(part.mesh.centre), key=lambda pair: pair[0]):
        names = [_format_axis(axis, part) for _, axis in group]
        axes_text = " and ".join(names) if len(names) <= 3 else f"each of {len(names)} axes"
        phrases.append(
            f"{'half a turn' if fold_count == 2 else f'1/{fold_count} of a turn'} about {axes_text}"
        )
    return ", ".join(phrases) or "none"


def _format_axis(axis: SymmetryAxis, part: Part) -> str:
    nearest_point = axis.point - axis.direction * (axis.point @ axis.direction)
    is_off_origin = np.linalg.norm(nearest_point) > 0.01 * part.mesh.diameter
    positive_direction = axis.direction * np.sign(axis.direction[np.argmax(np.abs(axis.direction))])
    return _format_direction(positive_direction) + (
        f" through {_format_point(axis.point, part)}" if is_off_origin else ""
    )


def _format_direction(direction: np.ndarray) -> str:
    dominant_axis = np.argmax(np.abs(direction))
    if abs(direction[dominant_axis]) > 0.9998:
        return "-" * bool(direction[dominant_axis] < 0) + "xyz"[dominant_axis]
    return f"({', '.join(f'{value:z.2f}' for value in direction)})"


def _format_point(point: np.ndarray, part: Part) -> str:
    digits = max(int(np.ceil(-np.log10(part.mesh.diameter))), 0)
    return f"({', '.join(f'{1000 * value:z.{digits}f}' for value in point)}) mm"
