"""The methods that take one step a sample: subspace iteration, and the neural rule.

B is held as a lower triangular whitener W, with ``W B W^H = I``. It turns ``A w = μ B w`` into
the ordinary problem ``C u = μ u``, with ``C = W A W^H`` and ``w = W^H u``. Rotations keep W up to
date (the inverse QR recursion), so B stays positive definite however rounding falls. A sample
costs O(channels² · components).

A solution has a row for each component: its vector, then its pattern, then its value.
"""

import math

import numpy as np

from tapwise.core.compiling import compiled, compiled_in_place, part
from tapwise.core.signals import Array
from tapwise.subspace.pencil import COUNT, LEVEL, POWERS, WEIGHT, Pencil, unpack

# Powers are sums of squares, which must stay within the range of 64 bits.
MAX_AMPLITUDE = 1e140
_SILENT_POWER = 1e-290
# Added to every scaled sample, so that a dead channel does not decay into slow denormal numbers.
_TRICKLE = 1e-60
# A channel's level is taken to lie within this factor of the mean, which is far above the trickle.
_LEVEL_RANGE = 1e80
# A channel is stuck if it strays from its mean by no more than this share of the mean's power.
_STUCK = 1e-22
# The vectors follow a leap in B's level up to this factor, which keeps their squares in range.
_MOST_GROWTH = 1e12
# What rounding leaves in a covariance, relative to its level.
_ROUNDING = 1e-14
# No pivot of B falls below this share of the loading, even before the loading has built up.
_PIVOT_FLOOR = 0.01
# The neural rule starts once each stream has given this many samples a channel.
_WARM_UP = 2
# The neural rule sees a direction that both streams lack as this multiple of its last eigenvalue.
_ABSENT_RATIO = 1.5

_unpack = part(unpack)


@compiled_in_place
def iterate(
    tables: Array,
    tallies: Array,
    solutions: Array,
    every: int,
    neural: bool,
    noise_on_top: bool,
    forgetting: float,
    center: bool,
    loading: float,
    signal: Array,
    noise: Array,
    weights: Array,
) -> bool:
    """Track the principal vectors of (A, B) by subspace iteration, or the minor ones if `neural`.

    The streams hold one problem's samples after another's, and `weights` has a row for each
    stream. ``solutions[p]`` takes those of problem p after each `every` samples and after the last.
    Return False, with nothing changed, if a sample is out of range.
    """
    if not (_in_range(signal) and _in_range(noise)):
        return False
    a, b = (noise, signal) if noise_on_top else (signal, noise)
    a_weights, b_weights = weights[int(noise_on_top)], weights[1 - int(noise_on_top)]
    count = len(signal) // len(tables)
    for p in range(len(tables)):
        pencil = _unpack(tables[p], tallies[p])
        for row in range(solutions.shape[1]):
            for t in range(p * count + row * every, p * count + min((row + 1) * every, count)):
                changed = _add_to_top(pencil, a[t], a_weights[t], forgetting, center)
                changed |= _add_to_bottom(pencil, b[t], b_weights[t], forgetting, center, loading)
                if changed and _samples_in_both(pencil) > 0:
                    if neural:
                        _neural_step(pencil)
                    else:
                        _power_step(pencil)
            if _samples_in_both(pencil) > 0:
                _write_solution(pencil, noise_on_top, solutions[p, row])
    return True


@compiled
def weigh_block(
    block: Array, weights: Array, sums: Array, mean: Array, forgetting: float, center: bool
) -> tuple[float, Array]:
    """`_weigh` for a whole block. Return `keep` and X, for ``R ← keep · R + X^T conj(X)``."""
    scaled, steps = np.zeros(block.shape, block.dtype), np.empty((len(block), 2))
    for t in range(len(block)):
        step = _weigh(block[t], weights[t], sums, mean, forgetting, center, scaled[t])
        steps[t, 0], steps[t, 1] = step
    keep = 1.0
    for t in range(len(block) - 1, -1, -1):  # each sample fades by the keeps of those after it
        _scale(scaled[t], math.sqrt(keep) if steps[t, 1] > 0 else 0.0)
        keep *= steps[t, 0]
    return keep, scaled


