"""FxLMS beside the same loop in NumPy: python -m benchmarks.noise_control"""

import numpy as np

import tapwise as tw
from benchmarks.harness import best_times, print_table
from tapwise.synthetic.channels import decaying_path
from tapwise.synthetic.noises import white

COUNT, BLOCK, STEP, RIDGE = 12_800, 64, 0.01, 1.0


def in_numpy(x, noise, taps, path):
    """The closed loop. The filtered reference is made beforehand, which flatters it."""
    filtered = np.r_[np.zeros(taps - 1), np.convolve(x, path)[: len(x)]]
    x, played, path = (
        np.r_[np.zeros(taps - 1), x],
        np.zeros(len(x) + len(path) - 1),
        path[::-1].copy(),
    )
    weights, error = np.zeros(taps), np.empty(len(noise))
    for n in range(len(noise)):
        u = filtered[n : n + taps]
        played[n + len(path) - 1] = weights @ x[n : n + taps]
        error[n] = noise[n] + path @ played[n : n + len(path)]
        weights -= STEP * error[n] / (RIDGE + u @ u) * u
    return error


def row(taps, path_taps):
    x, path = white(COUNT, 0), decaying_path(path_taps, 1)
    noise = np.roll(x, path_taps)

    def controller():
        return tw.FxLMS(taps, path, step=STEP, ridge=RIDGE)

    error = controller().simulate(x, noise).error
    np.testing.assert_allclose(error, in_numpy(x, noise, taps, path), atol=1e-9)

    def in_blocks():
        f = controller()
        for block in zip(x.reshape(-1, BLOCK), error.reshape(-1, BLOCK), strict=True):
            f.adapt(*block)

    def live():
        f = controller()
        for sample, heard in zip(x.tolist(), error.tolist(), strict=True):
            f.push(sample)
            f.learn(heard)

    jobs = (
        lambda: controller().simulate(x, noise),
        in_blocks,
        live,
        lambda: in_numpy(x, noise, taps, path),
    )
    return taps, path_taps, *(1e9 * time / COUNT for time in best_times(*jobs, rounds=3))


if __name__ == "__main__":
    columns = (
        "taps",
        "secondary taps",
        "simulate",
        f"adapt, blocks of {BLOCK}",
        "push and learn",
        "NumPy",
    )
    print_table("Nanoseconds a sample", columns, [row(32, 32), row(128, 64), row(512, 256)])
