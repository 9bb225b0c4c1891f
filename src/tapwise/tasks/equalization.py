"""Recovering the symbols that were sent through a dispersive channel."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from tapwise.core import signals
from tapwise.core.saving import Saveable, fields_of
from tapwise.core.settings import nonnegative, positive, whole
from tapwise.core.signals import Array
from tapwise.tasks.equalizer import search
from tapwise.tasks.equalizer.constellations import Constellation, constellation_of
from tapwise.tasks.equalizer.design import with_best_step
from tapwise.tasks.equalizer.loop import Equalizer, Link, decide
from tapwise.tasks.estimate import as_recording, decibels

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LEAST_KNOWN = 8
_LEAST_BLIND = 200
_MOST_SAMPLES_PER_SYMBOL = 1024
_CLEAR_OFFSET = 16  # a mean is taken out when its square passes this many times its variance


@dataclass(eq=False, repr=False)
class EqualizerModel(Saveable):
    """The equalizer that `equalize` designed, as it stood at the start of the recording.

    It takes the signal at unit power and, above 3 samples a symbol, thinned to the fewest that
    divide evenly. It gives the points of the constellation centred and at unit power.
    """

    points: Array
    samples_per_symbol: int
    equalizer: Equalizer

    @property
    def weights(self) -> Array:
        """The forward filter, newest sample first."""
        return self.equalizer.forward[::-1].copy()

    @property
    def feedback(self) -> Array:
        """The weights added for the last decision, the one before, and so on; often none."""
        return self.equalizer.feedback.copy()

    def apply(self, received: ArrayLike, training: ArrayLike | None = None) -> Array:
        """The soft symbols of another recording through the same channel, at the same delay.

        The carrier's phase is found anew. A few `training` symbols settle which of the
        constellation's symmetric turns it has.
        """
        x, constellation = _one_signal(received, "received"), constellation_of(self.points)
        known = None if training is None else _one_signal(training, "training")
        link = _link(x, known, constellation, self.samples_per_symbol)
        equalizer = search.with_best_phase(link, self.equalizer, range(len(link.known)))
        return _as_sent(search.run_whole(link, equalizer, 0)[0], constellation, x)

    def __repr__(self) -> str:
        return (
            f"EqualizerModel({len(self.weights)} forward taps, {len(self.feedback)} feedback taps)"
        )

    def _export(self) -> dict[str, Any]:
        bias = np.array(self.equalizer.bias)
        return fields_of(self) | {"equalizer": fields_of(self.equalizer) | {"bias": bias}}

    @classmethod
    def _restore(cls, content: dict[str, Any]) -> Self:
        stored = content["equalizer"]
        forward, feedback = (stored[name].astype(complex) for name in ("forward", "feedback"))
        if forward.ndim != 1 or feedback.ndim != 1 or not len(forward):
            raise ValueError("its weights are not a filter")
        equalizer = Equalizer(
            forward,
            whole("first", stored["first"], least=-(2**40), most=2**40),
            feedback,
            complex(stored["bias"]),
            float(stored["phase"]),
            float(stored["frequency"]),
            *(nonnegative(name, stored[name]) for name in ("phase_gain", "frequency_gain", "step")),
            positive("shrinkage", stored["shrinkage"]),
        )
        spacing = _checked_spacing(content["samples_per_symbol"])
        return cls(constellation_of(content["points"]).given, spacing, equalizer)


@dataclass(eq=False, repr=False)
class Equalization:
    """What `equalize` found."""

    symbols: Array
    """Soft values: element n is the n-th symbol sent. NaN where a gap took it, or where it would
    have arrived after the recording's end."""
    decisions: Array
    """The point of the constellation nearest to each of `symbols`."""
    evm_db: float
    """The power of the error, against training or else decisions, over that of the points."""
    locked: bool
    """Whether the symbols cluster at the points. If not, many decisions are wrong."""
    blind: bool
    """Whether there was no training. The numbering and turn of the symbols are then arbitrary."""
    delay: int
    """Symbol n arrives most strongly at sample ``n · samples_per_symbol + delay``."""
    carrier_offset: float
    """The mean, in cycles a symbol."""
    phase: Array
    """The carrier's phase at each symbol, in radians."""
    constellation: Array
    model: EqualizerModel

    def plot(self) -> "Figure":
        """Draw the constellation, the error over time and the carrier's offset."""
        from tapwise.plots.equalization import constellation_figure

        return constellation_figure(self.symbols, self.decisions, self.constellation, self.phase)

    def __repr__(self) -> str:
        facts = [f"{len(self.symbols):,} symbols", f"evm_db={self.evm_db:.1f}"]
        facts += ["blind" if self.blind else f"delay={self.delay}"]
        facts += [f"carrier_offset={self.carrier_offset:.2g}"]
        facts += [] if self.locked else ["not locked: many decisions are wrong"]
        return f"Equalization({', '.join(facts)})"


