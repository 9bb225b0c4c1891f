"""The Kalman filter of an expert, as parts of compiled loops."""

import math
from typing import Any

import numpy as np

from tapwise.core.compiling import compiled_in_place, part
from tapwise.core.signals import Array
from tapwise.kernel.algebra import dot
from tapwise.kernel.auto.state import FRESH, Expert
from tapwise.kernel.matrices import fade_and_multiply


def replay(expert: Expert, features: Array, targets: Array, trust: Array) -> None:
    """Take an expert through past samples, with `features` as rows and standardized `targets`."""
    _replay(as_arrays(expert), features, targets, trust, np.empty(features.shape[1]))


def as_arrays(expert: Expert) -> tuple[Array, ...]:
    return expert.weights, expert.covariance, expert.pending, expert.drift


@compiled_in_place
def _replay(expert: Any, features: Array, targets: Array, trust: Array, direction: Array) -> None:
    for i in range(len(targets)):
        doubt = advance(expert, features[i], direction)
        correct(
            expert, direction, doubt, targets[i] - estimate(expert[0][FRESH], features[i]), trust[i]
        )


@part
def estimate(weights: Array, features: Array) -> complex:
    real = imag = 0.0
    for k in range(len(weights)):
        real += weights[k].real * features[k]
        imag += weights[k].imag * features[k]
    return complex(real, imag)


@part
def advance(expert: Any, features: Array, direction: Array) -> float:
    """Bring the covariance P up to date, set ``direction = Pφ``, and return ``1 + φᵀPφ``."""
    _, covariance, pending, drift = expert
    for row in range(len(drift)):
        covariance[row, row] += drift[row]
    fade_and_multiply(covariance, len(drift), 1.0, pending, features, direction)
    return 1 + max(dot(direction, features, len(drift)), 0.0)


@part
def doubt_about(expert: Any, features: Array, direction: Array, zeros: Array) -> float:
    """``1 + φᵀPφ`` before any further drift, leaving the expert as it is."""
    _, covariance, pending, _ = expert
    size = len(pending)
    fade_and_multiply(covariance, size, 1.0, zeros, features, direction)
    return 1 + max(dot(direction, features, size) - dot(pending, features, size) ** 2, 0.0)


@part
def correct(expert: Any, direction: Array, doubt: float, error: complex, trust: float) -> None:
    weights, _, pending, _ = expert
    precision = trust / (1 + trust * (doubt - 1))
    real, imag, root = precision * error.real, precision * error.imag, math.sqrt(precision)
    for k in range(len(pending)):
        weights[FRESH, k] += complex(real * direction[k], imag * direction[k])
        pending[k] = root * direction[k]


@part
def multiply(matrix: Array, vector: Array, product: Array) -> None:
    """``product = matrix · vector``, by four rows at a time, which is twice as fast."""
    last = len(matrix) - 1
    for a in range(0, len(matrix), 4):
        b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
        first = second = third = fourth = 0.0
        for k in range(matrix.shape[1]):
            first += matrix[a, k] * vector[k]
            second += matrix[b, k] * vector[k]
            third += matrix[c, k] * vector[k]
            fourth += matrix[d, k] * vector[k]
        product[a], product[b], product[c], product[d] = first, second, third, fourth
