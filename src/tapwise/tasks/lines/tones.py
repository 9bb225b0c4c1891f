"""Taking the tones out of a signal one at a time, each along its own carrier."""

from dataclasses import dataclass

import numpy as np

from tapwise.core.signals import Array
from tapwise.tasks.lines.carrier import Carrier, bridge
from tapwise.tasks.lines.locking import amplitude, lock
from tapwise.tasks.lines.ridges import Ridge, find_ridges

_FIRST = np.array([1])
_KNOTS_A_FRAME = 4
_LEAST_HOP = 8
_WIDEST = 1.0
_MOST_ROUNDS = 4
_MOST_GROWTHS = 6
_STILL_THERE = 0.4  # of a ridge's power: with less left, an earlier tone has taken it
_WORTH_A_ROUND = 1e-3  # of the energy that is left


@dataclass
class Tone:
    """A sinusoid with an amplitude and a phase at every `hop` samples from `start` to `stop`."""

    start: int
    stop: int
    hop: int
    phase: Array
    amplitude: Array

    @property
    def carrier(self) -> Carrier:
        return Carrier(self.phase, self.hop)

    @property
    def times(self) -> Array:
        """The sample at each knot."""
        return self.start + self.hop * np.arange(len(self.phase))

    @property
    def frequency(self) -> Array:
        """Cycles a sample at each knot."""
        return self.carrier.frequency

    def add_to(self, signal: Array, sign: float = 1.0) -> None:
        """Add the tone to a whole recording, in place."""
        self.carrier.add(sign * self.amplitude[np.newaxis], _FIRST, signal[self.start : self.stop])

    def spanning(self, start: int, stop: int) -> "Tone":
        """The tone cut or continued to other ends, gliding on beyond those that it has."""
        times = start + self.hop * np.arange(-(-(stop - start) // self.hop) + 1)
        own, speed = self.times, 2 * np.pi * self.frequency
        nearest = np.clip(np.round((times - self.start) / self.hop).astype(int), 0, len(own) - 1)
        ahead = times - own[nearest]
        bend = np.gradient(speed)[nearest] / self.hop
        phase = self.phase[nearest] + ahead * (speed[nearest] + bend * ahead / 2)
        return Tone(start, stop, self.hop, phase, np.interp(times, own, self.amplitude))


def extract_tones(residual: Array, gaps: Array) -> list[Tone]:
    """Subtract every tone from `residual`, in place, and return them.

    It peaks at about 1, and its `gaps` are bridged.
    """
    tones: list[Tone] = []
    for _ in range(_MOST_ROUNDS):
        before, count = float(np.vdot(residual, residual).real), len(tones)
        for ridge in find_ridges(residual):
            if tone := _from_ridge(ridge, residual, gaps):
                tone.add_to(residual, -1)
                tones.append(tone)
        if len(tones) == count:
            break
        # Each was fitted among tones that have since gone, so fit it again without them.
        for _ in range(1 + 2 * bool(len(gaps))):
            bridge(residual, gaps)
            tones = [new for tone in tones if (new := _refitted(tone, residual, gaps))]
        bridge(residual, gaps)
        after = float(np.vdot(residual, residual).real)
        if before - after < _WORTH_A_ROUND * after:
            break
    return tones


def _from_ridge(ridge: Ridge, residual: Array, gaps: Array) -> Tone | None:
    hop = max(ridge.frame // _KNOTS_A_FRAME, _LEAST_HOP)
    start, stop = (
        int(ridge.times[end]) + side * ridge.frame // 2 for end, side in ((0, -1), (-1, 1))
    )
    times = np.arange(start, stop + hop, hop)
    course = ridge.frequencies  # continued in a straight line to both ends
    course = np.concatenate([2 * course[:1] - course[1], course, 2 * course[-1:] - course[-2]])
    frequencies = np.interp(times, start + ridge.frame // 2 * np.arange(len(course)), course)
    phase = 2 * np.pi * hop * (np.cumsum(frequencies) - frequencies / 2)
    seen = Carrier(phase, hop).demodulate(residual[start:stop], _FIRST)
    if np.vdot(seen[0, 1:-1], seen[0, 1:-1]).real / (len(times) - 2) < _STILL_THERE * ridge.power:
        return None
    tone = _fitted(Tone(start, stop, hop, phase, seen[0]), residual, gaps, rounds=2)
    for _ in range(_MOST_GROWTHS):
        if tone is None:
            break
        length = tone.stop - tone.start
        tone = _fitted(_with_best_ends(tone, residual), residual, gaps)
        if tone and tone.stop - tone.start < length + hop:
            break
    return tone


def _refitted(tone: Tone, residual: Array, gaps: Array) -> Tone | None:
    tone.add_to(residual)
    better = _fitted(_with_best_ends(tone, residual), residual, gaps)
    if better:
        better.add_to(residual, -1)
    return better


def _fitted(tone: Tone, signal: Array, gaps: Array, rounds: int = 1) -> Tone | None:
    """Lock the tone's carrier to the signal and find its amplitude; None if it is not there."""
    piece, phase = signal[tone.start : tone.stop], tone.phase
    if len(piece) < 4 * tone.hop:
        return None
    inside = gaps[slice(*np.searchsorted(gaps, [tone.start, tone.stop]))] - tone.start
    usable = tone.carrier.usable(len(piece), inside)
    for _ in range(rounds):
        seen = Carrier(phase, tone.hop).demodulate(piece, _FIRST)
        locked = lock(seen, _FIRST, usable[np.newaxis], np.array([_WIDEST]), phase)
        if locked is phase:
            return None
        phase = locked
    seen = Carrier(phase, tone.hop).demodulate(piece, _FIRST)
    level = amplitude(seen[0], usable, _WIDEST)
    return Tone(tone.start, tone.stop, tone.hop, phase, level) if level.any() else None


def _with_best_ends(tone: Tone, signal: Array) -> Tone:
    """Move each end to the sample at which subtracting the tone stops lowering the energy."""
    reach = 2 * _KNOTS_A_FRAME * tone.hop
    middle, ends = (tone.start + tone.stop) // 2, []
    for start, stop, outwards in (
        (max(tone.start - reach, 0), min(tone.start + reach, middle), -1),
        (max(tone.stop - reach, middle), min(tone.stop + reach, len(signal)), 1),
    ):
        edge, wave = tone.spanning(start, stop), np.zeros(stop - start, signal.dtype)
        edge.carrier.add(edge.amplitude[np.newaxis], _FIRST, wave)
        gains = (wave.conj() * (2 * signal[start:stop] - wave)).real[::outwards]
        totals = np.cumsum(np.r_[0, gains])
        kept = int(np.argmax(totals))
        # A tone that seems to stop just short of the recording's end more likely goes on.
        noise = np.mean(abs(signal[start:stop] - wave) ** 2)
        if (start == 0 if outwards < 0 else stop == len(signal)) and totals[kept] - totals[
            -1
        ] < 8 * noise:
            kept = len(gains)
        ends.append(stop - kept if outwards < 0 else start + kept)
    return tone.spanning(ends[0], max(ends[1], ends[0] + 1))
