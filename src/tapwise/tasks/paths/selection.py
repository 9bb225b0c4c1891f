"""Choosing the simplest model that held-back blocks support."""

from dataclasses import dataclass, field, replace

import numpy as np

from tapwise.core.signals import Array
from tapwise.tasks.lags import TINY
from tapwise.tasks.paths import normal_equations as equations

# Standard errors by which a model must beat a simpler one that is the natural default.
CONVINCING = 3.0
# A gain of this share of the loss needs no standard errors, if most blocks show it.
_LARGE = 0.25
# Simplicity may cost this share of the loss at most.
_AFFORDABLE = 0.005
# More lags are worth a look if the last few cut the loss by this share.
_PROMISING = 0.02
# Differences below this share of the target's power are rounding.
ROUNDING = 1e-11
_MOST_SIZES = 40
_LEAST_RIDGE = 1e-13
# A fold is blind if it keeps, on average over the weights, less than this share of the evidence.
_BLIND = 0.2
# Without held-back blocks, a weight must remove this many times the power of the noise.
_PRICE = 4.0
# Any path at all must remove this much more, since every delay had its chance.
_ENTRY_PRICE = 30.0
# The share of the estimated ridge to use: too much biases every weight, too little costs little.
RIDGE_CAUTION = 0.2


@dataclass(eq=False)
class Folds:
    """A plan for cross-validation: which blocks teach, and how much, to predict which others."""

    teachers: Array
    """``(folds, blocks)`` weights."""
    tested: slice | Array = field(default_factory=lambda: slice(None))
    """The blocks to predict, which the folds take in turn."""

    @classmethod
    def interleaved(cls, blocks: int, count: int) -> "Folds":
        """Each of `count` folds predicts every `count`-th block from all the rest."""
        count = min(count, blocks)
        teachers = np.arange(blocks) % count != np.arange(count)[:, np.newaxis]
        return cls(teachers.astype(float))

    def sums(self, matrices: Array) -> Array:
        """The matrix that each fold learns from."""
        flat = matrices.reshape(len(matrices), -1).view(float)
        return (self.teachers @ flat).view(matrices.dtype).reshape(-1, *matrices.shape[1:])

    def losses(self, matrices: Array, ridge: float, sizes: Array) -> Array:
        """The held-back loss in each tested block (rows) with each count of leading regressors."""
        fits, tested = equations.solve(self.sums(matrices), ridge, sizes), matrices[self.tested]
        return equations.losses(tested, fits[np.arange(len(tested)) % len(fits)])

    def are_blind(self, matrices: Array) -> bool:
        """Whether some fold holds back nearly all that the blocks say, as with a single step."""
        whole, *parts = (
            np.log(abs(equations.factor(total, 0.0).diagonal()[1:-1]) ** 2).mean()
            for total in (matrices.sum(axis=0), *self.sums(matrices))
        )
        return bool(min(parts) - whole < np.log(_BLIND))


@dataclass(eq=False)
class InformationCriterion:
    """Stands in for `Folds` that are blind: the loss of the fit, with a price on each weight."""

    samples: int

    def losses(self, matrices: Array, ridge: float, sizes: Array) -> Array:
        """As `Folds.losses`, with the same value for every block."""
        total = matrices.sum(axis=0)
        losses = equations.losses(total, equations.solve(total, ridge, sizes)).clip(0)
        losses *= np.exp((_PRICE * sizes + _ENTRY_PRICE * (sizes > 0)) / self.samples) / len(
            matrices
        )
        return np.tile(losses, (len(matrices), 1))


@dataclass(eq=False)
class Choice:
    """The lags to keep, with the held-back loss of each block."""

    lags: range
    losses: Array
    found: bool
    """Whether they beat a constant convincingly."""
    wants_earlier: bool
    wants_later: bool
    """Whether the lags at that end of those on offer still paid."""


def choose_lags(
    matrices: Array, lags: range, ridge: float, folds: Folds | InformationCriterion
) -> Choice:
    """Trim `lags` to those that pay. Looking ahead must pay convincingly."""
    choice = _trimmed(matrices, lags, ridge, folds)
    if choice.lags.start < 0 < lags.stop:
        past = range(lags.stop)
        causal = _trimmed(within(matrices, lags, past), past, ridge, folds)
        exact = ROUNDING * matrices[:, -1, -1].real.mean()
        if not beats(choice.losses + exact, causal.losses + exact):
            return replace(causal, wants_earlier=False)
    return choice


