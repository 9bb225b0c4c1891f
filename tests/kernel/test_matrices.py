import numpy as np
import pytest

from tapwise.core.compiling import compiled
from tapwise.kernel import matrices
from tapwise.kernel.algebra import padded


@compiled
def passes(square, half, size, a, b, out):
    matrices.subtract_and_multiply(square, size, a, b, a, out[0], out[1])
    matrices.multiply_two_transposed(square, size, a, out[2], b, out[3])
    matrices.subtract_both_ways(half, size, a, b)
    matrices.fade_and_multiply(half, size, 0.9, a, b, out[4])


@pytest.mark.parametrize("size", [1, 3, 4, 7, 8, 9, 13, 24, 29])
def test_passes_match_dense_algebra_at_every_edge(size):
    rng, room = np.random.default_rng(size), padded(size)
    used = np.arange(room) < size
    a, b = rng.standard_normal((2, room)) * used
    square = rng.standard_normal((room, room)) * np.outer(used, used)
    symmetric, changed = square + square.T, square - np.outer(a, b)
    blocks = np.arange(room) // 8
    half, out = np.where(blocks[:, None] >= blocks, symmetric, np.nan), np.full((5, room), np.nan)
    passes(square, half, size, a, b, out)

    faded = 0.9 * (symmetric - np.outer(a, b) - np.outer(b, a)) + 0.1 * np.eye(room)
    expected = [changed @ a, (changed**2).sum(axis=0), a @ changed, b @ changed]
    expected.append((faded - np.outer(a, a)) @ b)
    np.testing.assert_allclose(out[:, :size], np.array(expected)[:, :size], atol=1e-11)
    np.testing.assert_allclose(square, changed, atol=1e-13)
    assert not np.tril(half, -1)[size:].any()