@compiled_in_place
def follow_levels(table: Array, tally: Array) -> None:
    """`_follow_levels` for the exact method."""
    pencil = _unpack(table, tally)
    _follow_levels(pencil)
    _note_heard(pencil)


@compiled_in_place
def normalize(table: Array, tally: Array, noise_on_top: bool, solution: Array) -> None:
    """`_normalize` for the exact method."""
    _normalize(_unpack(table, tally), noise_on_top, solution)


@part
def _normalize(pencil: Pencil, noise_on_top: bool, solution: Array) -> None:
    """From w, ``R_noise w`` and ``w^H R_signal w`` at unit level, make a finished solution."""
    top, bottom = pencil.top_sums[LEVEL], pencil.bottom_sums[LEVEL]
    signal, noise = (bottom, top) if noise_on_top else (top, bottom)
    rounding = _ROUNDING * (_usual_ratio(pencil) if noise_on_top else 1.0)
    channels = solution.shape[1] // 2
    for d in range(len(solution)):
        w, pattern = solution[d, :channels], solution[d, channels:-1]
        # The noise may have no part in this direction.
        power = max(_inner(w, pattern).real, rounding * _size(w, pencil.levels))
        solution[d, -1] = max(solution[d, -1].real, 0.0) / power * (signal / noise)
        scale = 1 / math.sqrt(power * noise)
        _scale(w, scale)
        _scale(pattern, scale * noise)


# The two steps.


@part
def _power_step(pencil: Pencil) -> None:
    A, W, w, u = pencil.top, pencil.bottom, pencil.vectors, pencil.whitened
    components, channels = w.shape
    z = pencil.work[0]
    stretch = 0.0  # about how much whitening magnifies the power of a rounding error
    for k in range(channels):
        stretch += W[k, k].real ** 2 * pencil.levels[k]
    rounding = stretch * (_ROUNDING * _usual_ratio(pencil)) ** 2
    for d in range(components):
        _multiply(A, w[d], z)
        _whiten(W, z, u[d])
        pencil.ratios[d] = length = _orthogonalize(u, d)
        if length**2 <= rounding * _size(w[d], pencil.levels) or _inner(w[d], z).real < 0:
            # A has no direction left. A fixed vector fills the place without jumping about.
            for k in range(channels):
                u[d, k] = pencil.starts[d, k]
            pencil.ratios[d], length = 0.0, _orthogonalize(u, d)
        _scale(u[d], 1 / length)
        _unwhiten(W, u[d], w[d])


@part
def _neural_step(pencil: Pencil) -> None:
    A, W, w, u = pencil.top, pencil.bottom, pencil.vectors, pencil.whitened
    ratios, probe, z, c = pencil.ratios, pencil.probe, pencil.work[0], pencil.work[1]
    components, channels = w.shape
    warming = _samples_in_both(pencil) < _WARM_UP * channels

    # One power step on the probe estimates the largest eigenvalue, which bounds the step size.
    _unwhiten(W, probe, c)
    _multiply(A, c, z)
    _whiten(W, z, c)
    largest = math.sqrt(_power(c))
    if largest > _ROUNDING:
        for k in range(channels):
            probe[k] = c[k] / largest
    # A takes a multiple of B's loading. Without it, a dead channel would be the minor vector.
    absent = _ABSENT_RATIO * max(min(ratios[components - 1], largest), _ROUNDING)

    found = 0.0  # the largest eigenvalue of the vectors before this one
    for d in range(components):
        _solve_unwhiten(W, w[d], u[d])
        s = _orthogonalize(u, d) ** 2 if warming else _power(u[d])
        if warming or not 0.5 < s <= 1.5:  # the rule is unstable outside this range
            _scale(u[d], 1 / math.sqrt(s))
            _unwhiten(W, u[d], w[d])
            s = 1.0
        _multiply(A, w[d], z)
        for k in range(channels):
            z[k] += absent * pencil.loads[k] * w[d, k]
        _whiten(W, z, c)
        ratios[d] = _inner(u[d], c).real / s
        if warming:
            continue
        largest = max(largest, ratios[d], _ROUNDING)
        for j in range(d):  # inflation moves the vectors already found out of the way
            overlap = largest * _inner(u[j], u[d]) / _power(u[j])
            for k in range(channels):
                c[k] += overlap * u[j, k]
        step, q = 1 / (largest + found), _inner(u[d], c).real
        for k in range(channels):
            u[d, k] += step * (q * u[d, k] - (2 * s - 1) * c[k])
        _unwhiten(W, u[d], w[d])
        found = max(found, ratios[d])


