"""The compiled loop of AutoFilter, one named step at a time."""

from typing import Any

import numpy as np

from tapwise.core.compiling import compiled, part
from tapwise.core.signals import Array

Control = Any

FAST, MIDDLE, SLOW, EXACT = range(4)
LEARNERS = 4
NOW, RECENT, OLD = range(3)
AGES = 3
SLOTS = 32
index = np.uintp

HEAD_TAPS = 32
HEAD_WEIGHTS = 48

WHITENING = 0.75
GUARD = 10.0
LEVEL_MEMORY = 8000.0
SPIKE = 200.0
NOISE_RATE = 0.1
COLOUR_MEMORY = 1000.0
COLOURED = 0.4
CAREFUL_SPELL = 4000.0
SWITCH = 3e-4
CAREFUL_SWITCH = 1e-6
FLOOR = 0.003
WIDTH = 3.0
CAREFUL_WIDTH = 30.0
FAST_STEP = 8.0
MIDDLE_STEP = 0.25
OUTLIER = 8.0
SHRINK = 0.7
COPY = 0.05
CAREFUL_COPY = 0.001
PRUNE = 0.5
PULL = 8.0
X_START = 10.0
X_COPY = 1.0
X_DRIFT = 1e-4
X_FORGET = 0.0
X_ON = 1.0
TRUNC = 1.0


def segment_edges(max_taps: int) -> Array:
    """0, 2, 4, 8, 12, 16, 24, 32, 48, ..., `max_taps`."""
    inner = sorted([2, 4, *(n << shift for n in (8, 12) for shift in range(14))])
    return np.array([0, *(edge for edge in inner if edge < max_taps - 1), max_taps])


