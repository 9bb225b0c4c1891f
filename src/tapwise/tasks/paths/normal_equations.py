"""Weighted least squares on the lags of a signal, block by block, and scores on held-back blocks.

A block's matrix is ``Σ_n trust[n] · conj(v[n]) v[n]ᵀ`` for ``v = (1, regressor, target)``, where
the regressor runs through the channels of one lag after another. Sums of these matrices give the
fit to any set of blocks, and the error of any weights on any block, without touching a sample.
"""

import numpy as np
from scipy.linalg import solve_triangular

from tapwise.core.compiling import compiled, part
from tapwise.core.signals import Array
from tapwise.tasks.lags import TINY, lagged, power

# Pieces this long stay in the processor's cache while every lag passes over them.
_PIECE = 1024
# The least ridge, relative to the diagonal: above the rounding of a sum of 64-bit products.
_ROUNDING = 1e-13


def block_matrices(rows: Array, lags: range, target: Array, trust: Array, edges: Array) -> Array:
    """The matrix of each block of samples between neighbouring `edges`.

    Only the first lag's products are summed over the samples. One lag on, the same products
    recur with `trust` shifted by a sample, so the sum differs only by terms at the samples where
    `trust` steps. The cost is therefore linear in the number of lags while steps are rare.
    """
    channels, count = len(rows), len(target)
    size = channels * len(lags) + 2
    # v[n][i] is signals[sources[i], starts[i] + n].
    signals = np.ones((channels + 2, count + len(lags) - 1), np.result_type(rows, target, 1.0))
    signals[1:-1], signals[-1, :count] = lagged(rows, lags, 0, count), target
    ages, sources = np.divmod(np.arange(-1, size - 1), channels)
    starts, sources = len(lags) - 1 - ages, sources + 1
    starts[0] = starts[-1] = sources[0] = 0
    sources[-1] = channels + 1
    matrices = np.zeros((len(edges) - 1, size, size), signals.dtype)
    _sum_blocks(signals, sources, starts, np.ascontiguousarray(trust, float), edges, matrices)
    return matrices


