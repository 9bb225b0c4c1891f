"""Following a path that drifts or switches, by least squares on neighbouring blocks."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from tapwise.core.signals import Array
from tapwise.tasks import normal_equations as equations
from tapwise.tasks.lags import power
from tapwise.tasks.path_fit import Fit, arrival, block_edges, most_blocks
from tapwise.tasks.regression import Regression, quantile
from tapwise.tasks.selection import CONVINCING, Folds, beats, choose_lags, within
from tapwise.tasks.trust import trust_in, unevenness, whitener_for

_FEWEST_BLOCKS, _MOST_BLOCKS = 6, 64
_SAMPLES_PER_WEIGHT = 3
# How far a block's evidence carries, in blocks.
_MEMORIES = (np.inf, 8.0, 3.0, 1.2, 0.4, 0.2)
_FIRST_MEMORY = 3.0
_SURVEYS = 2
# A switch is suspected where neighbours differ this many times more than is usual.
_ABRUPT = 4.0
# Following a change must cut the error's power by this share.
_WORTHWHILE = 0.02


@dataclass(eq=False)
class ChangingPath:
    """A path that was followed over time."""

    lags: range
    output: Array
    coefficients: Array
    """The path at the end of the recording."""
    switches: list[int]
    """The first sample of each stretch between switches."""
    delays: list[int]


def seems_to_change(fit: Fit) -> bool:
    """Whether neighbouring blocks pull the weights the same way: a quick test for change."""
    total = fit.matrices.sum(axis=0)
    coefficients = equations.solve(total, fit.ridge)
    pulls = equations.decorrelated(fit.matrices @ coefficients, total, fit.ridge)[:, 1:-1]
    sizes = np.linalg.norm(pulls, axis=1) + np.finfo(float).tiny
    count, weights = pulls.shape
    cosines = (pulls[1:].conj() * pulls[:-1]).real.sum(axis=1) / sizes[1:] / sizes[:-1] + 1 / count
    if cosines.sum() > CONVINCING * np.sqrt(len(cosines) / weights):
        return True
    # A block that differs alone has an error that weights of its own would largely explain.
    samples = np.maximum(np.add.reduceat(fit.trust > 0, fit.edges[:-1], dtype=int), 1)
    errors = equations.losses(fit.matrices, coefficients[:, np.newaxis])[:, 0]
    return bool(
        (
            count * sizes**2 > errors * (0.1 + 3 * weights / samples) + 1e-11 * total[-1, -1].real
        ).any()
    )


def follow_changes(fit: Fit) -> ChangingPath | None:
    """The path as it changes, or None if the fixed one does as well on held-back blocks."""
    lags = fit.searched
    weights = len(lags) * len(fit.problem.rows)
    count = int(np.count_nonzero(fit.trust)) // (_SAMPLES_PER_WEIGHT * weights)
    count = min(count, _MOST_BLOCKS, most_blocks(fit.problem, lags))
    if count < _FEWEST_BLOCKS or not seems_to_change(fit):
        return None

    # The constant stays fixed, or it would follow the wanted signal's slow swings.
    problem = replace(fit.problem, target=fit.problem.target - fit.coefficients[0])
    trust = fit.trust
    blocks = _Blocks.of(problem.whitened(fit.whitened.whitener), lags, trust, count, fit.ridge)
    switches: list[int] = []
    for _ in range(_SURVEYS):
        # The fixed path's error held the change too, so colour and trust are judged afresh.
        switches, error, size = _survey(blocks, problem)
        whitened = problem.whitened(whitener_for(error, fit.trust > 0, np.ones(1)))
        error = np.convolve(error, whitened.whitener)[: len(error)]
        earlier, trust = trust, trust_in(error, whitened.usable(lags))
        blocks = _Blocks.of(whitened, lags, trust, count, 0.2 * weights / size, switches)
        if whitened is problem and unevenness(trust, earlier) < 0.05:
            break
    fixed = blocks.losses(np.inf, [])
    switches = blocks.confirmed(switches)
    memory, losses = blocks.best_memory(switches)
    if not (losses.sum() < (1 - _WORTHWHILE) * fixed.sum() and _gains_widely(losses, fixed)):
        return None
    return blocks.path(problem, memory, switches)


def _gains_widely(losses: Array, fixed: Array) -> bool:
    return beats(losses, fixed) or losses.sum() < 0.5 * fixed.sum()


@dataclass(eq=False)
class _Blocks:
    """The normal equations of a recording cut into short blocks."""

    problem: Regression
    lags: range
    edges: Array
    matrices: Array
    ridge: float

    @classmethod
    def of(
        cls,
        problem: Regression,
        lags: range,
        trust: Array,
        count: int,
        ridge: float,
        switches: list[int] | None = None,
    ) -> "_Blocks":
        # Even trust for the edges, so that a stretch which was fitted badly gets its share.
        edges = block_edges(problem, lags, (trust > 0).astype(float), count)
        for switch in switches or []:
            nearest = 1 + np.argmin(abs(edges[1:-1] - switch))
            edges = np.union1d(np.delete(edges, nearest), switches or [])
        matrices = equations.block_matrices(problem.rows, lags, problem.target, trust, edges)
        matrices[:, 0, 1:] = matrices[:, 1:, 0] = 0
        return cls(problem, lags, edges, matrices, ridge)

    def folds(self, memory: float, switches: list[int], *, own: bool = False) -> Folds:
        """Each block learns from its neighbours up to a switch, and from itself if `own`.

        Evidence fades as in a Kalman smoother for weights that wander: the more of it there is,
        the larger the share that one block's wandering makes stale. So a quiet block, which is
        trusted far more than the rest, does not rule those at a distance.
        """
        evidence = self.evidence
        kept = np.exp(-1 / memory)
        wander = (1 - kept) ** 2 / kept / (quantile(evidence, 0.5) + np.finfo(float).tiny)
        stretch = np.searchsorted(switches, self.edges[:-1], side="right")
        count = len(evidence)
        teachers = np.eye(count) * own
        for order in (range(count), range(count)[::-1]):
            carried = np.zeros(count)
            for behind, block in pairwise(order):
                carried[behind] = 1
                carried *= (stretch[block] == stretch[behind]) / (1 + wander * (carried @ evidence))
                teachers[block] += carried
        teachers[teachers < 1e-12] = 0
        return Folds(teachers, [slice(block, block + 1) for block in range(count)])

    @cached_property
    def evidence(self) -> Array:
        return np.trace(self.matrices[:, 1:-1, 1:-1], axis1=1, axis2=2).real

    def losses(self, memory: float, switches: list[int]) -> Array:
        everything = np.array([self.matrices.shape[1] - 2])
        return self.folds(memory, switches).losses(self.matrices, self.ridge, everything)[:, 0]

    def confirmed(self, switches: list[int]) -> list[int]:
        """The switches that help to predict the blocks beside them."""
        if not switches:
            return []
        gains = self.losses(_FIRST_MEMORY, []) - self.losses(_FIRST_MEMORY, switches)
        blocks = np.searchsorted(self.edges, switches)
        return [
            s
            for s, b in zip(switches, blocks, strict=True)
            if gains[max(b - 2, 0) : b + 2].sum() > 0
        ]

    def best_memory(self, switches: list[int]) -> tuple[float, Array]:
        """Shorten the memory while that lowers the held-back loss."""
        best, least = _MEMORIES[0], self.losses(_MEMORIES[0], switches)
        for memory in _MEMORIES[1:]:
            losses = self.losses(memory, switches)
            if losses.sum() < (1 - _WORTHWHILE / 10) * least.sum():
                best, least = memory, losses
            elif memory <= _FIRST_MEMORY:
                break
        return best, least

    def path(self, problem: Regression, memory: float, switches: list[int]) -> ChangingPath:
        """Fit each block with its neighbours, and glide from one block's weights to the next."""
        lags = choose_lags(self.matrices, self.lags, self.ridge, self.folds(memory, switches)).lags
        folds = self.folds(memory, switches, own=True)
        sums = folds.sums(within(self.matrices, self.lags, lags))
        fits = np.array([equations.solve(total, self.ridge) for total in sums])

        # Weights describe the mean time of their evidence, which near an end lies to one side.
        evidence = folds.teachers * self.evidence
        centres = (self.edges[1:] + self.edges[:-1]) / 2
        times = evidence @ centres / (evidence.sum(axis=1) + np.finfo(float).tiny)

        output = np.empty_like(problem.target)
        bounds = np.searchsorted(self.edges, [0, *switches, len(output)])
        delays = []
        for first, last in pairwise(bounds):
            start, stop = self.edges[first], self.edges[last]
            stretch = slice(first, first + 1 if memory == np.inf else last)
            output[start:stop] = _glide(problem, lags, fits[stretch], times[stretch], start, stop)
            middle = (first + last) // 2
            total = np.tensordot(folds.teachers[middle], self.matrices, 1)
            delays.append(arrival(problem, self.lags, equations.solve(total, self.ridge)))
        return ChangingPath(lags, output, fits[-1], [0, *switches], delays)


