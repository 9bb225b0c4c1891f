"""The engine of ``cancel(causal=True)`` for sound: one pass of `EchoCanceller`."""

from collections.abc import Iterator

import numpy as np

from tapwise.core.signals import Array
from tapwise.linear.echo import EchoCanceller
from tapwise.tasks.estimate import Estimate, Sliceable
from tapwise.tasks.lags import reached
from tapwise.tasks.room import GAP_SECONDS
from tapwise.tasks.room.curve import LiveCurve

_PART_SECONDS = 0.5  # how often the delay is read


def cancel_live(
    d: Sliceable, x: Sliceable, rate: float, *, nonlinear: bool, suppress: bool
) -> Iterator[Estimate]:
    """Estimates for consecutive parts of `d`, with the canceller's latency taken out."""
    model = EchoCanceller(rate, suppress=suppress)
    curve = LiveCurve() if nonlinear else None
    size, late = round(_PART_SECONDS * rate), model.latency
    delays = np.zeros(d.shape[1:] or 1, np.int32)
    for start in range(0, len(d) + late, size):
        stop = min(start + size, len(d) + late)
        played, heard = np.nan_to_num(_padded(x, start, stop, 0)), _padded(d, start, stop, np.nan)
        spoiled = np.column_stack([_spoiled(x, start - late, stop, lag, rate) for lag in delays])
        heard[spoiled[late:].reshape(heard.shape)] = np.nan
        output = model.adapt(curve(played) if curve else played, heard).output
        if curve and np.all(model.found):
            # The loudspeaker is the same for every microphone, so the first one teaches it.
            response = model.weights.reshape(-1, played[0].size, len(delays))[:, :, 0]
            past = np.nan_to_num(_padded(x, start - len(response), stop, 0))
            curve.learn(
                past.reshape(len(past), -1).T, heard.reshape(len(heard), -1)[:, 0], response
            )

        interference = output.reshape(len(output), -1).astype(d.dtype)
        interference[spoiled[: len(output)]] = np.nan
        interference = interference[0 if start else late :]
        delays = np.atleast_1d(model.delay).astype(np.int32)
        drifts, found = np.atleast_1d(model.drift_ppm), np.atleast_1d(model.found)
        yield Estimate(interference, np.tile(delays, (len(interference), 1)), drifts, found, model)


def _spoiled(x: Sliceable, start: int, stop: int, delay: int, rate: float) -> Array:
    """Which of these samples of the primary a gap in the reference reaches."""
    first, reach = max(0, delay - round(GAP_SECONDS[0] * rate)), round(GAP_SECONDS[1] * rate)
    past = _padded(x, start - first - reach + 1, stop - first, 0)
    return reached(np.isnan(past.reshape(len(past), -1).sum(axis=1)), reach)


def _padded(signal: Sliceable, start: int, stop: int, fill: float) -> Array:
    rows = np.full((stop - start, *signal.shape[1:]), fill, signal.dtype)
    given = signal[max(start, 0) : max(stop, 0)]
    rows[max(-start, 0) :][: len(given)] = given
    return rows
