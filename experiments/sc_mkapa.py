"""The three experiments of the SC-MKAPA paper: python -m experiments.sc_mkapa FOLDER

Prints our figures beside the paper's and writes one plot for each experiment.
Paper: doi:10.11999/JEIT190023. What it leaves unsaid is marked "assumed".
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import tapwise as tw
from benchmarks.harness import print_table
from tapwise.synthetic.noises import white
from tapwise.synthetic.series import distorted_noise, lagged, mackey_glass, switching_channel

WIDTHS = np.sqrt(0.5 / np.array([1, 0.5, 10]))  # from the paper's exp(−η |x − c|²)
STEP, RIDGE = 0.2, 5e-3
AUTO, FIXED, FINER = "AutoKernelFilter", "SC-MKAPA, fixed kernel", "NC-KAPA, thresholds ÷ 5"
PAPERS_METHODS = ("SC-MKAPA", "NC-MKAPA", "NC-KAPA", "KLMS", "LMS")
METHODS = (*PAPERS_METHODS, AUTO, FIXED, FINER)

# Table 2 of the paper, in dB, by the power of the nonlinearity.
PAPERS_TABLE = {
    1: (),
    2: (-71.2, -62.8, -67.2, -32.7, -25.6),
    3: (-62.1, -56.9, -60.6, -24.4, -19.3),
    6: (-33.9, -29.3, -30.2, -21.5, -17.8),
    7: (-18.3, -16.3, -15.2, -13.3, -12.9),
}


def make(method, taps, *, x_level=1.0, d_level=1.0, lms_step=STEP):
    """A fresh filter. The novelty thresholds are assumed: a tenth of each signal's level."""
    share = 0.02 if method == FINER else 0.1
    novelty = {"radius": share * x_level, "tolerance": share * d_level, "ridge": RIDGE}
    if method in ("SC-MKAPA", FIXED):
        kernel_step = 0 if method == FIXED else 0.01
        return tw.SCMKAPA(taps, initial_widths=WIDTHS, step=STEP, kernel_step=kernel_step)
    if method == "NC-MKAPA":
        return tw.MKAPA(taps, widths=WIDTHS, step=STEP, budget=2000, **novelty)
    if method in ("NC-KAPA", FINER):
        return tw.KAPA(taps, width=WIDTHS[0], step=STEP, budget=2000, **novelty)
    if method == "KLMS":
        return tw.KLMS(taps, width=WIDTHS[0], step=STEP)
    return tw.LMS(taps, step=lms_step) if method == "LMS" else tw.AutoKernelFilter(taps)


def cancel_noise(method, seed, power):
    """The errors of one run, and the final size. The paper feeds the last output back."""
    u, noise = distorted_noise(2002, seed, power=power)  # assumed: white noise, 2000 samples
    rows, noise = np.column_stack([u[2:], u[1:-1], u[:-2], np.zeros(2000)]), noise[2:]
    f = make(method, 1, x_level=u.std(), d_level=noise.std())
    if method == AUTO:
        return f.adapt(rows[:, :3], noise).error, f.size
    errors = np.empty(len(noise))
    for t in range(len(noise)):
        run = f.adapt(rows[t : t + 1], noise[t : t + 1])
        errors[t], rows[t + 1 : t + 2, 3] = run.error[0], run.output[0]
    return errors, getattr(f, "size", 0)


def equalize(method, seed):
    """The errors of one run, the final size, and which symbols were decided wrongly."""
    received, symbols = switching_channel(1500, seed)
    f = make(method, 3, lms_step=0.02)  # LMS diverges at the paper's step
    run = f.adapt(received, symbols)
    return run.error, getattr(f, "size", 0), run.output * symbols <= 0


def forecast(method, seed, series):
    """The frozen filter's test error power after every 10 training samples, and the final size."""
    rows, following = lagged(series[40 * seed :][:407] + 0.04 * white(407, seed), 7)  # assumed
    f, powers = make(method, 1, x_level=rows.std(), d_level=following.std()), []
    for start in range(0, 300, 10):
        f.adapt(rows[start : start + 10], following[start : start + 10])
        powers.append(np.mean((following[300:] - f.apply(rows[300:])) ** 2))
    return powers, getattr(f, "size", 0)


