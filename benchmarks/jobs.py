"""Whole jobs, against an earlier release in the same run, on two cores.

    python benchmarks/jobs.py EARLIER_PYTHON [JOB ...]

EARLIER_PYTHON is the interpreter of an environment that holds the release. Each job runs in a process
of its own, by turns in the two environments. Its time is the best of a few runs, and leaves out what
a process does only once, which is to import and to load the kernel. A job's fits are timed only where
its description names them.

`salamanders` and `insteval` read salamanders.csv of glmmTMB and insteval.csv.gz of lme4 from the
folder HELDOUT_TABLES, and are left out without it.
"""

import json
import os
import sys
import time
import warnings
from pathlib import Path

import numpy as np
from processes import measure
from scipy.special import expit, softmax

import heldout as ho

SECONDS_A_TURN = 4
# A second turn is not worth the wait where the first takes longer than this.
SECONDS_FOR_ONE_TURN = 20


def public_table(name):
    return Path(os.environ["HELDOUT_TABLES"], name)


def compared_and_reported(fits):
    def run():
        comparison = ho.compare(fits, seed=1)
        comparison.to_html()
        return comparison.models[0].elpd

    return run


def inflated():
    """compare two zero-inflated mixed models of 600 rows, and write the report"""
    rng = np.random.default_rng(0)
    table = {"g": np.repeat(np.arange(30), 20), "x": rng.normal(size=600)}
    mean = np.exp(1 + 0.5 * table["x"] + rng.normal(0, 0.7, 30)[table["g"]])
    table["y"] = rng.negative_binomial(2, 2 / (2 + mean)) * (rng.random(600) > 0.3)
    families = ["zip", "zinb"]
    return compared_and_reported(
        {family: ho.fit("y ~ x + (1|g)", table, family=family, seed=1) for family in families}
    )


def salamanders():
    """the same for the 644 rows of the salamanders"""
    table, formula = public_table("salamanders.csv"), "count ~ mined + spp + (1|site)"
    families = ["zip", "zinb"]
    return compared_and_reported(
        {family: ho.fit(formula, table, family=family, seed=1) for family in families}
    )


def beta_binomial(rng, trials, mean, precision):
    return rng.binomial(trials, rng.beta(mean * precision, (1 - mean) * precision))


def slopes(seed=0):
    """LOO of a beta-binomial `(x|g)` fit of 400 rows"""
    rng = np.random.default_rng(seed)
    g, x = rng.integers(40, size=400), rng.normal(size=400)
    mean = expit(rng.normal(0, 0.8, 40)[g] + rng.normal(0.5, 0.5, 40)[g] * x)
    table = {"g": g, "x": x, "n": rng.integers(5, 30, 400)}
    table["y"] = beta_binomial(rng, table["n"], mean, 10)
    fit = ho.fit("cbind(y, n - y) ~ x + (x|g)", table, family="betabinomial", seed=1)
    return lambda: ho.loo(fit, seed=1).elpd


def many_levels(rng):
    level = rng.permutation(np.arange(3000) % 350)
    table = {"f": np.array([f"L{j}" for j in level]), "x": rng.normal(size=3000)}
    return table, 1 + 0.3 * table["x"] + rng.normal(0, 0.5, 350)[level]


def factor():
    """Gaussian fit and LOO, 3,000 rows with a fixed factor of 350 levels"""
    rng = np.random.default_rng(0)
    table, eta = many_levels(rng)
    table["y"] = eta + rng.normal(size=3000)
    return lambda: ho.loo(ho.fit("y ~ x + f", table, seed=1), seed=1).elpd


def factor_counts():
    """the same for Poisson counts"""
    rng = np.random.default_rng(0)
    table, eta = many_levels(rng)
    table["y"] = rng.poisson(np.exp(eta))
    return lambda: ho.loo(ho.fit("y ~ x + f", table, family="poisson", seed=1), seed=1).elpd


