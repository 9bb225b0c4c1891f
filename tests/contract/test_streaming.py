"""Where a stream is cut, saved or resumed changes nothing."""

import copy
import pickle

import numpy as np
import pytest

import tapwise as tw
from tests.contract.filters import assert_same, every_dtype, late, make, part, scene


@every_dtype
def test_cuts_change_nothing(kind, dtype):
    x, d = scene(900, dtype)
    d[200:230] = np.nan
    cuts = np.sort(np.r_[0, 1, 1, 2, np.random.default_rng(0).integers(0, 900, 25)])
    f = make(kind)
    runs = [f.adapt(*block) for block in zip(np.split(x, cuts), np.split(d, cuts), strict=True)]
    assert_same(np.concatenate([run.error for run in runs]), make(kind).adapt(x, d).error)


@pytest.mark.parametrize("dtype", ["float64", pytest.param("complex64", marks=part("complex"))])
def test_push_and_learn_match_adapt(kind, dtype):
    x, d = scene(700, dtype)
    d[[50, 51, 300]] = np.nan
    expected = make(kind).adapt(x, d)
    f, outputs, errors = make(kind), [], []
    for n in range(600):
        outputs.append(f.push(x[n]))
        errors.append(np.nan if n == 300 else f.learn(d[n]))  # a sample never learned is a gap
    assert np.asarray(outputs).dtype == dtype
    assert_same(outputs, expected.output[:600])
    assert_same(np.delete(errors, 300).astype(dtype), np.delete(expected.error[:600], 300))
    assert_same(f.adapt(x[600:], d[600:]).error, expected.error[600:])
    with pytest.raises(RuntimeError, match="push"):
        f.learn(0.0)


@part("channels")
def test_push_takes_several_channels(kind):
    (x, d), (other, _) = scene(400), scene(400, seed=1)
    rows, f, errors = np.c_[x, other], make(kind), []
    for n, target in enumerate(d.tolist()):
        f.push(rows[n] if n % 3 else rows[n].tolist())
        errors.append(f.learn(target))
    assert_same(errors, make(kind).adapt(rows, d).error)


def test_a_gap_is_apply(kind):
    x, d = scene(1500)
    gapped = d.copy()
    gapped[600:900] = np.nan
    whole, f = make(kind).adapt(x, gapped), make(kind)
    np.testing.assert_array_equal(np.isnan(whole.error), np.isnan(late(gapped, f.latency)))
    f.adapt(x[:600], d[:600])
    peek = f.apply(x[600:900], advance=False)
    assert_same(f.apply(x[600:900]), peek)
    assert_same(peek, whole.output[600:900])
    assert_same(f.adapt(x[900:], d[900:]).output, whole.output[900:])


@pytest.mark.parametrize("way", ["file", "pickle", "copy"])
@pytest.mark.parametrize("stop", [0, 501])
@pytest.mark.parametrize("dtype", ["float64", pytest.param("complex64", marks=part("complex"))])
def test_resumes(kind, way, stop, dtype, tmp_path):
    x, d = scene(900, dtype)
    f = make(kind)
    if stop:
        f.adapt(x[: stop - 1], d[: stop - 1])
        f.push(x[stop - 1])
    if way == "file":
        f.save(tmp_path / "model.npz")
        resumed = tw.load(tmp_path / "model.npz")
    else:
        resumed = pickle.loads(pickle.dumps(f)) if way == "pickle" else copy.deepcopy(f)
    assert type(resumed) is kind and repr(resumed) == repr(f)
    if stop:
        assert_same(resumed.learn(d[stop - 1]), f.learn(d[stop - 1]))
    assert_same(resumed.adapt(x[stop:], d[stop:]).output, f.adapt(x[stop:], d[stop:]).output)


@part("channels")
@part("outputs")
def test_resumes_with_every_axis(kind, tmp_path):
    x, d = np.c_[scene(600)[0], scene(600, seed=1)[0]], np.c_[scene(600)]
    f = make(kind)
    f.adapt(x, d)
    f.save(tmp_path / "model")
    assert_same(tw.load(tmp_path / "model").adapt(x, d).output, f.adapt(x, d).output)


def test_reset(kind):
    x, d = scene(600)
    f = make(kind)
    first = f.adapt(x, d).output
    f.push(1.0)
    f.reset()
    np.testing.assert_array_equal(f.adapt(x, d).output, first)


@part("bounded memory")
def test_memory_does_not_grow(kind):
    f, sizes = make(kind), []
    for seed in range(2):
        f.adapt(*scene(5000, seed=seed))
        sizes.append(len(pickle.dumps(f)))
    assert sizes[1] <= 1.5 * sizes[0]
