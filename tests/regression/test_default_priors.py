"""The default priors against their definitions, and what they must not depend on."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import heldout as ho
from heldout.regression.fitting import learn_all
from heldout.regression.likelihood import EVERY
from heldout.regression.moments import moment_root, row_weights


@pytest.fixture
def table(rng):
    """It has a year, a long tail, and levels of 40, 16, 3 and 1 rows."""
    year, x = rng.integers(1990, 2020, 60).astype(float), rng.lognormal(0, 2, 60)
    g, t = np.arange(60) % 6, (year - 2005) / 9
    return pd.DataFrame(
        {
            "year": year,
            "t": t,
            "x": x,
            "z": rng.normal(size=60),
            "f": rng.permutation(np.repeat([*"abcd"], [40, 16, 3, 1])),
            "h": rng.permutation(np.repeat([*"pqr"], 20)),
            "g": g,
            "y": t**2 + rng.normal(size=6)[g] * (1 + t) + rng.normal(size=60),
            "n": rng.poisson(np.exp(1 + t / 2)),
            "rating": rng.integers(1, 5, 60),
        }
    )


def learnt(formula, table, family="gaussian", shrinkage=False, **priors):
    (regression,) = learn_all(table, [(formula, family, None)], None, None, "", shrinkage)
    return regression.with_priors(**priors)


def prior_of_predictors(regression):
    """Return the prior mean and covariance of all linear predictors at the rows, end to end."""
    parameters = regression.parameters
    p = parameters.n_coefficients
    means, sds = (moment[:p] for moment in parameters.normal_priors)
    points = np.zeros((p + 1, parameters.dim))
    points[:, :p] = means + np.vstack([np.zeros(p), np.diag(sds)])
    eta = np.hstack(list(regression.data.linear(parameters.values(points), EVERY).values()))
    return eta[0], (eta[1:] - eta[0]).T @ (eta[1:] - eta[0])


def assert_same_prior(one, other):
    for ours, theirs in zip(prior_of_predictors(one), prior_of_predictors(other), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("family", "formula", "recoded"),
    [
        ("gaussian", "y ~ t + I(t^2) + I(t^3)", "y ~ year + I(year^2) + I(year^3)"),
        ("gaussian", "y ~ poly(x, 2)", "y ~ I(x^2) + I(1e6 * x - 3)"),
        ("gaussian", "y ~ f + x", "y ~ 0 + x + f"),
        ("gaussian", "y ~ f + x", "y ~ relevel(f, ref = 'd') + x"),
        ("gaussian", "y ~ h * t", "y ~ 0 + h + h:year"),
        ("gaussian", "y ~ 0 + x + z", "y ~ 0 + I(x + z) + I(x - 3 * z)"),
        ("gaussian", "y ~ t; sigma ~ t * h", "y ~ year; sigma ~ 0 + h / year"),
        ("zip", "n ~ x; zi ~ poly(t, 2)", "n ~ scale(x); zi ~ year + I(year^2)"),
        ("cumulative", "rating ~ h * t", "rating ~ relevel(h, ref = 'r') * year"),
        ("categorical", "h ~ poly(t, 2)", "h ~ year + I(year^2)"),
    ],
)
def test_columns_that_span_the_same_space_have_the_same_prior(table, family, formula, recoded):
    assert_same_prior(learnt(formula, table, family), learnt(recoded, table, family))


def test_the_prior_does_not_depend_on_the_order_of_rows_or_the_type_of_labels(table, rng):
    order = rng.permutation(60)
    other = table.assign(f=pd.Categorical(table["f"].map({"a": 7, "b": 5, "c": 9, "d": 1}))).iloc[
        order
    ]
    _, expected = prior_of_predictors(learnt("y ~ f + x * z", table))
    _, found = prior_of_predictors(learnt("y ~ f + x * z", other))
    np.testing.assert_allclose(found, expected[np.ix_(order, order)], rtol=1e-6, atol=1e-6)


def test_a_prior_on_the_highest_power_leaves_the_origin_free(table):
    priors = [{f"I({name}^2)": stats.norm(0.001, 0.01)} for name in ("year", "u")]
    table["u"] = table["year"] - 2000
    assert_same_prior(
        learnt("y ~ year + I(year^2)", table, priors=priors[0]),
        learnt("y ~ I(u^2) + u", table, priors=priors[1]),
    )


def test_a_named_coefficient_has_exactly_its_prior(table):
    priors = {"year": stats.norm(1, 2), "h[q]": stats.norm(-3, 4)}
    parameters = learnt("y ~ 0 + h + year + I(year^2)", table, priors=priors).parameters
    means, sds = parameters.normal_priors
    points = means + np.vstack([0 * means, np.diag(np.nan_to_num(sds, posinf=0))])
    centre, *steps = parameters.reported(points)[:, [3, 1]]
    np.testing.assert_allclose(centre, [1, -3], atol=1e-6)
    np.testing.assert_allclose((steps - centre).T @ (steps - centre), np.diag([4, 16]), atol=1e-6)


def test_shrinkage_does_not_depend_on_the_origin_or_the_order_of_terms(table):
    one, other = (
        learnt(formula, table, shrinkage=True)
        for formula in ("y ~ h * t + I(t^2) + x", "y ~ I(year^2) + I(5 * x + 1) + year * h")
    )
    assert_same_prior(one, other)


def test_without_far_rows_the_slopes_have_the_inverse_covariance_of_their_columns(rng):
    x = rng.uniform(size=(50, 2)) @ [[1, 1], [0, 0.1]] + 5
    data = {"a": x[:, 0], "b": x[:, 1], "y": rng.normal(size=50)}
    variance, centred = (2.5 * data["y"].std(ddof=1)) ** 2, x - x.mean(axis=0)
    mean, covariance = prior_of_predictors(regression := learnt("y ~ a + b", data))
    inverse = np.linalg.inv(np.cov(x.T))
    np.testing.assert_allclose(mean, data["y"].mean())
    np.testing.assert_allclose(covariance, variance * (1 + centred @ inverse @ centred.T))
    shown = [one.prior.description for one in regression.parameters.all[1:3]]
    assert shown == [f"normal(0, {sd:.4g})" for sd in np.sqrt(variance * np.diag(inverse))]


def test_no_category_of_the_response_is_favoured(table):
    _, covariance = prior_of_predictors(learnt("h ~ 1", table, "categorical"))
    q, r, both = covariance[0, 0], covariance[-1, -1], covariance[0, -1]
    assert [q, r, q + r - 2 * both] == pytest.approx([2.5**2] * 3)


@pytest.mark.parametrize("n_rare", [1, 2, 10, 44, 45, 60])
def test_a_rare_level_keeps_its_weight(n_rare):
    rare = np.arange(400) < n_rare
    root = moment_root(np.column_stack([np.ones(400), rare]), has_constant=True)
    assert root[1, 1] == pytest.approx(rare.std(ddof=1))


def test_rare_levels_with_slopes_do_not_hide_a_long_tail(rng):
    level, x = np.repeat(np.arange(4), [370, 24, 4, 2]), rng.lognormal(0, 2.5, 400)
    dummies = level[:, None] == np.arange(4)
    basis = np.linalg.qr(np.hstack([dummies, dummies * x[:, None]])).Q
    weights = row_weights(basis, has_constant=True)
    assert weights[np.argmax(x * (level == 0))] < 0.05
    assert all(weights[level == k].max() > 0.5 for k in range(4))


def test_a_long_tailed_predictor_keeps_its_slope():
    rng = np.random.default_rng(1)
    x = rng.lognormal(0, 2.5, 400)
    data = {"x": x, "y": rng.binomial(1, special.expit(-2 + x))}
    fits = {f: ho.fit(f, data, family="bernoulli", seed=1) for f in ("y ~ x", "y ~ log(x)")}
    # The maximum likelihood slope is 0.95, and AIC puts the elpd at -168.3 and -183.5.
    assert fits["y ~ x"].draws["x"].mean() == pytest.approx(0.95, abs=0.06)
    assert [ho.loo(fit).elpd for fit in fits.values()] == pytest.approx([-168.3, -183.5], abs=0.4)


def covariance_at_rows(regression, points):
    """Return the covariance that one group's effects would give the rows, at each point."""
    ((name, effects),) = regression.parameters.values(points).effects.items()
    loadings = regression.data.loadings[name] @ effects.root
    return loadings @ loadings.mT


