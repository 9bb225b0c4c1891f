"""SparseLSSVR beside scikit-learn's grid searches, and at scale beside Nystroem with Ridge.

    python -m benchmarks.lssvm searches RECORDINGS [--cache FILE]
    python -m benchmarks.lssvm scale [--cache FILE]

The rivals take minutes. With ``--cache`` their figures are kept in a JSON file and reused.
"""

import argparse
import json
import time
import tracemalloc
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.kernel_approximation import Nystroem
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR

import tapwise as tw
from benchmarks.harness import best_times, print_table
from benchmarks.regression_sets import friedman, seven_sets

SEEDS = range(5)
FOLDS = KFold(5, shuffle=True, random_state=0)
ALPHAS = np.logspace(-10, 0, 6)
# By the number of rows. Nystroem holds rows × components numbers, twice.
NYSTROEM_SIZES = {100_000: (500, 2000), 1_000_000: (500,)}
CAPS = (16, 20, 24, 32, 48, None)


def cached(path, key, job):
    """The result of `job`, from the JSON file at `path` if it is there."""
    known = json.loads(path.read_text()) if path and path.exists() else {}
    if key not in known:
        known[key] = job()
        if path:
            path.write_text(json.dumps(known, indent=1))
    return known[key]


def measure(model, x, y, test_x, test_y):
    """Test RMSE, and the CPU time of fitting and of predicting a row."""
    start = time.process_time()
    model.fit(x, y)
    fitted = time.process_time()
    error = model.predict(test_x) - test_y
    return {
        "rmse": float(np.sqrt(np.mean(error**2))),
        "fit": fitted - start,
        "predict": best_times(partial(model.predict, test_x), rounds=3)[0] / len(test_x),
    }


def measure_standardized(model, x, y, test_x, test_y):
    """Like `measure`, for a rival, which needs its features and target standardized."""
    scale = StandardScaler().fit(x).transform
    mean, std = y.mean(), y.std()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.simplefilter("ignore", RuntimeWarning)  # the least ridges are ill-conditioned
        found = measure(model, scale(x), (y - mean) / std, scale(test_x), (test_y - mean) / std)
    return found | {"rmse": found["rmse"] * std}


def search(rival, name, problem):
    # The Doppler curve needs far narrower kernels than the rest.
    unit = (1000 if name == "Doppler" else 1) / problem[0].shape[1]
    if rival == "SVR":
        grid = {"gamma": np.logspace(-2, 1, 4) * unit, "C": [1, 10, 100, 1000]}
        model = GridSearchCV(SVR(max_iter=50_000), grid | {"epsilon": [0.01, 0.1]}, cv=FOLDS)
    else:
        grid = {"gamma": np.logspace(-3, 1, 7) * unit, "alpha": ALPHAS}
        model = GridSearchCV(KernelRidge(kernel="rbf"), grid, cv=FOLDS)
    found = measure_standardized(model, *problem)
    return found | {"support": len(getattr(model.best_estimator_, "support_", problem[0]))}


def sparse(problem, seed, cap=None):
    model = tw.SparseLSSVR(random_state=seed, max_support=cap)
    found = measure(model, *problem)
    mean, std = model.predict(problem[2], return_std=True)
    covered = np.mean(abs(mean - problem[3]) <= 1.96 * std)
    return found | {"support": len(model.support_vectors_), "covered": covered}


def searches(folder, cache):
    sparse(friedman(100), 0)  # imports are not timed
    errors, costs = [], []
    for name, problem in seven_sets(folder).items():
        ridge, svr = (
            cached(cache, f"{rival} {name}", partial(search, rival, name, problem))
            for rival in ("KernelRidge", "SVR")
        )
        runs = [sparse(problem, seed) for seed in SEEDS]
        ours = {key: float(np.median([run[key] for run in runs])) for key in runs[0]}
        dense = measure(tw.LSSVR(), *problem)
        worst = max(run["rmse"] for run in runs)
        rmse = [ours["rmse"], worst, ridge["rmse"], svr["rmse"], dense["rmse"]]
        errors.append([name, *(f"{value:.4g}" for value in rmse), f"{ours['covered']:.0%}"])
        fits = [rival["fit"] / ours["fit"] for rival in (ridge, svr, dense)]
        predicts = [rival["predict"] / ours["predict"] for rival in (ridge, svr)]
        costs.append([name, int(ours["support"]), svr["support"], ours["fit"], *fits, *predicts])
    columns = ["data", "SparseLSSVR", "worst seed", "KernelRidge", "SVR", "LSSVR", "in ±1.96 std"]
    print_table("Test RMSE", columns, errors)
    columns = ["data", "support", "SVR's", "fit, s", "KernelRidge search", "SVR search", "LSSVR"]
    columns += ["KernelRidge predict", "SVR predict"]
    print_table("Cost, and the rivals' times as multiples of ours", columns, costs)


def with_peak(job):
    """Add the peak of the memory that `job` allocates, in MB, to its result."""
    tracemalloc.start()
    found = job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return found | {"peak": peak / 1e6}


def nystroem(components, problem):
    """Nystroem with Ridge. Its settings are searched on 4000 rows, and that time is left out."""
    x, y, *test = problem
    model = make_pipeline(Nystroem(n_components=500, random_state=0), Ridge())
    grid = {"nystroem__gamma": np.logspace(-3, -1, 5), "ridge__alpha": ALPHAS[1:5]}
    tuning = GridSearchCV(model, grid, cv=[(np.arange(3000), np.arange(3000, 4000))])
    measure_standardized(tuning, x[:4000], y[:4000], *test)
    model.set_params(**tuning.best_params_, nystroem__n_components=components)
    return with_peak(lambda: measure_standardized(model, *problem))


def capped(problem, rmse):
    """SparseLSSVR with the least of some caps at which its error is at most `rmse`."""
    runs = (with_peak(partial(sparse, problem, 0, cap)) for cap in CAPS)
    return next(run for run in runs if run["rmse"] <= rmse)


def scale(cache):
    sparse(friedman(9000), 0)  # imports are not timed
    table = []
    for rows in (1_000, 10_000, 100_000, 300_000, 1_000_000):
        problem = friedman(rows)
        table.append([f"{rows:,}", "SparseLSSVR", *figures(with_peak(partial(sparse, problem, 0)))])
        for components in NYSTROEM_SIZES.get(rows, ()):
            job = partial(nystroem, components, problem)
            run = cached(cache, f"Nystroem {components} {rows}", job) | {"support": components}
            table.append([f"{rows:,}", "Nystroem + Ridge", *figures(run)])
            table.append([f"{rows:,}", "capped to match", *figures(capped(problem, run["rmse"]))])
    columns = ["rows", "model", "test RMSE", "support", "fit, s", "peak MB"]
    print_table("Friedman 1, 10 features", columns, table)


def figures(run):
    return [run[key] for key in ("rmse", "support", "fit", "peak")]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parts = parser.add_subparsers(dest="part", required=True)
    parts.add_parser("searches").add_argument("recordings", type=Path)
    parts.add_parser("scale")
    for part in parts.choices.values():
        part.add_argument("--cache", type=Path)
    arguments = parser.parse_args()
    if arguments.part == "searches":
        searches(arguments.recordings, arguments.cache)
    else:
        scale(arguments.cache)


if __name__ == "__main__":
    main()
