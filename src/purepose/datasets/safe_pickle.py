"""A restricted unpickler for untrusted files, which executes no code that they reference."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np

from purepose.errors import InputError, wrap_read_errors


def read_pickle(path: Path, description: str) -> Any:
    """Read built-in values, containers and numeric NumPy arrays. Raise InputError for any other type."""
    with wrap_read_errors(path, description), path.open("rb") as file:
        try:
            content = _RestrictedUnpickler(file).load()
        except (AttributeError, TypeError) as error:  # The file chooses the calls and their arguments.
            raise pickle.UnpicklingError(str(error)) from error
        return _unwrap_arrays(content)


# NumPy's constructors do not validate arguments: an object array can be built from raw pointers.
# The unpickler therefore exposes only these proxies.
class _DtypeProxy:
    def __init__(self, code: str, *_: object) -> None:
        self.dtype = np.dtype(str(code))
        if self.dtype.kind not in "biuf":
            raise InputError(f"the pickle holds an array of {self.dtype}, but only numbers are read")

    def __setstate__(self, state: tuple) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _ArrayProxy:
    """Up to pickle protocol 4, an array is constructed empty and then filled by `__setstate__`."""

    def __init__(self, *_: object) -> None:
        self.values = np.empty(0)

    def __setstate__(self, state: tuple) -> None:
        _, shape, dtype, is_fortran, content = state
        self.values = _array_from_bytes(content, dtype, shape, "F" if is_fortran else "C").values


def _array_from_bytes(content: bytes, dtype: _DtypeProxy, shape: tuple[int, ...], order: Any) -> _ArrayProxy:
    array = _ArrayProxy()
    array.values = np.frombuffer(content, dtype.dtype).reshape(shape, order=order).copy()
    return array


def _scalar_from_bytes(dtype: _DtypeProxy, content: bytes) -> float:
    return np.frombuffer(content, dtype.dtype).item()


_ALLOWED_GLOBALS = {
    "numpy.dtype": _DtypeProxy,
    "numpy.ndarray": _ArrayProxy,
    "numpy.core.multiarray._reconstruct": _ArrayProxy,
    "numpy.core.multiarray.scalar": _scalar_from_bytes,
    "numpy.core.numeric._frombuffer": _array_from_bytes,
}


class _RestrictedUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        replacement = _ALLOWED_GLOBALS.get(f"{module}.{name}".replace("numpy._core.", "numpy.core."))
        if replacement is None:
            raise InputError(
                f"the pickle references {f'{module}.{name}'!r}, which could run code; "
                "get the file again from its authors"
            )
        return replacement


def _unwrap_arrays(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _unwrap_arrays(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_unwrap_arrays, value))
    return value.values if isinstance(value, _ArrayProxy) else value
