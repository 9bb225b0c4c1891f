import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import soundfile
import soxr
from numpy.testing import assert_allclose, assert_array_equal

import tapwise as tw


@pytest.fixture
def wanted(tmp_path, planted):
    """Leaves lab.csv, mic.wav and speaker.wav. Returns the signal that should remain."""
    reference, wanted, primary = planted()
    columns = {"time": np.arange(4000) / 500, "mic": primary, "tag": "a", "ref": reference}
    pd.DataFrame(columns).to_csv(tmp_path / "lab.csv", index=False)
    soundfile.write(tmp_path / "mic.wav", primary, 4000)
    soundfile.write(tmp_path / "speaker.wav", reference, 4000)
    return wanted


def test_a_table(tapwise, wanted):
    summary = tapwise("cancel lab.csv --reference-column REF -o clean.csv --json")
    before, after = (pd.read_csv(name, dtype=str) for name in ("lab.csv", "clean.csv"))
    assert_allclose(after.pop("mic").astype(float), wanted, atol=0.003)
    assert after.equals(before.drop(columns="mic"))
    assert (summary["columns"], summary["rate"], summary["delay"]) == (["mic"], 500, 7)
    assert (summary["notes"], summary["written"]) == ([], ["clean.csv"])
    assert summary["reduction_db"] == pytest.approx(25.3, abs=0.5)


def test_two_sound_files(tapwise, wanted):
    printed = tapwise("cancel mic.wav --reference speaker.wav -o clean.flac").stdout
    assert_allclose(soundfile.read("clean.flac")[0], wanted, atol=0.003)
    assert "4,000 Hz" in printed and "Wrote clean.flac" in printed


def test_a_reference_at_another_rate(tapwise, wanted):
    soundfile.write("fast.wav", soxr.resample(soundfile.read("speaker.wav")[0], 4000, 8000), 8000)
    learned = tapwise("cancel mic.wav -r fast.wav --save-model m.npz --json")
    assert learned["reduction_db"] > 10
    assert tapwise("apply m.npz mic.wav -r fast.wav --json")["reduction_db"] > 10


def test_causal_is_the_python_task(tapwise, wanted):
    tapwise("cancel lab.csv -c mic --causal -o clean.npy")
    (primary, reference), rate = tw.read_signals("lab.csv")[0].T, 500
    expected = tw.cancel(primary, reference=reference, rate=rate, causal=True).clean
    assert_array_equal(np.load("clean.npy")[:, 1], expected)


def test_hints(tapwise, wanted, planted):
    assert "probably swapped" in tapwise("cancel speaker.wav -r mic.wav").stdout
    soundfile.write("other.wav", planted(seed=1)[0], 4000)
    assert "explains nothing" in tapwise("cancel mic.wav -r other.wav").stdout


def test_force(tapwise, wanted, tmp_path):
    (tmp_path / "clean.wav").write_text("mine")
    assert "--force" in tapwise("cancel mic.wav -r speaker.wav -o clean.wav", status=2).stderr
    assert (tmp_path / "clean.wav").read_text() == "mine"
    tapwise("cancel mic.wav -r speaker.wav -o clean.wav --force")
    assert soundfile.info("clean.wav").frames == len(wanted)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("absent.wav -r speaker.wav", "absent.wav does not exist"),
        ("mic.wav", "say where the reference is"),
        ("lab.csv -c mike --reference-column ref", "its columns are time, mic, tag, ref"),
        ("lab.csv -c ref --reference-column ref", "its own reference"),
        ("mic.wav -r mic.wav", "same file"),
        ("mic.wav -r speaker.wav -o speaker.wav --force", "is an input"),
        ("mic.wav -r speaker.wav --report mic.wav --force", "is an input"),
        ("mic.wav -r speaker.wav -o clean.mp4", "suffix"),
        ("mic.wav -r speaker.wav -o no/clean.wav", "create the folder"),
        ("mic.wav -r speaker.wav --rate -5", "--rate must be a positive"),
        ("mic.wav --stream", "go together"),
        ("mic.wav -r speaker.wav --channels 4", "only for --stream"),
        ("- --stream", "give --rate"),
        ("- --stream --rate 8000", "no samples came in"),
        ("- --stream --rate 8000 --sample-format mp3", "use one of s16le"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_nothing(tapwise, wanted, tmp_path, line, message):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = tapwise(f"cancel {line}", status=2)
    assert message in result.stderr.splitlines()[-1]
    assert result.stderr.count("Error") == 1 and not result.stdout
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on the size of files")
@pytest.mark.parametrize("name", ["clean.wav", "clean.flac", "clean.ogg", "clean.csv"])
def test_a_full_disk_leaves_the_earlier_output(tapwise, wanted, tmp_path, name):
    import resource

    line = f"cancel mic.wav -r speaker.wav -o {name} --force"
    tapwise(line)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = subprocess.run(
        [sys.executable, "-B", "-m", "tapwise", *line.split()],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000)),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 2
    assert (
        result.stderr.startswith(f"Error: cannot write {name}") and "Traceback" not in result.stderr
    )
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
