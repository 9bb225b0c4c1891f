"""Choosing the scales and the ridge by the evidence of a Gaussian process.

With ``z = x · scales`` and ``D`` the squared distances between rows of ``z``, the covariance is ::

    K = Σ_s w_s exp(−s D / 2) + ridge · (I + slope · u uᵀ),      s in SHARPNESS,  w_1 = 1

times an amplitude that has a closed form. Here ``u = [z / |scales|, 1]`` gives the linear part.
The parameters are held as `logs`: the logarithms of the scales, then of slope, w_8, w_64 and
ridge. The evidence is summed over small groups of rows, so no large matrix is formed.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotri, dpotrs
from scipy.optimize import minimize

from tapwise.core.signals import Array
from tapwise.svm.expansion import LEAST_EXPONENT, exponents

SHARPNESS = np.array([1.0, 8.0, 64.0])

_PILOT_ROWS, _PILOT_EVALUATIONS = 192, 25
_GROUP_ROWS, _GROUP_EVALUATIONS = 340, 12
# With more rows than this, the evidence sees some random groups and some dense neighbourhoods.
_ALL_ROWS, _LARGE_GROUP_ROWS, _LARGE_GROUPS = 2048, 512, 3
_LOG_SCALE_BOUNDS = (-9.0, 7.0)
_LOG_WEIGHT_BOUNDS = [(-8.0, 24.0), (-28.0, 5.0), (-28.0, 5.0), (-28.0, 7.0)]
# The evidence has local optima. A smooth start is best unless one of these is clearly better.
_FINE_STARTS, _ROWS_PER_WIDTH, _CLEARLY = 2 * 3.0 ** np.arange(7), 4, 5.0
# The variance of the curved part, over that of the noise, below which it counts as absent.
_FAINT = 0.01
# The log scales are tied to their mean, by about this variance, until the data pull them apart.
_TIE = 0.25
# The optimizer sees the value in units of this many nats a group, which sets its first step.
_NATS, _TOLERANCE = 25.0, 2e-4
# The evidence is far flatter along the weights than along the scales, so they take longer steps.
_WEIGHT_STRETCH = (3.0, 3.0, 3.0, 2.0)
# What a narrow layer pays, in nats, for each factor of e by which it exceeds the noise.
_THRIFT = 1.0
# The ridge is at least this share of a typical row's leave-one-out variance.
_NOISE_SHARE = 0.75
# Wider atoms need a ridge less by the sixth power to keep their cubic terms. Rounding sets a limit.
_WIDER, _WIDER_RIDGE, _WIDE_ENOUGH = 2.0, 2.0**6, 0.15
_WIDER_NATS_A_ROW = 0.025
_FAILED = 1e10


@dataclass(frozen=True, eq=False)
class Prior:
    """What the evidence chose."""

    scales: Array
    """Multiplies each standardized feature."""
    linear_ridge: float
    """The penalty on the squared slopes."""
    atom_ridges: Array
    """The penalty on the squared norm of the function, for each sharpness."""


def choose_priors(x: Array, y: Array, slope: float, rng: np.random.Generator) -> Iterator[Prior]:
    """The prior of most evidence for standardized `x` and `y`, then a wider one if it comes close.

    `slope` is a first guess at the variance of the linear part over that of the noise.
    """
    rows, features = x.shape
    order = rng.permutation(rows)

    def start(scale: float, *weights: float) -> Array:
        logs = np.log([*np.full(features, scale / np.sqrt(features)), slope, *weights])
        return np.clip(logs, *np.transpose(_bounds(features)))

    logs = _descend(start(0.1, 1e-3, 1e-6, 1e-6), x, y, [order[:_PILOT_ROWS]], _PILOT_EVALUATIONS)

    if rows <= _ALL_ROWS:
        groups = np.array_split(order, -(-rows // _GROUP_ROWS))
    else:
        groups = np.array_split(order[: _LARGE_GROUPS * _LARGE_GROUP_ROWS], _LARGE_GROUPS)
        groups += [_nearest(x, logs, row, _LARGE_GROUP_ROWS) for row in order[:_LARGE_GROUPS]]
    finest = max(rows ** (1 / features) / _ROWS_PER_WIDTH, _FINE_STARTS[1])
    starts = [start(scale, 1e-2, 1e-3, 0.1) for scale in _FINE_STARTS if scale <= finest]
    values = [_Group(other, x, y, groups[-1]).value for other in starts]
    if min(values) < _Group(logs, x, y, groups[-1]).value - _CLEARLY:
        logs = _descend(starts[np.argmin(values)], x, y, groups[-1:], _PILOT_EVALUATIONS)
    elif _has_faded(logs):
        # The atoms have faded out, where the gradient is flat. More rows may yet find them a use.
        logs = start(0.5, 1e-3, 1e-5, 0.5)
    logs = _descend(logs, x, y, groups, _GROUP_EVALUATIONS)
    if _has_faded(logs) and rows > _ALL_ROWS:
        # All the rows together may show a curve that no group does, so leave the path that choice.
        logs = start(1.0, 0.3, 0.1, 30.0)

    scales = np.exp(logs[:-4])
    slope, *narrow, ridge = np.exp(logs[-4:])
    # The evidence may explain noise by narrow atoms. A sparse model lacks most of those, so its
    # ridge must be near the variance with which a typical row is predicted from the others.
    crowd = _Group(logs, x, y, _nearest(x, logs, order[0], _PILOT_ROWS))
    noise = max(ridge, _NOISE_SHARE * crowd.typical_variance())
    # The linear part also takes over the slopes of the widest layer, which saves atoms.
    linear = ridge * slope / (scales @ scales) + 1
    best = Prior(scales, noise / linear, noise / np.array([1.0, *narrow]))
    yield best
    if rows <= _ALL_ROWS and _may_widen(logs, x, y, groups):
        ridges = best.atom_ridges / [_WIDER_RIDGE, 1, 1]
        yield Prior(scales / _WIDER, best.linear_ridge / _WIDER**2, ridges)


def _may_widen(logs: Array, x: Array, y: Array, groups: list[Array]) -> bool:
    """Whether wider atoms explain the rows nearly as well. They would extrapolate better."""
    if np.linalg.norm(np.exp(logs[:-4])) < _WIDE_ENOUGH:
        return False
    wider = logs - np.log([*np.full(x.shape[1], _WIDER), 1, *np.full(3, _WIDER_RIDGE)])
    losses = (_Group(wider, x, y, rows).value - _Group(logs, x, y, rows).value for rows in groups)
    return all(loss < _WIDER_NATS_A_ROW * len(x) for loss in accumulate(losses))


def negative_log_evidence(
    logs: Array, x: Array, y: Array, groups: list[Array]
) -> tuple[float, Array]:
    """The value to minimize, for each target and up to a constant, and its gradient."""
    solved = [_Group(logs, x, y, rows) for rows in groups]
    if any(group.failed for group in solved):
        return _FAILED, np.zeros_like(logs)
    rows = sum(map(len, groups))
    amplitude = sum(group.misfit for group in solved) / rows
    value = (rows * np.log(amplitude) + sum(group.log_determinant for group in solved)) / 2
    gradient = np.sum([group.gradient(amplitude) for group in solved], axis=0)

    apart = logs[:-4] - logs[:-4].mean()
    room = _TIE * len(apart) + apart @ apart
    gradient[:-4] += 2 * (len(apart) - 1) * apart / room
    value += (len(apart) - 1) * np.log(room)

    # Narrow layers can pass for noise, so they must earn their weight.
    over_noise = np.exp(logs[-3:-1] - logs[-1])
    pull = _THRIFT * over_noise / (1 + over_noise)
    gradient[-3:] += [*pull, -pull.sum()]
    return value + _THRIFT * np.log1p(over_noise).sum(), gradient


class _Group:
    """The covariance of some rows, factored."""

    def __init__(self, logs: Array, x: Array, y: Array, rows: Array) -> None:
        scales = np.exp(logs[:-4])
        slope, *narrow, self.ridge = np.exp(logs[-4:])
        self.weights = np.array([1.0, *narrow])
        self.shares = scales**2 / (scales @ scales)
        self.z = x[rows] * scales
        self.affine = np.column_stack([x[rows] * np.sqrt(self.shares), np.ones(len(rows))])
        self.linear = self.ridge * slope

        widest = exponents(self.z, self.z).ravel()
        self.layers = np.empty((len(SHARPNESS), len(widest)))
        for layer, sharpness in zip(self.layers, SHARPNESS, strict=True):
            np.multiply(widest, sharpness, out=layer)
            np.exp(np.clip(layer, LEAST_EXPONENT, 0.0, out=layer), out=layer)
        covariance = np.matmul(self.weights, self.layers, out=widest).reshape(len(rows), -1)
        covariance += (self.linear * self.affine) @ self.affine.T
        covariance.flat[:: len(rows) + 1] += self.ridge
        self.factor, self.failed = dpotrf(covariance.T, lower=1, overwrite_a=1)
        if not self.failed:
            self.dual = dpotrs(self.factor, y[rows], lower=1)[0]
            self.misfit = np.vdot(self.dual, y[rows]) / y.shape[1] + 1e-300
            self.log_determinant = 2 * np.log(self.factor.diagonal()).sum()

    @property
    def value(self) -> float:
        """The negative log evidence of this group alone."""
        if self.failed:
            return _FAILED
        return (len(self.z) * np.log(self.misfit) + self.log_determinant) / 2

    def typical_variance(self) -> float:
        """The lower quartile of the rows' leave-one-out variances."""
        if self.failed:
            return 0.0
        return float(np.quantile(1 / dpotri(self.factor, lower=1)[0].diagonal(), 0.25))

    def gradient(self, amplitude: float) -> Array:
        """This group's share of the gradient. It uses up the factor."""
        z, rows = self.z, len(self.z)
        lower = dpotri(self.factor, lower=1, overwrite_c=1)[0]
        # Twice the derivative by each entry of K.
        by_entry = np.dot(self.dual / (-amplitude * self.dual.shape[1]), self.dual.T)
        by_entry += lower
        by_entry += lower.T
        by_entry.flat[:: rows + 1] -= lower.diagonal()

        by_slope = self.linear * np.einsum("ij,ij->j", self.affine, by_entry @ self.affine)
        by_distance = ((SHARPNESS * self.weights) @ self.layers).reshape(rows, rows)
        by_distance *= by_entry
        by_scale = np.einsum("ij,ij->j", z, by_distance @ z) - by_distance.sum(axis=0) @ z**2
        by_scale += by_slope[:-1] - self.shares * by_slope[:-1].sum()
        by_weight = self.weights[1:] * (self.layers[1:] @ by_entry.ravel())
        by_ridge = self.ridge * by_entry.trace() + by_slope.sum()
        return np.concatenate([by_scale, np.array([by_slope.sum(), *by_weight, by_ridge]) / 2])


