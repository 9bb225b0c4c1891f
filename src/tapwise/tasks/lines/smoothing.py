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

CONVINCING = 7.0
"""The evidence, in nats, at which a line counts as present."""

_BANDWIDTHS = 16
_JUMP_REACH = 6  # values compared on either side of a jump
_SHARP = 1.6  # their squared difference over their scatter; a steady slope gives 1.4, noise 0.04
_MOST_SPLITS_DEEP = 12
_FREE = 1e9  # the variance of a start that nothing is known about, over that of the noise
# Neighbouring Hann windows correlate by 1/6, so white noise has this second difference.
_DIFFERENCE_POWER = 6 - 8 / 6
_QUIETEST = 1e-14
_SAMPLED_FOR_FLOOR = 2048
_OVER_QUARTILE = 2.3  # the mean roughness of steady noise over its lower quartile
_LOUDER = 2.0  # roughness up to this many times the mean is chance, and changes no weight


class Smoothed(NamedTuple):
    level: Array
    evidence: float
    """The log-likelihood of the level over that of no level at all."""
    cost: float
    """The negative log-likelihood, less terms that depend on the weights alone."""


def smooth(seen: Array, weights: Array, widest: float, *, free: bool = False) -> Smoothed:
    """Smooth complex values whose noise has about the variance ``1 / weights``.

    A `free` level, such as a phase, may start anywhere and at any slope.
    """
    level = np.zeros(len(seen), complex)
    evidence, cost = _smooth(seen, weights, widest, free, level)
    return Smoothed(level, evidence, cost)


def smooth_with_jumps(seen: Array, weights: Array, widest: float) -> Smoothed:
    """Like `smooth`, for an amplitude that may jump, as when a machine is switched on.

    The level is zero wherever the evidence for it is not `CONVINCING`.
    """
    return _split(seen, weights, widest, smooth(seen, weights, widest), _MOST_SPLITS_DEEP)


def _split(seen: Array, weights: Array, widest: float, whole: Smoothed, depth: int) -> Smoothed:
    """Cut at the sharpest change if that is far likelier, and go on in both parts."""
    place = _sharpest_change(seen, weights) if depth else 0
    if place:
        cuts = slice(place), slice(place + 1, None)  # the window at the cut straddles it
        parts = [smooth(seen[cut], weights[cut], widest) for cut in cuts]
        is_better = whole.cost - sum(part.cost for part in parts) > 3 * CONVINCING
        # With many jumps no single cut may pay, so the first few are tried regardless.
        if is_better or depth > _MOST_SPLITS_DEEP - 2:
            before, after = (
                _split(seen[cut], weights[cut], widest, part, depth - 1)
                for cut, part in zip(cuts, parts, strict=True)
            )
            cost = before.cost + after.cost + 3 * CONVINCING
            if cost < whole.cost:
                first, jump = before.level[-1], after.level[0] - before.level[-1]
                share = np.clip(((seen[place] - first) / jump).real, 0, 1) if jump else 0
                level = np.r_[before.level, first + share * jump, after.level]
                return Smoothed(level, max(before.evidence, after.evidence), cost)
    return whole if whole.evidence > CONVINCING else whole._replace(level=0 * whole.level)


@compiled
def _sharpest_change(seen: Array, weights: Array) -> int:
    """Where the values before most differ from those after, if that stands out; else 0."""
    place, greatest = 0, 0.0
    for m in range(_JUMP_REACH, len(seen) - _JUMP_REACH):
        before, after, scatter, least = 0j, 0j, 0.0, np.inf
        for k in range(1, _JUMP_REACH + 1):
            before += seen[m - k] / _JUMP_REACH
            after += seen[m + k] / _JUMP_REACH
            least = min(least, weights[m - k], weights[m + k])
        for k in range(1, _JUMP_REACH + 1):
            scatter += _power(seen[m - k] - before) + _power(seen[m + k] - after)
        if least > 0 and scatter > 0:
            contrast = _power(after - before) / scatter
            if contrast > greatest:
                place, greatest = m, contrast
    return place if greatest > _SHARP else 0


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
    return usable / np.maximum(_OVER_QUARTILE * floor, roughness / _LOUDER)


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
    if count < 3 or energy == 0:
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
    return count * math.log(energy) - least, least - count * math.log(count)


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
