"""Remove eye movements from an EEG with a spatial filter.

    python examples/eeg_eye_artefacts.py eeg_26ch.npy [--plot eeg.png]

The file holds (samples, 26) values at 250 Hz: 22 EEG channels, 3 EOG channels and an ECG.
"""

import argparse

import numpy as np
from matplotlib.figure import Figure
from scipy.ndimage import maximum_filter1d, uniform_filter1d

import tapwise as tw

RATE = 250
EEG, EOG = slice(0, 22), slice(22, 25)
FRONTAL, MIDDLE_EOG = 0, 23


def eye_movements(eog):
    """The samples within 0.2 s of a slow swing that is well above the usual."""
    swings = uniform_filter1d(eog - np.median(eog, axis=0), RATE // 10, axis=0)
    size = np.linalg.norm(swings, axis=1)
    return maximum_filter1d(size > 3 * np.median(size), 2 * RATE // 5)


def remove_artefact(channels, moving, learn_from=slice(None)):
    """Subtract the three sources that are strongest while the eyes move, relative to the rest."""
    centred = channels - channels.mean(axis=0)
    block, marks = centred[learn_from], moving[learn_from]
    tracker = tw.EigenTracker(3, forgetting=1).update(block, block, marks, ~marks)
    return channels - tracker.transform(centred) @ tracker.patterns.T


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("recording")
    parser.add_argument("--plot", metavar="FILE")
    arguments = parser.parse_args()

    channels = np.load(arguments.recording)[:, : EOG.stop].astype(float)
    moving = eye_movements(channels[:, EOG])
    # Learn from the first half and judge on the second.
    first, second = np.array_split(np.arange(len(channels)), 2)
    clean = remove_artefact(channels, moving, first)

    before, after, resting = channels[second, EEG], clean[second, EEG], ~moving[second]
    for name, eeg in (("before", before), ("after", after)):
        correlation = np.corrcoef(eeg[:, FRONTAL], channels[second, MIDDLE_EOG])[0, 1]
        excess = 10 * np.log10(eeg[~resting, FRONTAL].var() / eeg[resting, FRONTAL].var())
        print(
            f"{name}: the frontal channel is {excess:+.1f} dB while the eyes move, "
            f"and correlates with the EOG by {correlation:.2f}"
        )
    kept = np.corrcoef(before[resting].ravel(), after[resting].ravel())[0, 1]
    print(f"with the eyes at rest, the EEG before and after correlates by {kept:.2f}")

    if arguments.plot:
        figure = Figure(figsize=(11, 3.5), layout="constrained")
        axes, time = figure.subplots(), np.arange(len(clean)) / RATE
        axes.plot(time, channels[:, FRONTAL], color="0.7", linewidth=0.6, label="before")
        axes.plot(time, clean[:, FRONTAL], linewidth=0.6, label="after")
        axes.set(xlabel="time (s)", ylabel="frontal channel")
        axes.legend()
        figure.savefig(arguments.plot)


if __name__ == "__main__":
    main()
