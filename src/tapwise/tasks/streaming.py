"""The engine of ``cancel(causal=True)``: one pass of a self-tuning filter."""

import numpy as np

from tapwise.core.signals import Array
from tapwise.tasks.estimate import Estimate


def cancel_streaming(d: Array, x: Array, *, nonlinear: bool = False) -> Estimate:
    """Estimate the interference in each sample from earlier samples alone."""
    from tapwise.linear.auto import AutoFilter

    model = AutoFilter()
    output = model.adapt(x, d).output.reshape(len(d), -1)
    count = output.shape[1]
    return Estimate(
        output, np.zeros(output.shape, int), np.zeros(count), np.ones(count, bool), model
    )
