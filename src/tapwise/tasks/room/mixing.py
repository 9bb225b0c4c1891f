"""Making one estimate of the echo out of several, and making sure that it does no harm."""

import numpy as np

from tapwise.core.signals import Array
from tapwise.tasks.lags import power
from tapwise.tasks.room.spectra import TINY, analysed, blurred, synthesized

_NEARBY = (1, 4)  # frames and bins that judge a cell
_BAND = 4  # bins on either side that share a gain
_AUDIBLE = 0.3  # of the estimate
_DOUBT = 20.0  # cells' worth of evidence that there is no echo
_LEVEL_DOUBT = 10.0
_MOST_LEVEL = 1.5
_MOST_EXCESS = 4.0


def mixed(d: Array, echoes: list[Array], hop: int) -> Array:
    """At each time and frequency, lean on the estimates that leave least around it."""
    heard = analysed(np.where(np.isnan(d), np.mean(echoes, axis=0), d), hop)
    spectra = [analysed(echo, hop) for echo in echoes]
    errors = [blurred(power(heard - spectrum), *_NEARBY) + TINY for spectrum in spectra]
    least = np.minimum.reduce(errors)
    weights = [(least / error) ** 3 for error in errors]
    echo = np.sum(np.multiply(weights, spectra), axis=0) / sum(weights)

    # Each band keeps only as much of the estimate as the microphone bears out, while there is an
    # echo to hear: it may be muted for most of the time.
    size, left, shared = power(echo), power(heard - echo), (heard * echo.conj()).real
    weight = 1 / (left + size + TINY)
    match, total = (blurred(np.sum(weight * v, 1, keepdims=True), 4, 0) for v in (shared, size))
    weight *= match > _AUDIBLE * total
    match, total = (blurred(np.sum(weight * v, 0, keepdims=True), 0, _BAND) for v in (shared, size))
    echo *= np.clip(match / (total + _DOUBT) * 1.05, 0, 1)

    # A limiter or a volume control changes the level faster than a path can be learned.
    size, left, shared = power(echo), power(heard - echo), (heard * echo.conj()).real
    weight = 1 / (blurred(left, 0, 1) / 3 + 0.05 * size + TINY)
    match, total = (np.sum(weight * v, 1, keepdims=True) + _LEVEL_DOUBT for v in (shared, size))
    echo *= np.clip(match / total, 0, _MOST_LEVEL)
    # Nor can an echo be much louder than all that was heard.
    most, loudness = (np.sum(power(v), 1, keepdims=True) for v in (heard, echo))
    echo *= np.sqrt(np.minimum(_MOST_EXCESS * most, loudness) / (loudness + TINY))
    return synthesized(echo, len(d))
