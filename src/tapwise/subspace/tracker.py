"""`EigenTracker`: generalized eigenvectors of two streams."""

import inspect
import math
from dataclasses import dataclass
from typing import Any, Literal, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from tapwise.core.saving import Saveable, conform
from tapwise.core.settings import Setting, fraction, optional, whole
from tapwise.core.signals import Array
from tapwise.core.threads import run_each
from tapwise.subspace import streams
from tapwise.subspace.exact import exact_loop
from tapwise.subspace.iteration import neural_loop, power_loop
from tapwise.subspace.pencil import (
    IN_BOTTOM,
    IN_TOP,
    Pencil,
    Setup,
    Solutions,
    new_pencil,
    new_solutions,
    normalize,
    starting_vectors,
)
from tapwise.subspace.streams import Sums

Arrays = TypeVar("Arrays", Pencil, Solutions, Sums)

MAX_CHANNELS = 2048
MAX_ENTRIES = 2**27
"""The most entries in the covariances of one stream, over the whole batch."""
MIN_LOADING = 1e-12
# The default loading. Where rank is lost, rounding to 32 bits leaves more to outweigh.
_LOADING_32_BITS, _LOADING_64_BITS = 1e-10, 1e-11

# Each method's loop, and the end of the spectrum that it finds. Swapped streams give the other.
_METHODS = {
    "power": (power_loop, "principal"),
    "exact": (exact_loop, "principal"),
    "neural": (neural_loop, "minor"),
}
# Blocks are worked through in pieces of this many numbers, which stay in the cache.
_PIECE = 2**15
_DTYPES = {name: np.dtype(name) for name in ("float32", "float64", "complex64", "complex128")}


@dataclass(slots=True, eq=False)
class EigenTrack:
    """The solutions of an `EigenTracker` over a block, time first."""

    vectors: Array
    """``(times, *batch, channels, components)``"""
    values: Array
    """``(times, *batch, components)``"""
    patterns: Array
    """``(times, *batch, channels, components)``"""


def _as_loading(name: str, value: object) -> float:
    if (loading := fraction(name, value)) < MIN_LOADING:
        raise ValueError(
            f"{name} must be at least {MIN_LOADING:g} to outweigh rounding, not {value}"
        )
    return loading


