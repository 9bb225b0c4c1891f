"""`AutoKernelFilter`: the Filter contract around the models and their tuning."""

from typing import Any, ClassVar

import numpy as np

from tapwise.core.filter import NO_TRACE
from tapwise.core.settings import whole
from tapwise.core.signals import Array
from tapwise.kernel.auto import stream, tuning
from tapwise.kernel.auto.state import (
    LONG,
    MEAN,
    State,
    check,
    make_room_for_imaginary_parts,
    new_state,
)
from tapwise.kernel.base import KernelFilter, part_count, real_parts

MAX_WIDTH = 512
MAX_BUDGET = 512
_NO_TARGETS, _NO_STD = np.empty(0, complex), np.empty(0)


class AutoKernelFilter(KernelFilter[State]):
    """A nonlinear filter with nothing to tune."""

    self_tuning = True
    _traced: ClassVar = {"std": float}

    def __init__(self, taps: int, *, budget: int = 100) -> None:
        self.budget = whole("budget", budget, most=MAX_BUDGET)
        super().__init__(whole("taps", taps, most=MAX_WIDTH))

    def _new_state(self, channels: int, dtype: np.dtype[Any]) -> State:
        if self.taps * channels > MAX_WIDTH:
            raise ValueError(
                f"{self.taps} taps of {channels:,} channels pass AutoKernelFilter's limit of "
                f"{MAX_WIDTH} inputs; use fewer, or transpose x if time runs across it"
            )
        return new_state(self.taps * channels * part_count(dtype))

    def _learn(self, state: State, line: Array, d: Array, output: Array, trace: Array) -> None:
        line, stride = real_parts(line), self._channels * part_count(line.dtype)
        targets, guesses = d.astype(complex), np.empty(len(d), complex)
        std = _NO_STD if trace is NO_TRACE else trace.reshape(-1)
        # The zeros that first fill the delay line are no part of the signal.
        done = min(max(self.taps - 1 - self._samples, 0), len(d))
        for i in range(done):
            guesses[i], std[i : i + 1] = state.levels[MEAN], np.inf
            if not np.isnan(targets[i]):
                state.levels[MEAN] = targets[i]
        while done < len(d):
            done = stream.run(state, line, stride, targets, guesses, std, done)
            if state.counts[0] == state.review_at:
                tuning.review(state, self.budget)
        output[:] = guesses if output.dtype.kind == "c" else guesses.real

    def _predict(self, state: State, line: Array, output: Array) -> None:
        stride, guesses = self._channels * part_count(line.dtype), np.empty(len(output), complex)
        stream.run(state, real_parts(line), stride, _NO_TARGETS, guesses, _NO_STD, 0)
        output[:] = guesses if output.dtype.kind == "c" else guesses.real

    def _centres(self, state: State) -> Array:
        model = state.models[LONG]
        standardized = (np.linalg.pinv(model.metric) @ model.centres).T
        return state.origin + standardized / np.where(state.gain > 0, state.gain, np.inf)

    def _check_state(self, state: State) -> None:
        check(state)

    def _widen(self, dtype: np.dtype[Any]) -> None:
        if part_count(dtype) > part_count(self._line.dtype):
            for state in self._states:
                make_room_for_imaginary_parts(state)
        super()._widen(dtype)
