"""The records of one output, with the linear path that a recursion has to beat."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tapwise.core.signals import Array
from tapwise.tasks.path_model import PathModel


@dataclass(frozen=True, eq=False)
class OneOutput:
    """Records of equal length: inputs of shape ``(n, channels)`` and outputs of shape ``(n,)``."""

    inputs: list[Array]
    outputs: list[Array]
    path: PathModel
    fit_db: float
    """The fit of the path on held-back data."""

    def cut_to(self, stretches: list[tuple[int, Array]]) -> Self:
        """Some stretches, each as a record of its own."""
        inputs = [self.inputs[index][times] for index, times in stretches]
        outputs = [self.outputs[index][times] for index, times in stretches]
        return replace(self, inputs=inputs, outputs=outputs)

    def in_full_precision(self) -> Self:
        """With every signal in 64 bits, and complex if any is."""
        kind = np.result_type(np.float64, *{each.dtype for each in self.inputs + self.outputs})
        inputs = [x.astype(kind, copy=False) for x in self.inputs]
        return replace(self, inputs=inputs, outputs=[y.astype(kind) for y in self.outputs])


def path_of(model: PathModel, column: int) -> PathModel:
    """The path to one output, with weights of shape ``(taps, channels)``."""
    weights = model.weights.reshape(len(model.weights), model.level.size, -1)[..., column]
    offset = np.array(model.offset.flat[column])
    return PathModel(weights, model.first_lag, model.level.ravel(), offset)


def each_output(
    inputs: list[Array], outputs: list[Array], model: PathModel, fits_db: Array
) -> Callable[[int], OneOutput]:
    """A function that gives the records of the output in some column."""
    sizes = [min(len(x), len(y)) for x, y in zip(inputs, outputs, strict=True)]
    xs = [x[:size].reshape(size, -1) for x, size in zip(inputs, sizes, strict=True)]
    ys = [y[:size].reshape(size, -1) for y, size in zip(outputs, sizes, strict=True)]
    return lambda column: OneOutput(
        xs, [y[:, column] for y in ys], path_of(model, column), float(fits_db[column])
    )
