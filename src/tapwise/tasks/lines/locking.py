"""Moving a carrier onto the lines that share it."""

import numpy as np

from tapwise.core.signals import Array
from tapwise.tasks.lines.smoothing import noise_weights, smooth

CONVINCING = 7.0
"""The evidence, in nats, at which a line counts as present."""

_WIDEST_PHASE = 1.5


def lock(seen: Array, orders: Array, usable: Array, widest: Array, wander: Array) -> Array:
    """Improve the phase `wander` of a carrier, from lines that were demodulated with it.

    Each row of `seen` is one harmonic of one channel; `orders`, `usable` and `widest` (the
    bandwidth that its amplitude may have) have a row for each too. What turns all their
    amplitudes together is moved into the phase, which is then smoothed as a whole.
    """
    turning, miss, precision = (np.zeros(len(wander)) for _ in range(3))
    turning_weight = np.zeros(len(wander) - 1)
    for row, order, known, limit in zip(seen, orders, usable, widest, strict=True):
        weights = noise_weights(row, known)
        level, evidence, _ = smooth(row, weights, limit)
        if evidence < CONVINCING:
            continue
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
    trend = np.linspace(raw[0], raw[-1], len(raw))
    return trend + smooth(raw - trend + 0j, precision, _WIDEST_PHASE, free=True).level.real


def amplitude(seen: Array, usable: Array, widest: float) -> tuple[Array, float]:
    """The amplitude of one line whose carrier is locked, and the evidence for it."""
    level, evidence, _ = smooth(seen, noise_weights(seen, usable), widest)
    return level, evidence
