"""NLMS and RLS beside padasip and liquid-dsp: python -m benchmarks.linear_filters"""

import ctypes

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.signal import lfilter

import tapwise as tw
from benchmarks.harness import best_times, c_peer, print_table, python_peer
from tapwise.synthetic.channels import decaying_path
from tapwise.synthetic.noises import white

STEP, RIDGE, FORGETTING = 0.5, 1e-3, 0.999
BLOCK = 80


def scene(taps, count, dtype):
    x = white(count, taps)
    d = lfilter(decaying_path(taps, 0), 1, x) + 0.01 * white(count, 1)
    return x.astype(dtype), d.astype(dtype)


def regressors(x, taps):
    """The matrix that padasip needs. Building it is not counted against padasip."""
    return sliding_window_view(np.r_[np.zeros(taps - 1), x], taps)[:, ::-1].copy()


def compare(name, ours, peer, d, *, tolerance_db):
    """One row of the table. Both jobs return their outputs, which must be equally good."""
    settled = slice(len(d) // 2, None)
    residuals = [
        10 * np.log10(np.mean((d - np.ravel(job()))[settled] ** 2)) for job in (ours, peer)
    ]
    if not residuals[0] <= residuals[1] + tolerance_db:
        raise SystemExit(f"{name}: the residuals are {residuals} dB, so the work differs")
    our_time, peer_time = (1e9 * time / len(d) for time in best_times(ours, peer, rounds=7))
    return name, our_time, peer_time, peer_time / our_time


def beside_liquid(liquid):
    def run(function, taps, setting, x, d):
        output = np.empty_like(d)
        arrays = (array.ctypes.data_as(ctypes.c_void_p) for array in (x, d, output))
        function(taps, ctypes.c_float(setting), ctypes.c_long(len(d)), *arrays)
        return output

    def row(name, make, function, setting, taps, count):
        x, d = scene(taps, count, np.float32)
        return compare(
            f"{name}, {taps} taps",
            lambda: make(taps).adapt(x, d).output,
            lambda: run(function, taps, setting, x, d),
            d,
            tolerance_db=1,
        )

    for taps in (16, 32, 64, 100, 256, 1024, 4096):
        yield row("NLMS", tw.NLMS, liquid.nlms, STEP, taps, 200_000 if taps < 1024 else 60_000)
    for taps, count in ((8, 50_000), (32, 4000), (128, 600)):
        yield row("RLS", tw.RLS, liquid.rls, FORGETTING, taps, count)


def beside_padasip(padasip, taps=32):
    x, d = scene(taps, 24_000, np.float64)
    rows = regressors(x, taps)

    def our_nlms():
        return tw.NLMS(taps, step=STEP, ridge=RIDGE)

    def their_nlms():
        return padasip.filters.FilterNLMS(taps, mu=STEP, eps=RIDGE, w="zeros")

    def our_rls():
        return tw.RLS(taps, forgetting=FORGETTING, ridge=RIDGE).adapt(x, d).output

    def their_rls():
        return padasip.filters.FilterRLS(taps, mu=FORGETTING, eps=RIDGE, w="zeros").run(d, rows)[0]

    def our_blocks():
        f = our_nlms()
        return [f.adapt(*block).output for block in our_pieces]

    def their_blocks():
        f = their_nlms()
        return [f.run(*block)[0] for block in their_pieces]

    def our_samples():
        f, outputs = our_nlms(), []
        for sample, target in zip(x_list, d_list, strict=True):
            outputs.append(f.push(sample))
            f.learn(target)
        return outputs

    def their_samples():
        f, outputs = their_nlms(), []
        for regressor, target in zip(row_list, d_list, strict=True):
            outputs.append(f.predict(regressor))
            f.adapt(target, regressor)
        return outputs

    starts = range(0, len(d), BLOCK)
    our_pieces = [(x[i : i + BLOCK], d[i : i + BLOCK]) for i in starts]
    their_pieces = [(d[i : i + BLOCK], rows[i : i + BLOCK]) for i in starts]
    x_list, d_list, row_list = x.tolist(), d.tolist(), list(rows)
    jobs = {
        "NLMS": (lambda: our_nlms().adapt(x, d).output, lambda: their_nlms().run(d, rows)[0]),
        "RLS": (our_rls, their_rls),
        f"NLMS on {BLOCK}-sample blocks": (our_blocks, their_blocks),
        "NLMS by push and learn": (our_samples, their_samples),
    }
    for name, (ours, theirs) in jobs.items():
        yield compare(f"{name}, {taps} taps", ours, theirs, d, tolerance_db=1e-6)


def main():
    if liquid := c_peer("liquid.c", "liquid", install="gcc libliquid-dev"):
        columns = ("float32", "tapwise", "liquid-dsp", "ratio")
        print_table("Nanoseconds a sample", columns, list(beside_liquid(liquid)))
    if padasip := python_peer("padasip"):
        columns = ("float64", "tapwise", "padasip", "ratio")
        print_table("Nanoseconds a sample", columns, list(beside_padasip(padasip)))


if __name__ == "__main__":
    main()
