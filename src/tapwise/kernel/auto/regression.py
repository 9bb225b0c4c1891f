"""Ridge regression on linear and Gaussian features, with the ridge chosen by leaving one out."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from tapwise.core.compiling import compiled
from tapwise.core.signals import Array
from tapwise.kernel.algebra import padded
from tapwise.kernel.auto.state import Model
from tapwise.kernel.gaussian import gaussians, squared_distances

RIDGES = np.logspace(-11, 2, 14)
NEARBY = np.logspace(-1.5, 1.5, 7)
LEAST_YOUNG_RIDGE = 1e-7
"""With few samples a feature, leaving one out cannot judge a smaller ridge."""
RUN, LEAST_RUNS = 16, 12
SMOOTH = 0.3
"""Inputs are smooth if their steps have less than this share of their variance."""
TIE = 1.001
FAINTEST_INPUT = 1e-4
"""Directions of the inputs with less variance than this are not raised to full size."""
CANDIDATES = 512
"""How many of the samples are considered as centres."""
SPANNED = 1e-10
"""A candidate whose Gaussian is explained to within this by the centres so far is not taken."""
_GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass(slots=True)
class Samples:
    """Standardized samples as columns, oldest first."""

    inputs: Array
    targets: Array
    """One row, or two for the real and imaginary parts."""
    trust: Array
    need: Array
    """The odds of each sample becoming a centre."""
    covariance: Array
    whitener: Array
    """Maps inputs to linear features of like size."""
    is_smooth: bool

    @classmethod
    def of(cls, inputs: Array, targets: Array, trust: Array, varying: Array) -> Self:
        """Samples with even odds, of which only the `varying` inputs count."""
        shares = trust / trust.sum()
        centred = inputs - (inputs @ shares)[:, np.newaxis]
        covariance = (centred * shares) @ centred.T
        chosen = np.eye(len(inputs))[varying]
        values, vectors = np.linalg.eigh(chosen @ covariance @ chosen.T)
        values = (np.maximum(values, 0) + FAINTEST_INPUT) * len(values)
        whitener = (vectors / np.sqrt(values)).T @ chosen
        is_smooth = bool(np.sum(np.diff(inputs) ** 2 @ shares[1:]) < SMOOTH * covariance.trace())
        return cls(inputs, targets, trust, np.ones(len(trust)), covariance, whitener, is_smooth)


@dataclass(slots=True)
class Fit:
    """A model whose features are scaled so that `weights` have the covariance ``noise · I``."""

    model: Model
    weights: Array
    strengths: Array
    """The eigenvalue of each feature, with the ridge; the largest comes first."""
    raw: Array
    """``[1, z, κ]`` of each sample."""
    misses: Array
    """The squared error at each sample when it is left out, times its trust."""
    slack: Array
    """One minus the leverage of each sample."""
    error: float
    trials: Array
    """Squared errors to compare kernels by, with no credit for copying adjacent samples."""
    ridge: float


def fit(
    samples: Samples, metric: Array, budget: int, near: float | None = None, least: float = 0.0
) -> Fit:
    """Fit with at most `budget` centres. The ridge is sought from `least` up, `near` a guess."""
    width, count = samples.inputs.shape
    points = metric @ samples.inputs
    centres, factor = _choose_centres(points, budget, samples.need)
    raw = np.empty((1 + width + len(factor), count))
    raw[0], raw[1 : 1 + width] = 1.0, samples.inputs
    _gaussian_rows(points, centres, raw[1 + width :])

    # Each feature gets a prior of unit variance, so that one ridge serves for all.
    linear = 1 + len(samples.whitener)
    prior = np.zeros((linear + len(factor), len(raw)))
    prior[0, 0] = 1.0
    prior[1:linear, 1 : 1 + width] = samples.whitener
    prior[linear:, 1 + width :] = _inverse_of_lower(factor)
    root = np.sqrt(samples.trust)
    features, targets = prior @ raw, samples.targets * root
    features *= root

    values, vectors = np.linalg.eigh(features @ features.T)
    values, vectors = np.maximum(values[::-1], 0), np.ascontiguousarray(vectors.T[::-1])
    rotated = vectors @ features
    projections = targets @ rotated.T
    squares = np.square(rotated, out=features)

    def leave_one_out(ridges: Array) -> tuple[Array, Array]:
        inverses = 1 / (values + ridges[:, np.newaxis])
        slack = np.maximum(1 - inverses @ squares, 1e-9)
        misses = (inverses * projections[:, np.newaxis]) @ rotated
        misses -= targets[:, np.newaxis]
        misses /= slack
        return np.einsum("prn,prn->rn", misses, misses), slack

    # A survey by decades, unless a kindred fit has shown where to look; then a closer look.
    least = max(least, RIDGES[0] if count > 2 * len(values) else LEAST_YOUNG_RIDGE)
    if near is None:
        survey = RIDGES.clip(least)
        near = survey[_best_ridge(leave_one_out(survey)[0].sum(axis=1))]
    ridges = (near * NEARBY).clip(least, RIDGES[-1])
    misses, slack = leave_one_out(ridges)
    errors = misses.mean(axis=1)
    best = _best_ridge(errors)

    # Features that are always 0 fill the last cache line, which speeds the Kalman steps.
    size, ridge = len(values), float(ridges[best])
    strengths, weights = np.zeros(padded(size)), np.zeros((len(targets), padded(size)))
    model = Model(metric, centres, np.zeros((padded(size), len(raw))))
    strengths[:size] = values + ridge
    scale = 1 / np.sqrt(strengths[:size])
    weights[:, :size] = projections * scale
    model.transform[:size] = (scale[:, np.newaxis] * vectors) @ prior
    trials = misses[best]
    if samples.is_smooth and budget and count >= RUN * LEAST_RUNS:
        rotated *= scale[:, np.newaxis]
        trials = _leave_runs_out(rotated, targets - weights[:, :size] @ rotated)
    error = errors[best]
    return Fit(model, weights, strengths, raw, misses[best], slack[best], error, trials, ridge)


def _leave_runs_out(features: Array, residuals: Array) -> Array:
    """The squared errors when runs of samples are left out together."""
    whole = features.shape[1] // RUN * RUN
    runs = features[:, -whole:].reshape(len(features), -1, RUN).transpose(1, 0, 2)
    slack = (1 + 1e-9) * np.eye(RUN) - runs.transpose(0, 2, 1) @ runs
    misses = np.linalg.solve(slack, residuals[:, -whole:].T.reshape(len(runs), RUN, -1))
    return np.square(misses).sum(axis=2).ravel()


def _best_ridge(errors: Array) -> int:
    """The largest of the ridges that tie for the least error, so that rounding does not decide."""
    return int(np.flatnonzero(errors <= TIE * errors.min())[-1])


def slopes(fitted: Fit) -> Array:
    """The covariance of the fitted function's gradient: how it bends along each input."""
    metric, centres = fitted.model.metric, fitted.model.centres
    width = metric.shape[1]
    raw = fitted.raw[:, :: math.ceil(fitted.raw.shape[1] / 1024)]
    points, kernels = metric @ raw[1 : 1 + width], np.ascontiguousarray(raw[1 + width :])
    total = np.zeros((len(metric), len(metric)))
    for heights in fitted.weights @ fitted.model.transform[:, 1 + width :]:
        gradients = (centres * heights) @ kernels - points * (heights @ kernels)
        gradients -= gradients.mean(axis=1, keepdims=True)
        total += gradients @ gradients.T
    return metric.T @ total @ metric


