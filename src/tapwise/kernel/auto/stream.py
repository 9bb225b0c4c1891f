"""The work of each sample: features, a blend of the experts' outputs, and their Kalman steps."""

import math
from typing import Any

import numpy as np

from tapwise.core.compiling import compiled_in_place, part
from tapwise.core.signals import Array
from tapwise.kernel.algebra import dot, padded, squared
from tapwise.kernel.auto import colour
from tapwise.kernel.auto.judging import (
    JUDGED_ENOUGH,
    LOSS_RATES,
    OUTLIER,
    POWER_FLOOR,
    blended,
    gap_factor,
    judge,
    note_staleness,
    score,
)
from tapwise.kernel.auto.kalman import advance, as_arrays, correct, doubt_about, estimate, multiply
from tapwise.kernel.auto.neighbours import (
    NEIGHBOURS,
    PAIRS,
    find_nearest,
    interpolate,
    local_kernels,
    put_recent_last,
    usual_miss,
)
from tapwise.kernel.auto.state import (
    FIRST_FIT,
    FRESH,
    HELD,
    IN_GAP,
    JUDGED,
    LINE_POWER,
    LINEAR,
    LOCAL_NOISES,
    LONG,
    MEAN,
    MODELS,
    POWER,
    ROLES,
    SHORT,
    SPREAD,
    STEADY,
    STORED,
    WINDOW,
    State,
)
from tapwise.kernel.gaussian import gaussians, squared_distances

LOCAL_OUTLIER = 80.0
"""An outlier must also be this many times the squared miss that is usual among its neighbours."""
CROWD = 2 * NEIGHBOURS
REIN, YOUTH = 2.0, 48
"""Young outputs stay within so many deviations, a limit that lifts over so many samples."""
FAMILIAR = 1.0
"""Past this leverage a guess is tempered. It counts half if its variance is the line's error,"""
BEARABLE, BEARABLE_IN_LINE = 0.003, 0.03
"""or this share of the targets' variance if that is more; the second is for the line itself."""
RARE = 0.15
"""At this leverage a regressor is rare, and neighbours are asked even while they rest."""
FAR = 1e50
"""Standardized values stop here, so that their squares stay finite."""

_MODEL_OF = tuple(role.model for role in ROLES) + (LONG,) * len(LOCAL_NOISES)
_WANDERS = tuple(role.wander > 0 for role in ROLES)
_FIRST_OF = tuple(_MODEL_OF.index(model) for model in MODELS)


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
        tuple([as_arrays(expert) for expert in state.experts]),
        colour.as_arrays(state.colour),
        _scratch(padded(max(m.transform.shape[1] for m in state.models)), state.losses.shape),
        line,
        stride,
        d,
        output,
        std,
        start,
        state.schedule.review_at,
        state.schedule.neighbours_at,
        cautious,
    )


def local_tolerances(state: State, slots: Array) -> Array:
    """The squared miss that the neighbours of each of these stored samples would excuse."""
    held = min(int(state.counts[STORED]), WINDOW)
    if held < CROWD:
        return np.zeros(len(slots))
    ring, regressors = _ring(state), np.ascontiguousarray(state.rows[:, slots].T)
    scratch = np.empty(WINDOW), np.empty(NEIGHBOURS + 1, np.int64)
    return np.array([_local_tolerance(ring, held, u, state.gain, *scratch) for u in regressors])


def _scratch(size: int, guesses: tuple[int, ...]) -> tuple[Array, ...]:
    vectors = np.empty(size), np.empty(size), np.empty(size), np.empty((len(MODELS), size))
    local = np.empty(WINDOW), np.empty(NEIGHBOURS, np.int64), np.empty(PAIRS)
    work = np.empty((NEIGHBOURS + 3, NEIGHBOURS))
    outputs = np.empty(guesses, complex), np.empty(guesses[1], complex), np.empty(2, complex)
    return *vectors, *outputs, *local, work, np.zeros(size)


def _ring(state: State) -> tuple[Array, ...]:
    return state.rows, state.targets, state.trust, state.residuals


