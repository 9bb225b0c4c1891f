import tracemalloc

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal

from tapwise import read_signals
from tapwise.files.formats import read_recording
from tapwise.files.recording import BLOCK_ROWS
from tapwise.files.selection import pick

SOUND = np.random.default_rng(0).uniform(-0.5, 0.5, (2 * BLOCK_ROWS + 5, 2))


def saved(path, subtype=None, sound=SOUND):
    soundfile.write(path, sound, 8000, subtype)
    return path


@pytest.mark.parametrize(
    ("suffix", "subtype"),
    [(".wav", s) for s in ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW")]
    + [(".flac", "PCM_16"), (".flac", "PCM_24"), (".aif", "PCM_16")],
)
def test_depth_rate_and_other_channels_are_kept(tmp_path, rewrite, suffix, subtype):
    source, target = tmp_path / f"a{suffix}", tmp_path / f"b{suffix}"
    soundfile.write(source, SOUND, 8000, subtype, format="AIFF" if suffix == ".aif" else None)
    rewrite(source, target, "2", np.negative)
    info = soundfile.info(target)
    assert (info.subtype, info.samplerate) == (subtype, 8000)
    assert_array_equal(soundfile.read(target)[0], soundfile.read(source)[0] * [1, -1])


@pytest.mark.parametrize("suffix", [".wav", ".flac", ".ogg"])
def test_a_slice_is_that_part_of_the_whole(tmp_path, suffix):
    path = saved(tmp_path / f"a{suffix}")
    signal = pick(read_recording(path), "2")
    whole = soundfile.read(path, dtype="float32")[0][:, 1]
    assert (signal.shape, signal.dtype) == (whole.shape, whole.dtype)
    for rows in (slice(None), slice(40_001, 50_000), slice(-7, None), slice(9, 3)):
        assert_array_equal(signal[rows], whole[rows])


def test_ogg_is_written(tmp_path, rewrite):
    tone = 0.5 * np.sin(np.arange(20_000) / 5)
    rewrite(saved(tmp_path / "a.wav", sound=tone), tmp_path / "b.ogg", "1")
    assert_allclose(read_signals(tmp_path / "b.ogg")[0][500:-500], tone[500:-500] / 2, atol=0.03)


def loud_at_the_end(signal):
    return np.concatenate([signal[:-1], [1.5]])


def test_a_wav_that_would_clip_turns_to_floating_point(tmp_path, rewrite):
    source = saved(tmp_path / "a.wav")
    notes = rewrite(source, tmp_path / "b.wav", "1", loud_at_the_end)
    expected = soundfile.read(source)[0]
    expected[-1, 0] = 1.5
    assert_array_equal(soundfile.read(tmp_path / "b.wav")[0], expected)
    assert "floating point" in notes[0]
    assert {path.name for path in tmp_path.iterdir()} == {"a.wav", "b.wav"}


def test_a_flac_that_would_clip_is_refused(tmp_path, rewrite):
    with pytest.raises(ValueError, match=r"would clip.*\.wav"):
        rewrite(saved(tmp_path / "a.wav"), tmp_path / "b.flac", "1", loud_at_the_end)
    assert [path.name for path in tmp_path.iterdir()] == ["a.wav"]


@pytest.mark.parametrize("suffix", [".wav", ".flac", ".ogg", ".aiff"])
def test_a_truncated_file_is_refused(tmp_path, suffix):
    path = saved(tmp_path / f"a{suffix}")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(ValueError, match=r"truncated|damaged"):
        read_signals(path)


@pytest.mark.parametrize("size", [b"\xff\xff\xff\xff", b"\x00\xf0\xff\x7f"])
def test_a_wav_from_a_pipe_has_no_true_size_and_is_read(tmp_path, size):
    data = saved(tmp_path / "a.wav").read_bytes()
    (tmp_path / "a.wav").write_bytes(data[:4] + size + data[8:40] + size + data[44:])
    assert read_signals(tmp_path / "a.wav")[0].shape == SOUND.shape


def test_blocks_pass_through_in_little_memory(tmp_path):
    from tapwise.files.formats import write_signals
    from tapwise.files.outputs import Outputs

    source = saved(tmp_path / "a.wav", sound=np.tile(SOUND, (40, 1)))
    signal = pick(read_recording(source), "1")
    blocks = (signal[start : start + 50_000] for start in range(0, len(signal), 50_000))
    tracemalloc.start()
    with Outputs([tmp_path / "b.wav"], force=False) as outputs:
        write_signals(tmp_path / "b.wav", signal, blocks, outputs)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(signal) * 4 / 2
    assert (tmp_path / "b.wav").read_bytes() == source.read_bytes()
