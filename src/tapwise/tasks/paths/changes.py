"""Following a path that drifts or switches, by least squares on neighbouring blocks."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from tapwise.core.signals import Array
from tapwise.tasks.lags import TINY, filtered, power
from tapwise.tasks.paths import normal_equations as equations
from tapwise.tasks.paths.fit import Fit, arrival, most_blocks
from tapwise.tasks.paths.lag_search import overlap, with_margin
from tapwise.tasks.paths.local_fits import Blocks, glide
from tapwise.tasks.paths.regression import Regression, quantile
from tapwise.tasks.paths.selection import (
    CONVINCING,
    RIDGE_CAUTION,
    Folds,
    beats,
    choose_lags,
    within,
)
from tapwise.tasks.paths.switches import Stretch, locate, stretches
from tapwise.tasks.paths.trust import trust_in, unevenness, whitener_for

_FEWEST_BLOCKS, _MOST_BLOCKS = 6, 64
_SAMPLES_PER_WEIGHT = 3
# How far a block's evidence carries, in blocks.
_MEMORIES = (8.0, 3.0, 1.2, 0.4, 0.2)
_FIRST_MEMORY = 3.0
_MOST_DEGREE, _MOST_TREND_WEIGHTS = 3, 640
_ATTEMPTS = 2
_SETTLED = 0.05
_MISLED = 1.15
_CELL = 128
# An error counts as loud at this many times its usual power.
_LOUD = 4.0
# Blocks pull hard at this many times the power that noise would give.
_HARD = 3.0
# A switch must cut the loss of the blocks beside it by this share.
_SHARP = 0.1
# Following a change must cut the error's power by this share.
_WORTHWHILE = 0.02


@dataclass(eq=False)
class ChangingPath:
    """A path that was followed over time."""

    lags: range
    output: Array
    coefficients: Array
    """The path at the end of the recording."""
    switches: list[int]
    """The first sample of each stretch between switches."""
    delays: list[int]


def sign_of_change(fit: Fit) -> float:
    """By how many standard errors neighbouring blocks pull the weights the same way."""
    pulls = _pulls(fit)
    pulls /= np.linalg.norm(pulls, axis=1, keepdims=True) + TINY
    count, weights = pulls.shape
    # The pulls sum to zero, which alone makes neighbours disagree a little.
    cosines = (pulls[1:].conj() * pulls[:-1]).real.sum(axis=1) + 1 / count
    return float(cosines.sum() * np.sqrt(weights / max(count - 1, 1)))


def _pulls(fit: Fit) -> Array:
    """How each block would move the weights, in units in which noise pulls alike in all ways."""
    total = fit.matrices.sum(axis=0)
    pulls = fit.matrices @ equations.solve(total, fit.ridge)
    return equations.decorrelated(pulls, total, fit.ridge)[:, 1:-1]


def follow_changes(fit: Fit) -> ChangingPath | None:
    """The path as it changes, or None if the fixed one does as well on held-back blocks."""
    lags = fit.searched
    weights = len(lags) * len(fit.problem.rows)
    # Blocks grow faster than the path, or their factors would take most of the time.
    count = int(np.count_nonzero(fit.trust)) // (max(_SAMPLES_PER_WEIGHT, weights // 40) * weights)
    count = min(count, _MOST_BLOCKS, most_blocks(fit.problem, lags))
    if count < _FEWEST_BLOCKS or not _may_change(fit):
        return None

    # The constant stays fixed, or it would follow the wanted signal's slow swings.
    problem = replace(fit.problem, target=fit.problem.target - fit.coefficients[0])
    whitened = problem.whitened(fit.whitened.whitener)
    blocks = Blocks.of(whitened, lags, fit.trust, count, fit.ridge / count, [])
    path, trust, least = None, fit.trust, power(fit.error[fit.trust > 0]).sum()
    suspects, error, size = _survey(blocks, problem)
    for _ in range(_ATTEMPTS):
        if path:
            error = problem.target - path.output
        # The fixed path's error held the change too, so colour and trust are judged afresh.
        whitened = problem.whitened(whitener_for(error, fit.trust > 0, problem.rows))
        earlier, trust = trust, trust_in(filtered(error, whitened.whitener), whitened.usable(lags))
        if path:
            if whitened is problem and unevenness(trust, earlier) < _SETTLED:
                break
            suspects, _error, size = _survey(blocks, problem)
        blocks = Blocks.of(whitened, lags, trust, count, RIDGE_CAUTION * weights / size, suspects)
        attempt = _best_path(blocks, problem, suspects)
        if attempt is None:
            break
        # Weighing misleads where the error is interference that no linear path can express.
        left = power((problem.target - attempt.output)[fit.trust > 0]).sum()
        if left > _MISLED * least:
            break
        path, least = attempt, left
        lags = overlap(lags, with_margin(path.lags))
    return path


def _may_change(fit: Fit) -> bool:
    """Quick tests: blocks pull alike, or harder than noise would, or a loud part differs."""
    if sign_of_change(fit) > CONVINCING:
        return True
    pulls = _pulls(fit)
    noise = fit.choice.losses.sum() / np.count_nonzero(fit.trust) + 1e-3
    return bool(power(pulls).sum() > _HARD * noise * pulls.shape[1]) or _differs_in_part(fit)


def _differs_in_part(fit: Fit) -> bool:
    """Whether the reference explains much of the error where that is loud.

    A stretch with a different path is distrusted, and so hardly pulls the weights at all.
    """
    squares = power(filtered(fit.error, fit.whitened.whitener)) * (fit.trust > 0)
    # The quietest eighth of each cell, so that impulses do not make it loud.
    eighths = np.add.reduceat(squares, np.arange(0, len(squares), _CELL // 8))
    cells = np.minimum.reduceat(eighths, np.arange(0, len(eighths), 8))
    loud = np.repeat(cells > _LOUD * quantile(cells, 0.5) + 1e-11, _CELL)[: len(squares)]
    if loud.sum() < _SAMPLES_PER_WEIGHT * len(fit.lags) * len(fit.problem.rows) + _CELL:
        return False
    probe = fit.of_error(fit.lags if fit.found else fit.searched, fit.trust * loud)
    return probe.found or sign_of_change(probe) > 2 * CONVINCING


def _best_path(blocks: Blocks, problem: Regression, suspects: list[int]) -> ChangingPath | None:
    """The path with the best switches and memory, or trend, unless a fixed one does as well."""
    switches = _confirmed(blocks, suspects)
    memory = np.inf
    least = previous = blocks.losses(memory, switches)
    for trial in _MEMORIES:
        losses = blocks.losses(trial, switches)
        if _gain(losses, least) > _WORTHWHILE / 10:
            memory, least = trial, losses
        elif trial <= _FIRST_MEMORY and _gain(losses, previous) < 0:
            break
        previous = losses

    degree = 0
    most = min(_MOST_DEGREE, _MOST_TREND_WEIGHTS // blocks.matrices.shape[1] - 1)
    if switches and memory == np.inf:  # the path stands still between its switches
        most = 0
    fixed, *trends = blocks.trend_losses(max(most, 0))
    for trial, losses in enumerate(trends, start=1):
        if _gain(losses, least) > (_WORTHWHILE / 10 if degree else -_WORTHWHILE / 10):
            degree, least = trial, losses

    clear = beats(least, fixed) or least.sum() < fixed.sum() / 2
    if not clear or _gain(least, fixed) < _WORTHWHILE:
        return None
    return _path(blocks, problem, memory, switches, degree)


def _gain(losses: Array, rival: Array) -> float:
    """In logarithms, so that one badly predicted block does not decide."""
    return float(np.log(rival / losses).mean())


def _confirmed(blocks: Blocks, suspects: list[int]) -> list[int]:
    """The suspected switches that help to predict the blocks beside them."""
    if not suspects:
        return []
    beside = np.searchsorted(blocks.edges, suspects)[:, np.newaxis] + [-1, 0]
    cut, whole = (
        blocks.losses(_FIRST_MEMORY, switches, beside.ravel()).reshape(-1, 2)
        for switches in (suspects, [])
    )
    return [each for each, *pair in zip(suspects, cut, whole, strict=True) if _gain(*pair) > _SHARP]


def _path(
    blocks: Blocks, problem: Regression, memory: float, switches: list[int], degree: int
) -> ChangingPath:
    """Fit all blocks, by a trend if `degree`, and glide from one block's weights to the next."""
    lags = choose_lags(
        blocks.matrices, blocks.lags, blocks.ridge, blocks.folds(memory, switches)
    ).lags
    matrices = within(blocks.matrices, blocks.lags, lags)
    if degree:
        memory, switches = _FIRST_MEMORY, []
        fits, times = blocks.trends(matrices, degree)[..., -1], blocks.centres
    else:
        folds = Folds(blocks.neighbours(memory, switches) + np.eye(len(matrices)))
        fits = equations.solve(folds.sums(matrices), blocks.ridge)
        # Weights describe the mean time of their evidence, which near an end lies to one side.
        evidence = folds.teachers * blocks.evidence
        times = evidence @ blocks.centres / (evidence.sum(axis=1) + TINY)

    outputs, delays = [], []
    for first, last in pairwise(np.searchsorted(blocks.edges, [0, *switches, blocks.edges[-1]])):
        stretch = slice(first, first + 1 if memory == np.inf else last)
        span = blocks.edges[[first, last]]
        outputs.append(glide(problem, lags, fits[stretch], times[stretch], *span))
        # The taps' sizes over time, after zeros for the lags that were found to be idle.
        sizes = np.sqrt(power(fits[stretch]).mean(axis=0))
        idle = min(2, lags.start - blocks.lags.start)
        sizes = np.insert(sizes, 1, np.zeros(idle * len(problem.rows)))
        delays.append(arrival(problem, range(lags.start - idle, lags.stop), sizes, lags))
    return ChangingPath(lags, np.concatenate(outputs), fits[-1], [0, *switches], delays)


def _survey(blocks: Blocks, problem: Regression) -> tuple[list[int], Array, float]:
    """Suspected switches, a first error that follows the changes, and the weights' squared size."""
    singles = [Stretch.of(blocks, range(b, b + 1), each) for b, each in enumerate(blocks.matrices)]
    parts = stretches(blocks, singles)
    suspects = locate(blocks, parts, problem)
    error = np.empty_like(problem.target)
    for part in singles if len(parts) == 1 else parts:
        start, stop = blocks.edges[[part.blocks.start, part.blocks.stop]]
        error[start:stop] = problem.error(blocks.lags, part.coefficients, start, stop)
    sizes = np.array([power(single.coefficients[1:-1]).sum() for single in singles])
    return suspects, error, quantile(sizes, 0.75) + TINY
