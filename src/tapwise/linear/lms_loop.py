"""The one loop of the LMS family: ``w += gain · conj(u)``, for any rule that gives the gain.

The loop takes four samples for each pass over the weights. A pass applies the four updates
still pending and forms the next four outputs. Each output is then corrected for the updates
made earlier in its group, ::

    y[n] += Σ_j gain[n−j] · r_j[n],        r_j[n] = Σ_k u[n][k] · conj(u[n−j][k])

with the ``r_j`` kept as running sums. The result is the textbook's, to rounding.
"""

from typing import Any, NamedTuple

import numpy as np

from tapwise.core import delay_line
from tapwise.core.compiling import compiled_in_place, compiled_step, part
from tapwise.core.signals import Array

# Error weightings.
SQUARED, CORRENTROPY = range(2)

FOLLOW_LEVEL = -1.0
"""In place of a ridge: derive it from the signals."""

EXTRA_SPAN = 3
"""How far the running sums reach behind the regressor."""


class Recipe(NamedTuple):
    """What tells one member of the family from another."""

    step: float
    weighting: int = SQUARED
    width: float = 1.0
    normalized: bool = False
    ridge: float = 0.0


# Signal levels are taken a stretch of samples at a time, and kept in one array.
LEVEL_COUNT = 10
_COUNT, _SUM_X, _SUM_D, _SUM_E = 0, 1, 2, 3  # samples and sums of squares in the open stretch
_HEARD, _TOTAL_X, _TOTAL_D = 4, 5, 6  # the same over the closed stretches
_RIDGE = 7  # the ridge that those suggest, for one tap
_PEAK_D, _PEAK_ENERGY = 8, 9  # the greatest power of d and energy of a regressor

_STRETCH = 256
_RIDGE_SHARE = 0.01  # of the long-run regressor energy
_QUIET_ERROR = 3e-4  # under this share of the long-run power of d, the ridge falls with the error
_GREATEST_RISE = 100.0  # of a stretch over the long-run mean, so that a spike sets no level
_RUNAWAY = 100.0  # output power over the peak power of d
_CANCELLED = 1 / 256  # running sums that have fallen this far have lost digits


