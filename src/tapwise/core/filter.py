"""The Filter contract: blocks, single samples, histories and saving, around a method's loop."""

import copy
import inspect
import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from tapwise.core import delay_line, signals
from tapwise.core.errors import DivergenceError
from tapwise.core.history import recorded_names, stack_padded
from tapwise.core.saving import Saveable, conform
from tapwise.core.settings import whole
from tapwise.core.signals import Array
from tapwise.core.threads import run_each

State = TypeVar("State")

MAX_TAPS = 2**22
MAX_REGRESSOR = 2**24
NO_TRACE = np.empty((0, 0))
_FITS_32_BITS = 1e38
_DTYPES = {name: np.dtype(name) for name in ("float32", "float64", "complex64", "complex128")}


@dataclass(slots=True, eq=False)
class Run:
    """What a filter made of a block."""

    output: Array
    """The estimate of ``d``, each sample computed before it was learned."""
    error: Array
    """``d - output``; NaN where ``d`` has a gap."""
    history: dict[str, Array]
    """Each recorded quantity by name, time first."""


class Filter(Saveable, Generic[State]):
    """An adaptive filter: it estimates ``d[n]`` from the last `taps` samples of ``x``.

    Time runs down axis 0. ``x`` is ``(n,)`` or ``(n, channels)`` and ``d`` is ``(n,)`` or
    ``(n, outputs)``; the first block fixes both counts until `reset`. Signals are real or
    complex, of 32 or 64 bits. State carries over, so where a stream is cut changes nothing.
    NaN in ``d`` is a gap: there is an output, a NaN error, and no learning.

    A method keeps each constructor argument in an attribute of the same name, holds what it
    learns for one output in a dataclass, and supplies `_new_state` and `_learn`.
    """

    latency: int = 0
    """How many samples late ``output`` and ``error`` come."""

    self_tuning: ClassVar[bool] = False
    """Whether the defaults suit any units and never diverge."""

    exempt: ClassVar[Mapping[str, str]] = {}
    """The parts of the contract that this class cannot keep, each with the reason."""

    # Recordable numbers that the loop writes to the columns of `trace`, with their types.
    _traced: ClassVar[Mapping[str, type]] = {}
    # Recordable attributes, which are read between pieces of the block.
    _sampled: ClassVar[tuple[str, ...]] = ()
    # Whether the state must see every input, as when it holds buffers besides the delay line.
    _buffers_input: ClassVar[bool] = False

    _line: Array
    _pushed: bool
    _as_number: Callable[[Any], Any]

    def __init__(self, taps: int, *, span: int | None = None) -> None:
        """`span` is how many samples a regressor may reach back, if more than `taps`."""
        self._taps = whole("taps", taps, most=MAX_TAPS)
        self._span = span or self._taps
        self.reset()

    # What a method supplies.

    @abstractmethod
    def _new_state(self, channels: int, dtype: np.dtype[Any]) -> State:
        """The state of one output before any learning: a dataclass of arrays and numbers."""

    @abstractmethod
    def _learn(self, state: State, line: Array, d: Array, output: Array, trace: Array) -> None:
        """For each sample write the output, then learn from ``d`` unless it is NaN.

        `line` is laid out as `delay_line` says. `trace` is empty unless it is being recorded.
        """

    def _predict(self, state: State, line: Array, output: Array) -> None:
        """Write the outputs and leave `state` alone. Methods override this to be faster."""
        self._learn(copy.deepcopy(state), line, np.full_like(output, np.nan), output, NO_TRACE)

    def _push_number(self, x: Any) -> Any:
        """`push`, for a finite number on one channel. Methods override this to be faster."""
        delay_line.shift(self._line, self._span, x)
        output = np.empty(1, self._dtype)
        self._predict(self._states[0], self._line, output)
        return output[0]

    def _learn_number(self, d: Any) -> Any:
        """`learn`, for a finite number and one output. Methods override this to be faster."""
        target, output = np.array([d], self._dtype), np.empty(1, self._dtype)
        self._learn(self._states[0], self._line, target, output, NO_TRACE)
        return target[0] - output[0]

    def _check_state(self, state: State) -> None:
        """Raise ``ValueError`` if a loaded state would lead the loop out of bounds."""

    # The contract.

    @property
    def taps(self) -> int:
        """How many samples of each channel form the regressor."""
        return self._taps

    @property
    def recordable(self) -> tuple[str, ...]:
        """The names that `adapt` can record."""
        return (*self._sampled, *self._traced)

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments that make a fresh filter like this one."""
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def adapt(
        self, x: ArrayLike, d: ArrayLike, record: str | Iterable[str] = (), every: int = 1
    ) -> Run:
        """Learn from a block.

        Parameters
        ----------
        x, d
            The reference, and the signal to estimate from it.
        record
            Names from `recordable` to keep in ``Run.history``.
        every
            Record after each `every`-th sample of the stream.

        Raises
        ------
        ValueError
            For NaN in `x`, infinity anywhere, or shapes that do not fit. Nothing has changed.
        DivergenceError
            If a setting made the filter blow up. The filter has been reset.
        """
        if record:
            names = recorded_names(record, self.recordable, type(self).__name__)
            return self._adapt_recording(x, d, names, whole("every", every))
        if self._is_ready(x, self._channel_shape) and self._is_ready(d, self._output_shape):
            return self._adapt(x, d, NO_TRACE)  # type: ignore[arg-type]
        x, d, given = self._accept(x, d)
        return self._narrowed(self._adapt(x, d, NO_TRACE), given)

    def apply(self, x: ArrayLike, advance: bool = True) -> Array:
        """Filter a block without learning. ``advance=False`` leaves the delay line alone too."""
        x = signals.as_signal(x, "x")
        signals.check_finite(x, "x")
        if not advance and (self._dtype is None or self._wider(x) != self._dtype):
            return copy.deepcopy(self).apply(x)
        self._prepare(x, None)
        block = signals.for_loops(x, self._line.dtype)
        if advance:
            output = self._pass_over(block)
        elif self._buffers_input:
            output = copy.deepcopy(self)._pass_over(block)
        else:
            output = self._outputs(self._extended(block, block[:0]), len(x))
        return _narrowed(output, x.dtype)

    def push(self, x: Any) -> Any:
        """Take one sample (a number, or one for each channel) and return the output."""
        if type(x) in self._number_types and abs(x) < _FITS_32_BITS and not self._pushed:
            self._pushed = True
            return self._as_number(self._push_number(x))
        sample = self._one_sample(x, "x")
        signals.check_finite(sample[0], "x")
        self._prepare(sample, None)
        self._settle_pushed()
        block = signals.for_loops(sample, self._line.dtype)
        self._line = self._extended(block, block[:0])
        self._pushed = True
        return _narrowed(self._outputs(self._line, 1), sample.dtype)[0]

    def learn(self, d: Any) -> Any:
        """Learn the target of the sample just pushed, and return the error."""
        if not self._pushed:
            raise RuntimeError("learn(d) needs a new sample: call push(x) first")
        if type(d) in self._number_types and abs(d) < _FITS_32_BITS:
            self._pushed = False
            self._samples += 1
            try:
                return self._as_number(self._learn_number(d))
            except DivergenceError:
                self.reset()
                raise
        sample = self._one_sample(d, "d")
        signals.check_finite(sample[0], "d", gaps=True)
        self._prepare(None, sample)
        self._pushed = False
        run = self._run(signals.for_loops(sample, self._line.dtype), NO_TRACE)
        return _narrowed(run.error, sample.dtype)[0]

    def reset(self) -> None:
        """Forget everything but the settings."""
        self._dtype: np.dtype[Any] | None = None
        self._channel_shape: tuple[int, ...] | None = None
        self._output_shape: tuple[int, ...] | None = None
        self._channels = 0
        self._states: list[State] = []
        self._line = np.empty(0)
        self._late_targets: Array = np.empty(0)
        self._pushed = False
        self._samples = 0
        # The types of number that `push` and `learn` can take with no conversion.
        self._number_types: tuple[type, ...] = ()

    def __repr__(self) -> str:
        shown = (
            f"{name}={'[...]' if isinstance(value, np.ndarray) else repr(value)}"
            for name, value in self.settings.items()
            if value is not None
        )
        return f"{type(self).__name__}({', '.join(shown)})"

    # Taking signals in.

    def _is_ready(self, signal: Any, shape: tuple[int, ...] | None) -> bool:
        """Whether a signal can go to the loops as it is, which short blocks depend on."""
        return (
            type(signal) is np.ndarray
            and signal.dtype is self._dtype
            and (
                signal.ndim == 1 if shape == () else signal.ndim == 2 and signal.shape[1:] == shape
            )
            and signal.flags.carray
        )

    def _accept(self, x: ArrayLike, d: ArrayLike) -> tuple[Array, Array, np.dtype[Any]]:
        """Check a block and fit the state to it. Also return the type that it came in."""
        x, d = signals.as_signal(x, "x"), signals.as_signal(d, "d")
        signals.check_same_length(x, "x", d, "d")
        signals.check_finite(x, "x")
        signals.check_finite(d, "d", gaps=True)
        self._prepare(x, d)
        dtype = self._line.dtype
        return signals.for_loops(x, dtype), signals.for_loops(d, dtype), np.result_type(x, d)

    def _one_sample(self, value: ArrayLike, name: str) -> Array:
        sample = signals.as_numbers(value, name)
        if sample.ndim > 1:
            raise ValueError(f"{name} must be one sample, not shape {sample.shape}; use adapt()")
        if type(value) in (int, float, complex) and self._dtype is not None:
            # A Python number has no precision of its own, so it takes the filter's.
            sample = sample.astype(np.result_type(self._dtype, value))
        return signals.as_signal(sample[np.newaxis], name)

    def _wider(self, *blocks: Array | None) -> np.dtype[Any]:
        given = [block.dtype for block in blocks if block is not None]
        return np.result_type(*given, np.float32 if self._dtype is None else self._dtype)

    def _prepare(self, x: Array | None, d: Array | None) -> None:
        """Make the state fit these signals, or raise before changing it."""
        if self._dtype is None:
            assert x is not None
            self._start(x.shape[1:], None if d is None else d.shape[1:], self._wider(x, d))
        if x is not None:
            signals.check_channels(x, "x", self._channels)
        if d is not None and self._output_shape is not None:
            signals.check_channels(d, "d", len(self._states))
        if (dtype := self._wider(x, d)) != self._dtype:
            self._widen(dtype)
        if d is not None and self._output_shape is None:
            self._branch(d.shape[1:])

    def _start(
        self,
        channel_shape: tuple[int, ...],
        output_shape: tuple[int, ...] | None,
        dtype: np.dtype[Any],
    ) -> None:
        channels = math.prod(channel_shape)
        if self._span * channels > MAX_REGRESSOR:
            raise ValueError(
                f"{self._span:,} taps of {channels:,} channels pass the limit of "
                f"{MAX_REGRESSOR:,} weights; use fewer, or transpose x if time runs across it"
            )
        self._states = [self._new_state(channels, dtype)]
        self._dtype, self._channels, self._channel_shape = (
            _DTYPES[dtype.name],
            channels,
            channel_shape,
        )
        self._line = np.zeros(self._kept, dtype)
        self._late_targets = np.zeros((self.latency, 1), dtype)
        if output_shape is not None:
            self._branch(output_shape)

    def _branch(self, output_shape: tuple[int, ...]) -> None:
        """Give each output its own state, once the first targets show how many there are."""
        outputs = math.prod(output_shape)
        self._states += [copy.deepcopy(self._states[0]) for _ in range(outputs - 1)]
        self._late_targets = np.repeat(self._late_targets, outputs, axis=1)
        self._output_shape = output_shape
        self._allow_numbers()

    def _widen(self, dtype: np.dtype[Any]) -> None:
        template = self._new_state(self._channels, dtype)
        self._states = [conform(state, template) for state in self._states]
        self._line = self._line.astype(dtype)
        self._late_targets = self._late_targets.astype(dtype)
        self._dtype = _DTYPES[dtype.name]
        self._allow_numbers()

    def _allow_numbers(self) -> None:
        if self._channel_shape == self._output_shape == () and not self.latency:
            dtype = self._line.dtype
            plain = complex if dtype.kind == "c" else float
            self._number_types = (plain, dtype.type)
            self._as_number = plain if dtype == plain else dtype.type

    @property
    def _kept(self) -> int:
        """The least size of the delay line: the last regressor and one older sample."""
        return (self._span + 1) * self._channels

    def _extended(self, x: Array, d: Array) -> Array:
        line = np.empty(x.size + (self._span + 1) * self._channels, self._dtype)
        flat_x, flat_d = x if x.ndim == 1 else x.ravel(), d if d.ndim == 1 else d.ravel()
        if not delay_line.extend(self._line, flat_x, self._channels, flat_d, line):
            signals.check_finite(x, "x")
            signals.check_finite(d, "d", gaps=True)
        return line

    # Running the method.

    def _adapt(self, x: Array, d: Array, trace: Array) -> Run:
        if len(x) != len(d):
            signals.check_same_length(x, "x", d, "d")
        line = self._extended(x, d)
        if self._pushed:
            self._settle_pushed()
        self._line = line
        run = self._run(d, trace)
        if x.size > 4096:  # let go of the block
            self._line = line[: self._kept].copy()
        return run

    def _run(self, d: Array, trace: Array) -> Run:
        """Learn the newest ``len(d)`` samples of the line. `trace` has a page for each output."""
        try:
            if d.ndim == 1:
                output = np.empty(len(d), self._dtype)
                page = trace if trace is NO_TRACE else trace[0]
                self._learn(self._states[0], self._line, d, output, page)
            else:
                output = self._learn_outputs(d, trace)
        except DivergenceError:
            self.reset()
            raise
        self._samples += len(d)
        if self.latency:
            queue = np.concatenate([self._late_targets, d.reshape(len(d), len(self._states))])
            self._late_targets = queue[len(d) :].copy()
            d = queue[: len(d)].reshape(d.shape)
        return Run(output, d - output, {})

    def _learn_outputs(self, d: Array, trace: Array) -> Array:
        targets = np.ascontiguousarray(d.T)
        outputs = np.empty_like(targets)

        def learn_one(index: int) -> None:
            page = trace if trace is NO_TRACE else trace[index]
            self._learn(self._states[index], self._line, targets[index], outputs[index], page)

        run_each(learn_one, len(targets), work=d.size * (self._kept + 100))
        return outputs.T

    def _outputs(self, line: Array, count: int) -> Array:
        outputs = np.empty((len(self._states), count), self._dtype)
        run_each(
            lambda index: self._predict(self._states[index], line, outputs[index]),
            len(outputs),
            work=outputs.size * self._kept,
        )
        return outputs.T if self._output_shape else outputs[0]

    def _gaps(self, count: int) -> Array:
        return np.full((count, *(self._output_shape or ())), np.nan, self._dtype)

    def _pass_over(self, x: Array) -> Array:
        """Advance over a block that has no targets, and return its outputs."""
        if self._buffers_input:
            return self._adapt(x, self._gaps(len(x)), NO_TRACE).output
        self._settle_pushed()
        line = self._extended(x, x[:0])
        self._line = line[: self._kept].copy()
        self._samples += len(x)
        return self._outputs(line, len(x))

    def _settle_pushed(self) -> None:
        """Count a sample that was pushed and never learned as a gap."""
        if self._pushed and self._buffers_input:
            self._run(self._gaps(1), NO_TRACE)
        elif self._pushed:
            self._samples += 1
        self._pushed = False

    def _narrowed(self, run: Run, given: np.dtype[Any]) -> Run:
        return Run(_narrowed(run.output, given), _narrowed(run.error, given), run.history)

    def _adapt_recording(self, x: ArrayLike, d: ArrayLike, names: list[str], every: int) -> Run:
        x, d, given = self._accept(x, d)
        self._settle_pushed()
        marks = range(every - 1 - self._samples % every, len(d), every)
        samples: dict[str, list[Array]] = {name: [] for name in names if name not in self._traced}
        traced = any(name in self._traced for name in names)
        trace = np.empty((len(self._states), len(d) * traced, len(self._traced)))
        output, error = np.empty_like(d), np.empty_like(d)

        stops = [mark + 1 for mark in marks] if samples else []
        for piece, (start, stop) in enumerate(zip([0, *stops], [*stops, len(d)], strict=True)):
            pages = trace[:, start:stop] if traced else NO_TRACE
            run = self._adapt(x[start:stop], d[start:stop], pages)
            output[start:stop], error[start:stop] = run.output, run.error
            if piece < len(stops):
                for name, rows in samples.items():
                    rows.append(np.asarray(getattr(self, name)))

        history = {
            name: stack_padded(rows, np.asarray(getattr(self, name)))
            for name, rows in samples.items()
        }
        for column, (name, kind) in enumerate(self._traced.items()):
            if name in names:
                values: Array = trace[:, marks.start :: every, column].T.astype(kind)
                history[name] = values if d.ndim == 2 else values[:, 0]
        return self._narrowed(Run(output, error, history), given)

    def _per_output(self, values: list[Any]) -> Any:
        """Join one value of each state on a last axis, if the targets had that axis."""
        if not self._output_shape:
            return values[0]
        rows = [np.asarray(value) for value in values]
        return np.moveaxis(stack_padded(rows, rows[0]), 0, -1)

    # Saving.

    def _export(self) -> dict[str, Any]:
        if self._dtype is None:
            return {"settings": self.settings, "stream": None}
        stream = {
            "dtype": self._dtype.name,
            "channel_shape": self._channel_shape,
            "output_shape": self._output_shape,
            "states": self._states,
            "line": self._line[: self._kept],
            "late_targets": self._late_targets,
            "pushed": self._pushed,
            "samples": self._samples,
        }
        return {"settings": self.settings, "stream": stream}

    @classmethod
    def _restore(cls, content: dict[str, Any]) -> Self:
        model = cls(**content["settings"])
        if (stream := content["stream"]) is None:
            return model
        channel_shape, output_shape = stream["channel_shape"], stream["output_shape"]
        if math.prod(output_shape or ()) != len(stream["states"]):
            raise ValueError("its outputs and states differ in number")
        model._start(
            _axis(channel_shape),
            None if output_shape is None else _axis(output_shape),
            _DTYPES[stream["dtype"]],
        )
        for name in ("states", "line", "late_targets", "pushed", "samples"):
            setattr(model, f"_{name}", conform(stream[name], getattr(model, f"_{name}")))
        for state in model._states:
            model._check_state(state)
        return model

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        self.__dict__.update(attributes)
        if self._dtype is not None:  # an unpickled dtype is a copy, which `_is_ready` would miss
            self._dtype = _DTYPES[self._dtype.name]


def _narrowed(values: Array, given: np.dtype[Any]) -> Array:
    """Return `values` in the precision of the type `given`."""
    return values.astype(np.result_type(given, 1j if values.dtype.kind == "c" else 1), copy=False)


def _axis(stored: list[int]) -> tuple[int, ...]:
    if len(stored) > 1:
        raise ValueError(f"a signal cannot have the axes {stored}")
    return tuple(whole("an axis", size, most=signals.MAX_CHANNELS) for size in stored)
