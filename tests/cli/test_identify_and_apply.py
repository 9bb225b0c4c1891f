import numpy as np
import pandas as pd
import pytest
import soundfile
from numpy.testing import assert_allclose

import tapwise as tw


@pytest.fixture
def wanted(tmp_path, planted):
    """Leaves two recordings of one system. Returns the signal that should remain of the second."""
    for seed, name in enumerate(["monday", "tuesday"]):
        u, wanted, y = planted(seed)
        frame = pd.DataFrame({"time": np.arange(len(u)) / 500, "u": u, "y": y})
        frame.to_csv(tmp_path / f"{name}.csv", index=False)
    frame[["time", "u"]].to_csv(tmp_path / "input.csv", index=False)
    return wanted


def test_identify_writes_the_response(tapwise, wanted):
    summary = tapwise("identify monday.csv -c y -o response.csv --simulated model.csv --json")
    response = pd.read_csv("response.csv", index_col="lag").weight
    assert_allclose(response.loc[7:9], [0.8, -0.4, 0.2], atol=0.01)
    assert (summary["delay"], summary["taps"]) == (7, len(response))
    assert (pd.read_csv("model.csv").y - pd.read_csv("monday.csv").y).std() < 0.006


def test_identify_needs_signals_of_one_length(tapwise, wanted):
    np.save("short.npy", wanted[:100])
    assert "same length" in tapwise("identify monday.csv -c y -r short.npy", status=2).stderr


@pytest.mark.parametrize("options", ["", "--causal", "--nonlinear"])
def test_a_model_of_cancel_cleans_the_same_columns(tapwise, wanted, options):
    tapwise(f"cancel monday.csv -c y --save-model m.npz {options}")
    assert tapwise("apply m.npz tuesday.csv -o clean.csv --json")["reduction_db"] > 22
    assert_allclose(pd.read_csv("clean.csv").y[20:], wanted[20:], atol=0.01)
    assert len(tw.load("m.npz").apply(wanted)) == len(wanted)


def test_a_causal_model_keeps_the_offset_of_the_primary(tapwise, planted):
    reference, wanted, primary = planted()
    np.save("a.npy", np.column_stack([primary + 3, reference + 5]))
    tapwise("cancel a.npy -c 1 --causal --save-model m.npz")
    tapwise("apply m.npz a.npy -o clean.npy")
    assert_allclose(np.load("clean.npy")[20:, 0], wanted[20:] + 3, atol=0.015)


@pytest.mark.parametrize("name", ["tuesday.csv", "input.csv"])
def test_a_model_of_identify_simulates(tapwise, wanted, name):
    tapwise("identify monday.csv -c y --save-model m.npz")
    tapwise(f"apply m.npz {name} -o out.csv")
    true, simulated = pd.read_csv("tuesday.csv"), pd.read_csv("out.csv")
    assert_allclose(simulated.y, true.y - wanted, atol=0.003)
    assert simulated.time.equals(true.time)


def test_a_filter_saved_from_python_forgets_its_last_input(tapwise):
    model = tw.NLMS(3, initial=[0, 0, 1.0])
    model.apply([9.0, 9.0, 9.0])
    model.save("m.npz")
    np.save("x.npy", [0.0, 1.0, 2.0, 3.0])
    tapwise("apply m.npz x.npy -o y.npy")
    assert np.load("y.npy").ravel().tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("m.npz fast.wav -c 1 --reference-column 2", "learned at 500 Hz"),
        ("m.npz input.csv", "no column called 'y'"),
        ("m.npz tuesday.csv --reference-column u,time", "cannot take the signals"),
        ("monday.csv tuesday.csv", "not a tapwise model"),
        ("absent.npz tuesday.csv", "does not exist"),
    ],
)
def test_a_model_that_does_not_fit(tapwise, wanted, line, message):
    tapwise("cancel monday.csv -c y --save-model m.npz")
    soundfile.write("fast.wav", np.column_stack([wanted, wanted]), 8000)
    assert message in tapwise(f"apply {line}", status=2).stderr