def equalize(
    received: ArrayLike,
    training: ArrayLike | None = None,
    *,
    constellation: str | ArrayLike,
    samples_per_symbol: int = 1,
) -> Equalization:
    """Undo a channel and a carrier offset, with nothing to tune.

    The delay, the length and whether decision feedback pays are found from the data. The
    equalizer starts from the training, or blindly if there is none, goes on from its own
    decisions, and follows a carrier or a channel that drifts.

    Parameters
    ----------
    received
        Baseband samples in any units. NaN is a gap.
    training
        The first symbols sent, NaN where unknown.
    constellation
        A name such as ``"bpsk"``, ``"qpsk"``, ``"8psk"``, ``"16qam"`` or ``"pam4"``, or the points.
        Named points have unit mean power, or the units of `training`.
    samples_per_symbol
        A whole number. Above 1 the equalizer is fractionally spaced, and needs no timing phase.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> sent = rng.choice([1 + 1j, 1 - 1j, -1 + 1j, -1 - 1j], 2000)
    >>> received = np.convolve(sent, [0, 0.3j, 1, -0.4]) * np.exp(0.02j * np.arange(2003))
    >>> result = equalize(received, sent[:100], constellation="QPSK")
    >>> result.delay, np.allclose(result.decisions[:2000], sent)
    (2, True)
    """
    x, spacing = _one_signal(received, "received"), _checked_spacing(samples_per_symbol)
    known = None if training is None else _one_signal(training, "training")
    points = constellation_of(constellation, known)
    link = _link(x, known, points, spacing)
    _check_enough(link, blind=known is None)

    with threadpool_limits(1, "blas"):  # threads only hinder matrices as small as these
        design, trained = search.best_design(link)
    if known is not None and not trained:
        raise ValueError(
            "training was not found in received; check that it holds the first symbols sent, and "
            f"that samples_per_symbol is {spacing}, or leave it out to equalize blindly"
        )
    start = design.symbols.start
    equalizer, _ = with_best_step(link, design.equalizer, range(start, len(link.known)))
    soft, phase = search.run_whole(link, equalizer, start)

    indices = decide(soft, points.points, points.grid)
    errors = soft - np.where(np.isnan(link.known), points.points[indices], link.known)
    active = search.active_samples(link)
    sent = slice(
        *(max(0, (end - design.delay) // link.spacing) for end in (active.start, active.stop))
    )
    errors = errors[sent][~np.isnan(errors[sent])]
    misfit = np.vdot(errors, errors).real / len(errors) if len(errors) else np.inf
    symbols = _as_sent(soft, points, x)
    decisions = points.given.astype(symbols.dtype)[indices]
    decisions[np.isnan(soft)] = np.nan
    course = phase[sent] if len(phase[sent]) > 1 else phase
    return Equalization(
        symbols=symbols,
        decisions=decisions,
        evm_db=decibels(misfit * points.size**2, float(np.mean(abs(points.given) ** 2))),
        locked=bool(search.is_open(link, misfit)),
        blind=known is None,
        delay=design.delay * spacing // link.spacing,
        carrier_offset=float(course[-1] - course[0]) / (2 * np.pi * max(len(course) - 1, 1)),
        phase=phase,
        constellation=points.given,
        model=EqualizerModel(points.given, spacing, replace(equalizer, phase=float(phase[0]))),
    )


def _one_signal(values: ArrayLike, name: str) -> Array:
    signal = as_recording(values, name)
    if signals.channel_count(signal) > 1:
        raise ValueError(
            f"{name} must be one signal, not of shape {signal.shape}; "
            f"join I and Q as {name}[:, 0] + 1j * {name}[:, 1]"
        )
    return signal.reshape(-1)


def _checked_spacing(value: Any) -> int:
    if isinstance(value, float) and not value.is_integer():
        raise ValueError(
            f"samples_per_symbol must be a whole number, not {value}; resample to 2 a symbol"
        )
    value = int(value) if isinstance(value, float) else value
    return whole("samples_per_symbol", value, most=_MOST_SAMPLES_PER_SYMBOL)


def _link(x: Array, training: Array | None, constellation: Constellation, spacing: int) -> Link:
    """Centre, thin and scale a recording, and lay the training beside it."""
    if not (constellation.is_real or np.iscomplexobj(x)):
        raise ValueError(
            "received is real but the constellation is complex; pass I + 1j * Q, at baseband"
        )
    known = np.full(-(-len(x) // spacing), np.nan, complex)
    if training is not None:
        known[: len(training)] = (
            training[: len(known)] - constellation.centre
        ) / constellation.size
    samples, gaps = x.astype(complex), np.isnan(x)
    heard = samples[~gaps] if gaps.any() else samples
    if not len(heard) or (heard == heard[0]).all():
        raise ValueError("received is constant or all gaps, so it holds no symbols")
    mean = heard.mean()
    if abs(mean) ** 2 * len(heard) / spacing > _CLEAR_OFFSET * np.vdot(heard, heard).real / len(
        heard
    ):
        samples -= mean
    samples[gaps] = 0

    stride = max(k for k in range(1, max(spacing // 2, 1) + 1) if spacing % k == 0)
    if stride > 1:
        from scipy.signal import resample_poly  # slow to import

        samples = resample_poly(samples, 1, stride)
        gaps = np.logical_or.reduceat(gaps, np.arange(0, len(gaps), stride))
    link = Link(
        samples, gaps * 1.0 if gaps.any() else np.empty(0), spacing // stride, known, constellation
    )
    active = search.active_samples(link)
    sizes = abs(samples[active.start : active.stop][: 2**16])
    samples /= np.sqrt(np.mean(sizes[sizes > 0] ** 2)) if sizes.any() else abs(samples).max()
    return link


def _check_enough(link: Link, *, blind: bool) -> None:
    count = np.count_nonzero(~np.isnan(link.known))
    if not blind and count < _LEAST_KNOWN:
        raise ValueError(
            f"training has {count} known symbol(s) within the recording and needs {_LEAST_KNOWN}; "
            "give more, or leave it out to equalize blindly"
        )
    if blind and len(link.known) < _LEAST_BLIND:
        raise ValueError(
            f"received holds {len(link.known)} symbols, and equalizing blindly takes "
            f"{_LEAST_BLIND}; give a longer recording, or training"
        )


def _as_sent(soft: Array, constellation: Constellation, x: Array) -> Array:
    """Soft values in the units of the constellation and the precision of `x`."""
    values = soft * constellation.size + constellation.centre
    return (values if np.iscomplexobj(x) else values.real).astype(x.dtype, copy=False)
