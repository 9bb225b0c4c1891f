"""Compiler options, in one place.

Numba's disk cache misses when a compiled function is passed in or captured, so loops take
arrays, numbers and integer codes. It also overlooks edits to a callee in another file, so a loop
and its parts stay in one file.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# Not fastmath=True: that assumes away NaN, which marks gaps.
_OPTIONS: dict[str, Any] = {
    "fastmath": {"reassoc", "contract", "nsz"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}


def compiled(function: Function) -> Function:
    """Compile a loop on first use, cache it on disk, and let other threads run meanwhile."""
    return _cached(function, nogil=True)


def compiled_step(function: Function) -> Function:
    """Like `compiled`, for calls so brief that releasing the interpreter lock would dominate."""
    return _cached(function, nogil=False)


def part(function: Function) -> Function:
    """Compile a named step of a loop. It is merged into its callers; Python cannot call it."""
    return cast(
        Function, numba.njit(function, no_cpython_wrapper=True, forceinline=True, **_OPTIONS)
    )


def _cached(function: Function, nogil: bool) -> Function:
    try:
        return cast(Function, numba.njit(function, cache=True, nogil=nogil, **_OPTIONS))
    except RuntimeError:  # no cache folder is writable
        return cast(Function, numba.njit(function, nogil=nogil, **_OPTIONS))
