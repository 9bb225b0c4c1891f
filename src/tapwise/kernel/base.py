"""What kernel filters add to the contract: a dictionary of centres."""

from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np

from tapwise.core.filter import Filter, State
from tapwise.core.signals import Array


class KernelFilter(Filter[State]):
    """A filter with ``output[n] = Σ_j a_j κ(u[n], c_j)``, for centres ``c_j``.

    The regressor is ``u[n] = (x[n], x[n−1], …)``, `taps` samples with their channels side by
    side. The kernel ``κ`` is real: it takes a complex regressor as a real one of twice the size.
    """

    _sampled: ClassVar[tuple[str, ...]] = ("size",)

    @abstractmethod
    def _centres(self, state: State) -> Array:
        """The centres of one output as rows, in the units of ``x``, laid out by `real_parts`."""

    @property
    def dictionary(self) -> Array:
        """A copy of the centres, of shape ``(size, taps * channels[, outputs])``.

        Where outputs differ in `size`, the smaller dictionaries end in rows of zeros.
        """
        if self._dtype is None:
            return np.empty((0, self.taps))
        real = np.finfo(self._dtype).dtype
        return self._per_output(
            [self._centres(s).astype(real, order="C").view(self._dtype) for s in self._states]
        )

    @property
    def size(self) -> Any:
        """How many centres are in use; an array if there are several outputs."""
        if self._dtype is None:
            return 0
        return self._per_output([len(self._centres(state)) for state in self._states])


def part_count(dtype: np.dtype[Any]) -> int:
    """How many real numbers make one number of this type."""
    return 2 if dtype.kind == "c" else 1


def real_parts(values: Array) -> Array:
    """Contiguous `values` as float64, with each complex number as two neighbours.

    A loop that reads its delay line this way is compiled once for all four types of signal.
    """
    if values.dtype.kind == "c":
        values = values.view(values.real.dtype)
    return values.astype(np.float64, copy=False)
