"""An orthonormal basis for the span of a dictionary: the shared part of the kernel RLS filters.

The papers carry ``K⁻¹``, the inverse kernel matrix of the centres, whose rounding errors grow
until the filter fails. Here a square `root` with ``rootᵀ root = K⁻¹`` takes its place. It turns
the kernels ``k`` of a regressor into coordinates ``φ = root · k``, in which the filter is linear:

    f(u) = weightsᵀ φ          coefficients = rootᵀ weights

Adding a centre is a step of Gram-Schmidt and replacing one is a reflection. Neither amplifies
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
    aligned,
    dot,
    least,
    multiply,
    multiply_transposed,
    padded,
    scale,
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

# Shorter blocks do not repay the check that the matrices are aligned.
_LONG_BLOCK = 16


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
        """The arrays of an empty `Basis`, with room for the weight of one centre too many."""
        centres, coefficients = self._columns(channels, dtype, padded(self.budget + 1))
        return centres, coefficients, np.zeros_like(coefficients), self._square()

    def _square(self) -> Array:
        return zeros(self.budget + 1, padded(self.budget + 1))

    def _learn(self, state: State, line: Array, d: Array, output: Array, trace: Array) -> None:
        if len(d) >= _LONG_BLOCK:
            for name in {"root", "covariance"} & vars(state).keys():
                setattr(state, name, aligned(getattr(state, name)))
        super()._learn(state, line, d, output, trace)


@part
def project(
    centres: Array,
    root: Array,
    size: int,
    rate: float,
    u: Array,
    features: Array,
    scratch: Array,
    lower: bool,
) -> float:
    """Write the coordinates of `u` to `features`; return its squared distance from the span.

    `root` is `lower` triangular until a centre is replaced.
    """
    squared_distances(centres, padded(size), u, features)
    gaussians(features, padded(size), rate, scratch)
    multiply(root, size, scratch, features, lower)
    return 1.0 - dot(features, features, size)


@part
def append(centres: Array, root: Array, size: int, u: Array, features: Array, gap: float) -> None:
    """Add the centre `u`, which has these `features` and lies `gap` away from the span."""
    set_column(centres, size, u)
    multiply_transposed(root, size, features, root[size])
    scale(root[size], size, -1.0 / gap)
    root[size, size] = 1.0 / gap


@part
def replace(
    centres: Array,
    root: Array,
    weights: Array,
    size: int,
    index: int,
    u: Array,
    features: Array,
    gap: float,
    normal: Array,
    scratch: Array,
) -> None:
    """`append` the centre `u`, whose weight is ``weights[size]``, and drop centre `index`.

    The reflection ``I − normal normalᵀ`` of the ``size + 1`` coordinates leaves only the last
    depending on the dropped centre, so that one goes. The row that `append` would add is a
    combination of the others, and is never formed. This overwrites `features`.
    """
    set_column(centres, index, u)
    for i in range(size):
        normal[i] = root[i, index]
        root[i, index] = 0.0
    normal[size] = -dot(normal, features, size) / gap
    length = math.sqrt(dot(normal, normal, size + 1))
    normal[size] += math.copysign(length, normal[size])
    scale(normal, size + 1, 1.0 / math.sqrt(length * abs(normal[size])))

    share = normal[size] / gap
    for i in range(size):
        features[i] = normal[i] - share * features[i]
    multiply_transposed(root, size, features, scratch)
    scratch[index] = share
    subtract_outer(root, size, 1.0, normal, scratch)
    split_add(weights, -split_dot(weights, normal, size + 1), normal, size)


@part
def find_coefficients(root: Array, weights: Array, size: int, coefficients: Array) -> None:
    """``coefficients = rootᵀ weights``."""
    for row in range(len(weights)):
        multiply_transposed(root, size, weights[row], coefficients[row])


@part
def find_diagonal(root: Array, size: int, diagonal: Array) -> None:
    """``diagonal = diag(K⁻¹)``."""
    for j in range(padded(size)):
        diagonal[j] = 0.0
    for i in range(size):
        for j in range(padded(size)):
            diagonal[j] += root[i, j] * root[i, j]


@part
def least_useful(
    root: Array,
    coefficients: Array,
    diagonal: Array,
    size: int,
    features: Array,
    gap: float,
    weight: complex,
    scratch: Array,
) -> int:
    """The centre to drop if a new one joined with this `weight`; `size` means the new one.

    It has the least ``|coefficient| / diag(K⁻¹)``, which is the error that dropping it leaves.
    """
    multiply_transposed(root, size, features, scratch)
    for j in range(size):
        entry = -scratch[j] / gap  # of the row that `append` would add
        coefficient = split_get(coefficients, j) + entry * weight
        scratch[j] = squared(coefficient) / (diagonal[j] + entry * entry) ** 2
    scratch[size] = squared(weight * gap)
    return least(scratch, size + 1)
