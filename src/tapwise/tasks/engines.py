"""Choosing the engine of `cancel` from the data. Each is imported on use."""

from collections.abc import Iterable, Iterator

import numpy as np

from tapwise.core.signals import Array
from tapwise.tasks.estimate import Estimate, Sliceable, variance
from tapwise.tasks.path_model import PathModel

_AUDIO_RATES = (8_000, 384_000)
_USUAL_RATE = 16_000  # sets the room engine's sizes when no rate is given
_MOST_SPEAKERS = 8
_LEAST_ROOM = 2**13  # samples; fewer cannot teach a long path
_SMALL = 2**16  # up to here the short-path engine goes first, and mostly alone
_LONG_PATH = 400  # taps
_COMPACT = 512  # taps that the short-path engine learns with ease
_CLEARLY_LESS = 0.9  # the room engine sees the samples that it cleans, which flatters it
_PROBES = 3
_PIECE, _CONTEXT = 2**22, 2**16


def estimates(
    d: Sliceable, x: Sliceable, rate: float | None, *, nonlinear: bool, causal: bool, suppress: bool
) -> Iterable[Estimate]:
    """The interference in consecutive parts of `d`. Sound is read only a part at a time."""
    is_real = "c" not in (d.dtype.kind, x.dtype.kind)
    may_be_sound = (
        is_real
        and np.prod(x.shape[1:]) <= _MOST_SPEAKERS
        and (rate is None or _AUDIO_RATES[0] <= rate <= _AUDIO_RATES[1])
    )
    is_sound = may_be_sound and rate is not None
    if suppress and not is_sound:
        raise ValueError(
            "suppressing residual echo is for sound: it needs real signals, a reference of up to "
            f"{_MOST_SPEAKERS} channels, and a rate from 8,000 to 384,000"
        )
    if causal and is_sound:
        from tapwise.tasks.room.live import cancel_live

        assert rate is not None
        return cancel_live(d, x, rate, nonlinear=nonlinear, suppress=suppress)
    if causal:
        from tapwise.tasks.streaming import cancel_streaming

        return [cancel_streaming(d[:], x[:], nonlinear=nonlinear)]
    if not may_be_sound or (len(d) < _LEAST_ROOM and not suppress):
        return [_short(d[:], x[:], nonlinear)]

    short = None
    if len(d) <= _SMALL and not suppress:
        short = _short(d[:], x[:], nonlinear)
        if _is_short(short, is_sound):
            return [short]
    return _room_or_short(d, x, rate, nonlinear, suppress, short)


def _short(d: Array, x: Array, nonlinear: bool) -> Estimate:
    from tapwise.tasks.short_path import cancel_short_path

    return cancel_short_path(d, x, nonlinear=nonlinear)


def _is_short(estimate: Estimate, is_sound: bool) -> bool:
    """Whether the short-path engine's result leaves no reason to suspect a room."""
    if not estimate.found.all():
        return not is_sound
    weights = getattr(estimate.model, "linear", estimate.model).weights
    return np.count_nonzero(weights.reshape(len(weights), -1), axis=0).max() < _LONG_PATH


def _room_or_short(
    d: Sliceable,
    x: Sliceable,
    given_rate: float | None,
    nonlinear: bool,
    suppress: bool,
    short: Estimate | None,
) -> Iterable[Estimate]:
    """Try the room engine on a segment. Unless it finds a long path, the engines compete there."""
    from tapwise.tasks.room.recording import cancel_excerpt, cancel_room, excerpts

    rate = given_rate or _USUAL_RATE
    bounds, known = excerpts(d, x, rate), {}
    for start, stop in bounds[:: -(-len(bounds) // _PROBES)]:
        known[start, stop] = room = cancel_excerpt(d, x, start, stop, rate, nonlinear)
        if room.found.any():
            break

    primary = d[start:stop].reshape(stop - start, -1)
    if not suppress and (
        short or not room.found.any() or _is_compact(room, primary, _from(x, start, stop))
    ):
        short = short or _short(d[start:stop], _from(x, start, stop + _CONTEXT), nonlinear)
        # With nothing found so far, only the room engine can go on to find a late echo.
        goes_on = len(bounds) > 1 and given_rate and not short.found.any()
        if not goes_on and not _left(primary, room) < _CLEARLY_LESS * _left(primary, short):
            return [short] if len(bounds) == 1 else _short_pieces(d, x, nonlinear)
    return cancel_room(d, x, rate, nonlinear=nonlinear, suppress=suppress, known=known)


def _from(x: Sliceable, start: int, stop: int) -> Array:
    """A slice of the reference, or a silent sample if it has ended."""
    return x[start:stop] if start < len(x) else np.zeros((1, *x.shape[1:]), x.dtype)


def _left(primaries: Array, estimate: Estimate) -> float:
    """The geometric mean of the variance that an estimate leaves."""
    variances = [variance(clean, clean) for clean in (primaries - estimate.interference).T]
    return float(np.exp(np.mean(np.log(np.add(variances, 1e-300)))))


def _is_compact(room: Estimate, primaries: Array, x: Array) -> bool:
    """Whether the taps outside the path's strongest span matter little."""
    model = room.model
    energies = np.sum(model.weights.reshape(len(model.weights), -1) ** 2, axis=1)
    first = int(np.convolve(energies, np.ones(_COMPACT), "valid").argmax())
    outside = model.weights.copy()
    outside[first : first + _COMPACT] = 0
    tail = PathModel(outside, model.first_lag, model.level, model.offset).apply(x)
    echo = variance(room.interference, room.interference)
    return variance(tail, tail) < 0.3 * _left(primaries, room) + 1e-3 * echo


def _short_pieces(d: Sliceable, x: Sliceable, nonlinear: bool) -> Iterator[Estimate]:
    """The short-path engine, which takes arrays whole and files a piece at a time."""
    size = len(d) if isinstance(d, np.ndarray) else _PIECE
    for start in range(0, len(d), size):
        first, last = max(0, start - _CONTEXT), start + size + _CONTEXT
        part = _short(d[first:last], _from(x, first, last), nonlinear)
        own = slice(start - first, start - first + size)
        part.interference, part.delays = part.interference[own], part.delays[own]
        yield part
