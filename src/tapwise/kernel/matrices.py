"""Passes over the leading `size` rows and columns of a square matrix, as parts of compiled loops.

At a hundred centres a matrix is twice the size of the first-level cache, and fetching it costs
more than the arithmetic. So a change of rank one waits for the next product and shares its pass,
a symmetric matrix keeps only its lower half, and transposed products run upwards, starting on the
rows that the last pass left in the cache.

Passes take four rows and `LANES` columns at a time. Matrices and vectors need room for
``padded(size)`` finite entries each way. After `size`, those of a matrix must be zeros, and so
must those of a vector that changes it.
"""

from typing import Any

import numpy as np

from tapwise.core.compiling import part
from tapwise.core.signals import Array
from tapwise.kernel.lanes import LANES, load, spread, store, store_totals, total

_ROWS = 4
_IDENTITY = np.eye(LANES)


@part
def multiply(matrix: Array, size: int, vector: Array, product: Array, lower: bool) -> None:
    """``product = matrix · vector``, which skips the zeros of a `lower` triangular matrix."""
    for i in range(0, size, _ROWS):
        sums = _zeros()
        for j in range(0, i + 1 if lower else size, LANES):
            sums = _add_products(sums, _load_rows(matrix, i, j), load(vector, j))
        store_totals(product, i, sums)


@part
def subtract_and_multiply(
    matrix: Array,
    size: int,
    left: Array,
    right: Array,
    vector: Array,
    product: Array,
    squares: Array,
) -> None:
    """``matrix −= left rightᵀ``, then ``product = matrix · vector``.

    Unless it is empty, ``squares = diag(matrixᵀ matrix)``.
    """
    clear(squares, min(size, len(squares)))
    for i in range(0, size, _ROWS):
        sums, factors = _zeros(), _spread_four(left, i, -1.0)
        for j in range(0, size, LANES):
            rows = _add_products(_load_rows(matrix, i, j), factors, load(right, j))
            _store_rows(matrix, i, j, rows)
            sums = _add_products(sums, rows, load(vector, j))
            if len(squares):
                _add_combination(squares, j, rows, rows)
        store_totals(product, i, sums)


@part
def multiply_transposed(matrix: Array, size: int, vector: Array, product: Array) -> None:
    """``product = matrixᵀ · vector``."""
    clear(product, size)
    for i in range(_last_four(size), -1, -_ROWS):
        factors = _spread_four(vector, i, 1.0)
        for j in range(0, size, LANES):
            _add_combination(product, j, _load_rows(matrix, i, j), factors)


@part
def multiply_two_transposed(
    matrix: Array, size: int, vector: Array, product: Array, other: Array, other_product: Array
) -> None:
    """`multiply_transposed` for two vectors in one pass."""
    clear(product, size)
    clear(other_product, size)
    for i in range(_last_four(size), -1, -_ROWS):
        factors, other_factors = _spread_four(vector, i, 1.0), _spread_four(other, i, 1.0)
        for j in range(0, size, LANES):
            rows = _load_rows(matrix, i, j)
            _add_combination(product, j, rows, factors)
            _add_combination(other_product, j, rows, other_factors)


@part
def fade_and_multiply(
    half: Array, size: int, keep: float, step: Array, vector: Array, product: Array
) -> None:
    """``S = keep · S + (1 − keep) · I − step stepᵀ``, then ``product = S · vector``.

    `half` holds the symmetric S below its diagonal, and in whole squares of `LANES` along it.
    The diagonal fades towards 1 after `size` too, so `vector` must have zeros there.
    """
    clear(product, size)
    kept, lost = spread(keep), spread(1.0 - keep)
    for i in range(0, size, _ROWS):
        sums, diagonal = _zeros(), i & -LANES
        factors, mirrored = _spread_four(step, i, -1.0), _spread_four(vector, i, 1.0)
        for j in range(0, i + 1, LANES):
            a, b, c, d = _load_rows(half, i, j)
            rows = _add_products((kept * a, kept * b, kept * c, kept * d), factors, load(step, j))
            if j < diagonal:
                _add_combination(product, j, rows, mirrored)
            else:
                rows = _add_products(rows, _load_rows(_IDENTITY, i - diagonal, 0), lost)
            _store_rows(half, i, j, rows)
            sums = _add_products(sums, rows, load(vector, j))
        store_totals(product, i, sums)  # only later rows add to these entries


