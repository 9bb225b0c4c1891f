"""Stretches of the records, laid out for one structure to be fitted to and run over."""

from dataclasses import dataclass

import numpy as np

from tapwise.core.signals import Array
from tapwise.tasks.narx.model import Lags, Recursion, System, parts_of


@dataclass(frozen=True, eq=False)
class Table:
    """Stretches of the records, end to end, as the parts that one structure needs."""

    lags: Lags
    inputs: Array
    guide: Array
    y: Array
    starting: Array
    """Marks the samples that lack part of their past. They are taken as measured."""

    def one_step_rows(self, used: Array) -> tuple[Array, Array]:
        """The measured regressors and outputs, wherever all are among the `used` samples."""
        y = np.where(used[:, None], self.y, np.nan)
        rows = np.hstack([*(np.roll(y, lag, axis=0) for lag in self.lags.feedback), self.inputs])
        whole = ~(np.isnan(rows).any(axis=1) | np.isnan(y[:, 0]) | self.starting)
        return rows[whole], y[whole]

    def run(self, recursion: Recursion) -> tuple[Array, Array, Array]:
        """The free run, its regressors, and which of its parts were neither given nor bounded."""
        forced = np.where(self.starting[:, None], self.y, np.nan)
        bounds = recursion.bounds(self.guide, recursion.leash)
        history = np.tile(self.guide[0], (self.lags.feedback.max(initial=0), 1))
        output, rows = recursion.run(self.inputs, bounds, forced, history)
        return (
            output,
            rows,
            np.isnan(forced) & (bounds[0] < output) & (output < bounds[2]) & (output != self.guide),
        )


class Excerpt:
    """Some stretches of the records, with what one feed-forward model makes of their input."""

    def __init__(
        self,
        system: System,
        inputs: list[Array],
        outputs: list[Array],
        stretches: list[tuple[int, Array]],
    ) -> None:
        self.system = system
        self._inputs, self._stretches = inputs, stretches
        self._sources = {index: system.sources(inputs[index]) for index in dict(stretches)}
        self.guide = parts_of(np.concatenate([self._sources[i][t, -1] for i, t in stretches]))
        y = np.concatenate([outputs[index][times] for index, times in stretches])
        self.y = np.where(np.isnan(y)[:, None], np.nan, parts_of(y))

    def table(self, lags: Lags) -> Table:
        """The samples, with these regressors."""
        system, inputs, starting = self.system, [], []
        unknown = {index: system.unknown(self._inputs[index], lags) for index in self._sources}
        for index, times in self._stretches:
            inputs.append(lags.inputs(self._sources[index], times, system.level, system.memory))
            starting.append(unknown[index][times] | (times < lags.lags.max()))
            starting[-1][: lags.feedback.max(initial=0)] = True
        return Table(
            lags, parts_of(np.vstack(inputs)), self.guide, self.y, np.concatenate(starting)
        )