def new_control(edges: Array, channels: int, number: np.dtype[Any]) -> Array:
    control = np.zeros(
        1,
        [
            ("belief", "f8", (LEARNERS, SLOTS)),
            ("variance", "f8", (LEARNERS, SLOTS)),
            ("profile", "f8", SLOTS),
            ("trust", "f8", LEARNERS),
            ("active", "i8", LEARNERS),
            ("length", "i8"),
            ("learned", "i8"),
            ("searched", "i8"),
            ("careful_until", "f8"),
            ("power", "f8"),
            ("lag_product", number),
            ("peak", "f8"),
            ("noise", "f8"),
            ("colour", number),
            ("last_residual", number),
            ("targets", "f8", 4),
            ("errors", "f8", 16),
        ],
    )
    c, segments = control[0], len(edges) - 1
    c["active"] = segments
    c["active"][EXACT] = np.sum(edges[1:] <= min(HEAD_TAPS, HEAD_WEIGHTS // channels))
    c["belief"][:, : segments + 1] = 1 / (LEARNERS * (segments + 1))
    c["profile"][:segments] = 1 / edges[1:]
    c["length"] = 1
    return control


@compiled
def run(control, weights, covariance, edges, decorrelator, line, even, d, output, trace):
    z = np.empty(weights.shape[2], line.dtype)
    energy = np.zeros(SLOTS)
    gain = np.empty(len(covariance), covariance.dtype)
    head = np.empty(len(covariance), covariance.dtype)
    outputs = np.empty((2, LEARNERS, SLOTS), covariance.dtype)
    _run(
        control[0],
        weights,
        covariance,
        edges,
        decorrelator,
        line,
        even,
        d,
        output,
        trace,
        z,
        energy,
        gain,
        head,
        outputs,
    )


import numba
from tapwise.core.compiling import _OPTIONS


@numba.njit(_nrt=False, no_cpython_wrapper=True, **_OPTIONS)
def _run(
    c,
    weights,
    covariance,
    edges,
    decorrelator,
    line,
    even,
    d,
    output,
    trace,
    z,
    energy,
    gain,
    head,
    outputs,
):
    channels = len(decorrelator)
    w = weights[NOW]
    for n in range(len(d)):
        start = (len(d) - 1 - n) * channels
        u, v = line[start:], even[start:]
        careful = c.learned < c.careful_until
        heard = _direction(c, edges, channels, u, v, z, energy)
        doubt = _exact_gain(covariance, u, head, gain)
        doubt = _guard(c, weights, covariance, edges, channels, energy, gain, doubt)
        for age in range(1 + careful):
            _truncations(c, weights[OLD * age], edges, channels, u, outputs[age])
        y, cut = _mix(c, outputs[0])
        output[n] = cut if TRUNC > 0 else y
        if d[n] == d[n] and d[n] != 0 and heard > 1e-200:
            c.learned += 1
            _reference_levels(c, channels, u, v)
            hi = _error_levels(c, d[n], d[n] - y)
            if c.learned >= 3 and c.noise > 0:
                scored = outputs[1 if careful else 0]
                _colour(c, d[n] - scored[SLOW, c.active[SLOW]])
                _score(c, len(edges), scored, d[n], y, careful, hi)
                _variances(c, edges, energy)
                _adapt(c, w, edges, channels, z, energy, outputs[0], d[n])
                _adapt_exact(
                    c, w[EXACT], covariance, gain, doubt, d[n] - outputs[0, EXACT, c.active[EXACT]]
                )
                copied = _copy_down(c, weights, edges, channels, careful)
                loosen = (
                    X_COPY * copied
                    + X_START * (c.learned == 3)
                    + 16 * X_DRIFT * (c.learned % 16 == 0)
                )
                if loosen > 0:
                    _loosen(c, covariance, edges, decorrelator, loosen)
                lead, best = _choose_length(c)
                if best == 0:
                    c.searched = c.learned
                if c.learned % 64 == 0:
                    _age(c, weights, edges, channels)
                if c.learned < 64 or c.learned % 16 == 0:
                    _profile(c, w[FAST], edges, channels, energy, best)
                if c.learned % 16 == 0:
                    _resize(c, weights, edges, channels, lead, best)
        if len(trace):
            trace[n, 0] = edges[c.length]
            trace[n, 1] = np.sqrt(c.noise)


@part
def _square(value):
    return value.real * value.real + value.imag * value.imag


@part
def _direction(c, edges, channels, u, v, z, energy):
    rho = c.lag_product * (1 / max(c.power, abs(c.lag_product), 1e-300))
    a = WHITENING * rho * (c.learned / (c.learned + 32))
    scale = 1 / (1 + _square(a) - 2 * (a * rho.conjugate()).real)
    kind = z.dtype.type
    middle, end, older = kind((1 + _square(a)) * scale).real, kind(scale).real, kind(a * scale)
    newer = older.conjugate()
    step = index(channels)
    heard = 0.0
    for j in range(max(c.active[FAST], c.active[MIDDLE], c.active[SLOW])):
        first, stop = index(edges[j] * channels), index(edges[j + 1] * channels)
        total = kind(0).real
        if stop - first == step:
            for k in range(first, stop):
                z[k] = v[k]
                total += (z[k] * u[k].conjugate()).real
        else:
            for k in range(first, first + step):
                last = k + (stop - first - step)
                z[k] = end * v[k] - older * v[k + step]
                z[last] = end * v[last] - newer * v[last - step]
                total += (z[k] * u[k].conjugate() + z[last] * u[last].conjugate()).real
            for k in range(first + step, stop - step):
                z[k] = middle * v[k] - older * v[k + step] - newer * v[k - step]
                total += (z[k] * u[k].conjugate()).real
        energy[j] = max(total, 0.0)
        heard += total
    return heard


@part
def _exact_gain(covariance, u, head, gain):
    for k in range(len(head)):
        head[k] = u[k].conjugate()
    doubt = 0.0
    for i in range(len(head)):
        total = gain.dtype.type(0)
        for k in range(len(head)):
            total += covariance[i, k] * head[k]
        gain[i] = total
        doubt += (total * u[i]).real
    return max(doubt, 0.0)


@part
def _doubt(c, m, energy):
    total = 0.0
    for j in range(c.active[m]):
        total += c.variance[m, j] * energy[j]
    return total


@part
def _guard(c, weights, covariance, edges, channels, energy, gain, exact_doubt):
    for m in range(EXACT, -1, -1):
        doubt = exact_doubt if m == EXACT else _doubt(c, m, energy)
        if doubt > GUARD * c.peak:
            kept = GUARD * c.peak / doubt
            for j in range(SLOTS):
                c.variance[m, j] *= kept
            for k in range(edges[c.active[m]] * channels):
                safer = weights[NOW, m + 1, k] if m < SLOW else 0
                value = safer + kept * (weights[NOW, m, k] - safer)
                for age in range(AGES):
                    weights[age, m, k] = value
            if m == EXACT:
                exact_doubt *= kept
                for i in range(len(gain)):
                    gain[i] *= kept
                    for k in range(len(gain)):
                        covariance[i, k] *= kept
    return exact_doubt


@part
def _truncations(c, w, edges, channels, u, outputs):
    for m in range(LEARNERS):
        total = outputs.dtype.type(0)
        outputs[m, 0] = 0
        for j in range(c.active[m]):
            share = u.dtype.type(0)
            for k in range(index(edges[j] * channels), index(edges[j + 1] * channels)):
                share += w[m, k] * u[k]
            total += share
            outputs[m, j + 1] = total
        for j in range(index(c.active[m] + 1), index(SLOTS)):
            outputs[m, j] = total


@part
def _mix(c, outputs):
    y = cut = outputs.dtype.type(0)
    for m in range(LEARNERS):
        last = outputs[m, c.length]
        for i in range(SLOTS):
            y += c.belief[m, i] * outputs[m, i]
            cut += c.belief[m, i] * (outputs[m, i] if i < c.length else last)
    return y, cut


@part
def _reference_levels(c, channels, u, v):
    now = before = 0.0
    lagged = c.lag_product * 0
    for k in range(channels):
        now += (v[k] * u[k].conjugate()).real
        before += (v[k + channels] * u[k + channels].conjugate()).real
        lagged += v[k] * u[k + channels].conjugate()
    rate = 1 / min(c.learned, LEVEL_MEMORY)
    if now + before > SPIKE * c.power > 0:
        rate *= SPIKE * c.power / (now + before)
    c.power += rate * (now - c.power)
    c.lag_product += rate * (lagged - c.lag_product)


@part
def _error_levels(c, target, error):
    t, squared = c.learned, _square(error * 1.0)
    c.targets[t % 4] = _square(target * 1.0)
    c.errors[t % 16] = squared
    least_target, lo, hi = np.inf, np.inf, 0.0
    for k in range(4):
        least_target = min(least_target, c.targets[k])
        lo = min(lo, c.errors[(t - k) % 16])
    for k in range(16):
        hi = max(hi, c.errors[k])
    c.peak = max(c.peak, 4 * least_target)
    if t == 3:
        one, two = c.errors[1], c.errors[2]
        c.noise = c.peak = max(min(one, two), min(max(one, two), squared))
    elif t > 3:
        if c.noise > 0:
            c.noise *= 1 + NOISE_RATE * (squared / (squared + c.noise) - 0.344)
        c.noise = min(max(c.noise, lo), hi)
    return hi


@part
def _colour(c, residual):
    both = _square(residual) + _square(c.last_residual)
    if both > 0:
        c.colour += (residual * c.last_residual.conjugate() * (2 / both) - c.colour) * (
            1 / COLOUR_MEMORY
        )
    c.last_residual = residual
    if _square(c.colour) > COLOURED**2:
        c.careful_until = c.learned + CAREFUL_SPELL


@part
def _score(c, lengths, outputs, target, y, careful, hi):
    switch = (CAREFUL_SWITCH if careful else SWITCH) * (1e-6 + _square(y) / (_square(y) + c.noise))
    sharpness = 1 / (CAREFUL_WIDTH * hi if careful else WIDTH * c.noise)
    fresh = switch / (LEARNERS * lengths)
    total = 0.0
    for m in range(LEARNERS):
        trust = 0.0
        for i in range(SLOTS):
            fit = 1 / (1 + _square(target - outputs[m, i]) * sharpness)
            prior = (1 - switch) * c.belief[m, i] + (
                fresh if i < lengths and (m < EXACT or X_ON > 0) else 0.0
            )
            c.belief[m, i] = prior * (FLOOR + fit * fit)
            trust += c.belief[m, i]
        c.trust[m] = trust
        total += trust
    for m in range(LEARNERS):
        c.trust[m] *= 1 / total
        for i in range(SLOTS):
            c.belief[m, i] *= 1 / total


@part
def _variances(c, edges, energy):
    now = usual = 0.0
    for j in range(c.active[FAST]):
        now += c.profile[j] * energy[j]
        usual += c.profile[j] * min(max(c.learned - edges[j], 0), edges[j + 1] - edges[j])
    usual *= c.power
    fast = FAST_STEP * c.noise / max(now, 0.1 * usual) if now > 0 else 0.0
    for j in range(c.active[FAST]):
        c.variance[FAST, j] = fast * c.profile[j]
    now = usual = 0.0
    for j in range(c.active[MIDDLE]):
        now += c.profile[j] * energy[j]
        usual += c.profile[j] * min(max(c.learned - edges[j], 0), edges[j + 1] - edges[j])
    usual *= c.power
    least = MIDDLE_STEP * c.noise / max(now, usual) if now > 0 else 0.0
    for j in range(c.active[MIDDLE]):
        c.variance[MIDDLE, j] = max(c.variance[MIDDLE, j], least * c.profile[j])


@part
def _adapt(c, w, edges, channels, z, energy, outputs, target):
    for m in range(EXACT):
        doubt = _doubt(c, m, energy)
        error = target - outputs[m, c.active[m]]
        surprise = _square(error) / (OUTLIER * c.noise + (4 * doubt if m == FAST else 0))
        gain = 1 / ((doubt + c.noise) * (1 + surprise * surprise))
        for j in range(c.active[m]):
            first, stop = index(edges[j] * channels), index(edges[j + 1] * channels)
            step = z.dtype.type(c.variance[m, j] * gain * error)
            for k in range(first, stop):
                w[m, k] += step * z[k].conjugate()
            c.variance[m, j] *= 1 - SHRINK * c.variance[m, j] * energy[j] * gain / (stop - first)


@part
def _adapt_exact(c, w, covariance, direction, doubt, error):
    surprise = _square(error) / (OUTLIER * c.noise + 4 * doubt)
    gain = 1 / ((doubt + c.noise) * (1 + surprise * surprise))
    for i in range(len(direction)):
        step = gain * direction[i]
        w[i] += step * error
        for k in range(len(direction)):
            covariance[i, k] -= step * direction[k].conjugate()


@part
def _loosen(c, covariance, edges, decorrelator, amount):
    channels = len(decorrelator)
    for j in range(c.active[EXACT]):
        for k in range(edges[j] * channels, edges[j + 1] * channels):
            covariance[k, k] += (
                amount * c.variance[FAST, j] * decorrelator[k % channels, k % channels].real
            )
    if X_FORGET > 0 and c.learned % 16 == 0:
        for i in range(len(covariance)):
            for k in range(len(covariance)):
                covariance[i, k] *= 1 + 16 * X_FORGET


@part
def _copy_down(c, weights, edges, channels, careful):
    copied = False
    for m in range(MIDDLE, EXACT):
        slower = c.trust[SLOW] + (c.trust[MIDDLE] if m == MIDDLE else 0)
        if slower < (CAREFUL_COPY if careful else COPY) * c.trust[m - 1]:
            copied = copied or (m == MIDDLE and c.trust[EXACT] < COPY * c.trust[FAST])
            for k in range(edges[max(c.active[m], c.active[m - 1])] * channels):
                value = weights[OLD if careful else NOW, m - 1, k]
                for age in range(AGES):
                    weights[age, m, k] = value
            c.active[m] = c.active[m - 1]
            share = 0.999 if careful else 0.5
            for i in range(SLOTS):
                c.variance[m, i] = c.variance[m - 1, i]
                c.belief[m, i] += share * c.belief[m - 1, i]
                c.belief[m - 1, i] *= 1 - share
            c.trust[m] += share * c.trust[m - 1]
            c.trust[m - 1] *= 1 - share
    return copied


@part
def _best_length(c, m):
    best = 0
    for i in range(1, c.active[m] + 1):
        if c.belief[m, i] > c.belief[m, best]:
            best = i
    return best


@part
def _choose_length(c):
    lead = 0
    for m in range(1, LEARNERS):
        if c.trust[m] > c.trust[lead]:
            lead = m
    best = _best_length(c, lead)
    c.length = max(best, 1)
    return lead, best


@part
def _age(c, weights, edges, channels):
    for m in range(LEARNERS):
        for k in range(edges[c.active[m]] * channels):
            weights[OLD, m, k] = weights[RECENT, m, k]
            weights[RECENT, m, k] = weights[NOW, m, k]


@part
def _profile(c, w, edges, channels, energy, best):
    whole = 0.0
    for j in range(len(edges) - 1):
        total = 0.0
        if j < c.active[FAST]:
            first, stop = index(edges[j] * channels), index(edges[j + 1] * channels)
            if j >= best:
                kept = 1 - PRUNE * min(
                    1, 16 * c.variance[FAST, j] * energy[j] / (9 * c.noise * (stop - first))
                )
                for k in range(first, stop):
                    w[k] *= kept
            for k in range(first, stop):
                total += _square(w[k] * 1.0)
        c.profile[j] = total / (edges[j + 1] - edges[j])
        whole += total
    before = 0.0
    for j in range(len(edges) - 1):
        density = c.profile[j] / whole if whole > 0 else 0.0
        c.profile[j] = np.sqrt(density + before + 0.01 / edges[j + 1] ** 2)
        before = density


@part
def _resize(c, weights, edges, channels, lead, best):
    segments, cap = len(edges) - 1, edges[-1]
    for m in range(EXACT):
        wanted = 1 + max(2, best, _best_length(c, m) if c.trust[m] > 0.01 else 0)
        if m == FAST:
            searching = (c.learned - c.searched) % (32 * cap) < 2 * cap
            wanted = segments if searching else wanted + 1
        wanted = min(wanted, segments)
        active = c.active[m]
        if wanted > active:
            for j in range(active, wanted):
                c.variance[m, j] = c.variance[m, active - 1]
            c.active[m] = wanted
        elif wanted < active and c.learned % 256 == 0:
            c.active[m] -= 1
            c.variance[m, active - 1] = 0
            for k in range(edges[active - 1] * channels, edges[active] * channels):
                for age in range(AGES):
                    weights[age, m, k] = 0
    if c.trust[FAST] < 0.01:
        pull = PULL / (16 + edges[best])
        w = weights[NOW]
        for k in range(edges[c.active[FAST]] * channels):
            w[FAST, k] += pull * (w[lead, k] - w[FAST, k])
