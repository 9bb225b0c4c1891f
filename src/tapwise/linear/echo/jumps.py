"""Finding where a known path has gone when the delay jumps."""

import numpy as np
import scipy.fft

from tapwise.core.signals import Array


def best_lag(played: Array, response: Array, heard: Array, emphasis: float) -> tuple[float, float]:
    """Slide the echo of `played`, ``(channels, n)``, along `heard`, with both emphasized.

    Return how many samples before the end of `played` the best match ends, and the energy that it
    leaves, which is infinite if it explains too little to be believed.
    """
    target = np.nan_to_num(heard[1:] - emphasis * heard[:-1]).astype(np.float32)
    source = (played[:, 1:] - emphasis * played[:, :-1]).astype(np.float32)
    count, size = source.shape[1], scipy.fft.next_fast_len(source.shape[1], real=True)
    spectrum = np.sum(scipy.fft.rfft(source, size) * scipy.fft.rfft(response.T, size), axis=0)
    matches = scipy.fft.irfft(spectrum * scipy.fft.rfft(target, size).conj(), size)
    echo = scipy.fft.irfft(spectrum, size)[len(response) - 1 : count]
    totals = np.concatenate([[0], np.cumsum(echo**2, dtype=float)])
    energies = totals[len(target) :] - totals[: -len(target)]
    energy = float(target @ target)
    errors = (energy - 2 * matches[len(response) - 1 :][: len(energies)] + energies)[::-1]
    best = int(errors.argmin())
    if errors[best] > 0.7 * energy:
        return 0.0, np.inf
    offset, drop = vertex(errors, best)
    return best + offset, errors[best] - drop


def vertex(values: Array, index: int) -> tuple[float, float]:
    """How far from `index` the parabola through a minimum has its own, and how much lower."""
    if not 0 < index < len(values) - 1:
        return 0.0, 0.0
    before, at, after = map(float, values[index - 1 : index + 2])
    curve = before - 2 * at + after
    offset = (before - after) / (2 * curve) if curve > 0 else 0.0
    return offset, curve * offset**2 / 2
