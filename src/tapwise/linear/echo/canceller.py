"""The live echo canceller."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from tapwise.core.filter import Run
from tapwise.core.settings import nonnegative, positive
from tapwise.core.signals import Array
from tapwise.linear.base import LinearFilter
from tapwise.linear.echo import loops
from tapwise.linear.echo.clock import MOST_DRIFT
from tapwise.linear.echo.layout import LOOKAHEAD, Layout
from tapwise.linear.echo.suppressor import Suppressor
from tapwise.linear.echo.tracker import Tracker

LEAST_RATE, MOST_RATE = 8_000, 384_000
MOST_SPEAKERS = 16
_LATENCY_SECONDS = 0.016
_LONGEST_TAIL, _LONGEST_DELAY = 4, 30  # seconds


@dataclass(slots=True)
class _Microphone:
    tracker: Tracker
    suppressor: Suppressor


class EchoCanceller(LinearFilter[_Microphone]):
    """Removes a loudspeaker's echo from a microphone, live, with nothing to tune.

    Give `adapt` what was played as ``x`` and what was recorded as ``d``, in frames of any size.
    The ``error`` is the microphone without the echo, `latency` samples late (16 ms at most).

    The path is learned by the filter of `FrequencyKalman`. Around it, the canceller finds the
    delay and follows it when it jumps, resamples the reference to follow clock drift, and learns
    nothing from clipped or gated samples. Until it has found an echo it changes nothing.

    Parameters
    ----------
    rate
        Samples a second, from 8 kHz up.
    tail
        How many seconds of the room's response to model, after the delay.
    max_delay
        The longest delay to look for, in seconds.
    suppress
        Also turn down the frequencies at which echo remains. This alters the wanted signal, and
        ``output`` is then everything that was taken out.

    Examples
    --------
    >>> from tapwise.synthetic import rooms
    >>> speaker = rooms.talker(5, 16_000, seed=0)
    >>> mic = rooms.echo(speaker, rooms.room_path(16_000, seed=1), delays=4000)
    >>> canceller = EchoCanceller(16_000)
    >>> for start in range(0, len(mic), 160):
    ...     clean = canceller.adapt(speaker[start : start + 160], mic[start : start + 160]).error
    >>> canceller.delay
    4000
    """

    self_tuning = True
    exempt: ClassVar[Mapping[str, str]] = {
        "complex": "sound is real",
        "initial": "the weights depend on a delay that it finds for itself",
    }
    _sampled = ("weights", "length", "delay", "drift_ppm")
    _buffers_input = True

    def __init__(
        self, rate: float, *, tail: float = 0.256, max_delay: float = 2.0, suppress: bool = False
    ) -> None:
        self.rate, self.tail = positive("rate", rate), positive("tail", tail)
        self.max_delay, self.suppress = nonnegative("max_delay", max_delay), bool(suppress)
        if not LEAST_RATE <= rate <= MOST_RATE:
            raise ValueError(
                f"rate must be from {LEAST_RATE:,} to {MOST_RATE:,} samples a second, not "
                f"{rate:g}; for other signals use AutoFilter or FrequencyKalman"
            )
        if tail > _LONGEST_TAIL or max_delay > _LONGEST_DELAY:
            raise ValueError(
                f"tail and max_delay are in seconds, up to {_LONGEST_TAIL} and {_LONGEST_DELAY}; "
                f"got {tail:g} and {max_delay:g}"
            )
        allowed = int(_LATENCY_SECONDS * rate) - LOOKAHEAD
        # The suppressor's frames overlap by half a block, which must fit in the latency too.
        self._layout = Layout.fitting(self.rate, allowed / 1.5 if suppress else allowed, tail)
        self._overlap = self._layout.block // 2 if suppress else 0
        self._longest_delay = round(max_delay * rate)
        self.latency = self._layout.block + LOOKAHEAD + self._overlap
        super().__init__(self._layout.taps, initial=None, span=1)

    @property
    def delay(self) -> Any:
        """The lag of the strongest part of the echo, in samples; 0 until one is found."""
        return self._per_output([_delay(state.tracker) for state in self._states] or [0])

    @property
    def drift_ppm(self) -> Any:
        """How fast the delay grows, in parts per million."""
        return self._per_output([1e6 * state.tracker.clock.pace for state in self._states] or [0.0])

    @property
    def found(self) -> Any:
        """Whether an echo has been found."""
        return self._per_output([state.tracker.found for state in self._states] or [False])

    def _wider(self, *blocks: Array | None) -> np.dtype[Any]:
        dtype = super()._wider(*blocks)
        if dtype.kind == "c":
            raise ValueError("EchoCanceller takes real signals; use FrequencyKalman for complex")
        return dtype

    def _new_state(self, channels: int, dtype: np.dtype[Any]) -> _Microphone:
        if channels > MOST_SPEAKERS:
            raise ValueError(
                f"x has {channels:,} channels and the limit is {MOST_SPEAKERS} loudspeakers; "
                "time runs down axis 0, so you may need to transpose it (x.T)"
            )
        return _Microphone(
            Tracker.empty(self._layout, channels, self._longest_delay),
            Suppressor.empty(self._layout.block, self._overlap),
        )

    def _check_state(self, state: _Microphone) -> None:
        tracker = state.tracker
        if not (
            tracker.least_filled <= tracker.filled < len(tracker.heard)
            and 0 <= tracker.clock.shift <= self._longest_delay
            and abs(tracker.clock.drift) + abs(tracker.clock.pace) <= 2 * MOST_DRIFT
        ):
            raise ValueError("its place in the reference is out of range")

    def _flat_weights(self, state: _Microphone) -> Array:
        path, shift = state.tracker.path, state.tracker.clock.shift
        scales = state.tracker.balance.scales * (path.heard_unit / path.played_unit)
        response = path.partitions.response() * scales
        return loops.delayed(response, shift).astype(self._line.dtype).ravel()

    def _predict(self, state: _Microphone, line: Array, output: Array) -> None:
        output[0] = state.tracker.ready[state.tracker.filled % self._layout.block]  # for `push`

    def _adapt(self, x: Array, d: Array, trace: Array) -> Run:
        """A frame from one loudspeaker and one microphone bypasses the delay line, for speed."""
        size, dtype = len(d), self._dtype
        if x.ndim + d.ndim == 2 and len(x) == size and not self._pushed:
            output, error = np.empty(size, dtype), np.empty(size, dtype)
            if loops.queue_targets(x, d, self._late_targets, error):
                self._take(self._states[0], x, d, output, error)
                self._samples += size
                return Run(output, error, {})
        return super()._adapt(x, d, trace)

    def _learn(
        self, state: _Microphone, line: Array, d: Array, output: Array, trace: Array
    ) -> None:
        x = line[: len(d) * self._channels].reshape(-1, self._channels)[::-1]
        self._take(state, x.flatten(), d, output, output[:0])

    def _take(self, state: _Microphone, x: Array, d: Array, output: Array, error: Array) -> None:
        tracker, done, size = state.tracker, 0, len(d)
        while done < size:
            count = loops.exchange(
                x,
                d,
                output,
                error,
                done,
                tracker.played,
                tracker.heard,
                tracker.filled,
                tracker.ready,
            )
            done += count
            tracker.filled += count
            if tracker.filled % self._layout.block == 0:
                tracker.process(self._layout, self._longest_delay)
                if self.suppress:
                    _suppress(tracker, state.suppressor)


def _suppress(tracker: Tracker, suppressor: Suppressor) -> None:
    block = slice(tracker.filled - LOOKAHEAD - len(tracker.ready), tracker.filled - LOOKAHEAD)
    unprepared = suppressor.is_unprepared(tracker.played[:, block])
    tracker.ready[:] = suppressor.removed(tracker.heard[block], tracker.ready, unprepared)


def _delay(tracker: Tracker) -> int:
    strength = np.sum(tracker.path.partitions.response() ** 2, axis=1)
    return round(tracker.clock.shift + int(strength.argmax())) if tracker.found else 0