def ordinal():
    """ordinal fit and LOO, 1,000 rows in 45 categories"""
    rng = np.random.default_rng(0)
    table = {"x": rng.normal(size=1000), "z": rng.normal(size=1000)}
    latent = table["x"] - 0.5 * table["z"] + rng.logistic(size=1000)
    table["y"] = 1 + np.searchsorted(np.quantile(latent, np.arange(1, 45) / 45), latent)
    return lambda: ho.loo(ho.fit("y ~ x + z", table, family="cumulative", seed=1), seed=1).elpd


def categorical():
    """categorical fit and LOO, 1,000 rows in 45 categories"""
    rng = np.random.default_rng(0)
    x = rng.normal(size=1000)
    chances = softmax(rng.normal(0, 0.3, 45) + np.outer(x, rng.normal(0, 0.5, 45)), axis=1)
    table = {"x": x, "y": np.array([f"c{rng.choice(45, p=row)}" for row in chances])}
    return lambda: ho.loo(ho.fit("y ~ x", table, family="categorical", seed=1), seed=1).elpd


def trials():
    """`ho.predictions`, beta-binomial fit of 100 rows with 2,000 to 6,000 trials"""
    rng = np.random.default_rng(0)
    table = {"x": rng.normal(size=100), "n": rng.integers(2000, 6000, 100)}
    table["y"] = beta_binomial(rng, table["n"], expit(-0.5 + 0.6 * table["x"]), 30)
    fit = ho.fit("cbind(y, n - y) ~ x", table, family="betabinomial", seed=1)
    return lambda: ho.predictions(fit, seed=1).mean.sum()


def insteval():
    """fit and LOO of insteval: 73,421 rows and 4,100 crossed effects"""
    table = public_table("insteval.csv.gz")
    return lambda: ho.loo(ho.fit("y ~ service + (1|s) + (1|d)", table, seed=1), seed=1).elpd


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


JOBS = {
    job.__name__: job
    for job in (
        *(inflated, salamanders, slopes, factor, factor_counts, ordinal, categorical, trials),
        *(insteval, loo, predictions, logistic, groups, compare, wide),
    )
}
ON_PUBLIC_TABLES = {"salamanders", "insteval"}


def time_here(name):
    """Print the job's best time, the CPU time of that run, and its answer."""
    warnings.simplefilter("ignore", ho.HeldoutWarning)
    ho.loo(np.random.default_rng(0).normal(size=(400, 8)), engine="numba")
    run, times = JOBS[name](), []
    while sum(clock for clock, _ in times) < SECONDS_A_TURN:
        start, cpu = time.perf_counter(), time.process_time()
        answer = run()
        times.append((time.perf_counter() - start, time.process_time() - cpu))
    print(json.dumps([*min(times), answer]))


def time_in(interpreter, name):
    run = measure([interpreter, __file__, "--here", name])
    return [*json.loads(run.output), run.peak_mb]


def main(earlier, names):
    print("| job | seconds | CPU seconds | ratio | peak MB | answer |  (earlier, then now)")
    for name in names or JOBS:
        if name in ON_PUBLIC_TABLES and "HELDOUT_TABLES" not in os.environ:
            continue
        interpreters = earlier, sys.executable
        first = [time_in(one, name) for one in interpreters]
        before, now = (
            min(own, time_in(one, name)) if own[0] < SECONDS_FOR_ONE_TURN else own
            for one, own in zip(interpreters, first, strict=True)
        )
        clock, cpu, answer, memory = zip(before, now, strict=True)
        cells = [
            JOBS[name].__doc__,
            "{:.3g}, {:.3g}".format(*clock),
            "{:.3g}, {:.3g}".format(*cpu),
            f"{clock[0] / clock[1]:.2f}",
            "{:.0f}, {:.0f}".format(*memory),
            "{:.2f}, {:.2f}".format(*answer),
        ]
        print("| " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    if sys.argv[1] == "--here":
        time_here(sys.argv[2])
    else:
        main(sys.argv[1], sys.argv[2:])