class EigenTracker(Saveable):
    """Track the extreme solutions of ``R_signal v = λ R_noise v`` as samples arrive.

    The principal vector is the spatial filter with the highest ratio λ of signal power to noise
    power. Each stream's covariance is a running mean of ``x x^H``, for samples of weight m::

        S ← (1 − (1 − forgetting) m) S + m          R ← R + (m / S) (x x^H − R)

    A sample that has weight 0, or is zero in every channel, is skipped, and nothing is forgotten
    for it. Vectors keep their sign and phase from one sample to the next. Units do not matter,
    and neither do dead, duplicate or average-referenced channels.

    Parameters
    ----------
    components
        How many vectors to track.
    which
        ``"principal"`` for the largest eigenvalues, ``"minor"`` for the smallest.
    method
        ``"power"`` takes one step of subspace iteration a sample, at a cost of
        O(channels² · components). ``"exact"`` calls ``eigh`` once a block, and is faster for long
        blocks. ``"neural"`` is the rule of `neural_eigenvectors`, with its step size and inflation
        set from the data; it slows as the eigenvalues spread.
    forgetting
        The memory is ``1 / (1 − forgetting)`` samples of full weight; 1 never forgets.
    center
        Whether to remove each stream's running mean.
    loading
        What is added to the diagonal of the covariance that gets inverted, relative to its mean
        channel power: by default 1e-11, or 1e-10 for 32-bit samples. Channels with less power
        than that go unseen, so bring them to like units first.

    Examples
    --------
    >>> import numpy as np
    >>> noise, signal = np.random.default_rng(0).standard_normal((2, 5000, 4))
    >>> signal[:, 2] *= 3
    >>> tracker = EigenTracker(1, forgetting=1).update(signal, noise)
    >>> int(np.abs(tracker.vectors).argmax()), round(tracker.values[0])
    (2, 9)
    """

    forgetting = Setting(fraction)
    loading = Setting(optional(_as_loading))

    def __init__(
        self,
        components: int = 1,
        which: Literal["principal", "minor"] = "principal",
        method: Literal["power", "exact", "neural"] = "power",
        forgetting: float = 0.999,
        *,
        center: bool = False,
        loading: float | None = None,
    ) -> None:
        if which not in ("principal", "minor"):
            raise ValueError(f"which must be 'principal' or 'minor', not {which!r}")
        if method not in _METHODS:
            raise ValueError(f"method must be 'power', 'exact' or 'neural', not {method!r}")
        self._components = whole("components", components, most=MAX_CHANNELS)
        self._which, self._method = which, method
        self.forgetting, self.center, self.loading = forgetting, bool(center), loading
        self.reset()

    def update(
        self,
        signal: ArrayLike | None,
        noise: ArrayLike | None,
        signal_weight: ArrayLike | None = None,
        noise_weight: ArrayLike | None = None,
    ) -> Self:
        """Learn from a block of each stream, and return the tracker.

        Parameters
        ----------
        signal, noise
            Real or complex, of shape ``(n, *batch, channels)``. Each place in the batch is a
            problem of its own. Either may be None, to feed the other alone.
        signal_weight, noise_weight
            From 0 to 1: a number, ``(n,)`` or ``(n, *batch)``.

        Raises
        ------
        ValueError
            For NaN, infinity, or shapes that do not fit. Nothing has changed.
        """
        self._learn(signal, noise, signal_weight, noise_weight, None)
        return self

    def track(
        self,
        signal: ArrayLike | None,
        noise: ArrayLike | None,
        signal_weight: ArrayLike | None = None,
        noise_weight: ArrayLike | None = None,
        *,
        every: int = 1,
    ) -> EigenTrack:
        """Like `update`, but return the solution after each `every` samples and after the last."""
        solutions = self._learn(signal, noise, signal_weight, noise_weight, whole("every", every))
        return EigenTrack(
            self._shown(solutions.vectors),
            self._shown(solutions.values),
            self._shown(solutions.patterns),
        )

    @property
    def vectors(self) -> Array:
        """The filters, ``(*batch, channels, components)``, most extreme first.

        Each has ``v^H R_noise v = 1``. They are zero where the tracker is not `ready`.
        """
        return self._latest("vectors")

    @property
    def values(self) -> Array:
        """The eigenvalues, ``(*batch, components)``: each filter's ratio of signal to noise."""
        return self._latest("values")

    @property
    def patterns(self) -> Array:
        """``R_noise v``, shaped like `vectors`: how each filter's output shows on the channels."""
        return self._latest("patterns")

    @property
    def ready(self) -> Any:
        """Whether both streams have given data; an array if there is a batch."""
        if not self._shape:
            return False
        counts = self._pencil.counts.reshape(*self._shape[:-1], -1)
        return (counts[..., IN_TOP] > 0) & (counts[..., IN_BOTTOM] > 0)

    def transform(self, block: ArrayLike) -> Array:
        """Return ``v^H x`` for each sample x, ``(n, *batch, components)``. No mean is removed."""
        filters = self.vectors.conj()
        samples = streams.as_block(block, "block")
        self._check_shape(samples, "block", self._shape)
        outputs = np.moveaxis(np.moveaxis(samples, 0, -2) @ filters, -2, 0)
        kind = np.complex64 if outputs.dtype.kind == "c" else np.float32
        return outputs.astype(np.result_type(samples, kind), copy=False)

    def reset(self) -> None:
        """Forget everything but the settings."""
        self._shape: tuple[int, ...] = ()
        self._dtype: np.dtype[Any] = _DTYPES["float32"]

    @property
    def components(self) -> int:
        """How many vectors are tracked."""
        return self._components

    @property
    def which(self) -> str:
        """Which end of the spectrum is tracked."""
        return self._which

    @property
    def method(self) -> str:
        """How it is tracked."""
        return self._method

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments that make a fresh tracker like this one."""
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def __repr__(self) -> str:
        shown = ", ".join(f"{name}={value!r}" for name, value in self.settings.items())
        return f"{type(self).__name__}({shown})"

    # Taking blocks in.

    def _learn(
        self,
        signal: ArrayLike | None,
        noise: ArrayLike | None,
        signal_weight: ArrayLike | None,
        noise_weight: ArrayLike | None,
        every: int | None,
    ) -> Solutions:
        y, x = self._paired(signal, noise)
        count, shape = len(y), y.shape[1:]
        y_weights = streams.as_weights(
            0 if signal is None else signal_weight, "signal_weight", y.shape[:-1]
        )
        x_weights = streams.as_weights(
            0 if noise is None else noise_weight, "noise_weight", x.shape[:-1]
        )
        self._prepare(shape, np.result_type(y, x, self._dtype))

        every = every or max(count, 1)
        out = new_solutions(self._pencil, -(-count // every))
        if count:
            rows = np.full(count, -1)
            rows[every - 1 :: every] = np.arange(count // every)
            rows[-1] = (count - 1) // every
            flat = (count, -1, shape[-1])
            self._advance(y.reshape(flat), x.reshape(flat), y_weights, x_weights, rows, out)
            self._solution = Solutions(*(array[:, -1:].copy() for array in out))
        return out

    def _paired(self, signal: ArrayLike | None, noise: ArrayLike | None) -> tuple[Array, Array]:
        """Check both blocks. One that is missing is stood in for by the other."""
        given = {
            name: streams.as_block(block, name)
            for name, block in (("signal", signal), ("noise", noise))
            if block is not None
        }
        if not given:
            raise ValueError("signal and noise are both None; pass a block of at least one")
        first, *others = given.values()
        last = others[0] if others else first
        for name, block in given.items():
            self._check_shape(block, name, self._shape or first.shape[1:])
        if len(first) != len(last):
            raise ValueError(
                f"signal has {len(first)} samples but noise has {len(last)}; cut them to the same "
                "length, or call update(signal, None) and update(None, noise)"
            )
        return first, last

    @staticmethod
    def _check_shape(block: Array, name: str, expected: tuple[int, ...]) -> None:
        if block.shape[1:] == expected:
            return
        if block.shape[:-1] == expected[::-1]:
            remedy = f"time runs down axis 0, so transpose it ({name}.T)"
        else:
            remedy = "all blocks of both streams must agree on the channels until reset()"
        raise ValueError(
            f"{name} has {block.shape[-1]} channels (shape {block.shape}) where shape "
            f"(n, {', '.join(map(str, expected))}) is expected; {remedy}"
        )

    def _prepare(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        """Make the state fit blocks of this kind, or raise before changing it."""
        if self._shape and dtype.kind == self._dtype.kind:
            self._dtype = dtype
            return
        learned = self._state() if self._shape else None
        self._start(shape, dtype)
        if learned is not None:  # real so far, and complex from now on
            self._adopt(learned)

    def _start(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        problems, channels = math.prod(shape[:-1]), shape[-1]
        if channels > MAX_CHANNELS or problems * channels**2 > MAX_ENTRIES:
            raise ValueError(
                f"samples of shape {shape} pass the limit of {MAX_CHANNELS:,} channels or of "
                f"{MAX_ENTRIES:,} covariance entries; time runs down axis 0 and channels come "
                "last, so you may need to transpose the blocks"
            )
        if channels < self.components:
            raise ValueError(
                f"{channels} channels (the last axis) cannot give {self.components} components; "
                "ask for fewer"
            )
        # The loading is too small for 32 bits to hold, so the state always has 64.
        wide = np.result_type(dtype, np.float64)
        self._shape, self._dtype = shape, dtype
        self._starts = starting_vectors(self.components, channels)
        self._pencil = new_pencil(problems, self._starts, wide)
        self._solution = new_solutions(self._pencil, 1)
        self._signal, self._noise = (
            Sums(np.zeros(problems), np.zeros(problems), np.zeros((problems, channels), wide))
            for _ in range(2)
        )

    # Running the method.

    def _advance(
        self, y: Array, x: Array, y_weights: Array, x_weights: Array, rows: Array, out: Solutions
    ) -> None:
        """Work through blocks ``(n, problems, channels)``, with groups of problems on threads."""
        count, problems, channels = y.shape
        length = min(count, _PIECE // channels)
        size = max(_PIECE // (length * channels), 1)
        loop, natural_end = _METHODS[self.method]
        loading = _LOADING_32_BITS if self._dtype.char in "fF" else _LOADING_64_BITS
        setup = Setup(self._starts, self.loading or loading, self.which != natural_end)
        weighing = (self.forgetting, self.center)

        def advance_group(index: int) -> None:
            group = slice(index * size, (index + 1) * size)
            pencil, found = _among(self._pencil, group), _among(out, group)
            y_sums, x_sums = _among(self._signal, group), _among(self._noise, group)
            work = np.empty((2, channels), pencil.top.dtype)
            for start in range(0, count, length):
                span = slice(start, start + length)
                signal = streams.weigh(y[span, group], y_weights[span, group], y_sums, *weighing)
                noise = streams.weigh(x[span, group], x_weights[span, group], x_sums, *weighing)
                a, b = (noise, signal) if setup.noise_on_top else (signal, noise)
                loop(pencil, a, b, setup, rows[span], found, work)
                normalize(found, rows[span], signal.steps, noise.steps)

        work = y.size * (channels + 10) * (self.components + 2)
        run_each(advance_group, -(-problems // size), work=work)

    # Handing results out.

    def _latest(self, name: str) -> Array:
        if not self._shape:
            raise RuntimeError("the tracker has seen no data; call update(signal, noise) first")
        return self._shown(getattr(self._solution, name))[0].copy()

    def _shown(self, array: Array) -> Array:
        """An array of `Solutions`, with the axes and the precision that callers know."""
        by_time = array.swapaxes(0, 1).reshape(array.shape[1], *self._shape[:-1], *array.shape[2:])
        if array.ndim == 3:
            return by_time.astype(self._dtype.char.lower(), copy=False)
        return by_time.mT.astype(self._dtype, copy=False)

    # Saving.

    def _state(self) -> dict[str, dict[str, Array]]:
        names = ("signal", "noise", "pencil", "solution")
        return {name: getattr(self, f"_{name}")._asdict() for name in names}

    def _adopt(self, state: dict[str, dict[str, Array]]) -> None:
        """Copy a state into the one just started, which it must fit."""
        for name, arrays in self._state().items():
            for field, array in arrays.items():
                array[...] = conform(state[name][field], array)

    def _export(self) -> dict[str, Any]:
        if not self._shape:
            return {"settings": self.settings, "stream": None}
        stream = {"shape": self._shape, "dtype": self._dtype.name, "state": self._state()}
        return {"settings": self.settings, "stream": stream}

    @classmethod
    def _restore(cls, content: dict[str, Any]) -> Self:
        tracker = cls(**content["settings"])
        if (stream := content["stream"]) is not None:
            shape = tuple(whole("an axis", size) for size in stream["shape"])
            tracker._start(shape, _DTYPES[stream["dtype"]])
            tracker._adopt(stream["state"])
        return tracker


def _among(arrays: Arrays, group: slice) -> Arrays:
    """Views of the rows of a group of problems."""
    if group.start == 0 and group.stop >= len(arrays[0]):
        return arrays
    return type(arrays)(*(array[group] for array in arrays))
