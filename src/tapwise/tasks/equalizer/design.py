"""From a rough start to a tuned equalizer: decide, fit by least squares, and decide again."""

from dataclasses import replace

import numpy as np
import scipy.linalg
from numpy.lib.stride_tricks import sliding_window_view
from scipy.linalg.blas import zherk
from scipy.ndimage import uniform_filter1d

from tapwise.core.signals import Array
from tapwise.tasks.equalizer.loop import Equalizer, Link, Pass, hindsight_turns, run

EXCERPT = 4096
"""How many symbols an equalizer is designed on."""

_REACH, _FARTHEST = 24, 96  # symbols each side of the main path: the first try, and the limit
_MOST_TAPS = 400
_ROWS_A_WEIGHT = 3
_COST_OF_A_WEIGHT = 2.0  # in noise variances; a useless weight explains 1
_RIDGE = 1e-9
_PHASE_GAINS = (0.002, 0.006, 0.015, 0.04, 0.1)
_DAMPINGS = (1 / 32, 1 / 4)  # the frequency gain over the square of the phase gain
_STEPS = (0.0, 0.004, 0.015, 0.05, 0.15)
_MEMORIES = (4, 8, 16, 32, 64, 128, 256, 512)
_STEP_EXCERPT = 2**15
_MOST_ROUNDS = 8
_SETTLED = 0.98


