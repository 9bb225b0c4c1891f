"""Fitting a fixed path by robust least squares, with its lags chosen on held-back blocks."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import cycle, pairwise

import numpy as np

from tapwise.core.signals import Array
from tapwise.tasks.lags import filtered, lagged, moving_sum, power
from tapwise.tasks.paths import normal_equations as equations
from tapwise.tasks.paths.lag_search import first_arrival
from tapwise.tasks.paths.regression import Regression
from tapwise.tasks.paths.selection import (
    Choice,
    Folds,
    InformationCriterion,
    choose_lags,
    ridge_for,
    within,
)

_BLOCKS, _FEWEST_BLOCKS = 16, 8
# Beyond this the time goes into the matrices and not the samples, so there are fewer of them.
_MANY_WEIGHTS = 192
# The memory that the matrices of all blocks may take together.
_MATRIX_BYTES = 2**26


@dataclass(eq=False)
class Fit:
    """A fixed path, with the evidence that it was chosen on."""

    problem: Regression
    whitened: Regression
    """The form of the problem that was solved, to which `trust` and `matrices` belong."""
    searched: range
    """The lags that `matrices` cover."""
    trust: Array
    edges: Array
    matrices: Array
    ridge: float
    folds: Folds
    is_blind: bool
    """Whether the lags were chosen without the folds, since those could not judge them."""
    choice: Choice
    coefficients: Array
    """``(constant, weights, −1)`` for `problem`."""
    error: Array

    @classmethod
    def of(cls, problem: Regression, whitened: Regression, lags: range, trust: Array) -> "Fit":
        """Fit the best part of `lags` by weighted least squares."""
        is_long = len(lags) * len(problem.rows) > _MANY_WEIGHTS
        edges = block_edges(whitened, lags, trust, _FEWEST_BLOCKS if is_long else _BLOCKS)
        matrices = equations.block_matrices(whitened.rows, lags, whitened.target, trust, edges)
        total, samples = matrices.sum(axis=0), int(np.count_nonzero(trust))
        ridge = ridge_for(total, samples)
        # With plenty of samples, leaving out a quarter changes little and saves half the time.
        folds = Folds.interleaved(len(matrices), 4 if samples > 20 * len(total) else 8)
        blind = problem.is_experiment and samples > 0 and folds.are_blind(matrices)
        choice = choose_lags(
            matrices, lags, ridge, InformationCriterion(samples) if blind else folds
        )
        coefficients = equations.solve(within(total, lags, choice.lags), ridge)
        error = problem.error(choice.lags, coefficients)
        if whitened is not problem and samples:  # whitening all but removes the constant
            offset = trust @ error / trust.sum()
            coefficients[0] += offset
            error -= offset
        evidence = (trust, edges, matrices, ridge, folds, blind)
        return cls(problem, whitened, lags, *evidence, choice, coefficients, error)

    @property
    def lags(self) -> range:
        """The lags of `coefficients`."""
        return self.choice.lags

    @property
    def found(self) -> bool:
        """Whether the path beats a constant convincingly."""
        return self.choice.found

    def delay(self) -> int:
        """The lag of the first arrival, judged with the unused lags before it in view."""
        lags = range(self.searched.start, self.lags.stop)
        total = within(self.matrices.sum(axis=0), self.searched, lags)
        # Trust gives the error about unit power.
        errors = np.sqrt(equations.variances(total, self.ridge))
        return arrival(self.problem, lags, equations.solve(total, self.ridge), self.lags, errors)

    def of_error(self, lags: range, trust: Array) -> "Fit":
        """A fit to what this one leaves."""
        error = self.error * self.problem.known
        problem = replace(self.problem, target=error, is_experiment=False)
        whitened = replace(self.whitened, target=filtered(error, self.whitened.whitener))
        return Fit.of(problem, whitened, lags, trust * whitened.usable(lags))

    @cached_property
    def held_back_error(self) -> Array:
        """The error of each sample under weights that were fitted without its block."""
        error = np.empty_like(self.error)
        fits = equations.solve(
            self.folds.sums(within(self.matrices, self.searched, self.lags)), self.ridge
        )
        if self.whitened is not self.problem:
            fits[:, 0] = self.coefficients[0]
        for coefficients, (start, stop) in zip(cycle(fits), pairwise(self.edges.tolist())):
            error[start:stop] = self.problem.error(self.lags, coefficients, start, stop)
        return error


def arrival(
    problem: Regression, lags: range, coefficients: Array, kept: range, errors: Array | float = 0.0
) -> int:
    """The first arrival among the `kept` lags, on the channels delayed like the strongest."""
    weights = coefficients[1:-1].reshape(len(lags), -1)
    shift = problem.shifts[np.argmax(power(weights).sum(axis=0))]
    errors = (errors + np.zeros(weights.size)).reshape(weights.shape)
    lag = lags[first_arrival(*(each[:, problem.shifts == shift] for each in (weights, errors)))]
    return int(np.clip(lag, kept[0], kept[-1]) + shift)


def regressor_energy(problem: Regression, lags: range) -> Array:
    """The energy in the past of each sample, with glitches held in."""
    energy = lagged(power(problem.rows).sum(axis=0), lags, 0, len(problem.target))
    return moving_sum(np.minimum(energy, 4 * len(problem.rows)), len(lags))


def block_edges(problem: Regression, lags: range, trust: Array, count: int) -> Array:
    """Cut the recording into blocks that say about as much about the path as each other."""
    information = trust * regressor_energy(problem, lags)
    used = trust > 0
    shares = information * (0.75 / (information.sum() or 1)) + used * (0.25 / (used.sum() or 1))
    inner = np.searchsorted(np.cumsum(shares), shares.sum() * np.arange(1, count) / count) + 1
    return np.unique(np.concatenate([[0], np.minimum(inner, len(trust)), [len(trust)]]))


def most_blocks(problem: Regression, lags: range) -> int:
    """How many blocks' matrices fit in the memory set aside for them."""
    size = (len(lags) * len(problem.rows) + 2) ** 2 * problem.target.itemsize
    return max(_FEWEST_BLOCKS, _MATRIX_BYTES // size)