def point_with(regression, at_rows):
    """Invert `covariance_at_rows` for one point."""
    parameters = regression.parameters
    (covariance,) = parameters.effects.values()
    columns = covariance.term.design.matrix(regression.rows) @ covariance.whitened
    inverse = np.linalg.pinv(columns)
    root = np.linalg.cholesky(inverse @ at_rows @ inverse.T)
    left = np.sqrt(np.cumsum(root[:, ::-1] ** 2, axis=1)[:, ::-1])
    values = parameters.reported(np.zeros((1, parameters.dim)))[0]
    values[covariance.sds] = left[:, 0]
    later, earlier = np.triu_indices(len(root), 1)[::-1]
    values[covariance.correlations] = root[later, earlier] / left[later, earlier]
    return np.r_[parameters.locate(values), np.zeros(covariance.term.size)]


@pytest.mark.parametrize(
    ("term", "recoded"),
    [
        ("(t|g)", "(year|g)"),
        ("(t + z|g)", "(z + year|g)"),
        ("(poly(t, 2)|g)", "(year + I(year^2)|g)"),
        ("(h|g)", "(0 + h|g)"),
        ("(0 + t + z|g)", "(0 + I(t + z) + z|g)"),
        ("(h|g)", "(relevel(h, ref = 'r')|g)"),
    ],
)
def test_recoded_group_terms_have_the_same_prior(table, rng, term, recoded):
    one, other = (learnt(f"y ~ 1 + {text}", table) for text in (term, recoded))
    hyper = np.arange(2, len(one.parameters.all))
    for point in rng.normal(0, 0.5, (3, one.parameters.dim)):
        point[:2] = 0
        steps = np.zeros((len(hyper), len(point)))
        steps[:, hyper] = 1e-3 * np.eye(len(hyper))
        nearby = covariance_at_rows(one, np.vstack([point, point + steps, point - steps]))
        moved = np.array([point_with(other, at_rows) for at_rows in nearby])
        np.testing.assert_allclose(covariance_at_rows(other, moved[:1])[0], nearby[0], atol=1e-5)
        above, below = np.split(moved[1:, hyper], 2)
        log_jacobian = np.linalg.slogdet((above - below) / 2e-3)[1]
        assert other.parameters.log_density(moved[:1])[0] + log_jacobian == pytest.approx(
            one.parameters.log_density(point[None])[0], abs=1e-3
        )


