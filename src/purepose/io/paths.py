"""Path arguments of the public functions: one path or a sequence."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

PathsLike = str | PathLike[str] | Sequence[str | PathLike[str]]


def as_paths(paths: PathsLike) -> list[Path]:
    return [Path(path) for path in ([paths] if isinstance(paths, str | PathLike) else paths)]