@compiled_in_place
def _run(
    ring: Any,
    summary: Any,
    models: Any,
    experts: Any,
    recent: Any,
    scratch: Any,
    line: Array,
    stride: int,
    d: Array,
    output: Array,
    std: Array,
    start: int,
    review_at: int,
    neighbours_at: int,
    cautious: bool,
) -> int:
    rows, _, trusts, residuals = ring
    origin, gain, counts, levels, losses, fitted = summary
    width, spread = len(origin), levels[SPREAD].real
    raw, point, direction, features, guesses, own_guesses, blends = scratch[:7]
    distances, nearest, gram, work, zeros = scratch[7:]

    for i in range(start, len(output)):
        u = line[(len(output) - 1 - i) * stride :]
        raw[0] = 1.0
        for k in range(width):
            raw[1 + k] = _bounded((u[k] - origin[k]) * gain[k])
        for m in range(len(models)):
            _features(models[m], raw, point, features[m])
        for e in range(len(experts)):
            for age in range(2):
                guesses[age, e] = estimate(experts[e][0][age], features[_MODEL_OF[e]])

        as_fitted, held = estimate(fitted, features[LONG]), min(counts[STORED], WINDOW)
        leverage = dot(features[LONG], features[LONG], len(fitted))
        is_awake = counts[STORED] >= neighbours_at or leverage > RARE
        if held >= NEIGHBOURS and is_awake and not cautious:
            find_nearest(rows, held, u, gain, distances, nearest)
            # A held guess does without recent samples, which may be near only by smoothness.
            older = put_recent_last(nearest, counts[STORED])
            local_kernels(rows, gain, distances, nearest, gram)
            for e, noise in enumerate(LOCAL_NOISES, len(experts)):
                mends = interpolate(residuals, trusts, nearest, older, gram, noise, work)
                guesses[FRESH, e], guesses[HELD, e] = as_fitted + mends[0], as_fitted + mends[1]
        else:
            for e in range(len(experts), losses.shape[1]):
                guesses[FRESH, e], guesses[HELD, e] = guesses[FRESH, STEADY], guesses[HELD, STEADY]

        for e in range(len(experts)):
            own_guesses[e] = guesses[FRESH, e]
        belief = _temper(guesses, experts, features, direction, zeros, levels)
        for age in range(2):
            blends[age] = blended(guesses[age], losses[age])
        # Experts that lead only by chasing the latest targets are no help once these stop.
        guess = blends[HELD if cautious else FRESH]
        if counts[IN_GAP] and not cautious:
            guess = blended(guesses[FRESH], losses[HELD])
        guess = plain = _reined(guess, raw[1 : 1 + width], counts[JUDGED])
        if not (counts[IN_GAP] or cautious):
            guess += colour.expected(recent) * (1 / spread)
        output[i] = levels[MEAN] + spread * guess
        if len(d) == 0:
            continue

        staleness = 1.0 if cautious else gap_factor(counts[IN_GAP], levels)
        counts[IN_GAP] = counts[IN_GAP] + 1 if d[i] != d[i] else 0
        learns = d[i] == d[i] and not _repeats(ring, counts[STORED], u, d[i])
        if not learns:
            colour.interrupt(recent)
        if learns:
            doubt = advance(experts[STEADY], features[LONG], direction)
        elif len(std):
            doubt = doubt_about(experts[STEADY], features[LONG], direction, zeros)
        else:
            continue
        doubt_now = doubt * staleness
        variance = doubt_now * max(levels[POWER].real, POWER_FLOOR)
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
            if squared(target) >= FAR * FAR:
                kept = levels[MEAN] + spread * target
            miss, tolerance = squared(target - guess), OUTLIER * variance
            if miss > tolerance and held >= CROWD:
                tolerance = max(
                    tolerance, _local_tolerance(ring, held, u, gain, distances, nearest)
                )
            trust = judge(miss, variance, tolerance, doubt_now, counts, levels)
            # What carries a miss over to the next sample takes no excuse from the neighbours.
            wary = trust * min(trust, OUTLIER * variance / max(miss, variance))
            if counts[JUDGED] > YOUTH:
                error = guess - plain + wary * (target - guess)
                deviation = math.sqrt(max(variance, squared(error) / OUTLIER))
                colour.note(recent, spread * error, spread * deviation)
                note_staleness(squared(target - blends[HELD]), variance / staleness, trust, levels)
            for age in range(2):
                score(losses[age], guesses[age], blends[age], target, variance, LOSS_RATES[age])
            for e in range(len(experts)):
                if e != STEADY:
                    doubt = advance(experts[e], features[_MODEL_OF[e]], direction)
                # A quick expert is quick to err.
                weight = trust if e == STEADY else wary if _WANDERS[e] else trust * trust
                correct(experts[e], direction, doubt, target - own_guesses[e], weight)
            residuals[counts[STORED] % WINDOW] = belief * (target - as_fitted)
        _store(ring, counts[STORED], u, kept, trust)
        counts[STORED] += 1
        if counts[STORED] >= review_at:
            return i + 1
    return len(output)


