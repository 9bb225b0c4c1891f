"""A smoother that finds its own bandwidth.

The model is a level whose slope takes a random walk, seen in noise of known relative weight::

    slope[m+1] = slope[m] + drive[m],   level[m+1] = level[m] + slope[m],   seen = level + noise

Its Kalman smoother has the response ``1 / (1 + (ω / bandwidth)⁴)``, and the bandwidth, in radians
a step, is the one of greatest likelihood.
"""

import math
from typing import NamedTuple

import numpy as np

from tapwise.core.compiling import compiled, part
from tapwise.core.signals import Array

_BANDWIDTHS = 16
_FREE = 1e9  # the variance of a start that nothing is known about, over that of the noise
# Neighbouring Hann windows correlate by 1/6, so white noise has this second difference.
_DIFFERENCE_POWER = 6 - 8 / 6
_QUIETEST = 1e-14
_SAMPLED_FOR_FLOOR = 2048


class Smoothed(NamedTuple):
    level: Array
    evidence: float
    """The log-likelihood of the level over that of no level at all."""
    bandwidth: float


def smooth(seen: Array, weights: Array, widest: float, *, free: bool = False) -> Smoothed:
    """Smooth complex values whose noise has about the variance ``1 / weights``.

    A `free` level, such as a phase, may start anywhere and at any slope.
    """
    level = np.zeros(len(seen), complex)
    evidence, bandwidth = _smooth(seen, weights, widest, free, level)
    return Smoothed(level, evidence, bandwidth)


