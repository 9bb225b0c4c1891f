"""Fitting a fixed path by robust least squares, with its lags chosen on held-back blocks."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from tapwise.core.signals import Array
from tapwise.tasks import normal_equations as equations
from tapwise.tasks.lag_search import LagSearch, first_arrival, support
from tapwise.tasks.lags import lagged, moving_sum, power
from tapwise.tasks.regression import Regression
from tapwise.tasks.selection import Choice, Folds, beats, choose_lags, ridge_for
from tapwise.tasks.trust import trust_in, unevenness

MAX_WEIGHTS = 1024
MATRIX_BYTES = 2**26
"""The memory that the matrices of all blocks may take together."""

_BLOCKS, _FEWEST_BLOCKS = 16, 8
_SAMPLES_PER_WEIGHT = 3
_FEWEST_SAMPLES = 8
_MOST_PASSES = 8
_NEAR_ZERO = range(-4, 12)
_MARGIN = 4
# Channels whose paths start further apart than this are delayed separately.
_APART = 32
# Trust that has changed by less than this is not worth another pass.
_SETTLED = 0.02


@dataclass(eq=False)
class Fit:
    """A fixed path, with the evidence that it was chosen on."""

    problem: Regression
    searched: range
    """The lags that `matrices` cover."""
    trust: Array
    edges: Array
    matrices: Array
    ridge: float
    folds: Folds
    choice: Choice
    coefficients: Array
    error: Array

    @property
    def lags(self) -> range:
        """The lags of `coefficients`."""
        return self.choice.lags

    def delay(self) -> int:
        """The lag of the first arrival, judged with the unused lags before it in view."""
        lags = range(self.searched.start, self.lags.stop)
        total = within(self.matrices.sum(axis=0), self.searched, lags)
        return arrival(self.problem, lags, equations.solve(total, self.ridge))

    def held_back_error(self) -> Array:
        """The error of each sample under weights that were fitted without its block."""
        error = np.empty_like(self.error)
        blocks = list(pairwise(self.edges))
        sums = self.folds.sums(within(self.matrices, self.searched, self.lags))
        for total, tested in zip(sums, self.folds.tested, strict=True):
            coefficients = equations.solve(total, self.ridge)
            for start, stop in blocks[tested]:
                error[start:stop] = self.problem.error(self.lags, coefficients, start, stop)
        return error


def fit_path(problem: Regression, search: LagSearch) -> Fit | None:
    """Find and fit the path, or return None if there is too little to learn from."""
    present = np.count_nonzero(problem.known & ~problem.reference.absent)
    if present < _FEWEST_SAMPLES or not (problem.target.any() and problem.rows.any()):
        return None
    affordable = min(MAX_WEIGHTS, present // _SAMPLES_PER_WEIGHT) // len(problem.rows)
    most = max(1, min(affordable, int(np.diff(problem.records).max()) // 2))
    near_zero = _limited(_NEAR_ZERO, range(1), most)

    shifts, lags = _locate(search.strengths(problem.target), search.reach, most)
    fit = _refine(problem.shifted(shifts), lags or near_zero, search, most)
    if lags and (shifts.any() or lags.start > _NEAR_ZERO.stop or lags.stop < 0):
        # A signal that repeats is correlated a period away too; the nearer path is the likelier.
        near = _fit_once(problem, near_zero, _first_trust(problem, near_zero))
        if not fit.choice.found or (near.choice.found and not _far_better(fit, near)):
            near = _refine(problem, near_zero, search, most)
            fit = near if near.choice.found and not _clearly_better(fit, near) else fit
    return _plain_if_better(fit)


def refit(fit: Fit, problem: Regression, trust: Array) -> Fit:
    """Fit another problem on the lags that were searched."""
    return _fit_once(problem, fit.searched, trust)


def within(matrices: Array, lags: range, kept: range) -> Array:
    """The matrices for the `kept` part of their `lags`."""
    if kept == lags:
        return matrices
    channels = (matrices.shape[-1] - 2) // len(lags)
    first = (kept.start - lags.start) * channels
    return equations.restricted(matrices, np.arange(first, first + len(kept) * channels))


def arrival(problem: Regression, lags: range, coefficients: Array) -> int:
    """The lag of the first arrival, by way of the channels that are delayed like the strongest."""
    weights = coefficients[1:-1].reshape(len(lags), -1)
    shift = problem.shifts[np.argmax(power(weights).sum(axis=0))]
    return int(lags[first_arrival(weights[:, problem.shifts == shift])] + shift)


def block_edges(problem: Regression, lags: range, trust: Array, count: int) -> Array:
    """Cut the recording into blocks that say about as much about the path as each other."""
    energy = lagged(power(problem.rows).sum(axis=0), lags, 0, len(trust))
    information = trust * moving_sum(np.minimum(energy, 4 * len(problem.rows)), len(lags))
    shares = [np.cumsum(part) / (part.sum() or 1) for part in (information, trust > 0)]
    progress = 0.75 * shares[0] + 0.25 * shares[1]
    inner = np.searchsorted(progress, progress[-1] * np.arange(1, count) / count) + 1
    return np.unique(np.concatenate([[0], inner, [len(trust)]]))


def most_blocks(problem: Regression, lags: range) -> int:
    """How many blocks' matrices fit in the memory set aside for them."""
    size = (len(lags) * len(problem.rows) + 2) ** 2 * problem.target.itemsize
    return max(_FEWEST_BLOCKS, MATRIX_BYTES // size)


def _locate(strengths: Array, reach: int, most: int) -> tuple[Array, range]:
    """A shift for each channel, and the lags to start with: none if no lag stands out."""
    shifts = np.zeros(len(strengths), int)
    spans = {
        channel: support(row, int(np.argmax(row)), most)
        for channel, row in enumerate(strengths)
        if row.max() > 1
    }
    if not spans:
        return shifts, range(0)
    main = spans[int(np.argmax(strengths.max(axis=1)))]
    for channel, span in spans.items():
        if abs(span.start - main.start) > _APART:
            shifts[channel] = span.start - main.start
    lags = _standing_out(strengths, shifts, reach, main[len(main) // 2] - reach, most)
    return shifts, _limited(_with_margin(lags), lags, most)


def _standing_out(strengths: Array, shifts: Array, reach: int, about: int, most: int) -> range:
    aligned = np.max([np.roll(*pair) for pair in zip(strengths, -shifts, strict=True)], axis=0)
    places = support(aligned, about + reach, most)
    return range(places.start - reach, places.stop - reach)


def _with_margin(lags: range) -> range:
    return range(lags.start - _MARGIN - len(lags) // 16, lags.stop + 2 * _MARGIN + len(lags) // 4)


def _limited(lags: range, core: range, most: int) -> range:
    """At most `most` of `lags`, which keep the `core` and give up both margins alike."""
    if len(lags) <= most:
        return lags
    start = core.start - (core.start - lags.start) * (most - len(core)) // (len(lags) - len(core))
    return range(start, start + most)


def _first_trust(problem: Regression, lags: range) -> Array:
    usable = problem.usable(lags)
    calm = usable & ~problem.touched(problem.reference.glitches, lags)
    return trust_in(
        problem.target, calm if calm.sum() > usable.sum() / 2 else usable, unexplained=True
    )


def _refine(problem: Regression, lags: range, search: LagSearch, most: int) -> Fit:
    """Fit and reweigh in turn, and widen the lags while that pays."""
    fit = _fit_once(problem, lags, _first_trust(problem, lags))
    for _ in range(_MOST_PASSES - 1):
        lags = _widened(fit, search, most)
        trust = trust_in(fit.error, problem.usable(lags))
        same = lags == fit.searched and unevenness(trust, fit.trust) < _SETTLED
        if same and np.vdot(fit.error, fit.error * trust).real > 0 and not _masked(fit, trust):
            break
        fit = _fit_once(problem, lags, trust)
    return fit


def _masked(fit: Fit, trust: Array) -> bool:
    """Whether a few samples that the new trust rejects made up much of the fit's loss."""
    squares = power(fit.error)
    shares = [(t @ squares) / (t.sum() or 1) for t in (fit.trust, trust)]
    return bool(shares[0] > 1.5 * shares[1] and fit.trust.max() < 1e12)


def _widened(fit: Fit, search: LagSearch, most: int) -> range:
    """More lags, where the path reaches the end of those searched or the error shows more."""
    searched, kept = fit.searched, fit.lags
    start, stop = searched.start, searched.stop
    if fit.choice.found:
        if kept.stop > stop - max(2, len(searched) // 10):
            stop += len(searched)
        if kept.start < start + 2:
            start -= max(2 * _MARGIN, len(searched) // 2)
    strengths = search.strengths(fit.error * (fit.trust > 0))
    middle = searched[len(searched) // 2]
    seen = _standing_out(strengths, fit.problem.shifts, search.reach, middle, most)
    if seen.start < start:
        start = _with_margin(seen).start
    if seen.stop > stop:
        stop = _with_margin(seen).stop
    return _limited(range(start, stop), searched, most)


def _fit_once(problem: Regression, lags: range, trust: Array) -> Fit:
    edges = block_edges(problem, lags, trust, min(_BLOCKS, most_blocks(problem, lags)))
    matrices = equations.block_matrices(problem.rows, lags, problem.target, trust, edges)
    total, samples = matrices.sum(axis=0), int(np.count_nonzero(trust))
    ridge = ridge_for(total, samples)
    # With plenty of samples, leaving out a quarter changes little and saves half the time.
    folds = Folds.interleaved(len(matrices), 4 if samples > 20 * len(total) else 8)
    choice = choose_lags(matrices, lags, ridge, folds)
    coefficients = equations.solve(within(total, lags, choice.lags), ridge)
    error = problem.error(choice.lags, coefficients)
    return Fit(problem, lags, trust, edges, matrices, ridge, folds, choice, coefficients, error)


def _error_ratio(fit: Fit, rival: Fit) -> float:
    """The error power of a fit over a rival's, on the samples and with the trust of both."""
    trust = np.sqrt(fit.trust * rival.trust)
    return float(trust @ power(fit.error) / (trust @ power(rival.error) or 1))


def _far_better(fit: Fit, rival: Fit) -> bool:
    return _error_ratio(fit, rival) < 0.1


def _clearly_better(fit: Fit, rival: Fit) -> bool:
    trust = np.sqrt(fit.trust * rival.trust)
    mine, theirs = (_block_sums(f.held_back_error(), trust, fit.edges) for f in (fit, rival))
    return beats(mine, 0.98 * theirs)


def _block_sums(error: Array, trust: Array, edges: Array) -> Array:
    return np.add.reduceat(trust * power(error), edges[:-1])


def _plain_if_better(fit: Fit) -> Fit:
    """Prefer plain least squares where the loud errors are interference that it can reduce."""
    everywhere = (fit.trust > 0).astype(float)
    if not fit.choice.found or unevenness(fit.trust, everywhere) < _SETTLED:
        return fit
    error_power = everywhere @ power(fit.error) / everywhere.sum()
    plain = _fit_once(fit.problem, fit.searched, everywhere / (error_power or 1))
    if (
        not plain.choice.found
        or everywhere @ power(plain.error) > 0.98 * error_power * everywhere.sum()
    ):
        return fit
    mine, theirs = (_block_sums(f.held_back_error(), everywhere, fit.edges) for f in (plain, fit))
    if mine.sum() < 0.98 * theirs.sum() and np.median(mine / np.maximum(theirs, 1e-300)) < 1.1:
        return plain
    return fit
