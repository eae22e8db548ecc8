"""Does a search report what fresh data give, and does it find the real predictors?

Neighbouring columns have a correlation of 0.5. Three real predictors are all clear, each about
seven standard errors from 0; ten fall from that to a fifth of it. Optimism is the reported elpd less
that of as many fresh rows. Both are measured from the true model's score on the same rows, which
takes out noise and leaves the mean as it is. The loss is the reference's elpd on as many fresh
rows, less the suggested model's.

    python benchmarks/search_study.py [NUMBERS OF REAL PREDICTORS]
"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy import special, stats

import heldout as ho

# Family, rows, columns, real predictors, data sets.
SETTINGS = [
    ("gaussian", 100, 40, 0, 14),
    ("gaussian", 50, 200, 0, 3),
    ("bernoulli", 50, 10, 0, 14),
    ("bernoulli", 200, 50, 0, 4),
    ("poisson", 100, 40, 0, 5),
    ("gaussian", 50, 10, 3, 10),
    ("gaussian", 100, 40, 3, 8),
    ("gaussian", 50, 200, 3, 2),
    ("bernoulli", 200, 40, 3, 4),
    ("poisson", 100, 40, 3, 4),
    ("poisson", 1000, 10, 3, 2),
    ("gaussian", 100, 40, 10, 20),
    ("gaussian", 1000, 50, 10, 10),
    ("bernoulli", 300, 30, 10, 10),
    ("poisson", 200, 30, 10, 20),
]
FRESH_ROWS, CORRELATION = 5000, 0.5
CLEAR = {"gaussian": 8.0, "bernoulli": 20.0, "poisson": 4.5}
MEAN = {"gaussian": lambda eta: eta, "bernoulli": special.expit, "poisson": np.exp}
WEIGHT = {"gaussian": np.ones_like, "bernoulli": lambda mu: mu * (1 - mu), "poisson": lambda mu: mu}


def log_density(family, y, eta, sd=1.0):
    if family == "gaussian":
        return stats.norm.logpdf(y, eta, sd)
    if family == "bernoulli":
        return special.log_expit((2 * y - 1) * eta)
    return y * eta - np.exp(eta) - special.gammaln(y + 1)


def simulate(family, n, slopes, rng):
    """Return predictors, responses and the true model's score of each row."""
    x = rng.normal(size=(n, len(slopes)))
    for j in range(1, len(slopes)):
        x[:, j] = CORRELATION * x[:, j - 1] + np.sqrt(1 - CORRELATION**2) * x[:, j]
    eta = x @ slopes + (family == "poisson")
    if family == "gaussian":
        y = rng.normal(eta)
    else:
        y = rng.poisson(np.exp(eta)) if family == "poisson" else rng.binomial(1, special.expit(eta))
    return x, y, log_density(family, y, eta)


def fit_with_loo(family, x, y):
    """Return the posterior mode under a weak prior, its one-step LOO, and the residual SD."""
    x = np.column_stack([np.ones(len(y)), x])
    beta, ridge = np.zeros(x.shape[1]), np.eye(x.shape[1]) / 2.5**2
    beta[0] = np.log(y.mean()) if family == "poisson" else 0
    for _ in range(1 if family == "gaussian" else 7):
        mean = MEAN[family](x @ beta)
        covariance = np.linalg.inv((x.T * WEIGHT[family](mean)) @ x + ridge)
        beta += covariance @ (x.T @ (y - mean) - ridge @ beta)
    mean, variance = MEAN[family](x @ beta), np.vecdot(x @ covariance, x)
    left_out = x @ beta - variance * (y - mean) / (1 - variance * WEIGHT[family](mean))
    sd = np.sqrt(np.mean((y - left_out) ** 2))
    return log_density(family, y, left_out, sd).sum(), beta, sd


def naive_search(family, x, y):
    """Add the column that raises LOO most, of the ten most promising, while one does."""
    chosen, best = [], fit_with_loo(family, x[:, []], y)
    while len(chosen) < min(20, x.shape[1]):
        residuals = y - MEAN[family](best[1][0] + x[:, chosen] @ best[1][1:])
        promising = [j for j in np.argsort(-np.abs(residuals @ x)) if j not in chosen][:10]
        trials = {j: fit_with_loo(family, x[:, [*chosen, j]], y) for j in promising}
        j = max(trials, key=lambda j: trials[j][0])
        if trials[j][0] <= best[0]:
            break
        chosen, best = [*chosen, j], trials[j]
    return chosen, *best


def trial(family, n, p, n_real, seed):
    rng = np.random.default_rng([seed, n, p, n_real])
    real, slopes = rng.choice(p, n_real, replace=False), np.zeros(p)
    sizes = np.ones(n_real) if n_real <= 3 else np.linspace(1, 0.2, n_real)
    slopes[real] = sizes * rng.choice([-1, 1], n_real) * CLEAR[family] / np.sqrt(n)
    x, y, truth = simulate(family, n, slopes, rng)
    new_x, new_y, new_truth = simulate(family, FRESH_ROWS, slopes, rng)

    def outcome(prefix, chosen, reported, fresh):
        return {
            f"{prefix}optimism": reported - truth.sum() - n * (fresh - new_truth).mean(),
            f"{prefix}found": set(real) <= set(chosen) if n_real else not chosen,
            f"{prefix}false": len(set(chosen) - set(real)),
        }

    def table(x, y):
        return pd.DataFrame(x).add_prefix("x").assign(y=y)

    with warnings.catch_warnings(action="ignore", category=ho.HeldoutWarning):
        path = ho.search("y ~ .", table(x, y), family=family, seed=seed)
    ours = [int(term[1:]) for term in path.suggested]
    chosen, loo, beta, sd = naive_search(family, x, y)
    naive_fresh = log_density(family, new_y, beta[0] + new_x[:, chosen] @ beta[1:], sd)
    step, new = path[len(ours)], table(new_x, new_y)
    fresh = path.log_density(new)
    loss = n * (path.submodels.log_density(path.terms, new, None) - fresh).mean()
    return (
        {"unreliable": not path.reliable, "over 4": loss > 4, "over said": loss > step.may_lose}
        | outcome("", ours, step.elpd, fresh)
        | outcome("naive ", chosen, loo, naive_fresh)
    )


def line(name, trials):
    trials, cells = pd.DataFrame(trials).astype(float), [name, str(len(trials))]
    for prefix in ("", "naive "):
        optimism = trials[f"{prefix}optimism"]
        cells += [f"{optimism.mean():+.1f} ({optimism.sem():.1f})"]
        cells += [
            f"{trials[f'{prefix}found'].mean():.0%}",
            f"{trials[f'{prefix}false'].mean():.2f}",
        ]
    cells += [f"{trials[name].sum():.0f}" for name in ("over 4", "over said", "unreliable")]
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    print(
        "| family, rows, columns, real | data sets | optimism (SE) | all found, or empty for noise | false | naive: optimism (SE) | found | false | lost over 4 | lost more than it said | unreliable |"
    )
    print("|---" + "|---:" * 10 + "|")
    for n_real in map(int, sys.argv[1:] or (0, 3, 10)):
        pooled = []
        for *setting, count in (one for one in SETTINGS if one[3] == n_real):
            pooled += (trials := [trial(*setting, seed) for seed in range(count)])
            print(line(", ".join(map(str, setting)), trials), flush=True)
        print(line(f"all with {n_real}", pooled), flush=True)
