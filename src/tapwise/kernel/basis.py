"""An orthonormal basis for the span of a dictionary: the shared part of the kernel RLS filters.

The papers carry ``K⁻¹``, the inverse kernel matrix of the centres, whose rounding errors grow
until the filter fails. Here a square `root` with ``rootᵀ root = K⁻¹`` takes its place. It turns
the kernels ``k`` of a regressor into coordinates ``φ = root · k``, in which the filter is linear:

    f(u) = weightsᵀ φ          coefficients = rootᵀ weights

Adding a centre is a step of Gram-Schmidt and dropping one is a reflection. Neither amplifies
earlier errors, so the basis never needs rebuilding.
"""

import math
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from tapwise.core.compiling import part
from tapwise.core.settings import whole
from tapwise.core.signals import Array
from tapwise.kernel.algebra import (
    copy_column,
    dot,
    least,
    multiply,
    multiply_transposed,
    set_column,
    split_add,
    split_dot,
    split_get,
    squared,
    subtract_outer,
)
from tapwise.kernel.expansion import SPLIT, Expansion, ExpansionFilter, zeros
from tapwise.kernel.gaussian import gaussians, squared_distances

MAX_BUDGET = 5000


@dataclass(eq=False)
class Basis(Expansion):
    """An expansion with its basis. `coefficients` follow from the rest after each block."""

    weights: Array = field(metadata=SPLIT)
    root: Array


State = TypeVar("State", bound=Basis)


class BasisFilter(ExpansionFilter[State]):
    """A kernel filter of second order: its memory and the cost of a sample go with budget²."""

    def __init__(self, taps: int, *, width: float | None, budget: int) -> None:
        super().__init__(taps, width=width, budget=whole("budget", budget, most=MAX_BUDGET))

    def _basis(self, channels: int, dtype: np.dtype[Any]) -> tuple[Array, Array, Array, Array]:
        """The arrays of an empty `Basis`, with room to add a centre before dropping one."""
        centres, coefficients = self._columns(channels, dtype, self.budget + 1)
        return centres, coefficients, np.zeros_like(coefficients), self._square()

    def _square(self) -> Array:
        return zeros(self.budget + 1, self.budget + 1)


@part
def project(
    centres: Array, root: Array, size: int, rate: float, u: Array, features: Array, scratch: Array
) -> float:
    """Write the coordinates of `u` to `features`; return its squared distance from the span."""
    squared_distances(centres, size, u, features)
    gaussians(features, size, rate, scratch)
    multiply(root, size, scratch, features)
    return 1.0 - dot(features, features, size)


@part
def append(centres: Array, root: Array, size: int, u: Array, features: Array, gap: float) -> None:
    """Add the centre `u`, which has these `features` and lies `gap` away from the span."""
    set_column(centres, size, u)
    row = root[size]
    multiply_transposed(root, size, features, row)
    for j in range(size):
        row[j] *= -1.0 / gap
        root[j, size] = 0.0
    row[size] = 1.0 / gap


@part
def find_coefficients(root: Array, weights: Array, size: int, coefficients: Array) -> None:
    """``coefficients = rootᵀ weights``."""
    for row in range(len(weights)):
        multiply_transposed(root, size, weights[row], coefficients[row])


@part
def least_useful(
    root: Array, weights: Array, size: int, coefficients: Array, scratch: Array
) -> int:
    """The centre with the least ``|coefficient| / diag(K⁻¹)``: the error left by dropping it."""
    find_coefficients(root, weights, size, coefficients)
    for j in range(size):
        scratch[j] = 0.0
    for i in range(size):
        for j in range(size):
            scratch[j] += root[i, j] * root[i, j]
    for j in range(size):
        scratch[j] = math.sqrt(squared(split_get(coefficients, j))) / scratch[j]
    return least(scratch, size)


@part
def drop(
    centres: Array,
    root: Array,
    weights: Array,
    size: int,
    index: int,
    normal: Array,
    scratch: Array,
) -> None:
    """Put the last centre in the place of centre `index`.

    The reflection ``I − normal normalᵀ`` leaves only the last coordinate depending on the dropped
    centre, so the caller need only lower `size` by one.
    """
    last = size - 1
    for i in range(size):
        normal[i] = root[i, index]
        root[i, index] = root[i, last]
    copy_column(centres, last, centres, index)

    length = math.sqrt(dot(normal, normal, size))
    normal[last] += math.copysign(length, normal[last])
    scale = 1.0 / math.sqrt(length * abs(normal[last]))
    for i in range(size):
        normal[i] *= scale

    multiply_transposed(root, size, normal, scratch)
    subtract_outer(root, last, 1.0, normal, scratch)
    split_add(weights, -split_dot(weights, normal, size), normal, size)