@compiled
def _sum_blocks(
    signals: Array, sources: Array, starts: Array, trust: Array, edges: Array, matrices: Array
) -> None:
    channels, last = len(signals) - 2, len(sources) - 1
    # A row for the constant, each channel's first lag and the target, made up to threes.
    probes = np.zeros(((channels + 4) // 3 * 3, _PIECE), signals.dtype)
    for block in range(len(matrices)):
        matrix = matrices[block]
        sums = np.zeros((len(probes), last + 1), signals.dtype)
        for start in range(edges[block], edges[block + 1], _PIECE):
            weights = trust[start : min(start + _PIECE, edges[block + 1])]
            for probe in range(channels + 2):
                i = probe if probe <= channels else last
                values = signals[sources[i], starts[i] + start :]
                for n in range(len(weights)):
                    probes[probe, n] = weights[n] * values[n].conjugate()
            for i in range(last + 1):
                values = signals[sources[i], starts[i] + start :]
                _add_products(probes, values, len(weights), sums, i)

        _add_steps(signals, sources, starts, trust, edges[block], edges[block + 1], matrix)
        for probe in range(channels + 2):
            i = probe if probe <= channels else last
            for j in range(last + 1):
                matrix[j, i] = sums[probe, j].conjugate()
                matrix[i, j] = sums[probe, j]
        for i in range(channels + 1, last):
            row, above = matrix[i, channels + 1 : last], matrix[i - channels, 1:]
            for j in range(len(row)):
                row[j] += above[j]


@part
def _add_products(probes: Array, values: Array, count: int, sums: Array, column: int) -> None:
    """Add the product of each probe with `values`. Three at a time share its loads."""
    for probe in range(0, len(probes), 3):
        first = second = third = sums.dtype.type(0)
        for n in range(count):
            first += probes[probe, n] * values[n]
            second += probes[probe + 1, n] * values[n]
            third += probes[probe + 2, n] * values[n]
        sums[probe, column] += first
        sums[probe + 1, column] += second
        sums[probe + 2, column] += third


@part
def _add_steps(
    signals: Array,
    sources: Array,
    starts: Array,
    trust: Array,
    start: int,
    stop: int,
    matrix: Array,
) -> None:
    """Add to the later lags what the steps in `trust` make them differ by from one lag earlier."""
    channels = len(signals) - 2
    size, count = len(sources) - 2 - channels, 0
    before = np.empty((_PIECE // 4, size), signals.dtype)
    stepped = np.empty((_PIECE // 4, size), signals.dtype)
    for n in range(start, stop + 1 if size else start):
        step = (trust[n] if n < stop else 0.0) - (trust[n - 1] if n > start else 0.0)
        if step:
            for i in range(size):
                before[count, i] = signals[sources[i + 1], starts[i + 1] + n - 1]
                stepped[count, i] = step * before[count, i].conjugate()
            count += 1
        if count == len(before) or (count and n == stop):
            products = np.dot(stepped[:count].T, before[:count])
            for i in range(size):
                row = matrix[channels + 1 + i, channels + 1 :]
                for j in range(size):
                    row[j] += products[i, j]
            count = 0


def factor(matrix: Array, ridge: float) -> Array:
    """The lower Cholesky factor, with `ridge` on the regressors."""
    return _factor(np.ascontiguousarray(matrix), float(ridge))


def solve(matrices: Array, ridge: float, sizes: Array | None = None) -> Array:
    """Least-squares coefficients ``(constant, weights, −1)``, whose product with v is the error.

    With `sizes`, there is a column for each: the fit that uses only so many leading regressors.
    One factor serves them all, because a leading block of it is the factor of a leading block.
    """
    *batch, size, _ = matrices.shape
    counts = np.array([size - 2]) if sizes is None else sizes
    stack = np.ascontiguousarray(matrices).reshape(-1, size, size)
    coefficients = np.zeros((len(stack), len(counts), size), stack.dtype)
    _solve_each(stack, float(ridge), counts, coefficients)
    if sizes is None:
        return coefficients.reshape(*batch, size)
    return coefficients.reshape(*batch, len(counts), size).mT


@compiled
def _solve_each(matrices: Array, ridge: float, counts: Array, coefficients: Array) -> None:
    for index in range(len(matrices)):
        lower = _factor(matrices[index], ridge)
        for column in range(len(counts)):
            fit = coefficients[index, column]
            for i in range(counts[column] + 1):
                fit[i] = lower[-1, i].conjugate()
            for i in range(counts[column], -1, -1):
                value = fit[i] = fit[i] * (1 / lower[i, i].real)
                for j in range(i):
                    fit[j] -= lower[i, j].conjugate() * value
            fit[-1] = -1


@compiled
def _factor(matrix: Array, ridge: float) -> Array:
    last, mean = len(matrix) - 1, 0.0
    for i in range(1, last):
        mean += abs(matrix[i, i]) / (last - 1)
    loaded, rounding = matrix.copy(), _ROUNDING
    while True:
        for i in range(last + 1):
            size = abs(matrix[i, i])
            loading = size if i == last else ridge if i else 0.0
            loaded[i, i] = size + loading + rounding * (size + mean + TINY / _ROUNDING)
        try:
            return np.linalg.cholesky(loaded)
        except Exception:  # the only kind that compiled code can catch
            rounding *= 100


def decorrelated(vectors: Array, matrix: Array, ridge: float) -> Array:
    """Rows that are sums of ``conj(v)``, in the coordinates in which `matrix` is the identity."""
    return solve_triangular(factor(matrix, ridge), vectors.T, lower=True, check_finite=False).T


def variances(matrix: Array, ridge: float) -> Array:
    """The variance of each weight, for errors of unit power."""
    return power(decorrelated(np.eye(len(matrix))[1:-1], matrix, ridge)[:, :-1]).sum(axis=1)


def losses(matrices: Array, coefficients: Array) -> Array:
    """The weighted squared error of each column of coefficients, in each block."""
    return np.vecdot(coefficients.mT, coefficients.mT @ matrices.mT).real


def restricted(matrices: Array, regressors: slice) -> Array:
    """The matrices for a slice of the regressors."""
    inner = matrices[..., 1:-1, 1:-1][..., regressors, regressors]
    size = inner.shape[-1] + 2
    result = np.empty((*matrices.shape[:-2], size, size), matrices.dtype)
    result[..., 1:-1, 1:-1] = inner
    old, new = slice(None, None, matrices.shape[-1] - 1), slice(None, None, size - 1)
    result[..., new, new] = matrices[..., old, old]
    result[..., new, 1:-1] = matrices[..., old, 1:-1][..., regressors]
    result[..., 1:-1, new] = matrices[..., 1:-1, old][..., regressors, :]
    return result


def significance(gains: Array) -> Array:
    """How many standard errors the mean over blocks (axis 0) lies above zero."""
    count = len(gains)
    mean = gains.sum(axis=0) / count
    spread = np.sqrt(((gains - mean) ** 2).sum(axis=0) / (count * max(count - 1, 1)))
    return mean / np.maximum(spread, 1e-9 * abs(mean) + TINY)
