"""A regression that is given other priors and sampled, against separate fits."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import heldout as ho
from heldout.regression.samplers.settings import Settings
from heldout.regression.terms import ETA

SHORT = {"chains": 2, "draws": 300, "seed": 1}


@pytest.fixture
def table(rng):
    x, site = rng.normal(3, 1, 48), np.tile(np.arange(6), 8)
    return pd.DataFrame(
        {
            "x": x,
            "z": rng.uniform(1, 3, 48),
            "f": np.repeat(["ash", "elm", "oak"], 16),
            "site": site,
            "y": np.exp(0.3 * x + 0.1 * site + rng.normal(0, 0.3, 48)),
            "count": rng.poisson(np.exp(0.5 * x)),
        }
    )


def assert_same(regression, fit, new):
    ours = ho.Fit(regression, Settings.of(**SHORT))
    assert (ours.formula, ours.names) == (fit.formula, fit.names)
    np.testing.assert_array_equal(ours.points, fit.points)
    np.testing.assert_array_equal(ours.predict(new), fit.predict(new))
    assert str(ours.summary()) == str(fit.summary())


@pytest.mark.parametrize(
    ("formula", "widths"),
    [
        ("y ~ x * f + poly(z, 2)", {"x": 1, "f": 2, "poly(z, 2)": 2, "x:f": 2}),
        ("y ~ 0 + x + f", {"x": 1, "f": 3}),
        ("y ~ f:I(z > 2)", {"f:I(z > 2)": 5}),
        ("y ~ 1", {}),
    ],
)
def test_each_term_s_columns_are_known(table, formula, widths):
    regression = ho.fit(formula, table, **SHORT).regression
    names = regression.predictors[ETA].design.names
    columns = {term: names[own] for term, own in regression.term_columns.items()}
    assert {term: len(own) for term, own in columns.items()} == widths
    assert [name for own in columns.values() for name in own] == names["Intercept" in names :]


def test_other_priors_give_the_fit_with_those_priors_and_change_nothing(table):
    formula, priors = "y ~ x + (1|site)", {"x": stats.t(3), "sd(site)": stats.expon()}
    plain = ho.fit(formula, table, **SHORT)
    other = plain.regression.with_priors(2.0, priors)
    assert_same(other, ho.fit(formula, table, prior_sd=2.0, priors=priors, **SHORT), table[:4])
    assert_same(plain.regression, plain, table[:4])
    assert_same(other.with_priors(), plain, table[:4])
    with pytest.raises(ho.InputError, match="one continuous SciPy distribution"):
        other.with_priors(priors={"x": 3})
    with pytest.raises(dataclasses.FrozenInstanceError):
        other.prior_sd = 1.0


def test_the_log_prior_is_on_the_parameters_own_scales(table):
    priors, table["x"] = {"x": stats.uniform(-2, 4)}, table["x"].clip(1.5, 4.5)
    fit = ho.fit("count ~ x + z + (1|site)", table, family="negbin", priors=priors, seed=1)
    a, b, c, phi, sd = fit.constrain(fit.flat_points).T
    at_means = a + b * table["x"].mean() + c * table["z"].mean()
    # Given the slope of x, that of z is centred where it would undo x's share of z.
    c = c + b * table["x"].cov(table["z"]) / table["z"].var()
    expected = (
        stats.norm(np.log(table["count"].mean()), 2.5).logpdf(at_means)
        + stats.norm(0, 2.5 / table["z"].std()).logpdf(c)
        + stats.halfnorm(scale=2.5).logpdf(phi**-0.5)
        - 1.5 * np.log(phi)
        + stats.halfnorm(scale=2.5).logpdf(sd)
    )
    assert np.ptp(fit.log_prior(fit.flat_points) - expected) < 1e-9
