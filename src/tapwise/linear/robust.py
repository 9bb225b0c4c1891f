"""LMS with other costs than the squared error, mostly for noise with impulses."""

from numpy.typing import ArrayLike

from tapwise.core.settings import Setting, positive
from tapwise.core.signals import Array
from tapwise.linear import gains
from tapwise.linear.gains import Recipe
from tapwise.linear.lms import LMSFamily
from tapwise.linear.stability import peak_power


class _WithWidth(LMSFamily):
    width = Setting(positive)

    def __init__(
        self,
        taps: int,
        *,
        step: float | None = None,
        width: float = 1.0,
        initial: ArrayLike | None = None,
    ) -> None:
        super().__init__(taps, step, initial)
        self.width = width


class MCC(_WithWidth):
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
    >>> import numpy as np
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

    def __init__(
        self,
        taps: int,
        *,
        step: float | None = None,
        width: float = 2.0,
        initial: ArrayLike | None = None,
    ) -> None:
        super().__init__(taps, step=step, width=width, initial=initial)

    def _recipe(self) -> Recipe:
        return Recipe(self.step, gains.CORRENTROPY, self.width)


class GMCC(_WithWidth):
    """Generalized maximum correntropy: `MCC` with any exponent in its kernel.

    ::

        r = |e| / width
        w += step · exp(−r^shape / 2) · r^(shape − 2) · e · conj(u)

    A `shape` of 2 is `MCC`. Less suits noise with heavy tails, and more suits bounded noise.

    References
    ----------
    B. Chen, L. Xing, H. Zhao, N. Zheng and J. C. Príncipe, "Generalized correntropy for robust
    adaptive filtering", 2016.
    """

    shape = Setting(positive)

    def __init__(
        self,
        taps: int,
        *,
        step: float | None = None,
        width: float = 1.0,
        shape: float = 1.5,
        initial: ArrayLike | None = None,
    ) -> None:
        super().__init__(taps, step=step, width=width, initial=initial)
        self.shape = shape

    def _recipe(self) -> Recipe:
        return Recipe(self.step, gains.GENERALIZED, self.width, self.shape)


class HuberLMS(_WithWidth):
    """LMS with each error cut back to a size of `width`, which has the units of ``d``.

    ::

        w += step · min(1, width / |e|) · e · conj(u)

    Unlike `MCC`, it never ignores an error, so too narrow a width only slows it.
    """

    def _recipe(self) -> Recipe:
        return Recipe(self.step, gains.HUBER, self.width)


class LogCoshLMS(_WithWidth):
    """LMS on the cost ``log cosh(|e| / width)``: a smooth form of `HuberLMS`.

    ::

        w += step · width · tanh(|e| / width) · e/|e| · conj(u)

    References
    ----------
    C. Liu and M. Jiang, "Robust adaptive filter with lncosh cost", 2020.
    """

    def _recipe(self) -> Recipe:
        return Recipe(self.step, gains.LOG_COSH, self.width)


class SignLMS(LMSFamily):
    """Sign-error LMS: least absolute error, which no impulse can disturb.

    ::

        w += step · e/|e| · conj(u)

    `step` has the units of ``d/x²``, and sets the error that remains even without noise.
    """

    def __init__(
        self, taps: int, *, step: float | None = None, initial: ArrayLike | None = None
    ) -> None:
        super().__init__(taps, step, initial)

    def _recipe(self) -> Recipe:
        return Recipe(self.step, gains.SIGN)


class LMF(LMSFamily):
    """Least mean fourth: beats LMS in bounded noise, and is thrown by any large error.

    ::

        w += step · |e|² · e · conj(u)

    `step` has the units of ``1/(x² d²)``.

    References
    ----------
    E. Walach and B. Widrow, "The least mean fourth (LMF) adaptive algorithm and its family", 1984.
    """

    def __init__(
        self, taps: int, *, step: float | None = None, initial: ArrayLike | None = None
    ) -> None:
        super().__init__(taps, step, initial)

    def _recipe(self) -> Recipe:
        return Recipe(self.step, gains.FOURTH)

    def _step_unit(self, d: Array) -> float:
        return 1 / peak_power(d)
