"""Whole jobs, against an earlier release in the same run, on two cores.

    python benchmarks/jobs.py EARLIER_PYTHON [JOB ...]

EARLIER_PYTHON is the interpreter of an environment that holds the release. Each job runs in a process
of its own, by turns in the two environments. Its time is the best of a few runs, and leaves out what
a process does only once, which is to import and to load the kernel.
"""

import json
import sys
import time
import warnings

import numpy as np
from processes import measure

import heldout as ho

SECONDS_A_TURN, TURNS = 4, 2


def loo():
    """`ho.loo`, 4,000 x 10,000"""
    rng = np.random.default_rng(0)
    values = rng.normal(0, 0.01, (4000, 5)) @ rng.normal(size=(5, 10_000))
    values = -0.5 * (values - rng.normal(size=10_000)) ** 2
    return lambda: ho.loo(values).elpd


def predictions():
    """`ho.predictions`, Poisson fit of 10,000 rows"""
    rng = np.random.default_rng(0)
    table = {f"x{j}": rng.normal(size=10_000) for j in range(3)}
    table["y"] = rng.poisson(np.exp(1 + 0.5 * table["x0"] - 0.3 * table["x1"]))
    fit = ho.fit("y ~ .", table, family="poisson", seed=1)
    return lambda: ho.predictions(fit, seed=1).mean.sum()


def logistic():
    """logistic fit and LOO, 100,000 rows by 10"""
    rng = np.random.default_rng(0)
    table = {f"x{j}": rng.normal(size=100_000) for j in range(10)}
    table["y"] = 0.3 * table["x0"] - 0.2 * table["x1"] + rng.logistic(size=100_000) > 0
    return lambda: ho.loo(ho.fit("y ~ .", table, family="bernoulli", seed=1)).elpd


def groups():
    """Poisson fit with group intercepts and LOO, 800 groups of 4"""
    rng = np.random.default_rng(0)
    table = {"g": np.repeat(np.arange(800), 4), "x": rng.normal(size=3200)}
    table["y"] = rng.poisson(np.exp(1 + 0.3 * table["x"] + rng.normal(0, 0.7, 800)[table["g"]]))
    return lambda: ho.loo(ho.fit("y ~ x + (1|g)", table, family="poisson", seed=1)).elpd


def compare():
    """`compare` of 1,000 scores of 1,000 observations, many of them alike"""
    rng = np.random.default_rng(0)
    y, x = rng.standard_t(4, 1000), rng.normal(size=(20, 1000))
    scores = {}
    for j in range(1000):
        # Twenty kinds of model, each in fifty versions that barely differ.
        mean, sd = 0.2 * x[j % 20] + rng.normal(0, 0.01, 1000), 1 + 0.05 * (j % 20)
        scores[f"m{j}"] = ho.Score.from_pointwise(-0.5 * ((y - mean) / sd) ** 2 - np.log(sd))
    elpd = np.array([score.pointwise.elpd for score in scores.values()])

    def stacked_elpd():
        ranking = ho.compare(scores)
        return np.log([ranking[name].weight for name in scores] @ np.exp(elpd)).sum()

    return stacked_elpd


def wide():
    """Gaussian fit and LOO, 40 rows and 30 predictors"""
    rng = np.random.default_rng(0)
    table = {f"x{j}": rng.normal(size=40) for j in range(30)}
    table["y"] = table["x0"] - 0.5 * table["x1"] + rng.normal(size=40)
    return lambda: ho.loo(ho.fit("y ~ .", table, seed=1)).elpd


JOBS = {job.__name__: job for job in (loo, predictions, logistic, groups, compare, wide)}


def time_here(name):
    """Print the job's best time and its answer."""
    warnings.simplefilter("ignore", ho.HeldoutWarning)
    ho.loo(np.random.default_rng(0).normal(size=(400, 8)), engine="numba")
    run, times = JOBS[name](), []
    while sum(times) < SECONDS_A_TURN:
        start = time.perf_counter()
        answer = run()
        times.append(time.perf_counter() - start)
    print(json.dumps([min(times), answer]))


def time_in(interpreter, name):
    return json.loads(measure([interpreter, __file__, "--here", name]).output)


def main(earlier, names):
    print("| job | earlier, s | now, s | ratio | earlier answer | answer now |")
    for name in names or JOBS:
        turns = [[time_in(earlier, name), time_in(sys.executable, name)] for _ in range(TURNS)]
        (before, old), (now, new) = map(min, zip(*turns, strict=True))
        cells = f"{before:.3g} | {now:.3g} | {before / now:.2f} | {old:.2f} | {new:.2f}"
        print(f"| {JOBS[name].__doc__} | {cells} |", flush=True)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    if sys.argv[1] == "--here":
        time_here(sys.argv[2])
    else:
        main(sys.argv[1], sys.argv[2:])
