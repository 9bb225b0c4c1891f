"""One microphone's live state, and what is done with it at each block."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tapwise.core.signals import Array
from tapwise.linear.echo import loops
from tapwise.linear.echo.arrivals import arrivals, through
from tapwise.linear.echo.balance import Balance
from tapwise.linear.echo.clock import MOST_DRIFT, Clock
from tapwise.linear.echo.finder import Finder, correlate, note_reference
from tapwise.linear.echo.jumps import best_lag
from tapwise.linear.echo.layout import LOOKAHEAD, Layout
from tapwise.linear.frequency.partitions import (
    ERROR_REAL,
    EVIDENCE,
    MISFIT,
    VARIANCE,
    Partitions,
    transform,
)

_LEARNING, _TRACKING = (1e-5, 4.8, 0.15, 0.02), (1e-5, 4.8, 0.4, 0.1)
"""The room filter's wander, pursuit, floor and idle level, while new and once settled.

See ``kalman_block``.
"""

_SPARE = 96  # blocks that the buffers take in before their contents are moved back
_USUAL_ONSET = 0.03  # seconds: before its delay is known, an echo may start anywhere in these
_OFFSET_RATE = 0.03
_FAINT = 1e-100  # the unit of a signal that has been silent so far
_HEADROOM = 3e5  # signals may outgrow their units by this much before 32 bits are at risk

_GAIN_DOUBT = 10.0  # holds it at 1 while the echo is too faint to judge
# The output's gain, which follows limiters and volume controls.
_GAIN_RATE, _MOST_GAIN = 0.66, 1.5
# An echo that is louder still, by so many standard deviations for so many blocks, was turned up.
_SURELY, _TURNED_UP, _MOST_TURN = 6.0, 3, 30.0
# Trust lets the output through. Before there is enough, a block that gains much may pass.
_SOME_TRUST, _ENOUGH_TRUST, _MOST_TRUST = 1.5, 5.0, 100.0
_PROMISING = 0.55
_FIRM_TRUST = 15.0  # from here the path knows its scale better than the signals' levels do

# Losing the echo. Spans of time are in blocks, and shares are of the microphone's energy.
_ASTRAY = -0.18  # an error this much like the echo's negative means that the echo has moved
_JUMP_CHECKS = (2, 4, 8, 16)
_TELLING = 5  # the partitions by which a path is recognized
_LOST = 5
_FITTING, _WORKING = 0.1, 0.2
_FAILING, _LONG_MEMORY = 0.8, 0.995
_SNAPSHOT_EVERY = 8
_AUDIBLE = 0.003  # an echo that fills less of the spectrum would steer the clock at random

# Finding it again.
_SEARCH_EVERY, _LONGEST_WAIT = 4, 256
_REPLAY = 32  # a new filter learns from so many past blocks before it takes over
_JUDGED = 12  # and must beat the old one on these
_BETTER, _JUMP_BETTER = 0.93, 0.6

# Reaching a nearer loudspeaker, or a direct sound that is weaker than a reflection.
_FIRST_LOOK, _LONGEST_LOOK = 20, 512
_LOOKED_AT = 16
_UNEXPLAINED = 0.03
_MARKED = 0.1  # the new partitions' doubt, as a share of the path's power


@dataclass(slots=True)
class Path:
    """A room filter, with its own view of the signals."""

    partitions: Partitions
    spectra: Array
    window: Array
    target: Array
    echo: Array
    played_unit: float = 0.0
    heard_unit: float = 0.0
    emphasized: float = 0.0

    @classmethod
    def empty(cls, layout: Layout, channels: int, onset: float = 0.0) -> Self:
        """A path that knows nothing."""
        partitions, block = layout.empty_filter(channels, onset), layout.block
        window, target, echo = (
            np.zeros(s, np.float32) for s in ((channels, 2 * block), block, block)
        )
        return cls(
            partitions,
            partitions.empty_spectra(layout.partitions),
            window,
            target,
            echo,
            _FAINT,
            _FAINT,
        )


@dataclass(slots=True)
class Tracker:
    """Recent samples, the path, and the search for a better one.

    The output runs `LOOKAHEAD` samples and one block behind the input.
    """

    played: Array
    heard: Array
    filled: int
    ready: Array
    path: Path
    clock: Clock
    finder: Finder
    balance: Balance
    trusted: Array
    """The weights as they were when they last fitted well."""
    errors: Array
    """A ring of the last blocks' error energies, in the microphone's own units."""
    blocks: int = 0
    found: bool = False
    trust: float = 0.0
    """A running sum of the logs of how much the filter has lowered each block."""
    placed: bool = False
    """Whether the filter has been put at the echo's delay."""
    lead: float = 0.0
    """Where the strongest part of the path lies in the filter."""
    low: float = 0.0
    high: float = 0.0
    offset: float = 0.0
    """The level about which the microphone swings, apart from its echo."""
    gain: float = 0.0
    match: float = 0.0
    match_weight: float = 0.0
    leftover: float = 1.0
    """The running share of the microphone's energy that the filter leaves."""
    long_left: float = 0.0
    long_heard: float = 0.0
    """With `long_left`: the same energies over the last few seconds."""
    louder: int = 0
    """For how many blocks the echo has been louder than predicted."""
    astray: int = 0
    lost_at: int = 0
    """The block at which the path stopped fitting; 0 while it fits."""
    next_search: int = 0
    wait: int = _SEARCH_EVERY
    next_snapshot: int = 0
    next_look: int = 0
    """The block at which to look for sound that arrives before the filter's first tap."""
    look_wait: int = _FIRST_LOOK

    @classmethod
    def empty(cls, layout: Layout, channels: int, longest_delay: int) -> Self:
        """A tracker that has heard nothing."""
        past = longest_delay // layout.block + layout.partitions + _REPLAY + 4
        path, size = Path.empty(layout, channels), (past + _SPARE) * layout.block
        return cls(
            played=np.zeros((channels, size)),
            heard=np.full(size, np.nan),
            filled=past * layout.block,
            ready=np.zeros(layout.block),
            path=path,
            clock=Clock(),
            finder=Finder.empty(layout, longest_delay),
            balance=Balance.empty(channels),
            trusted=path.partitions.weights.copy(),
            errors=np.zeros(_REPLAY),
        )

    @property
    def least_filled(self) -> int:
        """How much of the past the buffers always hold."""
        return len(self.heard) - _SPARE * len(self.ready)

    def process(self, layout: Layout, longest_delay: int) -> None:
        """Turn the block just filled into `ready`."""
        self.blocks += 1
        clock = self.clock
        if len(self.played) > 1 and self.balance.take(
            self.played, self.filled - layout.block, self.filled
        ):
            self._rebalance(layout)
        known = self._step(layout, self.path, 0, clock.shift)
        if known < 0:
            was_silent = _FAINT in (self.path.heard_unit, self.path.played_unit)
            self.path = self._learned_afresh(layout, clock.shift, 1 if was_silent else _REPLAY)[0]
            self.trusted[:] = 0
            known = float(np.isfinite(self.path.partitions.bins).all())
            self.path.echo[~np.isfinite(self.path.echo)] = 0
        old_gain = self.gain
        if known:
            self._supervise(layout, longest_delay)
        else:
            self.gain, self.errors[self.blocks % _REPLAY] = float(self.found), 0.0
        path = self.path
        path.emphasized = loops.finish(
            path.echo, path.emphasized, layout.emphasis, old_gain * path.heard_unit,
            self.gain * path.heard_unit, self.heard, self.filled - LOOKAHEAD - layout.block,
            self.low, self.high, self.offset, self.ready,
        )  # fmt: skip
        clock.advance(layout.block, layout.rate)
        if not 0 <= clock.shift <= longest_delay:
            clock.shift = float(longest_delay) if clock.shift > 0 else 0.0
        if self.filled == len(self.heard):
            self.filled = kept = self.least_filled
            self.played[:, :kept], self.heard[:kept] = self.played[:, -kept:], self.heard[-kept:]

    def _rebalance(self, layout: Layout) -> None:
        """Level the channels around the one that matters most, and keep the path in step."""
        held = self.path.partitions
        learned = np.sum(held.weights[:, :, :VARIANCE] ** 2, axis=(0, 2, 3))
        gains = self.balance.level(int((learned if self.found else self.balance.energies).argmax()))
        self.played[:, : self.filled] *= gains[:, np.newaxis]
        held.rescale(gains)
        self.trusted[:] = 0
        for age in range(layout.partitions + 1, 0, -1):
            self._read(layout, self.path, age, self.clock.shift)

    def _read(self, layout: Layout, path: Path, age: int, shift: float) -> float:
        """Give `path` the reference for the block `age` blocks ago, and return its energy."""
        block, drift = layout.block, self.clock.pace
        if age:
            shift = max(shift - age * block * drift, 0.0)
        start = self.filled - LOOKAHEAD - (age + 1) * block - shift
        pace = 1 - drift if shift > 2 * block * MOST_DRIFT else 1.0
        energy = loops.read_reference(
            self.played, start, pace, loops.SINCS, layout.emphasis, path.played_unit, path.window,
            path.partitions.samples,
        )  # fmt: skip
        transform(path.window, path.spectra, self.blocks - age, path.partitions.spectrum)
        return energy

    def _step(self, layout: Layout, path: Path, age: int, shift: float) -> float:
        """Learn a block. Return the share of it that is known, or −1 if the units are outgrown."""
        energy = self._read(layout, path, age, shift)
        start = self.filled - LOOKAHEAD - (age + 1) * layout.block
        self.low, self.high = loops.read_target(
            self.heard, start, self.low, self.high, self.offset, layout.emphasis, path.heard_unit,
            path.target,
        )  # fmt: skip
        if not energy < _HEADROOM**2 or self.high - self.low > _HEADROOM * path.heard_unit:
            return -1.0
        tracking = _LEARNING if age or self.lost_at or self.trust < _MOST_TRUST / 2 else _TRACKING
        known = path.partitions.learn(
            path.spectra, self.blocks - age, path.target, path.echo, layout.taps, tracking
        )
        return known if math.isfinite(path.partitions.totals.item(MISFIT)) else -1.0

    def _supervise(self, layout: Layout, longest_delay: int) -> None:
        """Judge the block just learned: set the gain, steer the clock, look for a lost echo."""
        held = self.path.partitions
        heard, left, match, weight, lag, lag_weight = loops.measure(held.bins)
        self.errors[self.blocks % _REPLAY] = left * self.path.heard_unit**2
        self._keep_score(heard, left)
        # The error's sum, which the emphasis has shrunk, shows what is left of the offset.
        total = held.bins.item(ERROR_REAL, 0) * self.path.heard_unit
        self.offset += _OFFSET_RATE * total / (layout.block * (1 - layout.emphasis))
        evidence = held.totals.item(EVIDENCE)
        misfit = held.totals.item(MISFIT) / (evidence + 0.01)
        self.astray = self.astray + 1 if misfit < _ASTRAY and left > _FITTING * heard else 0

        if self._relocate(layout, longest_delay):
            _, _, match, weight, _, _ = loops.measure(self.path.partitions.bins)
            self.astray = 0
            self.match = self.match_weight = self.long_left = self.long_heard = 0.0
        elif self.placed:
            if evidence > _AUDIBLE:
                self.clock.correct(lag, lag_weight, layout.rate)
            if self.blocks >= self.next_snapshot and evidence > 0.1 and abs(misfit) < 0.08:
                self.trusted[:] = held.weights
                self.next_snapshot = self.blocks + _SNAPSHOT_EVERY
            if self.blocks >= self.next_look and evidence > 0.1 and left > _UNEXPLAINED * heard:
                self._look_earlier(layout)

        is_louder = match > _MOST_GAIN * weight and (match - weight) ** 2 > _SURELY**2 * weight > 0
        self.louder = self.louder + 1 if is_louder else 0
        if self.louder == _TURNED_UP and self.placed:
            self._turn_up(min(match / weight, _MOST_TURN))

        self.match += _GAIN_RATE * (match - self.match)
        self.match_weight += _GAIN_RATE * (weight - self.match_weight)
        believed = self.found or (left < _PROMISING * heard and self.trust > _SOME_TRUST)
        gain = (self.match + _GAIN_DOUBT) / (self.match_weight + _GAIN_DOUBT) if believed else 0.0
        self.gain = 0.0 if gain < 0 else gain if gain < _MOST_GAIN else _MOST_GAIN

    def _turn_up(self, gain: float) -> None:
        """Scale the path. Learning a louder one would be slow, since it looks like near talk."""
        held = self.path.partitions
        held.weights[:, :, :VARIANCE] *= gain
        held.weights[:, :, VARIANCE] *= gain**2
        held.totals[MISFIT] = self.louder = 0

    def _keep_score(self, heard: float, left: float) -> None:
        """Follow how much of the microphone's energy the filter leaves."""
        share = (left + 1e-30) / (heard + 1e-30)
        self.leftover += 0.15 * ((share if share < 1.5 else 1.5) - self.leftover)
        self.long_left = _LONG_MEMORY * self.long_left + left
        self.long_heard = _LONG_MEMORY * self.long_heard + heard
        if share > 1 or self.trust < _MOST_TRUST:
            trust = self.trust - (
                1 if share > math.e else -1 if share < 1 / math.e else math.log(share)
            )
            self.trust = trust if trust > 0 else 0.0
        self.found = self.trust > (0 if self.found else _ENOUGH_TRUST)
        if _FIRM_TRUST < self.trust < _MOST_TRUST:
            self.path.partitions.keep_scale()

    def _relocate(self, layout: Layout, longest_delay: int) -> bool:
        """Look for the echo if it is not where the filter is. Return whether the filter moved."""
        lost_for = self.blocks - self.lost_at
        if self.astray == _LOST and not 0 < lost_for < _REPLAY:
            self.lost_at, self.wait = self.blocks - self.astray, _SEARCH_EVERY
            self.finder.products[:] = 0
        elif lost_for > (_REPLAY if self.leftover < _WORKING else _LONGEST_WAIT):
            self.lost_at = 0
        if self.astray in _JUMP_CHECKS and self._follow_jump(
            layout, longest_delay, 0, self.astray + 1
        ):
            return True
        if self.placed and not self.lost_at and self.long_left < _FAILING * self.long_heard:
            return False
        self._correlate(layout)
        return self.blocks >= self.next_search and self._search(layout, longest_delay)

    def _correlate(self, layout: Layout) -> None:
        """Show the finder the latest block, and the reference that it has slept through."""
        finder, held = self.finder, self.path.partitions
        for age in range(min(self.blocks - finder.newest, len(finder.phases))):
            stop = self.filled - LOOKAHEAD - age * layout.block
            row = finder.phases[(self.blocks - age) % len(finder.phases)]
            note_reference(self.played, stop, layout.emphasis, row, held.samples, held.spectrum)
        finder.newest = self.blocks
        correlate(held.bins, finder.phases, self.blocks, finder.heard, finder.products)

    def _search(self, layout: Layout, longest_delay: int) -> bool:
        """Ask the finder for the delay, and try a filter there. Return whether one took over."""
        self.next_search = self.blocks + _SEARCH_EVERY
        delay = self.finder.delay(
            layout.block, bool(self.lost_at) or self.blocks % 64 < _SEARCH_EVERY
        )
        if delay is None:
            return False
        change = round(delay - self.clock.shift - self.lead)
        if self.found and not self.placed and delay < 2 * layout.lead:
            self.placed, self.lead = True, delay - self.clock.shift
            return False
        if self.placed and abs(change) < layout.lead / 2 and not self.lost_at:
            self.next_search = self.blocks + 4 * _SEARCH_EVERY
            return False
        if self.placed and self.leftover < _WORKING:
            return False
        if not (self.placed and self._follow_jump(layout, longest_delay, change, _JUDGED)):
            shift = float(min(max(delay - layout.lead, 0), longest_delay))
            since = min(max(self.blocks - self.lost_at, _JUDGED), _REPLAY)
            path, errors, heard = self._learned_afresh(layout, shift, since)
            recent = (self.blocks - np.arange(_JUDGED)[::-1]) % _REPLAY
            rival = np.minimum(self.errors[recent], heard) if self.placed or self.found else heard
            if not (ratio := _typical_ratio(errors, rival)) < _BETTER:
                self.wait = min(2 * self.wait, _LONGEST_WAIT if self.found else _JUDGED)
                self.next_search = self.blocks + self.wait
                return False
            self.path, self.placed, self.lead = path, True, delay - shift
            self.trust += max(0.0, -_JUDGED * math.log(ratio))
            self.found = self.found or self.trust > _ENOUGH_TRUST
            self.clock.shift, self.errors[recent], self.trusted[:] = shift, errors, 0
            self.lost_at, self.look_wait = 0, _FIRST_LOOK
            self.next_look = self.blocks + _FIRST_LOOK
        self.finder.products[:] = 0
        self.wait, self.next_search = _SEARCH_EVERY, self.blocks + _JUDGED
        return True

    def _look_earlier(self, layout: Layout) -> None:
        """Start the filter earlier if its error holds sound from before its first tap."""
        self.look_wait = min(4 * self.look_wait, _LONGEST_LOOK)
        self.next_look = self.blocks + self.look_wait
        path, block, whole = self.path, layout.block, math.floor(self.clock.shift)
        # The strongest arrival must stay in the first half of the filter.
        reach = min(whole, layout.taps // 2 - round(self.lead)) // block * block
        if reach <= 0 or self.astray or self.long_left < _UNEXPLAINED * self.long_heard:
            return
        stop, count = self.filled - LOOKAHEAD, _LOOKED_AT * block
        response = loops.delayed(self._telling(path.partitions.weights), self.clock.shift - whole)
        played = self.played[:, stop - whole - count - len(response) - 1 : stop - whole + reach]
        heard = self.heard[stop - count - 1 : stop]
        played = np.diff(played / path.played_unit).astype(np.float32)
        error = np.diff(heard / path.heard_unit).astype(np.float32)
        error -= through(played[:, :-reach], response)
        lags = arrivals(error, played[:, len(response) :], 0, reach)
        if not len(lags):
            return
        earlier = min(reach // block, (reach - int(lags[0]) + layout.lead) // block + 1)
        weights = path.partitions.weights
        power = np.sum(weights[:, :, :VARIANCE] ** 2, axis=(0, 1, 2))
        weights[earlier:] = weights[:-earlier].copy()
        weights[:earlier] = 0
        weights[:earlier, :, VARIANCE] = _MARKED / earlier * (power + power.mean())
        self.trusted[:] = weights
        self.clock.shift -= earlier * block
        self.lead += earlier * block
        for age in range(layout.partitions, -1, -1):
            self._read(layout, path, age, self.clock.shift)
        self.look_wait, self.next_look = _FIRST_LOOK, self.blocks + _FIRST_LOOK

    def _telling(self, weights: Array) -> Array:
        """The start of a response, up to a little past its strongest part."""
        count = _TELLING + int(self.lead) // len(self.ready)
        return replace(self.path.partitions, weights=weights[:count]).response()

    def _learned_afresh(
        self, layout: Layout, shift: float, blocks: int
    ) -> tuple[Path, Array, Array]:
        """A new path taught the last blocks, with the last few error and target energies."""
        path = Path.empty(layout, len(self.played), 0.0 if shift else _USUAL_ONSET)
        played, heard = self.played[:, : self.filled], self.heard[: self.filled]
        path.played_unit = max(float(played.max()), -float(played.min()), _FAINT)
        recent = heard[-(_REPLAY + 2) * layout.block :]
        if len(recent := recent[~np.isnan(recent)]):
            self.low, self.high = float(recent.min()), float(recent.max())
            if not self.found and not self.low <= self.offset <= self.high:
                self.offset = float(recent.mean())
        path.heard_unit = max(self.high - self.low, _FAINT)
        energies = np.zeros((_JUDGED, 2))
        for age in range(blocks + layout.partitions, blocks - 1, -1):
            self._read(layout, path, age, shift)
        for age in range(blocks - 1, -1, -1):
            if self._step(layout, path, age, shift) > 0 and age < _JUDGED:
                energies[-1 - age] = loops.measure(path.partitions.bins)[:2]
        energies *= path.heard_unit**2
        return path, energies[:, 1], energies[:, 0]

    def _follow_jump(self, layout: Layout, longest_delay: int, change: int, blocks: int) -> bool:
        """If the trusted path fits the last `blocks` at a new delay near `change`, move it."""
        if not self.trusted[0].any():
            return False
        path, shift, count = self.path, self.clock.shift, blocks * layout.block
        stop = self.filled - LOOKAHEAD
        least = max(change - count, -math.floor(shift))
        most = min(change + count, math.floor(longest_delay - shift))
        if least >= most:
            return False
        whole = math.floor(shift)
        response = self._telling(self.trusted)
        played = self.played[:, stop - count - whole - most - len(response) : stop - whole - least]
        heard = self.heard[stop - count - 1 : stop] / path.heard_unit
        lag, error = best_lag(played / path.played_unit, response, heard, layout.emphasis)
        # Transforms of two blocks, of which half the bins are kept, scale energy by `block`.
        present = self.errors[(self.blocks - np.arange(blocks)) % _REPLAY].sum() / layout.block
        if not error * path.heard_unit**2 < _JUMP_BETTER * present:
            return False
        self.clock.shift = shift = min(max(whole + least + lag, 0.0), float(longest_delay))
        self.clock.shift_variance += 0.1
        path.partitions.weights[:] = self.trusted
        path.partitions.totals[MISFIT] = 0
        for age in range(layout.partitions + 1, 0, -1):
            self._read(layout, path, age, shift)
        self._step(layout, path, 0, shift)
        return True


def _typical_ratio(energies: Array, others: Array) -> float:
    """A geometric mean of ratios, in which blocks far below the loudest count for little."""
    floor = 0.01 * others.max() + 1e-300
    return math.exp(np.mean(np.log(energies + floor) - np.log(others + floor)).clip(-9, 9))