@part
def subtract_both_ways(half: Array, size: int, left: Array, right: Array) -> None:
    """``S −= left rightᵀ + right leftᵀ``, on the `half` that `fade_and_multiply` keeps."""
    for i in range(_last_four(size), -1, -_ROWS):
        lefts, rights = _spread_four(left, i, -1.0), _spread_four(right, i, -1.0)
        for j in range(0, i + 1, LANES):
            rows = _add_products(_load_rows(half, i, j), lefts, load(right, j))
            _store_rows(half, i, j, _add_products(rows, rights, load(left, j)))


@part
def set_border(half: Array, index: int, factor: float, vector: Array, corner: float) -> None:
    """Make the last row and column of S, at `index`, ``factor · vector`` and then `corner`."""
    for j in range(index):
        half[index, j] = factor * vector[j]
    for j in range(index & -LANES, index):
        half[j, index] = half[index, j]
    half[index, index] = corner


@part
def distances_to_columns(matrix: Array, size: int, vector: Array, distances: Array) -> None:
    """``distances[j] = |vector − matrix[:, j]|²`` up to ``padded(size)``, summed in registers."""
    for j in range(0, size, LANES):
        sums = spread(0.0)
        for k in range(len(matrix)):
            gaps = load(matrix, k * matrix.shape[1] + j) - spread(vector[k])
            sums += gaps * gaps
        store(distances, j, sums)


@part
def inner(a: Array, b: Array, size: int) -> float:
    """``aᵀb``, where one of the two has zeros after `size`."""
    sums = spread(0.0)
    for j in range(0, size, LANES):
        sums += load(a, j) * load(b, j)
    return total(sums)


@part
def combine(result: Array, size: int, p: float, a: Array, q: float, b: Array) -> None:
    """``result = p · a + q · b`` up to ``padded(size)``."""
    for j in range(0, size, LANES):
        store(result, j, spread(p) * load(a, j) + spread(q) * load(b, j))


@part
def clear(vector: Array, size: int) -> None:
    """Zero `vector` up to ``padded(size)``."""
    for j in range(0, size, LANES):
        store(vector, j, spread(0.0))


@part
def _last_four(size: int) -> int:
    return (size - 1) & -_ROWS


@part
def _zeros() -> Any:
    zero = spread(0.0)
    return zero, zero, zero, zero


@part
def _spread_four(vector: Array, i: int, sign: float) -> Any:
    a, b, c, d = sign * vector[i], sign * vector[i + 1], sign * vector[i + 2], sign * vector[i + 3]
    return spread(a), spread(b), spread(c), spread(d)


@part
def _load_rows(matrix: Array, i: int, j: int) -> Any:
    width = matrix.shape[1]
    start = i * width + j
    a, b = load(matrix, start), load(matrix, start + width)
    return a, b, load(matrix, start + 2 * width), load(matrix, start + 3 * width)


@part
def _store_rows(matrix: Array, i: int, j: int, rows: Any) -> None:
    for k in range(_ROWS):
        store(matrix, (i + k) * matrix.shape[1] + j, rows[k])


@part
def _add_products(sums: Any, rows: Any, factor: Any) -> Any:
    (a, b, c, d), (p, q, r, s) = sums, rows
    return a + p * factor, b + q * factor, c + r * factor, d + s * factor


@part
def _add_combination(vector: Array, j: int, rows: Any, factors: Any) -> None:
    (a, b, c, d), (p, q, r, s) = rows, factors
    store(vector, j, load(vector, j) + a * p + b * q + c * r + d * s)
