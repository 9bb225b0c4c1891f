"""Finding an echo's delay on a live stream, by phase-only cross-correlation."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.fft
from rocket_fft import r2c

from tapwise.core.compiling import compiled_in_place, part
from tapwise.core.signals import Array
from tapwise.linear.echo.layout import Layout
from tapwise.linear.frequency.partitions import ECHO_REAL, ERROR_REAL, IMAG, REAL

_BINS = 64  # up to 2 kHz or so, where speech is strong and drift blurs little
_MEMORY = np.float32(0.97)
_SIGNIFICANT = 5.0  # standard deviations
_PROMINENT = 3.0
_CANDIDATES = 4
_TINY = np.float32(1e-30)
_AXIS = np.zeros(1, np.int64)


@dataclass(slots=True)
class Finder:
    """Running cross-spectra of the microphone with the reference at every lag, block by block."""

    phases: Array
    """A ring of the reference's spectra with their magnitudes removed, ``(lags, 2, bins)``."""
    products: Array
    heard: Array
    newest: int = 0
    """The last block whose phases are in the ring."""

    @classmethod
    def empty(cls, layout: Layout, longest_delay: int) -> Self:
        """A finder that has heard nothing."""
        shape = (longest_delay // layout.block + 1, 2, _BINS)
        return cls(np.zeros(shape, "f"), np.zeros(shape, "f"), np.zeros(shape[1:], "f"))

    def delay(self, block: int, keen: bool) -> int | None:
        """The lag at which the correlation stands out, if any. `keen` allows a rough guess."""
        energies = np.einsum("prk,prk->p", self.products, self.products)
        likely = (order := np.argsort(energies))[-_CANDIDATES:]
        spectra = self.products[likely, 0] + 1j * self.products[likely, 1]
        spectra /= np.sqrt(np.abs(spectra)) + _TINY  # so that a held note does not rule
        # The first half of each transform holds that block's lags.
        correlations = np.abs(scipy.fft.irfft(spectra, 4 * _BINS)[:, : 2 * _BINS])
        row, place = divmod(int(correlations.argmax()), 2 * _BINS)
        deviation = np.sqrt(2 * np.vdot(spectra[row], spectra[row]).real) / (4 * _BINS)
        if correlations[row, place] > _SIGNIFICANT * deviation:
            return round((likely[row] + place / (2 * _BINS)) * block)
        # A diffuse echo has no peak, but its block of lags stands out as a whole.
        if keen and energies[likely[-1]] > _PROMINENT * energies[order[len(order) // 2]] > 0:
            return int(likely[-1]) * block
        return None


@compiled_in_place
def note_reference(
    played: Array, stop: int, emphasis: float, row: Array, work: Array, spectra: Array
) -> None:
    """Store in `row` the phases of the two blocks before `stop`, with the channels mixed."""
    samples, spectrum = work[0], spectra[0]
    count = len(samples)
    for i in range(count):
        samples[i] = 0
    unit = 1e-100
    for channel in range(len(played)):
        window = played[channel, stop - count - 1 : stop]
        for i in range(len(window)):
            unit += abs(window[i])
    for channel in range(len(played)):
        now, before = played[channel, stop - count :], played[channel, stop - count - 1 :]
        scale = 1 / (unit * (channel + 1))  # unequal, so that opposite channels do not cancel
        for i in range(count):
            samples[i] += (now[i] - emphasis * before[i]) * scale
    r2c(samples, spectrum, _AXIS, True, 1.0, 1)
    for k in range(1, min(_BINS, len(spectrum) - 1)):
        windowed = spectrum[k] + spectrum[k] - spectrum[k - 1] - spectrum[k + 1]  # Hann
        real, imag = windowed.real, windowed.imag
        size = np.sqrt(real**2 + imag**2) + _TINY
        row[0, k], row[1, k] = real / size, imag / size


@part
def _heard(bins: Array, row: int, k: int) -> float:
    return bins[ECHO_REAL + row, k] + bins[ERROR_REAL + row, k]


@compiled_in_place
def correlate(bins: Array, phases: Array, newest: int, heard: Array, products: Array) -> None:
    """Add the microphone's latest block, whose spectrum is the filter's echo plus its error."""
    for k in range(1, min(_BINS, bins.shape[1] - 1)):
        # The difference of the neighbours puts a sine window on the block.
        real = _heard(bins, IMAG, k + 1) - _heard(bins, IMAG, k - 1)
        imag = _heard(bins, REAL, k - 1) - _heard(bins, REAL, k + 1)
        size = np.sqrt(real**2 + imag**2) + _TINY
        heard[0, k], heard[1, k] = real / size, imag / size
    slot = newest % len(phases)
    for lag in range(len(products)):
        x, total = phases[slot], products[lag]
        for k in range(_BINS):
            total[0, k] = _MEMORY * total[0, k] + heard[0, k] * x[0, k] + heard[1, k] * x[1, k]
        for k in range(_BINS):
            total[1, k] = _MEMORY * total[1, k] + heard[1, k] * x[0, k] - heard[0, k] * x[1, k]
        slot = slot - 1 if slot else len(phases) - 1
