"""Pull a child's heartbeat out of eight leads on the mother's skin.

    python examples/foetal_heartbeat.py foetal_ecg.csv [--plot foetal.png]

The file has a header and, at 250 Hz, five abdominal leads, three chest leads, and two columns that
mark the mother's and the child's beats. The marks serve only to check the result.
"""

import argparse

import numpy as np
from matplotlib.figure import Figure
from scipy.ndimage import maximum_filter1d
from scipy.signal import butter, find_peaks, sosfiltfilt

import tapwise as tw

RATE = 250
LEADS, CHEST, CHILD_MARKS = slice(0, 8), slice(5, 8), 9


def beats_in(trace, most_per_minute):
    """The peaks that reach half the height of the tall ones."""
    size = np.abs(trace)
    return find_peaks(size, np.quantile(size, 0.995) / 2, distance=60 * RATE // most_per_minute)[0]


def around(beats, seconds, count):
    """The samples within `seconds` of a beat."""
    return maximum_filter1d(np.isin(np.arange(count), beats), 2 * round(seconds * RATE) + 1)


def strongest(leads, wanted, unwanted):
    """The mixture of leads with the most power in the wanted samples, relative to the unwanted."""
    tracker = tw.EigenTracker(1, forgetting=1).update(leads, leads, wanted, unwanted)
    return tracker.transform(leads)[:, 0]


def child_trace(leads):
    """The child's ECG and its beats."""
    leads = sosfiltfilt(butter(2, 3, "highpass", fs=RATE, output="sos"), leads, axis=0)
    mother = around(beats_in(np.linalg.norm(leads[:, CHEST], axis=1), 150), 0.06, len(leads))

    # A first look: what is strongest between the mother's beats, relative to during them.
    trace = strongest(leads, ~mother, mother)

    # Then set the child's beats against everything else, and find them again.
    child = around(beats_in(trace, 200), 0.02, len(leads))
    trace = strongest(leads, child & ~mother, ~child)
    beats = beats_in(trace, 200)
    return trace * np.sign(np.median(trace[beats])), beats


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("recording")
    parser.add_argument("--plot", metavar="FILE")
    arguments = parser.parse_args()

    table = np.loadtxt(arguments.recording, delimiter=",", skiprows=1)
    trace, beats = child_trace(table[:, LEADS])
    marks = np.flatnonzero(table[:, CHILD_MARKS])
    distances = np.abs(beats[:, np.newaxis] - marks).min(axis=0)
    print(f"{len(beats)} beats, {60 * RATE / np.median(np.diff(beats)):.0f} a minute")
    print(f"{np.sum(distances <= 3)} of the {len(marks)} marked beats are met within 3 samples")
    near = around(marks, 0.02, len(trace))
    for name, signal in (("first lead", table[:, 0]), ("extracted", trace)):
        ratio = 10 * np.log10(signal[near].var() / signal[~near].var())
        print(f"{name}: the child's beats are {ratio:+.1f} dB against the rest")

    if arguments.plot:
        figure = Figure(figsize=(11, 4.5), layout="constrained")
        (above, below), time = figure.subplots(2, sharex=True), np.arange(len(trace)) / RATE
        above.plot(time, table[:, 0], color="0.4", linewidth=0.8)
        below.plot(time, trace, time[beats], trace[beats], ".", linewidth=0.8)
        above.set(ylabel="first lead")
        below.set(xlabel="time (s)", ylabel="extracted")
        figure.savefig(arguments.plot)


if __name__ == "__main__":
    main()
