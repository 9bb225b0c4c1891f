"""The exact method: covariances by matrix products, and a dense solution whenever one is asked for.

A block costs O(n · channels²) and a solution O(channels³), so it wins on long blocks.
"""

from itertools import pairwise

import numpy as np
import scipy.linalg

from tapwise.core.signals import Array
from tapwise.subspace.pencil import IN_BOTTOM, IN_TOP, SOLVED, Pencil, Setup, Solutions
from tapwise.subspace.streams import GAIN, KEEP, Weighed


def exact_loop(
    pencil: Pencil, a: Weighed, b: Weighed, setup: Setup, rows: Array, out: Solutions, work: Array
) -> None:
    """Find the principal vectors of (A, B). The arguments are those of `iteration.power_loop`."""
    counts = pencil.counts
    stops = sorted({0, *(np.flatnonzero(rows >= 0) + 1).tolist(), len(rows)})
    for start, stop in pairwise(stops):
        counts[:, IN_TOP] += _accumulate(pencil.top, a, slice(start, stop))
        counts[:, IN_BOTTOM] += _accumulate(pencil.bottom, b, slice(start, stop))
        if (row := rows[stop - 1]) < 0:
            continue
        top, bottom = pencil.top, pencil.bottom + setup.loading * np.eye(pencil.top.shape[1])
        for p, (in_top, in_bottom, solved) in enumerate(counts.tolist()):
            if in_top and in_bottom and in_top + in_bottom != solved:
                pencil.ratios[p], pencil.vectors[p] = _solve(top[p], bottom[p], pencil.vectors[p])
                counts[p, SOLVED] = in_top + in_bottom
        ready = counts[:, SOLVED, np.newaxis] > 0
        out.vectors[:, row] = pencil.vectors * ready[..., np.newaxis]
        out.patterns[:, row] = out.vectors[:, row] @ (top if setup.noise_on_top else bottom).mT
        out.values[:, row] = ready if setup.noise_on_top else pencil.ratios


def _accumulate(covariance: Array, stream: Weighed, span: slice) -> Array:
    """Run ``R ← keep · R + x x^H`` over a span of samples, and return how many it took."""
    steps = stream.steps[:, span]
    surviving = np.cumprod(steps[:, ::-1, KEEP], axis=1)[:, ::-1]
    shares = (steps[..., GAIN] > 0).astype(float)
    taken = np.count_nonzero(shares, axis=1)
    shares[:, :-1] *= np.sqrt(surviving[:, 1:])
    samples = stream.scaled[:, span] * shares[..., np.newaxis]
    covariance *= surviving[:, :1, np.newaxis]
    covariance += samples.mT @ samples.conj()
    return taken


def _solve(top: Array, bottom: Array, previous: Array) -> tuple[Array, Array]:
    """The principal ratios and vectors, each turned to agree in phase with the one before."""
    components, channels = previous.shape
    wanted = (channels - components, channels - 1)
    ratios, columns = scipy.linalg.eigh(top, bottom, subset_by_index=wanted, check_finite=False)
    vectors = columns.T[::-1]
    turns = np.sign(np.vecdot(vectors, previous @ bottom.T))
    return ratios[::-1], vectors * np.where(turns == 0, 1, turns)[:, np.newaxis]
