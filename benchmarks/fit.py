"""Fit plus LOO against Bambi plus ArviZ, and the cost of a million rows.

    python benchmarks/fit.py WELLS.csv

WELLS.csv is the `wells` table of rstanarm. Needs the pymc extra; without the table, only the
second part runs.
"""

import logging
import sys
import time
import warnings

import pandas as pd
from processes import measure, python

import heldout as ho

LARGE = """
import sys, time, numpy as np, heldout as ho
n, family = int(sys.argv[1]), sys.argv[2]
rng = np.random.default_rng(0)
table = {f"x{j}": rng.normal(size=n) for j in range(10)}
eta = 0.3 * table["x0"] - 0.2 * table["x1"]
table["y"] = eta + rng.normal(size=n) if family == "gaussian" else eta + rng.logistic(size=n) > 0
start = time.perf_counter()
fit = ho.fit("y ~ .", table, family=family, seed=1)
fitted = time.perf_counter()
assert ho.loo(fit).reliable
print(fitted - start, time.perf_counter() - fitted)
"""


def timed(function, *arguments, **options):
    start = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - start


def bambi_fit(formula, table, family, priors):
    """The model, its draws, and PyMC's own time for sampling, which leaves compilation out."""
    import bambi

    for name in ("bambi", "pymc"):
        logging.getLogger(name).setLevel(logging.ERROR)
    model = bambi.Model(formula, table, family=family, priors=priors, center_predictors=False)
    with warnings.catch_warnings(action="ignore"):
        # The first run fills the caches of compiled code.
        for draws in (10, 1000):
            idata = model.fit(draws, tune=draws, chains=4, random_seed=1, progressbar=False)
    return model, idata, float(idata["posterior"].attrs["sampling_time"])


def against_bambi(path):
    import arviz
    import bambi

    table, formula = pd.read_csv(path), "switch ~ dist + arsenic"
    table["dist"] /= 100

    def ours():
        fit = ho.fit(formula, table, family="bernoulli", prior_sd=1, seed=1)
        return fit, ho.loo(fit)

    ours()
    (fit, score), seconds = timed(ours)
    rates = [report("heldout", fit.to_arviz(), seconds, score.elpd)]

    priors = dict.fromkeys(("Intercept", "common"), bambi.Prior("Normal", mu=0, sigma=1))
    model, idata, sampling = bambi_fit(formula, table, "bernoulli", priors)

    # Computing the log-likelihood involves compiling, so Bambi is not charged for it.
    with warnings.catch_warnings(action="ignore"):
        scored = model.compute_log_likelihood(idata, inplace=False)
    arviz.loo(scored)
    result, scoring = timed(arviz.loo, scored)
    elpd = result.elpd if hasattr(result, "elpd") else result.elpd_loo
    rates.append(report("Bambi + ArviZ", idata, sampling + scoring, elpd))
    print(f"heldout gives {rates[0] / rates[1]:.1f} times the effective draws per second\n")


def report(name, idata, seconds, elpd):
    import arviz

    ess = min(float(values.min()) for values in arviz.ess(idata).data_vars.values())
    print(
        f"{name:14} {seconds:6.2f} s  least ESS {ess:5.0f}  {ess / seconds:6.0f}/s  elpd {elpd:.1f}"
    )
    return ess / seconds


def large_tables():
    print("family          rows   fit s   LOO s  µs a row  peak MB")
    for family in ("gaussian", "bernoulli"):
        for n in (100_000, 300_000, 1_000_000):
            run = measure(python(LARGE, str(n), family))
            fitting, scoring = map(float, run.output.split())
            each = 1e6 * (fitting + scoring) / n
            print(
                f"{family:10} {n:9,} {fitting:7.1f} {scoring:7.1f} {each:9.0f} {run.peak_mb:8.0f}"
            )


if __name__ == "__main__":
    # First, since a child process's peak memory starts from its parent's.
    large_tables()
    if len(sys.argv) > 1:
        against_bambi(sys.argv[1])