def within(matrices: Array, lags: range, kept: range) -> Array:
    """The matrices for the `kept` part of their `lags`."""
    if kept == lags:
        return matrices
    channels = (matrices.shape[-1] - 2) // len(lags)
    first = (kept.start - lags.start) * channels
    return equations.restricted(matrices, slice(first, first + len(kept) * channels))


def _trimmed(
    matrices: Array, lags: range, ridge: float, folds: Folds | InformationCriterion
) -> Choice:
    """Trim first the far end and then the near end."""
    channels = (matrices.shape[1] - 2) // len(lags)
    counts = np.concatenate([[0], _ladder(len(lags))])
    losses = folds.losses(matrices, ridge, counts * channels)
    without = losses[:, 0]
    rounding = ROUNDING * without.sum()
    chosen = 1 + simplest(losses[:, 1:], rounding)
    wants_later = _still_pays(losses, counts, chosen, len(lags) - max(2, len(lags) // 6))
    lags = lags[: counts[chosen]]

    backwards = equations.restricted(matrices, slice(len(lags) * channels - 1, None, -1))
    counts = np.union1d(_ladder(len(lags)), [max(1, len(lags) - 2), lags.stop if 0 in lags else 1])
    losses = folds.losses(backwards, ridge, counts * channels)
    chosen = simplest(losses, rounding)
    # A few lags that explain a smooth or tonal reference would do so anywhere.
    wants_earlier = len(lags) > 4 and _still_pays(losses, counts, chosen, len(lags) - 2)
    best = losses[:, chosen]
    return Choice(lags[-counts[chosen] :], best, beats(best, without), wants_earlier, wants_later)


def _still_pays(losses: Array, counts: Array, chosen: int, enough: int) -> bool:
    """Whether the chosen count of lags does clearly better than `enough` of them."""
    fewer = max(0, int(np.count_nonzero(counts <= enough)) - 1)
    gains = losses[:, fewer] - losses[:, chosen]
    large = gains.sum() > _PROMISING * losses[:, chosen].sum()
    return bool(chosen > fewer and (large or equations.significance(gains) > 2))


def simplest(losses: Array, rounding: float = 0.0) -> int:
    """The first column of block losses that is within a standard error of the best."""
    totals = losses.sum(axis=0)
    best = int(np.argmin(totals))
    excess = totals - totals[best]
    unclear = equations.significance(losses - losses[:, best : best + 1]) < 1
    return int(np.argmax(unclear & (excess <= _AFFORDABLE * totals[best]) | (excess <= rounding)))


def beats(losses: Array, rival: Array) -> bool:
    """Whether block losses are convincingly below a rival's."""
    gains = rival - losses
    if gains.sum() > _LARGE * rival.sum() and np.mean(gains > _LARGE * rival) > 0.5:
        return True
    # In proportion, so that one block with a great gain does not swell the standard error.
    shares = gains / np.maximum(rival + losses, TINY)
    clearest = max(equations.significance(gains), equations.significance(shares))
    return bool(gains.sum() > 0 and clearest > CONVINCING)


def ridge_for(matrix: Array, samples: int) -> float:
    """The ridge that treats the weights as random, with the size that the data suggest.

    It holds back the weights only in directions that the reference barely excites.
    """
    count = len(matrix) - 2
    plain = equations.solve(matrix, 0.0, np.array([0, count]))
    total, left = equations.losses(matrix, plain)
    noise = max(left, 0.0) / max(samples - count - 1, 1)
    sums = matrix[0, 1:-1]
    trace = np.trace(matrix[1:-1, 1:-1]).real - np.vdot(sums, sums).real / (matrix[0, 0].real or 1)
    trace = max(trace, 0.0)
    if not (noise > 0 and total > left and trace > 0):
        return float(_LEAST_RIDGE * trace / count)
    ridge = noise * trace / max(total - left, count * noise)
    weights = equations.solve(matrix, ridge)[1:-1]
    size = max(np.vdot(weights, weights).real, count * noise / ridge)
    return float(max(RIDGE_CAUTION * count * noise / size, _LEAST_RIDGE * trace / count))


def _ladder(most: int) -> Array:
    """Counts up to `most`: all of them if they are few."""
    if most <= _MOST_SIZES:
        return np.arange(1, most + 1)
    return np.linspace(1, most, _MOST_SIZES).round().astype(int)
