"""How often the PIT check rejects, at the 5% level, true models and false ones.

    python benchmarks/pit_level.py

The PIT values are exact, except in the last rows, which go through heldout.predictions with 500
predictive draws. docs/accuracy.md summarises the output.
"""

import warnings
from functools import partial

import numpy as np
from scipy import special, stats

import heldout as ho
from heldout.core.forecasts.uniformity import uniformity_p_value

SIZES = (20, 100, 500)
DATA_SETS = 4000
DRAWS = 500
rng = np.random.default_rng(0)


def regression(n_coefficients, noise, n):
    x = np.column_stack([np.ones(n), rng.normal(size=(n, n_coefficients - 1))])
    y, hat, df = noise(size=(DATA_SETS, n)), x @ np.linalg.pinv(x), n - n_coefficients - 1
    residuals, kept = y - y @ hat, 1 - np.diag(hat)
    variance = (np.square(residuals).sum(axis=1, keepdims=True) - residuals**2 / kept) / df
    return special.stdtr(df, residuals / np.sqrt(variance * kept))


def randomised(predictive, y):
    return predictive.cdf(y - 1) + rng.random(y.shape) * predictive.pmf(y)


def poisson(draw, n):
    y = draw(size=(DATA_SETS, n))
    return randomised(stats.nbinom(0.5 + y.sum(axis=1, keepdims=True) - y, (n - 1) / n), y)


def bernoulli(n):
    y = rng.binomial(1, 0.3, (DATA_SETS, n))
    return randomised(stats.bernoulli((1 + y.sum(axis=1, keepdims=True) - y) / (n + 1)), y)


def normal_draws(n):
    y = rng.normal(size=n)
    sd = np.sqrt((n - 1) * y.var(ddof=1) / rng.chisquare(n - 1, (DRAWS, 1)))
    return y, stats.norm(y.mean() + sd * rng.normal(size=(DRAWS, 1)) / np.sqrt(n), sd)


def poisson_draws(n):
    y = rng.poisson(3, n)
    return y, stats.poisson(rng.gamma(y.sum() + 0.5, 1 / n, (DRAWS, 1)))


def rejects(posterior, n, seed):
    y, model = posterior(n)
    log_lik = model.logpmf(y) if y.dtype.kind == "i" else model.logpdf(y)
    y_rep = model.rvs((DRAWS, n), random_state=rng)
    with warnings.catch_warnings(action="ignore", category=ho.HeldoutWarning):
        return ho.predictions(log_lik, y=y, y_rep=y_rep, seed=seed).pit_p_value < 0.05


CASES = {
    "true: nothing estimated": lambda n: rng.random((DATA_SETS, n)),
    "true: normal, 2 coefficients": partial(regression, 2, rng.normal),
    "true: normal, 10 coefficients": partial(regression, 10, rng.normal),
    "true: Poisson": partial(poisson, partial(rng.poisson, 3)),
    "true: Bernoulli": bernoulli,
    "normal fitted to t(3) noise": partial(regression, 2, partial(rng.standard_t, 3)),
    "normal fitted to gamma(4) noise": partial(regression, 2, partial(rng.gamma, 4)),
    "normal fitted to uniform noise": partial(regression, 2, rng.random),
    "Poisson fitted to twice its variance": partial(
        poisson, partial(rng.negative_binomial, 3, 0.5)
    ),
    "Poisson fitted to half its variance": partial(poisson, partial(rng.binomial, 6, 0.5)),
}

if __name__ == "__main__":
    print("| model |", " | ".join(f"N = {n}" for n in SIZES), "|")
    print("|---|" + "---:|" * len(SIZES))
    for name, case in CASES.items():
        rates = (np.mean([uniformity_p_value(pit) < 0.05 for pit in case(n)]) for n in SIZES)
        print(f"| {name} |", " | ".join(f"{rate:.1%}" for rate in rates), "|", flush=True)
    for name, posterior in (("normal", normal_draws), ("Poisson", poisson_draws)):
        rates = (np.mean([rejects(posterior, n, s) for s in range(1000)]) for n in SIZES[:2])
        print(
            f"| true: {name}, from `y_rep` |", *(f"{rate:.1%} |" for rate in rates), "|", flush=True
        )
