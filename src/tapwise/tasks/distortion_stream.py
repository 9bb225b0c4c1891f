"""The streaming model of ``cancel(causal=True, nonlinear=True)``."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from tapwise.core import signals
from tapwise.core.filter import Run
from tapwise.core.saving import Saveable
from tapwise.core.signals import Array
from tapwise.kernel.auto import AutoKernelFilter
from tapwise.linear.auto import AutoFilter

_KERNEL_TAPS = 3


class DistortionStream(Saveable):
    """A linear filter, and for each output a kernel filter that learns what it leaves.

    The kernel filter sees the linear output, which shows a curve after a path of any length,
    and the latest samples of the reference, which show one before a path of a few taps.
    """

    def __init__(self, linear: AutoFilter, kernels: list[AutoKernelFilter] | None = None) -> None:
        self.linear = linear
        self.kernels = kernels or []

    def adapt(self, x: ArrayLike, d: ArrayLike) -> Run:
        """Learn from a block, as `Filter.adapt` does."""
        run = self.linear.adapt(x, d)
        errors = run.error.reshape(len(run.error), -1).T
        self.kernels = self.kernels or [AutoKernelFilter(_KERNEL_TAPS) for _ in errors]
        jobs = zip(self.kernels, _inputs(x, run.output), errors, strict=True)
        rest = np.stack([kernel.adapt(*signals_).output for kernel, *signals_ in jobs], axis=1)
        rest = rest.reshape(run.output.shape)
        return Run(run.output + rest, run.error - rest, {})

    def apply(self, x: ArrayLike) -> Array:
        """Filter a block without learning."""
        output = self.linear.apply(x)
        jobs = zip(self.kernels, _inputs(x, output), strict=True)
        rest = np.stack([kernel.apply(inputs) for kernel, inputs in jobs], axis=1)
        return output + rest.reshape(output.shape)

    def __repr__(self) -> str:
        return f"DistortionStream({self.linear!r}, {len(self.kernels)} kernel filter(s))"

    def _export(self) -> dict[str, Any]:
        return {"linear": self.linear, "kernels": self.kernels}

    @classmethod
    def _restore(cls, content: dict[str, Any]) -> Self:
        linear, kernels = content["linear"], content["kernels"]
        if not isinstance(linear, AutoFilter) or {type(k) for k in kernels} - {AutoKernelFilter}:
            raise ValueError("its parts are of the wrong kinds")
        return cls(linear, kernels)


def _inputs(x: ArrayLike, output: Array) -> list[Array]:
    x = signals.as_signal(x, "x")
    columns = output.reshape(len(output), signals.channel_count(output)).T
    return [np.column_stack([x, column]) for column in columns]
