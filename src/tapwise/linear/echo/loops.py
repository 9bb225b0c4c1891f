"""The compiled steps around a room filter: preparing its signals, and finishing its output."""

from typing import Any

import numpy as np

from tapwise.core.compiling import compiled_in_place, part
from tapwise.core.signals import Array
from tapwise.linear.echo.layout import LOOKAHEAD
from tapwise.linear.frequency.partitions import (
    ECHO_IMAG,
    ECHO_REAL,
    ERROR_IMAG,
    ERROR_REAL,
    LEAKED,
    PRECISION,
)

_PHASES = 1024
_WIDTH = 2 * LOOKAHEAD
_BLUR = 0.01  # samples by which the reference may drift while one phase is used
GATE = 16  # so many equal samples in a row are no sound
_EXACT = np.float32(0.05)  # a bin whose error is below this share of its echo counts in full
_NEAR_RAIL = _NEAR_REST = 0.01  # of the way between the microphone's offset and a rail
_TINY = np.float32(1e-30)


def _windowed_sincs() -> Array:
    lags = np.arange(1 - LOOKAHEAD, LOOKAHEAD + 1) - np.arange(_PHASES)[:, np.newaxis] / _PHASES
    window = np.i0(6 * np.sqrt(1 - (lags / LOOKAHEAD) ** 2)) / np.i0(6)
    return (np.sinc(lags) * window).astype(np.float32)


SINCS = _windowed_sincs()
"""Row j interpolates at j/1024 of the way from one sample to the next."""


@compiled_in_place
def exchange(
    x: Array,
    d: Array,
    output: Array,
    error: Array,
    done: int,
    played: Array,
    heard: Array,
    filled: int,
    ready: Array,
) -> int:
    """Store a frame's samples from `done` on, and hand out `ready`, as far as the block's end.

    `x` is flat, with the channels of a sample side by side. The output is also taken from
    `error`, which may be empty. Return how many samples that was.
    """
    channels, first = len(played), filled % len(ready)
    count = min(len(d) - done, len(ready) - first)
    for channel in range(channels):
        source, stored = x[done * channels + channel :], played[channel, filled:]
        for i in range(count):
            stored[i] = source[np.uint64(i * channels)]
    stored, targets, handed, waiting = heard[filled:], d[done:], output[done:], ready[first:]
    for i in range(count):
        stored[i] = targets[i]
        handed[i] = waiting[i]
    left = error[done : done + count]
    for i in range(len(left)):
        left[i] -= handed[i]
    return count


@compiled_in_place
def queue_targets(x: Array, d: Array, queue: Array, late: Array) -> bool:
    """Pass `d` through `queue` into `late`, unless `x` or `d` holds what it must not."""
    sound = True
    for i in range(len(d)):
        sound &= (abs(x[i]) < np.inf) & (abs(d[i]) != np.inf)
    if sound:
        waiting, passed = queue[:, 0], min(len(d), len(queue))
        _copy(waiting[:passed], late)
        _copy(d[: len(d) - passed], late[passed:])
        _copy(waiting[passed:], waiting)
        _copy(d[len(d) - passed :], waiting[len(queue) - passed :])
    return sound


@part
def _copy(source: Array, target: Array) -> None:
    for i in range(len(source)):
        target[i] = source[i]


@part
def _between(signal: Array, place: float, sincs: Array) -> np.float32:
    fine = np.uint64(place * _PHASES + 0.5)
    first, row = fine // np.uint64(_PHASES) - np.uint64(LOOKAHEAD - 1), fine % np.uint64(_PHASES)
    total = np.float32(0)
    for k in range(_WIDTH):
        total += sincs[row, k] * signal[first + np.uint64(k)]
    return total


@compiled_in_place
def interpolate(signal: Array, places: Array, sincs: Array, values: Array) -> None:
    """Read `signal` at fractional `places`; those too near an end give 0."""
    for i in range(len(places)):
        inside = LOOKAHEAD <= places[i] < len(signal) - LOOKAHEAD - 1
        values[i] = _between(signal, places[i], sincs) if inside else 0


