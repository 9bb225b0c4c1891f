"""The self-stabilizing neural rule on fixed matrices: python -m experiments.eigen_rule FOLDER

Plots its convergence, its norm and its stability bound. Paper: doi:10.11999/JEIT200477. Only the
rule itself is taken from there; the bounds and these experiments are ours.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import tapwise as tw
from benchmarks.harness import print_table
from tapwise.synthetic.noises import white
from tapwise.synthetic.pencils import planted_pencil

SPECTRA = {
    "1 to 8": np.arange(1.0, 9),
    "spread 1e2": np.geomspace(1, 1e2, 8),
    "spread 1e4": np.geomspace(1, 1e4, 8),
}
STEP_SHARES = (0.5, 0.8, 0.9, 0.95, 0.98, 1.02, 1.05, 1.1, 1.2)


def start_with_norm(pencil, norm, seed):
    weights = white(len(pencil.values), seed)
    return pencil.vectors @ weights * np.sqrt(norm) / np.linalg.norm(weights)


def errors_db(pencil, history):
    return 10 * np.log10(pencil.error(history, pencil.vectors[:, : history.shape[2]]) + 1e-30)


def convergence(folder, starts=21):
    figure = Figure(figsize=(11, 4), layout="constrained")
    spreads, inflated = figure.subplots(1, 2, sharey=True)
    rows = []
    for name, values in SPECTRA.items():
        pencil, curves = planted_pencil(values, 0), []
        for seed in range(starts):
            run = tw.neural_eigenvectors(
                *pencil.covariances,
                step=1 / values[-1],
                iterations=round(200 + 15 * values[-1]),
                initial=start_with_norm(pencil, 1, seed),
                every=(every := 1 + int(values[-1] // 200)),
            )
            curves.append(errors_db(pencil, run.history)[:, 0])
        median = np.median(curves, axis=0)
        spreads.semilogx(1 + every * np.arange(len(median)), median, label=name)
        rows.append([name, every * int(np.argmax(median < -60))])
    spreads.set(title="The minor vector, step 1/λn", ylabel="error (dB)", ylim=(-120, 5))

    pencil = planted_pencil(SPECTRA["1 to 8"], 0)
    for inflation, style in ((8, "-"), (2.1, "--"), (1.9, ":")):
        run = tw.neural_eigenvectors(
            *pencil.covariances, 3, step=1 / 32, inflation=inflation, iterations=6000, every=1
        )
        inflated.semilogx(errors_db(pencil, run.history)[:, 2], style, label=f"σ = {inflation}")
    inflated.set(title="The third vector of 1 to 8 needs σ > 2")
    for axes in (spreads, inflated):
        axes.set_xlabel("iteration")
        axes.legend()
    figure.savefig(folder / "eigen_rule_convergence.png")
    print_table("Iterations to −60 dB, median", ["eigenvalues", "iterations"], rows)


def norm(folder):
    pencil = planted_pencil(SPECTRA["1 to 8"], 0)
    signal, noise = pencil.covariances
    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    for first in (0.05, 0.3, 0.6, 1.0, 1.5, 2.0):
        initial = start_with_norm(pencil, first, 1)
        run = tw.neural_eigenvectors(
            signal, noise, step=1 / 32, iterations=150, initial=initial, every=1
        )
        path = run.history[..., 0]
        axes.plot(np.vecdot(path, path @ noise))
    axes.set(title="The norm settles by itself", xlabel="iteration", ylabel="$w^H R_x w$")
    figure.savefig(folder / "eigen_rule_norm.png")


def converges(pencil, step, initial):
    try:
        run = tw.neural_eigenvectors(
            *pencil.covariances, step=step, iterations=4000, initial=initial
        )
    except tw.DivergenceError:
        return False
    return bool(run.converged[0])


def stability(folder, pencils=200):
    """Half of the pencils are complex, and half have the narrow spectra that 1/λ1 limits."""
    counts = np.zeros(len(STEP_SHARES), int)
    for seed in range(pencils):
        rng = np.random.default_rng(seed)
        gaps = rng.uniform(0.5, 1.5, 7) * (0.15 if seed % 4 < 2 else 1.5)
        values = 1 + np.append(0, gaps.cumsum())
        pencil = planted_pencil(values, rng, is_complex=seed % 2 == 1)
        bound = min(1 / values[0], 2 / (values[-1] - values[0]))
        near = pencil.vectors[:, 0] + start_with_norm(pencil, 1e-6, rng)
        counts += [converges(pencil, share * bound, near) for share in STEP_SHARES]
    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(STEP_SHARES, counts, "o-")
    axes.axvline(1, color="0.5", linestyle="--")
    axes.set(xlabel="step / min(1/λ1, 2/(λn − λ1))", ylabel=f"pencils that converge, of {pencils}")
    figure.savefig(folder / "eigen_rule_stability.png")
    columns = ["step / bound", *map(str, STEP_SHARES)]
    print_table("The stability bound", columns, [[f"converge, of {pencils}", *counts]])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to write the plots")
    plots = parser.parse_args().folder
    plots.mkdir(parents=True, exist_ok=True)
    for experiment in (convergence, norm, stability):
        experiment(plots)
