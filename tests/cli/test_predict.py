from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tapwise as tw


@pytest.fixture
def sales(tapwise):
    rng = np.random.default_rng(0)
    months = pd.date_range("2015-01", periods=72, freq="MS").strftime("%Y-%m")
    adverts = rng.integers(0, 50, 72)
    sold = 100 + 2 * np.roll(adverts, 3) + rng.integers(0, 3, 72)
    table = pd.DataFrame({"month": months, "sold": sold, "adverts": adverts})
    table.to_csv("sales.csv", index=False)
    return table


def test_writes_what_python_returns(tapwise, sales):
    summary = tapwise(
        "predict sales.csv --input-column adverts --horizon 3 -o past.csv --forecast next.csv "
        "--save-model model.npz --report page.html --json"
    )
    expected = tw.predict(sales.sold, horizon=3, inputs=sales.adverts)
    assert summary["gain_over_persistence_db"] == pytest.approx(expected.gain_over_persistence_db)
    assert summary["forecast"] == pytest.approx(100 + 2 * sales.adverts[-3:].to_numpy(), abs=3)
    past, ahead = pd.read_csv("past.csv"), pd.read_csv("next.csv")
    np.testing.assert_allclose(past.sold, expected.predicted)
    assert past.drop(columns="sold").equals(sales.drop(columns="sold"))
    assert list(ahead.month) == summary["forecast_times"] == ["2021-01", "2021-02", "2021-03"]
    np.testing.assert_allclose(
        ahead[["sold", "sold_std", "sold_low", "sold_high"]].T,
        [expected.forecast, expected.forecast_std, *expected.band()],
    )
    assert tw.load("model.npz").horizon == 3
    assert "tw.predict(series, horizon=3, inputs=inputs)" in Path("page.html").read_text()


def test_shows_the_forecast_of_every_column(tapwise):
    np.save("lines.npy", np.c_[np.arange(30.0) ** 2, np.full(30, 4.0)])
    shown = tapwise("predict lines.npy --horizon 20 --forecast next.npy").stdout
    assert "900 ±" in shown and "4 ± 0" in shown
    np.testing.assert_allclose(np.load("next.npy")[:2], [[900, 4], [961, 4]], rtol=1e-3)


def test_mistakes(tapwise, sales):
    sales[::-1].to_csv("backwards.csv", index=False)
    sales[:50].to_csv("short.csv", index=False)
    for line, message in [
        ("sales.csv --horizon 0", "--horizon must be"),
        ("backwards.csv", "oldest to newest"),
        ("sales.csv -c sold --inputs short.csv", "one row for each"),
        ("sales.csv --forecast short.csv", "--force"),
    ]:
        assert message in tapwise(f"predict {line}", status=2).stderr


def test_the_month_after_december_is_not_13(tapwise):
    count = np.arange(120)
    frame = pd.DataFrame({"year": count // 12, "month": count % 12 + 1, "y": np.sin(count)})
    frame.to_csv("months.csv", index=False)
    tapwise("predict months.csv --horizon 2 --forecast next.csv")
    ahead = pd.read_csv("next.csv")
    assert list(ahead) == ["step", "y", "y_std", "y_low", "y_high"]
