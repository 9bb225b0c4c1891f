import numpy as np
import soundfile

from tapwise.synthetic.demo import noisy_chime


def test_the_demo_recovers_the_chime_and_harms_no_file(tapwise, tmp_path):
    folder = tmp_path / "new" / "demo"
    tapwise("demo new/demo")
    first = {path.name: path.read_bytes() for path in folder.iterdir()}
    assert set(first) == {"noisy.wav", "reference.wav", "clean.wav", "before_after.png"}
    chime = noisy_chime()[2]
    assert np.var(soundfile.read(folder / "clean.wav")[0] - chime) < 0.01 * np.var(chime)

    (folder / "clean.wav").write_bytes(b"mine")
    tapwise("demo new/demo")
    second = {path.name: path.read_bytes() for path in folder.iterdir()}
    assert second == first | {"clean.wav": b"mine", "clean-2.wav": first["clean.wav"]}


def test_the_demo_the_wrong_way_round(tapwise):
    tapwise("demo d")
    assert "probably swapped" in tapwise("cancel d/reference.wav -r d/noisy.wav").stdout
    assert "swapped" not in tapwise("cancel d/noisy.wav -r d/reference.wav").stdout
