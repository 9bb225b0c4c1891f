"""Least-squares orthogonal matching pursuit (LS-OMP).

Each step takes the column that lowers the squared residual most once all the chosen columns are
refitted. Steps are taken on the Gram matrix, where they cost little. That squares the condition
number, so they come in rounds, between which the columns themselves are orthogonalized.
"""

import numpy as np
from scipy.linalg import qr, solve_triangular

from tapwise.core.signals import Array

# Within a round, a column is trusted until this share of its squared norm is left.
_ROUND_FLOOR = 1e-9
# With less than this share left, a column is a combination of the chosen ones.
_DEPENDENT = 1e-24


def best_columns(gram: Array, correlations: Array, count: int, floor: Array) -> list[int]:
    """One round: up to `count` columns, best first, by a pivoted Cholesky factorization.

    `correlations` has a row for each column and a column for each target. A column is passed
    over once its squared norm is down to `floor`.
    """
    norms = gram.diagonal().copy()
    floor = np.maximum(floor, _ROUND_FLOOR * norms)
    correlations = correlations.T.copy()
    factor = np.empty((min(count, len(gram)), len(gram)))
    chosen: list[int] = []
    for step in range(len(factor)):
        norms[norms <= floor] = np.inf
        gains = (correlations * correlations).sum(axis=0) / norms
        best = int(gains.argmax())
        if gains[best] <= 0:
            break
        length = np.sqrt(norms[best])
        factor[step] = row = (gram[best] - factor[:step, best] @ factor[:step]) / length
        correlations -= correlations[:, best, None] / length * row
        norms -= row * row
        norms[best] = np.inf
        chosen.append(best)
    return chosen


class Basis:
    """A growing QR factorization of the chosen columns, which may also gain rows."""

    def __init__(self, columns: Array) -> None:
        self.q, self.r = qr(columns, mode="economic", check_finite=False)

    def split(self, columns: Array) -> tuple[Array, Array]:
        """The coordinates of `columns` in the basis, and what is left of them outside it."""
        inside = self.q.T @ columns
        return inside, columns - self.q @ inside

    def extend(self, inside: Array, outside: Array) -> Array:
        """Add columns that have been `split`, and return the new basis vectors."""
        old_rows, old = self.q.shape
        self.q = np.pad(self.q, ((0, len(outside) - old_rows), (0, 0)))
        q, first = qr(outside, mode="economic", check_finite=False)
        # A second pass removes what rounding left inside.
        correction, q = self.split(q)
        q, second = qr(q, mode="economic", check_finite=False)
        self.q = np.hstack([self.q, q])
        below = np.zeros((len(first), old))
        self.r = np.block([[self.r, inside + correction @ first], [below, second @ first]])
        return q


def ls_omp(columns: Array, targets: Array, count: int) -> tuple[list[int], Array]:
    """Fit `targets` by a constant and at most `count` of the `columns`.

    Returns the chosen columns in order, and their coefficients after that of the constant.
    """
    basis = Basis(np.ones((len(columns), 1)))
    floor = _DEPENDENT * np.einsum("ij,ij->j", columns, columns)
    chosen: list[int] = []
    while len(chosen) < min(count, len(columns) - 1):
        residual = basis.split(targets)[1]
        if np.vdot(residual, residual) <= _DEPENDENT * np.vdot(targets, targets):
            break
        inside, outside = basis.split(columns)
        wanted = min(count, len(columns) - 1) - len(chosen)
        best = best_columns(outside.T @ outside, outside.T @ residual, wanted, floor)
        if not best:
            break
        basis.extend(inside[:, best], outside[:, best])
        floor[best] = np.inf
        chosen += best
    projections = basis.q.T @ targets
    size = _trustworthy_size(basis.r, projections)
    return chosen[: size - 1], solve_triangular(basis.r[:size, :size], projections[:size])


def _trustworthy_size(r: Array, projections: Array) -> int:
    """How many columns to keep: huge coefficients lose more to rounding than they gain."""
    energies = np.sum(projections**2, axis=1)
    forgone = np.append(np.cumsum(energies[:0:-1])[::-1], 0.0)
    inverse = solve_triangular(r / np.linalg.norm(r, axis=0), np.eye(len(r)))
    rounding = np.finfo(float).eps ** 2 * np.cumsum(np.sum(inverse**2, axis=0) * energies)
    return 1 + int(np.argmin(forgone + rounding))
