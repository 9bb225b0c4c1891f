"""Free-run error of ``identify(nonlinear=True)`` beside the linear model and SysIdentPy.

    python -m benchmarks.nonlinear_systems RECORDINGS [--cache FILE]

Every model is given the first samples of the test output, which are not scored. SysIdentPy's
polynomial NARX model takes the lags and degree that run best over the last quarter of the
training data. With ``--cache`` its figures are kept in a JSON file and reused.
"""

import argparse
import time
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

import tapwise as tw
from benchmarks.harness import print_table, python_peer
from benchmarks.lssvm import cached
from benchmarks.regression_sets import recording

GIVEN = 50
SPLITS = {
    "Silverbox, multisine": ("silverbox", slice(40_650, 105_700), slice(105_700, 127_400)),
    "Silverbox, rising noise": ("silverbox", slice(40_650, 105_700), slice(100, 40_575)),
    "cascaded tanks": ("cascaded_tanks", slice(1024), slice(1024, None)),
    "robot arm": ("robot_arm", slice(700), slice(700, None)),
    "heat exchanger": ("heat_exchanger", slice(3000), slice(3000, None)),
    "power amplifier": ("power_amplifier", slice(23_040), slice(30_720, None)),
}
PEER_SHAPES = [*product((2, 3, 5, 8), (1, 2)), (2, 3), (3, 3)]
PEER_SAMPLES, PEER_TERMS = 8000, 30


def rmse(y, simulated):
    error = np.sqrt(np.mean(abs(y - simulated)[GIVEN:] ** 2))
    return float(error) if np.isfinite(error) else np.inf


def peer_model(x, y, lags, degree):
    from sysidentpy.basis_function import Polynomial
    from sysidentpy.model_structure_selection import FROLS
    from sysidentpy.parameter_estimation import LeastSquares

    # Its input lags start at 1, so the input is advanced to let it see the present sample too.
    model = FROLS(
        ylag=lags,
        xlag=lags + 1,
        basis_function=Polynomial(degree=degree),
        estimator=LeastSquares(),
        info_criteria="bic",
        n_info_values=min(PEER_TERMS, 2 * lags + 1) if degree == 1 else PEER_TERMS,
    )
    return model.fit(X=np.roll(x, -1)[:, None], y=y[:, None])


def peer_error(model, x, y):
    start = GIVEN - model.max_lag
    run = model.predict(X=np.roll(x, -1)[start:, None], y=y[start:GIVEN, None])
    return rmse(y, np.r_[y[:start], run[:, 0]])


def sysidentpy(x, y, test_x, test_y):
    start = time.process_time()
    x, y = x[:PEER_SAMPLES], y[:PEER_SAMPLES]
    cut = len(y) * 3 // 4
    with np.errstate(all="ignore"):  # some of its models run off to infinity
        shape = min(
            PEER_SHAPES,
            key=lambda s: peer_error(peer_model(x[:cut], y[:cut], *s), x[cut:], y[cut:]),
        )
        model = peer_model(x, y, *shape)
        seconds = time.process_time() - start
        return {"rmse": peer_error(model, test_x, test_y), "fit": seconds, "shape": shape}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("recordings", type=Path)
    parser.add_argument("--cache", type=Path)
    arguments = parser.parse_args()
    has_peer = python_peer("sysidentpy")
    warm_up = np.random.default_rng(0).standard_normal(300)
    tw.identify(warm_up, np.cumsum(np.tanh(warm_up)), nonlinear=True)

    table = []
    for name, (file, train, test) in SPLITS.items():
        columns = recording(arguments.recordings, file)
        x, y = columns if len(columns) == 2 else columns[::2] + 1j * columns[1::2]
        start = time.process_time()
        found = tw.identify(x[train], y[train], nonlinear=True)
        seconds = time.process_time() - start
        print(f"{name}: {found}")
        errors = [
            rmse(y[test], each.simulate(x[test], initial=y[test][:GIVEN]))
            for each in (found, tw.identify(x[train], y[train]))
        ]
        peer = {}
        if has_peer and not np.iscomplexobj(y):
            job = partial(sysidentpy, x[train], y[train], x[test], y[test])
            peer = cached(arguments.cache, f"SysIdentPy {name}", job)
        cells = [
            error and f"{error:.3g} ({20 * np.log10(y[test][GIVEN:].std() / error):.1f})"
            for error in (*errors, peer.get("rmse"))
        ]
        table.append([name, *cells, seconds, peer.get("fit")])
    columns = ["data", "nonlinear", "linear", "SysIdentPy", "fit, s", "SysIdentPy's search, s"]
    print_table("Free-run RMSE (and fit in dB)", columns, table)


if __name__ == "__main__":
    main()
