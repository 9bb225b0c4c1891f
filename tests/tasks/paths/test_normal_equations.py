from itertools import pairwise

import numpy as np
import pytest

from tapwise.synthetic.noises import white
from tapwise.tasks.paths import normal_equations as equations


def dense(rows, lags, target):
    padded = np.pad(rows, [(0, 0), (20, 20)])
    columns = [row[20 - lag :][: len(target)] for lag in lags for row in padded]
    return np.column_stack([np.ones(len(target)), *columns, target])


@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize(("channels", "lags"), [(1, range(1)), (1, range(-3, 6)), (3, range(2, 6))])
def test_matches_a_dense_solution(is_complex, channels, lags):
    rng = np.random.default_rng(0)
    rows, target = (white(shape, rng, is_complex=is_complex) for shape in ((channels, 5000), 5000))
    trust, edges = rng.choice([0, 0.25, 1, 1, 1], 5000), np.array([0, 1, 300, 5000])
    design = dense(rows, lags, target)

    matrices = equations.block_matrices(rows, lags, target, trust, edges)
    for matrix, (start, stop) in zip(matrices, pairwise(edges), strict=True):
        block = design[start:stop]
        np.testing.assert_allclose(matrix, block.conj().T * trust[start:stop] @ block, atol=1e-9)

    sizes = np.array([0, 1, channels * len(lags)])
    fits = equations.solve(matrices.sum(axis=0), 0.0, sizes)
    scaled = design * np.sqrt(trust)[:, np.newaxis]
    losses = equations.losses(matrices, fits).sum(axis=0)
    for size, fit, loss in zip(sizes, fits.T, losses, strict=True):
        expected, residual, *_ = np.linalg.lstsq(scaled[:, : size + 1], scaled[:, -1])
        np.testing.assert_allclose(fit[: size + 1], expected, atol=1e-9)
        assert loss == pytest.approx(residual[0])
