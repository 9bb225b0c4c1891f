"""Finding sound that arrives outside the lags that a filter covers."""

import numpy as np
import scipy.fft

from tapwise.core.signals import Array

_SURE = 7.0  # standard deviations
_TINY = np.float32(1e-20)


def arrivals(error: Array, played: Array, first: int, last: int) -> Array:
    """The lags from `first` to `last` at which `error` holds a channel of `played`.

    `played` is ``(channels, n)``. It ends when `error` does, and may start earlier.
    """
    count = played.shape[1]
    size = scipy.fft.next_fast_len(count + max(-first, last), real=True)
    rows = np.zeros((1 + len(played), size), np.float32)
    np.copyto(rows[0, count - len(error) : count], error, where=~np.isnan(error))
    rows[1:, :count] = played
    spectra = scipy.fft.rfft(rows)
    cross = spectra[0] * spectra[1:].conj()
    lags = np.arange(first, last)
    squares = scipy.fft.irfft(cross / (np.abs(cross) + _TINY), size)[:, lags] ** 2
    # The squares at all lags sum to 1, and chance shares that out among those that overlap.
    return lags[squares.max(axis=0) > _SURE**2 / count]


def through(x: Array, response: Array) -> Array:
    """Pass ``(..., channels, n)`` through ``(taps, channels)``; the first `taps` are left out."""
    size = scipy.fft.next_fast_len(x.shape[-1], real=True)
    spectrum = np.sum(scipy.fft.rfft(x, size) * scipy.fft.rfft(response.T, size), axis=-2)
    return scipy.fft.irfft(spectrum, size)[..., len(response) : x.shape[-1]]
