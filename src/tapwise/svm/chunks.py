"""Refitting a model on any number of rows, as a sum over chunks of them.

The terms were chosen on a sample. Each chunk gives its `Moments`, which add in any order, so
chunks may live in other threads, processes or machines. The sums are taken in the sample's
orthogonal basis, because the Gram matrix of the raw atoms is nearly singular.
"""

from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from tapwise.core.signals import Array
from tapwise.core.threads import run_each
from tapwise.svm.expansion import Expansion, divide_by_upper, row_blocks

# What an atom must gain, in noise variances.
_CHARGE = 2.0
_LEAST_CHUNK, _MOST_CHUNKS = 2**15, 16
# A row that would outweigh the whole sample this many times over has a wild feature.
_FAR_OUT = 1e4


@dataclass(frozen=True, eq=False)
class Moments:
    """Sums over rows of the basis ``q`` and of the residual ``r`` of the sample's model."""

    gram: Array
    """``Σ q qᵀ``"""
    cross: Array
    """``Σ q rᵀ``"""
    energy: float
    """``Σ |r|²``"""
    rows: int

    def __add__(self, other: "Moments") -> "Moments":
        return Moments(
            self.gram + other.gram,
            self.cross + other.cross,
            self.energy + other.energy,
            self.rows + other.rows,
        )


@dataclass(frozen=True, eq=False)
class Refit:
    """What a chunk needs to know of the sample."""

    draft: Expansion
    """The sample's model, with every atom that the final one may use."""
    penalty: Array
    """The ridge penalty, as a matrix in the basis."""
    limit: float
    """A row whose studentized residual is larger than this is an outlier."""

    def moments(self, x: Array, y: Array) -> Moments:
        """The sums over one chunk. Memory does not grow with its length."""
        size = len(self.draft.terms)
        total = Moments(np.zeros((size, size)), np.zeros((size, y.shape[1])), 0.0, 0)
        for block in row_blocks(len(x), size, least=2048):
            terms = self.draft.terms.at(x[block])
            residual = y[block] - terms @ self.draft.coefficients
            q = divide_by_upper(terms, self.draft.factor)
            novelty = np.einsum("ij,ij->i", q, q)
            sound = np.linalg.norm(residual, axis=1) <= self.limit * np.sqrt(1 + novelty)
            if np.isfinite(self.limit):
                sound &= novelty < _FAR_OUT
            if not sound.all():
                q, residual = q[sound], residual[sound]
            total += Moments(q.T @ q, q.T @ residual, float(np.sum(residual**2)), len(q))
        return total

    def summed_moments(self, x: Array, y: Array) -> Moments:
        """The sums over rows that are all in memory, taken in chunks on threads."""
        count = min(_MOST_CHUNKS, -(-len(x) // _LEAST_CHUNK))
        chunks = list(zip(np.array_split(x, count), np.array_split(y, count), strict=True))
        work = len(x) * len(self.draft.terms) ** 2
        return reduce(add, run_each(lambda index: self.moments(*chunks[index]), count, work=work))

    def solve(self, total: Moments) -> Expansion:
        """The model of all the chunks, cut to the size that pays."""
        draft, linear = self.draft, self.draft.terms.linear_count
        start = draft.factor @ draft.coefficients
        normal = total.gram + self.penalty
        normal.flat[:: len(normal) + 1] *= 1 + 1e-13
        upper = cholesky(normal)
        step = solve_triangular(upper, total.cross - self.penalty @ start, trans="T")
        projections = upper @ start + step

        least = total.energy + np.vdot(start, self.penalty @ start) - np.vdot(step, step)
        gains = np.sum(projections[linear:] ** 2, axis=1)
        objectives = max(least, 0.0) + np.append(np.cumsum(gains[::-1])[::-1], 0.0)
        atoms = int(
            np.argmin(objectives * np.exp(_CHARGE * np.arange(len(objectives)) / total.rows))
        )
        noise = np.sqrt(objectives[atoms] / (total.rows * projections.shape[1]))
        factor = upper @ draft.factor
        return Expansion.solve(draft.terms, factor, projections[: linear + atoms], float(noise))
