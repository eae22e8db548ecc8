"""A likelihood written by hand in PyMC has the terms that are written out here in NumPy."""

import numpy as np
import pytest
from models.adapters.runs import as_run
from scipy import special, stats
from synthetic import codes

import heldout as ho

pm = pytest.importorskip("pymc")
pt = pytest.importorskip("pytensor.tensor")
pytestmark = pytest.mark.usefixtures("interpreted")

N = 16
rng = np.random.default_rng(5)
x, real, positive = rng.normal(size=N), rng.normal(0.5, 1.5, N), rng.lognormal(0.3, 0.6, N)
event, count = rng.random(N) < 0.6, rng.poisson(2, N) * (rng.random(N) < 0.7)
semi, cut = positive * event, np.minimum(real, 1)
b, s = rng.normal(0.3, 0.4, (1, 6, 1)), rng.uniform(0.6, 1.5, (1, 6, 1))
DRAWS = {"b": b[..., 0], "s": s[..., 0]}
mu = b * x
normal, gamma = stats.norm(mu, s), stats.gamma(s, scale=np.exp(mu))
weibull = stats.weibull_min(s, scale=np.exp(mu))
mixture = np.log((normal.pdf(real) + stats.norm(mu, 4 * s).pdf(real)) / 2)
hurdle = np.where(event, np.log(0.7) + gamma.logpdf(positive), np.log(0.3))
survival = np.where(event, weibull.logpdf(positive), weibull.logsf(positive))
tobit = np.where(real < 1, normal.logpdf(cut), normal.logsf(1))


def adapted(likelihood, var=None, draws=DRAWS, **options):
    with pm.Model() as model:
        likelihood(pm.Normal("b") * x, pm.HalfNormal("s"))
    return ho.from_pymc(model, as_run(draws), var=var, **options)


def log_normal(y, mu, s):
    return pm.logp(pm.Normal.dist(mu, s), y)


def unweighted(y, mu, s):
    return pt.logaddexp(log_normal(y, mu, s), log_normal(y, mu, 4 * s))


def potential(term):
    return lambda mu, s: pm.Potential("y", term(mu, s)), "y"


def custom(logp, y):
    return lambda mu, s: pm.CustomDist("y", mu, s, logp=logp, observed=y, dtype=str(y.dtype)), None


def skewed(mu, s):
    pm.Normal("y", mu, s, observed=real)
    pm.Potential("skew", pm.logcdf(pm.Normal.dist(), 2 * (real - mu) / s))


def cut_off(mu, s):
    pm.Normal("y", mu, s, observed=positive)
    pm.Potential("normaliser", -pm.logcdf(pm.Normal.dist(), mu / s))


def exponential_family(mu, s):
    pm.CustomDist("y", mu, logp=lambda y, mu: y * mu - y**2 / 2, observed=real)
    pm.Potential("normaliser", -(mu**2) / 2)


def with_jacobian(mu, s):
    pm.CustomDist("y", mu, s, logp=lambda y, *p: log_normal(pt.log(y), *p), observed=positive)
    pm.Potential("jacobian", pt.constant(-np.log(positive)))


def censored_apart(mu, s):
    pm.Normal("y", mu[real < 1], s, observed=real[real < 1])
    pm.Potential("rest", pt.log(pt.erfc((1 - mu[real >= 1]) / s / 2**0.5) / 2))


def imputed(mu, s):
    pm.Normal("y", mu[real < 1], s, observed=real[real < 1])
    above = pm.distributions.transforms.Interval(1, None)
    pm.Normal("rest", mu[real >= 1], s, default_transform=above, initval=np.full(LATE, 2.0))


def hazard(mu, s):
    return event * (pt.log(s) - s * mu + (s - 1) * np.log(positive)) - (positive / pt.exp(mu)) ** s


def by_value(mu, s):
    safe = np.where(semi > 0, semi, 1)
    density = np.log(0.7) + pm.logp(pm.Gamma.dist(s, pt.exp(-mu)), safe)
    return pt.switch(semi == 0, np.log(0.3), density)


