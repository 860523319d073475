"""Formatting of estimates as text, JSON fields and CSV rows."""

import csv
import io
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from purepose.geometry.pose import Pose
from purepose.methods.disp6d.category_estimator import CategoryEstimate
from purepose.parts.mesh_io import format_size
from purepose.pipeline.results import Estimate

_AXES = "x", "y", "z", "qw", "qx", "qy", "qz"


def describe_results(
    image_path: Path | str,
    estimates: list[Estimate] | list[CategoryEstimate],
    base_from_cam: Pose | None = None,
) -> str:
    lines = [] if estimates else [f"{image_path}: nothing found"]
    for estimate in estimates:
        camera = "a guessed camera" if estimate.camera_is_guessed else f"a {estimate.camera_model} camera"
        details = (
            _describe_part_estimate(estimate)
            if isinstance(estimate, Estimate)
            else _describe_category_estimate(estimate)
        )
        lines += [
            f"{image_path}: {estimate.name}, score {estimate.score:.2f}, with {camera}, {details}:",
            *_format_matrix_rows(estimate.cam_from_obj),
        ]
        if base_from_cam and (isinstance(estimate, Estimate) or estimate.scale_is_known):
            lines += ["base_from_obj in metres:", *_format_matrix_rows(base_from_cam @ estimate.cam_from_obj)]
    return "\n".join(lines)


def _format_matrix_rows(pose: Pose) -> list[str]:
    return ["".join(f"{value:10.5f}" for value in row) for row in pose.matrix]


def _describe_part_estimate(estimate: Estimate) -> str:
    uncertainty = estimate.uncertainty
    ambiguity_note = "; another pose fits almost as well" if estimate.runner_up else ""
    millimetres = round(1000 * estimate.plane_correction, 1)
    correction = f"; moved {millimetres:+} mm in depth towards the support plane" if millimetres else ""
    return (
        f"{estimate.visible_fraction:.0%} visible, ±{uncertainty.rotation_degrees:.1f}°, "
        f"±{1000 * uncertainty.sideways:.1f} mm sideways, ±{1000 * uncertainty.depth:.1f} mm in depth"
        f"{correction}{ambiguity_note}; cam_from_obj in metres"
    )


def _describe_category_estimate(estimate: CategoryEstimate) -> str:
    if estimate.scale_is_known:
        return f"{format_size(estimate.size)}; cam_from_obj in metres"
    return "no depth, so its position is known only up to scale; cam_from_obj in object diagonals"


def add_base_pose(fields: dict[str, Any], base_from_cam: Pose | None) -> dict[str, Any]:
    """Add the pose in the robot's base frame to a result's `as_dict()`, if its scale is known."""
    if base_from_cam is None or not fields.get("scale_is_known", True):
        return fields
    pose = base_from_cam @ Pose.from_matrix(fields["cam_from_obj"])
    return fields | {
        "base_from_obj": pose.matrix.tolist(),
        "base_quaternion_wxyz": pose.quaternion_wxyz.tolist(),
    }


def format_csv_header(has_base: bool) -> str:
    poses = [f"{frame}_{axis}" for frame in ("cam", "base")[: 1 + has_base] for axis in _AXES]
    return _format_csv_line(
        ["image", "name", "score", "camera_is_guessed", "scale_is_known", *poses, "camera_model"]
    )


def format_csv_row(image: str, fields: dict[str, Any], has_base: bool = False) -> str:
    """Format the result of `add_base_pose` as a CSV row."""
    poses = [Pose.from_matrix(fields[key]) for key in ("cam_from_obj", "base_from_obj") if key in fields]
    numbers = [f"{value:.7f}" for pose in poses for value in (*pose.translation, *pose.quaternion_wxyz)]
    flags = [str(flag).lower() for flag in (fields["camera_is_guessed"], fields.get("scale_is_known", True))]
    numbers += [""] * (len(_AXES) * (1 + has_base) - len(numbers))  # No base pose without a known scale.
    cells = [
        _escape_formula(image),
        _escape_formula(fields["name"]),
        f"{fields['score']:.4f}",
        *flags,
        *numbers,
    ]
    return _format_csv_line([*cells, fields["camera_model"]])


def _escape_formula(cell: str) -> str:
    """Prefix a quote to a cell that a spreadsheet would evaluate as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def _format_csv_line(cells: Iterable[str]) -> str:
    line = io.StringIO()
    csv.writer(line, quoting=csv.QUOTE_ALL).writerow(cells)  # Some readers split at semicolons.
    return line.getvalue().removesuffix("\r\n")
