"""The three experiments of the FT-MCC paper: python -m experiments.ft_mcc FOLDER

Prints our figures beside the paper's findings and writes one plot for each experiment.
Paper: doi:10.13700/j.bh.1001-5965.2015.0137. What it leaves unsaid is marked "assumed".
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numba
import numpy as np
from matplotlib.figure import Figure

import tapwise as tw
from benchmarks.harness import print_table
from tapwise.synthetic.channels import through_paths
from tapwise.synthetic.noises import impulsive, stable, white

SAMPLES, STEP, MAX_TAPS = 15_000, 0.01, 150
SPARSE_PATH = np.array([0.6964, 0.6207, 0, 0.2471, 0.2202, 0, 0, 0.1238, 0, 0, 0.0696])
SWITCHED_LENGTHS = (20, 40, 20)  # assumed
START, MARGIN = 30, 10
SETTLED = np.arange(SAMPLES) % 5000 >= 3000

# Margin, leak and length step, with what the paper sees.
FIRST_SETTINGS = {
    (3, 0.001, 20): "12–15, mostly 15",
    (2, 0.001, 20): "trapped at 5 and 8",
    (3, 0.01, 20): "slower, noisier",
    (3, 0.001, 80): "fast, very noisy",
    (3, 0.01, 80): "no better",
}


class Score(NamedTuple):
    """Medians over the runs, and the lengths of the first run."""

    in_range: float
    deviation: float
    excess_db: float
    lengths: np.ndarray


@numba.njit
def stepped_length_lms(x, d, segmented):
    """SF-LMS if `segmented`, else GD-LMS: LMS whose length moves in whole steps.

    Both are rebuilt from their descriptions; the hold of 100 samples and the sum over 10 are
    assumed. Returns the outputs and the lengths.
    """
    w, u = np.zeros(MAX_TAPS), np.zeros(MAX_TAPS)
    outputs, lengths = np.empty(len(x)), np.empty(len(x))
    length, full, short, held = START, 0.0, 0.0, 0
    forgetting = 0.99 if segmented else 1.0
    for n in range(len(x)):
        for k in range(MAX_TAPS - 1, 0, -1):
            u[k] = u[k - 1]
        u[0] = x[n]
        y = tail = 0.0
        for k in range(length):
            y += w[k] * u[k]
            tail += w[k] * u[k] * (k >= length - MARGIN)
        error = d[n] - y
        for k in range(length):
            w[k] += STEP * error * u[k]
        full = forgetting * full + error**2
        short = forgetting * short + (error + tail) ** 2
        held += 1
        if held >= (100 if segmented else 10):
            length += (MARGIN if segmented else 1) * (1 if full <= short else -1)
            length = min(max(length, MARGIN + 1), MAX_TAPS)
            for k in range(length, MAX_TAPS):
                w[k] = 0
            full, short, held = 0.0, 0.0, 0
        outputs[n], lengths[n] = y, length
    return outputs, lengths


def method(kind, *arguments, **settings):
    def run(x, d):
        result = kind(*arguments, **settings).adapt(x, d, record="length")
        return result.output, result.history["length"]

    return run


def fractional(kind, length_step=30, **settings):
    shared = {"step": STEP, "margin": MARGIN, "length_leak": 0.001, "max_taps": MAX_TAPS}
    return method(kind, START, length_step=length_step, **shared, **settings)


# Each method of the second experiment, with what the paper sees.
METHODS = {
    "FT-MCC, σ = 1": (fractional(tw.FTMCC, width=1), ""),
    "FT-MCC, σ = 2": (fractional(tw.FTMCC, width=2), ""),
    "FT-MCC, σ = 4": (fractional(tw.FTMCC, width=4), "in range"),
    "FT-MCC, σ = 8": (fractional(tw.FTMCC, width=8), ""),
    "FT-LMS": (fractional(tw.FTLMS), "unsteady"),
    "FT-LMS, γ = 0.3": (fractional(tw.FTLMS, length_step=0.3), ""),
    "SF-LMS": (lambda x, d: stepped_length_lms(x, d, True), "square wave"),
    "GD-LMS": (lambda x, d: stepped_length_lms(x, d, False), "no convergence"),
    "AutoFilter": (method(tw.AutoFilter, max_taps=MAX_TAPS), ""),
}


def sparse_path_lengths(margin, leak, length_step, runs=20):
    """The first experiment: the lengths over time, a row for each run. σ = 2 is assumed."""
    settings = {"margin": margin, "length_leak": leak, "length_step": length_step}
    run = method(tw.FTMCC, 5, step=STEP, width=2, max_taps=MAX_TAPS, **settings)
    lengths = []
    for seed in range(runs):
        rng = np.random.default_rng(seed)
        x = white(SAMPLES, rng)
        noise = stable(SAMPLES, rng, index=1.5, dispersion=0.1)
        lengths.append(run(x, through_paths(x, [SPARSE_PATH]) + noise)[1])
    return np.array(lengths)


def summarize_lengths(lengths):
    """Medians of the settled length, its deviation, its time too short, and its rise time."""
    settled, enough = lengths[:, 5000:], len(SPARSE_PATH)
    figures = (
        np.median(settled, axis=1),
        settled.std(axis=1),
        (settled < enough).mean(axis=1),
        (lengths >= enough).argmax(axis=1),
    )
    return [float(np.median(figure)) for figure in figures]


def switched_path(run, share, runs=20):
    """The second and third experiments: the path changes twice, under a `share` of impulses."""
    truth = np.repeat(SWITCHED_LENGTHS, SAMPLES // 3)
    rows, all_lengths = [], []
    for seed in range(runs):
        rng = np.random.default_rng(seed)
        x, first, second = (white(count, rng) for count in (SAMPLES, *SWITCHED_LENGTHS[:2]))
        clean = through_paths(x, [first, second, first])
        noise = impulsive(SAMPLES, rng, share=share, variance=0.01, impulse_variance=100)  # assumed
        output, lengths = run(x, clean + noise)
        surplus = (lengths - truth)[SETTLED]
        in_range = np.mean((surplus >= 0) & (surplus <= MARGIN + 1))
        excess = 10 * np.log10(np.mean((output - clean)[SETTLED] ** 2))
        rows.append((in_range, surplus.reshape(3, -1).std(axis=1).mean(), excess))
        all_lengths.append(lengths)
    return Score(*np.median(rows, axis=0).tolist(), all_lengths[0])


def plot_lengths(curves, truth, path):
    figure = Figure(figsize=(8, 1.3 * len(curves) + 0.5), layout="constrained")
    panels = figure.subplots(len(curves), sharex=True)
    for axes, (name, lengths) in zip(panels, curves.items(), strict=True):
        axes.plot(lengths, linewidth=0.7)
        axes.plot(np.repeat(truth, SAMPLES // len(truth)), "k:", linewidth=1)
        axes.set(ylabel="taps", ylim=(0, None))
        axes.set_title(name, loc="left", fontsize="medium")
    panels[-1].set_xlabel("sample (dotted: the true length)")
    figure.savefig(path)


def first_experiment(folder):
    rows, curves = [], {}
    for setting, paper in FIRST_SETTINGS.items():
        lengths, name = sparse_path_lengths(*setting), ", ".join(map(str, setting))
        length, deviation, short, rise = summarize_lengths(lengths)
        rows.append((name, paper, f"{length:.0f} ± {deviation:.1f}", f"{short:.0%}", f"{rise:.0f}"))
        curves[f"Δ, α, γ = {name}"] = lengths[0]
    columns = ("Δ, α, γ", "paper", "length", "time under 11 taps", "samples to reach 11")
    print_table("Experiment 1", columns, rows)
    plot_lengths(curves, [len(SPARSE_PATH)], folder / "ft_mcc_1.png")


def second_experiment(folder):
    scores = {name: switched_path(run, 0.05) for name, (run, _) in METHODS.items()}
    rows = [
        (name, METHODS[name][1], f"{s.in_range:.0%}", f"{s.deviation:.1f}", f"{s.excess_db:.1f}")
        for name, s in scores.items()
    ]
    print_table("Experiment 2", ("method", "paper", "in range", "deviation", "excess, dB"), rows)
    curves = {name: score.lengths for name, score in scores.items()}
    plot_lengths(curves, SWITCHED_LENGTHS, folder / "ft_mcc_2.png")


def third_experiment(folder):
    rows, curves = [], {}
    for share, paper in {0: "steady", 0.1: "less so", 0.2: "less still", 0.5: "least"}.items():
        ours, auto = (switched_path(METHODS[n][0], share) for n in ("FT-MCC, σ = 4", "AutoFilter"))
        figures = (f"{figure:.1f}" for figure in (ours.deviation, ours.excess_db, auto.excess_db))
        rows.append((f"{share:.0%}", paper, *figures))
        curves[f"{share:.0%} impulses"] = ours.lengths
    columns = ("impulses", "paper", "deviation", "excess, dB", "AutoFilter's excess, dB")
    print_table("Experiment 3", columns, rows)
    plot_lengths(curves, SWITCHED_LENGTHS, folder / "ft_mcc_3.png")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to write the plots")
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    for experiment in (first_experiment, second_experiment, third_experiment):
        experiment(folder)


if __name__ == "__main__":
    main()