@part
def _write_solution(pencil: Pencil, noise_on_top: bool, solution: Array) -> None:
    w, u = pencil.vectors, pencil.whitened
    components, channels = w.shape
    for d in range(components):
        for k in range(channels):
            solution[d, k] = w[d, k]
        if noise_on_top:
            _multiply(pencil.top, w[d], solution[d, channels:-1])
            solution[d, -1] = _power(u[d])
        else:
            _solve_whiten(pencil.bottom, u[d], solution[d, channels:-1])  # B w = W⁻¹ u
            solution[d, -1] = _power(u[d]) * pencil.ratios[d]
    _normalize(pencil, noise_on_top, solution)


# The levels of the channels.


@part
def _follow_levels(pencil: Pencil) -> bool:
    """Bring `levels` up to date, once B has data. Return whether any channel is not yet `heard`.

    A channel's level is its power in B, and 1 if both streams lack it. If only A has it, its ratio
    is infinite, and it gets the level that would give it the best ratio of any other channel.
    """
    top, bottom = pencil.top_sums[POWERS:], pencil.bottom_sums[POWERS:]
    levels, unit = pencil.levels, 1 / pencil.bottom_sums[LEVEL]
    heard = 0.0
    for k in range(len(levels)):
        heard += pencil.heard[k]
    if heard == len(levels):
        for k in range(len(levels)):
            levels[k] = _within_range(bottom[k] * unit)
        return False

    best = 0.0  # with both streams at unit level
    for k in range(len(levels)):
        if top[k] > 0 and bottom[k] > 0:
            best = max(best, top[k] / pencil.top_sums[LEVEL] / _within_range(bottom[k] * unit))
    for k in range(len(levels)):
        level = 1.0
        if bottom[k] > 0:
            level = _within_range(bottom[k] * unit)
        elif top[k] > 0:
            level = _within_range(top[k] / pencil.top_sums[LEVEL] / (best if best > 0 else 1.0))
        if not pencil.heard[k]:  # only now do its units come to light
            _scale(pencil.vectors[:, k], math.sqrt(levels[k] / level))
        levels[k] = level
    return True


@part
def _note_heard(pencil: Pencil) -> None:
    for k in range(len(pencil.heard)):
        pencil.heard[k] = pencil.bottom_sums[POWERS + k] > 0


@part
def _within_range(level: float) -> float:
    return min(max(level, 1 / _LEVEL_RANGE), _LEVEL_RANGE)


@part
def _usual_ratio(pencil: Pencil) -> float:
    """The mean over the channels of their power in A over their level."""
    total = 0.0
    for k in range(len(pencil.levels)):
        total += pencil.top[k, k].real / pencil.levels[k]
    return total / len(pencil.levels)


@part
def _size(w: Array, levels: Array) -> float:
    """The power that a filter would give if the channels were unrelated."""
    total = 0.0
    for k in range(len(w)):
        total += levels[k] * (w[k].real ** 2 + w[k].imag ** 2)
    return total


# The covariances.


@part
def _in_range(block: Array) -> bool:
    sound = True
    for t in range(len(block)):
        for k in range(block.shape[1]):
            sample = block[t, k]
            sound &= (abs(sample.real) <= MAX_AMPLITUDE) & (abs(sample.imag) <= MAX_AMPLITUDE)
    return sound