@part
def _filter_run(near: Array, sinc: Array, values: Array) -> None:
    for i in range(len(values)):
        total = np.float32(0)
        for k in range(_WIDTH // 2):  # short enough to be unrolled, so the outer loop vectorizes
            total += sinc[k] * near[i + k] + sinc[k + _WIDTH // 2] * near[i + k + _WIDTH // 2]
        values[i] = total


@compiled_in_place
def read_reference(
    played: Array,
    start: float,
    pace: float,
    sincs: Array,
    emphasis: float,
    unit: float,
    window: Array,
    work: Array,
) -> float:
    """Move `window` on by a block, read from `start` at `pace`. Return the block's energy."""
    block, energy, scale = window.shape[1] // 2, np.float32(0), 1 / unit
    run = min(block, 16 * max(1, int(_BLUR / 16 / (abs(pace - 1) + 1e-9))))
    emphasized = work[0]
    for channel in range(len(played)):
        old, new, signal = window[channel, :block], window[channel, block:], played[channel]
        for i in range(block):
            old[i] = new[i]
        first = int(start - pace) - LOOKAHEAD
        now, before = signal[first:], signal[first - 1 :]
        for i in range(min(len(now), block + _WIDTH + block // 256 + 4)):
            emphasized[i] = (now[i] - emphasis * before[i]) * scale
        for i in range(0, block, run):
            fine = int((start - first + (i + run / 2) * pace - run / 2) * _PHASES + 0.5)
            near = emphasized[fine // _PHASES + 1 - LOOKAHEAD :]
            _filter_run(near, sincs[fine % _PHASES], new[i : i + run])
        for i in range(block):
            energy += new[i] ** 2
    return float(energy)


@part
def _near_rails(low: float, high: float, offset: float) -> tuple[float, float]:
    """The levels that count as each rail. A click on one side must not widen the other's."""
    centre = min(max(offset, low), high)
    return high - _NEAR_RAIL * (high - centre), low + _NEAR_RAIL * (centre - low)


@compiled_in_place
def read_target(
    heard: Array,
    start: int,
    low: float,
    high: float,
    offset: float,
    emphasis: float,
    unit: float,
    target: Array,
) -> tuple[float, float]:
    """Emphasize the microphone less `offset` from `start` on, with NaN where clipped or gated.

    `low` and `high` are its extremes so far; return them brought up to date.
    """
    count, scale = len(target), 1 / unit
    now, before, after = heard[start:], heard[start - 1 :], heard[start + 1 :]
    top, bottom = _near_rails(low, high, offset)
    doubtful, still, level = 0, 0, (1 - emphasis) * offset
    for i in range(count):
        target[i] = (now[i] - emphasis * before[i] - level) * scale
        doubtful += (now[i] >= top) | (now[i] <= bottom)
        still += now[i] == before[i]
    if doubtful:
        for i in range(count):
            high, low = now[i] if now[i] > high else high, now[i] if now[i] < low else low
        top, bottom = _near_rails(low, high, offset)
        for i in range(count):
            # A lone extreme is a peak; two in a row are a flat top.
            if min(now[i], max(before[i], after[i])) >= top or (
                max(now[i], min(before[i], after[i])) <= bottom
            ):
                target[i] = target[min(i + 1, count - 1)] = np.nan
    if still:
        run = 0
        for i in range(-GATE, count):
            run = run + 1 if heard[start + i] == heard[start + i - 1] else 0
            if run >= GATE:
                for gated in range(max(0, i - GATE if run == GATE else i), min(i + 2, count)):
                    target[gated] = np.nan
    return low, high


@compiled_in_place
def measure(bins: Array) -> tuple[Any, ...]:
    """Sum up the latest block from the filter's spectra.

    Return the energy of the target and of the error; the two sums whose ratio is the gain that
    the echo needs; and the two whose ratio is how many samples later it should have come.
    """
    heard = left = match = echo_weight = lag = lag_weight = np.float32(0)
    leaked = np.float32(0)
    for k in range(bins.shape[1]):
        leaked += bins[ECHO_REAL, k] ** 2 + bins[ECHO_IMAG, k] ** 2
    leaked = np.float32(_EXACT * LEAKED * leaked / bins.shape[1]) + _TINY
    spacing = np.float32(np.pi / (bins.shape[1] - 1))
    for k in range(bins.shape[1]):
        y_real, y_imag = bins[ECHO_REAL, k], bins[ECHO_IMAG, k]
        e_real, e_imag = bins[ERROR_REAL, k], bins[ERROR_IMAG, k]
        echo, error = y_real**2 + y_imag**2, e_real**2 + e_imag**2
        shared = e_real * y_real + e_imag * y_imag
        heard += (y_real + e_real) ** 2 + (y_imag + e_imag) ** 2
        left += error
        weight = np.float32(1) / (error + _EXACT * echo + leaked)
        match += weight * (echo + shared)
        echo_weight += weight * echo
        frequency = spacing * np.float32(np.int32(k))
        lag += bins[PRECISION, k] * frequency * (e_real * y_imag - e_imag * y_real)
        lag_weight += bins[PRECISION, k] * frequency**2 * echo
    return heard, left, match, echo_weight, lag, lag_weight


@compiled_in_place
def undo_emphasis(values: Array, before: float, emphasis: float, plain: Array) -> float:
    """Fill `plain`, going on from the value `before` it. Return its last value."""
    for i in range(len(values)):
        before = values[i] + emphasis * before
        plain[i] = before
    return before


@compiled_in_place
def finish(
    echo: Array,
    before: float,
    emphasis: float,
    old_gain: float,
    gain: float,
    heard: Array,
    start: int,
    low: float,
    high: float,
    offset: float,
    ready: Array,
) -> float:
    """Undo the emphasis, fade to `gain`, and keep the echo to what the microphone could record.

    `before` is the last value of the previous block's recursion; return this block's.
    """
    count = len(echo)
    before = undo_emphasis(echo, before if abs(before) > _TINY else 0.0, emphasis, ready)
    now, earlier, later = heard[start:], heard[start - 2 :], heard[start + 2 :]
    least, most = min(low - offset, 0.0), max(high - offset, 0.0)
    fade, near = 8 / count, _NEAR_REST * min(-least, most)
    for i in range(count):
        value = ready[i] * (old_gain + (gain - old_gain) * min(1.0, (i + 1) * fade))
        limited = min(max(value, least), most)
        gated = (now[i] == earlier[i]) & (now[i] == later[i])
        gated &= (now[i] == 0) | (abs(now[i] - offset) < near)
        ready[i] = 0 if gated else limited if now[i] == now[i] else value
    return before


def delayed(response: Array, shift: float) -> Array:
    """An impulse response, ``(taps, channels)``, made later by a fractional `shift`."""
    whole, phase = divmod(round(shift * _PHASES), _PHASES)
    spread = np.column_stack([np.convolve(taps, SINCS[phase]) for taps in response.T])
    return np.pad(spread, [(whole, 0), (0, 0)])[LOOKAHEAD - 1 :]
