"""Weights that vary from block to block, fitted to the normal equations of short blocks."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from tapwise.core.signals import Array
from tapwise.tasks.lags import TINY
from tapwise.tasks.paths import normal_equations as equations
from tapwise.tasks.paths.fit import block_edges
from tapwise.tasks.paths.regression import Regression, quantile
from tapwise.tasks.paths.selection import Folds

_TREND_FOLDS = 4
# Of more blocks than this, every other one is enough to judge by.
_ENOUGH_TESTED = 24


@dataclass(eq=False)
class Blocks:
    """A recording cut into short blocks. Their matrices leave the constant out."""

    problem: Regression
    lags: range
    edges: Array
    matrices: Array
    ridge: float

    @classmethod
    def of(
        cls,
        problem: Regression,
        lags: range,
        trust: Array,
        count: int,
        ridge: float,
        switches: list[int],
    ) -> "Blocks":
        """About `count` blocks, with an edge at each of the `switches`."""
        # Even trust for the edges, so that a stretch which was fitted badly gets its share.
        edges = block_edges(problem, lags, (trust > 0).astype(float), count)
        if switches:  # each takes the place of the nearest edge
            nearest = abs(edges[1:-1, np.newaxis] - switches).argmin(axis=0)
            edges = np.union1d(np.delete(edges, nearest + 1), switches)
            # Beside a switch the whitener mixes two paths, and a trusted sample would mislead.
            trust, reach = trust.copy(), len(problem.whitener) - 1
            for switch in switches:
                trust[max(switch - reach, 0) : switch + 2 * reach] = 0
        matrices = equations.block_matrices(problem.rows, lags, problem.target, trust, edges)
        matrices[:, 0, 1:] = matrices[:, 1:, 0] = 0
        return cls(problem, lags, edges, matrices, ridge)

    @cached_property
    def evidence(self) -> Array:
        """How much each block says about the weights."""
        return np.trace(self.matrices[:, 1:-1, 1:-1], axis1=1, axis2=2).real

    @cached_property
    def centres(self) -> Array:
        """The middle sample of each block."""
        return (self.edges[1:] + self.edges[:-1]) / 2

    @property
    def tested(self) -> slice:
        """The blocks on which ways of following the path are judged."""
        return slice(1, None, 2) if len(self.matrices) > _ENOUGH_TESTED else slice(None)

    def folds(self, memory: float, switches: list[int], chosen: Array | None = None) -> Folds:
        """Each tested or `chosen` block learns from its neighbours alone."""
        tested = self.tested if chosen is None else chosen
        return Folds(self.neighbours(memory, switches)[tested], tested)

    def neighbours(self, memory: float, switches: list[int]) -> Array:
        """How much each block (rows) learns from each other one, up to a switch.

        Evidence fades over about `memory` blocks, as in a Kalman smoother for weights that
        wander: the more there is, the larger the share that a block's wandering makes stale. So
        a quiet block, which is trusted far more than the rest, does not rule those far away.
        """
        kept = np.exp(-1 / memory)
        wander = (1 - kept) ** 2 / kept / (quantile(self.evidence, 0.5) + TINY)
        stretch = np.searchsorted(switches, self.edges[:-1], side="right")
        teachers = np.zeros((len(stretch), len(stretch)))
        for way in (1, -1):
            # Evidence is carried on from block to block, and each step keeps a share of it.
            logs, carried = [0.0], 0.0
            for evidence in self.evidence[::way][:-1].tolist():
                staleness = 1 + wander * (carried + evidence)
                carried = (carried + evidence) / staleness
                logs.append(logs[-1] + math.log(staleness))
            shares = np.exp(-abs(np.subtract.outer(logs, logs)))
            teachers += np.tril(shares, -1)[::way, ::way]
        return teachers * ((stretch[:, np.newaxis] == stretch) & (teachers > 1e-12))

    def losses(self, memory: float, switches: list[int], chosen: Array | None = None) -> Array:
        """The loss of each block of `folds` under the weights that its neighbours teach."""
        folds, everything = self.folds(memory, switches, chosen), self.matrices.shape[1] - 2
        losses = folds.losses(self.matrices, self.ridge, np.array([everything]))
        return self._positive(losses[:, 0], folds.tested)

    def trend_losses(self, degree: int) -> list[Array]:
        """The held-back loss of each tested block under `trends` of each degree up to `degree`."""
        count = len(self.matrices)
        folds = np.arange(count) % _TREND_FOLDS
        losses = np.zeros((count, degree + 1))
        for fold in np.unique(folds[self.tested]):
            held = slice(fold, None, _TREND_FOLDS)
            fits = self.trends(self.matrices, degree, folds != fold)[held]
            losses[held] = equations.losses(self.matrices[held], fits)
        return [self._positive(column, self.tested) for column in losses[self.tested].T]

    def trends(self, matrices: Array, degree: int, teachers: Array | float = 1.0) -> Array:
        """Weights that are polynomials in time: ``[block, coefficient, degree]``."""
        count, size, terms = len(matrices), matrices.shape[1] - 2, degree + 1
        basis = np.polynomial.legendre.legvander(2 * self.centres / self.edges[-1] - 1, degree)
        taught = basis.T * teachers
        pairs = taught[:, np.newaxis] * basis.T
        sums = (pairs.reshape(-1, count) @ matrices.reshape(count, -1)).reshape(
            terms, terms, size + 2, -1
        )
        joint = np.zeros((terms * size + 2,) * 2, matrices.dtype)
        joint[1:-1, 1:-1] = sums[..., 1:-1, 1:-1].swapaxes(1, 2).reshape(terms * size, -1)
        joint[1:-1, -1] = sums[:, 0, 1:-1, -1].ravel()
        joint[-1, 1:-1] = joint[1:-1, -1].conj()
        joint[-1, -1] = sums[0, 0, -1, -1]
        solved = equations.solve(joint, self.ridge, size * np.arange(1, terms + 1))
        fits = np.zeros((count, size + 2, terms), matrices.dtype)
        fits[:, 1:-1] = np.tensordot(basis, solved[1:-1].reshape(terms, size, terms), 1)
        fits[:, -1] = -1
        return fits

    def _positive(self, losses: Array, blocks: slice | Array) -> Array:
        return np.maximum(losses, 1e-12 * self.matrices[blocks, -1, -1].real) + TINY


def glide(
    problem: Regression, lags: range, fits: Array, times: Array, start: int, stop: int
) -> Array:
    """The output of weights that move in straight lines through `fits` at `times`."""
    times, kept = np.unique(times.clip(start, stop).round().astype(int), return_index=True)
    fits = fits[kept]
    if len(fits) == 1:
        return problem.output(lags, fits[0], start, stop)
    ends = []
    for end, order in ((start, slice(None)), (stop, slice(None, None, -1))):
        # Carry the trend on to each end, from a base at least as long as the way to go.
        near, path = times[order], fits[order]
        far = np.flatnonzero(abs(near - near[0]) >= max(abs(near[0] - end), 1))
        slope = (path[far[0]] - path[0]) / (near[far[0]] - near[0]) if len(far) else 0
        ends.append(path[0] + slope * (end - near[0]))
    knots = zip([start, *times, stop], [ends[0], *fits, ends[1]], strict=True)
    pieces = []
    for (first, early), (last, late) in pairwise(knots):
        if first < last:
            ramp = np.arange(last - first) / (last - first)
            change = problem.output(lags, late - early, first, last)
            pieces.append(problem.output(lags, early, first, last) + ramp * change)
    return np.concatenate(pieces)
