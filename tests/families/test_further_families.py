"""Hurdles, proportions, categories, censoring and other links, against SciPy's distributions."""

import numpy as np
import pytest
from scipy import special, stats

from heldout.families import family_named

LABELS, VALUES = tuple("abcd"), np.array([1.0, 2, 4, 8])
MEAN_OF = {
    "logit": special.expit,
    "probit": special.ndtr,
    "cloglog": lambda eta: -np.expm1(-np.exp(eta)),
    "log": np.exp,
    "identity": lambda eta: eta,
}


def listed(masses):
    return stats.rv_discrete(values=(np.arange(len(masses)), masses / np.sum(masses)))


def hurdle(counts, hu):
    return listed(np.r_[hu, (1 - hu) * counts.pmf(np.arange(1, 400)) / counts.sf(0)])


def law_of(name, link, eta, p):
    mu = MEAN_OF[link](eta)
    match name:
        case "gaussian":
            return stats.norm(mu, p["sigma"])
        case "poisson":
            return stats.poisson(mu)
        case "binomial":
            return stats.binom(p["trials"], mu)
        case "hurdle_poisson":
            return hurdle(stats.poisson(mu), p["hu"])
        case "hurdle_negbin":
            return hurdle(stats.nbinom(p["phi"], p["phi"] / (p["phi"] + mu)), p["hu"])
        case "beta":
            return stats.beta(mu * p["phi"], (1 - mu) * p["phi"])
        case "betabinomial":
            return stats.betabinom(p["trials"], mu * p["phi"], (1 - mu) * p["phi"])
        case "weibull":
            return stats.weibull_min(p["shape"], scale=mu)
        case "gamma":
            return stats.gamma(p["shape"], scale=mu / p["shape"])
        case "lognormal":
            return stats.lognorm(p["sigma"], scale=mu)
        case "categorical":
            return listed(special.softmax([0, eta, p["eta[c]"], p["eta[d]"]]))
    thresholds = np.cumsum([0, p["gap[b]"], p["gap[c]"]])
    return listed(np.diff([0, *MEAN_OF[link](thresholds - thresholds.mean() - eta), 1]))


CASES = [
    ("hurdle_poisson", "log", -2.0, {"hu": 0.3}),
    ("hurdle_negbin", "log", 0.6, {"phi": 0.7, "hu": 0.3}),
    ("beta", "logit", -0.6, {"phi": 4.0}),
    ("beta", "cloglog", -0.6, {"phi": 4.0}),
    ("betabinomial", "logit", 0.6, {"phi": 3.0, "trials": 9}),
    ("weibull", "log", 0.6, {"shape": 1.7}),
    ("categorical", "logit", 0.6, {"eta[c]": -0.4, "eta[d]": 0.9}),
    *(
        ("cumulative", link, 0.4, {"gap[b]": 0.5, "gap[c]": 1.2})
        for link in ("logit", "probit", "cloglog")
    ),
    *(("binomial", link, -0.6, {"trials": 9}) for link in ("probit", "cloglog", "log")),
    ("binomial", "identity", 0.6, {"trials": 9}),
    ("poisson", "identity", 2.6, {}),
    ("gamma", "identity", 2.6, {"shape": 1.7}),
    ("gaussian", "log", 0.6, {"sigma": 0.7}),
]


def log_prob(law, y):
    return law.logpmf(y) if hasattr(law, "pmf") else law.logpdf(y)


def assert_derivatives(family, y, eta, p, truth):
    etas, params = np.full((1, len(y)), eta), {k: np.array([[v]]) * 1.0 for k, v in p.items()}
    params |= {"event": (event := np.arange(len(y)) % 2), "lower": y}
    params |= {"upper": np.where(event, y, np.inf)}
    below, here, above = (truth(eta + step, p) for step in (-1e-3, 0, 1e-3))
    close = {"rtol": 1e-4, "atol": 1e-5}
    np.testing.assert_allclose(family.log_prob(y, etas, params)[0], here, atol=1e-10)
    np.testing.assert_allclose(family.slope(y, etas, params)[0], (above - below) / 2e-3, **close)
    curvature = (2 * here - above - below) / 1e-6
    np.testing.assert_allclose(family.curvature(y, etas, params)[0], curvature, **close)
    for name, _ in family.extras:
        below, above = (truth(eta, p | {name: p[name] + step}) for step in (-1e-5, 1e-5))
        score = family.scores(y, etas, params)[name][0]
        np.testing.assert_allclose(score, (above - below) / 2e-5, **close)