def noise_weights(seen: Array, usable: Array) -> Array:
    """The inverse of the noise power around each step, judged by the second difference.

    So a line is learned in the pauses of speech and between heartbeats.
    """
    roughness, counts = np.zeros(len(seen)), np.zeros(len(seen))
    power = _roughness(seen, usable, roughness, counts)
    sample = roughness[counts > 0]
    sample = sample[:: 1 + len(sample) // _SAMPLED_FOR_FLOOR]
    sample = sample[sample > 0]  # digital silence says nothing about the rest
    if not len(sample):
        return usable / (_QUIETEST * power) if power else np.zeros(len(seen))
    quarter = len(sample) // 4
    floor = max(np.partition(sample, quarter)[quarter], _QUIETEST * power)
    return usable / (np.where(counts > 0, 0.6 * roughness, 2 * floor) + floor)


@compiled
def _roughness(seen: Array, usable: Array, roughness: Array, counts: Array) -> float:
    """Fill in the local mean power of the second difference; return the mean power of `seen`."""
    power = 0.0
    for m in range(1, len(seen) - 1):
        power += _power(seen[m]) * usable[m]
        if usable[m - 1] and usable[m] and usable[m + 1]:
            rough = _power(seen[m - 1] - 2 * seen[m] + seen[m + 1]) / _DIFFERENCE_POWER
            for near in range(m - 1, m + 2):
                roughness[near] += rough
                counts[near] += 1
    for m in range(len(seen)):
        roughness[m] /= max(counts[m], 1.0)
    return power / len(seen)


@compiled
def _smooth(
    seen: Array, weights: Array, widest: float, free: bool, level: Array
) -> tuple[float, float]:
    count, total, energy = 0, 0.0, 0.0
    for m in range(len(seen)):
        count += weights[m] > 0
        total += weights[m]
        energy += weights[m] * _power(seen[m])
    if count < 2 or energy == 0:
        return 0.0, 0.0
    noise = count / total
    level_variance = _FREE * noise if free else energy / total

    # The first candidate is a constant, or a straight line if the level is free.
    bandwidths, narrowest = np.zeros(_BANDWIDTHS), min(widest, 1 / len(seen))
    drives, slope_variances = np.zeros(_BANDWIDTHS), np.zeros(_BANDWIDTHS)
    for j in range(_BANDWIDTHS):
        if j:
            bandwidths[j] = narrowest * (widest / narrowest) ** ((j - 1) / (_BANDWIDTHS - 2))
        drives[j] = noise * bandwidths[j] ** 4
        slope_variances[j] = level_variance * (1.0 if free else bandwidths[j] ** 2 / 4)
    misfits, log_spreads = _innovations(seen, weights, level_variance, slope_variances, drives)

    best, least = 0, np.inf
    for j in range(_BANDWIDTHS):
        # The weights may be off by a factor, which is fitted too.
        cost = count * math.log(misfits[j] + _QUIETEST * count) + log_spreads[j]
        if cost < least:
            best, least = j, cost
    _two_passes(seen, weights, level_variance, slope_variances[best], drives[best], level)
    return count * math.log(energy) - least, bandwidths[best]


@compiled
def _innovations(
    seen: Array, weights: Array, level_variance: float, slope_variances: Array, drives: Array
) -> tuple[Array, Array]:
    """Run a Kalman filter for each drive, side by side, and sum the terms of its likelihood."""
    size = len(drives)
    p00, p01, p11 = np.full(size, level_variance), np.zeros(size), slope_variances.copy()
    real, imag, real_slope, imag_slope = (
        np.zeros(size),
        np.zeros(size),
        np.zeros(size),
        np.zeros(size),
    )
    misfits, log_spreads, spreads = np.zeros(size), np.zeros(size), np.full(size, 1.0)
    for m in range(len(seen)):
        weight, value = weights[m], seen[m]
        for j in range(size):
            spread, gain, slope_gain, p00[j], p01[j], p11[j] = _advance(
                p00[j], p01[j], p11[j], weight, drives[j]
            )
            real_miss, imag_miss = value.real - real[j], value.imag - imag[j]
            misfits[j] += (real_miss**2 + imag_miss**2) * weight * (1 / spread)
            spreads[j] *= spread
            real_slope[j] += slope_gain * real_miss
            imag_slope[j] += slope_gain * imag_miss
            real[j] += gain * real_miss + real_slope[j]
            imag[j] += gain * imag_miss + imag_slope[j]
        if m % 8 == 7 or m == len(seen) - 1:  # a logarithm for each step would dominate
            for j in range(size):
                if spreads[j] > 1e100 or m == len(seen) - 1:
                    log_spreads[j] += math.log(spreads[j])
                    spreads[j] = 1.0
    return misfits, log_spreads


@compiled
def _two_passes(
    seen: Array, weights: Array, p00: float, p11: float, drive: float, level: Array
) -> None:
    """Filter forwards, then correct each prediction by the surprises that came after it."""
    kept = np.empty((len(seen), 5))
    p01, now, slope = 0.0, 0j, 0j
    for m in range(len(seen)):
        level[m], kept[m, 0], kept[m, 1] = now, p00, p01
        spread, gain, slope_gain, p00, p01, p11 = _advance(p00, p01, p11, weights[m], drive)
        kept[m, 2], kept[m, 3], kept[m, 4] = weights[m] / spread, gain, slope_gain
        slope += slope_gain * (seen[m] - now)
        now += gain * (seen[m] - now) + slope
    pull, slope_pull = 0j, 0j
    for m in range(len(seen) - 1, -1, -1):
        slope_pull += pull
        pull += kept[m, 2] * (seen[m] - level[m]) - kept[m, 3] * pull - kept[m, 4] * slope_pull
        level[m] += kept[m, 0] * pull + kept[m, 1] * slope_pull


@part
def _advance(p00: float, p01: float, p11: float, weight: float, drive: float) -> tuple[float, ...]:
    """One step of the covariance: the innovation's variance over the noise's, gains, new values."""
    spread = 1 + weight * p00
    shrink = 1 / spread
    gain, slope_gain = weight * p00 * shrink, weight * p01 * shrink
    p11 = max(p11 - slope_gain * p01, 0.0)
    p00, p01 = p00 * shrink, p01 * shrink
    return spread, gain, slope_gain, p00 + 2 * p01 + p11, p01 + p11, p11 + drive


@part
def _power(value: complex) -> float:
    return value.real**2 + value.imag**2
