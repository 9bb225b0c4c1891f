"""Plain transcriptions of the published recursions, to test the compiled loops against."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def regressors(x, taps):
    """One row for each sample, newest first, with the channels of a sample side by side."""
    x = x.reshape(len(x), -1)
    padded = np.concatenate([np.zeros((taps - 1, x.shape[1])), x])
    windows = sliding_window_view(padded, taps, axis=0)[:, :, ::-1]
    return windows.transpose(0, 2, 1).reshape(len(x), -1)


def scalar_gain_filter(x, d, taps, gain):
    """The outputs of ``w += gain(e, u) · conj(u)``."""
    rows = regressors(x, taps)
    w, outputs = np.zeros(rows.shape[1], np.result_type(rows, d)), []
    for u, target in zip(rows, d, strict=True):
        outputs.append(w @ u)
        if not np.isnan(target):
            w += gain(target - outputs[-1], u) * u.conj()
    return np.array(outputs)
