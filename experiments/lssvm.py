"""The five experiments of the paper on sparse multi-scale LS-SVM, beside its figures.

    python -m experiments.lssvm PLOTS [--robot-arm FILE] [--sunspots FILE] [--runs N]

The text that we had gives sizes, noise levels and settings, but no equations. So the test
functions, the RBF-wavelet and sinc kernels, and the error measure are assumed, and monthly sunspot
numbers stand in for its fourth data set. docs/lssvm.md says what reproduces and what does not.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import norm

import tapwise as tw
from benchmarks.harness import print_table
from benchmarks.regression_sets import arm_rows

SPARSITIES = (0.0, 0.5, 0.7, 0.8, 0.85, 0.9)
TABULATED = [SPARSITIES.index(sparsity) for sparsity in (0.0, 0.5, 0.9)]
# Each kernel's γ and σ² of both scales in the first experiment, and the NMSE that the paper gives.
KERNELS = {
    "rbf_wavelet": ((50, 100), (0.5, 3.5), -47.2),
    "morlet": ((80, 150), (0.8, 4), -46.5),
    "mexican_hat": ((100, 200), (0.35, 6.25), -46.7),
    "rbf": ((100, 200), (0.3, 3), -44.8),
    "sinc": ((60, 220), (0.5, 5), -44.1),
}


@dataclass
class Experiment:
    title: str
    draw: Callable
    """Takes a generator; gives training rows and targets, then test rows and targets."""
    two_scales: tuple
    """The γ of each scale, then the σ²."""
    one_scale: tuple | None
    reported: str


def published(gammas, squared_widths, sparsity=0.0, kernel="rbf_wavelet"):
    widths, ridges = np.sqrt(squared_widths), 1 / np.array(gammas)
    return tw.MultiScaleLSSVR(kernel=kernel, widths=widths, ridges=ridges, sparsity=sparsity)


def halves(x, y, rng, noise=0.0):
    train, test = (np.sort(rows) for rows in np.array_split(rng.permutation(len(y)), 2))
    return x[train], y[train] + noise * rng.standard_normal(len(train)), x[test], y[test]


def two_peaks(count, noise, rng):
    x = np.linspace(0, 10, count)
    return halves(x[:, None], norm.pdf(x, 2, 0.3) + norm.pdf(x, 7, 1.2), rng, noise)


def sombrero(rng):
    x, edge = rng.uniform(-10, 10, (324, 2)), np.linspace(-10, 10, 40)
    grid = np.reshape(np.meshgrid(edge, edge), (2, -1)).T
    return x, np.sinc(np.hypot(*x.T) / np.pi), grid, np.sinc(np.hypot(*grid.T) / np.pi)


def unit_range(values):
    return (values - values.min(axis=0)) / np.ptp(values, axis=0)


def experiments(robot_arm, sunspots):
    yield Experiment(
        "1: two peaks", partial(two_peaks, 200, 0.05), KERNELS["rbf_wavelet"][:2], None, "−47.2"
    )
    yield Experiment(
        "2: more noise",
        partial(two_peaks, 400, 0.1),
        ((460, 200), (0.5, 0.2)),
        ((250,), (0.1,)),
        "two scales hold to 85% sparsity",
    )
    yield Experiment(
        "3: sinc surface",
        sombrero,
        ((2000, 50_000), (5.2, 1.6)),
        ((3200,), (3.05,)),
        "two: −73.0 / −73.0 / −52.9; one: −65.4 / −64.8 / −49.9",
    )
    if sunspots:
        series = np.loadtxt(sunspots, delimiter=",", skiprows=1, usecols=1, max_rows=400)
        draw = partial(halves, np.linspace(0, 10, 400)[:, None], unit_range(series))
        settings = ((230, 500), (0.3, 0.5)), ((200,), (0.2,))
        yield Experiment("4: sunspots", draw, *settings, "two scales better")
    else:
        print("Experiment 4 is left out: give --sunspots FILE")
    if robot_arm:
        rows = arm_rows(*np.loadtxt(robot_arm, delimiter=",", skiprows=1, unpack=True))
        settings = ((1600, 250_000), (0.4, 2)), ((2500,), (0.3,))
        draw = partial(halves, *map(unit_range, rows))
        yield Experiment("5: robot arm", draw, *settings, "two scales better")
    else:
        print("Experiment 5 is left out: give --robot-arm FILE")


def score(model, draws):
    """The mean NMSE in dB, and the mean number of support vectors."""
    found = []
    for x, y, test_x, test_y in draws:
        error = model.fit(x, y).predict(test_x) - test_y
        found.append(
            (10 * np.log10(error @ error / (test_y @ test_y)), len(model.support_vectors_))
        )
    return np.mean(found, axis=0)


def plot(experiment, draw, curves, automatic):
    x, y, test_x, test_y = draw
    figure = Figure(figsize=(11, 4), layout="constrained")
    figure.suptitle(f"Experiment {experiment.title}")
    fit, pruning = figure.subplots(1, 2)
    models = {"two scales": published(*experiment.two_scales), "SparseLSSVR": tw.SparseLSSVR()}
    if x.shape[1] == 1:
        fit.plot(x, y, ".", color="0.7", label="training")
        fit.plot(test_x, test_y, "k:", label="test")
    for colour, (name, model) in zip(("C0", "C2"), models.items(), strict=True):
        predicted = model.fit(x, y).predict(test_x)
        if x.shape[1] == 1:
            fit.plot(test_x, predicted, colour, label=name)
        else:
            fit.plot(test_y, predicted - test_y, f"{colour}.", ms=3, label=name)
    fit.set(xlabel="x", ylabel="y") if x.shape[1] == 1 else fit.set(xlabel="y", ylabel="error")
    for name, curve in curves.items():
        pruning.plot(SPARSITIES, curve, "o-", label=name)
    pruning.plot(1 - automatic[1] / len(y), automatic[0], "C2*", ms=12, label="SparseLSSVR")
    pruning.set(xlabel="sparsity", ylabel="test NMSE (dB)")
    fit.legend()
    pruning.legend()
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("plots", type=Path, help="the folder to write figures to")
    parser.add_argument("--robot-arm", type=Path, help="CSV with a header: torque, acceleration")
    parser.add_argument("--sunspots", type=Path, help="CSV with a header: month, number")
    parser.add_argument("--runs", type=int, default=10)
    arguments = parser.parse_args()
    arguments.plots.mkdir(parents=True, exist_ok=True)

    table = []
    for experiment in experiments(arguments.robot_arm, arguments.sunspots):
        draws = [experiment.draw(np.random.default_rng(seed)) for seed in range(arguments.runs)]
        settings = {"two scales": experiment.two_scales, "one scale": experiment.one_scale}
        curves = {
            name: np.array([score(published(*given, share), draws)[0] for share in SPARSITIES])
            for name, given in settings.items()
            if given
        }
        cells = {name: " / ".join(f"{v:.1f}" for v in c[TABULATED]) for name, c in curves.items()}
        automatic, tuned = score(tw.SparseLSSVR(), draws), score(tw.LSSVR(), draws)[0]
        ours = [*map(cells.get, settings), f"{tuned:.1f}", "{:.1f} ({:.0f})".format(*automatic)]
        table.append([experiment.title, *ours, experiment.reported])
        figure = plot(experiment, draws[0], curves, automatic)
        figure.savefig(arguments.plots / f"lssvm-{experiment.title[0]}.png", dpi=120)
    columns = ["experiment", "two scales", "one scale", "LSSVR()", "SparseLSSVR() (support)"]
    print_table("Test NMSE, dB: dense / 50% / 90% sparse", [*columns, "the paper"], table)

    draws = [two_peaks(200, 0.05, np.random.default_rng(seed)) for seed in range(arguments.runs)]
    table = [
        [kernel, score(published(*given, kernel=kernel), draws)[0], reported]
        for kernel, (*given, reported) in KERNELS.items()
    ]
    print_table("Experiment 1 by kernel, test NMSE in dB", ["kernel", "ours", "the paper"], table)


if __name__ == "__main__":
    main()