def _survey(blocks: _Blocks, problem: Regression) -> tuple[list[int], Array, float]:
    """Fit each block alone. Return likely switches, the error, and the weights' squared size."""
    lags, edges = blocks.lags, blocks.edges.tolist()
    fits = np.array([equations.solve(matrix, blocks.ridge) for matrix in blocks.matrices])
    error = np.concatenate(
        [problem.error(lags, fit, *span) for fit, span in zip(fits, pairwise(edges), strict=True)]
    )
    # How differently the two neighbours of each block would predict the three of them.
    jumps = np.zeros(len(fits))
    for block in range(1, len(fits) - 1):
        step = (fits[block + 1] - fits[block - 1])[:, np.newaxis]
        around = blocks.matrices[block - 1 : block + 2 : 2]
        jumps[block] = (
            equations.losses(around, step)[:, 0] / (around[:, 0, 0].real + 1e-300)
        ).min()
    threshold = _ABRUPT * quantile(jumps[1:-1], 0.4)
    switches = []
    while jumps.max() > threshold:
        block = int(np.argmax(jumps))
        jumps[block - 1 : block + 2] = 0
        start, stop = edges[block - 1], edges[block + 2]
        errors = [blocks.problem.error(lags, fits[block + side], start, stop) for side in (-1, 1)]
        switch = start + _best_split(*errors)
        if start < switch < stop:
            switches.append(switch)
            first, last = edges[block], edges[block + 1]
            for side, span in ((-1, (first, switch)), (1, (switch, last))):
                if span[0] < span[1]:
                    error[slice(*span)] = problem.error(lags, fits[block + side], *span)
    size = quantile(power(fits[:, 1:-1]).sum(axis=1), 0.75)
    return sorted(set(switches)), error, size + np.finfo(float).tiny


