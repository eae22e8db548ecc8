"""The compiled terms, draws and CDF of a large regression, against SciPy and their NumPy twins."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import heldout as ho
from heldout.core.canonical import BINOMIAL, POISSON, CanonicalRows
from heldout.core.kernel import availability, terms
from heldout.families import FAMILIES
from heldout.families.family import Terms
from heldout.regression import compiled

ETAS = np.r_[-800, -700, -40, np.linspace(-9, 9, 37), 0, 1e-9, 25, 40, 700, 800]


def terms_at(etas, y, trials, form):
    ones = np.ones(1)
    rows = CanonicalRows(ones[:, None], 0 * ones, y * ones, trials * ones, 0 * ones, form)
    return terms.pointwise(etas[:, None], ones, rows)[:, 0]


@pytest.mark.parametrize(("y", "trials"), [(0, 1), (1, 1), (3, 10), (10**9, 10**9)])
def test_binomial_terms_keep_their_digits_in_both_tails(y, trials):
    exact = y * special.log_expit(ETAS) + (trials - y) * special.log_expit(-ETAS)
    assert_allclose(terms_at(ETAS, y, trials, form=BINOMIAL), exact, rtol=1e-13, atol=1e-290)


def test_poisson_terms_keep_their_digits_up_to_overflow():
    with np.errstate(over="ignore"):
        assert_allclose(terms_at(ETAS, 0, 1, form=POISSON), -np.exp(ETAS), 1e-13, 1e-290)
    assert_allclose(terms_at(ETAS[3:-4], 0, 1, form=POISSON), -np.exp(ETAS[3:-4]), 2e-15)
    assert np.isnan(terms_at(np.array([np.nan]), 0, 1, form=POISSON))


def table(n=61):
    rng = np.random.default_rng(0)
    x, t = rng.normal(size=n), rng.uniform(1, 3, n)
    y = rng.poisson(np.where(x > 1, 900, 3) * t)
    return {"x": x, "t": t, "y": y, "rest": rng.poisson(4, n), "b": y % 2, "g": np.arange(n) % 5}


@pytest.mark.filterwarnings("ignore::heldout.HeldoutWarning")
@pytest.mark.parametrize(
    ("formula", "family", "link"),
    [
        ("y ~ x + offset(log(t))", "poisson", None),
        ("rest ~ t", "poisson", "identity"),
        ("rest ~ x + (1|g)", "poisson", None),
        ("b ~ x * t", "bernoulli", None),
        ("b ~ x", "bernoulli", "probit"),
        ("cbind(y, rest) ~ x", "binomial", None),
        ("cbind(y, rest) ~ x", "betabinomial", None),
        ("y ~ x", "negbin", None),
        ("y ~ x; phi ~ t", "negbin", None),
        ("rest ~ x", "zip", None),
        ("t ~ x + offset(b)", "gaussian", None),
        ("log(t) ~ x", "gaussian", None),
        ("t ~ x", "gaussian", "log"),
        ("t ~ x; sigma ~ x", "gaussian", None),
        ("t ~ x", "lognormal", None),
    ],
)
def test_a_model_is_the_same_whether_or_not_it_counts_as_large(monkeypatch, formula, family, link):
    fit = ho.fit(formula, table(), family=family, link=link, draws=50, seed=1)
    points, rows = fit.flat_points[:45], np.array([60, 3, 3, *range(20)])

    def values():
        posterior = fit.regression.posterior.keeping(np.arange(61))
        return posterior.log_density(points), posterior.log_lik(points, rows), fit.cdf(points, rows)

    small = values()
    monkeypatch.setattr(availability, "_LOADING", 1)
    for ours, theirs in zip(values(), small, strict=True):
        assert_allclose(ours, theirs, rtol=1e-10, atol=1e-11)


@pytest.mark.parametrize("phi", [0.05, 2, 1e4, np.inf])
@pytest.mark.parametrize("mean", [1e-3, 3, 150, 1e4])
def test_counts_follow_their_distribution(mean, phi):
    law = stats.poisson(mean) if phi == np.inf else stats.nbinom(phi, phi / (phi + mean))
    family, params = FAMILIES["poisson" if phi == np.inf else "negbin"], {"phi": np.array([phi])}
    y = np.r_[-1, 0, law.ppf([0.01, 0.3, 0.5, 0.9, 0.999]), 255, 1e7]
    eta = np.full((3, len(y)), np.log(mean))
    assert_allclose(compiled.cdf(family, y, eta, params)[0], law.cdf(y), rtol=1e-9, atol=1e-14)

    many = Terms(np.zeros(3), np.full((33_333, 3), np.log(mean)), params)
    draws = compiled.simulate(family, many, np.random.default_rng(0)).ravel()
    shares = (draws[:, None] <= y).mean(axis=0)
    assert_allclose(shares, law.cdf(y), atol=2 / np.sqrt(len(draws)))


def test_a_large_model_with_a_known_sigma(monkeypatch):
    monkeypatch.setattr(availability, "_LOADING", 1)
    data = table()
    fit = ho.fit("x ~ 1", data, sigma="t", seed=1)
    exact = stats.norm.logpdf(data["x"], fit.draws["Intercept"][..., None], data["t"])
    assert_allclose(fit.to_loglik().to_numpy(), exact, rtol=1e-12)
