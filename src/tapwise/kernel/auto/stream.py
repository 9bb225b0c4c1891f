"""The work of each sample: features, a blend of the experts' outputs, and their Kalman steps."""

import math
from typing import Any

import numpy as np

from tapwise.core.compiling import compiled, part
from tapwise.core.signals import Array
from tapwise.kernel.auto.state import (
    FIRST_FIT,
    JUDGED,
    MEAN,
    POWER,
    ROLES,
    SPREAD,
    STORED,
    STREAK,
    WINDOW,
    Expert,
    State,
)
from tapwise.kernel.gaussian import gaussians, squared_distances

JUDGED_ENOUGH = 10
"""How many errors must be seen before their power is believed."""
POWER_FLOOR = 1e-20
POWER_RATE = 0.02
OUTLIER = 25.0
"""A squared error of more than this many variances marks an outlier."""
POWER_CLIP = 9.0
LOSS_RATE = 0.01
LOSS_CLIP = 100.0
SHARPNESS = 10.0
"""An expert's share of the output goes as ``exp(−SHARPNESS · loss)``."""
FAR = 1e50
"""Standardized values stop here, so that their squares stay finite."""

_MODEL_OF = tuple(role.model for role in ROLES)


def run(
    state: State, line: Array, stride: int, d: Array, output: Array, std: Array, start: int
) -> int:
    """Filter from sample `start` until a review is due or the block ends, and return where.

    An empty `d` leaves `state` alone and `std` unwritten.
    """
    return _run(
        (state.rows, state.targets, state.trust),
        (state.origin, state.gain, state.counts, state.levels, state.losses),
        tuple([(m.metric, m.centres, m.transform) for m in state.models]),
        tuple([_arrays(expert) for expert in state.experts]),
        line,
        stride,
        d,
        output,
        std,
        start,
        state.review_at,
    )


def replay(expert: Expert, features: Array, targets: Array, trust: Array) -> None:
    """Take an expert through past samples, with `features` as rows and standardized `targets`."""
    _replay(_arrays(expert), features, targets, trust)


def _arrays(expert: Expert) -> tuple[Array, ...]:
    return expert.weights, expert.covariance, expert.pending, expert.drift


@compiled
def _run(
    ring: Any,
    summary: Any,
    models: Any,
    experts: Any,
    line: Array,
    stride: int,
    d: Array,
    output: Array,
    std: Array,
    start: int,
    review_at: int,
) -> int:
    origin, gain, counts, levels, losses = summary
    width, spread = len(origin), levels[SPREAD].real
    most = max(models[0][2].shape[1], models[1][2].shape[1])
    raw, point, direction = np.empty(most), np.empty(width), np.empty(most)
    features = np.empty((len(models), most))
    guesses = np.empty(len(experts), np.complex128)

    for i in range(start, len(output)):
        u = line[(len(output) - 1 - i) * stride :]
        raw[0] = 1.0
        for k in range(width):
            raw[1 + k] = min(max((u[k] - origin[k]) * gain[k], -FAR), FAR)
        for m in range(len(models)):
            _features(models[m], raw, point, features[m])
        for e in range(len(experts)):
            guesses[e] = _guess(experts[e][0], features[_MODEL_OF[e]])
        guess = _blend(guesses, losses)
        output[i] = levels[MEAN] + spread * guess
        if len(d) == 0:
            continue

        learns = d[i] == d[i] and not _repeats(ring, counts[STORED], u, d[i])
        if learns:
            doubt = _direction(experts[0], features[0], direction)
        elif len(std):
            doubt = _doubt(experts[0], features[0], direction)
        else:
            continue
        variance = doubt * max(levels[POWER].real, POWER_FLOOR)
        if len(std):
            std[i] = spread * math.sqrt(variance) if counts[JUDGED] >= JUDGED_ENOUGH else np.inf
        if not learns:
            continue

        trust = 1.0
        if counts[STORED] < FIRST_FIT:
            if counts[STORED] == 1 and d[i] == levels[MEAN]:  # constant targets teach nothing
                counts[STORED] = 0
            levels[MEAN] += (d[i] - levels[MEAN]) * (1 / (counts[STORED] + 1))
            if counts[STORED] == 0:
                levels[MEAN] = d[i]
        else:
            target = (d[i] - levels[MEAN]) * (1 / spread)
            target = complex(min(max(target.real, -FAR), FAR), min(max(target.imag, -FAR), FAR))
            trust = _judge(target, guess, guesses, variance, doubt, counts, levels, losses)
            for e in range(len(experts)):
                if e:
                    doubt = _direction(experts[e], features[_MODEL_OF[e]], direction)
                _correct(experts[e], direction, doubt, target - guesses[e], trust)
        _store(ring, counts[STORED], u, d[i], trust)
        counts[STORED] += 1
        if counts[STORED] == review_at:
            return i + 1
    return len(output)


@compiled
def _replay(expert: Any, features: Array, targets: Array, trust: Array) -> None:
    direction = np.empty(features.shape[1])
    for i in range(len(targets)):
        doubt = _direction(expert, features[i], direction)
        _correct(expert, direction, doubt, targets[i] - _guess(expert[0], features[i]), trust[i])


