"""A target and an interferer, as a ring of microphones hears them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.signal import ShortTimeFFT, oaconvolve

from tapwise.synthetic.noises import Seed, coloured, white

RATE = 16_000
_RADIUS = 0.05  # metres
_SPEED_OF_SOUND = 343.0
_TAPS = 256
_ECHOES = 12


@dataclass(frozen=True, eq=False)
class Scene:
    """The two parts of a recording, each ``(n, microphones)``."""

    target: NDArray[Any]
    rest: NDArray[Any]
    rate: int = RATE

    @property
    def channels(self) -> NDArray[Any]:
        """What the microphones record."""
        return self.target + self.rest

    @property
    def time(self) -> NDArray[Any]:
        """The time of each sample, in seconds."""
        return np.arange(len(self.target)) / self.rate

    def masks(self, frame: int = 1024, hop: int = 256) -> dict[str, NDArray[Any]]:
        """The cells where the target exceeds the rest, and where it is 10 dB below it."""
        transform = ShortTimeFFT.from_window("hann", self.rate, frame, frame - hop)
        target, rest = (transform.spectrogram(part[:, 0]) for part in (self.target, self.rest))
        return {"target": target > rest, "noise": target < rest / 10}

    def gain_db(self, target: NDArray[Any], rest: NDArray[Any], start: float, stop: float) -> float:
        """How far the two parts of an output lie apart, beyond what the first microphone gives."""
        span = slice(round(start * self.rate), round(stop * self.rate))
        ratio = np.var(target[span]) / np.var(rest[span])
        return float(
            10 * np.log10(ratio * np.var(self.rest[span, 0]) / np.var(self.target[span, 0]))
        )


def bursts(count: int, seed: Seed) -> NDArray[Any]:
    """Coloured noise that sounds and pauses twice a second."""
    return coloured(count, seed) * np.maximum(0, np.sin(4 * np.pi * np.arange(count) / RATE))


def heard_from(source: NDArray[Any], responses: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """A source that takes each place for an equal time, at unit power on the first microphone.

    Each of `responses` is ``(taps, microphones)``.
    """
    taps, microphones = np.max([response.shape for response in responses], axis=0)
    heard, start = np.zeros((len(source) + taps, microphones)), 0
    for piece, response in zip(np.array_split(source, len(responses)), responses, strict=True):
        sound = oaconvolve(piece[:, np.newaxis], response, axes=0)
        heard[start : start + len(sound)] += sound
        start += len(piece)
    return heard[: len(source)] / heard[: len(source), 0].std()


def ring_response(degrees: int, microphones: int = 6) -> NDArray[Any]:
    """A distant source in this direction, and a few echoes of it that depend on the direction."""
    rng = np.random.default_rng(degrees)
    directions = np.append(np.radians(degrees), rng.uniform(0, 2 * np.pi, _ECHOES))
    arrivals = np.append(16, rng.uniform(32, _TAPS - 16, _ECHOES))
    gains = np.append(1, 0.1 * rng.standard_normal(_ECHOES))
    places = np.linspace(0, 2 * np.pi, microphones, endpoint=False)[:, np.newaxis]
    delays = arrivals - _RADIUS / _SPEED_OF_SOUND * RATE * np.cos(directions - places)
    return np.sinc(np.arange(_TAPS)[:, np.newaxis, np.newaxis] - delays) @ gains


def array_scene(
    seconds: float,
    seed: Seed,
    *,
    source: NDArray[Any] | None = None,
    noise: NDArray[Any] | None = None,
    start: float = 1.5,
    target: Sequence[int] = (20,),
    interferer: Sequence[int] = (130,),
    microphones: int = 6,
) -> Scene:
    """A target that begins at `start`, an interferer of the same power, and hiss 30 dB below.

    The target is `source`, or else `bursts`, and the interferer is `noise`, or else steady. Each
    takes its directions, in degrees, in turn.
    """
    rng, count = np.random.default_rng(seed), round(seconds * RATE)
    source = bursts(count, rng) if source is None else source
    wanted, unwanted = (
        heard_from(sound, [ring_response(degrees, microphones) for degrees in directions])
        for sound, directions in (
            (source * (np.arange(count) >= start * RATE), target),
            (coloured(count, rng) if noise is None else noise, interferer),
        )
    )
    return Scene(wanted, unwanted + 10**-1.5 * white(wanted.shape, rng))
