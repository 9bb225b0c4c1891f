import pickle

import numpy as np
import pytest
import scipy.linalg
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

import tapwise as tw
from tapwise.synthetic.noises import white
from tapwise.synthetic.trials import drifting_head


def trials(classes=2, count=60, is_complex=False):
    labels = np.arange(count) % classes
    sources = white((count, 8, 120), 0, is_complex=is_complex)
    sources[np.arange(count), labels] *= 0.4 + 0.1 * labels[:, np.newaxis]
    return white((8, 8), 1, is_complex=is_complex) @ sources, labels


def assert_parallel(rows, others):
    cosines = abs(np.vecdot(rows, others)) / np.prod(np.linalg.norm([rows, others], axis=2), axis=0)
    np.testing.assert_allclose(cosines, 1, atol=1e-8)


@pytest.mark.parametrize("is_complex", [False, True])
def test_agrees_with_a_dense_solution(is_complex):
    X, y = trials(is_complex=is_complex)
    first, second = (np.mean(X[y == k] @ X[y == k].conj().mT, axis=0) / 120 for k in (0, 1))
    values, vectors = scipy.linalg.eigh(first, first + second)
    best = np.argsort(-abs(values - 0.5))[:4]
    csp = tw.CSP().fit(X, y)
    np.testing.assert_allclose(csp.values_, values[best])
    powers = np.mean(abs(vectors[:, best].conj().T @ X) ** 2, axis=2)
    np.testing.assert_allclose(csp.transform(X), np.log(powers), atol=1e-9)
    np.testing.assert_allclose(csp.filters_ @ csp.patterns_.T, np.eye(4), atol=1e-9)
    assert_parallel(csp.patterns_, ((first + second) @ vectors[:, best]).T)
    ends = tw.CSP(3, component_order="alternate").fit(X, y)
    np.testing.assert_allclose(ends.values_, values[[-1, 0, -2]])


@pytest.mark.parametrize("order", ["mutual_info", "alternate"])
def test_agrees_with_mne(order):
    decoding = pytest.importorskip("mne.decoding")
    X, y = trials()
    ours, theirs = (kind(4, component_order=order).fit(X, y) for kind in (tw.CSP, decoding.CSP))
    assert_parallel(ours.filters_, theirs.filters_[:4])
    np.testing.assert_allclose(ours.transform(X), theirs.transform(X), atol=1e-3)


@pytest.mark.parametrize("forgetting", [1.0, 0.999])
def test_single_trials_add_up_to_a_fit(forgetting, tmp_path):
    X, y = trials()
    names = np.array(["rest", "left"])[y]
    csp = tw.CSP(forgetting=forgetting).partial_fit(X[:1], names[:1], classes=["left", "rest"])
    with pytest.raises(NotFittedError, match="two classes"):
        csp.transform(X)
    for index in range(1, len(X)):
        if index in (1, 30):
            csp.save(tmp_path / "csp.npz")
            csp = pickle.loads(pickle.dumps(tw.load(tmp_path / "csp.npz")))
        csp.partial_fit(X[index : index + 1], names[index : index + 1])
    whole = clone(csp).fit(X[:9], y[:9]).fit(X, names)
    assert list(csp.classes_) == ["left", "rest"]
    np.testing.assert_allclose(csp.transform(X), whole.transform(X), atol=1e-9)


def test_filters_keep_their_sign_as_they_adapt():
    X, y = drifting_head(0)
    csp = tw.CSP(2, forgetting=0.999, component_order="alternate").fit(X[:40], y[:40])
    for index in range(40, 120):
        before = csp.filters_
        csp.partial_fit(X[index : index + 1], y[index : index + 1])
        assert (np.vecdot(before, csp.patterns_) > 0.5).all()


def test_follows_a_drifting_head():
    X, y = drifting_head(1)
    adaptive = tw.CSP(2, forgetting=0.999, component_order="alternate").fit(X[:40], y[:40])
    frozen_accuracy = np.mean(adaptive.transform(X[40:]).argmax(axis=1) == y[40:])
    right = []
    for index in range(40, len(X)):
        right.append(adaptive.transform(X[index : index + 1]).argmax() == y[index])
        adaptive.partial_fit(X[index : index + 1], y[index : index + 1])
    assert np.mean(right) > max(0.92, frozen_accuracy + 0.05)


@pytest.mark.parametrize(
    "spreading",
    [
        np.eye(9)[:, :8] - 1 / 9,
        np.eye(9)[::-1, :8],
        np.eye(8)[[0, 0, 1, 2, 3, 4, 5, 6, 7]],
        np.diag([1e-6] * 4 + [1e-14] * 4),
        np.diag(np.logspace(-12, 12, 8)),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_lost_rank_and_mixed_units_change_no_feature(spreading, dtype):
    X, y = trials()
    features = tw.CSP(9).fit_transform((spreading @ X).astype(dtype), y)
    assert features.dtype == dtype
    assert np.isfinite(features).all()
    np.testing.assert_allclose(features[:, :8], tw.CSP(8).fit_transform(X, y), atol=2e-3)


@pytest.mark.parametrize("classes", [2, 4])
def test_classifies_in_a_pipeline(classes):
    pipeline = make_pipeline(tw.CSP(4), LinearDiscriminantAnalysis())
    assert cross_val_score(pipeline, *trials(classes, 80), cv=3).mean() > 0.95


def test_bad_input_is_named_and_changes_nothing():
    X, y = trials()
    csp = tw.CSP().fit(X, y)
    before, holed = csp.covariances_.copy(), X.copy()
    holed[5, 2, 7] = np.nan
    for arguments, message in [
        ((holed, y), r"X\[5, 2, 7\] is nan"),
        ((X[0], y[:8]), r"X\[None\]"),
        ((X.mT, y), "120 channels"),
        ((X, y[1:]), "59 labels"),
        ((X, y + 0.5), "continuous"),
    ]:
        with pytest.raises(ValueError, match=message):
            csp.partial_fit(*arguments)
    with pytest.raises(ValueError, match="one class"):
        csp.fit(X, 0 * y)
    with pytest.raises(ValueError, match="component_order"):
        csp.set_params(component_order="best").fit(X, y)
    np.testing.assert_array_equal(csp.covariances_, before)
