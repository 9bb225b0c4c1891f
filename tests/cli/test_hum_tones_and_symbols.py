"""tapwise remove-hum, enhance and equalize."""

from pathlib import Path

import numpy as np
import pandas as pd
import soundfile

import tapwise as tw
from tapwise.synthetic.links import transmit
from tapwise.synthetic.noises import white
from tapwise.synthetic.tones import mains_hum


def test_remove_hum(tapwise):
    wanted = 0.02 * white((16_000, 2), 0)
    hum = 0.1 * mains_hum(16_000, 4000, 0, frequency=60)
    soundfile.write("in.wav", wanted + np.c_[hum, 0 * hum], 4000)
    facts = tapwise("remove-hum in.wav -o out.wav --report r.html --save-model m.npz --json")
    assert facts["found"] == [True, False] and facts["harmonics"] == [1, 2, 3]
    before, after = soundfile.read("in.wav")[0], soundfile.read("out.wav")[0]
    np.testing.assert_array_equal(after[:, 1], before[:, 1])
    assert np.std(after - wanted) < 0.002 and round(tw.load("m.npz").frequency) == 60
    assert "tw.remove_hum(signal, 4000" in Path("r.html").read_text()


def test_remove_hum_needs_a_rate_and_says_when_there_is_none(tapwise):
    np.save("x.npy", white(4000, 0))
    assert "--rate" in tapwise("remove-hum x.npy", status=2).stderr
    facts = tapwise("remove-hum x.npy --rate 500 --json")
    assert facts["frequency_hz"] is None and "no hum" in facts["notes"][0]


def test_enhance(tapwise):
    tone = np.sin(0.3 * np.arange(4000))
    pd.DataFrame({"x": tone + white(4000, 0)}).to_csv("in.csv", index=False)
    assert tapwise("enhance in.csv -o a.csv --broadband b.csv --report r.html --json")["count"] == 1
    x, tonal, rest = (pd.read_csv(f"{name}.csv")["x"] for name in ("in", "a", "b"))
    np.testing.assert_allclose(tonal + rest, x, atol=1e-6)
    assert np.std(tonal - tone) < 0.1


def test_equalize(tapwise):
    sent = np.random.default_rng(0).choice([1, 1j, -1, -1j], 1500)
    received = transmit(sent, [0.3j, 0.9, -0.3], 25, 1, offset=0.002)
    pd.DataFrame({"Q": received.imag, "I": received.real}).to_csv("rx.csv", index=False)
    np.save("tx.npy", sent[:100])
    facts = tapwise(
        "equalize rx.csv --constellation QPSK --training tx.npy -o out.csv --report r.html --json"
    )
    out = pd.read_csv("out.csv")
    assert facts["locked"] and facts["delay"] == 1
    np.testing.assert_allclose((out.decision_re + 1j * out.decision_im)[:-1], sent[:-1], atol=1e-6)
    blind = tapwise("equalize rx.csv --constellation 1,i,-1,-1j --json")
    assert blind["blind"] and blind["evm_db"] < -20


def test_equalize_does_not_guess_which_columns_are_i_and_q(tapwise):
    sent = np.random.default_rng(0).choice([-3.0, -1, 1, 3], 1000)
    table = {"rx": pd.Series(np.convolve(sent, [1, 0.4])[:1000]), "tx": pd.Series(sent[:100])}
    pd.DataFrame(table).to_csv("both.csv", index=False)
    assert "--column" in tapwise("equalize both.csv --constellation pam4", status=2).stderr
    tapwise("equalize both.csv --constellation pam4 --training-column tx -o out.csv")
    np.testing.assert_allclose(pd.read_csv("out.csv").decision, sent)