def _has_faded(logs: Array) -> bool:
    """Whether the atoms are so wide or so weak that only their linear part rises above noise."""
    reach = np.minimum(SHARPNESS * np.sum(np.exp(2 * logs[:-4])), 1)
    return bool(np.exp([0, *logs[-3:-1]]) @ reach**2 < _FAINT * np.exp(logs[-1]))


def _bounds(features: int) -> list[tuple[float, float]]:
    return [_LOG_SCALE_BOUNDS] * features + _LOG_WEIGHT_BOUNDS


def _descend(logs: Array, x: Array, y: Array, groups: list[Array], evaluations: int) -> Array:
    unit = _NATS * len(groups)
    values = []

    stretch = np.r_[np.ones(x.shape[1]), _WEIGHT_STRETCH]

    def objective(point: Array) -> tuple[float, Array]:
        value, gradient = negative_log_evidence(point * stretch, x, y, groups)
        values.append(value)
        return (value - values[0]) / unit, gradient * stretch / unit

    options = {"maxfun": evaluations, "ftol": _TOLERANCE, "maxcor": 20}
    bounds = np.array(_bounds(x.shape[1])) / stretch[:, None]
    found = minimize(
        objective, logs / stretch, jac=True, method="L-BFGS-B", bounds=bounds, options=options
    )
    return found.x * stretch


def _nearest(x: Array, logs: Array, row: int, count: int) -> Array:
    return np.argsort((x - x[row]) ** 2 @ np.exp(2 * logs[:-4]), kind="stable")[:count]
