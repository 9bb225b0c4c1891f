"""Weighted least squares on the lags of a signal, block by block, and scores on held-back blocks.

A block's matrix is ``Σ_n trust[n] · conj(v[n]) v[n]ᵀ`` for ``v = (1, regressor, target)``, where
the regressor runs through the channels of one lag after another. Sums of these matrices give the
fit to any set of blocks, and the error of any weights on any block, without touching a sample.
"""

from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import as_strided
from scipy.linalg import get_lapack_funcs

from tapwise.core.signals import Array
from tapwise.tasks.lags import TINY, lagged

# Pieces this long stay in the processor's cache while every lag passes over them.
_PIECE = 4096
# The least ridge, relative to the diagonal: above the rounding of a sum of 64-bit products.
_ROUNDING = 1e-13


def block_matrices(rows: Array, lags: range, target: Array, trust: Array, edges: Array) -> Array:
    """The matrix of each block of samples between neighbouring `edges`.

    Only the first lag's products are summed over the samples. One lag on, the same products
    recur with `trust` shifted by a sample, so the sum differs only by terms at the samples where
    `trust` steps. The cost is therefore linear in the number of lags while steps are rare.
    """
    channels, taps = len(rows), len(lags)
    size = channels * taps
    kind = np.result_type(rows, target)
    matrices = np.zeros((len(edges) - 1, size + 2, size + 2), kind)
    inner = matrices[:, 1:-1, 1:-1]
    for matrix, (first, last) in zip(matrices, pairwise(edges.tolist()), strict=True):
        for start in range(first, last, _PIECE):
            stop = min(start + _PIECE, last)
            past = lagged(rows, lags, start, stop)
            _add_piece(matrix, past, target[start:stop], trust[start:stop])

    inner[:, channels:, :channels] = inner[:, :channels, channels:].conj().swapaxes(1, 2)
    for row in range(channels, size, channels):
        inner[:, row : row + channels, channels:] += inner[:, row - channels : row, :-channels]
    for border in (0, -1):
        matrices[:, 1:-1, border] = matrices[:, border, 1:-1].conj()
    return matrices


def _add_piece(matrix: Array, past: Array, target: Array, trust: Array) -> None:
    """Add a piece's products with the first lag, the constant and the target, and its steps."""
    channels, count = len(past), len(target)
    taps = past.shape[1] - count + 1
    across, along = past.strides
    # shifted[k, c, n] is channel c at the k-th lag of sample n.
    shifted = as_strided(past[:, taps - 1 :], (taps, channels, count), (-along, across, along))

    probes = np.empty((channels + 2, count), matrix.dtype)
    probes[0], probes[1:-1], probes[-1] = 1, shifted[0], target
    trusted = probes.conj() * trust
    products = (shifted @ trusted.T).reshape(taps * channels, -1).T
    matrix[: channels + 1, 1:-1] += products[:-1]
    matrix[-1, 1:-1] += products[-1]
    corners = matrix[:: len(matrix) - 1, :: len(matrix) - 1]
    corners += trusted[:: channels + 1] @ probes[:: channels + 1].T

    if taps > 1:
        steps = np.zeros(count + 1)
        steps[:-1] = trust
        steps[1:] -= trust
        places = steps.nonzero()[0]
        shape, strides = (count + 1, taps - 1, channels), (along, -along, across)
        before = as_strided(past[:, taps - 2 :], shape, strides)[places]
        before = before.reshape(len(places), (taps - 1) * channels)
        matrix[channels + 1 : -1, channels + 1 : -1] += (before.conj().T * steps[places]) @ before


def factor(matrix: Array, ridge: float) -> Array:
    """The upper Cholesky factor, with `ridge` on the regressors. Below its diagonal is rubbish."""
    (cholesky,) = get_lapack_funcs(("potrf",), (matrix,))
    diagonal = abs(matrix.diagonal())
    floor = _ROUNDING * (diagonal + diagonal[1:-1].mean()) + TINY
    while True:
        loaded = np.array(matrix, order="F")
        loading = floor + ridge
        loading[0], loading[-1] = floor[0], diagonal[-1] + floor[-1]
        loaded.flat[:: len(matrix) + 1] = diagonal + loading
        upper, failed = cholesky(loaded, overwrite_a=True, clean=False)
        if not failed:
            return upper
        floor *= 100


def solve(matrix: Array, ridge: float, sizes: Array | None = None) -> Array:
    """Least-squares coefficients ``(constant, weights, −1)``, whose product with v is the error.

    With `sizes`, there is a column for each: the fit that uses only so many leading regressors.
    One factor serves them all, because a leading block of it is the factor of a leading block.
    """
    upper = factor(matrix, ridge)
    counts = np.array([len(matrix) - 2]) if sizes is None else sizes
    projections = upper[:, -1:] * (np.arange(len(matrix))[:, np.newaxis] <= counts)
    (substitute,) = get_lapack_funcs(("trtrs",), (upper,))
    coefficients, _ = substitute(upper, projections)
    coefficients[-1] = -1
    return coefficients[:, 0] if sizes is None else coefficients


def decorrelated(vectors: Array, matrix: Array, ridge: float) -> Array:
    """Rows that are sums of ``conj(v)``, in the coordinates in which `matrix` is the identity."""
    upper = factor(matrix, ridge)
    (substitute,) = get_lapack_funcs(("trtrs",), (upper,))
    return substitute(upper, vectors.T, trans=2)[0].T


def losses(matrices: Array, coefficients: Array) -> Array:
    """The weighted squared error of each column of coefficients, in each block."""
    return (coefficients.conj() * (matrices @ coefficients)).real.sum(axis=-2)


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
    spread = gains.std(axis=0) / np.sqrt(max(len(gains) - 1, 1))
    mean = gains.mean(axis=0)
    return mean / np.maximum(spread, 1e-9 * abs(mean) + TINY)
