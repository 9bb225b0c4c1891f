"""The engine of ``cancel(causal=True)`` for sound: one pass of `EchoCanceller`."""

from collections.abc import Iterator

import numpy as np

from tapwise.core.signals import Array
from tapwise.linear.echo import EchoCanceller
from tapwise.tasks.estimate import Estimate, Sliceable
from tapwise.tasks.room.curve import LiveCurve

_PART_SECONDS = 0.5  # how often the delay is read


def cancel_live(
    d: Sliceable, x: Sliceable, rate: float, *, nonlinear: bool, suppress: bool
) -> Iterator[Estimate]:
    """Estimates for consecutive parts of `d`, with the canceller's latency taken out."""
    model = EchoCanceller(rate, suppress=suppress)
    curve = LiveCurve() if nonlinear else None
    size, to_skip = round(_PART_SECONDS * rate), model.latency
    for start in range(0, len(d) + model.latency, size):
        stop = min(start + size, len(d) + model.latency)
        played, heard = _padded(x, start, stop, 0), _padded(d, start, stop, np.nan)
        gaps = np.isnan(played).reshape(len(played), -1).any(axis=1)
        heard[gaps] = np.nan
        played = np.nan_to_num(played)
        output = model.adapt(curve(played) if curve else played, heard).output[to_skip:]
        if curve and np.all(model.found):
            # The loudspeaker is the same for every microphone, so the first one teaches it.
            response = model.weights.reshape(-1, played[0].size, heard[0].size)[:, :, 0]
            past = np.nan_to_num(_padded(x, start - len(response), stop, 0))
            curve.learn(
                past.reshape(len(past), -1).T, heard.reshape(len(heard), -1)[:, 0], response
            )
        interference = output.reshape(len(output), heard[0].size).astype(d.dtype)
        delay = np.atleast_1d(model.delay)
        for column, lag in enumerate(delay):
            first = start + to_skip - model.latency - lag
            reaching = _padded(x, first, first + len(output), 0).reshape(
                len(output), played[0].size
            )
            interference[np.isnan(reaching).any(axis=1), column] = np.nan
        to_skip = 0
        delays = np.broadcast_to(delay.astype(np.int32), interference.shape)
        drifts, found = np.atleast_1d(model.drift_ppm), np.atleast_1d(model.found)
        yield Estimate(interference, delays, drifts, found, model)


def _padded(signal: Sliceable, start: int, stop: int, fill: float) -> Array:
    rows = np.full((stop - start, *signal.shape[1:]), fill, signal.dtype)
    given = signal[max(start, 0) : max(stop, 0)]
    rows[max(-start, 0) :][: len(given)] = given
    return rows
