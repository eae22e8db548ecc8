"""Buffered leave-one-out against exact answers, and the coverage of a difference's interval.

    python benchmarks/buffers.py [DATA_SETS]

docs/accuracy.md quotes the output.
"""

import sys
import time
from dataclasses import replace

import numpy as np
from scipy import special, stats

import heldout as ho
from heldout.results.separation import Separation

N = 100
TIME = np.arange(N, dtype=float)
LAGS = np.abs(TIME[:, None] - TIME)
U = (TIME - 50) / 30
rng = np.random.default_rng(1)


def series(correlation):
    return np.linalg.cholesky(correlation**LAGS) @ rng.normal(size=N)


def normal_terms(x, y, radius):
    """Each row's exact score, for noise of SD 1 and normal(0, 5) priors."""
    terms = []
    for own, far in enumerate(radius < LAGS):
        covariance = np.linalg.inv(x[far].T @ x[far] + np.eye(x.shape[1]) / 25)
        variance = 1 + x[own] @ covariance @ x[own]
        miss = y[own] - x[own] @ covariance @ x[far].T @ y[far]
        terms.append(-(miss**2 / variance + np.log(2 * np.pi * variance)) / 2)
    return np.array(terms)


def refitted(formula, data, radius):
    """The Poisson score from a new fit without each buffer."""
    total = 0.0
    for own, far in enumerate(radius < LAGS):
        rest = {name: values[far] for name, values in data.items()}
        fit = ho.fit(formula, rest, family="poisson", prior_sd=5, seed=own)
        means = np.exp(
            fit.draws["Intercept"] + fit.draws["x"] * data["x"][own] + fit.draws["u"] * U[own]
        )
        total += special.logsumexp(
            stats.poisson.logpmf(data["count"][own], means), b=1 / means.size
        )
    return total


def accuracy():
    x = rng.normal(size=N)
    counts = rng.poisson(np.exp(1.5 + 0.4 * x + 0.4 * series(0.7)))
    data = {"t": TIME, "u": U, "x": x, "y": 1 + x + series(0.7), "count": counts}
    normal = ho.fit("y ~ x + u + I(u^2) + I(u^3)", data, sigma=1, prior_sd=5, seed=1)
    poisson = ho.fit("count ~ x + u", data, family="poisson", prior_sd=5, seed=1)
    for radius in (3, 10):
        exact = normal_terms(np.c_[x, np.vander(U, 4)], data["y"], radius).sum()
        for fit, truth in ((normal, exact), (poisson, refitted(poisson.formula, data, radius))):
            start, score = time.process_time(), ho.loo(fit, near="t", radius=radius)
            print(
                f"{fit.family:9} radius {radius:2}: {score.elpd:.2f} against {truth:.2f}, "
                f"MCSE {score.mcse:.2f}, {time.process_time() - start:.1f} CPU s"
            )


def coverage(n_sets, radius=6):
    """How often the interval covers the mean difference, for a predictor as smooth as the noise."""
    rows = {"as if independent": [], "with neighbours": []}
    for _ in range(n_sets):
        x = np.c_[np.ones(N), series(0.7)]
        y = x[:, 1] + series(0.7)
        terms = {name: normal_terms(x[:, :size], y, radius) for name, size in (("a", 2), ("b", 1))}
        fitted = {"a": normal_terms(x, y, -1), "b": normal_terms(x[:, :1], y, -1)}
        for kind, found in rows.items():
            apart = Separation((), (), TIME[:, None], radius) if kind == "with neighbours" else None
            scores = {
                name: replace(
                    ho.Score.from_pointwise(one), separation=apart, p=(fitted[name] - one).sum()
                )
                for name, one in terms.items()
            }
            error = ho.compare(scores, weights=None).models[1].error_diff
            found.append((scores["a"].elpd - scores["b"].elpd, error))
    for kind, found in rows.items():
        gaps, errors = np.transpose(found)
        print(f"coverage {kind}: {np.mean(np.abs(gaps - gaps.mean()) < 1.96 * errors):.0%}")


if __name__ == "__main__":
    coverage(int(sys.argv[1]) if sys.argv[1:] else 500)
    accuracy()
