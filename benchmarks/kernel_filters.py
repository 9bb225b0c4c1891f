"""The published kernel filters beside C and NumPy: ``python -m benchmarks.kernel_filters``."""

import copy
import ctypes
from functools import partial

import numpy as np

import tapwise as tw
from benchmarks.harness import best_times, c_peer, print_table
from benchmarks.peers.kernel_numpy import oracle

INPUTS = 7
CENTRES = 100


def stream(count, inputs=INPUTS):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((count, inputs))
    return x, np.sin(x[:, 0]) + 0.5 * x[:, 1] * x[:, -1] + 0.1 * rng.standard_normal(count)


def filters(width=2.0, budget=CENTRES):
    """One of each, with settings that fill the budget early in the stream."""
    widths = [width, 1.4 * width, 0.3 * width]
    return [
        tw.KLMS(1, width=width),
        tw.QKLMS(1, width=width, radius=0.5, budget=budget),
        tw.KMCC(1, width=width, radius=0.5, budget=budget),
        tw.KNLMS(1, width=width, budget=budget),
        tw.KAP(1, width=width, budget=budget),
        tw.RandomFourierLMS(1, width=width, budget=budget),
        tw.KAPA(1, width=width, budget=budget),
        tw.MKAPA(1, widths=widths, budget=budget),
        tw.SCMKAPA(1, initial_widths=widths, budget=budget),
        tw.KRLS(1, width=width, budget=budget),
        tw.SlidingKRLS(1, width=width, budget=budget),
        tw.BudgetKRLS(1, width=width, budget=budget),
        tw.KRLST(1, width=width, budget=budget),
    ]


def beside_c():
    if (library := c_peer("gaussian_kernel.c", "mvec", "m")) is None:
        return
    array, long = np.ctypeslib.ndpointer(float, flags="C"), ctypes.c_long
    library.evaluate.argtypes = [array, array, long, long, ctypes.c_double, array, long, array]
    rows = []
    for size in (64, 100, 512):
        x, d = stream(4_000_000 // size)
        f, output = tw.QKLMS(1, width=1, radius=0, budget=size), np.empty(len(d))
        f.adapt(x, d)
        expansion = (f.dictionary.T.copy(), f.coefficients, size, INPUTS, 0.5)
        in_c = partial(library.evaluate, *expansion, x, len(x), output)
        in_c()
        np.testing.assert_allclose(f.apply(x), output, atol=1e-9)
        c, apply, adapt = best_times(in_c, partial(f.apply, x), partial(f.adapt, x, d), rounds=9)
        unit = 1e9 / (len(d) * size)
        rows.append([size, c * unit, apply * unit, apply / c, adapt * unit, adapt / c])
    columns = ["centres", "C, output only", "`apply`", "over C", "`QKLMS.adapt`", "over C"]
    print_table(f"Gaussian kernel, {INPUTS} inputs, ns a centre", columns, rows)


def beside_numpy():
    rows, rounds = [], 5
    for f in filters():
        # KLMS grows by one centre a sample, so it averages half its final size.
        x, d = stream(2 * CENTRES if isinstance(f, tw.KLMS) else 3000)
        f.adapt(x[:0], d[:0])
        fresh = [copy.deepcopy(f) for _ in range(rounds + 1)]
        in_numpy = partial(oracle(f), x, d)
        np.testing.assert_allclose(f.adapt(x, d).output[:500], in_numpy()[:500], atol=1e-6)
        theirs, ours = best_times(
            in_numpy, lambda fresh=fresh, x=x, d=d: fresh.pop().adapt(x, d), rounds=rounds
        )
        unit = 1e6 / len(d)
        rows.append([f"`{type(f).__name__}`", theirs * unit, ours * unit, theirs / ours])
    title = f"{CENTRES} centres, {INPUTS} inputs, µs a sample"
    print_table(title, ["filter", "NumPy", "tapwise", "times faster"], rows)


def interfaces():
    x, d = stream(1024)

    def in_blocks(f, block):
        for start in range(0, len(d), block):
            f.adapt(x[start : start + block], d[start : start + block])

    def by_sample(f):
        for row, target in zip(x, d, strict=True):
            f.push(row)
            f.learn(target)

    rows = []
    for kind in (tw.QKLMS, tw.SCMKAPA, tw.KRLST):
        jobs = [partial(in_blocks, kind(1, budget=CENTRES), block) for block in (1024, 16, 1)]
        times = best_times(*jobs, partial(by_sample, kind(1, budget=CENTRES)), rounds=3)
        rows.append([f"`{kind.__name__}`", *(1e6 * time / len(d) for time in times)])
    columns = ["filter", "blocks of 1024", "of 16", "of 1", "`push` and `learn`"]
    print_table(f"{CENTRES} centres, µs a sample", columns, rows)


if __name__ == "__main__":
    beside_c()
    beside_numpy()
    interfaces()
