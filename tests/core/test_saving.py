import json
import pickle

import numpy as np
import pytest

import tapwise as tw
from tapwise.synthetic.noises import white


@pytest.fixture
def saved(tmp_path):
    f = tw.FTMCC(4, max_taps=20)
    f.adapt(white(50, 0), white(50, 1))
    f.save(tmp_path / "model.npz")
    return tmp_path / "model.npz"


def rewrite(path, change):
    with np.load(path) as archive:
        arrays = dict(archive)
    header = json.loads(str(arrays.pop("header")))
    change(header, arrays)
    np.savez(path, header=json.dumps(header), **arrays)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda header, _: header.update(version=2), "newer.*upgrade"),
        (lambda header, _: header.update(format="other"), "not a tapwise model"),
        (lambda header, _: header.update(model=3), "holds no model"),
        (lambda header, _: header["model"].update({"$model": "os.system"}), "does not have"),
        (lambda header, _: header["model"].update({"$model": "load"}), "does not have"),
        (lambda header, _: header["model"]["content"]["settings"].update(taps=-1), "damaged"),
        (lambda _, arrays: arrays.pop("array0"), "damaged"),
        (lambda _, arrays: arrays.update(array0=np.zeros(3)), "damaged.*shape"),
        (lambda _, arrays: arrays.update(array1=np.full(3, 1e6)), "damaged.*length"),
        (lambda _, arrays: arrays.update(array0=np.array([{}])), "damaged"),
    ],
)
def test_a_changed_file_gets_a_clear_error(saved, change, message):
    rewrite(saved, change)
    with pytest.raises(tw.ModelFileError, match=message):
        tw.load(saved)


@pytest.mark.parametrize("content", [b"", b"u,y\n1,2\n", pickle.dumps([1])])
def test_a_foreign_file_gets_a_clear_error(saved, content):
    saved.write_bytes(content)
    with pytest.raises(tw.ModelFileError, match="not a tapwise model"):
        tw.load(saved)


def test_damage_is_refused_or_harmless(saved):
    whole, weights, rng = saved.read_bytes(), tw.load(saved).weights, np.random.default_rng(0)
    for place in rng.integers(0, len(whole), 150):
        flipped = whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :]
        for content in (whole[:place], flipped):
            saved.write_bytes(content)
            try:
                np.testing.assert_array_equal(tw.load(saved).weights, weights)
            except tw.ModelFileError as error:
                assert saved.name in str(error)


def test_a_failed_save_leaves_the_old_file(saved, monkeypatch):
    def full_disk(file, **arrays):
        file.write(b"half")
        raise OSError("no space left")

    before = saved.read_bytes()
    monkeypatch.setattr(np, "savez", full_disk)
    with pytest.raises(OSError, match="no space"):
        tw.NLMS(3).save(saved)
    assert saved.read_bytes() == before and list(saved.parent.iterdir()) == [saved]
