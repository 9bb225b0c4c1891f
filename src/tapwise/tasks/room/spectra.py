"""Short-time spectra in 32 bits, with half-overlapping sine windows."""

import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view

from tapwise.core.signals import Array

TINY = np.float32(1e-20)


def _window(hop: int) -> Array:
    return np.sin(np.pi * (np.arange(2 * hop) + 0.5) / (2 * hop)).astype(np.float32)


def analysed(signal: Array, hop: int) -> Array:
    """``(frames, hop + 1)``; frame t is centred on sample ``t · hop``. Gaps count as silence."""
    padded = np.zeros((-(-len(signal) // hop) + 2) * hop, np.float32)
    np.copyto(padded[hop : hop + len(signal)], signal, where=~np.isnan(signal))
    return scipy.fft.rfft(sliding_window_view(padded, 2 * hop)[::hop] * _window(hop))


def synthesized(spectra: Array, count: int) -> Array:
    """The first `count` samples of the signal that has these spectra."""
    hop = spectra.shape[1] - 1
    frames = scipy.fft.irfft(spectra) * _window(hop)
    return (frames[:-1, hop:] + frames[1:, :hop]).ravel()[:count]


def blurred(values: Array, frames: int, bins: int) -> Array:
    """Sums over so many frames and bins on either side."""
    for reach in (frames, bins):
        source, values = values, values.copy()
        for step in range(1, reach + 1):
            values[step:] += source[:-step]
            values[:-step] += source[step:]
        values = values.T
    return values