def fit(
    link: Link,
    symbols: range,
    targets: Array,
    phases: Array,
    delay: int,
    *,
    reach: int = _REACH,
    feedback: bool = False,
) -> Equalizer:
    """The least-squares equalizer for `targets` (NaN where unknown), as short as they allow."""
    spacing, rows = link.spacing, np.flatnonzero(~np.isnan(targets))
    room = min(len(rows) // _ROWS_A_WEIGHT, _MOST_TAPS)
    reach = min(reach, room // (2 * spacing + feedback))
    side, lead = max(reach * spacing, spacing - 1), reach * feedback
    taps = 2 * side + 1
    turns = np.exp(1j * phases[rows])[:, np.newaxis]
    past = sliding_window_view(np.pad(np.nan_to_num(targets), (lead, 0)), lead + 1)[rows, ::-1]
    # The columns: samples, a constant, the target and the targets before it.
    table = np.empty((len(rows), taps + 2 + lead), complex)
    table[:, :taps] = link.regressors(delay - side, taps, symbols)[rows]
    table[:, taps], table[:, taps + 1 :] = 1, past * turns
    gram = zherk(1.0, table.T).conj()
    gram += np.triu(gram, 1).conj().T + _RIDGE * len(rows) * np.eye(len(gram))

    target, core = taps + 1, [side]
    groups = [range(side - 1, -1, -1), range(side + 1, taps), range(target + 1, len(gram)), [taps]]
    kept = [list(group) for group in groups]
    for index, group in enumerate(groups):
        others = core + [column for part in kept[:index] + kept[index + 1 :] for column in part]
        kept[index] = _worthwhile(gram, others, list(group), target, len(rows))
    if max(map(len, kept[:2])) > 0.85 * side and _REACH <= reach < min(
        _FARTHEST, room // (2 * spacing + feedback)
    ):
        return fit(link, symbols, targets, phases, delay, reach=2 * reach, feedback=feedback)

    used = [*kept[0][::-1], *core, *kept[1], *kept[2], *kept[3]]
    weights = np.zeros(len(gram), complex)
    weights[used] = scipy.linalg.cho_solve(
        scipy.linalg.cho_factor(gram[np.ix_(used, used)]), gram[used, target]
    )
    explained = (gram[target] @ weights).real / gram[target, target].real
    forward = weights[side - len(kept[0]) : side + 1 + len(kept[1])]
    early = min(len(phases), 256)
    frequency, phase = np.polyfit(np.arange(early), phases[:early], 1)
    return Equalizer(
        forward,
        delay - len(kept[0]),
        weights[kept[2]],
        complex(weights[taps]),
        float(phase),
        float(frequency),
        shrinkage=max(float(explained), 0.05),
    )


def _worthwhile(
    gram: Array, fixed: list[int], extra: list[int], target: int, rows: int
) -> list[int]:
    """The first few of the columns `extra`: as many as explain more than chance would."""
    if not extra:
        return extra
    order = [*fixed, *extra, target]
    last = abs(scipy.linalg.cholesky(gram[np.ix_(order, order)], check_finite=False)[:, -1]) ** 2
    noise = last[-1] / max(rows - len(order), 1)
    worth = np.cumsum(np.r_[0, last[len(fixed) : -1] - _COST_OF_A_WEIGHT * noise])
    return extra[: np.argmax(worth)]


def with_best_loop(link: Link, equalizer: Equalizer, symbols: range) -> tuple[Equalizer, Pass]:
    """Choose the gains of the phase-locked loop by trying them."""
    trials = [
        replace(equalizer, phase_gain=gain, frequency_gain=damping * gain**2)
        for gain in _PHASE_GAINS
        for damping in _DAMPINGS
    ]
    return _best(link, trials, symbols)


def with_best_step(link: Link, equalizer: Equalizer, symbols: range) -> tuple[Equalizer, Pass]:
    """Choose the step of the weights by trying some. Past the trial, the channel may yet move."""
    steps = _STEPS[len(symbols) > _STEP_EXCERPT :]
    return _best(link, [replace(equalizer, step=step) for step in steps], symbols[:_STEP_EXCERPT])


def _best(link: Link, trials: list[Equalizer], symbols: range) -> tuple[Equalizer, Pass]:
    return min(((e, run(link, e, symbols)) for e in trials), key=lambda pair: pair[1].misfit)


def hindsight(done: Pass) -> Array:
    """The phase that the loop, which cannot look ahead, left in each symbol."""
    times = np.arange(len(done.phases))
    line = done.phases[0] + times * ((done.phases[-1] - done.phases[0]) / max(times[-1], 1))

    def turns(memory: int, count: int) -> Array:
        trend = line[:count] + uniform_filter1d(
            (done.phases - line)[:count], 8 * memory + 1, mode="nearest"
        )
        return hindsight_turns(*(a[:count] for a in done[:3]), trend, float(memory))

    soft, targets = done.soft[:EXCERPT], done.targets[:EXCERPT]
    products = np.nan_to_num(soft * targets.conj())
    gains = [0.0]
    for memory in _MEMORIES:
        turn = turns(memory, EXCERPT)
        gains.append(turn @ (products.imag - turn / 2 * products.real))
    best = int(np.argmax(gains))
    return turns(_MEMORIES[best - 1], len(times)) if best else np.zeros(len(times))


def refit(link: Link, done: Pass, symbols: range, delay: int, *, feedback: bool) -> Equalizer:
    """Fit an equalizer to the decisions of a pass."""
    targets = np.where(np.isnan(done.soft), np.nan, done.targets)
    return fit(link, symbols, targets, done.phases + hindsight(done), delay, feedback=feedback)


def settle(
    link: Link, equalizer: Equalizer, symbols: range, delay: int, *, trusted: int
) -> tuple[Equalizer, Pass]:
    """Refit an equalizer to its own decisions over ever more symbols, until it gains no more.

    It is known to hold for the first `trusted`.
    """
    feedback = bool(len(equalizer.feedback))
    while (trusted := 3 * trusted) < len(symbols):
        _, done = with_best_loop(link, equalizer, symbols[:trusted])
        equalizer = refit(link, done, symbols[:trusted], delay, feedback=feedback)
    equalizer, done = with_best_loop(link, equalizer, symbols)
    for _ in range(_MOST_ROUNDS):
        if done.misfit == np.inf:
            break
        trial = refit(link, done, symbols, delay, feedback=feedback)
        trial, attempt = with_best_loop(link, trial, symbols)
        before = done.misfit
        if attempt.misfit < before:
            equalizer, done = trial, attempt
        if not attempt.misfit < _SETTLED * before:
            break
    return equalizer, done
