import numpy as np
import pandas as pd
import pytest

import tapwise as tw
from tapwise.svm.chunks import Refit
from tests.cluster import die_once, loopback_cluster

da = pytest.importorskip("dask.array")


def planted(rows):
    rng = np.random.default_rng(0)
    x = rng.uniform(-3, 3, (rows, 2))
    return x, np.sin(x[:, 0]) + 0.3 * x[:, 1] + 0.1 * rng.standard_normal(rows)


def assert_same(spread, local, x):
    np.testing.assert_array_equal(spread.support_vectors_, local.support_vectors_)
    for ours, theirs in zip(*(m.predict(x, return_std=True) for m in (spread, local)), strict=True):
        assert ours.shape == theirs.shape
        np.testing.assert_allclose(ours, theirs, atol=1e-7)


def test_a_cluster_that_loses_a_worker_gives_the_local_model(tmp_path, monkeypatch):
    x, y = planted(20_000)
    local = tw.SparseLSSVR().fit(x, y)
    marker = tmp_path / "died"

    def dying(refit, x, y):
        if len(x) == 2000:  # the last partition
            die_once(marker)
        return refit.moments(x, y)

    monkeypatch.setattr(Refit, "moments", dying)
    with loopback_cluster() as cluster, cluster.get_client():
        spread = tw.SparseLSSVR().fit(da.from_array(x, (3000, 1)), da.from_array(y, 7000))
    assert marker.exists()
    assert_same(spread, local, x[:500])
    assert np.std(spread.predict(x) - np.sin(x[:, 0]) - 0.3 * x[:, 1]) < 0.01


@pytest.mark.parametrize("rows", [100, 1000])
def test_copies_outliers_empty_blocks_and_two_targets(monkeypatch, rows):
    monkeypatch.setattr("tapwise.svm.fitting.SAMPLE_ROWS", 300)
    x, y = planted(rows)
    y[[5, -5]] = 1e3
    x, y = np.tile(x, (2, 1)).astype(np.float32), np.tile(np.column_stack([y, x[:, 0]]), (2, 1))
    keep = da.from_array(np.arange(len(x)) >= 80, 70)
    spread = tw.SparseLSSVR().fit(da.from_array(x, (70, 2))[keep], y[80:])
    assert_same(spread, tw.SparseLSSVR().fit(x[80:], y[80:]), x)


def test_a_data_frame_keeps_its_names():
    import dask.dataframe as dd

    x, y = planted(200)
    frame = pd.DataFrame({"u": x[:, 0], "v": x[:, 1].round().astype(int), "y": y})
    lazy = dd.from_pandas(frame, npartitions=3)
    spread = tw.SparseLSSVR().fit(lazy[["u", "v"]], lazy.y)
    assert list(spread.feature_names_in_) == ["u", "v"] and spread.n_features_in_ == 2
    assert_same(spread, tw.SparseLSSVR().fit(frame[["u", "v"]], y), frame[["u", "v"]])


def test_bad_input_is_refused():
    x, y = planted(50)
    with pytest.raises(ValueError, match=r"y has shape \(49,\)"):
        tw.SparseLSSVR().fit(da.from_array(x), y[1:])
    x[40, 1] = np.nan
    with pytest.raises(ValueError, match="X contains NaN"):
        tw.SparseLSSVR().fit(da.from_array(x, 10), y)
