"""The classics against the predictions of the Kernel Adaptive Filtering Toolbox."""

import numpy as np
import pytest

import tapwise as tw

CASES = {
    "klms": ("KLMS", {"step": 0.5}, 400),
    "qklms": ("QKLMS", {"step": 0.5, "radius": 0.6}, 91),
    "knlms": ("KNLMS", {"step": 0.5, "coherence": 0.8, "ridge": 0.01}, 73),
    "kap": ("KAP", {"step": 0.2, "coherence": 0.8, "ridge": 0.01, "order": 5}, 73),
    "krls_ald": ("KRLS", {"threshold": 0.05}, 79),
    "swkrls": ("SlidingKRLS", {"budget": 40, "ridge": 0.01}, 40),
    "fbkrls": ("BudgetKRLS", {"budget": 40, "ridge": 0.01}, 40),
    "krlst": ("KRLST", {"budget": 40, "forgetting": 0.99, "noise": 0.01, "jitter": 1e-6}, 40),
}


@pytest.mark.parametrize("column", CASES)
def test_predictions_match(shared, column):
    table = np.genfromtxt(shared / "reference" / "kafbox.csv", delimiter=",", names=True)
    name, settings, size = CASES[column]
    f = getattr(tw, name)(1, width=1, **settings)
    run = f.adapt(np.column_stack([table["x0"], table["x1"], table["x2"]]), table["y"])
    np.testing.assert_allclose(run.output, table[column], rtol=0, atol=1e-9)
    assert f.size == size