def _best_split(before: Array, after: Array) -> int:
    """How many samples to take from one error, and the rest from the other, to leave the least."""
    first, second = power(before), power(after)
    noise = 10 * quantile(np.minimum(first, second), 0.5) + 1e-20
    advantage = np.cumsum(np.log((first + noise) / (second + noise)))
    return int(np.argmin(advantage)) + 1


def _glide(
    problem: Regression, lags: range, fits: Array, times: Array, start: int, stop: int
) -> Array:
    """The output of weights that move in straight lines through `fits` at `times`."""
    times, kept = np.unique(times.clip(start, stop).round().astype(int), return_index=True)
    fits = fits[kept]
    if len(fits) == 1:
        return problem.output(lags, fits[0], start, stop)
    ends = []
    for end, order in ((start, slice(None)), (stop, slice(None, None, -1))):
        # Carry the trend on to each end, from a base at least as long as the way to go.
        near, path = times[order], fits[order]
        far = np.flatnonzero(abs(near - near[0]) >= max(abs(near[0] - end), 1))
        slope = (path[far[0]] - path[0]) / (near[far[0]] - near[0]) if len(far) else 0
        ends.append(path[0] + slope * (end - near[0]))
    knots = zip([start, *times, stop], [ends[0], *fits, ends[1]], strict=True)
    pieces = []
    for (first, early), (last, late) in pairwise(knots):
        if first < last:
            ramp = np.arange(last - first) / (last - first)
            change = problem.output(lags, late - early, first, last)
            pieces.append(problem.output(lags, early, first, last) + ramp * change)
    return np.concatenate(pieces)
