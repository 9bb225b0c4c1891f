"""Seven regression problems, each split into training and test rows."""

from pathlib import Path

import numpy as np
from sklearn.datasets import load_diabetes, make_friedman1


def recording(folder, name):
    """The columns of a recording."""
    return np.loadtxt(Path(folder) / f"{name}.csv", delimiter=",", skiprows=1, unpack=True)


def lagged(target, *sources):
    """Rows of past values, from pairs of a signal and its lags, and the target of each row."""
    start = max(max(lags) for _, lags in sources)
    columns = [signal[start - k : len(signal) - k] for signal, lags in sources for k in lags]
    return np.column_stack(columns), target[start:]


def split(x, y, train, test):
    return x[train], y[train], x[test], y[test]


def shuffled(x, y, count, seed=0):
    order = np.random.default_rng(seed).permutation(len(y))
    return split(x, y, order[:count], order[count:])


def arm_rows(torque, acceleration):
    """The robot arm's torque from its last five values and the last four accelerations."""
    return lagged(torque, (torque, range(1, 6)), (acceleration, range(1, 5)))


def silverbox(folder, rows=1000):
    u, y = recording(folder, "silverbox")
    x, y = lagged(y, (u, range(4)), (y, range(1, 4)))
    return split(x, y, slice(41_000, 41_000 + rows), slice(121_000, 126_000))


def friedman(rows=1000, seed=0, features=10):
    train = make_friedman1(rows, features, noise=1, random_state=seed)
    return *train, *make_friedman1(5000, features, noise=0, random_state=100)


def doppler(rows=1000, seed=0):
    def curve(x):
        return np.sqrt(x * (1 - x)) * np.sin(2.1 * np.pi / (x + 0.05))

    rng = np.random.default_rng(seed)
    x, grid = rng.uniform(size=rows), np.linspace(0, 1, 2000)
    return x[:, None], curve(x) + 0.05 * rng.standard_normal(rows), grid[:, None], curve(grid)


def seven_sets(folder):
    """Each problem by name: training rows and targets, then test rows and targets."""
    laser = recording(folder, "santafe_laser")
    runs = np.split(recording(folder, "cascaded_tanks"), 2, axis=1)
    tanks = [lagged(y, (u, range(1, 4)), (y, range(1, 4))) for u, y in runs]
    return {
        "robot arm": shuffled(*arm_rows(*recording(folder, "robot_arm")), 510),
        "laser": split(*lagged(laser, (laser, range(1, 9))), slice(1000), slice(-4000, None)),
        "Silverbox": silverbox(folder),
        "tanks": (*tanks[0], *tanks[1]),
        "diabetes": shuffled(*load_diabetes(return_X_y=True), 342),
        "Friedman 1": friedman(),
        "Doppler": doppler(),
    }
