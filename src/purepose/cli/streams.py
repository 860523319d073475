"""Standard streams that have a legacy encoding, or that cannot be written."""

import codecs
import io
import os
import sys
from typing import Any

_ERROR_HANDLER = "purepose.transliterate"
_ASCII_EQUIVALENTS = str.maketrans({"×": "x", "±": "+/-", "°": " deg", "−": "-", "–": "-", "…": "..."})


def configure_encoding_errors() -> None:
    """Write a character that a stream cannot encode as its ASCII equivalent, or else as an escape."""
    codecs.register_error(_ERROR_HANDLER, _transliterate)
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=_ERROR_HANDLER)


def flush_or_discard_stdout() -> bool:
    """Return whether stdout could be flushed. If not, redirect it to the null device, since the interpreter
    flushes it again at exit and would print that exception."""
    try:
        print(end="", flush=True)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return False
    return True


def _transliterate(error: Any) -> tuple[str, int]:
    text = error.object[error.start : error.end].translate(_ASCII_EQUIVALENTS)
    return text.encode("ascii", "backslashreplace").decode(), error.end