@part
def _weigh(
    x: Array, weight: float, sums: Array, mean: Array, forgetting: float, center: bool, out: Array
) -> tuple[float, float]:
    """Advance a stream's sums, and prepare ``R ← keep · R + out out^H`` at unit level.

    Return `keep` and the sample's gain. A silent or unweighted sample has a gain of 0, and nothing
    is forgotten for it.
    """
    if weight == 0:
        return 1.0, 0.0
    power = _power(x)
    if power < _SILENT_POWER:
        return 1.0, 0.0
    sums[WEIGHT] = (1 - (1 - forgetting) * weight) * sums[WEIGHT] + weight
    gain = share = weight / sums[WEIGHT]
    for k in range(len(x)):
        out[k] = x[k]
    if center:  # Welford's recursion
        for k in range(len(x)):
            out[k] -= mean[k]
            mean[k] += gain * out[k]
        power, share = _power(out), gain * (1 - gain)
    if share * power < _SILENT_POWER:
        return 1.0, 0.0
    kept = (1 - gain) * sums[LEVEL]
    sums[LEVEL] = level = kept + share * power / len(x)
    sums[COUNT] += 1
    scale, stuck, powers = math.sqrt(share / level), _STUCK if center else 0.0, sums[POWERS:]
    for k in range(len(x)):
        # A channel that dies keeps its power, so that what is left of it sinks below its loading.
        own = out[k].real ** 2 + out[k].imag ** 2
        is_live = own > stuck * (mean[k].real ** 2 + mean[k].imag ** 2)
        powers[k] = (1 - gain) * powers[k] + share * own if is_live else powers[k]
        out[k] = scale * out[k] + _TRICKLE
    return kept / level, gain


@part
def _add_to_top(pencil: Pencil, x: Array, weight: float, forgetting: float, center: bool) -> bool:
    """Add a sample to A. Return False if it is skipped."""
    scaled = pencil.work[0]
    keep, gain = _weigh(x, weight, pencil.top_sums, pencil.top_mean, forgetting, center, scaled)
    if gain > 0:
        _add_to_matrix(pencil.top, scaled, keep)
    return gain > 0


@part
def _add_to_bottom(
    pencil: Pencil, x: Array, weight: float, forgetting: float, center: bool, loading: float
) -> bool:
    """Add a sample to B, with its share of the loading. Return False if it is skipped."""
    W, sums, scaled, work = pencil.bottom, pencil.bottom_sums, pencil.work[0], pencil.work[1]
    keep, gain = _weigh(x, weight, sums, pencil.bottom_mean, forgetting, center, scaled)
    if gain > 0 and keep > 0:  # the vectors keep their length through the change of level
        growth = math.sqrt(min((1 - gain) / keep, _MOST_GROWTH))
        for d in range(len(pencil.vectors)):
            _scale(pencil.vectors[d], growth)
    if sums[COUNT] > 0 and _follow_levels(pencil):
        for k in range(len(W)):
            if not pencil.heard[k]:  # B has only loading here, which can be replaced outright
                pencil.loads[k] = loading * pencil.levels[k]
                W[k, k] = 1 / math.sqrt(pencil.loads[k])
        _note_heard(pencil)
    if gain > 0:
        _add_to_whitener(W, scaled, keep, _PIVOT_FLOOR * loading, pencil.levels, work)
        # Loading all channels at once would cost O(channels³), so they take turns.
        turn = int(sums[COUNT] - 1) % len(W)
        load = len(W) * gain * loading * pencil.levels[turn]
        _load_whitener(W, turn, load, work)
        _scale(pencil.loads, keep)
        pencil.loads[turn] += load
    return gain > 0


@part
def _samples_in_both(pencil: Pencil) -> float:
    return min(pencil.top_sums[COUNT], pencil.bottom_sums[COUNT])


@part
def _add_to_matrix(A: Array, x: Array, keep: float) -> None:
    """``A ← keep · A + x x^H``"""
    for j in range(len(x)):
        left = x[j]
        for k in range(len(x)):
            A[j, k] = keep * A[j, k] + left * x[k].conjugate()


