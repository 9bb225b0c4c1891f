"""The work of each sample: features, a blend of the experts' outputs, and their Kalman steps."""

import math
from typing import Any

import numpy as np

from tapwise.core.compiling import compiled, part
from tapwise.core.signals import Array
from tapwise.kernel.auto.neighbours import (
    NEIGHBOURS,
    find_nearest,
    interpolate,
    local_kernels,
    power,
    usual_miss,
)
from tapwise.kernel.auto.state import (
    FIRST_FIT,
    FRESH,
    HELD,
    IN_GAP,
    JUDGED,
    LOCAL_NOISES,
    LONG,
    MEAN,
    POWER,
    REVIEW_GAP,
    ROLES,
    SPREAD,
    STEADY,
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
LOCAL_OUTLIER = 50.0
"""But not unless it is also this many times the miss that is usual among its neighbours."""
CROWD = 2 * NEIGHBOURS
POWER_CLIP = 9.0
LOSS_RATES = (0.01, 0.005)
"""For fresh guesses, and for held ones, whose errors come in runs."""
LOSS_UNIT, LOSS_CLIP = 6.0, 15.0
"""Bounds on what one sample adds to the loss of the blend, and to that of any guess."""
SHARPNESS = 40.0
"""An expert's share of the output goes as ``exp(−SHARPNESS · loss)``."""
FAVOUR = 4.0
"""The steady expert has this many times the share of another with the same loss."""
REIN, YOUTH = 2.0, 32
"""The first outputs stay within so many deviations, a limit that lifts after so many samples."""
LEAST_TRUST = 1e-120
FAR = 1e50
"""Standardized values stop here, so that their squares stay finite."""

_MODEL_OF = tuple(role.model for role in ROLES)


def run(
    state: State,
    line: Array,
    stride: int,
    d: Array,
    output: Array,
    std: Array,
    start: int,
    cautious: bool,
) -> int:
    """Filter from sample `start` until a review is due or the block ends, and return where.

    An empty `d` leaves `state` alone and `std` unwritten.
    """
    return _run(
        _ring(state),
        (state.origin, state.gain, state.counts, state.levels, state.losses, state.fitted),
        tuple([(m.metric, m.centres, m.transform) for m in state.models]),
        tuple([_arrays(expert) for expert in state.experts]),
        line,
        stride,
        d,
        output,
        std,
        start,
        state.schedule.review_at,
        cautious,
    )


def replay(expert: Expert, features: Array, targets: Array, trust: Array) -> None:
    """Take an expert through past samples, with `features` as rows and standardized `targets`."""
    _replay(_arrays(expert), features, targets, trust)


def local_tolerances(state: State, slots: Array) -> Array:
    """The squared miss that the neighbours of each of these stored samples would excuse."""
    held = min(int(state.counts[STORED]), WINDOW)
    if held < CROWD:
        return np.zeros(len(slots))
    ring, regressors = _ring(state), np.ascontiguousarray(state.rows[:, slots].T)
    return np.array([_local_tolerance(ring, held, u, state.gain, 1) for u in regressors])


def _ring(state: State) -> tuple[Array, ...]:
    return state.rows, state.targets, state.trust, state.residuals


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
    cautious: bool,
) -> int:
    rows, _, trusts, residuals = ring
    origin, gain, counts, levels, losses, fitted = summary
    width, spread = len(origin), levels[SPREAD].real
    most = 0
    for model in models:
        most = max(most, model[2].shape[1])
    raw, point, direction = np.empty(most), np.empty(width), np.empty(most)
    features = np.empty((len(models), most))
    guesses, blends = np.empty(losses.shape, np.complex128), np.empty(2, np.complex128)
    distances, nearest = np.empty(WINDOW), np.empty(NEIGHBOURS, np.int64)
    doubts = np.empty(NEIGHBOURS)
    gram, work = np.empty((NEIGHBOURS + 1) * NEIGHBOURS), np.empty((NEIGHBOURS + 3, NEIGHBOURS))

    for i in range(start, len(output)):
        u = line[(len(output) - 1 - i) * stride :]
        raw[0] = 1.0
        for k in range(width):
            raw[1 + k] = _bounded((u[k] - origin[k]) * gain[k])
        for m in range(len(models)):
            _features(models[m], raw, point, features[m])
        for e in range(len(experts)):
            for age in range(2):
                guesses[age, e] = _guess(experts[e][0][age], features[_MODEL_OF[e]])

        as_fitted, held = _guess(fitted, features[LONG]), min(counts[STORED], WINDOW)
        for e in range(len(experts), losses.shape[1]):
            guesses[FRESH, e] = guesses[HELD, e] = guesses[HELD, STEADY]
        if held >= NEIGHBOURS and not cautious:
            find_nearest(rows, held, u, gain, distances, nearest)
            local_kernels(rows, gain, distances, nearest, gram)
            for age in range(2):
                differs = _doubt_neighbours(trusts, nearest, counts[STORED], age, doubts)
                for e, noise in enumerate(LOCAL_NOISES):
                    guesses[age, len(experts) + e] = (
                        as_fitted + interpolate(residuals, nearest, gram, noise, doubts, work)
                        if differs
                        else guesses[FRESH, len(experts) + e]
                    )

        for age in range(2):
            blends[age] = _blend(guesses[age], losses[age])
        # Experts that lead only by chasing the latest targets are no help once these stop.
        guess = blends[HELD if cautious else FRESH]
        if counts[IN_GAP] and not cautious:
            guess = _blend(guesses[FRESH], losses[HELD])
        guess = _reined(guess, raw[1 : 1 + width], counts[JUDGED])
        output[i] = levels[MEAN] + spread * guess
        if len(d) == 0:
            continue

        counts[IN_GAP] = d[i] != d[i]
        learns = d[i] == d[i] and not _repeats(ring, counts[STORED], u, d[i])
        if learns:
            doubt = _direction(experts[STEADY], features[LONG], direction)
        elif len(std):
            doubt = _doubt(experts[STEADY], features[LONG], direction)
        else:
            continue
        variance = doubt * max(levels[POWER].real, POWER_FLOOR)
        if len(std):
            std[i] = spread * math.sqrt(variance) if counts[JUDGED] >= JUDGED_ENOUGH else np.inf
        if not learns:
            continue

        trust, kept = 1.0, d[i]
        if counts[STORED] < FIRST_FIT:
            _average(d[i], counts, levels)
        else:
            gap = d[i] - levels[MEAN]
            target = complex(_bounded(gap.real / spread), _bounded(gap.imag / spread))
            if power(target) >= FAR * FAR:
                kept = levels[MEAN] + spread * target
            squared, tolerance = power(target - guess), OUTLIER * variance
            if squared > tolerance and held >= CROWD:
                tolerance = max(tolerance, _local_tolerance(ring, held, u, gain, np.int64(0)))
            trust = _judge(squared, variance, tolerance, doubt, counts, levels)
            for age in range(2):
                _score(losses[age], guesses[age], blends[age], target, variance, LOSS_RATES[age])
            for e in range(len(experts)):
                if e != STEADY:
                    doubt = _direction(experts[e], features[_MODEL_OF[e]], direction)
                _correct(experts[e], direction, doubt, target - guesses[FRESH, e], trust)
            residuals[counts[STORED] % WINDOW] = target - as_fitted
        _store(ring, counts[STORED], u, kept, trust)
        counts[STORED] += 1
        if counts[STORED] >= review_at:
            return i + 1
    return len(output)


