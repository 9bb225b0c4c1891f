"""Following an interferer that comes and goes, such as a talker, once it has left its marked place.

Levels cannot tell it from the target, but directions can. The target's direction is learned while
the marked noise is still heard, and is then held. The interferer has moved where three things are
true: the marked noise is gone, a source that was not heard before has come, and the target is still
at its place. From then on, while the target is heard, the cells that are surely not its own are
taken as noise.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.ndimage import (
    distance_transform_edt,
    find_objects,
    grey_closing,
    grey_opening,
    label,
    uniform_filter1d,
)

from tapwise.core.signals import Array
from tapwise.tasks.directions import (
    directions_of,
    fit_source,
    likelihood,
    other_source,
    shares,
    whitener_for,
)

_SYLLABLE = 8  # frames
# A source is heard in a frame where it has this share of the cells.
_HEARD = 0.25
# A source is new if it was never heard at more than this share of its present strength.
_NEW = 0.35
# A little of the target in the noise would cancel much of it, so a cell must leave no more doubt
# than this. Two or three channels cannot be so sure: each after the first gives a factor of ten.
_DOUBT = 1e-3


@dataclass(eq=False)
class _Cells:
    """The directions of some cells, and which are as loud as the marked noise."""

    directions: Array
    loud: Array

    @classmethod
    def of(cls, spectra: Array, whitener: Array, usual_power: Array) -> Self:
        return cls(directions_of(spectra, whitener), np.vecdot(spectra, spectra).real > usual_power)

    def __getitem__(self, frames: Array) -> Self:
        return type(self)(self.directions[:, frames], self.loud[:, frames])

    def blocks(self, span: int) -> list[Self]:
        """Pieces of about `span` frames, within which a source is taken to stand still."""
        return [self[frames] for frames in _blocks(np.arange(self.loud.shape[1]), span)]

    def source(self) -> Array:
        """All that is heard in them, as one source."""
        return fit_source(self.directions, self.loud)

    def besides(self, source: Array) -> tuple[Array, Array]:
        """What else is heard in them, and its share of each."""
        return other_source(self.directions, likelihood(self.directions, source), self.loud)

    def strengths(self, *sources: Array) -> Array:
        """For each source, its share of the cells in each frame."""
        found = shares([likelihood(self.directions, source) for source in sources], self.loud)
        return (found * self.loud).mean(axis=1)


def find_moved_cells(
    some_bins: Array, all_bins: Callable[[Array], Array], is_marked: Array, span: int
) -> Array | None:
    """The cells, ``(frames, bins)``, of an interferer that has moved, or None if it has not.

    `some_bins` is ``(bins, frames, channels)``, and `all_bins` gives the same in full for the
    frames that it is asked for. A source that is silent for `span` frames counts as gone.
    """
    marked = _thinned(np.flatnonzero(is_marked), span)
    anywhere = _thinned(np.arange(len(is_marked)), span)
    cells = _Cells.of(some_bins, *_scale(some_bins[:, anywhere], some_bins[:, marked]))
    learning, moved = _find_move(cells, is_marked, marked, span)
    if not moved.any():
        return None

    marked_spectra = all_bins(marked)
    scale = _scale(all_bins(anywhere), marked_spectra)
    noise = _Cells.of(marked_spectra, *scale).source()
    target, _ = _Cells.of(all_bins(learning), *scale).besides(noise)
    sure = 1 - max(_DOUBT, 0.1 ** (some_bins.shape[2] - 1))
    found = np.zeros((len(is_marked), len(target)), bool)
    for run in _runs(moved):
        for block in _blocks(run, span):
            _, of_other = _Cells.of(all_bins(block), *scale).besides(target)
            found[block] = sure < of_other.T
    return found


def _find_move(cells: _Cells, is_marked: Array, marked: Array, span: int) -> tuple[Array, Array]:
    """The frames to learn the target from, and whether to follow the interferer in each frame."""
    moved, noise = np.zeros_like(is_marked), cells[marked].source()
    of_noise, of_others = cells.strengths(noise, cells.source())
    heard = uniform_filter1d(of_noise, _SYLLABLE) > of_noise[marked].mean() / 2
    gone = grey_opening(~heard & ~is_marked, span, mode="constant")
    # Time is counted away from the marks, which may come after the rest.
    since_marks = distance_transform_edt(~is_marked)
    before = np.flatnonzero(~gone & ~is_marked)
    before = before[np.argsort(since_marks[before], kind="stable")]
    learning = np.sort(before[of_others[before] > _HEARD][:span])
    if not gone.any() or len(learning) < span / 4:
        return learning, moved

    target, _ = cells[learning].besides(noise)
    # The last of the frames before may already have the new source.
    earlier = cells[_thinned(before[: len(before) * 4 // 5], 2 * span)]
    known = (target, noise, earlier.source())
    for gap in _runs(~is_marked):
        for run in (gap[places] for places in _runs(gone[gap])):
            has_target = _has_target(cells[run], target, span)
            both = has_target & _has_new(cells[run], earlier, known, span)
            if both.sum() >= max(span, has_target.sum() / 2):
                later = gap[since_marks[gap] >= since_marks[run[both]].min()]
                moved[later] = _has_target(cells[later], target, span)
                break
    return learning, moved


def _has_target(cells: _Cells, target: Array, span: int) -> Array:
    """In which frames the target is at its place, or only pausing."""
    strength = [
        block.strengths(target, block.besides(target)[0])[0] for block in cells.blocks(span)
    ]
    return grey_closing(uniform_filter1d(np.concatenate(strength), _SYLLABLE) > _HEARD, 2 * span)


def _has_new(cells: _Cells, earlier: _Cells, known: tuple[Array, ...], span: int) -> Array:
    """In which frames a source is heard that `earlier` lacks. The target is the first `known`."""
    flags = []
    for block in cells.blocks(span):
        other, _ = block.besides(known[0])
        then, now = (np.quantile(c.strengths(other, *known)[0], 0.95) for c in (earlier, block))
        flags.append(np.full(block.loud.shape[1], then < _NEW * now))
    return np.concatenate(flags)


def _scale(anywhere: Array, marked: Array) -> tuple[Array, Array]:
    """For each bin, a whitener that suits the whole recording, and the marked noise's power."""
    power = np.vecdot(marked, marked).real
    return whitener_for(anywhere), np.median(power, axis=1, keepdims=True)


def _runs(flags: Array) -> Iterator[Array]:
    return (np.arange(run.start, run.stop) for (run,) in find_objects(label(flags)[0]))


def _blocks(run: Array, span: int) -> list[Array]:
    return np.array_split(run, max(round(len(run) / span), 1))


def _thinned(frames: Array, most: int) -> Array:
    return frames[:: -(-len(frames) // most)]
