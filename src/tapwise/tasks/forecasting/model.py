"""What `predict` has learned, in a form that forecasts from any recent stretch of the series."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from tapwise.core.saving import Saveable
from tapwise.core.settings import whole
from tapwise.core.signals import Array
from tapwise.kernel.auto import AutoKernelFilter
from tapwise.kernel.auto.curve import Curve
from tapwise.tasks.forecasting import members
from tapwise.tasks.forecasting.blend import widened
from tapwise.tasks.forecasting.members import Members
from tapwise.tasks.forecasting.nonlinear import Learner
from tapwise.tasks.forecasting.past import Autoregression, Extent, Past, Terms
from tapwise.tasks.forecasting.problem import MAX_HORIZON, Problem

LEAST_SHARE = 0.02
GROWTHS = (0.25, 1.0)
"""Past the leads that could be judged, deviations grow with a power of the lead in this range."""


@dataclass(slots=True)
class Outlook:
    """The members of one real series, with their shares and the deviation at some leads."""

    members: Members
    leads: Array
    shares: Array
    stds: Array

    def forecast(self, past: Past, horizon: int) -> tuple[Array, Array]:
        """The `horizon` values after `past`, whose gaps are bridged, and their deviations."""
        now, origin, leads = self.members, np.array([len(past) - 1]), np.arange(1, horizon + 1)
        paths = np.empty((len(members.ALL), horizon))
        paths[members.PERSISTENCE] = past.values[past.last_seen[-1]]
        paths[members.ITERATED_LINEAR] = past.paths(now.iterated_linear, origin, leads, now.extent)
        paths[members.ITERATED_KERNEL] = past.paths(now.iterated_kernel, origin, leads, now.extent)
        earlier = origin + leads - horizon
        leaps = past.paths(now.direct_linear, earlier.clip(0), leads[-1:], now.extent)[:, 0]
        paths[members.DIRECT_LINEAR] = paths[members.DIRECT_KERNEL] = leaps
        if now.direct_kernel:
            paths[members.DIRECT_KERNEL] = now.direct_kernel.outputs(past, origin + leads, False)
        paths[members.DIRECT, earlier < 0] = paths[members.ITERATED_LINEAR, earlier < 0]
        gaps = now.safeguard(paths.T[np.newaxis], past, origin, leads)[0]

        forecast = paths[0] + np.sum(self._shares(leads) * (paths - paths[0]), axis=0)
        stds = self._stds(leads)
        if gaps[0, 0]:
            stds = np.array([widened(std, *gap) for std, gap in zip(stds, gaps, strict=True)])
        return forecast, stds

    def lags(self) -> list[int]:
        """The lags of the series that the members use, but for those with next to no share."""
        now, shares = self.members, self.shares[-1]
        models = {
            members.DIRECT_LINEAR: now.direct_linear,
            members.ITERATED_LINEAR: now.iterated_linear,
            members.DIRECT_KERNEL: now.direct_kernel or now.direct_linear,
            members.ITERATED_KERNEL: now.iterated_kernel,
        }
        used = [model.terms for member, model in models.items() if shares[member] > LEAST_SHARE]
        return sorted({lag for terms in used for column, lag in terms.pairs() if column == 0})

    def _shares(self, leads: Array) -> Array:
        shares = np.array([np.interp(leads, self.leads, column) for column in self.shares.T])
        # Persistence may be right at one lead only because that is a period of the series.
        above = np.searchsorted(self.leads, leads).clip(max=len(self.leads) - 1)
        around = self.shares[[(above - 1).clip(0), above], members.PERSISTENCE].min(axis=0)
        lost = np.where(np.isin(leads, self.leads), 0, shares[members.PERSISTENCE] - around)
        shares[members.PERSISTENCE] -= lost
        shares[members.ITERATED_LINEAR] += lost
        return shares

    def _stds(self, leads: Array) -> Array:
        if not np.all((self.stds > 0) & (self.stds < np.inf)):
            return np.full(len(leads), self.stds.max())
        known, logs = np.log(self.leads), np.log(self.stds)
        back = max(len(known) - 3, 0)
        growth = (logs[-1] - logs[back]) / (known[-1] - known[back]) if len(known) > 1 else 0.5
        beyond = np.clip(growth, *GROWTHS) * (np.log(leads) - known[-1]).clip(0)
        return np.exp(np.interp(np.log(leads), known, logs) + beyond)


class Forecaster(Saveable):
    """The model of a `Prediction`. It forecasts from newer samples, without learning from them."""

    def __init__(self, horizon: int, inputs: int, outlooks: list[Outlook]) -> None:
        self.horizon = horizon
        self._inputs, self._outlooks = inputs, outlooks

    def forecast(self, series: ArrayLike, inputs: ArrayLike | None = None) -> tuple[Any, Any]:
        """The `horizon` values that follow `series`, and their standard deviations.

        `series` and `inputs` have the columns that were learned on, and should reach back at
        least as far as the longest of `Prediction.lags`.
        """
        problem = Problem(series, inputs)
        pasts = problem.pasts()
        if (len(pasts), len(pasts[0].table) - 1) != (len(self._outlooks), self._inputs):
            raise ValueError(
                f"the model was learned on {len(self._outlooks)} real series with {self._inputs} "
                f"input(s), not {len(pasts)} with {len(pasts[0].table) - 1}; pass the same columns"
            )
        for outlook, past in zip(self._outlooks, pasts, strict=True):
            outlook.members.bridge(past, 1, len(past))
        return self.forecast_after(problem, pasts)

    def forecast_after(self, problem: Problem, pasts: list[Past]) -> tuple[Any, Any]:
        """Like `forecast`, for a series whose gaps have been bridged."""
        pairs = zip(self._outlooks, pasts, strict=True)
        values, stds = zip(
            *(each.forecast(past, self.horizon) for each, past in pairs), strict=True
        )
        return problem.future(problem.values(values)), problem.future(problem.stds(stds))

    def __repr__(self) -> str:
        return f"Forecaster(horizon={self.horizon})"

    def _export(self) -> dict[str, Any]:
        return {"horizon": self.horizon, "inputs": self._inputs, "outlooks": self._outlooks}

    @classmethod
    def _restore(cls, content: dict[str, Any]) -> Self:
        inputs = whole("inputs", content["inputs"], least=0)
        outlooks = [_outlook(stored, inputs) for stored in content["outlooks"]]
        return cls(whole("horizon", content["horizon"], most=MAX_HORIZON), inputs, outlooks)


def _outlook(stored: dict[str, Any], inputs: int) -> Outlook:
    """Rebuild an outlook, checking all that compiled loops rely on."""

    def terms(fields: dict[str, Array]) -> Terms:
        made = Terms.of(zip(fields["columns"].tolist(), fields["lags"].tolist(), strict=True))
        if not (0 <= made.columns.min() <= made.columns.max() <= inputs and made.lags.min() > 0):
            raise ValueError("a lag or a column is out of range")
        if made.lags[0] != made.lags.min():
            raise ValueError("the lags are out of order")
        return made

    def autoregression(fields: dict[str, Any]) -> Autoregression:
        made = Autoregression(terms(fields["terms"]), Curve(**fields["curve"]))
        curve, width = made.curve, len(made.terms.lags)
        if not (
            curve.origin.shape == curve.slopes.shape == curve.metric.shape[1:] == (width,)
            and curve.centres.shape == (len(curve.metric), *curve.heights.shape)
        ):
            raise ValueError("the parts of a curve do not fit each other")
        return made

    fields = dict(stored["members"])
    for name in ("direct_linear", "iterated_linear", "iterated_kernel"):
        fields[name] = autoregression(fields[name])
    if learner := fields["direct_kernel"]:
        if not isinstance(learner["filter"], AutoKernelFilter):
            raise ValueError("it lacks its filter")
        fields["direct_kernel"] = Learner(**learner | {"terms": terms(learner["terms"])})
    fields["extent"] = Extent(**fields["extent"])
    return Outlook(Members(**fields), stored["leads"], stored["shares"], stored["stds"])
