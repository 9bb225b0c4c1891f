import html
import re

import numpy as np
import pytest
import soundfile

import tapwise as tw
from tapwise.synthetic.arrays import RATE, array_scene


@pytest.fixture
def scene(tmp_path):
    scene = array_scene(3, 0, microphones=3)
    soundfile.write(tmp_path / "array.wav", 0.05 * scene.channels, RATE, "PCM_16")
    return scene


def test_writes_one_clean_channel_like_the_source(tapwise, scene):
    summary = tapwise("beamform array.wav --noise 0:1.5 -o clean.wav --json")
    clean, rate = soundfile.read("clean.wav")
    assert (rate, soundfile.info("clean.wav").subtype) == (RATE, "PCM_16")
    assert np.var(clean / 0.05 - scene.target[:, 0]) < 0.03
    assert summary["reduction_db"] > 15
    assert summary["channels"] == 3


def test_the_saved_model_is_the_tracker_of_the_task(tapwise, scene):
    tapwise("beamform array.wav --noise 0:1.5 --save-model beam.npz")
    wanted = tw.beamform(soundfile.read("array.wav")[0], RATE, noise=scene.time < 1.5).model
    np.testing.assert_allclose(tw.load("beam.npz").values, wanted.values, rtol=1e-3)


def test_options_reach_the_task_and_the_report_repeats_it(tapwise, scene):
    tapwise(
        "beamform array.wav --noise :0.5,0.6:1 --noise 1.1:1.5 --target 1.5: --column 1,3 "
        "--reference-channel 3 --frame 512 --memory 2 -o clean.npy --report report.html"
    )
    x, t = soundfile.read("array.wav")[0][:, ::2], scene.time
    noise = (t < 0.5) | ((t >= 0.6) & (t < 1)) | ((t >= 1.1) & (t < 1.5))
    wanted = tw.beamform(
        x, RATE, noise=noise, target=t >= 1.5, frame=512, hop=128, reference_channel=1, memory=2
    )
    np.testing.assert_allclose(np.load("clean.npy").ravel(), wanted.clean, atol=1e-6)
    with open("report.html", encoding="utf-8") as page:  # noqa: PTH123
        code = re.search(r"import tapwise as tw.*?print\(result\)", page.read(), re.DOTALL)
    exec(html.unescape(code.group()), names := {})
    np.testing.assert_allclose(names["result"].clean, wanted.clean, atol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("array.wav --noise 1.5", "START:END"),
        ("array.wav --noise 2:1", "before it ends"),
        ("array.wav --noise 5:6", "within the 3 s"),
        ("array.wav --noise 0:", "the target"),
        ("array.wav --noise 0:1 --column 2", "at least 2 channels"),
        ("array.wav --noise 0:1 --column 1,2 --reference-channel 3", "in use"),
        ("array.npy --noise 0:1", "--rate"),
    ],
)
def test_a_mistake_gets_one_message_and_no_file(tapwise, scene, tmp_path, options, message):
    np.save("array.npy", scene.channels)
    said = tapwise(f"beamform {options} -o clean.wav", status=2).stderr
    assert message in " ".join(said.split())
    assert not (tmp_path / "clean.wav").exists()
