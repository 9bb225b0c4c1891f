"""Finds every public filter, and makes filters and signals for the contract's tests."""

import importlib
import inspect
import pkgutil

import numpy as np
import pytest
from scipy.signal import lfilter

import tapwise.kernel
import tapwise.linear
from tapwise.core.filter import Filter
from tapwise.linear.base import LinearFilter
from tapwise.synthetic.noises import white

# What a class may name in `exempt`.
PARTS = {
    "complex",
    "channels",
    "outputs",
    "impulse response",
    "initial",
    "bounded memory",
    "units",
    "target",
}
REQUIRED_ARGUMENTS = {
    "taps": 4,
    "rate": 16_000,
    "filter": tapwise.RLS(4),
    "first": tapwise.NLMS(4),
    "second": tapwise.RLS(3),
    "secondary": [0.0, 0.8, 0.3],
}
# The defaults of these are too slow, or too coarse, for the faint signals used here.
KEEN_SETTINGS = {"LMF": {"step": 0.2}, "SignSignLMS": {"step": 0.002}}
PATH = np.array([0.6, -0.4, 0.25])
COMPLEX_PATH = np.array([0.6j, -0.3 + 0.3j, 0.25])

part = pytest.mark.part
linear = pytest.mark.only(where=lambda kind: issubclass(kind, LinearFilter))
self_tuning = pytest.mark.only(where=lambda kind: kind.self_tuning)
every_dtype = pytest.mark.parametrize(
    "dtype",
    [
        "float64",
        "float32",
        pytest.param("complex128", marks=part("complex")),
        pytest.param("complex64", marks=part("complex")),
    ],
)


def _discover():
    for package in (tapwise.linear, tapwise.kernel):
        for found in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            for name, kind in vars(importlib.import_module(found.name)).items():
                if (
                    inspect.isclass(kind)
                    and issubclass(kind, Filter)
                    and kind.__module__ == found.name
                    and not name.startswith("_")
                    and not inspect.isabstract(kind)
                ):
                    yield kind


FILTERS = sorted(_discover(), key=lambda kind: kind.__name__)


def make(kind, **settings):
    """A filter with its default settings."""
    required = {
        name: REQUIRED_ARGUMENTS[name]
        for name, parameter in inspect.signature(kind).parameters.items()
        if parameter.default is parameter.empty
    }
    return kind(**required | settings)


def make_keen(kind):
    """A filter that can learn `scene` closely."""
    return make(kind, **KEEN_SETTINGS.get(kind.__name__, {}))


def scene(count=900, dtype="float64", *, seed=0, noise=0.01):
    """White x of power 1/4, and d from a short asymmetric path."""
    is_complex = np.dtype(dtype).kind == "c"
    rng = np.random.default_rng(seed)
    x = white(count, rng, is_complex=is_complex) / 2
    d = lfilter(COMPLEX_PATH if is_complex else PATH, 1, x)
    return x.astype(dtype), (d + noise * white(count, rng, is_complex=is_complex)).astype(dtype)


def training_length(kind):
    return 16_000 if issubclass(kind, LinearFilter) else 1500


def late(signal, latency):
    return np.concatenate([np.zeros((latency, *signal.shape[1:])), signal])[: len(signal)]


def decibels(error, signal):
    return 10 * np.log10(np.mean(np.abs(error) ** 2) / np.mean(np.abs(signal) ** 2) + 1e-300)


def assert_same(actual, expected):
    """Equal to within the rounding that an adaptive loop gathers."""
    narrow = np.finfo(np.asarray(actual).dtype).bits == 32
    np.testing.assert_allclose(actual, expected, rtol=0, atol=2e-3 if narrow else 1e-7)