@part
def _features(model: Any, raw: Array, point: Array, features: Array) -> None:
    """Fill the end of `raw`, which starts ``[1, z]``, with Gaussians, and transform it."""
    metric, centres, transform = model
    kernels, size = raw[1 + metric.shape[1] :], centres.shape[1]
    _multiply(metric, raw[1:], point)
    squared_distances(centres, size, point, kernels)
    gaussians(kernels, size, 0.5, kernels)
    _multiply(transform, raw, features)


@part
def _multiply(matrix: Array, vector: Array, product: Array) -> None:
    for row in range(len(matrix)):
        total = 0.0
        for k in range(matrix.shape[1]):
            total += matrix[row, k] * vector[k]
        product[row] = total


@part
def _guess(weights: Array, features: Array) -> complex:
    real = imag = 0.0
    for k in range(len(weights)):
        real += weights[k].real * features[k]
        imag += weights[k].imag * features[k]
    return complex(real, imag)


@part
def _blend(guesses: Array, losses: Array) -> complex:
    least = np.inf
    for loss in losses:
        least = min(least, loss)
    total, shares = 0j, 0.0
    for e in range(len(losses)):
        share = math.exp(-SHARPNESS * (losses[e] - least))
        total += share * guesses[e]
        shares += share
    return total * (1 / shares)


@part
def _judge(
    target: complex,
    guess: complex,
    guesses: Array,
    variance: float,
    doubt: float,
    counts: Array,
    levels: Array,
    losses: Array,
) -> float:
    """Update the error power and the experts' losses, and return the weight of the sample."""
    squared = clipped = _power(target - guess)
    power, trust = levels[POWER].real, 1.0
    counts[JUDGED] += 1
    if counts[JUDGED] > JUDGED_ENOUGH:
        # A far-off regressor excuses a large error, but not one far larger than the targets.
        trust = min(1.0, OUTLIER * variance / squared)
        trust *= min(1.0, OUTLIER * max(1.0, power) / squared)
        # Outliers in a row are a change, which the power is let to follow ever faster.
        clipped = min(squared, POWER_CLIP * variance * 2.0 ** max(counts[STREAK] - 2, 0))
        counts[STREAK] = counts[STREAK] + 1 if clipped < squared else 0
    levels[POWER] = power + max(1 / counts[JUDGED], POWER_RATE) * (clipped / doubt - power)
    unit = max(variance, squared / OUTLIER)
    for e in range(len(losses)):
        losses[e] += LOSS_RATE * (min(_power(target - guesses[e]) / unit, LOSS_CLIP) - losses[e])
    return trust


@part
def _direction(expert: Any, features: Array, direction: Array) -> float:
    """Bring the covariance P up to date, set ``direction = Pφ``, and return ``1 + φᵀPφ``.

    Both happen in one pass over P, which is most of the cost of a sample.
    """
    _, covariance, pending, drift = expert
    doubt = 0.0
    for row in range(len(drift)):
        covariance[row, row] += drift[row]
    for row in range(len(drift)):
        total, entry = 0.0, pending[row]
        for k in range(len(drift)):
            value = covariance[row, k] - entry * pending[k]
            covariance[row, k] = value
            total += value * features[k]
        direction[row] = total
        doubt += total * features[row]
    return 1 + max(doubt, 0.0)


@part
def _doubt(expert: Any, features: Array, direction: Array) -> float:
    """``1 + φᵀPφ`` for an expert with no drift, which is left as it is."""
    _, covariance, pending, _ = expert
    _multiply(covariance, features, direction)
    doubt = overlap = 0.0
    for k in range(len(pending)):
        doubt += direction[k] * features[k]
        overlap += pending[k] * features[k]
    return 1 + max(doubt - overlap * overlap, 0.0)


@part
def _correct(expert: Any, direction: Array, doubt: float, error: complex, trust: float) -> None:
    weights, _, pending, _ = expert
    precision = trust / (1 + trust * (doubt - 1))
    real, imag, root = precision * error.real, precision * error.imag, math.sqrt(precision)
    for k in range(len(pending)):
        weights[k] += complex(real * direction[k], imag * direction[k])
        pending[k] = root * direction[k]


@part
def _repeats(ring: Any, stored: int, u: Array, target: complex) -> bool:
    """Whether a sample equals the last one stored, as in silence, which must not fill the ring."""
    rows, targets, _ = ring
    last = (stored + WINDOW - 1) % WINDOW
    same = stored > 0 and targets[last] == target
    for k in range(rows.shape[1] if same else 0):
        same &= rows[last, k] == u[k]
    return same


@part
def _store(ring: Any, stored: int, u: Array, target: complex, weight: float) -> None:
    rows, targets, trust = ring
    slot = stored % WINDOW
    for k in range(rows.shape[1]):
        rows[slot, k] = u[k]
    targets[slot], trust[slot] = target, weight


@part
def _power(value: complex) -> float:
    return value.real * value.real + value.imag * value.imag