@compiled_in_place
def _local_tolerance(
    ring: Any, held: int, u: Array, gain: Array, distances: Array, nearest: Array
) -> float:
    """A wide miss among other wide misses is a hard part of the map, and no outlier.

    `nearest` has one more place if the regressor is itself among the `held` samples.
    """
    find_nearest(ring[0], held, u, gain, distances, nearest)
    return LOCAL_OUTLIER * usual_miss(ring[3], ring[2], nearest[len(nearest) - NEIGHBOURS :])


@part
def _features(model: Any, raw: Array, point: Array, features: Array) -> None:
    """Fill the end of `raw`, which starts ``[1, z]``, with Gaussians, and transform it."""
    metric, centres, transform = model
    kernels, size = raw[1 + metric.shape[1] :], centres.shape[1]
    multiply(metric, raw[1:], point)
    squared_distances(centres, size, point, kernels)
    gaussians(kernels, size, 0.5, kernels)
    multiply(transform, raw, features)


@part
def _temper(
    guesses: Array, experts: Any, features: Array, work: Array, zeros: Array, levels: Array
) -> float:
    """Far from its data, draw a kernel model's guesses to the linear one, and that to the mean.

    Return how far the long model as it was fitted, on which neighbours build, can be believed.
    """
    noise, belief = min(levels[POWER].real, 1.0), 1.0
    for model in (LINEAR, SHORT, LONG):
        expert, own = experts[_FIRST_OF[model]], features[model]
        leverage = dot(own, own, len(expert[2]))  # the doubt as it was at the last fit
        if leverage <= FAMILIAR:
            continue
        line = guesses[FRESH, _FIRST_OF[LINEAR]]
        fallback, bearable = line, max(levels[LINE_POWER].real, BEARABLE)
        if model == LINEAR:
            fallback, bearable = 0j, BEARABLE_IN_LINE
        unit = noise / (bearable * max(squared(line), 1.0))
        kept = 1 / (1 + (unit * (doubt_about(expert, own, work, zeros) - 1)) ** 2)
        if model == LONG:
            belief = 1 / (1 + (unit * leverage) ** 2)
        for e in range(guesses.shape[1]):
            share = kept if e < len(experts) else belief
            for age in range(2 if _MODEL_OF[e] == model else 0):
                guesses[age, e] = fallback + share * (guesses[age, e] - fallback)
    return belief


@part
def _reined(guess: complex, z: Array, judged: int) -> complex:
    """Keep the guess of a young model near the targets seen: it may extrapolate wildly."""
    if judged >= 4 * YOUTH:
        return guess
    farthest = REIN
    for entry in z:
        farthest = max(farthest, abs(entry))
    size, limit = math.sqrt(squared(guess)), farthest * (1 + (judged / YOUTH) ** 2)
    return guess * (limit / size) if size > limit else guess


@part
def _average(target: complex, counts: Array, levels: Array) -> None:
    """Before the first fit the output is the mean target. A constant start is not kept."""
    if counts[STORED] == 0 or (counts[STORED] == 1 and target == levels[MEAN]):
        counts[STORED], levels[MEAN] = 0, target
    else:
        levels[MEAN] += (target - levels[MEAN]) * (1 / (counts[STORED] + 1))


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
