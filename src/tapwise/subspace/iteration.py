"""The methods that take one step a sample: subspace iteration, and the neural rule.

B is held as a lower triangular whitener W, with ``W B W^H = I``. It turns ``A w = μ B w`` into
the ordinary problem ``C u = μ u``, with ``C = W A W^H`` and ``w = W^H u``. Rotations keep W up to
date (the inverse QR recursion), so B stays positive definite however rounding falls. A sample
costs O(channels² · components).

Each loop takes a block of both streams, and writes its solution after sample t to the row
``rows[t]`` of `out`, unless that is negative. `work` is scratch space, ``(2, channels)``.
"""

import math

from tapwise.core.compiling import compiled_in_place, part
from tapwise.core.signals import Array
from tapwise.subspace.pencil import IN_BOTTOM, IN_TOP, ROUNDING, Pencil, Setup, Solutions
from tapwise.subspace.streams import GAIN, KEEP, Weighed

# No pivot of B falls below this share of the loading, even before the loading has built up.
_PIVOT_FLOOR = 0.01
# The neural rule starts once each stream has given this many samples a channel.
_WARM_UP = 2
# The neural rule sees a direction that both streams lack as this multiple of its last eigenvalue.
_ABSENT_RATIO = 1.5


@compiled_in_place
def power_loop(
    pencil: Pencil, a: Weighed, b: Weighed, setup: Setup, rows: Array, out: Solutions, work: Array
) -> None:
    """Track the principal vectors of (A, B) by subspace iteration."""
    for p in range(len(pencil.top)):
        for t in range(len(rows)):
            changed = _take_samples(pencil, p, a, b, t, setup.loading, work[0])
            if _samples_in_both(pencil, p) > 0:
                if changed:
                    _power_step(pencil, p, setup.starts, work[0])
                if rows[t] >= 0:
                    _write_solution(pencil, p, setup.noise_on_top, out, rows[t])


@compiled_in_place
def neural_loop(
    pencil: Pencil, a: Weighed, b: Weighed, setup: Setup, rows: Array, out: Solutions, work: Array
) -> None:
    """Track the minor vectors of (A, B) by the neural rule."""
    for p in range(len(pencil.top)):
        for t in range(len(rows)):
            changed = _take_samples(pencil, p, a, b, t, setup.loading, work[0])
            if _samples_in_both(pencil, p) > 0:
                if changed:
                    _neural_step(pencil, p, work)
                if rows[t] >= 0:
                    _write_solution(pencil, p, setup.noise_on_top, out, rows[t])


# The two steps.


@part
def _power_step(pencil: Pencil, p: int, starts: Array, z: Array) -> None:
    A, W, w, u = pencil.top[p], pencil.bottom[p], pencil.vectors[p], pencil.whitened[p]
    components, channels = w.shape
    stretch = 0.0  # about how much whitening magnifies the power of a rounding error
    for k in range(channels):
        stretch += W[k, k].real ** 2
    for d in range(components):
        _multiply(A, w[d], z)
        _whiten(W, z, u[d])
        pencil.ratios[p, d] = length = _orthogonalize(u, d)
        if length**2 <= ROUNDING**2 * stretch * _power(w[d]) or _inner(w[d], z).real < 0:
            # A has no direction left. A fixed vector fills the place without jumping about.
            for k in range(channels):
                u[d, k] = starts[d, k]
            pencil.ratios[p, d], length = 0.0, _orthogonalize(u, d)
        _scale(u[d], 1 / length)
        _unwhiten(W, u[d], w[d])


@part
def _neural_step(pencil: Pencil, p: int, work: Array) -> None:
    A, W, w, u = pencil.top[p], pencil.bottom[p], pencil.vectors[p], pencil.whitened[p]
    ratios, probe, z, c = pencil.ratios[p], pencil.probe[p], work[0], work[1]
    components, channels = w.shape
    warming = _samples_in_both(pencil, p) < _WARM_UP * channels

    # One power step on the probe estimates the largest eigenvalue, which bounds the step size.
    _unwhiten(W, probe, c)
    _multiply(A, c, z)
    _whiten(W, z, c)
    largest = math.sqrt(_power(c))
    if largest > ROUNDING:
        for k in range(channels):
            probe[k] = c[k] / largest
    # A takes a multiple of B's loading. Without it, a dead channel would be the minor vector.
    absent = _ABSENT_RATIO * max(min(ratios[components - 1], largest), ROUNDING)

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
            z[k] += absent * pencil.loads[p, k] * w[d, k]
        _whiten(W, z, c)
        ratios[d] = _inner(u[d], c).real / s
        if warming:
            continue
        largest = max(largest, ratios[d], ROUNDING)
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
def _write_solution(pencil: Pencil, p: int, noise_on_top: bool, out: Solutions, row: int) -> None:
    w, u = pencil.vectors[p], pencil.whitened[p]
    for d in range(len(w)):
        for k in range(w.shape[1]):
            out.vectors[p, row, d, k] = w[d, k]
        out.values[p, row, d] = _power(u[d])
        if noise_on_top:
            _multiply(pencil.top[p], w[d], out.patterns[p, row, d])
        else:
            _solve_whiten(pencil.bottom[p], u[d], out.patterns[p, row, d])  # B w = W⁻¹ u
            out.values[p, row, d] *= pencil.ratios[p, d]


# The covariances.


@part
def _take_samples(
    pencil: Pencil, p: int, a: Weighed, b: Weighed, t: int, loading: float, work: Array
) -> bool:
    """Add sample `t` of each stream, unless it is skipped. Return whether anything changed."""
    if a.steps[p, t, GAIN] > 0:
        _add_to_matrix(pencil.top[p], a.scaled[p, t], a.steps[p, t, KEEP])
        pencil.counts[p, IN_TOP] += 1
    if b.steps[p, t, GAIN] > 0:
        W, loads, keep = pencil.bottom[p], pencil.loads[p], b.steps[p, t, KEEP]
        _add_to_whitener(W, b.scaled[p, t], keep, _PIVOT_FLOOR * loading, work)
        # Loading all channels at once would cost O(channels³), so they take turns.
        turn = pencil.counts[p, IN_BOTTOM] % len(W)
        load = len(W) * b.steps[p, t, GAIN] * loading
        _load_whitener(W, turn, load, work)
        _scale(loads, keep)
        loads[turn] += load
        pencil.counts[p, IN_BOTTOM] += 1
    return a.steps[p, t, GAIN] + b.steps[p, t, GAIN] > 0


@part
def _samples_in_both(pencil: Pencil, p: int) -> int:
    return min(pencil.counts[p, IN_TOP], pencil.counts[p, IN_BOTTOM])


@part
def _add_to_matrix(A: Array, x: Array, keep: float) -> None:
    """``A ← keep · A + x x^H``"""
    for j in range(len(x)):
        left = x[j]
        for k in range(len(x)):
            A[j, k] = keep * A[j, k] + left * x[k].conjugate()


@part
def _add_to_whitener(W: Array, x: Array, keep: float, floor: float, gathered: Array) -> None:
    """``B ← keep · B + x x^H``, where no pivot of B fades to below `floor`."""
    growth, ceiling = 1 / math.sqrt(keep), 1 / math.sqrt(floor)
    total = 1.0
    for j in range(len(W)):
        gathered[j] = 0
        fade = growth if growth * W[j, j].real < ceiling else ceiling / W[j, j].real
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
