"""FDAF and the frequency-domain Kalman filter, as plain filters."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tapwise.core.errors import DivergenceError
from tapwise.core.settings import fraction, nonnegative, positive, whole
from tapwise.core.signals import Array
from tapwise.linear.base import LinearFilter
from tapwise.linear.frequency.partitions import (
    IMAG,
    TREND_IMAG,
    VARIANCE,
    Partitions,
    nlms_block,
    transform,
)

_USUAL_BLOCK = 256
_LEAST_BLOCK = 16
_MOST_PARTITIONS = 64  # by default; past that, longer blocks are cheaper
_BLOWN_UP = 1e4  # an output this many times the largest target
_PURSUIT, _FLOOR = 4.0, 0.05  # see `kalman_block`


@dataclass(slots=True)
class _Blocks:
    partitions: Partitions
    spectra: Array
    window: Array
    """The last whole block of each channel, then the block being filled."""
    target: Array
    echo: Array
    """The output for the last whole block, which is handed out while the next one fills."""
    count: int = 0
    largest_target: float = 0.0


class _BlockFilter(LinearFilter[_Blocks]):
    """Gathers samples into blocks for a rule of `partitions`."""

    _buffers_input = True

    def __init__(self, taps: int, block: int | None, initial: ArrayLike | None) -> None:
        super().__init__(taps, initial=initial, span=1)
        self.block = None if block is None else whole("block", block, least=2, most=2**20)
        longest = max(_USUAL_BLOCK, self.taps // _MOST_PARTITIONS)
        fitting = 1 << (min(max(self.taps, _LEAST_BLOCK), longest) - 1).bit_length()
        self.latency = self.block or fitting

    @abstractmethod
    def _learn_block(self, state: _Blocks, newest: int) -> None:
        """Write ``state.echo`` and learn ``state.target``."""

    def _new_state(self, channels: int, dtype: np.dtype[Any]) -> _Blocks:
        block, count = self.latency, -(-self.taps // self.latency)
        # Most paths fade. This prior falls by 20 dB from end to end.
        partitions = Partitions.empty(0.01 ** (np.arange(count) / count), channels, block, dtype)
        window, spectra = np.zeros((channels, 2 * block), dtype), partitions.empty_spectra(count)
        return _Blocks(partitions, spectra, window, np.zeros(block, dtype), np.zeros(block, dtype))

    def _widen(self, dtype: np.dtype[Any]) -> None:
        if dtype.kind == "c" != self._line.dtype.kind:
            for state in self._states:
                _add_negative_frequencies(state)
        super()._widen(dtype)

    def _flat_weights(self, state: _Blocks) -> Array:
        return state.partitions.response()[: self.taps].ravel()

    def _plant(self, state: _Blocks, weights: Array) -> None:
        state.partitions.plant(weights.reshape(self.taps, -1))

    def _predict(self, state: _Blocks, line: Array, output: Array) -> None:
        output[0] = state.echo[state.count % self.latency]  # only `push` asks

    def _learn(self, state: _Blocks, line: Array, d: Array, output: Array, trace: Array) -> None:
        block, done = self.latency, 0
        x = line[: len(d) * self._channels].reshape(-1, self._channels)[::-1].T
        while done < len(d):
            first = state.count % block
            last = min(block, first + len(d) - done)
            taken = slice(done, done + last - first)
            state.window[:, block + first : block + last] = x[:, taken]
            state.target[first:last], output[taken] = d[taken], state.echo[first:last]
            state.count, done = state.count + last - first, taken.stop
            if last == block:
                newest = state.count // block
                transform(state.window, state.spectra, newest, state.partitions.spectrum)
                self._learn_block(state, newest)
                state.window[:, :block] = state.window[:, block:]


def _add_negative_frequencies(state: _Blocks) -> None:
    """Extend the half spectra of real signals to the whole ones of complex signals."""

    def whole_spectra(rows: Array, imaginary: list[int]) -> Array:
        mirrored = rows[..., -2:0:-1].copy()
        mirrored[..., imaginary, :] *= -1
        return np.concatenate([rows, mirrored], axis=-1)

    partitions = state.partitions
    state.spectra = whole_spectra(state.spectra, [IMAG])
    partitions.weights = whole_spectra(partitions.weights, [IMAG, TREND_IMAG])
    partitions.bins = whole_spectra(partitions.bins, [])
    partitions.spectrum = np.zeros(partitions.samples.shape, partitions.spectrum.dtype)


class FDAF(_BlockFilter):
    """Partitioned frequency-domain NLMS, for paths of hundreds to thousands of taps.

    Each frequency has its own step, so coloured input slows it little. Like NLMS it is thrown by
    loud noise in ``d``; `FrequencyKalman` is not. With X_p the reference's spectrum p blocks ago
    and E the error's::

        W_p ← W_p + step · constrain(conj(X_p) E / (power + ridge))

    ``power`` is ``Σ_p |X_p|² / 2``, followed at once when it rises and smoothed when it falls.

    Parameters
    ----------
    taps
        The length of the path.
    step
        Between 0 and 1. Smaller is slower and more exact.
    block
        Samples to a block, which is also the `latency`. By default 256, less for short filters
        and more for very long ones.
    ridge
        By default it follows the reference's level.

    Examples
    --------
    >>> x = np.random.default_rng(0).standard_normal(20_000)
    >>> f = FDAF(512)
    >>> run = f.adapt(x, 0.5 * np.r_[np.zeros(300), x[:-300]])
    >>> f.latency, round(float(f.weights[300]), 3)
    (256, 0.5)

    References
    ----------
    J.-S. Soo and K. K. Pang, "Multidelay block frequency domain adaptive filter", IEEE Trans.
    Acoustics, Speech, and Signal Processing 38(2), 1990.
    """

    def __init__(
        self,
        taps: int,
        *,
        step: float = 0.5,
        block: int | None = None,
        ridge: float | None = None,
        initial: ArrayLike | None = None,
    ) -> None:
        super().__init__(taps, block, initial)
        self.step = positive("step", step)
        self.ridge = None if ridge is None else nonnegative("ridge", ridge)

    def _new_state(self, channels: int, dtype: np.dtype[Any]) -> _Blocks:
        state = super()._new_state(channels, dtype)
        state.partitions.weights[:, :, VARIANCE] = 1
        return state

    def _learn_block(self, state: _Blocks, newest: int) -> None:
        held, ridge = state.partitions, np.nan if self.ridge is None else self.ridge
        nlms_block(
            state.spectra, newest, state.target, state.echo, held.weights, held.bins,
            held.samples, held.spectrum, self.taps, self.step, ridge,
        )  # fmt: skip
        if self.step <= 1:
            return
        state.largest_target = float(
            np.fmax.reduce(abs(state.target), initial=state.largest_target)
        )
        if state.largest_target and not abs(state.echo).max() <= _BLOWN_UP * state.largest_target:
            raise DivergenceError(f"FDAF blew up with step={self.step}; step=0.5 would work")


class FrequencyKalman(_BlockFilter):
    """A partitioned frequency-domain Kalman filter, for long paths under noise that comes and goes.

    It has no step to tune and needs no double-talk detector: when something that the reference
    cannot explain enters ``d``, S rises and the gain falls. For each partition p and bin::

        g_p = V_p / (Σ_p V_p |X_p|² + S / 2)
        W_p ← W_p + g_p conj(X_p) E
        V_p ← V_p (1 − g_p |X_p|² / 2) + process_noise · |W_p|²

    Unlike the papers' filter, it also raises V where its steps keep pointing one way or its error
    is correlated with its output, so it follows a changed path without a large `process_noise`.
    For a loudspeaker and a microphone use `EchoCanceller`, which adds delay and drift.

    Parameters
    ----------
    taps
        The length of the path.
    process_noise
        The least change of the path that it expects in a block, as a share of the path's power.
    block
        Samples to a block, which is also the `latency`. By default 256, less for short filters
        and more for very long ones.

    Examples
    --------
    >>> x = np.random.default_rng(0).standard_normal(20_000)
    >>> f = FrequencyKalman(512)
    >>> run = f.adapt(x, 0.5 * np.r_[np.zeros(300), x[:-300]])
    >>> round(float(f.weights[300]), 2)
    0.5

    References
    ----------
    G. Enzner and P. Vary, "Frequency-domain adaptive Kalman filter for acoustic echo control in
    hands-free telephones", Signal Processing 86(6), 2006. F. Kuech, E. Mabande and G. Enzner,
    "State-space architecture of the partitioned-block-based acoustic echo controller", ICASSP 2014.
    """

    self_tuning = True

    def __init__(
        self,
        taps: int,
        *,
        process_noise: float = 1e-5,
        block: int | None = None,
        initial: ArrayLike | None = None,
    ) -> None:
        super().__init__(taps, block, initial)
        self.process_noise = fraction("process_noise", process_noise)

    def _plant(self, state: _Blocks, weights: Array) -> None:
        super()._plant(state, weights)
        if weights.any():
            state.partitions.assume_gain(float(np.vdot(weights, weights).real))

    def _learn_block(self, state: _Blocks, newest: int) -> None:
        tracking = self.process_noise, _PURSUIT, _FLOOR, 0.0
        state.partitions.learn(state.spectra, newest, state.target, state.echo, self.taps, tracking)
