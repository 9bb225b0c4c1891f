"""The engine of ``cancel(causal=True)``: one pass of a self-tuning filter."""

from collections.abc import Iterator

import numpy as np

from tapwise.core.signals import Array
from tapwise.linear.auto import AutoFilter
from tapwise.tasks.estimate import Estimate, decibels, variance
from tapwise.tasks.lag_search import first_arrival
from tapwise.tasks.lags import lagged, power, reached
from tapwise.tasks.regression import mean_and_peak

# The first samples only show whether the signals have offsets.
_FIRST_BLOCK = 16
_LONGEST_BLOCK = 2**13
_OFFSET_MEMORY = 2**16
# A mean counts as an offset beyond this many standard errors of white noise, which leaves room
# for the larger errors of coloured signals.
_CHANCE_ERRORS = 16.0
# The taps beyond those that hold all but this share of the path's energy do not spread a gap.
_NEGLIGIBLE = 1e-3
_FOUND_DB = 0.1


def cancel_streaming(d: Array, x: Array, *, nonlinear: bool = False) -> Estimate:
    """Estimate the interference in each sample without looking at any later one."""
    linear = AutoFilter()
    model = linear
    if nonlinear:
        from tapwise.tasks.distortion_stream import DistortionStream

        model = DistortionStream(linear)
    primaries, references = d.reshape(len(d), -1), x.reshape(len(x), -1)
    outputs = primaries.shape[1]
    kind = np.result_type(d, 1j if x.dtype.kind == "c" else 1)
    interference, delays = np.zeros(primaries.shape, kind), np.zeros(primaries.shape, np.int32)
    gaps = np.isnan(references).any(axis=1)
    reach, delay, centred = _FIRST_BLOCK, np.zeros(outputs, int), False

    for start, stop in _blocks(min(len(d), len(x))):
        seen = slice(max(0, start - _OFFSET_MEMORY), start or stop)
        (x_level, x_offset), (d_level, d_offset) = _level(references[seen]), _level(primaries[seen])
        # Both are centred or neither, since the mean of one passes into the other.
        centred = centred or x_offset or d_offset
        source = references[start:stop] - x_level * centred
        target = primaries[start:stop] - d_level * centred
        unknown = reached(lagged(gaps, range(reach), start, stop), reach)
        source[np.isnan(source)], target[unknown] = 0, np.nan

        run = model.adapt(source.reshape(-1, *x.shape[1:]), target.reshape(-1, *d.shape[1:]))
        if start:
            interference[start:stop] = run.output.reshape(-1, outputs)
        interference[start:stop][unknown] = np.nan
        delays[start:stop] = delay
        weights = linear.weights.reshape(-1, references.shape[1], outputs)
        delay = np.array([first_arrival(path) for path in np.moveaxis(weights, 2, 0)])
        energy = np.cumsum(power(weights.astype(complex)).sum(axis=(1, 2)))
        reach = int(np.searchsorted(energy, (1 - _NEGLIGIBLE) * energy[-1])) + 1
    delays[len(x) :] = delay

    found = [
        decibels(variance(column, clean), variance(clean, clean)) > _FOUND_DB
        for column, clean in zip(primaries.T, (primaries - interference).T, strict=True)
    ]
    return Estimate(interference, delays, np.zeros(outputs), np.array(found), model)


def _blocks(count: int) -> Iterator[tuple[int, int]]:
    """Blocks that start short, while what is known about the offsets changes quickly."""
    start = 0
    while start < count:
        stop = min(count, start + min(max(_FIRST_BLOCK, start // 2), _LONGEST_BLOCK))
        yield start, stop
        start = stop


def _level(samples: Array) -> tuple[Array, bool]:
    """The mean of each column, outliers aside, and whether any is more than chance."""
    levels, is_offset = np.zeros(samples.shape[1], samples.dtype), False
    for index, column in enumerate(samples.T):
        known = column[~np.isnan(column)].astype(np.result_type(column, np.float64))
        if len(known):
            levels[index], peak = mean_and_peak(known)
            deviation = np.sqrt(np.minimum(power(known - levels[index]), peak**2).mean())
            is_offset |= bool(abs(levels[index]) > _CHANCE_ERRORS * deviation / np.sqrt(len(known)))
    return levels, is_offset
