"""How much each sample counts in a fit: the inverse of its error's likely power.

Quiet stretches of the wanted signal count for more, and outliers for next to nothing. Trust moves
in factors of four, because the normal equations cost little where it is constant.
"""

import numpy as np

from tapwise.core.signals import Array
from tapwise.tasks.lags import filtered, power
from tapwise.tasks.paths.regression import NO_WHITENER, clipped, quantile

_CELL = 128
# The power of Gaussian noise over the median of its squares.
_POWER_PER_MEDIAN = 2.2
# An error counts half at three standard deviations.
_OUTLIER_POWER = 9.0
# No stretch is taken to be quieter than this share of the loud ones...
_QUIETEST = 1e-4
# ...or than this share of the target's peak power, below which errors are rounding.
_EXACT = 1e-13
EXACT_TRUST = 0.1 / _EXACT
"""Trust above this means that the error is only rounding."""

_WHITENER_ORDER = 12
# Whitening treats no band as quieter than this share of the mean.
_DEEPEST = 1e-3
# A new whitener must cut the error's power to this share of what the old one leaves.
_WORTH_WHITENING = 0.75
# It must not weaken the reference to below this share of what it leaves of the error.
_NOTCHED = 0.1


def trust_in(error: Array, usable: Array, *, unexplained: bool = False) -> Array:
    """The trust in each sample, given the errors of a fit.

    `unexplained` says that nothing has been fitted yet, so a quiet stretch proves nothing: the
    primary may be muted there.
    """
    squares = power(error[usable])
    trust = np.zeros(len(error))
    if not len(squares):
        return trust
    cells = max(1, len(squares) // _CELL)
    width = len(squares) // cells
    table = squares[: cells * width].reshape(cells, width)
    noise = _POWER_PER_MEDIAN * np.partition(table, width // 2, axis=1)[:, width // 2]
    if unexplained:  # nor does a spike, which may be the interference itself
        noise = np.maximum(noise, max(quantile(noise, 0.75), quantile(squares, 0.95) / 4))
    noise = np.maximum(noise, max(_QUIETEST * quantile(noise, 0.9), _EXACT))
    typical = quantile(noise, 0.5)
    noise = np.repeat(typical * _in_fours(noise / typical), width)
    noise = np.append(noise, np.full(len(squares) - len(noise), noise[-1]))

    outliers = (squares > _OUTLIER_POWER * noise).nonzero()[0]
    noise[outliers] *= _in_fours(1 + squares[outliers] / (_OUTLIER_POWER * noise[outliers]))
    trust[usable] = 1 / noise
    return trust


def whitener_for(error: Array, usable: Array, rows: Array, current: Array = NO_WHITENER) -> Array:
    """A prediction-error filter for `error`, or `current` itself if that does nearly as well."""
    samples = error[usable]
    order = min(_WHITENER_ORDER, len(samples) // 50)
    limit = 5 * quantile(abs(samples), 0.9) if order else 0
    if limit**2 <= 1e3 * _EXACT:
        return current
    samples = clipped(samples, limit)
    samples -= samples.mean()
    lags = np.arange(max(order + 1, len(current)))
    products = np.array([np.vdot(samples[: len(samples) - lag], samples[lag:]) for lag in lags])
    products[0] *= 1 + _DEEPEST
    if not products[0]:
        return current
    apart = lags[:, np.newaxis] - lags
    matrix = np.where(apart >= 0, products[abs(apart)], products[abs(apart)].conj())
    whitener = np.concatenate([[1], -np.linalg.solve(matrix[1:, 1:], matrix[1:, 0])])
    new, old = (np.vdot(w, matrix[: len(w), : len(w)] @ w).real for w in (whitener, current))
    if new >= _WORTH_WHITENING * old:
        return current
    # A tone of the reference that is left in the error would be notched out, and with it all sign
    # of the change that left it there.
    left = new / products[0].real
    return current if all(_is_notched(row, whitener, left) for row in rows) else whitener


def _is_notched(row: Array, whitener: Array, error_left: float) -> bool:
    """Whether a row oscillates, and loses far more to the whitener than the error does."""
    size = row.var()
    if filtered(row, whitener)[len(whitener) :].var() > _NOTCHED * error_left * size:
        return False
    slow_swings = row[: len(row) // 32 * 32].reshape(32, -1).mean(axis=1)
    return bool(slow_swings.var() <= 0.02 * size)


def unevenness(trust: Array, other: Array) -> float:
    """How far two sets of trust are from being in proportion: 0 if they are, 0.1 if it matters."""
    both = (trust > 0) & (other > 0)
    if not both.any():
        return 0.0
    first, second = trust[both], other[both]
    return 1 - float(np.sqrt(first * second).sum() ** 2 / (first.sum() * second.sum()))


def _in_fours(values: Array) -> Array:
    return np.exp2(2 * np.round(np.log2(values) / 2))