@pytest.mark.parametrize("priors", [{}, {"z": stats.t(3), "sd(g)": stats.expon()}])
def test_the_gradient_is_that_of_the_density(table, rng, priors):
    posterior = learnt("n ~ t * z + (year + z|g)", table, "poisson", priors=priors).posterior
    point = rng.normal(0, 0.1, posterior.parameters.dim)
    # Under independent priors the effects at year 0 are huge.
    point[len(posterior.parameters.all) :] *= 1e-3 if priors else 1
    steps = 1e-7 * np.eye(len(point))
    slopes = (posterior.log_density(point + steps) - posterior.log_density(point - steps)) / 2e-7
    np.testing.assert_allclose(posterior.gradient(point[None])[0], slopes, rtol=1e-4, atol=1e-4)


def test_group_effects_are_reported_for_the_columns_as_written(table):
    by_t, by_year = (ho.fit(f"y ~ {x} + ({x}|g)", table, seed=1) for x in ("t", "year"))
    # The two have the same coordinates, so the same draws serve both.
    by_year = by_year.with_draws(by_t.points)
    ours, theirs = by_year.group_effects(), by_t.group_effects()
    np.testing.assert_allclose(9 * ours["year|g[2]"], theirs["t|g[2]"])
    np.testing.assert_allclose(ours["g[2]"] + 2005 * ours["year|g[2]"], theirs["g[2]"], atol=1e-8)
    a, b, r = (by_year.draws[name] for name in ("sd(g)", "sd(year|g)", "cor(Intercept,year|g)"))
    at_2005 = np.sqrt(a**2 + 2 * 2005 * a * b * r + (2005 * b) ** 2)
    np.testing.assert_allclose(at_2005, by_t.draws["sd(g)"], rtol=1e-4)
    said = " ".join(str(by_year.summary()).split())
    assert f"SDs of (year|g) ~ half-normal({2.5 * table['y'].std():.4g})" in said


@pytest.mark.parametrize(
    ("family", "formula", "recoded"),
    [
        ("gaussian", "y ~ h * t + I(t^2)", "y ~ 0 + h + h:year + I(year^2)"),
        ("gaussian", "y ~ t + (t|g)", "y ~ year + (year|factor(g))"),
        ("student", "y ~ t; sigma ~ poly(t, 2)", "y ~ year; sigma ~ year + I(year^2)"),
        ("categorical", "h ~ t * z", "relevel(h, ref = 'r') ~ year * z"),
    ],
)
def test_no_score_moves_when_a_model_is_recoded_shuffled_and_saved(
    table, rng, tmp_path, family, formula, recoded
):
    ho.fit(recoded, table.iloc[rng.permutation(60)], family=family, seed=2).save(tmp_path / "fit")
    fits = ho.fit(formula, table, family=family, seed=1), ho.load(tmp_path / "fit")
    one, other = map(ho.loo, fits)
    assert one.elpd == pytest.approx(other.elpd, abs=4 * np.hypot(one.mcse, other.mcse))
    assert ho.aic(fits[0]).elpd == pytest.approx(ho.aic(fits[1]).elpd, abs=1e-3)


@pytest.mark.parametrize(
    ("name", "formula", "exact"),
    [
        ("lakehuron", "level ~ year + I(year^2)", -143.9),
        ("sleepstudy", "Reaction ~ I(Days + 2010) + (I(Days + 2010)|Subject)", -862.1),
    ],
)
def test_a_calendar_year_costs_real_data_nothing(shared, name, formula, exact):
    """The exact values are from closed forms, with the origin of time among the data."""
    score = ho.loo(ho.fit(formula, shared / "datasets" / f"{name}.csv", seed=1))
    assert score.elpd == pytest.approx(exact, abs=0.4)