def _choose_centres(points: Array, budget: int, odds: Array) -> tuple[Array, Array]:
    """Centres among the points, and (in a lower triangle) their Gram matrix's Cholesky factor."""
    count = points.shape[1]
    if budget == 0:
        return points[:, :0].copy(), np.empty((0, 0))
    if count > CANDIDATES:
        steps = np.cumsum(odds)
        drawn = np.searchsorted(steps, (np.arange(CANDIDATES) + _GOLDEN) * steps[-1] / CANDIDATES)
        drawn, odds = np.unique(drawn, return_counts=True)
        points = points.take(drawn, axis=1)
    columns, pivots = np.empty((budget, points.shape[1])), np.empty(budget, np.int64)
    size = _pivoted_cholesky(points, odds.astype(float), columns, pivots)
    return points.take(pivots[:size], axis=1), columns[:size, pivots[:size]].T.copy()


@compiled
def _pivoted_cholesky(points: Array, odds: Array, columns: Array, pivots: Array) -> int:
    """Pick points with odds in proportion to what the earlier ones leave unexplained.

    This is randomly pivoted Cholesky (Chen, Epperly, Tropp and Webber, arXiv:2207.06503), with
    a golden-ratio sequence in place of random numbers.
    """
    count = points.shape[1]
    unexplained, centre = np.ones(count), np.empty(len(points))
    for j in range(len(pivots)):
        total = 0.0
        for i in range(count):
            total += unexplained[i] * odds[i]
        if total <= 0:
            return j
        remaining, pivot = ((j + 1) * _GOLDEN) % 1 * total, 0
        for i in range(count):
            if unexplained[i] > 0:
                pivot = i
                remaining -= unexplained[i] * odds[i]
                if remaining <= 0:
                    break
        pivots[j], column = pivot, columns[j]
        for k in range(len(points)):
            centre[k] = points[k, pivot]
        squared_distances(points, count, centre, column)
        gaussians(column, count, 0.5, column)
        for earlier in range(j):
            share = columns[earlier, pivot]
            for i in range(count):
                column[i] -= share * columns[earlier, i]
        scale = 1 / math.sqrt(unexplained[pivot])
        for i in range(count):
            column[i] *= scale
            left = unexplained[i] - column[i] * column[i]
            unexplained[i] = left if left > SPANNED else 0.0
        unexplained[pivot] = 0.0
    return len(pivots)


@compiled
def _inverse_of_lower(factor: Array) -> Array:
    """By substitution, in a third of the time of a general inverse."""
    inverse = np.zeros(factor.shape)
    for i in range(len(factor)):
        inverse[i, i] = 1.0
        for k in range(i):
            entry, earlier, row = factor[i, k], inverse[k], inverse[i]
            for j in range(k + 1):
                row[j] -= entry * earlier[j]
        for j in range(i + 1):
            inverse[i, j] /= factor[i, i]
    return inverse


@compiled
def _gaussian_rows(points: Array, centres: Array, rows: Array) -> None:
    centre = np.empty(len(centres))
    for j in range(len(rows)):
        for k in range(len(centres)):
            centre[k] = centres[k, j]
        squared_distances(points, points.shape[1], centre, rows[j])
        gaussians(rows[j], points.shape[1], 0.5, rows[j])
