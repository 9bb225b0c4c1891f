"""The likeliest course of a delay that mostly stays, sometimes creeps and rarely jumps."""

from itertools import pairwise

import numpy as np

from tapwise.core.signals import Array


def best_route(scores: Array, creep_cost: float, jump_cost: float) -> Array:
    """One column for each row of `scores`, with the highest total less the costs of moving."""
    totals = scores.astype(np.float64)
    for before, now in pairwise(totals):
        arrival = np.maximum(before, before.max() - jump_cost)
        np.maximum(arrival[1:], before[:-1] - creep_cost, out=arrival[1:])
        np.maximum(arrival[:-1], before[1:] - creep_cost, out=arrival[:-1])
        now += arrival

    route = np.empty(len(totals), int)
    route[-1] = here = totals[-1].argmax()
    for time in range(len(totals) - 2, -1, -1):
        row = totals[time]
        moves = {here: 0.0, here - 1: creep_cost, here + 1: creep_cost}
        moves.setdefault(row.argmax(), jump_cost)
        options = [(row[to] - cost, to) for to, cost in moves.items() if 0 <= to < len(row)]
        route[time] = here = max(options, key=lambda option: option[0])[1]
    return route
