"""The engine of `cancel` and `identify` for paths of up to about a thousand weights."""

from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import numpy as np
from threadpoolctl import ThreadpoolController

from tapwise.core.signals import Array
from tapwise.core.threads import run_each
from tapwise.tasks.estimate import Estimate
from tapwise.tasks.lag_search import MAX_DELAY, LagSearch
from tapwise.tasks.path_fit import MAX_WEIGHTS, fit_path
from tapwise.tasks.path_model import PathModel
from tapwise.tasks.regression import Reference, Regression

SEGMENT = 2**19


@dataclass(eq=False)
class Path:
    """One output's path, in the units of the recordings."""

    weights: Array
    first_lag: int
    level: Array

    @classmethod
    def of(cls, problem: Regression, lags: range, coefficients: Array) -> "Path":
        reference, shifts = problem.reference, problem.shifts
        taps = coefficients[1:-1].reshape(len(lags), -1) * (problem.scale / reference.scale)
        weights = np.zeros((len(lags) + np.ptp(shifts), len(shifts)), taps.dtype)
        for channel, start in enumerate(shifts - shifts.min()):
            weights[start : start + len(lags), channel] = taps[:, channel]
        return cls(weights, int(lags.start + shifts.min()), reference.level)


def joined(
    paths: list[Path | None],
    x: Array,
    d: Array,
    level: Array,
    offsets: Array,
    latest: int | None = None,
) -> PathModel:
    real = [path for path in paths if path]
    first = min([path.first_lag for path in real] + ([] if latest is None else [latest]), default=0)
    stop = max((path.first_lag + len(path.weights) for path in real), default=first + 1)
    weights = np.zeros((stop - first, len(level), len(paths)), np.result_type(x, d))
    for output, path in enumerate(paths):
        if path:
            weights[path.first_lag - first :, :, output][: len(path.weights)] = path.weights
    return PathModel(
        weights.reshape(-1, *x.shape[1:], *d.shape[1:]),
        first,
        level.reshape(x.shape[1:]),
        offsets.reshape(d.shape[1:]),
    )


def cancel_short_path(d: Array, x: Array, *, nonlinear: bool = False) -> Estimate:
    columns = d.reshape(len(d), -1)
    reference = Reference.of(x.reshape(len(x), -1)[: len(d)], len(d))
    search = LagSearch(reference.rows, np.result_type(x, d).kind == "c")
    out = np.zeros(columns.shape, np.result_type(x, d))
    delays = np.zeros(columns.shape, np.int32)
    paths = []
    for k, column in enumerate(columns.T):
        fit = fit_path(Regression.of(reference, column), search)
        paths.append(
            Path.of(fit.problem, fit.lags, fit.coefficients) if fit and fit.choice.found else None
        )
        if paths[-1]:
            out[:, k] = fit.problem.scale * fit.problem.output(fit.lags, fit.coefficients)
            delays[:, k] = fit.delay()
    return Estimate(
        out,
        delays,
        np.zeros(len(paths)),
        np.array([p is not None for p in paths]),
        joined(paths, x, d, reference.level, np.zeros(len(paths))),
    )


def identify_short_path(
    inputs: list[Array], outputs: list[Array]
) -> tuple[PathModel, Array, Array, Array]:
    x, y = np.concatenate(inputs), np.concatenate(outputs)
    reference = Reference.of(x.reshape(len(x), -1), len(y))
    search = LagSearch(reference.rows, np.result_type(x, y).kind == "c")
    records = (0, *np.cumsum([len(r) for r in outputs]).tolist())
    fits = [fit_path(Regression.of(reference, c, records), search) for c in y.reshape(len(y), -1).T]
    paths = [Path.of(f.problem, f.lags, f.coefficients) if f.choice.found else None for f in fits]
    offsets = np.array([f.problem.level + f.problem.scale * f.coefficients[0] for f in fits])
    errors = np.array(
        [np.where(f.trust > 0, f.problem.scale * f.held_back_error(), np.nan) for f in fits]
    )
    return (
        joined(paths, x, y, reference.level, offsets, 0),
        np.array([f.delay() for f in fits]),
        np.array([p is not None for p in paths]),
        errors,
    )
