import numpy as np
import pandas as pd
import pytest

from tapwise.core.signals import as_signal, check_finite


@pytest.mark.parametrize(
    "values",
    [
        [1, None, 3],
        np.ma.masked_array([1, 2, 3], [False, True, False]),
        pd.Series([1, None, 3], dtype="Int64"),
        pd.DataFrame({"a": pd.array([1, None, 3], dtype="Int64"), "b": [1.0, np.nan, 3.0]}),
    ],
)
def test_missing_values_become_gaps(values):
    signal = as_signal(values, "d")
    assert signal.dtype == np.float64
    np.testing.assert_array_equal(signal.reshape(3, -1)[:, 0], [1, np.nan, 3])


def test_integers_keep_their_values():
    np.testing.assert_array_equal(as_signal(np.int16([-32768, 32767]), "x") ** 2, [2**30, 32767**2])


def test_the_index_names_the_channel():
    with pytest.raises(ValueError, match=r"x\[1, 0\] is inf"):
        check_finite(np.array([[0, 0], [np.inf, 0]]), "x")