LATE, APART = (real >= 1).sum(), np.argsort(real >= 1, kind="stable")
CASES = {
    "mixture in a potential": (*potential(lambda *p: unweighted(real, *p)), mixture, False),
    "mixture in a distribution": (*custom(unweighted, real), mixture, False),
    "normal kernel": (
        *potential(lambda mu, s: -(((real - mu) / s) ** 2) / 2 - pt.log(s)),
        normal.logpdf(real),
        False,
    ),
    "Poisson kernel": (
        *custom(lambda y, mu, s: y * mu - pt.exp(mu), count),
        stats.poisson(np.exp(mu)).logpmf(count),
        True,
    ),
    "logs taken beforehand": (
        *potential(lambda mu, s: log_normal(np.log(positive), mu, s) - np.log(positive)),
        normal.logpdf(np.log(positive)) - np.log(positive),
        False,
    ),
    "Jacobian apart": (
        with_jacobian,
        ["y", "jacobian"],
        normal.logpdf(np.log(positive)) - np.log(positive),
        False,
    ),
    "skew normal": (skewed, ["y", "skew"], stats.skewnorm(2, mu, s).logpdf(real), False),
    "truncation by row": (
        cut_off,
        ["y", "normaliser"],
        normal.logpdf(positive) - normal.logsf(0),
        False,
    ),
    "negative normaliser by row": (
        exponential_family,
        ["y", "normaliser"],
        stats.norm(mu).logpdf(real),
        False,
    ),
    "hurdle by hand": (*potential(by_value), hurdle, ~event),
    "PyMC's hurdle": (
        lambda mu, s: pm.HurdleGamma("y", 0.7, s, pt.exp(-mu), observed=semi),
        None,
        hurdle,
        ~event,
    ),
    "log hazard": (*potential(hazard), survival, ~event),
    "PyMC's censoring": (
        lambda mu, s: pm.Censored("y", pm.Normal.dist(mu, s), None, 1, observed=cut),
        None,
        tobit,
        real >= 1,
    ),
    "censoring by value": (
        *custom(
            lambda y, mu, s: pt.switch(
                y < 1, log_normal(y, mu, s), pm.logcdf(pm.Normal.dist(-mu, s), -y)
            ),
            cut,
        ),
        tobit,
        real >= 1,
    ),
    "censoring apart": (censored_apart, ["y", "rest"], tobit[..., APART], real[APART] >= 1),
    "censored values imputed": (imputed, None, tobit[..., APART], real[APART] >= 1),
    "logistic": (
        *potential(lambda mu, s: (1.0 * event) * mu - pt.softplus(mu)),
        np.log(special.expit(np.where(event, mu, -mu))),
        True,
    ),
}


@pytest.mark.parametrize(("likelihood", "var", "terms", "is_mass"), CASES.values(), ids=CASES)
def test_every_spelling_has_the_right_terms(likelihood, var, terms, is_mass):
    draws = DRAWS | ({"rest": np.full((1, 6, LATE), 2.0)} if likelihood is imputed else {})
    model = adapted(likelihood, var, draws)
    assert codes(model) <= {"restored_constant"}
    np.testing.assert_allclose(ho.read(model).to_numpy(), terms, rtol=0, atol=1e-5)
    np.testing.assert_array_equal(model.is_mass, np.broadcast_to(is_mass, N))


@pytest.mark.parametrize(
    ("likelihood", "var"),
    [
        potential(lambda mu, s: -(((real - mu) / s) ** 2) / 2),
        potential(lambda mu, s: -s * positive),
        custom(lambda y, mu, s: log_normal((y - mu) / s, 0, 1), real),
        custom(lambda y, mu, s: pt.switch(pt.eq(y, 0), -s, log_normal(y, mu, s)), semi),
    ],
)
def test_what_is_no_density_is_in_doubt(likelihood, var):
    assert codes(adapted(likelihood, var)) == {"unproved_density"}


@pytest.mark.parametrize(
    "term",
    [
        lambda s: 7 * pt.log(s) - 31 * s,
        lambda s: -((s - 0.73419) ** 2),
        lambda s: -pm.Data("total", 0.7) * s,
    ],
)
def test_data_reduced_to_single_numbers_are_no_prior(term):
    def likelihood(mu, s):
        pm.Normal("y", mu, s, observed=real)
        pm.Potential("more", term(s))

    assert codes(adapted(likelihood)) == {"unscored_term"}
    assert not adapted(likelihood, prior_terms="more").findings


@pytest.mark.parametrize(
    "term", [lambda s: -1.5 * pt.log(s), lambda s: -(s**2) / (2 * 0.3**2) - np.log(2 * np.pi) / 2]
)
def test_a_prior_typed_by_hand_is_prior(term):
    def likelihood(mu, s):
        pm.Normal("y", mu, s, observed=real)
        pm.Potential("more", term(s))

    assert not adapted(likelihood).findings
