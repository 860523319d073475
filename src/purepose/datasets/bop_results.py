"""BOP detection files (JSON) and result files (CSV)."""

import csv
import io
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from purepose.datasets.bop import METRES_PER_MM, ImageId
from purepose.datasets.coco_rle import RleMask
from purepose.errors import InputError, wrap_read_errors
from purepose.geometry.box import Box
from purepose.geometry.pose import Pose
from purepose.io.atomic import write_atomically
from purepose.io.text import as_integer, as_number, normalise_keys, parse_number, read_json, read_text

_COLUMNS = "scene_id", "im_id", "obj_id", "score", "R", "t", "time"


@dataclass(frozen=True, eq=False)
class BopResult:
    image_id: ImageId
    object_id: int
    score: float
    cam_from_obj: Pose
    seconds: float = -1.0


@dataclass(frozen=True, eq=False)
class BopDetection:
    image_id: ImageId
    object_id: int
    score: float
    box: Box
    seconds: float
    mask: RleMask | None = None


def read_detections(path: Path, with_masks: bool = False) -> list[BopDetection]:
    with wrap_read_errors(path, "detections"):
        rows = read_json(path)
        if not isinstance(rows, list):
            raise InputError(
                "detections are a list, each with scene_id, image_id, category_id, bbox and score"
            )
        return [_parse_detection(normalise_keys(row), with_masks) for row in rows]


def _parse_detection(row: dict[str, Any], with_masks: bool) -> BopDetection:
    def get_field(name: str) -> Any:
        if name.replace("_", "") not in row:
            raise InputError(f"a detection has no '{name}'")
        return row[name.replace("_", "")]

    score, box = as_number(get_field("score")), Box(*map(as_number, get_field("bbox")))
    if not np.isfinite([score, *box]).all():
        raise InputError("a detection's score or box is not finite")
    if not 0 <= score <= 1:
        raise InputError(f"a detection's score must be in [0, 1], got {score:g}")
    return BopDetection(
        ImageId(as_integer(get_field("scene_id")), as_integer(get_field("image_id"))),
        as_integer(get_field("category_id")),
        score,
        box,
        max(as_number(row.get("time", 0)), 0),
        RleMask.from_json(get_field("segmentation")) if with_masks else None,
    )


def read_results(path: Path) -> list[BopResult]:
    """Read a BOP results CSV, including spreadsheet dialects. The header is optional, as in BOP."""
    results = []
    with wrap_read_errors(path, "results"):
        lines = read_text(path).lower().split("\n")
        columns = [name.lower() for name in _COLUMNS]
        for line_number, cells in _iterate_rows(lines, _select_delimiter(lines)):
            if "scene_id" in cells:
                columns = cells
            else:
                try:
                    results.append(_parse_result(dict(zip(columns, cells, strict=True))))
                except (ValueError, KeyError) as error:
                    cause = f" ({error})" if isinstance(error, InputError) else ""
                    raise InputError(
                        f"line {line_number} is not {','.join(_COLUMNS)}, "
                        f"with 9 numbers in R and 3 in t{cause}"
                    ) from error
    return results


def _iterate_rows(lines: list[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each row's line number and cells, skipping empty rows and Excel's `sep=` line."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    for row in reader:
        cells = [cell.strip() for cell in row]
        if any(cells) and not cells[0].startswith("sep="):
            yield reader.line_num, cells


def _select_delimiter(lines: list[str]) -> str:
    """Return the delimiter that splits the first row into BOP's columns, of which `time` is optional.

    `csv.Sniffer` would mistake decimal commas for the delimiter.
    """
    for delimiter in ";\t":
        _, cells = next(_iterate_rows(lines, delimiter), (0, []))
        if len(cells) >= len(_COLUMNS) - 1:
            return delimiter
    return ","


def _parse_result(cells: dict[str, str]) -> BopResult:
    rotation, translation, (score,), (seconds,) = (
        [parse_number(token, commas_are_decimal=True) for token in cell.split()]
        for cell in (cells["r"], cells["t"], cells["score"], cells.get("time") or "-1")
    )
    if not np.isfinite([score, *rotation, *translation]).all():
        raise InputError("a number is not finite")
    image_id = ImageId(as_integer(cells["scene_id"]), as_integer(cells["im_id"]))
    return BopResult(
        image_id,
        as_integer(cells["obj_id"]),
        score,
        Pose(np.array(rotation), np.array(translation) * METRES_PER_MM),
        seconds,
    )


def write_results(path: Path, results: Iterable[BopResult]) -> None:
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(_COLUMNS)
    for result in results:
        rotation = " ".join(f"{value:.9f}" for value in result.cam_from_obj.rotation.ravel())
        translation = " ".join(f"{value:.6f}" for value in result.cam_from_obj.translation / METRES_PER_MM)
        score, seconds = f"{result.score:.6f}", f"{result.seconds:.4f}"
        writer.writerow([*result.image_id, result.object_id, score, rotation, translation, seconds])
    write_atomically(path, buffer.getvalue().encode())
