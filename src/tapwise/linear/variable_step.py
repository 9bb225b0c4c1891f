"""LMS whose step follows the error: large while learning, small once settled."""

from numpy.typing import ArrayLike

from tapwise.core.settings import Setting, fraction, nonnegative, optional, positive
from tapwise.linear import gains
from tapwise.linear.gains import Recipe
from tapwise.linear.gradient import ridge_code
from tapwise.linear.lms import LMSFamily


class GNGD(LMSFamily):
    """Generalized normalized gradient descent: NLMS that adapts its ridge ε.

    ::

        ε −= rate · step · Re(conj(e) · e_old · Σ u conj(u_old)) / (ε + |u_old|²)²
        w += step · e · conj(u) / (ε + |u|²)

    ε starts at `ridge`. Unlike in the paper, it is kept above a millionth of that, since a
    negative ε can make the denominator zero.

    References
    ----------
    D. P. Mandic, "A generalized normalized gradient descent algorithm", 2004.
    """

    _normalized = True
    _buffers_input = True  # a gap makes it forget e_old
    ridge = Setting(positive)
    rate = Setting(nonnegative)

    def __init__(
        self,
        taps: int,
        *,
        step: float = 1.0,
        ridge: float = 1.0,
        rate: float = 0.1,
        initial: ArrayLike | None = None,
    ) -> None:
        super().__init__(taps, step, initial)
        self.ridge, self.rate = ridge, rate

    def _recipe(self) -> Recipe:
        return Recipe(self.step, step_rule=gains.GRADIENT, ridge=self.ridge, rate=self.rate)


class VSSLMS(LMSFamily):
    """Variable step-size LMS: the step μ is a running mean of the error power.

    ::

        w += μ · e · conj(u)
        μ = forgetting · μ + rate · |e|²,   held between least_step and step

    μ starts at `step`, whose default is that of `LMS`. `least_step` defaults to a tenth of it.

    References
    ----------
    R. H. Kwong and E. W. Johnston, "A variable step size LMS algorithm", 1992.
    """

    least_step = Setting(optional(nonnegative))
    forgetting = Setting(fraction)
    rate = Setting(nonnegative)

    def __init__(
        self,
        taps: int,
        *,
        step: float | None = None,
        least_step: float | None = None,
        forgetting: float = 0.97,
        rate: float = 0.005,
        initial: ArrayLike | None = None,
    ) -> None:
        super().__init__(taps, step, initial)
        self.least_step, self.forgetting, self.rate = least_step, forgetting, rate

    def _recipe(self) -> Recipe:
        return Recipe(
            self.step,
            step_rule=gains.VARIABLE,
            rate=self.rate,
            forgetting=self.forgetting,
            least_step=self.step / 10 if self.least_step is None else self.least_step,
        )


class SMNLMS(LMSFamily):
    """Set-membership NLMS: moves just far enough to bring the error within `bound`.

    ::

        w += max(0, 1 − bound/|e|) · e · conj(u) / (ridge + |u|²)

    `bound` has the units of ``d``; about 2.2 deviations of the noise is usual. `ridge` is as
    for `NLMS`.

    References
    ----------
    S. Gollamudi, S. Nagaraj, S. Kapoor and Y.-F. Huang, "Set-membership filtering and a
    set-membership normalized LMS algorithm with an adaptive step size", 1998.
    """

    _normalized = True
    bound = Setting(nonnegative)
    ridge = Setting(optional(nonnegative))

    def __init__(
        self,
        taps: int,
        *,
        bound: float = 0.02,
        ridge: float | None = None,
        initial: ArrayLike | None = None,
    ) -> None:
        super().__init__(taps, 1.0, initial)
        self.bound, self.ridge = bound, ridge

    def _recipe(self) -> Recipe:
        ridge = ridge_code(self.ridge)
        return Recipe(1.0, gains.BOUNDED, self.bound, step_rule=gains.NORMALIZED, ridge=ridge)
