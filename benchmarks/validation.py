"""How well cross-validation estimates the AUC, C-index and calibration slope of fresh rows.

    python benchmarks/validation.py [--sets 200] [--k K] [WORD ...]

Each data set is fitted by heldout.fit and validated by heldout.predictions. The truth is that fit's
value on 20,000 fresh rows, computed here without heldout's metrics. Only the cases whose names hold
one of the words are run. docs/accuracy.md summarises the output.
"""

import argparse
import warnings

import numpy as np
from scipy.special import expit, logit
from scipy.stats import mannwhitneyu

import heldout as ho

# Each case has its rows, its intercept and its slopes.
CASES = {
    "no signal, 100 rows": (100, -0.5, [0, 0, 0]),
    "weak, 100 rows": (100, -0.5, [0.5, 0, 0]),
    "strong, 100 rows": (100, -0.5, [1, 0.7, 0]),
    "strong, 400 rows": (400, -0.5, [1, 0.7, 0]),
    "rare, 150 rows": (150, -3, [1, 0.7, 0]),
    "survival, 100 rows": (100, 0, [0.7, 0.3, 0]),
}
N_FRESH = 20_000


def simulated(n, intercept, slopes, rng):
    x = rng.normal(size=(n, len(slopes)))
    eta = intercept + x @ slopes
    time, end = rng.exponential(np.exp(-eta)), rng.exponential(2, n)
    outcomes = {"y": rng.binomial(1, expit(eta)), "time": np.minimum(time, end), "seen": time < end}
    return {f"x{j}": column for j, column in enumerate(x.T)} | outcomes


def auc(risks, y):
    return mannwhitneyu(risks[y == 1], risks[y == 0]).statistic / (y.sum() * (1 - y).sum())


def slope(risks, y):
    design, coefficients = np.column_stack([np.ones(len(y)), logit(risks)]), np.zeros(2)
    for _ in range(12):
        p = expit(design @ coefficients)
        coefficients += np.linalg.solve(design.T * (p * (1 - p)) @ design, (y - p) @ design)
    return coefficients[1]


def trial(name, seed, k):
    """Return, by metric, the estimate, its plain version, the truth, and whether it is covered."""
    (n, intercept, slopes), rng = CASES[name], np.random.default_rng([seed, 1])
    table, fresh = (simulated(size, intercept, slopes, rng) for size in (n, N_FRESH))
    terms, is_time = [f"x{j}" for j in range(len(slopes))], name.startswith("survival")
    response, family = ("Surv(time, seen)", "weibull") if is_time else ("y", "bernoulli")
    fit = ho.fit(f"{response} ~ {' + '.join(terms)}", table, family=family, draws=500, seed=seed)
    result, draws = ho.predictions(fit, k=k), fit.draws
    eta = draws["Intercept"].ravel()[::20, None] + sum(
        np.outer(draws[term].ravel()[::20], fresh[term]) for term in terms
    )
    if is_time:
        mean, (i, j) = eta.mean(axis=0), rng.integers(N_FRESH, size=(2, 10 * N_FRESH))
        comparable = fresh["seen"][i] & (fresh["time"][i] < fresh["time"][j])
        values = {"c_index": (np.nan, (mean[i] < mean[j])[comparable].mean())}
    else:
        both = (result.mean, result.y), (expit(eta).mean(axis=0), fresh["y"])
        values = {"auc": [auc(*one) for one in both]}
        if any(slopes):
            values["calibration_slope"] = [slope(*one) for one in both]
    metrics = result.metrics
    return {
        key: (metrics[key].value, plain, true, metrics[key].low <= true <= metrics[key].high)
        for key, (plain, true) in values.items()
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--sets", type=int, default=200)
    parser.add_argument("--k", type=int)
    parser.add_argument("words", nargs="*", default=[""])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ho.HeldoutWarning)
    for name in (name for name in CASES if any(word in name for word in arguments.words)):
        trials = [trial(name, seed, arguments.k) for seed in range(arguments.sets)]
        for metric in trials[0]:
            ours, plain, true, covered = np.transpose([one[metric] for one in trials])
            # A slope has long tails where the fitted coefficients are near 0.
            average = np.nanmedian if metric == "calibration_slope" else np.mean
            error = np.nanstd(ours - true) / np.sqrt(len(true))
            print(
                f"{name:20} {metric:18} fresh {average(true):.3f}  bias {average(ours - true):+.4f}"
                f" (SE {error:.4f})  plain {average(plain - true):+.4f}"
                f"  covered {covered.mean():.1%}",
                flush=True,
            )


if __name__ == "__main__":
    main()
