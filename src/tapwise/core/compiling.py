"""Compiler options, in one place.

Numba's disk cache misses when a compiled function is passed in or captured, so loops take
arrays, numbers and integer codes. It also overlooks edits to a part in another file than its
loop, which is why the Makefile clears it after any edit.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

_njit: Any = numba.njit  # its stubs leave out the options used here

# Not fastmath=True: that assumes away NaN, which marks gaps.
_OPTIONS: dict[str, Any] = {
    "fastmath": {"reassoc", "contract", "nsz"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}


def compiled(function: Function) -> Function:
    """Compile a loop on first use, cache it on disk, and let other threads run meanwhile."""
    return _cached(function, nogil=True)


def compiled_in_place(function: Function) -> Function:
    """Like `compiled`, for a loop that allocates nothing: its slices need no reference counts."""
    return _cached(function, nogil=True, _nrt=False)


def compiled_step(function: Function) -> Function:
    """Like `compiled`, for calls so brief that releasing the interpreter lock would dominate."""
    return _cached(function, nogil=False)


def part(function: Function) -> Function:
    """Compile a named step of a loop. It is merged into its callers; Python cannot call it."""
    return cast(Function, _njit(function, no_cpython_wrapper=True, forceinline=True, **_OPTIONS))


def _cached(function: Function, **options: bool) -> Function:
    try:
        return cast(Function, _njit(function, cache=True, **options, **_OPTIONS))
    except RuntimeError:  # no cache folder is writable
        return cast(Function, _njit(function, **options, **_OPTIONS))
