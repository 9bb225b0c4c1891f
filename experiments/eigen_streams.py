"""How closely EigenTracker follows eigh on streams: python -m experiments.eigen_streams

An error is the squared sine of an angle in the metric of the noise, in dB.
"""

import numpy as np
import scipy.linalg

import tapwise as tw
from benchmarks.harness import print_table
from tapwise.synthetic.noises import white
from tapwise.synthetic.pencils import planted_pencil
from tapwise.synthetic.trials import drifting_head

RUNS, SAMPLES, EVERY = 10, 12_000, 200
SPECTRA = {"1 to 8": np.arange(1.0, 9)} | {
    f"spread 1e{power}": np.geomspace(1, 10**power, 8) for power in (2, 4, 6)
}
METHODS = ("power", "neural")


def decibels(errors):
    return 10 * np.log10(np.mean(errors))


def settled(y, x, method, **settings):
    """The three minor vectors and values over the second half of the streams."""
    track = tw.EigenTracker(3, "minor", method, **settings).track(y, x, every=EVERY)
    return track.vectors[len(track.values) // 2 :], track.values[len(track.values) // 2 :]


def accuracy(is_complex):
    rows = {name: [name] for name in ("eigh", *METHODS, "power's eigenvalues, worst error")}
    for spectrum in SPECTRA.values():
        errors, worst = {name: [] for name in ("eigh", *METHODS)}, 0
        for seed in range(RUNS):
            pencil = planted_pencil(spectrum, seed, is_complex=is_complex)
            streams = pencil.streams(SAMPLES, RUNS + seed)
            found = {method: settled(*streams, method) for method in METHODS}
            exact, values = found["eigh"] = settled(*streams, "exact", loading=1e-12)
            worst = max(worst, np.abs(found["power"][1] / values - 1).max())
            for name, (vectors, _) in found.items():
                errors[name].append(
                    [pencil.error(vectors, v) for v in (pencil.vectors[:, :3], exact)]
                )
        for name, pairs in errors.items():
            truth, dense = np.swapaxes(pairs, 0, 1)
            beside = "" if name == "eigh" else f" ({decibels(dense):.0f})"
            rows[name].append(f"{decibels(truth):.1f}{beside}")
        rows["power's eigenvalues, worst error"].append(f"{worst:.2%}")
    title = f"{'Complex' if is_complex else 'Real'} streams: error against the truth (against eigh)"
    print_table(title, ["", *SPECTRA], list(rows.values()))


def hard_channels():
    """Eight sound channels are spread over others, and the filters are mapped back."""
    cases = {
        "average reference": (100, np.eye(9)[:, :8] - 1 / 9),
        "dead channel": (100, np.eye(9)[:, 1:]),
        "duplicate channel": (100, np.eye(8)[[0, *range(8)]]),
        "rank 8 in 64 channels": (100, white((64, 8), 0)),
        "noise of condition 1e8": (1e8, np.eye(8)),
    }
    rows = []
    for name, (condition, spreading) in cases.items():
        errors = {method: [] for method in METHODS}
        for seed in range(RUNS):
            pencil = planted_pencil(SPECTRA["spread 1e2"], seed, condition=condition)
            y, x = pencil.streams(SAMPLES, RUNS + seed)
            exact, _ = settled(y, x, "exact", loading=1e-12)
            for method, found in errors.items():
                vectors, _ = settled(y @ spreading.T, x @ spreading.T, method)
                found.append(pencil.error(spreading.T @ vectors, exact))
        rows.append([name, *map(decibels, errors.values())])
    print_table("Hard channels: error against eigh of the sound ones", ["", *METHODS], rows)


def long_run(blocks=1000, length=10_000):
    pencil, rng = planted_pencil(np.geomspace(1, 100, 4), 0), np.random.default_rng(1)
    trackers = [tw.EigenTracker(2, "minor", method) for method in ("exact", *METHODS)]
    errors = []
    for _ in range(blocks):
        streams = pencil.streams(length, rng)
        exact, *others = (tracker.update(*streams).vectors for tracker in trackers)
        errors.append([pencil.error(vectors, exact) for vectors in others])
    rows = [
        [method, decibels(own[: blocks // 10]), decibels(own[-blocks // 10 :])]
        for method, own in zip(METHODS, np.swapaxes(errors, 0, 1), strict=True)
    ]
    print_table("Ten million samples: error against eigh", ["", "first tenth", "last tenth"], rows)


class Ends:
    """CSP from two trackers, one for each end of the spectrum."""

    def __init__(self, method):
        self.trackers = [tw.EigenTracker(1, which, method) for which in ("principal", "minor")]

    def partial_fit(self, X, y):
        samples, second = np.concatenate(X.mT), np.repeat(y, X.shape[2])
        for tracker in self.trackers:
            tracker.update(samples, samples, 1 - second, second)

    def transform(self, X):
        return np.array([np.mean(t.transform(X[0].T) ** 2) / (1 + t.values) for t in self.trackers])


class DenseEnds:
    """The same from covariances kept in NumPy, and a loaded eigh for every trial."""

    def __init__(self):
        self.sums, self.weights = [0, 0], [0, 0]

    def partial_fit(self, X, y):
        shares = 0.999 ** np.arange(X.shape[2])[::-1]
        for trial, k in zip(X, y, strict=True):
            self.sums[k] = 0.999 * shares[0] * self.sums[k] + (trial * shares) @ trial.T
            self.weights[k] = 0.999 * shares[0] * self.weights[k] + shares.sum()

    def transform(self, X):
        A, B = (total / weight for total, weight in zip(self.sums, self.weights, strict=True))
        powers = []
        for top, bottom in ((A, B), (B, A)):
            loaded = bottom + 1e-10 * bottom.diagonal().mean() * np.eye(len(A))
            w = scipy.linalg.eigh(top, loaded)[1][:, -1]
            powers.append(np.mean((w @ X[0]) ** 2) / (w @ (A + B) @ w))
        return np.array(powers)


def drifting_csp(first=40):
    def csp():
        return tw.CSP(2, forgetting=0.999, component_order="alternate")

    makers = {
        "CSP.partial_fit": (csp, True),
        "two EigenTrackers": (lambda: Ends("power"), True),
        "loaded eigh for every trial": (DenseEnds, True),
        f"CSP frozen after {first} trials": (csp, False),
    }
    scores = {name: [] for name in makers}
    for X, y in map(drifting_head, range(RUNS)):
        for name, (make, adapts) in makers.items():
            model, right = make(), []
            model.partial_fit(X[:first], y[:first])
            for trial, label in zip(X[first:, np.newaxis], y[first:, np.newaxis], strict=True):
                right.append(model.transform(trial).argmax() == label[0])
                if adapts:
                    model.partial_fit(trial, label)
            scores[name].append(100 * np.mean(right))
    rows = [[name, np.mean(found), min(found)] for name, found in scores.items()]
    print_table("CSP on a drifting head: trials named rightly, %", ["", "mean", "worst"], rows)


if __name__ == "__main__":
    accuracy(is_complex=False)
    accuracy(is_complex=True)
    hard_channels()
    long_run()
    drifting_csp()
