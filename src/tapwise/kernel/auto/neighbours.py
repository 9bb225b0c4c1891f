"""Parts of compiled loops that learn from the stored samples nearest to a regressor.

A hundred centres cannot follow every fold of a chaotic map. What they miss is alike at nearby
points, so a small Gaussian process on the neighbours' residuals recovers much of it.

Numba's disk cache overlooks edits here: delete the ``*.nbi`` files of `stream` after one.
"""

import numpy as np

from tapwise.core.compiling import part
from tapwise.core.signals import Array
from tapwise.kernel.gaussian import gaussians

NEIGHBOURS = 16
RATE = 0.15
"""The local kernel is ``exp(−RATE · distance² / the neighbours' mean distance²)``."""
AGREEING = 4
"""How many neighbours must be missed widely before a wide miss counts as usual there."""


@part
def find_nearest(
    rows: Array, count: int, u: Array, gain: Array, distances: Array, nearest: Array
) -> None:
    """Put the slots closest to `u` in `nearest`, in order, given `count` ≥ ``len(nearest)``."""
    for j in range(count):
        distances[j] = 0.0
    for k in range(len(rows)):
        entry, scale = u[k], gain[k]
        for j in range(count if scale else 0):
            gap = (rows[k, j] - entry) * scale
            distances[j] += gap * gap

    # If each of so many stretches has a sample within a bound, the nearest all lie within it.
    wanted, stretch, bound = len(nearest), count // len(nearest), 0
    order = distances.view(np.int64)  # which sorts as the distances do, and vectorizes
    for first in range(wanted):
        piece, least = order[first * stretch :], order[first * stretch]
        for j in range(stretch):
            least = min(least, piece[j])
        bound = max(bound, least)
    found = 0
    for j in range(count):
        if order[j] <= bound:
            place = min(found, wanted - 1)
            while place > 0 and order[nearest[place - 1]] > order[j]:
                nearest[place] = nearest[place - 1]
                place -= 1
            nearest[place] = j
            found += 1
            if found >= wanted:
                bound = order[nearest[wanted - 1]] - 1


@part
def local_kernels(rows: Array, gain: Array, distances: Array, nearest: Array, gram: Array) -> None:
    """Fill the flat `gram` with the kernels among the neighbours, then from the regressor."""
    last, total = NEIGHBOURS * NEIGHBOURS, 0.0
    for i in range(last):
        gram[i] = 0.0
    for k in range(len(rows)):
        for a in range(NEIGHBOURS):
            gram[last + a] = (rows[k, nearest[a]] - rows[k, nearest[0]]) * gain[k]
        for a in range(NEIGHBOURS):
            entry = gram[last + a]
            for b in range(NEIGHBOURS):
                gap = gram[last + b] - entry
                gram[a * NEIGHBOURS + b] += gap * gap
    for a in range(NEIGHBOURS):
        gram[last + a] = distances[nearest[a]]
        total += distances[nearest[a]]
    gaussians(gram, last + NEIGHBOURS, RATE * NEIGHBOURS / max(total, 1e-30), gram)


@part
def interpolate(
    residuals: Array, nearest: Array, gram: Array, noise: float, doubts: Array, work: Array
) -> complex:
    """``kᵀ (K + noise + doubts)⁻¹ r`` for the neighbours' residuals r, by elimination."""
    for a in range(NEIGHBOURS + 1):
        for b in range(NEIGHBOURS):
            work[a, b] = gram[a * NEIGHBOURS + b]
    kernel, real, imag = NEIGHBOURS, NEIGHBOURS + 1, NEIGHBOURS + 2
    for a in range(NEIGHBOURS):
        work[a, a] += noise + doubts[a]
        work[real, a], work[imag, a] = residuals[nearest[a]].real, residuals[nearest[a]].imag
    total = 0j
    for j in range(NEIGHBOURS):
        inverse = 1 / work[j, j]
        total += work[kernel, j] * inverse * complex(work[real, j], work[imag, j])
        for a in range(j + 1, NEIGHBOURS + 3):
            share = work[a, j] * inverse
            for b in range(NEIGHBOURS):
                work[a, b] -= share * work[j, b]
    return total


@part
def usual_miss(residuals: Array, nearest: Array) -> float:
    """The squared residual that `AGREEING` of the neighbours reach."""
    usual = 0.0
    for slot in nearest:
        miss, reaching = power(residuals[slot]), 0
        for other in nearest:
            reaching += power(residuals[other]) >= miss
        if reaching >= AGREEING:
            usual = max(usual, miss)
    return usual


@part
def power(value: complex) -> float:
    """``|value|²``."""
    return value.real * value.real + value.imag * value.imag
