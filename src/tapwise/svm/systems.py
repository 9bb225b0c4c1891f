"""The linear algebra of the dense models: the joint system, and exact leave-one-out."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import eigh, lu_factor, lu_solve

from tapwise.core.signals import Array
from tapwise.svm.kernels import kernel_matrix

_RIDGES = np.logspace(2, -10, 13)
_WIDTHS = 2.0 ** np.arange(5, -6, -1)


def solve_scales(kernels: Sequence[Array], ridges: Array, y: Array) -> tuple[Array, Array]:
    """The bias, and the coefficients of each scale, one scale below the other.

    For each scale r, ``b + Σ_t (Σ_{s ≤ min(r, t)} K_s) a_t + ridge_r a_r = y``, and all the
    ``a`` sum to 0. Scale s then has the coefficients ``Σ_{r ≥ s} a_r``.
    """
    rows, scales = len(y), len(kernels)
    size = rows * scales
    system = np.zeros((size + 1, size + 1))
    system[-1, :-1] = system[:-1, -1] = 1
    for first, kernel in enumerate(kernels):
        for r in range(first * rows, size, rows):
            for t in range(first * rows, size, rows):
                system[r : r + rows, t : t + rows] += kernel
    system[range(size), range(size)] += np.repeat(ridges, rows)
    right = np.vstack([np.tile(y, (scales, 1)), np.zeros(y.shape[1])])
    # The system is symmetric but indefinite. Transposed, it is factored in place.
    solution = lu_solve(lu_factor(system.T, overwrite_a=True, check_finite=False), right)
    duals = solution[:-1].reshape(scales, rows, -1)
    return solution[-1], np.cumsum(duals[::-1], axis=0)[::-1].reshape(size, -1)


def leave_one_out(kernel: Array, ridges: Array, y: Array) -> list[tuple[Array, Array]]:
    """For each ridge, the leave-one-out residuals and the plain ones of the standard model."""
    values, vectors = eigh(kernel, driver="evd", check_finite=False)
    squares, ones, rotated = vectors**2, vectors.sum(axis=0), vectors.T @ y
    found = []
    for ridge in ridges:
        inverse = 1 / (np.maximum(values, 0) + ridge)
        bias = (ones * inverse) @ rotated / (ones**2 @ inverse)
        dual = vectors @ (inverse[:, None] * (rotated - np.outer(ones, bias)))
        diagonal = squares @ inverse - (vectors @ (ones * inverse)) ** 2 / (ones**2 @ inverse)
        found.append((dual / np.maximum(diagonal, 1e-300)[:, None], ridge * dual))
    return found


def tune_scales(
    kernel: str, x: Array, y: Array, widths: Sequence[float | None], ridges: Sequence[float | None]
) -> tuple[Array, Array]:
    """Fill in each None by leave-one-out, a scale at a time, on what the earlier scales left."""
    grid = np.sqrt(x.shape[1]) * _WIDTHS
    chosen = []
    for width, ridge in zip(widths, ridges, strict=True):
        tried = _RIDGES if ridge is None else np.array([ridge])
        trials = [
            (np.sum(left_out**2), trial_width, trial_ridge, residual)
            for trial_width in (grid if width is None else [width])
            for trial_ridge, (left_out, residual) in zip(
                tried,
                leave_one_out(kernel_matrix(kernel, x, x, trial_width), tried, y),
                strict=True,
            )
        ]
        _, best_width, best_ridge, y = min(trials, key=lambda trial: trial[0])
        chosen.append((best_width, best_ridge))
        grid = best_width / np.array([2.0, 4.0, 8.0])
    return np.array(chosen)[:, 0], np.array(chosen)[:, 1]
