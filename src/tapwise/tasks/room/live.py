"""The engine of ``cancel(causal=True)`` for sound: one pass of `EchoCanceller`."""

from collections.abc import Iterator

import numpy as np

from tapwise.core.filter import Run
from tapwise.core.signals import Array
from tapwise.linear.echo import EchoCanceller
from tapwise.tasks.estimate import Estimate, Sliceable
from tapwise.tasks.lags import reached
from tapwise.tasks.room import GAP_SECONDS
from tapwise.tasks.room.curve import LiveCurve

_PART_SECONDS = 0.5  # how often the delay is read and the curve relearned


class CurvedCanceller:
    """An `EchoCanceller` behind a curve for the loudspeaker's distortion, which it learns."""

    def __init__(self, linear: EchoCanceller) -> None:
        self.linear, self.latency, self._curve = linear, linear.latency, LiveCurve()
        self._part = round(_PART_SECONDS * linear.rate)
        self._kept = round((linear.max_delay + 2 * linear.tail) * linear.rate) + self._part
        self._played: list[Array] = []
        self._heard: list[Array] = []
        self._waiting = self._part

    def adapt(self, x: Array, d: Array) -> Run:
        """Like ``EchoCanceller.adapt``."""
        cuts, runs = range(self._waiting, len(d), self._part), []
        for played, heard in zip(np.split(x, cuts), np.split(d, cuts), strict=True):
            runs.append(self.linear.adapt(self._curve(played), heard))
            self._played.append(played.copy())
            self._heard.append(heard.copy())
            self._waiting -= len(heard)
            if not self._waiting:
                self._relearn()
        outputs, errors = [run.output for run in runs], [run.error for run in runs]
        return Run(np.concatenate(outputs), np.concatenate(errors), {})

    def _relearn(self) -> None:
        played, heard = np.concatenate(self._played)[-self._kept :], np.concatenate(self._heard)
        self._played, self._heard, self._waiting = [played], [], self._part
        # The loudspeaker is the same for every microphone, so the first that hears it teaches it.
        for column in np.flatnonzero(self.linear.found)[:1]:
            response = self.linear.weights.reshape(-1, played[0].size, heard[0].size)[:, :, column]
            past = _padded(played, len(played) - len(heard) - len(response), len(played), 0)
            target = heard.reshape(len(heard), -1)[:, column]
            self._curve.learn(past.reshape(len(past), -1).T, target, response)


def cancel_live(
    d: Sliceable, x: Sliceable, rate: float, *, nonlinear: bool, suppress: bool
) -> Iterator[Estimate]:
    """Estimates for consecutive parts of `d`, with the canceller's latency taken out."""
    model = EchoCanceller(rate, suppress=suppress)
    canceller = CurvedCanceller(model) if nonlinear else model
    size, late = round(_PART_SECONDS * rate), model.latency
    delays = np.zeros(d.shape[1:] or 1, np.int32)
    for start in range(0, len(d) + late, size):
        stop = min(start + size, len(d) + late)
        played, heard = np.nan_to_num(_padded(x, start, stop, 0)), _padded(d, start, stop, np.nan)
        spoiled = np.column_stack([_spoiled(x, start - late, stop, lag, rate) for lag in delays])
        heard[spoiled[late:].reshape(heard.shape)] = np.nan
        output = canceller.adapt(played, heard).output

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
