"""When the models are fitted afresh, and the search for their kernels."""

import math

import numpy as np

from tapwise.core.signals import Array
from tapwise.kernel.auto import stream
from tapwise.kernel.auto.regression import Fit, Samples, fit, slopes
from tapwise.kernel.auto.state import (
    FIRST_FIT,
    LINEAR,
    LONG,
    MEAN,
    POWER,
    ROLES,
    SHORT,
    SPREAD,
    STORED,
    WINDOW,
    Expert,
    State,
)

SHORT_WINDOW, SHORT_BUDGET = 256, 48
LONG_GAP, SHORT_GAP = 512, 128
TRACKED = 64
REPLAYED = 128
FIRST_REACH, LEAST_REACH, MOST_REACH = 0.5, 1 / 24, 8.0
NEED = 0.0
FULL = True
GROWTH = 4


def review(state: State, budget: int) -> None:
    """Fit the models that are due, and set the time of the next review."""
    stored = int(state.counts[STORED])
    step = max(FIRST_FIT, stored // GROWTH)
    long = state.schedules[LONG]
    if stored >= long.fitted_at + long.gap:
        _standardize(state)
        samples = _samples(state)
        best = _search(state, LONG, samples, budget)
        _adopt(state, LONG, best, samples)
        _adopt(state, LINEAR, fit(samples, samples.inputs.T[:0], 0), samples)
        _distrust_outliers(state, best)
        long.gap = min(step, LONG_GAP)
    samples = _samples(state, SHORT_WINDOW)
    _adopt(state, SHORT, _search(state, SHORT, samples, min(budget, SHORT_BUDGET)), samples)
    state.review_at = stored + min(step, SHORT_GAP)


def _slots(state: State, count: int = WINDOW) -> Array:
    stored = state.counts[STORED]
    return np.arange(max(stored - count, 0), stored) % WINDOW


def _moments(values: Array, weights: Array) -> tuple[Array, Array]:
    """The weighted mean and deviation down axis 0; the deviation of a constant is exactly 0."""
    mean = weights @ values
    gaps = np.abs(values - mean)
    peak = gaps.max(axis=0)
    deviation = peak * np.sqrt(weights @ (gaps / np.where(peak > 0, peak, 1)) ** 2)
    return mean, np.where(deviation > 1e-13 * np.abs(mean) + 1e-300, deviation, 0)


def _standardize(state: State) -> None:
    count = min(state.counts[STORED], WINDOW)
    weights = state.trust[:count] / state.trust[:count].sum()
    state.origin, deviations = _moments(state.rows[:count], weights)
    state.gain = 1 / np.where(deviations > 0, deviations, np.inf)
    state.levels[MEAN], spread = _moments(state.targets[:count], weights)
    if spread > 0:
        if state.levels[POWER]:
            state.levels[POWER] *= min(state.levels[SPREAD].real / spread, stream.FAR) ** 2
        state.levels[SPREAD] = spread


def _samples(state: State, count: int = WINDOW) -> Samples:
    slots = _slots(state, count)
    inputs = ((state.rows[slots] - state.origin) * state.gain).T.copy()
    targets = (state.targets[slots] - state.levels[MEAN]) / state.levels[SPREAD].real
    parts = np.array([targets.real, targets.imag] if targets.imag.any() else [targets.real])
    inputs, parts = (np.clip(values, -stream.FAR, stream.FAR) for values in (inputs, parts))
    trust = state.trust[slots]
    varying = np.eye(len(inputs))[state.gain > 0]
    values, vectors = np.linalg.eigh(
        varying @ (inputs * trust) @ inputs.T @ varying.T / trust.sum()
    )
    whitener = (vectors / np.sqrt((np.maximum(values, 0) + 1e-4) * len(values))).T @ varying
    return Samples(inputs, parts, trust, whitener)


def _search(state: State, index: int, samples: Samples, budget: int) -> Fit:
    schedule = state.schedules[index]
    varying = state.gain > 0
    metric = state.models[index].metric
    if not np.array_equal(metric.any(axis=0), varying):
        metric = np.eye(len(varying))[varying] * FIRST_REACH / math.sqrt(max(varying.sum(), 1))
    best = fit(samples, metric, budget)
    if not varying.any():
        return best
    need = None
    if NEED and index == LONG:
        need = best.misses**NEED
        need += need.mean() + 1e-300
    challengers = [metric * math.sqrt(2 if schedule.fits % 2 else 0.5)]
    if index == LONG:
        bend = slopes(best)[np.ix_(varying, varying)]
        old = metric[:, varying].T @ metric[:, varying]
        if bend.any():
            challengers.append(
                _toward(np.diag(np.diag(old)), np.diag(np.diag(bend)))
                @ np.eye(len(varying))[varying]
            )
            if FULL:
                challengers.append(_toward(old, bend) @ np.eye(len(varying))[varying])
            for c in challengers[1:]:
                c *= np.sqrt(
                    (metric @ samples.inputs).var(axis=1).sum()
                    / (c @ samples.inputs).var(axis=1).sum()
                )
    for challenger in challengers:
        if LEAST_REACH < np.sqrt((challenger @ samples.inputs).var(axis=1).sum()) < MOST_REACH:
            rival = fit(samples, challenger, budget, need)
            if rival.error < 0.999 * best.error:
                best = rival
    return best


def _power(matrix: Array, exponent: float, floor: float = 1e-12) -> Array:
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(values, floor * values[-1]) ** exponent) @ vectors.T


def _toward(old: Array, bend: Array) -> Array:
    root, inverse = _power(old, 0.5), _power(old, -0.5)
    return _power(root @ _power(inverse @ bend @ inverse, 0.5) @ root, 0.5, 1e-3)


def _adopt(state: State, index: int, best: Fit, samples: Samples) -> None:
    """Put a fit in place, and start its experts from it."""
    state.models[index] = best.model
    schedule = state.schedules[index]
    schedule.fitted_at, schedule.fits = int(state.counts[STORED]), schedule.fits + 1
    recent = samples.last(REPLAYED)
    features = best.raw[:, -REPLAYED:].T @ best.model.transform.T
    for place, role in enumerate(ROLES):
        if role.model == index:
            drift = (
                role.drift * best.strengths[: TRACKED if role.drift and index != LINEAR else None]
            )
            expert = Expert(_joined(best.weights), np.eye(len(drift)), np.zeros(len(drift)), drift)
            if role.drift:
                if index == LINEAR:
                    drift[:] = role.drift * len(samples)
                stream.replay(expert, features, _joined(recent.targets), recent.trust)
            state.experts[place] = expert


def _joined(parts: Array) -> Array:
    return np.array([1, 1j])[: len(parts)] @ parts


def _distrust_outliers(state: State, best: Fit) -> None:
    """Lower the weight of samples that stand out in hindsight."""
    scores = best.misses * best.slack
    usual = np.quantile(scores, 0.75)
    if len(scores) >= 24 and usual > 1e-12:
        state.trust[_slots(state)] *= 100 * usual / np.maximum(scores, 100 * usual)
        state.levels[POWER] = min(state.levels[POWER].real, 9 * usual)
