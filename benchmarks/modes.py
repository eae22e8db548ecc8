"""LOO and AIC of Student regressions with leverage outliers, against a reference of every mode.

    python benchmarks/modes.py [N_DATA_SETS]

The reference shares no code with heldout. It finds modes from lines through pairs of rows, for the
whole data and without each outlier, and samples a mixture over all of them by importance.
"""

import sys
import warnings

import numpy as np
from scipy import optimize, special, stats

import heldout as ho


def simulate(seed):
    """Weight by height, with some heights in the wrong unit or coded as missing."""
    rng = np.random.default_rng(seed)
    n, n_wrong = rng.choice([30, 60, 100]), rng.integers(1, 7)
    x = rng.normal(170, 10, n)
    y = 70 + rng.choice([0.3, 0.5, 0.9]) * (x - 170) + rng.normal(0, 5, n)
    x[:n_wrong] = [x[:n_wrong] / 100, -999, x[:n_wrong] / 2.54][seed % 3]
    return x, y, n_wrong


def standardised(x):
    """Centre and scale x as the default prior does, with far rows weighted down."""
    weights = np.ones(len(x))
    for _ in range(200):
        centred = x - np.average(x, weights=weights)
        variance = np.average(centred**2, weights=weights)
        weights = 8 / np.maximum(centred**2 / variance, 8)
    return centred / np.sqrt(variance * weights.sum() / (weights.sum() - 1))


def reference(x, y, n_wrong, size=60_000):
    """The exact elpd and AIC under the default priors."""
    rng, s, z = np.random.default_rng(0), y.std(ddof=1), standardised(x)

    def terms(p):
        a, b, sigma, nu = p[:, :1], p[:, 1:2], np.exp(p[:, 2:3]), 1 + np.exp(p[:, 3:])
        squares = np.square(((y - y.mean()) / s - a - b * z) / sigma)
        constant = np.log(special.poch(nu / 2, 0.5) / (np.sqrt(nu * np.pi) * sigma * s))
        return constant - (nu + 1) / 2 * np.log1p(squares / nu)

    def prior(p):
        squares = p[:, 0] ** 2 + p[:, 1] ** 2 + np.exp(2 * p[:, 2])
        return -squares / 12.5 + p[:, 2] + 2 * p[:, 3] - np.exp(p[:, 3]) / 10

    def peaks(weights, starts, with_prior=1):
        def cost(p):
            return -(terms(p[None]) @ weights + with_prior * prior(p[None]))[0]

        found = {}
        for start in starts:
            best = optimize.minimize(
                cost, start, method="L-BFGS-B", bounds=[(-99, 99)] * 2 + [(-12, 12)] * 2
            )
            found.setdefault(round(best.fun, 1), best)
        return cost, list(found.values())

    pairs = [
        (i, j) for i in (0, *rng.choice(len(x), 7)) for j in rng.choice(len(x), 2) if z[i] != z[j]
    ]
    slopes = [(y[i] - y[j]) / s / (z[i] - z[j]) for i, j in pairs]
    starts = [
        [(y[i] - y.mean()) / s - b * z[i], np.clip(b, -90, 90), -1, 0]
        for (i, _), b in zip(pairs, slopes, strict=True)
    ]
    ones, parts = np.ones(len(x)), []
    starts = [best.x for best in peaks(ones, [*starts, [0, 0, 0, 2]])[1]]
    for weights in [ones, *(ones - np.eye(len(x))[:n_wrong])]:
        cost, found = peaks(weights, starts)
        for best in found:
            h = 1e-4 * np.eye(4)
            hessian = [
                [
                    cost(best.x + a + b)
                    - cost(best.x + a - b)
                    - cost(best.x - a + b)
                    + cost(best.x - a - b)
                    for a in h
                ]
                for b in h
            ]
            values, axes = np.linalg.eigh(np.array(hessian) / 4e-8)
            parts.append(
                stats.multivariate_t(
                    best.x, 1.5 * (axes / np.maximum(values, 0.05)) @ axes.T, 4, seed=rng
                )
            )
    points = np.vstack([part.rvs(size // len(parts)) for part in parts])
    points = points[np.abs(points[:, 2:]).max(axis=1) < 12]
    values = terms(points)
    log_weights = (
        prior(points)
        + values.sum(axis=1)
        - special.logsumexp([part.logpdf(points) for part in parts], axis=0)
    )
    elpd = special.logsumexp(log_weights) - special.logsumexp(log_weights[:, None] - values, axis=0)
    return elpd.sum(), 2 * min(best.fun for best in peaks(ones, starts, 0)[1]) + 8


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print("seed    n outliers modes  reference  error  reliable  AIC error")
    for seed in range(int(sys.argv[1]) if len(sys.argv) > 1 else 30):
        x, y, n_wrong = simulate(seed)
        elpd, aic = reference(x, y, n_wrong)
        fit = ho.fit("y ~ x", {"x": x, "y": y}, family="student", seed=seed)
        score = ho.loo(fit)
        print(
            f"{seed:4} {len(x):4} {n_wrong:8} {max(len(fit.modes), 1):5} {elpd:10.2f} "
            f"{score.elpd - elpd:6.2f} {score.reliable!s:>9} {ho.aic(fit).ic - aic:10.2f}",
            flush=True,
        )
