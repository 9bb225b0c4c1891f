"""When the models are fitted afresh: often while that pays, seldom once it does not."""

import math
from dataclasses import replace

import numpy as np

from tapwise.core.signals import Array
from tapwise.kernel.algebra import aligned
from tapwise.kernel.auto import colour, ring, search
from tapwise.kernel.auto.judging import LEAST_TRUST, POWER_FLOOR
from tapwise.kernel.auto.kalman import replay
from tapwise.kernel.auto.regression import Fit, Samples, fit
from tapwise.kernel.auto.state import (
    FIRST_FIT,
    FRESH,
    HELD,
    LINE_POWER,
    LINEAR,
    LONG,
    MODELS,
    POWER,
    REVIEW_GAP,
    ROLES,
    SHORT,
    SPREAD,
    STEADY,
    STORED,
    WINDOW,
    Expert,
    State,
)

FIRST_SHORT, SHORT_WINDOW, SHORT_BUDGET = 128, 256, 48
GROWTH = 2
"""Until the ring is full, a kernel is sought whenever the samples grow by one part in this many."""
SHORT_GAP = 1024
"""The short model is fitted at every review while it leads, and otherwise this often."""
SHORT_SEARCH = 4
"""Later on, it tries another width only at one review in so many: so few samples judge poorly."""
LEAD = 1.05
"""It leads while its loss is below this many times that of the steady expert."""
LONG_GAP = 512
"""A long model that is out of date is fitted this often."""
SEARCH_GAPS = 2048, 8192
PROGRESS = 0.9
"""A search that brings the error down to this share makes the next come sooner, else later."""
OUTDATED = 0.8
"""The long model is out of date when a drifting expert has this share of its loss,"""
CALMED, ROUSED = 0.1, 4.0
"""or when its errors leave this range about those that it was fitted with."""
FORGET, LEAST_KEPT = 0.5, 384
"""The older half of the samples goes if that brings the newer half's error down to this share."""
TRIMMED, LOPSIDED = 0.15, 0.75
"""If this share of the samples holds that share of the error, a fit without them is tried."""
UNMASKED, MOST_TRIMS = 0.5, 4
"""They had spoiled the fit if that brings the usual miss down to this share."""
USELESS, REST = 1.0, 512
"""Neighbours with this many times the steady expert's loss rest for this many samples."""
LINE_RIDGE = 10.0
"""The linear model is the fallback, so its ridge is at least this many times the noise."""
TRACKED = 48
"""How many weights of a kernel model may drift."""
REPLAYED, UNSURE = 256, 10.0
"""A drifting expert starts from a fit with this many times its variance, this many samples back."""

_EXPERTS_OF = [[e for e, role in enumerate(ROLES) if role.model == model] for model in MODELS]
_DRIFTING = [e for e, role in enumerate(ROLES) if role.drift]


def review(state: State, budget: int) -> None:
    """Fit the models that are due, and set the time of the next review."""
    schedule, stored = state.schedule, int(state.counts[STORED])
    moved = ring.has_moved(state)
    outdated = stored >= SHORT_WINDOW and (moved or _is_outdated(state))
    searching = moved or stored - schedule.searched_at >= schedule.search_gap
    refitting = searching or (outdated and stored - schedule.long_at >= LONG_GAP)
    if refitting:
        _refit_long(state, budget, searching, outdated)
        stored = schedule.long_at = int(state.counts[STORED])

    losses = state.losses[FRESH]
    leads = losses[_EXPERTS_OF[SHORT]].min() < LEAD * losses[STEADY]
    # Fitting the long model changes the standardization, which the short one shares.
    if stored >= FIRST_SHORT and (refitting or leads or stored - schedule.short_at >= SHORT_GAP):
        if not schedule.short_at:
            state.losses[:, _EXPERTS_OF[SHORT]] = state.losses[:, [STEADY]]
        is_due = stored < SHORT_GAP or stored // REVIEW_GAP % SHORT_SEARCH == 0
        _refit_short(state, min(budget, SHORT_BUDGET), searching=leads and is_due)
        schedule.short_at = stored
    has_had_a_turn = stored > max(schedule.neighbours_at, REST)
    if has_had_a_turn and losses[len(ROLES) :].min() > USELESS * losses[STEADY]:
        schedule.neighbours_at = stored + REST
    colour.refit(state.colour)
    for expert in state.experts:
        expert.weights[HELD] = expert.weights[FRESH]
    schedule.review_at = min(stored + REVIEW_GAP, schedule.searched_at + schedule.search_gap)


def _is_outdated(state: State) -> bool:
    losses = state.losses[HELD]
    error = math.sqrt(max(state.levels[POWER].real, POWER_FLOOR)) * state.levels[SPREAD].real
    fitted = state.schedule.long_error
    return bool(
        losses[_DRIFTING].min() < OUTDATED * losses[STEADY]
        or not CALMED * fitted <= error <= ROUSED * fitted
    )


