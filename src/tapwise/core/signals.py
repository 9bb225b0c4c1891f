"""Turning what callers pass into checked arrays, with time down axis 0."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]

MAX_CHANNELS = 65_536


def as_numbers(values: ArrayLike, name: str) -> Array:
    """Return `values` as 32- or 64-bit real or complex numbers, of any shape.

    Integers become float64 with their values kept. Masked and missing entries become NaN.
    """
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), np.nan, as_numbers(values.data, name))
    try:
        array = np.asarray(values)
        if array.dtype == object:
            if hasattr(values, "to_numpy"):  # pandas, whose own missing value is no float
                array = values.to_numpy(na_value=np.nan)
            array = array.astype(np.complex128)
            array = array if array.imag[~np.isnan(array)].any() else array.real
    except (TypeError, ValueError) as problem:
        raise ValueError(f"{name} must be a rectangular array of numbers: {problem}") from None
    kind, size = array.dtype.kind, array.dtype.itemsize
    if kind not in "biufc":
        raise ValueError(f"{name} must hold numbers, not values of type {array.dtype}")
    if kind == "c":
        return array.astype(np.complex64 if size == 8 else np.complex128, copy=False)
    return array.astype(np.float32 if kind == "f" and size <= 4 else np.float64, copy=False)


def as_signal(values: ArrayLike, name: str) -> Array:
    """Like `as_numbers`, for a signal of shape ``(n,)`` or ``(n, channels)``."""
    signal = as_numbers(values, name)
    if signal.ndim not in (1, 2) or signal.shape[1:] == (0,):
        raise ValueError(f"{name} must have shape (n,) or (n, channels), not {signal.shape}")
    if signal.ndim == 2 and signal.shape[1] > MAX_CHANNELS:
        raise ValueError(
            f"{name} has {signal.shape[1]:,} channels and the limit is {MAX_CHANNELS:,}; "
            f"time runs down axis 0, so you may need to transpose it ({name}.T)"
        )
    return signal


def channel_count(signal: Array) -> int:
    """How many channels a signal has."""
    return 1 if signal.ndim == 1 else signal.shape[1]


def for_loops(signal: Array, dtype: np.dtype[Any]) -> Array:
    """Return `signal` contiguous and writable, so that one compiled loop serves every caller."""
    return np.require(signal, dtype, ["C", "A", "W", "E"])


def check_finite(signal: Array, name: str, *, gaps: bool = False) -> None:
    """Raise a ``ValueError`` with the index of the first infinity, or NaN unless `gaps`."""
    bad = np.isinf(signal) if gaps else ~np.isfinite(signal)
    if not bad.any():
        return
    index = np.unravel_index(np.argmax(bad), signal.shape)
    place = f"{name}[{', '.join(map(str, index))}]" if index else name
    remedy = "mark it as a gap with NaN" if gaps else "fill it in or leave that sample out"
    raise ValueError(f"{place} is {signal[index]}; {remedy}")


def check_same_length(first: Array, first_name: str, second: Array, second_name: str) -> None:
    """Raise a ``ValueError`` unless both signals have as many samples."""
    if len(first) == len(second):
        return
    if first.shape[1:] == (len(second),):
        remedy = f"time runs down axis 0, so transpose {first_name} ({first_name}.T)"
    elif second.shape[1:] == (len(first),):
        remedy = f"time runs down axis 0, so transpose {second_name} ({second_name}.T)"
    elif first.ndim == 2 and first.shape[1:] == second.shape[1:] and first.shape[1] > len(first):
        remedy = "time runs down axis 0, so transpose both"
    else:
        remedy = "cut them to the same length"
    raise ValueError(
        f"{first_name} has {len(first)} samples (shape {first.shape}) but {second_name} has "
        f"{len(second)} (shape {second.shape}); {remedy}"
    )


def check_channels(signal: Array, name: str, expected: int) -> None:
    """Raise a ``ValueError`` unless `signal` has as many channels as earlier blocks had."""
    if channel_count(signal) == expected:
        return
    if len(signal) == expected and signal.ndim == 2:
        remedy = f"time runs down axis 0, so transpose it ({name}.T)"
    else:
        remedy = f"pass shape (n, {expected}), or call reset() to start afresh"
    raise ValueError(
        f"{name} has {channel_count(signal)} channels (shape {signal.shape}) where {expected} "
        f"are expected; {remedy}"
    )
