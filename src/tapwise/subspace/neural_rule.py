"""The self-stabilizing neural rule on fixed matrices, as published."""

from dataclasses import dataclass

import numpy as np
import scipy.linalg
from numpy.typing import ArrayLike

from tapwise.core import signals
from tapwise.core.compiling import compiled
from tapwise.core.errors import DivergenceError
from tapwise.core.settings import positive, whole
from tapwise.core.signals import Array
from tapwise.subspace.pencil import starting_vectors

# A vector has converged when its residual and the error of its norm are below this.
_TOLERANCE = 1e-6
MAX_HISTORY = 2**27


@dataclass(slots=True, eq=False)
class NeuralRun:
    """Where the neural rule ended, and how it got there."""

    vectors: Array
    """``(channels, components)``, as the rule left them: they are not normalized afterwards."""
    values: Array
    """The Rayleigh quotient of each vector."""
    converged: Array
    """Whether each vector is an eigenvector of unit norm, to six digits."""
    history: Array
    """The vectors at the start and after each `every` iterations, time first."""


def neural_eigenvectors(
    signal: ArrayLike,
    noise: ArrayLike,
    components: int = 1,
    *,
    step: float,
    inflation: float | None = None,
    iterations: int = 1000,
    initial: ArrayLike | None = None,
    every: int | None = None,
) -> NeuralRun:
    """Find the minor solutions of ``Ry v = λ Rx v`` by the self-stabilizing rule of [1].

    Vector d is found after the vectors v_j before it, by repeating::

        Rd = Ry + σ Σ_j Rx v_j v_j^H Rx          s = w^H Rx w          q = w^H Rd w
        w ← w + η [q w − (2s − 1) Rx⁻¹ Rd w]

    Nothing normalizes w: the rule itself draws s to 1. The first vector is stable for
    ``η < min(1/λ1, 2/(λn − λ1))``, and is reached from any start with ``½ < s ≤ 3/2`` if
    ``η ≤ 1/(4λn)``. These bounds and the complex form are ours; the paper treats real data.

    Parameters
    ----------
    signal, noise
        Ry and Rx, Hermitian and positive definite.
    components
        How many vectors to find.
    step
        η.
    inflation
        σ, needed for more than one vector. It must exceed ``λ_components − λ1``.
    iterations
        How often the rule is applied to each vector.
    initial
        The starting vectors, ``(channels, components)``. By default, fixed ones with s = 1.
    every
        How many iterations lie between the rows of ``history``. By default, all.

    Raises
    ------
    DivergenceError
        If the step is so large that a vector overflows.

    Examples
    --------
    >>> import numpy as np
    >>> run = neural_eigenvectors(np.diag([3, 1, 2]), np.eye(3), 2, step=0.1, inflation=3)
    >>> run.values.round(6), run.converged
    (array([1., 2.]), array([ True,  True]))

    References
    ----------
    [1] "Novel Adaptive Generalized Eigenvector Estimation Algorithm and Its Characteristic
    Analysis", Journal of Electronics & Information Technology, doi:10.11999/JEIT200477.
    """
    Ry, Rx = _as_covariance(signal, "signal"), _as_covariance(noise, "noise")
    if Ry.shape != Rx.shape:
        raise ValueError(f"signal has shape {Ry.shape} but noise has {Rx.shape}; they must agree")
    components = whole("components", components, most=len(Ry))
    step, iterations = positive("step", step), whole("iterations", iterations)
    every = iterations if every is None else whole("every", every)
    if inflation is None and components > 1:
        raise ValueError("more than one component needs inflation, a bound on the eigenvalues")
    inflation = 0.0 if inflation is None else positive("inflation", inflation)
    starts = _starts(initial, components, Rx)
    shape = (components, iterations // every + 1, len(Ry))
    if np.prod(shape, dtype=float) > MAX_HISTORY:
        raise ValueError(f"the history would pass {MAX_HISTORY:,} numbers; raise every")

    given = np.result_type(Ry, Rx, 1j if starts.dtype.kind == "c" else 1)
    dtype = np.result_type(given, np.float64)
    Ry, Rx, vectors = (np.array(matrix, dtype, order="C") for matrix in (Ry, Rx, starts))
    history, Rd = np.empty(shape, dtype), Ry.copy()
    for w, trail in zip(vectors, history, strict=True):
        if not _iterate(w, Rd, Rx, np.linalg.solve(Rx, Rd), step, iterations, every, trail):
            safe = 1 / (4 * (scipy.linalg.eigvalsh(Ry, Rx)[-1] + inflation))
            raise DivergenceError(
                f"the neural rule diverged with step={step:g}; step={0.99 * safe:.3g} works from "
                "any start with w^H Rx w between 1/2 and 3/2"
            )
        Rd += inflation * np.outer(Rx @ w, (Rx @ w).conj())

    signal_images, noise_images = vectors @ Ry.T, vectors @ Rx.T
    norms = np.vecdot(vectors, noise_images).real
    values = np.vecdot(vectors, signal_images).real / norms
    residuals = np.linalg.norm(signal_images - values[:, np.newaxis] * noise_images, axis=1)
    settled = residuals < _TOLERANCE * np.linalg.norm(signal_images, axis=1)
    return NeuralRun(
        vectors.T.astype(given),
        values.astype(np.finfo(given).dtype),
        settled & (abs(norms - 1) < _TOLERANCE),
        history.transpose(1, 2, 0).astype(given),
    )


def _as_covariance(values: ArrayLike, name: str) -> Array:
    matrix = signals.as_numbers(values, name)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.size:
        raise ValueError(
            f"{name} must be a square matrix, not shape {matrix.shape}; "
            "for streams of samples use EigenTracker"
        )
    signals.check_finite(matrix, name)
    if np.abs(matrix - matrix.conj().T).max() > _TOLERANCE * np.abs(matrix).max():
        raise ValueError(f"{name} must be Hermitian; average it with its conjugate transpose")
    if np.linalg.eigvalsh(matrix)[0] <= 0:
        raise ValueError(f"{name} must be positive definite; add a little to its diagonal")
    return matrix


def _starts(initial: ArrayLike | None, components: int, Rx: Array) -> Array:
    """The starting vectors, as rows."""
    if initial is None:
        rows = starting_vectors(components, len(Rx))
        return rows / np.sqrt(np.vecdot(rows, rows @ Rx.T).real)[:, np.newaxis]
    columns = signals.as_numbers(initial, "initial")
    signals.check_finite(columns, "initial")
    columns = columns[:, np.newaxis] if columns.ndim == 1 else columns
    if columns.shape != (len(Rx), components) or not columns.any(axis=0).all():
        raise ValueError(f"initial must have shape {(len(Rx), components)} and no column of zeros")
    return columns.T


@compiled
def _iterate(
    w: Array, Rd: Array, Rx: Array, C: Array, step: float, iterations: int, every: int, trail: Array
) -> bool:
    """Apply the rule to `w` in place, with ``C = Rx⁻¹ Rd``. Return whether it stayed in range."""
    c = np.empty_like(w)
    for iteration in range(iterations + 1):
        s = q = 0.0
        for j in range(len(w)):
            if iteration % every == 0:
                trail[iteration // every, j] = w[j]
            c[j] = 0
            for k in range(len(w)):
                s += (w[j].conjugate() * Rx[j, k] * w[k]).real
                q += (w[j].conjugate() * Rd[j, k] * w[k]).real
                c[j] += C[j, k] * w[k]
        if not 0 < s < 1 / _TOLERANCE**2:
            return False
        if iteration < iterations:
            for j in range(len(w)):
                w[j] += step * (q * w[j] - (2 * s - 1) * c[j])
    return True