@pytest.mark.parametrize(("name", "link", "eta", "p"), CASES)
def test_a_family_is_scipy_s(name, link, eta, p, rng):
    family, law = family_named(name, link).for_levels(LABELS, VALUES), law_of(name, link, eta, p)
    y = np.unique(law.ppf([0.01, 0.2, 0.4, 0.6, 0.8, 0.995]))
    assert_derivatives(family, y, eta, p, lambda eta, p: log_prob(law_of(name, link, eta, p), y))

    etas, params = np.full((1, len(y)), eta), {k: np.array([[v]]) * 1.0 for k, v in p.items()}
    np.testing.assert_allclose(family.cdf(y, etas, params)[0], law.cdf(y), atol=1e-10)
    mean = law.pmf(range(4)) @ VALUES if name in ("cumulative", "categorical") else law.mean()
    np.testing.assert_allclose(family.mean(etas, params), mean, rtol=1e-9)
    draws = family.simulate(np.full((1, 40_000), eta), params, rng)
    np.testing.assert_allclose((y >= draws.T).mean(axis=0), law.cdf(y), atol=0.01)


@pytest.mark.parametrize(
    ("name", "p"),
    [("weibull", {"shape": 1.7}), ("gamma", {"shape": 0.6}), ("lognormal", {"sigma": 0.7})],
)
def test_a_censored_time_has_the_probability_of_lasting_longer(name, p):
    y = np.array([0.1, 0.2, 1, 2, 9, 10])

    def truth(eta, p):
        law = law_of(name, "log", eta, p)
        return np.where(np.arange(6) % 2, law.logpdf(y), law.logsf(y))

    assert_derivatives(family_named(name, censored=True), y, 0.6, p, truth)


def test_far_tails_keep_their_digits():
    one, eta = np.ones(1), np.array([[-30.0, 30.0]])
    probit = family_named("bernoulli", "probit")
    np.testing.assert_allclose(probit.log_prob(one, eta, {}), special.log_ndtr(eta), rtol=1e-9)
    cloglog = family_named("bernoulli", "cloglog").log_prob(0 * one, eta, {})
    np.testing.assert_allclose(cloglog, -np.exp(eta), rtol=1e-9)
    params = {"trials": 9 * one, "phi": 1e14 * one}
    wide = family_named("betabinomial").log_prob(4 * one, eta / 30, params)
    np.testing.assert_allclose(wide, stats.binom(9, special.expit(eta / 30)).logpmf(4), atol=1e-9)
    # A gamma of shape 2 has the survival function (1 + x) exp(-x).
    far = family_named("gamma").log_survival(1000 * one, 0 * eta, {"shape": 2 * one})
    np.testing.assert_allclose(far, np.log(2001) - 2000, atol=1e-5)


def test_the_beta_binomial_cdf_of_few_trials_beside_many():
    y, trials, eta = np.array([2.0, 2900]), np.array([5.0, 3000]), np.full((1, 2), 3.0)
    found = family_named("betabinomial").cdf(y, eta, {"trials": trials, "phi": np.array([2.0])})
    a = 2 * special.expit(3)
    assert found[0] == pytest.approx(stats.betabinom.cdf(y, trials, a, 2 - a), rel=1e-8)


@pytest.mark.parametrize(("name", "link", "eta", "p"), [c for c in CASES if c[0][0] == "c"])
def test_all_categories_at_once_keep_their_digits_in_both_tails(name, link, eta, p):
    family = family_named(name, link).for_levels(LABELS, VALUES)
    etas, params = np.array([[-30.0, -4, eta, 4, 30]]), {k: np.array([[v]]) for k, v in p.items()}
    for code, found in enumerate(family.probabilities(etas, params)):
        truth = np.exp(family.log_prob(np.array([1.0 * code]), etas, params))
        np.testing.assert_allclose(found, truth, rtol=1e-9, atol=1e-290)