def repeat(trial, method, runs, *arguments):
    """Each result of a trial as an array, with a row for each seed."""
    results = [trial(method, seed, *arguments) for seed in range(runs)]
    return [np.array(column) for column in zip(*results, strict=True)]


def decibels(powers):
    return f"{10 * np.log10(np.mean(powers)):.1f}".replace("-", "−")


def centres(sizes):
    return round(sizes.mean()) or None


def plot(curves, samples_a_point, title, path):
    figure = Figure(figsize=(9, 4.5), layout="constrained")
    axes = figure.subplots()
    for method in (*PAPERS_METHODS, AUTO):
        samples = samples_a_point * np.arange(1, len(curves[method]) + 1)
        axes.plot(samples, 10 * np.log10(curves[method]), label=method)
    axes.set(title=title, xlabel="samples learned", ylabel="mean squared error, dB")
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right upper")
    figure.savefig(path, dpi=120)


def learning_curve(errors):
    return (errors**2).mean(axis=0).reshape(-1, 20).mean(axis=1)


def noise_cancellation(folder, runs):
    rows, curves = [], {}
    for index, method in enumerate(METHODS):
        cells = []
        for power, paper in PAPERS_TABLE.items():
            errors, sizes = repeat(cancel_noise, method, runs, power)
            theirs = f" ({paper[index]})".replace("-", "−") if index < len(paper) else ""
            cells.append(decibels(errors[:, -500:] ** 2) + theirs)
            if power == 1:
                curves[method], size = learning_curve(errors), centres(sizes)
        rows.append([method, *cells, size])
    columns = ["method", *(f"N = {power}" for power in PAPERS_TABLE), "centres, N = 1"]
    print_table("Noise cancellation: error in dB, with the paper's in brackets", columns, rows)
    print("\nThe paper's table does not reproduce: in its model a larger N is more linear.")
    plot(curves, 20, "Noise cancellation, N = 1", folder / "sc_mkapa_cancellation.png")


def equalization(folder, runs):
    rows, curves = [], {}
    for method in METHODS:
        errors, sizes, wrong = repeat(equalize, method, runs)
        spans = (errors[:, 400:500], errors[:, 500:600], errors[:, -500:])
        scores = (decibels(span**2) for span in spans)
        rows.append([method, *scores, f"{wrong[:, -500:].mean():.1%}", centres(sizes)])
        curves[method] = learning_curve(errors)
    columns = ["method", "samples 400–500", "500–600", "last 500", "bit errors", "centres"]
    print_table("Equalization with a switch at sample 500: error in dB", columns, rows)
    print("\nThe paper: SC-MKAPA recovers fastest and settles lowest. Only the first reproduces.")
    plot(curves, 20, "Equalization with a switch", folder / "sc_mkapa_equalization.png")


def prediction(folder, runs):
    series, rows, curves = mackey_glass(40 * runs + 407), [], {}
    for method in METHODS:
        powers, sizes = repeat(forecast, method, runs, series - series.mean())
        rows.append([method, decibels(powers[:, -1]), centres(sizes)])
        curves[method] = powers.mean(axis=0)
    print_table("Mackey-Glass prediction", ["method", "test error, dB", "centres"], rows)
    print("\nThe paper: SC-MKAPA leads clearly. That does not reproduce; its small size does.")
    plot(curves, 10, "Mackey-Glass prediction, test error", folder / "sc_mkapa_prediction.png")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to write the plots")
    parser.add_argument("--runs", type=int, default=20, help="seeds; prediction takes twice these")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    noise_cancellation(arguments.folder, arguments.runs)
    equalization(arguments.folder, arguments.runs)
    prediction(arguments.folder, 2 * arguments.runs)


if __name__ == "__main__":
    main()