@part
def _add_to_whitener(
    W: Array, x: Array, keep: float, floor: float, levels: Array, gathered: Array
) -> None:
    """``B ← keep · B + x x^H``, where no pivot of B fades to below `floor` times its level."""
    growth = 1 / math.sqrt(keep)
    total = 1.0
    for j in range(len(W)):
        gathered[j] = 0
        least_keep = floor * levels[j] * W[j, j].real ** 2
        fade = growth if keep > least_keep else 1 / math.sqrt(least_keep)
        entry = W.dtype.type(0)
        for k in range(j + 1):
            entry += W[j, k] * x[k]
        total = _rotate(W, j, fade, fade * entry, total, gathered)


@part
def _load_whitener(W: Array, channel: int, load: float, gathered: Array) -> None:
    """``B[channel, channel] += load``"""
    for k in range(len(W)):
        gathered[k] = 0
    total, amplitude = 1.0, math.sqrt(load)
    for j in range(channel, len(W)):
        total = _rotate(W, j, 1.0, amplitude * W[j, channel], total, gathered)


@part
def _rotate(W: Array, j: int, fade: float, entry: complex, total: float, gathered: Array) -> float:
    """Scale row `j` by `fade`, and rotate `entry`, its product with the new sample, out of it.

    `total` is 1 plus the power of the earlier entries, and is returned with this one added.
    `gathered` is the sum of the earlier rows, each times its conjugated entry.
    """
    grown = total + entry.real**2 + entry.imag**2
    norm = 1 / math.sqrt(total * grown)
    stay, take, give = fade * total * norm, entry * norm, fade * entry.conjugate()
    for k in range(j + 1):
        old = W[j, k]
        W[j, k] = stay * old - take * gathered[k]
        gathered[k] += give * old
    return grown


# Linear algebra, as plain loops: at these sizes a call to BLAS costs more than the work.


@part
def _multiply(A: Array, x: Array, out: Array) -> None:
    """``out = A x``"""
    for j in range(len(x)):
        total = x.dtype.type(0)
        for k in range(len(x)):
            total += A[j, k] * x[k]
        out[j] = total


@part
def _whiten(W: Array, x: Array, out: Array) -> None:
    """``out = W x``"""
    for j in range(len(x)):
        total = x.dtype.type(0)
        for k in range(j + 1):
            total += W[j, k] * x[k]
        out[j] = total


@part
def _solve_whiten(W: Array, x: Array, out: Array) -> None:
    """``out = W⁻¹ x``"""
    for j in range(len(x)):
        rest = x[j]
        for k in range(j):
            rest -= W[j, k] * out[k]
        out[j] = rest * (1 / W[j, j].real)


@part
def _unwhiten(W: Array, x: Array, out: Array) -> None:
    """``out = W^H x``"""
    for j in range(len(x)):
        out[j], entry = 0, x[j]
        for k in range(j + 1):
            out[k] += W[j, k].conjugate() * entry


@part
def _solve_unwhiten(W: Array, x: Array, out: Array) -> None:
    """``out = W^−H x``"""
    for j in range(len(x)):
        out[j] = x[j]
    for j in range(len(x) - 1, -1, -1):
        out[j] = entry = out[j] * (1 / W[j, j].real)
        for k in range(j):
            out[k] -= W[j, k].conjugate() * entry


@part
def _orthogonalize(u: Array, d: int) -> float:
    """Take the unit rows before it out of row `d`, and return the length that is left."""
    for _ in range(2):  # once is not enough where most of the row cancels
        for j in range(d):
            overlap = _inner(u[j], u[d])
            for k in range(u.shape[1]):
                u[d, k] -= overlap * u[j, k]
    return math.sqrt(_power(u[d]))


@part
def _inner(x: Array, y: Array) -> complex:
    total = x.dtype.type(0)
    for k in range(len(x)):
        total += x[k].conjugate() * y[k]
    return total


@part
def _power(x: Array) -> float:
    total = 0.0
    for k in range(len(x)):
        total += x[k].real ** 2 + x[k].imag ** 2
    return total


@part
def _scale(x: Array, factor: float) -> None:
    for k in range(len(x)):
        x[k] *= factor
