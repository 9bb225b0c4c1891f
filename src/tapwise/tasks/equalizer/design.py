"""From a rough start to a tuned equalizer: decide, fit by least squares, and decide again."""

from dataclasses import replace

import numpy as np
import scipy.fft
import scipy.linalg
from numpy.lib.stride_tricks import sliding_window_view
from scipy.linalg.blas import zherk

from tapwise.core.signals import Array
from tapwise.tasks.equalizer.link import Link
from tapwise.tasks.equalizer.loop import Equalizer, Pass, polish, run

EXCERPT = 4096
"""How many symbols an equalizer is designed on."""

_REACH, _FARTHEST = 16, 96  # symbols each side of the main path: the first try, and the limit
_MOST_TAPS = 400
_ROWS_A_WEIGHT = 3
_COST_OF_A_WEIGHT = 2.0  # in noise variances; a useless weight explains 1
_RIDGE = 1e-9
_PHASE_GAINS = (0.002, 0.006, 0.015, 0.04, 0.1)
_DAMPINGS = (1 / 32, 1 / 4)  # the frequency gain over the square of the phase gain
_STEPS = (0.0, 0.004, 0.015, 0.05, 0.15)
_MEMORIES = (0, 4, 8, 16, 32, 64, 128, 256, 512)
_ECHO = 14.0  # a path counts when its correlation has this many times the power of chance
_HASTE = 0.3  # the share of the misfit that a gain of 1 must save, since fast loops slip more
_MOST_ROUNDS = 8
_SETTLED = 0.98


def fit(
    link: Link,
    symbols: range,
    targets: Array,
    phases: Array,
    delay: int,
    *,
    reach: int = 0,
    feedback: bool = False,
) -> Equalizer:
    """The least-squares equalizer for `targets` (NaN where unknown), as short as they allow."""
    spacing, rows = link.spacing, np.flatnonzero(~np.isnan(targets))
    room = min(len(rows) // _ROWS_A_WEIGHT, _MOST_TAPS)
    paths = _path_strengths(link, symbols, targets, phases, delay)
    heard = np.flatnonzero(paths > _ECHO) / spacing - _FARTHEST
    latest, spread = (int(np.max(lags, initial=0)) + 1 for lags in (heard, abs(heard)))
    reach = min(max(reach, _REACH, 4 * spread), _FARTHEST)
    lead = feedback * min(max(min(reach, room // (2 * spacing + 1)), latest + 2), room // 2)
    side = max(min(reach * spacing, (room - lead) // 2), spacing - 1)
    taps = 2 * side + 1
    turns = np.exp(1j * phases[rows])[:, np.newaxis]
    past = sliding_window_view(np.pad(np.nan_to_num(targets), (lead, 0)), lead + 1)[rows, ::-1]
    # The columns: samples, a constant, the target and the targets before it.
    table = np.empty((len(rows), taps + 2 + lead), complex)
    table[:, :taps] = link.regressors(delay - side, taps, symbols)[rows]
    table[:, taps], table[:, taps + 1 :] = 1, past * turns
    gram = zherk(1.0, table.T).conj()
    gram += np.triu(gram, 1).conj().T + _RIDGE * max(len(rows), 1) * np.eye(len(gram))

    target, core = taps + 1, [side]
    groups = [range(side - 1, -1, -1), range(side + 1, taps), range(target + 1, len(gram)), [taps]]
    kept = [list(group) for group in groups]
    for index, group in enumerate(groups):
        others = core + [column for part in kept[:index] + kept[index + 1 :] for column in part]
        kept[index] = _worthwhile(gram, others, list(group), target, len(rows))
    if max(map(len, kept[:2])) > 0.85 * side and side == reach * spacing and reach < _FARTHEST:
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


def _path_strengths(link: Link, symbols: range, targets: Array, phases: Array, delay: int) -> Array:
    """The power of the channel at each lag around `delay`, over what chance would show."""
    side = _FARTHEST * link.spacing
    window = link.window(delay - side, 2 * side + 1, symbols)
    sent = np.zeros(scipy.fft.next_fast_len(len(window)), complex)
    sent[: len(targets) * link.spacing : link.spacing] = np.nan_to_num(targets) * np.exp(
        1j * phases
    )
    matches = scipy.fft.ifft(scipy.fft.fft(window, len(sent)) * scipy.fft.fft(sent).conj())
    return abs(matches[: 2 * side + 1]) ** 2 / (np.vdot(sent, sent).real + _RIDGE)


def strongest_path(link: Link, done: Pass, symbols: range, near: int) -> int:
    """The delay, in samples, at which the decisions of a pass arrive most strongly."""
    strengths = _path_strengths(link, symbols, done.targets, done.phases, near)
    return near + int(np.argmax(strengths)) - len(strengths) // 2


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
    """Choose the step of the weights by trying some."""
    return _best(link, [replace(equalizer, step=step) for step in _STEPS], symbols)


def _best(link: Link, trials: list[Equalizer], symbols: range) -> tuple[Equalizer, Pass]:
    pairs = ((e, run(link, e, symbols)) for e in trials)
    return min(pairs, key=lambda p: p[1].misfit * (1 + _HASTE * (p[0].phase_gain + p[0].step)))


def best_memory(done: Pass) -> int:
    """The `memory` with which `polish` leaves the least error."""
    scratch = np.empty_like(done.soft), np.empty_like(done.phases)
    return min(_MEMORIES, key=lambda m: polish(done.soft, done.targets, done.phases, m, *scratch))


def refit(link: Link, done: Pass, symbols: range, delay: int, *, feedback: bool) -> Equalizer:
    """Fit an equalizer to the decisions of a pass."""
    soft, phases = np.empty_like(done.soft), np.empty_like(done.phases)
    polish(done.soft, done.targets, done.phases, best_memory(done), soft, phases)
    targets = np.where(np.isnan(soft), np.nan, done.targets)
    return fit(link, symbols, targets, phases, delay, feedback=feedback)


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