@compiled
def _local_tolerance(ring: Any, held: int, u: Array, gain: Array, own: int) -> float:
    """A wide miss among other wide misses is a hard part of the map, and no outlier.

    `own` is 1 if the regressor is itself among the `held` samples, and otherwise 0.
    """
    distances, nearest = np.empty(WINDOW), np.empty(NEIGHBOURS + own, np.int64)
    find_nearest(ring[0], held, u, gain, distances, nearest)
    return LOCAL_OUTLIER * usual_miss(ring[3], nearest[own:])


@compiled
def _replay(expert: Any, features: Array, targets: Array, trust: Array) -> None:
    direction = np.empty(features.shape[1])
    for i in range(len(targets)):
        doubt = _direction(expert, features[i], direction)
        _correct(
            expert, direction, doubt, targets[i] - _guess(expert[0][FRESH], features[i]), trust[i]
        )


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
def _doubt_neighbours(trusts: Array, nearest: Array, stored: int, age: int, doubts: Array) -> bool:
    """Set the extra noise of each neighbour, and return whether that changed any.

    A held guess does without recent samples, which are near only because signals are smooth.
    """
    differs = age == FRESH
    for a, slot in enumerate(nearest):
        is_recent = age == HELD and (stored - 1 - slot) % WINDOW < REVIEW_GAP
        doubts[a] = 1 / (LEAST_TRUST if is_recent else trusts[slot]) - 1
        differs |= is_recent
    return differs