@compiled_in_place
def learn(
    weights: Array, levels: Array, line: Array, channels: int, d: Array, output: Array, rule: Any
) -> bool:
    """Learn a block by the `Recipe` whose fields are in `rule`. Return False on divergence."""
    done = 0
    while done < len(d):
        recipe = _recipe_now(rule, levels, len(weights) // channels)
        stop = min(len(d), done + max(1, int(_room_in_stretch(levels))))
        grouped = stop - (stop - done) % 4
        if channels == 1:  # spelt out, so that the compiler can fold the strides
            energy = _learn_groups(weights, line, 1, d, output, done, grouped, recipe)
        else:
            energy = _learn_groups(weights, line, channels, d, output, done, grouped, recipe)
        for n in range(grouped, stop):
            u = line[(len(d) - 1 - n) * channels :]
            output[n], sample_energy = _learn_sample(weights, u, d[n], recipe)
            energy = max(energy, sample_energy)

        x = line[(len(d) - stop) * channels : (len(d) - done) * channels]
        if not _review(
            recipe, weights, levels, _measure(x, d[done:stop], output[done:stop]), energy
        ):
            return False
        done = stop
    return True


@compiled_step
def push_one(weights: Array, line: Array, x: complex) -> Any:
    """Move one number into a one-channel line, and return the output."""
    delay_line.shift(line, len(weights) + EXTRA_SPAN, x)
    output = weights.dtype.type(0)
    for k in range(len(weights)):
        output += weights[k] * line[k]
    return output


@compiled_step
def learn_one(weights: Array, levels: Array, line: Array, d: complex, rule: Any) -> Any:
    """Learn the newest sample of one channel, and return the error, or NaN on divergence."""
    recipe, target = _recipe_now(rule, levels, len(weights)), weights.dtype.type(d)
    output, energy = _learn_sample(weights, line, target, recipe)
    sums = 1.0, _power(line[0]), _power(target), _power(target - output), _power(output)
    return target - output if _review(recipe, weights, levels, sums, energy) else np.nan


@part
def _recipe_now(rule: Any, levels: Array, taps: int) -> Recipe:
    step, weighting, width, normalized, ridge = rule
    if ridge == FOLLOW_LEVEL:
        ridge = levels[_RIDGE] * taps if levels[_HEARD] else np.inf
    return Recipe(step, weighting, width, normalized, ridge)


@part
def _gain(recipe: Recipe, target: Any, output: Any, energy: float) -> Any:
    """The gain of one update: the step rule times the weighted error. Zero in a gap."""
    real = type(target.real)
    step = _step(recipe, energy)
    if energy < np.finfo(real).tiny:  # silence, by which a step rule cannot divide
        step = 0.0
    if target != target:
        step, target = 0.0, type(target)(0)
    error = target - output
    if recipe.weighting == CORRENTROPY:
        step *= np.exp(-_power(error) / (2 * recipe.width**2))
    return real(step) * error


@part
def _step(recipe: Recipe, energy: float) -> float:
    return recipe.step / (energy + recipe.ridge) if recipe.normalized else recipe.step


@part
def _learn_sample(weights: Array, u: Array, target: Any, recipe: Recipe) -> tuple[Any, float]:
    """The textbook step. Returns the output and the energy of the regressor."""
    output = weights.dtype.type(0)
    energy = output.real
    for k in range(len(weights)):
        output += weights[k] * u[k]
        energy += (u[k] * np.conj(u[k])).real
    gain = _gain(recipe, target, output, energy)
    for k in range(len(weights)):
        weights[k] += gain * np.conj(u[k])
    return output, energy


@part
def _learn_groups(
    weights: Array,
    line: Array,
    channels: int,
    d: Array,
    output: Array,
    first: int,
    stop: int,
    recipe: Recipe,
) -> float:
    """Learn samples `first` to `stop`, four at a time. Returns the greatest regressor energy."""
    if first == stop:
        return 0.0
    number, size = weights.dtype.type, len(weights)
    g0 = g1 = g2 = g3 = number(0)
    start = pending = (len(d) - 1 - first) * channels
    r = _fresh_sums(line, start + channels, size, channels)
    loudest, greatest = _largest(r), 0.0
    n = np.uintp(first)
    for _ in range((stop - first) // 4):
        y0, y1, y2, y3 = _pass(weights, line, pending, start, channels, (g0, g1, g2, g3))
        ra, loudest = _slide(line, start, size, channels, r, loudest)
        rb, loudest = _slide(line, start - channels, size, channels, ra, loudest)
        rc, loudest = _slide(line, start - 2 * channels, size, channels, rb, loudest)
        r, loudest = _slide(line, start - 3 * channels, size, channels, rc, loudest)
        greatest = max(greatest, loudest)
        if min(ra[0], rb[0], rc[0], r[0]) < _CANCELLED * loudest:
            ra = _fresh_sums(line, start, size, channels)
            rb = _fresh_sums(line, start - channels, size, channels)
            rc = _fresh_sums(line, start - 2 * channels, size, channels)
            r = _fresh_sums(line, start - 3 * channels, size, channels)
            loudest = _largest(r)

        targets, outputs = d[n:], output[n:]
        g0 = _gain(recipe, targets[0], y0, ra[0])
        y1 += g0 * number(rb[1])
        g1 = _gain(recipe, targets[1], y1, rb[0])
        y2 += g0 * number(rc[2]) + g1 * number(rc[1])
        g2 = _gain(recipe, targets[2], y2, rc[0])
        y3 += g0 * number(r[3]) + g1 * number(r[2]) + g2 * number(r[1])
        g3 = _gain(recipe, targets[3], y3, r[0])
        outputs[0], outputs[1], outputs[2], outputs[3] = y0, y1, y2, y3

        pending, start, n = start, start - 4 * channels, n + np.uintp(4)
    _pass(weights, line, pending, pending, channels, (g0, g1, g2, g3))
    return greatest


@part
def _pass(weights: Array, line: Array, pending: int, start: int, channels: int, gains: Any) -> Any:
    """Apply the updates of the group at `pending`; return the outputs of the one at `start`."""
    g0, g1, g2, g3 = gains
    # Unsigned offsets spare each index a test for being negative.
    v, u, one = np.uintp(pending), np.uintp(start), np.uintp(channels)
    two, three = one + one, one + one + one
    y0 = y1 = y2 = y3 = weights.dtype.type(0)
    for k in range(np.uintp(len(weights))):
        w = weights[k] + g0 * np.conj(line[v + k]) + g1 * np.conj(line[v + k - one])
        w += g2 * np.conj(line[v + k - two]) + g3 * np.conj(line[v + k - three])
        weights[k] = w
        y0 += w * line[u + k]
        y1 += w * line[u + k - one]
        y2 += w * line[u + k - two]
        y3 += w * line[u + k - three]
    return y0, y1, y2, y3


@compiled_in_place
def _fresh_sums(line: Array, start: int, size: int, channels: int) -> Any:
    """The sums r_0 to r_3 of the regressor at `start`, from their definition."""
    u, one = np.uintp(start), np.uintp(channels)
    r0 = r1 = r2 = r3 = line.dtype.type(0)
    for k in range(u, u + np.uintp(size)):
        r0 += line[k] * np.conj(line[k])
        r1 += line[k] * np.conj(line[k + one])
        r2 += line[k] * np.conj(line[k + one + one])
        r3 += line[k] * np.conj(line[k + one + one + one])
    return r0.real * 1.0, r1 * 1.0, r2 * 1.0, r3 * 1.0  # they run on in 64 bits


@part
def _largest(sums: Any) -> float:
    """Just after a loud passage, the sums that reach furthest back are the largest."""
    return max(sums[0], abs(sums[1]), abs(sums[2]), abs(sums[3]))


@part
def _slide(line: Array, start: int, size: int, channels: int, sums: Any, loudest: float) -> Any:
    """Move the running sums on by one sample, to the regressor at `start`."""
    r0, r1, r2, r3 = sums
    one = np.uintp(channels)
    two, three = one + one, one + one + one
    for channel in range(channels):
        new, old = np.uintp(start + channel), np.uintp(start + channel + size)
        enters, leaves = line[new] * 1.0, line[old] * 1.0
        r0 += _power(enters) - _power(leaves)
        r1 += enters * np.conj(line[new + one]) - leaves * np.conj(line[old + one])
        r2 += enters * np.conj(line[new + two]) - leaves * np.conj(line[old + two])
        r3 += enters * np.conj(line[new + three]) - leaves * np.conj(line[old + three])
    return (r0, r1, r2, r3), max(loudest, r0)


@part
def _measure(x: Array, d: Array, output: Array) -> tuple[float, ...]:
    """Count the samples outside gaps, and sum their powers of x, d, error and output."""
    count = sum_x = sum_d = sum_e = sum_y = 0.0
    for k in range(len(x)):
        sum_x += _power(x[k])
    for n in range(len(d)):
        known = d[n] == d[n]
        count += 1.0 if known else 0.0
        sum_d += _power(d[n]) if known else 0.0
        sum_e += _power(d[n] - output[n]) if known else 0.0
        sum_y += _power(output[n]) if known else 0.0
    if count < len(d):
        sum_x, channels = 0.0, len(x) // len(d)
        for k in range(len(x)):
            sum_x += 0.0 if np.isnan(d[len(d) - 1 - k // channels]) else _power(x[k])
    return count, sum_x, sum_d, sum_e, sum_y


@part
def _review(
    recipe: Recipe, weights: Array, levels: Array, sums: tuple[float, ...], energy: float
) -> bool:
    """Add measured samples to the open stretch. Return False if they show divergence."""
    count, sum_x, sum_d, sum_e, sum_y = sums
    if count == 0:
        return True
    levels[_PEAK_D] = max(levels[_PEAK_D], sum_d / count)
    levels[_PEAK_ENERGY] = energy = max(levels[_PEAK_ENERGY], energy)
    runs_away = sum_y > _RUNAWAY * count * levels[_PEAK_D] and _step(recipe, energy) * energy > 2
    if runs_away or not sum_y < np.inf:
        return False
    levels[_COUNT] += count
    levels[_SUM_X] += sum_x
    levels[_SUM_D] += sum_d
    levels[_SUM_E] += sum_e
    if _room_in_stretch(levels) <= 0:
        _close_stretch(levels, weights)
    return True


@part
def _room_in_stretch(levels: Array) -> float:
    """Stretches start short, so that there is a level almost at once."""
    return min(_STRETCH, max(1.0, levels[_HEARD])) - levels[_COUNT]


@part
def _close_stretch(levels: Array, weights: Array) -> None:
    """Derive the ridge from the long-run level of x.

    That level is a mean that never forgets, so the ridge still holds the weights when x drops
    and the noise in d stays. It gives way when the error is too small to disturb the weights,
    so learning goes on when everything has dropped, or when the path's gain has risen.
    """
    if levels[_SUM_X] > 0:
        share = levels[_COUNT] / max(levels[_HEARD], 1.0)
        for total, added in ((_TOTAL_X, levels[_SUM_X]), (_TOTAL_D, levels[_SUM_D])):
            if levels[_HEARD] < _STRETCH and added > 0:  # the spike may have come first
                levels[total] = min(levels[total], _GREATEST_RISE * added / share)
            limit = _GREATEST_RISE * share * levels[total]
            levels[total] += min(added, limit) if limit > 0 else added
        levels[_HEARD] += levels[_COUNT]
        power = levels[_TOTAL_X] / levels[_HEARD]

        path_gain = 0.0
        for k in range(len(weights)):
            path_gain += _power(weights[k])
        quiet = _QUIET_ERROR * power * max(path_gain, levels[_TOTAL_D] / levels[_TOTAL_X])
        error = levels[_SUM_E] / levels[_COUNT]
        easing = error / quiet if error < quiet else 1.0
        doubt = 2 / levels[_HEARD]  # a level from a few samples may be far too low
        levels[_RIDGE] = (_RIDGE_SHARE + doubt) * easing * power
    levels[_COUNT] = levels[_SUM_X] = levels[_SUM_D] = levels[_SUM_E] = 0.0


@part
def _power(value: Any) -> float:
    wide = value * 1.0
    return (wide * np.conj(wide)).real
