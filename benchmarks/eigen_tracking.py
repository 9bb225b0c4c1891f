"""EigenTracker beside eigh, and CSP beside MNE and pyRiemann: python -m benchmarks.eigen_tracking

Run it with OMP_NUM_THREADS=1. The beamformer has its own script, benchmarks.beamforming.
"""

from functools import partial

import numpy as np
import scipy.linalg

import tapwise as tw
from benchmarks.harness import best_times, print_table, python_peer
from tapwise.synthetic.noises import white
from tapwise.synthetic.pencils import planted_pencil

CHANNELS = (8, 16, 32, 64, 128)
BLOCKS = (16, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024)
COLUMNS = ["channels", *map(str, CHANNELS)]
KINDS = {"real": False, "complex": True}


def pencil_of(channels, is_complex):
    return planted_pencil(np.geomspace(1, 100, channels), channels, is_complex=is_complex)


def feeding(y, x, block, components, method="power"):
    """A job that feeds the streams to one tracker in blocks."""
    tracker = tw.EigenTracker(components, method=method)
    blocks = [(y[i : i + block], x[i : i + block]) for i in range(0, len(y), block)]
    return lambda: [tracker.update(*pair) for pair in blocks]


def repeated(job, times):
    return lambda: [job() for _ in range(times)]


def against_eigh():
    """The tracker's time includes its covariance updates; that of eigh does not."""
    rows = {}
    for kind, is_complex in KINDS.items():
        for channels in CHANNELS:
            pencil, count, calls = pencil_of(channels, is_complex), 64_000 // channels, 10
            y, x = pencil.streams(count, 0)
            solve = partial(scipy.linalg.eigh, *pencil.covariances)
            *ours, whole, single = best_times(
                feeding(y, x, count, 1),
                feeding(y, x, count, 3),
                feeding(y, x, count, 1, "neural"),
                feeding(y, x, 1, 1),
                feeding(y, x, 1, 3),
                repeated(solve, calls),
                repeated(partial(solve, subset_by_index=(channels - 1, channels - 1)), calls),
            )
            one, three, neural, one_singly, three_singly = np.array(ours) / count
            eigh = min(whole, single) / calls
            for name, figure in {
                "power, 1 vector, µs a sample": 1e6 * one,
                "neural, 1 vector, µs a sample": 1e6 * neural,
                "eigh, µs a call": 1e6 * eigh,
                "speed-up, 1 vector": eigh / one,
                "speed-up, 3 vectors": eigh / three,
                "a call a sample, 1 vector, µs": 1e6 * one_singly,
                "a call a sample, speed-up, 1 vector": eigh / one_singly,
                "a call a sample, speed-up, 3 vectors": eigh / three_singly,
            }.items():
                rows.setdefault(f"{kind}: {name}", []).append(figure)
    print_table("A solution after every sample", COLUMNS, [[n, *r] for n, r in rows.items()])


def winning_block(channels, is_complex, components):
    for block in BLOCKS:
        y, x = pencil_of(channels, is_complex).streams(4 * block, 0)
        jobs = (feeding(y, x, block, components, method) for method in ("power", "exact"))
        power, exact = best_times(*jobs, rounds=3)
        if exact < power:
            return block
    return f"over {BLOCKS[-1]}"


def crossover():
    rows = [
        [f"{kind}, {name}", *(winning_block(n, is_complex, components) for n in CHANNELS)]
        for kind, is_complex in KINDS.items()
        for name, components in (("1 vector", 1), ("3 vectors", 3))
    ]
    print_table("The shortest block at which exact beats power", COLUMNS, rows)


def spatial_patterns():
    decoding = python_peer("mne.decoding", "mne")
    riemann = python_peer("pyriemann")
    if decoding is None or riemann is None:
        return
    python_peer("mne").set_log_level("ERROR")

    def with_pyriemann(X, y):
        covariances = riemann.estimation.Covariances("scm").fit_transform(X)
        return riemann.spatialfilters.CSP(4).fit_transform(covariances, y)

    rows = []
    for shape in ((60, 8, 128), (288, 22, 500), (200, 64, 500)):
        X, y = white(shape, 0), np.arange(shape[0]) % 2
        fits = (tw.CSP(4).fit_transform, decoding.CSP(4).fit_transform, with_pyriemann)
        ours, *theirs = best_times(*(partial(fit, X, y) for fit in fits), rounds=3)
        rows.append([" × ".join(map(str, shape)), 1e3 * ours, *(t / ours for t in theirs)])
    columns = ["trials × channels × times", "CSP, ms", "speed-up on MNE", "on pyRiemann"]
    print_table("CSP: fit and transform", columns, rows)


if __name__ == "__main__":
    against_eigh()
    crossover()
    spatial_patterns()
