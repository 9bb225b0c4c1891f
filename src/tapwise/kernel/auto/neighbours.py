"""Parts of compiled loops that learn from the stored samples nearest to a regressor.

A hundred centres cannot follow every fold of a chaotic map. What they miss is alike at nearby
points, so a small Gaussian process on the neighbours' residuals recovers much of it.
"""

import math

import numpy as np

from tapwise.core.compiling import part
from tapwise.core.signals import Array
from tapwise.kernel.algebra import squared
from tapwise.kernel.auto.state import REVIEW_GAP, WINDOW
from tapwise.kernel.gaussian import gaussians

NEIGHBOURS = 12
PAIRS = NEIGHBOURS * (NEIGHBOURS + 3) // 2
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
    for k in range(0, len(rows), 2):  # two at a time halves the passes over `distances`
        other = min(k + 1, len(rows) - 1)
        entry, scale = u[k], gain[k]
        other_entry, other_scale = u[other], gain[other] * (other > k)
        for j in range(count):
            gap = (rows[k, j] - entry) * scale
            other_gap = (rows[other, j] - other_entry) * other_scale
            distances[j] += gap * gap + other_gap * other_gap

    # If each of so many stretches has a sample within a bound, the nearest all lie within it.
    wanted, stretch, bound = len(nearest), count // len(nearest), 0
    for first in range(wanted):
        piece = distances[first * stretch :]
        least = _order(piece[0])
        for j in range(stretch):
            least = min(least, _order(piece[j]))
        bound = max(bound, least)
    found = 0
    for j in range(count):
        if _order(distances[j]) <= bound:
            place = min(found, wanted - 1)
            while place > 0 and distances[nearest[place - 1]] > distances[j]:
                nearest[place] = nearest[place - 1]
                place -= 1
            nearest[place] = j
            found += 1
            if found >= wanted:
                bound = _order(distances[nearest[wanted - 1]]) - 1


@part
def put_recent_last(nearest: Array, stored: int) -> int:
    """Move the slots stored since about the last review to the end, and count the others."""
    older = 0
    for a in range(NEIGHBOURS):
        if (stored - 1 - nearest[a]) % WINDOW >= REVIEW_GAP:
            nearest[older], nearest[a] = nearest[a], nearest[older]
            older += 1
    return older


@part
def local_kernels(rows: Array, gain: Array, distances: Array, nearest: Array, gram: Array) -> None:
    """Fill `gram` with the lower triangle of the kernels among neighbours, then the regressor."""
    last, total = PAIRS - NEIGHBOURS, 0.0
    for i in range(last):
        gram[i] = 0.0
    for k in range(len(rows)):
        for a in range(NEIGHBOURS):
            gram[last + a] = (rows[k, nearest[a]] - rows[k, nearest[0]]) * gain[k]
        for a in range(NEIGHBOURS):
            entry = gram[last + a]
            for b in range(a):
                gap = gram[last + b] - entry
                gram[a * (a + 1) // 2 + b] += gap * gap
    for a in range(NEIGHBOURS):
        gram[last + a] = distances[nearest[a]]
        total += distances[nearest[a]]
    gaussians(gram, len(gram), RATE * NEIGHBOURS / max(total, 1e-30), gram)


@part
def interpolate(
    residuals: Array,
    trust: Array,
    nearest: Array,
    older: int,
    gram: Array,
    noise: float,
    work: Array,
) -> tuple[complex, complex]:
    """``kᵀ (K + noise)⁻¹ r`` for the residuals r of all the neighbours, and of the first `older`.

    Both come from one Cholesky factor, which `work` holds with ``k`` and ``r`` as further rows.
    """
    kernel, real, imag = NEIGHBOURS, NEIGHBOURS + 1, NEIGHBOURS + 2
    total = of_older = 0j
    for j in range(NEIGHBOURS):
        for a in range(j, NEIGHBOURS + 1):
            work[a, j] = gram[a * (a + 1) // 2 + j]
        work[j, j] += noise + (1 / trust[nearest[j]] - 1)
        work[real, j], work[imag, j] = residuals[nearest[j]].real, residuals[nearest[j]].imag
        scale = 1.0
        for a in range(j, NEIGHBOURS + 3):
            value = work[a, j]
            for b in range(j):
                value -= work[a, b] * work[j, b]
            if a == j:
                scale = 1 / math.sqrt(value)
            work[a, j] = value * scale
        total += work[kernel, j] * complex(work[real, j], work[imag, j])
        of_older = total if j < older else of_older
    return total, of_older


@part
def usual_miss(residuals: Array, trust: Array, nearest: Array) -> float:
    """The squared residual that `AGREEING` of the neighbours reach.

    Each counts as far as it is trusted, or outliers that meet by chance would excuse each other.
    """
    usual = 0.0
    for slot in nearest:
        miss, reaching = trust[slot] * squared(residuals[slot]), 0
        for other in nearest:
            reaching += trust[other] * squared(residuals[other]) >= miss
        if reaching >= AGREEING:
            usual = max(usual, miss)
    return usual


@part
def _order(distance: float) -> int:
    """The bits of a distance, which sort as it does, in loops that vectorize."""
    return np.float64(distance).view(np.int64)  # type: ignore[return-value]
