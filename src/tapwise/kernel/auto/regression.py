"""Ridge regression on linear and Gaussian features, with the ridge chosen by leaving one out."""

import math
from dataclasses import dataclass

import numpy as np

from tapwise.core.compiling import compiled
from tapwise.core.signals import Array
from tapwise.kernel.auto.state import Model
from tapwise.kernel.gaussian import gaussians, squared_distances

RIDGES = np.logspace(-11, 2, 24)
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
    whitener: Array
    """Maps inputs to linear features of like size."""

    def __len__(self) -> int:
        return len(self.trust)

    def last(self, count: int) -> "Samples":
        """The newest `count` samples."""
        return Samples(
            self.inputs[:, -count:], self.targets[:, -count:], self.trust[-count:], self.whitener
        )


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


def fit(samples: Samples, metric: Array, budget: int, need: Array | None = None) -> Fit:
    """Fit with at most `budget` centres, drawn more densely where `need` is high."""
    width, count = samples.inputs.shape
    points = metric @ samples.inputs
    centres, factor = _choose_centres(points, budget, need)
    raw = np.empty((1 + width + len(factor), count))
    raw[0], raw[1 : 1 + width] = 1.0, samples.inputs
    _gaussian_rows(points, centres, raw[1 + width :])

    # Each feature gets a prior of unit variance, so that one ridge serves for all.
    linear = 1 + len(samples.whitener)
    prior = np.zeros((linear + len(factor), len(raw)))
    prior[0, 0] = 1.0
    prior[1:linear, 1 : 1 + width] = samples.whitener
    prior[linear:, 1 + width :] = np.linalg.inv(factor)
    root = np.sqrt(samples.trust)
    features, targets = prior @ raw, samples.targets * root
    features *= root

    values, vectors = np.linalg.eigh(features @ features.T)
    values, vectors = np.maximum(values[::-1], 0), np.ascontiguousarray(vectors.T[::-1])
    rotated = vectors @ features
    projections = targets @ rotated.T
    inverses = 1 / (values + RIDGES[:, np.newaxis])
    misses = sum(
        ((inverses * projection) @ rotated - target) ** 2
        for projection, target in zip(projections, targets, strict=True)
    )
    slack = np.maximum(1 - inverses @ np.square(rotated, out=rotated), 1e-9)
    misses /= slack * slack
    errors = misses.mean(axis=1)
    best = int(np.argmin(errors))

    scale = np.sqrt(inverses[best])
    model = Model(metric, centres, (scale[:, np.newaxis] * vectors) @ prior)
    strengths = values + RIDGES[best]
    return Fit(model, projections * scale, strengths, raw, misses[best], slack[best], errors[best])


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


def _choose_centres(points: Array, budget: int, need: Array | None) -> tuple[Array, Array]:
    """Centres among the points, and the Cholesky factor of their Gram matrix."""
    count = points.shape[1]
    if budget == 0:
        return points[:, :0].copy(), np.empty((0, 0))
    odds = np.ones(count) if need is None else need
    if count > CANDIDATES:
        steps = np.cumsum(odds)
        drawn = np.searchsorted(steps, (np.arange(CANDIDATES) + _GOLDEN) * steps[-1] / CANDIDATES)
        drawn, odds = np.unique(drawn, return_counts=True)
        points = points.take(drawn, axis=1)
    columns, pivots = np.empty((budget, points.shape[1])), np.empty(budget, np.int64)
    size = _pivoted_cholesky(points, odds.astype(float), columns, pivots)
    return points.take(pivots[:size], axis=1), np.tril(columns[:size, pivots[:size]].T)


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
def _gaussian_rows(points: Array, centres: Array, rows: Array) -> None:
    centre = np.empty(len(centres))
    for j in range(len(rows)):
        for k in range(len(centres)):
            centre[k] = centres[k, j]
        squared_distances(points, points.shape[1], centre, rows[j])
        gaussians(rows[j], points.shape[1], 0.5, rows[j])
