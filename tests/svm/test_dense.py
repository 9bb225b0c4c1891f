import numpy as np
import pytest

import tapwise as tw
from tapwise.svm.kernels import KERNELS

X = np.linspace(0, 6, 120)[:, None]
CLEAN = np.sin(2 * X[:, 0])
NOISY = CLEAN + 0.1 * np.random.default_rng(0).standard_normal(120)


@pytest.mark.parametrize("kind", [tw.LSSVR, tw.MultiScaleLSSVR])
@pytest.mark.parametrize("kernel", KERNELS)
def test_tunes_itself_with_every_kernel(kind, kernel):
    assert np.std(kind(kernel=kernel).fit(1e6 * X, NOISY).predict(1e6 * X) - CLEAN) < 0.05


def test_copied_rows_do_not_fool_the_tuning():
    model = tw.LSSVR().fit(np.tile(X, (2, 1)), np.tile(NOISY, 2))
    assert np.std(model.predict(X) - CLEAN) < 0.05


def test_pruning_keeps_the_share_asked_for_and_follows_the_dense_fit():
    settings = {"widths": (1.0, 0.4), "ridges": (0.01, 0.1)}
    dense = tw.MultiScaleLSSVR(**settings).fit(X, NOISY)
    pruned = tw.MultiScaleLSSVR(**settings, sparsity=0.85).fit(X, NOISY)
    assert (len(dense.support_vectors_), len(pruned.support_vectors_)) == (240, 18)
    assert np.std(pruned.predict(X) - dense.predict(X)) < 0.005


@pytest.mark.parametrize("kind", [tw.LSSVR, tw.MultiScaleLSSVR])
def test_too_large_a_problem_is_refused(kind):
    with pytest.raises(ValueError, match=r"GB of memory.*SparseLSSVR"):
        kind().fit(np.zeros((200_000, 1)), np.zeros(200_000))


def test_more_than_is_free_is_refused_whatever_the_setting(monkeypatch, tmp_path):
    with pytest.raises(ValueError, match=r"GB is free.*SparseLSSVR"):
        tw.LSSVR(max_memory_gb=1e9).fit(np.zeros((3_000_000, 1)), np.zeros(3_000_000))
    (tmp_path / "limit").write_text("1000000000\n")
    monkeypatch.setattr("tapwise.svm.memory._CONTAINER_LIMIT", tmp_path / "limit")
    with pytest.raises(ValueError, match=r"GB is free.*SparseLSSVR"):
        tw.LSSVR().fit(np.zeros((10_000, 1)), np.zeros(10_000))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kernel": "gauss"}, "one of rbf"),
        ({"widths": 1.0}, "a number for each scale"),
        ({"widths": [1, -1]}, "above 0"),
        ({"widths": [1, 2], "ridges": [1]}, "2 widths and 1 ridges"),
        ({"sparsity": 90}, "below 1"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        tw.MultiScaleLSSVR(**settings).fit(X, NOISY)
