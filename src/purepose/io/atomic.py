"""Atomic file writes."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from purepose.errors import InputError, Parameter


@contextmanager
def wrap_write_errors(path: Path) -> Iterator[None]:
    """Report an OSError as an InputError that names `path`."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: cannot be written ({error.strerror})") from error


@contextmanager
def create_file_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that atomically replaces `path` on success.

    Readers see either the old content or the new, even after a crash.
    """
    temporary_path = path.with_name(f".{uuid.uuid4().hex}.tmp{path.suffix[:8]}")
    with wrap_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary_path
            with temporary_path.open("r+b") as file:
                os.fsync(file.fileno())
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)


@contextmanager
def open_atomically(path: Path) -> Iterator[BinaryIO]:
    with create_file_atomically(path) as temporary_path, temporary_path.open("xb") as file:
        yield file


def write_atomically(path: Path, content: bytes) -> None:
    with open_atomically(path) as file:
        file.write(content)


def check_replaceable(path: Path, overwrite: bool) -> None:
    check_writable(path)
    if os.path.lexists(path) and not overwrite:
        raise InputError(
            t"{path} exists already: choose another name, or give {Parameter('overwrite', True)}"
        )


def check_writable(path: Path) -> None:
    """Raise InputError if `path` is not writable, so that a command fails before doing its work."""
    directory = next(parent for parent in path.absolute().parents if parent.exists())
    if path.is_dir():
        raise InputError(f"{path}: this is a directory; name a file")
    if not directory.is_dir() or not os.access(directory, os.W_OK):
        raise InputError(f"{path}: cannot be written, since {directory} is not a writable directory")
