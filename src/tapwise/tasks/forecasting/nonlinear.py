"""Kernel autoregressions: the choice of their lags, and the filter that learns on them."""

from dataclasses import dataclass

import numpy as np

from tapwise.core.signals import Array
from tapwise.kernel.auto import AutoKernelFilter
from tapwise.kernel.auto.curve import Curve
from tapwise.kernel.auto.state import WINDOW
from tapwise.tasks.forecasting import linear
from tapwise.tasks.forecasting.past import Autoregression, Extent, Past, Terms

SHAPES = ((2, 1), (4, 1), (7, 1), (12, 1), (8, 3), (8, 8))
"""The counts and spacings of the lags of the series that are tried."""
INPUT_DEPTHS, MOST_INPUT_TERMS = (1, 3, 6), 24
BORROWED = 10
"""How many of the linear model's best terms are tried."""
REACH, BUDGET = 1.0, 64
TRIAL = 3072
CLEARLY_BETTER, BETTER_WITH_FEWER = 0.9, 0.75
"""New terms must bring the error down to this share, as they cost the filter what it knows."""
GENEROSITY = 0.15
"""More terms are favoured by this power of their count: the filter learns to ignore some."""
TRENDING = 0.5
"""A series that a straight line explains this share of is learned as changes."""


@dataclass(slots=True)
class Learner:
    """A filter on some terms. If `on_changes`, it sees only differences from the newest sample."""

    terms: Terms
    on_changes: bool
    filter: AutoKernelFilter

    def learn(self, past: Past, start: int, stop: int) -> Array:
        """Learn the targets from `start` to before `stop`, and return the outputs for them."""
        places = np.arange(start, stop)
        usable = (past.last_seen[places] == places) & (places >= self.terms.lags.max())
        rows, base = _rows(past, self.terms, self.on_changes, places)
        targets = np.where(usable, past.values[places] - base, np.nan)
        return base + self.filter.adapt(rows, targets).output

    def outputs(self, past: Past, targets: Array, advance: bool) -> Array:
        """The outputs for these targets, without learning."""
        rows, base = _rows(past, self.terms, self.on_changes, targets)
        return base + self.filter.apply(rows, advance)

    def steady(self) -> Autoregression:
        """What has been learned, in a form that is quick to iterate."""
        return _autoregression(self.terms, self.on_changes, self.filter.curve())


def revised(
    learner: Learner | None, past: Past, seen: Array, linear_terms: Terms, extent: Extent
) -> Learner:
    """`learner`, or a new one on terms that predict the last third of `seen` clearly better."""
    lead, stop = int(linear_terms.lags[0]), int(seen[-1]) + 1
    seen = seen[-TRIAL:]
    on_changes = _is_trending(seen, past.values[seen])
    errors: dict[tuple[tuple[int, int], ...], float] = {}

    def error(pairs: list[tuple[int, int]]) -> float:
        terms = Terms.of(pairs)
        if (key := tuple(terms.pairs())) not in errors:
            errors[key] = _trial(past, seen, terms, on_changes, extent) / len(key) ** GENEROSITY
        return errors[key]

    borrowed = linear_terms.pairs()[: 1 + BORROWED]
    shapes = [[(0, lead + k * gap) for k in range(count)] for count, gap in SHAPES]
    inputs = [c for c, row in enumerate(past.table[:, seen[0] : stop]) if c and np.ptp(row) > 0]
    depths = [depth for depth in INPUT_DEPTHS if depth * len(inputs) <= MOST_INPUT_TERMS]
    extras = [[(c, lead + k) for c in inputs for k in range(depth)] for depth in depths]
    extra = min([[], *extras], key=lambda extra: error(shapes[1] + extra))
    best = min((shape + extra for shape in shapes), key=error)
    best = min([best, shapes[0] + borrowed, best + borrowed], key=error)

    if learner and learner.on_changes == on_changes:
        in_use = learner.terms.pairs()
        margin = BETTER_WITH_FEWER if len(set(best)) < len(in_use) else CLEARLY_BETTER
        if error(best) >= margin * error(in_use):
            return learner
    learner = Learner(Terms.of(best), on_changes, AutoKernelFilter(1))
    learner.learn(past, max(stop - WINDOW, 0), stop)
    return learner


def _trial(past: Past, seen: Array, terms: Terms, on_changes: bool, extent: Extent) -> float:
    """The error on the last third of `seen` of one fit to the rest."""
    split = 2 * len(seen) // 3
    taught, held = seen[:split], seen[split:]
    taught = taught[taught >= terms.lags.max()]
    if len(taught) <= len(terms.lags):
        return np.inf
    rows, base = _rows(past, terms, on_changes, taught)
    curve = Curve.fitted(rows, past.values[taught] - base, REACH, BUDGET)
    model, lead = _autoregression(terms, on_changes, curve), terms.lags[:1]
    misses = past.values[held] - past.paths(model, held - lead, lead, extent)[:, 0]
    # Between the mean square and the mean size, so that one sample does not decide.
    return float(np.mean(np.abs(misses / (extent.high - extent.low or 1)) ** 1.5))


def _rows(past: Past, terms: Terms, on_changes: bool, targets: Array) -> tuple[Array, Array]:
    """The filter's regressors, and what is to be added to its outputs."""
    rows = past.rows(terms, targets)
    if not on_changes:
        return rows, np.zeros(len(rows))
    differences = linear.relative(rows, terms)
    differences[:, 0] = 0
    return differences, rows[:, 0]


def _autoregression(terms: Terms, on_changes: bool, curve: Curve) -> Autoregression:
    return Autoregression(terms, linear.on_levels(curve, terms, False) if on_changes else curve)


def _is_trending(times: Array, values: Array) -> bool:
    if not (spread := np.ptp(values)) > 0:
        return False
    return bool(np.corrcoef(times, values / spread)[0, 1] ** 2 > TRENDING)
