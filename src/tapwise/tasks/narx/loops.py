"""The two recursions that cannot be written as array operations."""

import numpy as np

from tapwise.core.compiling import compiled
from tapwise.core.signals import Array
from tapwise.kernel.gaussian import exp_minus, squared_distances

# A run that stays on a bound for more samples than this has lost its way.
_PATIENCE = 3


@compiled
def run_free(
    rows: Array,
    lags: Array,
    units: Array,
    centres: Array,
    rates: Array,
    weights: Array,
    bounds: Array,
    forced: Array,
    output: Array,
) -> None:
    """Feed a model its own output. Complex signals have two *parts*, real ones have one.

    `rows` holds the regressors of each sample; the first are filled in here with the output at
    `lags`. `units` is their origin and scale. `weights` has a row for each part: the constant,
    the slopes, then the atoms. `bounds` holds each sample's lower limit, guide and upper limit; a
    run that sticks to a limit starts afresh from the guide. `forced` gives samples, but for NaN.
    `output` starts with the history.
    """
    count, features = rows.shape
    parts, atoms = output.shape[1], len(rates)
    history = len(output) - count
    z, terms, distances = np.empty(features), np.ones(weights.shape[1]), np.empty(atoms)
    kernels = terms[1 + features :]
    pinned = rescue = 0
    for n in range(count):
        for k in range(len(lags)):
            for part in range(parts):
                rows[n, k * parts + part] = output[history + n - lags[k], part]
        for k in range(features):
            terms[1 + k] = z[k] = (rows[n, k] - units[0, k]) * units[1, k]
        squared_distances(centres, atoms, z, distances)
        for j in range(atoms):
            kernels[j] = exp_minus(rates[j] * distances[j])
        is_pinned = False
        for part in range(parts):
            value = 0.0
            for j in range(len(terms)):
                value += weights[part, j] * terms[j]
            low, guide, high = bounds[0, n, part], bounds[1, n, part], bounds[2, n, part]
            if rescue:
                value = guide
            elif not low < value < high:  # also catches the NaN of an overflow
                value, is_pinned = high if value >= high else low, True
            output[history + n, part] = value if np.isnan(forced[n, part]) else forced[n, part]
        pinned = pinned + 1 if is_pinned and atoms else 0
        rescue = history if pinned > _PATIENCE else max(rescue - 1, 0)


@compiled
def carry_forward(terms: Array, lags: Array, gains: Array, free: Array, effects: Array) -> None:
    """The derivative of a free run by each coefficient, into `effects`, which starts as zeros.

    A coefficient acts through its term, and through the earlier outputs that it moved. `gains`
    is the derivative of each part by each fed-back regressor. Where a part is not `free`, because
    it was forced or bounded, no coefficient moves it.
    """
    count, size = terms.shape
    parts = free.shape[1]
    for n in range(count):
        for part in range(parts):
            if not free[n, part]:
                continue
            effect = effects[n, part]
            for j in range(size):
                effect[part * size + j] = terms[n, j]
            for k in range(len(lags)):
                for source in range(parts if n >= lags[k] else 0):
                    gain, earlier = gains[n, part, k * parts + source], effects[n - lags[k], source]
                    for j in range(len(effect)):
                        effect[j] += gain * earlier[j]
