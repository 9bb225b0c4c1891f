"""The colour of the errors: what the last few say about the next one.

Noise that is not white, and whatever the regressor lacks, leave errors that follow each other.
An autoregression on them mends the output for as long as targets keep coming.
"""

from typing import Any

import numpy as np

from tapwise.core.compiling import part
from tapwise.core.signals import Array
from tapwise.kernel.auto.state import COLOUR_ORDER, Colour

KEPT = 0.9
"""The share of the products that outlasts a review."""
CHANCE = float(COLOUR_ORDER)
"""Of white errors of unit power, a fit explains about this sum of squares."""


def as_arrays(colour: Colour) -> tuple[Array, ...]:
    return colour.errors, colour.products, colour.weights


def refit(colour: Colour) -> None:
    """Solve for the weights, and shrink them by the share of their gain that chance would give."""
    past, cross = colour.products[1:, 1:], colour.products[1:, 0]
    weights = np.linalg.solve(past + CHANCE * np.eye(COLOUR_ORDER), cross)
    colour.weights = weights * (1 - CHANCE / max(np.vdot(cross, weights).real, CHANCE))
    colour.products *= KEPT


@part
def expected(colour: Any) -> complex:
    """The next error, in the targets' units."""
    errors, _, weights = colour
    total = 0j
    for k in range(COLOUR_ORDER):
        total += weights[k] * errors[k]
    return total


@part
def note(colour: Any, error: complex, deviation: float) -> None:
    """Take in an `error` that was expected to be about `deviation` in size."""
    errors, products, _ = colour
    for k in range(COLOUR_ORDER, 0, -1):
        errors[k] = errors[k - 1]
    errors[0], unit = error, 1 / deviation
    for a in range(COLOUR_ORDER + 1):
        for b in range(COLOUR_ORDER + 1):
            products[a, b] += (errors[a] * unit).conjugate() * (errors[b] * unit)


@part
def interrupt(colour: Any) -> None:
    """Forget the last errors, at a sample that gives none."""
    for k in range(COLOUR_ORDER + 1):
        colour[0][k] = 0j
