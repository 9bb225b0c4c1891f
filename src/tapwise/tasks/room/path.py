"""Learning the echo in one stretch: its fine delay, the path's length, any distortion."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from tapwise.core.signals import Array
from tapwise.linear.echo import loops
from tapwise.linear.echo.layout import Layout
from tapwise.tasks.room.alignment import lateness
from tapwise.tasks.room.curve import terms, through
from tapwise.tasks.room.mixing import mixed
from tapwise.tasks.room.passes import Passes
from tapwise.tasks.room.spectra import TINY
from tapwise.tasks.room.stretches import Stretch

_BLOCK_SECONDS = 0.016
_TAILS = (0.256, 0.512, 1.024)
_UNFINISHED = 0.1  # a path is too short if its last quarter lowers the log error by this
_ALIGNMENTS = 3
_WORTH_MOVING = 2e-7  # seconds
_WORTH_KEEPING = 0.005  # in log energy
_WORTH_REPEATING = 0.1
_CURVE_ROUNDS = 4


@dataclass(eq=False)
class Echo:
    """What was learned of a stretch."""

    estimate: Array
    shifts: Array
    """At each sample, the delay of the response's first tap."""
    response: Array
    """``(taps, channels)``"""


def learn_echo(
    d: Array, own: slice, x: Array, offset: int, stretch: Stretch, rate: float, nonlinear: bool
) -> Echo:
    """Estimate the echo in `d`, learning only from its `own` part.

    ``x[:, offset + n]`` was played when ``d[n]`` was heard. Both are of about unit size, and NaN
    in `d` is a sample that cannot be believed.
    """
    layout = Layout.fitting(rate, _BLOCK_SECONDS * rate, _TAILS[0])
    count = -(-len(d) // layout.block) * layout.block
    heard = _emphasized(np.pad(d, (0, count - len(d)), constant_values=np.nan), layout)
    target = np.full_like(heard, np.nan)
    target[own] = heard[own]
    shifts = round(stretch.delay) - layout.lead + stretch.drift * np.arange(count)

    def reference(source: Array, delays: Array) -> Array:
        places = offset + np.arange(-layout.taps, count) - np.pad(delays, (layout.taps, 0), "edge")
        values = np.empty((len(source), len(places)), np.float32)
        for row, read in zip(source, values, strict=True):
            loops.interpolate(row, places, loops.SINCS, read)
        return _emphasized(values, layout)

    passes = Passes(layout, reference(x, shifts), target)
    passes.run(1)
    for _ in range(_ALIGNMENTS):
        late = lateness(target, passes.through(passes.filter.response()), rate)
        if np.std(late) < _WORTH_MOVING * rate:
            break
        passes, gain = _better(passes, reference(x, shifts + late))
        shifts = shifts + late if gain else shifts
        if gain < _WORTH_REPEATING:
            break

    played = x
    for _ in range(_CURVE_ROUNDS * nonlinear):
        curved = _distorted(passes, x, played, partial(reference, delays=shifts))
        passes, gain = _better(passes, reference(curved, shifts))
        played = curved if gain else played
        if gain < _WORTH_REPEATING:
            break

    echoes = passes.to_and_fro()
    for tail in _TAILS[1:]:
        if not _is_cut_short(passes):
            break
        layout = Layout.fitting(rate, _BLOCK_SECONDS * rate, tail)
        passes = passes.lengthened(layout, reference(played, shifts))
        passes.to_and_fro()
        echoes = passes.to_and_fro()

    estimate = mixed(heard, echoes, layout.block)
    loops.undo_emphasis(estimate, 0.0, layout.emphasis, estimate)
    return Echo(estimate[: len(d)], shifts[: len(d)], passes.filter.response())


def _emphasized(signal: Array, layout: Layout) -> Array:
    emphasized = signal.copy()
    emphasized[..., 1:] -= np.float32(layout.emphasis) * signal[..., :-1]
    return emphasized


def _better(passes: Passes, x: Array) -> tuple[Passes, float]:
    """Carry on with the reference `x` if it lowers the error. Also return by how much, or 0."""
    rival = passes.with_reference(x)
    old, new = (sum(map(each.misfit, each.to_and_fro())) / 2 for each in (passes, rival))
    return (rival, old - new) if old - new > _WORTH_KEEPING else (passes, 0.0)


def _is_cut_short(passes: Passes) -> bool:
    ending = passes.filter.response()
    ending[: 3 * len(ending) // 4] = 0
    fixed = passes.through(passes.filter.response())
    return passes.misfit(fixed - passes.through(ending)) - passes.misfit(fixed) > _UNFINISHED


def _distorted(
    passes: Passes, x: Array, played: Array, reference: Callable[[Array], Array]
) -> Array:
    """`played`, improved by the broken-line function of `x` that best explains the error."""
    response, shapes = passes.filter.response(), terms(x, float(np.abs(x).max()))
    error = passes.target - passes.through(response)
    known = ~np.isnan(error)
    error[~known] = 0
    energies = np.mean(error.reshape(-1, passes.layout.block) ** 2, axis=1)
    weights = known * np.repeat((energies + energies.mean() + TINY) ** -0.5, passes.layout.block)
    columns = [through(reference(shape), response) * weights for shape in shapes]
    sizes = np.linalg.lstsq(np.transpose(columns), error * weights, rcond=1e-4)[0]
    return played + np.tensordot(sizes, shapes, 1).astype(x.dtype)
