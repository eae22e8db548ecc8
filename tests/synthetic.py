"""Log-likelihoods whose right answers are known, and R's output on fixed draws."""

import json
from pathlib import Path

import numpy as np
from scipy import stats

ENGINES = ("numpy", "numba")
R_LOO = json.loads((Path(__file__).parent / "reference" / "loo.json").read_text())


def r_log_lik(case):
    mean, sd = (np.array(case[name])[..., None] for name in ("mean", "sd"))
    return stats.norm.logpdf(case["y"], mean, sd)


def normal_data(n=20, seed=0):
    return np.random.default_rng(seed).normal(size=n)


def normal_mean_log_lik(y, sd=1.0, shape=(4, 250), seed=1):
    """y ~ N(mean, sd) with a flat prior, from exact posterior draws."""
    mean = y.mean() + sd / np.sqrt(len(y)) * np.random.default_rng(seed).normal(size=shape)
    return stats.norm.logpdf(y, mean[..., None], sd)


def normal_mean_exact_loo(y, sd=1.0):
    n = len(y)
    return stats.norm.logpdf(y, (y.sum() - y) / (n - 1), sd * np.sqrt(n / (n - 1)))


def codes(result):
    return {finding.code for finding in result.findings}
