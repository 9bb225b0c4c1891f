"""Moving a carrier onto the lines that share it."""

import numpy as np

from tapwise.core.signals import Array
from tapwise.tasks.lines.smoothing import CONVINCING, noise_weights, smooth, smooth_with_jumps

_WIDEST_PHASE = 1.5
_HIGHEST_DEGREE = 3


def lock(seen: Array, orders: Array, usable: Array, widest: Array, wander: Array) -> Array:
    """Improve the phase `wander` of a carrier, from lines that were demodulated with it.

    Each row of `seen` is one harmonic of one channel; `orders`, `usable` and `widest` (the
    bandwidth that its amplitude may have) have a row for each too. What turns all their
    amplitudes together is moved into the phase, which is then smoothed as a whole. If no line
    is there, `wander` itself is returned.
    """
    turning, miss, precision = (np.zeros(len(wander)) for _ in range(3))
    turning_weight = np.zeros(len(wander) - 1)
    for row, order, known, limit in zip(seen, orders, usable, widest, strict=True):
        weights = noise_weights(row, known)
        level = smooth_with_jumps(row, weights, limit).level
        power = level.real**2 + level.imag**2
        # One weight for all times, or the sum of the turns would take a random walk.
        share = order**2 * weights.mean() * np.minimum(power[1:], power[:-1])
        turning[1:] += share * np.angle(level[1:] * level[:-1].conj()) / order
        turning_weight += share
        miss += order * weights * (row * level.conj()).imag
        precision += order**2 * weights * power
    if not precision.any():
        return wander
    turning[1:] /= np.maximum(turning_weight, np.finfo(float).tiny)
    raw = wander + np.cumsum(turning) + miss / np.maximum(precision, np.finfo(float).tiny)
    trend = _trend(raw, precision)
    return trend + smooth(raw - trend + 0j, precision, _WIDEST_PHASE, free=True).level.real


def _trend(phase: Array, precision: Array) -> Array:
    """The polynomial in a phase, as far as it stands out. The smoother would resist a glide."""
    trend = np.linspace(phase[0], phase[-1], len(phase))
    times, weights = np.linspace(-1, 1, len(phase)), precision + 1e-6 * precision.mean()
    rest, older, term = phase - trend, np.zeros(len(phase)), np.ones(len(phase))
    older_norm = 1.0
    for degree in range(_HIGHEST_DEGREE + 1):  # polynomials that are orthogonal under the weights
        weighted = weights * term
        norm, overlap = weighted @ term, weighted @ rest
        if not norm > 1e-12 * older_norm * (degree > 0):
            break
        if degree < 2 or overlap**2 > CONVINCING * norm:
            trend += overlap / norm * term
        centre = weighted @ (times * term) / norm
        older, term, older_norm = term, (times - centre) * term - norm / older_norm * older, norm
    return trend


def amplitude(seen: Array, usable: Array, widest: float) -> Array:
    """The amplitude of one line whose carrier is locked; zero if the line is not there."""
    return smooth_with_jumps(seen, noise_weights(seen, usable), widest).level
