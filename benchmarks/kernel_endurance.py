"""A million samples through each kernel filter: ``python -m benchmarks.kernel_endurance``.

Memory must stay constant, the error must not rise, and the second-order filters must still agree
with a dense solution. Two inputs under a wide kernel make the kernel matrix nearly singular.
"""

import pickle
import sys

import numpy as np
from scipy.spatial.distance import cdist

import tapwise as tw
from benchmarks.harness import print_table
from benchmarks.kernel_filters import filters, stream

SAMPLES, BLOCK, WIDTH = 1_000_000, 50_000, 1.0
MOST_RISE_DB, MOST_DRIFT = 1.0, 1e-4


def gram(a, b):
    return np.exp(-cdist(a, b, "sqeuclidean") / (2 * WIDTH**2))


def drift(f):
    """How far the basis of a second-order filter is from orthonormal."""
    if (root := getattr(f._states[0], "root", None)) is None:
        return None
    loading = f.settings.get("ridge") or f.settings.get("jitter") or 0
    root, identity = root[: f.size, : f.size], np.eye(f.size)
    matrix = gram(f.dictionary, f.dictionary) + loading * identity
    return float(np.abs(root @ matrix @ root.T - identity).max())


def main():
    x, d = stream(SAMPLES, inputs=2)
    contenders = [f for f in filters(WIDTH) if not isinstance(f, tw.KLMS)]
    hard = [
        tw.KRLS(1, width=WIDTH, threshold=1e-4, budget=100),
        tw.SlidingKRLS(1, width=WIDTH, ridge=1e-6),
        tw.KRLST(1, width=WIDTH, forgetting=1),
    ]
    rows, passed = [], True
    for f in contenders + hard:
        levels, memory = [], []
        for block in np.split(np.arange(SAMPLES), SAMPLES // BLOCK):
            # The median, because an error at the far edge of the inputs can outweigh a block.
            levels.append(20 * np.log10(np.median(np.abs(f.adapt(x[block], d[block]).error))))
            memory.append(len(pickle.dumps(f)))
        grown, drifted = memory[-1] - memory[1], drift(f)
        passed &= grown < 64 and levels[-1] < levels[1] + MOST_RISE_DB
        passed &= drifted is None or drifted < MOST_DRIFT
        name = repr(f) if f in hard else type(f).__name__
        rows.append([name, memory[1] // 1000, grown, levels[1], levels[-1], drifted])
    columns = ["filter", "state, kB", "growth, bytes", "early error, dB", "final", "basis error"]
    print_table(f"{SAMPLES:,} samples", columns, rows)
    return 0 if passed else "a filter grew or decayed"


if __name__ == "__main__":
    sys.exit(main())