@part
def _blend(guesses: Array, losses: Array) -> complex:
    least = np.inf
    for loss in losses:
        least = min(least, loss)
    total, shares = 0j, 0.0
    for e in range(len(losses)):
        share = math.exp(-SHARPNESS * (losses[e] - least))
        share *= FAVOUR if e == STEADY else 1.0
        total += share * guesses[e]
        shares += share
    return total * (1 / shares)


@part
def _reined(guess: complex, z: Array, judged: int) -> complex:
    """Keep the guess of a young model near the targets seen: it may extrapolate wildly."""
    farthest = 1.0
    for entry in z:
        farthest = max(farthest, abs(entry) / REIN)
    size, limit = math.sqrt(power(guess)), farthest * (REIN + (judged / YOUTH) ** 2)
    return guess * (limit / size) if size > limit else guess


@part
def _average(target: complex, counts: Array, levels: Array) -> None:
    """Before the first fit the output is the mean target. A constant start is not kept."""
    if counts[STORED] == 0 or (counts[STORED] == 1 and target == levels[MEAN]):
        counts[STORED], levels[MEAN] = 0, target
    else:
        levels[MEAN] += (target - levels[MEAN]) * (1 / (counts[STORED] + 1))


@part
def _judge(
    squared: float, variance: float, tolerance: float, doubt: float, counts: Array, levels: Array
) -> float:
    """Take a `squared` error into the errors' power, and return the trust in its sample."""
    level, clipped, trust = levels[POWER].real, squared, 1.0
    counts[JUDGED] += 1
    if counts[JUDGED] > JUDGED_ENOUGH:
        # A far-off regressor excuses a large error, but not one far larger than the targets.
        trust = min(1.0, tolerance / squared) * min(1.0, OUTLIER * max(1.0, level) / squared)
        # Outliers in a row are a change, which the power may follow ever faster.
        clipped = min(squared, POWER_CLIP * variance * 2.0 ** max(counts[STREAK] - 2, 0))
        counts[STREAK] = counts[STREAK] + 1 if clipped < squared else 0
    levels[POWER] = level + max(1 / counts[JUDGED], POWER_RATE) * (clipped / doubt - level)
    return trust + LEAST_TRUST


@part
def _score(
    losses: Array, guesses: Array, blend: complex, target: complex, variance: float, rate: float
) -> None:
    """Score each guess by its midpoint with the blend, which rewards errors that cancel."""
    unit = max(variance, power(target - blend) / LOSS_UNIT)
    for e in range(len(losses)):
        loss = min(power(target - 0.5 * (guesses[e] + blend)) / unit, LOSS_CLIP)
        losses[e] += rate * (loss - losses[e])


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
        weights[FRESH, k] += complex(real * direction[k], imag * direction[k])
        pending[k] = root * direction[k]


@part
def _repeats(ring: Any, stored: int, u: Array, target: complex) -> bool:
    """Whether a sample equals the last one stored, as in silence, which must not fill the ring."""
    rows, targets, _, _ = ring
    last = (stored + WINDOW - 1) % WINDOW
    same = stored > 0 and targets[last] == target
    for k in range(len(rows) if same else 0):
        same &= rows[k, last] == u[k]
    return same


@part
def _store(ring: Any, stored: int, u: Array, target: complex, weight: float) -> None:
    rows, targets, trust, _ = ring
    slot = stored % WINDOW
    for k in range(len(rows)):
        rows[k, slot] = u[k]
    targets[slot], trust[slot] = target, weight


@part
def _bounded(value: float) -> float:
    return min(max(value, -FAR), FAR)
