"""A long filter cut into partitions of one block each, and two rules for learning it.

Overlap-save, with transforms of two blocks. For each partition p and bin, with X the spectra of
the reference and E that of the error::

    y = last block of ifft(Σ_p X_p W_p)        E = fft([0, d − y])
    W_p ← W_p + V_p conj(X_p) E / Φ

NLMS has a fixed V and the reference's power for Φ. The Kalman filter tracks V, the variance of
W, and its Φ is the variance that it expects of E. Real and imaginary parts are kept in rows of
their own so that the loops over bins vectorize.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numba import types
from numba.extending import overload
from rocket_fft import c2c, c2r, r2c

from tapwise.core.compiling import compiled_in_place, part
from tapwise.core.signals import Array

# Rows of a reference spectrum, and of a partition's weights.
REAL, IMAG, POWER = 0, 1, 2
VARIANCE, TREND_REAL, TREND_IMAG = 2, 3, 4
# Rows of `bins`, which describe the latest block.
ECHO_REAL, ECHO_IMAG, ERROR_REAL, ERROR_IMAG, NOISE, DOUBT, PRECISION, _SPARE = range(8)
# Places in `totals`.
MISFIT, EVIDENCE, _PLAYED, _HEARD, _EXPLAINED, _ASSUMED_GAIN, _TURN = range(7)

_PRIOR = 0.1  # the first partition's variance, over the power gain from reference to target
_NOISE_RATE = 0.22
_TREND_RATE = 0.1
_MISFIT_RATE = 0.24
_MISFIT_NOISE = 0.022
_LEAKAGE = 0.1  # of a bin's power into each neighbour, since blocks have square edges
LEAKED = 0.03  # of the mean power into every bin
_OUTLIER = 0.01  # bounds what a sudden onset in the target can teach
_BATCH = 8  # transforms done at once share the vector registers, at a third of the cost
_CONSTRAIN_EVERY = 3
_TINY = np.float32(1e-30)
_ONE, _HALF = np.float32(1), np.float32(0.5)
_AXIS = np.array([-1])


@dataclass(slots=True)
class Partitions:
    """The weights, with what the rules keep between blocks."""

    weights: Array
    """``(partitions, channels, rows, bins)``"""
    prior: Array
    """Each partition's share of the variance before any learning."""
    bins: Array
    totals: Array
    samples: Array
    """Work space for a batch of pairs of blocks."""
    spectrum: Array
    """Work space for their transforms."""

    @classmethod
    def empty(cls, prior: Array, channels: int, block: int, dtype: np.dtype[Any]) -> Self:
        """Zero weights, for signals of type `dtype`."""
        bins = 2 * block if dtype.kind == "c" else block + 1
        real, batch = np.finfo(dtype).dtype, min(_BATCH, len(prior))
        return cls(
            np.zeros((len(prior), channels, 5, bins), real),
            prior.astype(real),
            np.zeros((8, bins), real),
            np.zeros(7),
            np.zeros((batch, 2 * block), dtype),
            np.zeros((batch, bins), np.result_type(dtype, 1j)),
        )

    def empty_spectra(self, blocks: int) -> Array:
        """A ring with room for the reference's spectra at so many blocks."""
        _, channels, _, bins = self.weights.shape
        return np.zeros((blocks, channels, 3, bins), self.weights.dtype)

    def response(self) -> Array:
        """The impulse response, ``(taps, channels)``."""
        spectra = self.weights[:, :, REAL] + 1j * self.weights[:, :, IMAG]
        pieces = np.fft.ifft(spectra) if self.samples.dtype.kind == "c" else np.fft.irfft(spectra)
        return pieces[..., : self.samples.shape[1] // 2].swapaxes(1, 2).reshape(-1, pieces.shape[1])

    def plant(self, response: Array) -> None:
        """Set the weights from an impulse response, ``(taps, channels)``."""
        count, channels, _, bins = self.weights.shape
        block = self.samples.shape[1] // 2
        padded = np.pad(response, [(0, count * block - len(response)), (0, 0)])
        pieces = padded.reshape(count, block, channels).swapaxes(1, 2)
        spectra = np.fft.fft(pieces, 2 * block)[..., :bins]
        self.weights[:, :, REAL], self.weights[:, :, IMAG] = spectra.real, spectra.imag

    def assume_gain(self, gain: float) -> None:
        """Set the variances from the target's power over the reference's, where that is known."""
        self.weights[:, :, VARIANCE] = _PRIOR * gain * self.prior[:, np.newaxis, np.newaxis]
        self.keep_scale()

    def keep_scale(self) -> None:
        """Stop guessing the weights' scale from the signals' levels."""
        self.totals[_ASSUMED_GAIN] = np.nan

    def rescale(self, gains: Array) -> None:
        """Keep what is known of the path when each channel of the reference is given a gain."""
        heard, played = self.totals[_HEARD], self.totals[_PLAYED]
        prior = _PRIOR * (heard / played if played else 0.0) * self.prior.astype(float)[:, None]
        for channel, gain in enumerate(gains):
            rows = self.weights[:, channel].astype(float)
            kept = np.ones_like(rows[:, VARIANCE])
            if gain < 1:
                # What a faint signal taught is mostly noise, so weigh it against the prior again.
                kept = prior / (prior + rows[:, VARIANCE] / gain**2 + 1e-300)
            variance = rows[:, VARIANCE] * kept / min(gain, 1) ** 2
            rows *= kept[:, np.newaxis] / gain
            rows[:, VARIANCE] = variance
            self.weights[:, channel] = rows

    def learn(
        self,
        spectra: Array,
        newest: int,
        target: Array,
        echo: Array,
        taps: int,
        tracking: tuple[float, float, float, float],
    ) -> float:
        """`kalman_block`; `tracking` holds its last four arguments."""
        return kalman_block(
            spectra, newest, target, echo, self.weights, self.prior, self.bins, self.totals,
            self.samples, self.spectrum, taps, *tracking,
        )  # fmt: skip


def _forward(samples: Array, spectrum: Array) -> None:
    """Transform real or complex samples."""


def _backward(spectrum: Array, samples: Array) -> None:
    """The inverse of `_forward`."""


@overload(_forward)
def _typed_forward(samples, spectrum):  # type: ignore[no-untyped-def]
    fft = c2c if isinstance(samples.dtype, types.Complex) else r2c
    return lambda samples, spectrum: fft(samples, spectrum, _AXIS, True, 1.0, 1)


@overload(_backward)
def _typed_backward(spectrum, samples):  # type: ignore[no-untyped-def]
    fft = c2c if isinstance(samples.dtype, types.Complex) else c2r
    return lambda spectrum, samples: fft(spectrum, samples, _AXIS, False, 1 / samples.shape[-1], 1)


@part
def _split(spectrum: Array, real: Array, imag: Array) -> None:
    for k in range(len(spectrum)):
        real[k], imag[k] = spectrum[k].real, spectrum[k].imag


@part
def _join(real: Array, imag: Array, spectrum: Array) -> None:
    for k in range(len(spectrum)):
        spectrum[k] = complex(real[k], imag[k])


@part
def _analyse(samples: Array, spectrum: Array, real: Array, imag: Array) -> None:
    _forward(samples, spectrum)
    _split(spectrum, real, imag)


@compiled_in_place
def transform(window: Array, spectra: Array, newest: int, spectrum: Array) -> None:
    """Put the last two blocks of each reference channel into the ring of spectra."""
    for channel in range(len(window)):
        x = spectra[newest % len(spectra), channel]
        _analyse(window[channel], spectrum[0], x[REAL], x[IMAG])
        for k in range(x.shape[1]):
            x[POWER, k] = x[REAL, k] ** 2 + x[IMAG, k] ** 2


@part
def _predict(spectra: Array, newest: int, weights: Array, bins: Array) -> None:
    """The echo's spectrum Σ X W, and the variance Σ V |X|² that it owes to doubt about W."""
    real, imag, doubt = bins[ECHO_REAL], bins[ECHO_IMAG], bins[DOUBT]
    for k in range(len(real)):
        real[k] = imag[k] = doubt[k] = 0
    slot = newest % len(spectra)
    for p in range(len(weights)):
        for channel in range(weights.shape[1]):
            x, w = spectra[slot, channel], weights[p, channel]
            for k in range(len(real)):
                real[k] += x[REAL, k] * w[REAL, k] - x[IMAG, k] * w[IMAG, k]
                imag[k] += x[REAL, k] * w[IMAG, k] + x[IMAG, k] * w[REAL, k]
                doubt[k] += x[POWER, k] * w[VARIANCE, k]
        slot = slot - 1 if slot else len(spectra) - 1


@part
def _compare(target: Array, echo: Array, bins: Array, samples: Array, spectrum: Array) -> float:
    """Write the echo and the error's spectrum. Return the share of `target` that is known."""
    block = len(target)
    _join(bins[ECHO_REAL], bins[ECHO_IMAG], spectrum)
    _backward(spectrum, samples)
    early, late = samples[:block], samples[block:]
    known = 0
    for i in range(block):
        echo[i] = late[i]
        is_known = target[i] == target[i]
        known += is_known
        early[i] = 0
        late[i] = target[i] - echo[i] if is_known else early[i]
    _analyse(samples, spectrum, bins[ERROR_REAL], bins[ERROR_IMAG])
    return known / block


@part
def _chosen(row: int, turn: int, count: int) -> int:
    """The partition for a row of a batch: the first, which holds most, then the others in turn."""
    return 1 + (turn + row - 1) % (count - 1) if row else 0


@part
def _constrain(weights: Array, turn: int, taps: int, samples: Array, spectrum: Array) -> None:
    """Clear the responses of a batch of partitions past their taps, where they would wrap round."""
    block = samples.shape[1] // 2
    for channel in range(weights.shape[1]):
        for row in range(len(samples)):
            w = weights[_chosen(row, turn, len(weights)), channel]
            _join(w[REAL], w[IMAG], spectrum[row])
        _backward(spectrum, samples)
        for row in range(len(samples)):
            wrapped = samples[row, min(block, taps - _chosen(row, turn, len(weights)) * block) :]
            for i in range(len(wrapped)):
                wrapped[i] = 0
        _forward(samples, spectrum)
        for row in range(len(samples)):
            w = weights[_chosen(row, turn, len(weights)), channel]
            _split(spectrum[row], w[REAL], w[IMAG])


@compiled_in_place
def nlms_block(
    spectra: Array,
    newest: int,
    target: Array,
    echo: Array,
    weights: Array,
    bins: Array,
    samples: Array,
    spectrum: Array,
    taps: int,
    step: float,
    ridge: float,
) -> None:
    """Write one block's `echo`, then take a normalized step. V is 1; a NaN `ridge` is automatic."""
    _predict(spectra, newest, weights, bins)
    if _compare(target, echo, bins, samples[0], spectrum[0]) == 0:
        return
    power, usual = bins[DOUBT], bins[NOISE]
    level = 0.0
    for k in range(len(power)):
        usual[k] = max(power[k], 0.1 * power[k] + 0.9 * usual[k])
        level += usual[k] / len(power)
    loudest = bins[_SPARE]
    loudest[0] = max(level, 0.9999 * loudest[0])
    floor = 0.02 * level + 0.002 * loudest[0] if np.isnan(ridge) else 2 * ridge
    real, imag = bins[ERROR_REAL], bins[ERROR_IMAG]
    for k in range(len(power)):
        gain = 2 * step / (usual[k] + floor) if power[k] > 0 else 0.0
        real[k] *= gain
        imag[k] *= gain
    for p in range(len(weights)):
        for channel in range(weights.shape[1]):
            x, w = spectra[(newest - p) % len(spectra), channel], weights[p, channel]
            for k in range(len(real)):
                w[REAL, k] += x[REAL, k] * real[k] + x[IMAG, k] * imag[k]
                w[IMAG, k] += x[REAL, k] * imag[k] - x[IMAG, k] * real[k]
    for turn in range(0, max(1, len(weights) - 1), _BATCH - 1):
        _constrain(weights, turn, taps, samples, spectrum)


@part
def _follow_levels(x: Array, target: Array, weights: Array, prior: Array, totals: Array) -> None:
    """Keep the prior in step with the gain from reference to target, which sets W's scale.

    A stream may open with near silence on either side, so the first guess can be far out.
    """
    if np.isnan(totals[_ASSUMED_GAIN]):
        return
    played, heard = x.dtype.type(0), x.dtype.type(0)
    for channel in range(len(x)):
        for k in range(x.shape[2]):
            played += x[channel, POWER, k]
    for i in range(len(target)):
        power = target[i].real ** 2 + target[i].imag ** 2
        heard += power if power == power else np.float32(0)
    if heard == 0:
        return
    totals[_PLAYED] += played / (2 * x.shape[2])
    totals[_HEARD] += heard
    if not totals[_HEARD] / np.finfo(weights.dtype).max < 0.01 * totals[_PLAYED]:
        return
    gain, assumed = totals[_HEARD] / totals[_PLAYED], totals[_ASSUMED_GAIN]
    if gain < assumed / 4:
        kept, added = gain / assumed, 0.0
    elif gain > 1.5 * assumed and totals[_EXPLAINED] < 0.1 * totals[_HEARD]:
        kept, added = 1.0, gain - assumed
    else:
        return
    totals[_ASSUMED_GAIN] = gain
    for p in range(len(weights)):
        for channel in range(weights.shape[1]):
            w = weights[p, channel]
            for k in range(w.shape[1]):
                variance = w[VARIANCE, k] + added * _PRIOR * prior[p]
                for row in range(len(w)):
                    w[row, k] *= kept
                w[VARIANCE, k] = variance if added else _PRIOR * gain * prior[p]


@part
def _weigh(bins: Array, totals: Array, block: int, floor: float) -> float:
    """Update the noise and write 1/Φ. Return how far the echo's level is off, as a share."""
    noise, doubt, expected, precision = bins[NOISE], bins[DOUBT], bins[_SPARE], bins[PRECISION]
    count = len(noise)
    misfit = evidence = spread = explained = bins.dtype.type(0)
    for k in range(count):
        explained += bins[ECHO_REAL, k] ** 2 + bins[ECHO_IMAG, k] ** 2
    # Bins that hold only what has leaked from the others say nothing about the fit.
    leaked = bins.dtype.type(LEAKED * explained / count) + _TINY
    for k in range(count):
        error = bins[ERROR_REAL, k] ** 2 + bins[ERROR_IMAG, k] ** 2
        echo = bins[ECHO_REAL, k] ** 2 + bins[ECHO_IMAG, k] ** 2
        shared = bins[ERROR_REAL, k] * bins[ECHO_REAL, k] + bins[ERROR_IMAG, k] * bins[ECHO_IMAG, k]
        weight = _ONE / (error + echo + noise[k] + leaked)
        misfit += weight * shared
        evidence += weight * echo
        # Only the part of the error that doubt about W does not account for is noise.
        unexplained = (noise[k] + np.float32(0.02) * error) / (
            noise[k] + np.float32(0.02) * error + np.float32(2) * doubt[k] + _TINY
        )
        noise[k] += np.float32(_NOISE_RATE) * (unexplained * error + _TINY - noise[k])
        expected[k] = doubt[k] + _HALF * noise[k] + np.float32(_OUTLIER) * error
        spread += np.sqrt(expected[k])
    least = bins.dtype.type(floor * (spread / count) ** 2) + _TINY
    below, above, middle, inner = expected[:-2], expected[2:], expected[1:-1], precision[1:-1]
    for k in range(len(inner)):
        inner[k] = _ONE / (least + middle[k] + np.float32(_LEAKAGE) * (below[k] + above[k]))
    precision[0] = 1 / (least + expected[0] + 2 * _LEAKAGE * expected[1])
    precision[-1] = 1 / (least + expected[-1] + 2 * _LEAKAGE * expected[-2])
    totals[_EXPLAINED] += explained / count
    totals[MISFIT] += _MISFIT_RATE * (misfit / count - totals[MISFIT])
    totals[EVIDENCE] += _MISFIT_RATE * (evidence / count - totals[EVIDENCE])
    return totals[MISFIT] / (totals[EVIDENCE] + 2 / block)


@part
def _correct(x: Array, w: Array, bins: Array, shrink: float, wander: float, pursuit: float) -> None:
    """One partition's Kalman update.

    Steps that keep pointing one way show that W is further off than V allows, so their running
    mean, the trend, is added to the process noise.
    """
    rate = np.float32(_TREND_RATE)
    for k in range(w.shape[1]):
        variance = w[VARIANCE, k]
        gain = variance * bins[PRECISION, k]
        real = gain * (x[REAL, k] * bins[ERROR_REAL, k] + x[IMAG, k] * bins[ERROR_IMAG, k])
        imag = gain * (x[REAL, k] * bins[ERROR_IMAG, k] - x[IMAG, k] * bins[ERROR_REAL, k])
        new_real, new_imag = w[REAL, k] + real, w[IMAG, k] + imag
        trend_real = w[TREND_REAL, k] + rate * (real - w[TREND_REAL, k])
        trend_imag = w[TREND_IMAG, k] + rate * (imag - w[TREND_IMAG, k])
        w[VARIANCE, k] = (
            variance * (_ONE - shrink * gain * x[POWER, k])
            + wander * (new_real**2 + new_imag**2)
            + pursuit * (trend_real**2 + trend_imag**2)
        )
        w[REAL, k], w[IMAG, k] = new_real, new_imag
        w[TREND_REAL, k], w[TREND_IMAG, k] = trend_real, trend_imag


@part
def _blur(variance: Array, spare: Array) -> None:
    """Share variance between neighbouring bins, whose weights the constraint ties together."""
    below, above, inner = variance[:-2], variance[2:], variance[1:-1]
    for k in range(len(inner)):
        spare[k] = _HALF * (below[k] + above[k])
    for k in range(len(inner)):
        inner[k] = _HALF * (inner[k] + spare[k])


@compiled_in_place
def kalman_block(
    spectra: Array,
    newest: int,
    target: Array,
    echo: Array,
    weights: Array,
    prior: Array,
    bins: Array,
    totals: Array,
    samples: Array,
    spectrum: Array,
    taps: int,
    wander: float,
    pursuit: float,
    floor: float,
    idle: float,
) -> float:
    """Write one block's `echo`, then learn from `target`. Return the share of it that is known.

    The process noise is ``wander |W|² + pursuit |trend|²``. `floor` is the share of the mean Φ
    that every bin's Φ includes. A block whose echo and doubt are under `idle` times the noise is
    not worth the time.
    """
    block, real = len(echo), weights.dtype.type
    _follow_levels(spectra[newest % len(spectra)], target, weights, prior, totals)
    _predict(spectra, newest, weights, bins)
    known = _compare(target, echo, bins, samples[0], spectrum[0])
    if known == 0:
        return known
    late, zero = samples[0, block:], samples[0, 0]
    for i in range(block):
        late[i] = echo[i] if target[i] == target[i] else zero
    _analyse(samples[0], spectrum[0], bins[ECHO_REAL], bins[ECHO_IMAG])
    misfit = _weigh(bins, totals, block, floor)

    at_stake = real(0)
    for k in range(bins.shape[1]):
        echo_power = bins[ECHO_REAL, k] ** 2 + bins[ECHO_IMAG, k] ** 2
        at_stake += (bins[DOUBT, k] + np.float32(0.1) * echo_power) * bins[PRECISION, k]
    if at_stake > idle * bins.shape[1]:
        # An error that is correlated with the echo shows that the whole path has changed.
        wander += _MISFIT_NOISE * misfit**2
        slot = newest % len(spectra)
        for p in range(len(weights)):
            for channel in range(weights.shape[1]):
                x = spectra[slot, channel]
                _correct(x, weights[p, channel], bins, real(known / 2), real(wander), real(pursuit))
            slot = slot - 1 if slot else len(spectra) - 1
        # Constraining a batch of partitions now and then does as well as all of them always.
        batches, waited = divmod(int(totals[_TURN]), _CONSTRAIN_EVERY)
        totals[_TURN] += 1
        if waited == 0 or len(weights) == len(samples):
            turn = batches * (len(samples) - 1)
            _constrain(weights, turn, taps, samples, spectrum)
            for row in range(len(samples)):
                for channel in range(weights.shape[1]):
                    _blur(
                        weights[_chosen(row, turn, len(weights)), channel, VARIANCE], bins[_SPARE]
                    )
    return known
