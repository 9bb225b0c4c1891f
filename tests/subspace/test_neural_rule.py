import re

import numpy as np
import pytest

import tapwise as tw
from tapwise.synthetic.noises import white
from tapwise.synthetic.pencils import planted_pencil


def converges(pencil, **settings):
    try:
        run = tw.neural_eigenvectors(*pencil.covariances, iterations=20_000, **settings)
    except tw.DivergenceError:
        return False
    return bool(run.converged.all())


@pytest.mark.parametrize("seed", range(20))
def test_the_stability_bound_is_sharp(seed):
    rng = np.random.default_rng(seed)
    values = 1 + np.sort(rng.uniform(0, 1, 6) + np.arange(6)) * (0.15 if seed % 4 < 2 else 2)
    pencil = planted_pencil(values, rng, is_complex=seed % 2 == 1)
    bound = min(1 / values[0], 2 / (values[-1] - values[0]))
    near = pencil.vectors[:, 0] + 1e-3 * pencil.vectors @ white(6, rng)
    assert converges(pencil, step=0.98 * bound, initial=near)
    assert not converges(pencil, step=1.02 * bound, initial=near)


@pytest.mark.parametrize(("inflation", "third"), [(1.9, 0), (2.1, 2)])
def test_inflation_must_clear_the_wanted_eigenvalue(inflation, third):
    pencil = planted_pencil(np.arange(1, 9), 0)
    run = tw.neural_eigenvectors(
        *pencil.covariances, 3, step=1 / 32, inflation=inflation, iterations=20_000
    )
    assert pencil.error(run.vectors, pencil.vectors[:, [0, 1, third]]).max() < 1e-12
    np.testing.assert_allclose(run.values, [1, 2, 1 + third])


def test_each_iteration_is_the_published_one():
    Ry, Rx = planted_pencil([1, 2, 4], 0, is_complex=True).covariances
    run = tw.neural_eigenvectors(Ry, Rx, step=0.05, iterations=5, every=1)
    assert run.history.shape == (6, 3, 1)
    assert not run.converged
    w = run.history[0, :, 0]
    for following in run.history[1:, :, 0]:
        s, q = np.vdot(w, Rx @ w), np.vdot(w, Ry @ w)
        w = w + 0.05 * (q * w - (2 * s - 1) * np.linalg.solve(Rx, Ry @ w))
        np.testing.assert_allclose(following, w)


def test_divergence_names_a_step_that_works():
    pencil = planted_pencil(np.arange(1, 9), 1)
    with pytest.raises(tw.DivergenceError, match="step=5") as caught:
        tw.neural_eigenvectors(*pencil.covariances, step=5)
    assert converges(pencil, step=float(re.findall(r"step=([\d.]+)", str(caught.value))[-1]))


@pytest.mark.parametrize(
    ("signal", "settings", "message"),
    [
        (np.ones((5, 2)), {}, "square"),
        (np.eye(3), {}, "must agree"),
        ([[1, 1], [0, 1]], {}, "Hermitian"),
        ([[1, 0], [0, -1]], {}, "positive definite"),
        (np.eye(2), {"components": 2}, "inflation"),
        (np.eye(2), {"initial": [0, 0]}, "initial"),
        (np.eye(2), {"iterations": 10**9, "every": 1}, "raise every"),
    ],
)
def test_bad_input_is_named(signal, settings, message):
    with pytest.raises(ValueError, match=message):
        tw.neural_eigenvectors(signal, np.eye(2), step=0.1, **settings)
