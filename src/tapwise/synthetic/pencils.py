"""Pairs of multichannel streams whose generalized eigenvectors are known."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tapwise.synthetic.noises import Seed, white


@dataclass(frozen=True, eq=False)
class PlantedPencil:
    """``noise = M e`` and ``signal = M √Λ e′``, for a mixing matrix M and white e and e′."""

    values: NDArray[Any]
    mixing: NDArray[Any]

    @property
    def vectors(self) -> NDArray[Any]:
        """A column for each of `values`, with ``v^H R_noise v = 1``."""
        return np.linalg.inv(self.mixing).conj().T

    @property
    def covariances(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """``R_signal`` and ``R_noise``."""
        adjoint = self.mixing.conj().T
        return (self.mixing * self.values) @ adjoint, self.mixing @ adjoint

    def streams(self, count: int, seed: Seed) -> tuple[NDArray[Any], NDArray[Any]]:
        """`count` samples of the signal and of the noise."""
        shape = (2, count, len(self.values))
        first, second = white(shape, seed, is_complex=np.iscomplexobj(self.mixing))
        return (first * np.sqrt(self.values)) @ self.mixing.T, second @ self.mixing.T

    def error(self, vectors: NDArray[Any], wanted: NDArray[Any]) -> NDArray[Any]:
        """The squared sine of the angle between matching columns, in the metric of the noise."""
        first, second = (self.mixing.conj().T @ columns for columns in (vectors, wanted))
        first, second = (u / np.linalg.norm(u, axis=-2, keepdims=True) for u in (first, second))
        along = np.sum(second.conj() * first, axis=-2, keepdims=True) * second
        return np.sum(np.abs(first - along) ** 2, axis=-2)


def planted_pencil(
    values: ArrayLike, seed: Seed, *, condition: float = 100.0, is_complex: bool = False
) -> PlantedPencil:
    """A random pencil with these eigenvalues. `condition` is that of the noise covariance."""
    spectrum = np.asarray(values, float)
    size = len(spectrum)
    left, right = np.linalg.qr(white((2, size, size), seed, is_complex=is_complex)).Q
    return PlantedPencil(spectrum, (left * np.geomspace(1, condition**-0.5, size)) @ right)