def _refit_long(state: State, budget: int, searching: bool, outdated: bool) -> None:
    samples, best = _fit_to_ring(state, budget)
    if _unmask(state, samples, best, budget):
        samples, best = _fit_to_ring(state, budget)
    while outdated and (half := len(samples.trust) // 2) >= LEAST_KEPT:
        recent = fit(ring.samples(state, ring.newest(state, half)), best.model.metric, budget)
        if not recent.error < FORGET * best.misses[-half:].mean():
            break
        ring.keep_newest(state, half)
        samples, best = _fit_to_ring(state, budget)
        searching, state.schedule.neighbours_at = True, 0

    schedule, first = state.schedule, best
    if searching:
        best = search.improve(best, samples, budget, state.searches[LONG])
        schedule.searched_at = int(state.counts[STORED])
    if schedule.searched_at < WINDOW:
        schedule.search_gap = max(FIRST_FIT, schedule.searched_at // GROWTH)
    else:
        settled = searching and not outdated and search.ratio(best, first) >= PROGRESS
        gap = 2 * schedule.search_gap if settled else schedule.search_gap // 2
        schedule.search_gap = min(max(gap, SEARCH_GAPS[0]), SEARCH_GAPS[1])
        # A shorter gap must not put the next search in the past.
        age = int(state.counts[STORED]) - schedule.searched_at
        schedule.search_gap = max(schedule.search_gap, age + REVIEW_GAP)
    schedule.long_error = float(math.sqrt(max(best.error, POWER_FLOOR)) * state.levels[SPREAD].real)

    _adopt(state, LONG, best, samples)
    # Unwhitened, its ridge holds down the weights of directions that the inputs hardly take.
    plain = replace(samples, whitener=np.eye(len(state.gain)))
    line = fit(plain, best.model.metric[:0], 0, least=LINE_RIDGE * best.error)
    _adopt(state, LINEAR, line, samples)
    state.levels[LINE_POWER] = min(line.error, 1.0)
    state.fitted = ring.joined(best.weights)
    ring.weigh_in_hindsight(state, best, samples)


def _unmask(state: State, samples: Samples, best: Fit, budget: int) -> bool:
    """Distrust outliers that hide by spoiling the whole fit, and return whether there were any.

    These are the concentration steps of Rousseeuw and Van Driessen's least trimmed squares.
    """
    if len(samples.trust) < ring.ENOUGH_TO_COMPARE:
        return False
    first = best
    for _ in range(MOST_TRIMS):
        misses = best.misses / samples.trust
        bound = max(np.quantile(misses, 1 - TRIMMED), ring.ROUNDING)
        if best is first and not _is_lopsided(best, misses > bound):
            break
        trimmed = replace(samples, trust=(bound / misses.clip(bound)) ** 2 + LEAST_TRUST)
        trial = fit(trimmed, best.model.metric, budget)
        if not ring.usual_among(trial.misses / trimmed.trust) < UNMASKED * ring.usual_among(misses):
            break
        samples, best = trimmed, trial
    if best is not first:
        ring.weigh_in_hindsight(state, best, samples)
    return best is not first


def _is_lopsided(best: Fit, wide: Array) -> bool:
    """Whether the `wide` misses hold most of the error. Runs do not count: they are a change."""
    scattered = wide.copy()
    scattered[2:] &= ~(wide[1:-1] & wide[:-2])
    return bool(best.misses[scattered].sum() > LOPSIDED * best.misses.sum())


def _fit_to_ring(state: State, budget: int) -> tuple[Samples, Fit]:
    ring.standardize(state)
    slots = ring.newest(state)
    samples = ring.samples(state, slots)
    # Half the centres are drawn evenly, and half where the last fit missed.
    misses = np.abs(state.residuals[slots]) * samples.trust
    samples.need += misses / max(misses.mean(), ring.ROUNDING)
    metric = search.starting_metric(state.models[LONG].metric, state.gain > 0)
    return samples, fit(samples, metric, budget)


def _refit_short(state: State, budget: int, searching: bool) -> None:
    samples = ring.samples(state, ring.newest(state, SHORT_WINDOW))
    best = fit(samples, search.starting_metric(state.models[SHORT].metric, state.gain > 0), budget)
    if searching:
        best = search.try_width(best, samples, budget, state.searches[SHORT], search.STEPS)
    _adopt(state, SHORT, best, samples)


def _adopt(state: State, model: int, best: Fit, samples: Samples) -> None:
    """Put a fit in place, and start its experts from it."""
    state.models[model] = best.model
    features = best.raw[:, -REPLAYED:].T @ best.model.transform.T
    targets, trust = ring.joined(samples.targets[:, -REPLAYED:]), samples.trust[-REPLAYED:]
    weights = np.array([ring.joined(best.weights)] * 2)
    for place in _EXPERTS_OF[model]:
        role = ROLES[place]
        if not role.drift:
            drift = np.zeros_like(best.strengths)
        elif model == LINEAR:  # alike in all directions of the data, as with RLS's forgetting
            drift = np.full_like(best.strengths, role.drift * len(samples.trust))
        else:
            drift = role.drift * best.strengths[:TRACKED]
        drift[0] += role.wander * best.strengths[0]  # the strongest feature is nearly constant
        expert = Expert(weights.copy(), aligned(np.eye(len(drift))), np.zeros(len(drift)), drift)
        if role.drift:
            expert.covariance *= UNSURE
            replay(expert, features, targets, trust * trust)
        state.experts[place] = expert
