"""Numba decorators for inner loops."""

from collections.abc import Callable
from functools import partial

import numba


def jit_kernel[Function: Callable[..., object]](function: Function) -> Function:
    # No fastmath: the rasteriser is watertight only if shared edges round alike.
    """Compile `function` with an on-disk cache. It releases the GIL while it runs."""
    jit = partial(numba.njit, function, nogil=True, error_model="numpy")
    try:
        return jit(cache=True)
    except RuntimeError:  # No cache directory is writable, so each process compiles the kernel.
        return jit()


def jit_inline[Function: Callable[..., object]](function: Function) -> Function:
    """Compile a small helper that is inlined into kernels, to avoid the call overhead."""
    return numba.njit(function, inline="always", error_model="numpy")
