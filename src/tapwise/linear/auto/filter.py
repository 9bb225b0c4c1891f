"""AutoFilter: its state, and how the Filter contract maps onto its loop."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from tapwise.core import signals
from tapwise.core.filter import NO_TRACE
from tapwise.core.settings import whole
from tapwise.core.signals import Array
from tapwise.linear.auto import channels as balance
from tapwise.linear.auto import loop
from tapwise.linear.base import LinearFilter

MAX_TAPS = 2**16


@dataclass
class _State:
    weights: Array  # (age, learner, weight)
    covariance: Array  # of the second-order learner
    control: Array  # one record of `loop.control_type`
    channel_levels: Array
    decorrelator: Array
    refresh_at: int


class AutoFilter(LinearFilter[_State]):
    """A linear filter that picks its own length, step and outlier scale, in any units."""

    self_tuning = True
    _traced: ClassVar[Mapping[str, type]] = {"length": int, "noise": float}
    _sampled = ("weights",)

    def __init__(self, max_taps: int = 4096, *, initial: ArrayLike | None = None) -> None:
        self.max_taps = whole("max_taps", max_taps, most=MAX_TAPS)
        super().__init__(self.max_taps, initial=initial, span=max(self.max_taps, balance.WINDOW))
        self._edges = loop.segment_edges(self.max_taps)

    @property
    def noise(self) -> Any:
        """The typical size of the error, which outliers do not move; one for each output."""
        levels = [np.sqrt(state.control["noise"][0]) for state in self._states]
        return self._per_output(levels) if levels else 0.0

    def _checked_initial(self, initial: ArrayLike) -> Array:
        weights = signals.as_numbers(initial, "initial").copy()
        signals.check_finite(weights, "initial")
        if not 1 <= weights.ndim <= 3 or len(weights) > self.max_taps or weights.size == 0:
            raise ValueError(
                f"initial must have shape (taps[, channels][, outputs]) with 1 to "
                f"max_taps={self.max_taps} taps, not {weights.shape}"
            )
        return weights

    def _new_state(self, channels: int, dtype: np.dtype[Any]) -> _State:
        double = np.result_type(dtype, np.float64)
        control = loop.new_control(self._edges, channels, double)
        head = self._edges[control["active"][0, loop.EXACT]] * channels
        return _State(
            weights=np.zeros((loop.AGES, loop.LEARNERS, self.max_taps * channels), dtype),
            covariance=np.zeros((head, head), double),
            control=control,
            channel_levels=np.zeros(channels),
            decorrelator=np.eye(channels, dtype=double),
            refresh_at=0,
        )

    def _plant(self, state: _State, weights: Array) -> None:
        state.weights[:, : loop.EXACT, : len(weights)] = weights
        segments = np.searchsorted(self._edges, len(weights) // self._channels)
        control = state.control[0]
        control["belief"] = 0
        control["belief"][loop.SLOW, segments] = 1
        control["length"] = segments

    def _check_state(self, state: _State) -> None:
        control = state.control[0]
        counts = np.array([*control["active"], control["length"]])
        head = self._edges[np.clip(control["active"][loop.EXACT], 0, len(self._edges) - 1)]
        fits = counts.min() >= 0 and counts.max() < len(self._edges)
        if not fits or head * self._channels != len(state.covariance):
            raise ValueError("its lengths do not fit max_taps")

    def _flat_weights(self, state: _State) -> Array:
        control = state.control[0]
        length = control["length"]
        # A segment counts in every expert that reaches past it.
        shares = control["belief"][:, ::-1].cumsum(axis=1)[:, ::-1][:, 1 : length + 1]
        shares = shares.repeat(np.diff(self._edges[: length + 1]) * self._channels, axis=1)
        mixed = (shares * state.weights[loop.NOW, :, : shares.shape[1]]).sum(axis=0)
        return mixed.astype(state.weights.dtype)

    def _predict(self, state: _State, line: Array, output: Array) -> None:
        if line is self._line:  # a pushed sample gets the guard against level jumps, too
            self._learn(state, line, np.full_like(output, np.nan), output, NO_TRACE)
        else:
            super()._predict(state, line, output)

    def _learn(self, state: _State, line: Array, d: Array, output: Array, trace: Array) -> None:
        channels, done = self._channels, 0
        while done < len(d):
            stop, even = len(d), line
            if channels > 1:
                learned = int(state.control["learned"][0])
                rows = line.reshape(-1, channels)
                if learned >= state.refresh_at and not np.isnan(d[done]):
                    recent = rows[len(d) - 1 - done :][: self._span]
                    state.decorrelator[:] = balance.decorrelator(recent, state.channel_levels)
                    state.refresh_at = balance.next_refresh(learned)
                stop = min(len(d), done + max(1, state.refresh_at - learned))
                rows = rows[len(d) - stop : len(d) - done + self.max_taps]
                even = (rows @ state.decorrelator).astype(line.dtype, copy=False).ravel()
            loop.run(
                state.control,
                state.weights,
                state.covariance,
                self._edges,
                state.decorrelator,
                line[(len(d) - stop) * channels :],
                even,
                d[done:stop],
                output[done:stop],
                trace[done:stop],
            )
            done = stop
