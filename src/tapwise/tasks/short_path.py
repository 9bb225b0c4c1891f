"""The engine of `cancel` for paths of up to about a thousand weights."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from tapwise.core.signals import Array
from tapwise.tasks.estimate import Estimate
from tapwise.tasks.lag_search import MAX_DELAY, LagSearch, first_arrival
from tapwise.tasks.lags import lagged, power, reached
from tapwise.tasks.path_changes import follow_changes
from tapwise.tasks.path_fit import Fit
from tapwise.tasks.path_search import MAX_WEIGHTS, find_path
from tapwise.tasks.path_tracking import track
from tapwise.tasks.paths import Path, check_channel_count, for_each_output, joined
from tapwise.tasks.regression import Reference, Regression, quantile

# A longer recording is fitted in segments, which bounds the memory and costs under 0.1% in error.
_SEGMENT = 2**19
_CELL = 32
# An estimate that makes a stretch this many times louder is wrong there.
_HARMFUL = 10.0


@dataclass(eq=False)
class _Outcome:
    """The interference in one primary over one segment."""

    interference: Array
    delays: Array
    path: Path


def cancel_short_path(d: Array, x: Array, *, nonlinear: bool = False) -> Estimate:
    """Estimate the interference in `d`, from a reference `x` of any length at the same rate."""
    primaries, references = d.reshape(len(d), -1), x.reshape(len(x), -1)
    check_channel_count(references, "reference")
    count = primaries.shape[1]
    interference = np.zeros(primaries.shape, np.result_type(d, 1j if x.dtype.kind == "c" else 1))
    delays = np.zeros(primaries.shape, np.int32)
    paths: list[Path | None] = [None] * count
    reference = None

    bounds = np.linspace(0, len(d), 1 + -(-len(d) // _SEGMENT)).astype(int).tolist()
    for start, stop in pairwise(bounds):
        # The reference on either side of a segment reaches into it through the path.
        margin = min(MAX_DELAY, stop - start) + MAX_WEIGHTS
        first, last = max(0, start - margin), max(stop, min(len(x), stop + margin))
        if first >= len(x):
            break
        reference = Reference.of(references[first:last], last - first, like=reference)
        own = slice(start - first, stop - first)
        for column, outcome in enumerate(
            _segment(reference, primaries[start:stop], own, nonlinear)
        ):
            if outcome:
                interference[start:stop, column] = outcome.interference
                delays[start:stop, column] = outcome.delays
                if paths[column] is None:
                    delays[:start, column] = outcome.delays[0]
                paths[column] = outcome.path
            elif start:
                delays[start:stop, column] = delays[start - 1, column]

    assert reference is not None
    found = np.array([path is not None for path in paths])
    return Estimate(interference, delays, np.zeros(count), found, joined(paths, reference, x, d))


def _segment(
    reference: Reference, primaries: Array, own: slice, nonlinear: bool
) -> list[_Outcome | None]:
    """Treat each primary, which lines up with the `own` part of the reference."""
    search = LagSearch(reference.rows, np.result_type(reference.rows, primaries).kind == "c")

    def treat(column: int) -> _Outcome | None:
        d = np.full(reference.rows.shape[1], np.nan, primaries.dtype)
        d[own] = primaries[:, column]
        fit = find_path(Regression.of(reference, d), search)
        outcome = _outcome(fit, nonlinear) if fit else None
        return outcome and _Outcome(outcome.interference[own], outcome.delays[own], outcome.path)

    return for_each_output(treat, primaries)


def _outcome(fit: Fit, nonlinear: bool) -> _Outcome | None:
    """Take the fixed path, then slow changes, then quick ones, each only if it helps."""
    problem = fit.problem
    target = problem.target - fit.coefficients[0]
    delays = np.zeros(len(target), np.int32)
    lags, weights = fit.searched, np.zeros((len(fit.searched), len(problem.rows)))
    output = np.zeros_like(target)

    if changing := follow_changes(fit):
        lags, output = changing.lags, changing.output
        weights = changing.coefficients[1:-1].reshape(len(lags), -1)
        for start, delay in zip(changing.switches, changing.delays, strict=True):
            delays[start:] = delay
    elif fit.found:
        lags, output = fit.lags, target - fit.error
        weights = fit.coefficients[1:-1].reshape(len(lags), -1)
        delays[:] = fit.delay()

    found = bool(changing or fit.found)
    if tracked := track(problem, lags, target - output):
        output, weights = output + tracked.output, weights + tracked.weights
        if not found:
            delays[:] = lags[first_arrival(weights)] + problem.shifts[0]
    elif not found:
        return None

    output[_harmed(target, output, problem.known)] = 0
    output[_unknown(problem, lags)] = np.nan
    return _Outcome(problem.scale * output, delays, Path.of(problem, lags, weights))


def _harmed(target: Array, output: Array, known: Array) -> Array:
    """Where the output is not in the primary: a glitch in the reference, or a muted primary."""
    starts = np.arange(0, len(target), _CELL)
    before = np.add.reduceat(power(target) * known, starts)
    after = np.add.reduceat(power(target - output) * known, starts)
    harmed = after > _HARMFUL * np.maximum(
        before, quantile(after[after > 0], 0.5) if after.any() else 0
    )
    return np.repeat(harmed, _CELL)[: len(target)]


def _unknown(problem: Regression, lags: range) -> Array:
    """Where the path carries a gap in the reference."""
    unknown = np.zeros(len(problem.target), bool)
    for gaps, shift in zip(problem.reference.gaps, problem.shifts, strict=True):
        moved = range(lags.start + shift, lags.stop + shift)
        unknown |= reached(lagged(gaps, moved, 0, len(unknown)), len(lags))
    return unknown
