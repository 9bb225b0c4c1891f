"""Data as it comes: rounded copies, codes for missing values, rare classes and very few rows."""

import numpy as np
import pytest
from sklearn.datasets import make_classification
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import train_test_split
from sklearn.svm import SVC

import tapwise as tw
from benchmarks.regression_sets import friedman, lagged, recording, split

X, Y, TEST_X, TEST_Y = friedman(300, seed=11, features=6)


def rmse(model, x=TEST_X, y=TEST_Y):
    return np.sqrt(np.mean((model.predict(x) - y) ** 2))


@pytest.mark.parametrize("kind", [tw.SparseLSSVR, tw.LSSVR])
def test_rounded_copies_do_not_validate_each_other(kind):
    twice = kind().fit(np.r_[X, X.round(5)], np.r_[Y, Y.astype(np.float32)])
    assert rmse(twice) < 1.2 * rmse(kind().fit(X, Y))


@pytest.mark.parametrize("kind", [tw.SparseLSSVR, tw.LSSVR])
@pytest.mark.parametrize("code", [-9999, 9999])
def test_a_code_for_missing_does_not_set_the_scale(kind, code):
    coded = X.copy()
    coded[:15, 0] = code
    assert rmse(kind().fit(coded, Y)) < 1.5 * rmse(kind().fit(X, Y))


def test_a_model_without_atoms_leaves_out_an_outlier_too():
    spoilt = Y + 1000 * (np.arange(len(Y)) == 3)
    errors = [rmse(tw.SparseLSSVR(max_support=0).fit(X, y)) for y in (spoilt, Y)]
    assert errors[0] == pytest.approx(errors[1], rel=0.02)


def test_a_rare_class_is_found():
    x, y = make_classification(
        2000, 10, n_informative=4, weights=[0.97], class_sep=1.5, flip_y=0, random_state=4
    )
    x, test_x, y, test_y = train_test_split(x, y, test_size=0.4, random_state=5, stratify=y)
    ours, peer = (
        balanced_accuracy_score(test_y, model.fit(x, y).predict(test_x))
        for model in (tw.SparseLSSVC(), SVC(C=10))
    )
    assert ours > peer - 0.1


@pytest.mark.parametrize(
    ("x", "labels"),
    [
        ([[0], [0.1], [1], [1.1], [2], [2.1]], list("aabbcc")),
        ([[0, 0], [0, 1], [1, 0], [1, 1]] * 3, [0, 1, 1, 0] * 3),
    ],
)
def test_a_few_rows_can_have_a_curved_boundary(x, labels):
    assert tw.SparseLSSVC().fit(x, labels).predict(x).tolist() == labels


def test_a_near_polynomial_extrapolates_almost_like_the_dense_model(shared):
    u, y = recording(shared / "data", "silverbox")
    rows = lagged(y, (u, range(4)), (y, range(1, 4)))
    x, y, *test = split(*rows, slice(83_000, 84_000), slice(121_000, 126_000))
    assert rmse(tw.SparseLSSVR().fit(x, y), *test) < 1.06 * rmse(tw.LSSVR().fit(x, y), *test)
