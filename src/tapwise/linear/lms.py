"""The LMS family. Each member is a recipe for the loop in `lms_loop`.

All cost two multiply-adds a tap and sample, and hold only their weights.
"""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tapwise.core.errors import DivergenceError
from tapwise.core.settings import Setting, nonnegative, optional, positive, whole
from tapwise.core.signals import Array
from tapwise.linear import lms_loop
from tapwise.linear.base import LinearFilter
from tapwise.linear.lms_loop import CORRENTROPY, FOLLOW_LEVEL, Recipe
from tapwise.linear.stability import lms_remedy, step_too_large


@dataclass
class _State:
    weights: Array
    levels: Array


class _LMSFamily(LinearFilter[_State]):
    step = Setting(positive)

    def __init__(self, taps: int, step: float | None, initial: ArrayLike | None) -> None:
        super().__init__(taps, initial=initial, span=whole("taps", taps) + lms_loop.EXTRA_SPAN)
        self.step = min(0.01, 0.1 / self.taps) if step is None else step

    @abstractmethod
    def _recipe(self) -> Recipe: ...

    @cached_property
    def _rule(self) -> tuple[Any, ...]:
        """The recipe as a plain tuple, which a compiled call takes fastest."""
        return tuple(self._recipe())

    def _new_state(self, channels: int, dtype: np.dtype[Any]) -> _State:
        return _State(np.zeros(self.taps * channels, dtype), np.zeros(lms_loop.LEVEL_COUNT))

    def _learn(self, state: _State, line: Array, d: Array, output: Array, trace: Array) -> None:
        rule = self._rule
        if not lms_loop.learn(state.weights, state.levels, line, self._channels, d, output, rule):
            raise self._diverged(line)

    def _push_number(self, x: Any) -> Any:
        return lms_loop.push_one(self._states[0].weights, self._line, x)

    def _learn_number(self, d: Any) -> Any:
        state = self._states[0]
        error = lms_loop.learn_one(state.weights, state.levels, self._line, d, self._rule)
        if error != error:
            raise self._diverged(self._line)
        return error

    def _diverged(self, line: Array) -> DivergenceError:
        if self._recipe().normalized:
            return step_too_large(self, self.step, "step=0.5 would work")
        return step_too_large(self, self.step, lms_remedy(line, self.taps * self._channels))


class LMS(_LMSFamily):
    """Least mean squares: the cheapest filter, for signals whose level is known and steady.

    ::

        w += step · e · conj(u)

    Parameters
    ----------
    taps
        Samples of each channel in the regressor ``u``.
    step
        In the units of ``1/x²``; stable below about ``1 / (taps · power of x)``. The default,
        ``0.1 / taps`` and at most 0.01, suits one channel of unit power.
    initial
        Starting weights; zero by default.

    Examples
    --------
    >>> x = np.random.default_rng(0).standard_normal(2000)
    >>> f = LMS(2, step=0.05)
    >>> run = f.adapt(x, np.convolve(x, [0.5, -0.25])[:2000])
    >>> f.weights.round(3)
    array([ 0.5 , -0.25])

    References
    ----------
    B. Widrow and M. E. Hoff, "Adaptive switching circuits", 1960.
    """

    def __init__(
        self, taps: int, *, step: float | None = None, initial: ArrayLike | None = None
    ) -> None:
        super().__init__(taps, step, initial)

    def _recipe(self) -> Recipe:
        return Recipe(self.step)


class NLMS(_LMSFamily):
    """Normalized least mean squares: LMS with a step that suits any level.

    ::

        w += step · e · conj(u) / (ridge + |u|²)

    Parameters
    ----------
    taps
        Samples of each channel in the regressor ``u``.
    step
        Between 0 and 2. Learning is fastest at 1; a smaller step leaves less noise.
    ridge
        Keeps a faint regressor from throwing the weights about. By default it is 1% of the
        long-run mean of ``|u|²``, so the filter ignores units; a number is absolute.
    initial
        Starting weights; zero by default.

    Examples
    --------
    >>> x = 1e6 * np.random.default_rng(0).standard_normal(2000)
    >>> f = NLMS(2)
    >>> run = f.adapt(x, np.convolve(x, [0.5, -0.25])[:2000])
    >>> f.weights.round(3)
    array([ 0.5 , -0.25])

    References
    ----------
    J. Nagumo and A. Noda, "A learning method for system identification", 1967.
    """

    self_tuning = True
    ridge = Setting(optional(nonnegative))

    def __init__(
        self,
        taps: int,
        *,
        step: float = 0.5,
        ridge: float | None = None,
        initial: ArrayLike | None = None,
    ) -> None:
        super().__init__(taps, positive("step", step), initial)
        self.ridge = ridge

    def _recipe(self) -> Recipe:
        ridge = FOLLOW_LEVEL if self.ridge is None else self.ridge
        return Recipe(self.step, normalized=True, ridge=ridge)


class MCC(_LMSFamily):
    """Maximum correntropy: LMS that ignores errors far beyond `width`, for impulsive noise.

    ::

        w += step · exp(−|e|² / (2 width²)) · e · conj(u)

    Parameters
    ----------
    taps
        Samples of each channel in the regressor ``u``.
    step
        As for `LMS`, which this becomes as `width` grows.
    width
        In the units of ``d``. Too narrow a width also ignores the errors of an untrained
        filter; the default suits ``d`` of about unit power.
    initial
        Starting weights; zero by default.

    Examples
    --------
    >>> x = np.random.default_rng(0).standard_normal(4000)
    >>> d = np.convolve(x, [0.5, -0.25])[:4000]
    >>> d[::50] += 1000
    >>> f = MCC(2)
    >>> run = f.adapt(x, d)
    >>> f.weights.round(3)
    array([ 0.5 , -0.25])

    References
    ----------
    A. Singh and J. C. Príncipe, "Using correntropy as a cost function in linear adaptive
    filters", 2009.
    """

    width = Setting(positive)

    def __init__(
        self,
        taps: int,
        *,
        step: float | None = None,
        width: float = 2.0,
        initial: ArrayLike | None = None,
    ) -> None:
        super().__init__(taps, step, initial)
        self.width = width

    def _recipe(self) -> Recipe:
        return Recipe(self.step, CORRENTROPY, self.width)
