"""The engine of linear `identify`."""

from dataclasses import dataclass

import numpy as np

from tapwise.core.signals import Array
from tapwise.tasks.estimate import decibels
from tapwise.tasks.lag_search import LagSearch
from tapwise.tasks.lags import power
from tapwise.tasks.path_model import PathModel
from tapwise.tasks.path_search import find_path
from tapwise.tasks.paths import Path, check_channel_count, for_each_output, joined
from tapwise.tasks.regression import Reference, Regression


@dataclass(eq=False)
class Response:
    """What was learned about one output."""

    path: Path | None
    offset: complex
    delay: int = 0
    fit_db: float = 0.0


def fit_system(inputs: list[Array], outputs: list[Array]) -> tuple[PathModel, list[Response]]:
    """Fit one fixed path for each output to all the records."""
    sizes = [max(len(x), len(y)) for x, y in zip(inputs, outputs, strict=True)]
    x, y = _end_to_end(inputs, sizes), _end_to_end(outputs, sizes)
    check_channel_count(x, "x")
    reference = Reference.of(x, len(x))
    search = LagSearch(reference.rows, np.result_type(x, y).kind == "c")
    records = (0, *np.cumsum(sizes).tolist())
    responses = for_each_output(
        lambda column: _respond(Regression.of(reference, y[:, column], records), search), y
    )
    paths = [response.path for response in responses]
    model = joined(paths, reference, inputs[0], outputs[0], from_zero=True)
    model.offset.flat = [response.offset for response in responses]
    return model, responses


def _end_to_end(records: list[Array], sizes: list[int]) -> Array:
    """Join records as ``(n, channels)``, each filled up to its size with a gap."""
    joint = np.full(
        (sum(sizes), records[0][0].size), np.nan, np.result_type(*{r.dtype for r in records})
    )
    for record, start in zip(records, np.cumsum([0, *sizes]), strict=False):
        joint[start : start + len(record)] = record.reshape(len(record), -1)
    return joint


def _respond(problem: Regression, search: LagSearch) -> Response:
    fit = find_path(problem, search)
    if fit is None:
        return Response(None, problem.level)
    offset = problem.level + problem.scale * fit.coefficients[0]
    if not fit.found:
        return Response(None, offset)
    scored = fit.problem.usable(fit.lags)
    fit_db = decibels(np.var(problem.target[scored]), power(fit.held_back_error[scored]).mean())
    return Response(
        Path.of(fit.problem, fit.lags, fit.coefficients[1:-1]), offset, fit.delay(), fit_db
    )
