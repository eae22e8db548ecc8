"""The check that a score does not rest on the default priors, and refits that relearn them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special

import heldout as ho
from heldout.regression.samplers.settings import Settings

STORED = Path(__file__).parents[1] / "reference" / "stored_fits"


def codes(result):
    return [finding.code for finding in result.findings if finding.code.startswith("prior")]


@pytest.fixture(scope="module")
def steep():
    """The true slope is 16 times the default prior's SD."""
    rng = np.random.default_rng(1)
    x = rng.normal(size=400)
    return {"x": x, "y": rng.binomial(1, special.expit(40 * x))}


@pytest.mark.parametrize(
    "criterion", [ho.loo, ho.waic, ho.dic, ho.kfold, ho.loo_subsample, ho.loo_mixture]
)
def test_a_prior_that_holds_the_fit_back_makes_the_score_unreliable(steep, criterion):
    fit = ho.fit("y ~ x", steep, family="bernoulli", seed=1)
    with pytest.warns(ho.HeldoutWarning, match="prior_too_tight"):
        assert not criterion(fit, repair=False).reliable


def test_the_priors_that_a_finding_tried_can_be_asked_for(steep, tmp_path):
    # Far from 0, a prior_sd that suits the slope would hold the raw intercept back.
    table = pd.DataFrame(steep).assign(x=steep["x"] + 2000)
    with pytest.warns(ho.HeldoutWarning, match="prior_scale=.* 4 times"):
        tight = ho.waic(ho.fit("y ~ x", table, family="bernoulli", seed=1))
    fit = ho.fit("y ~ x", table, family="bernoulli", prior_scale=4, seed=1)
    wide = ho.waic(fit, repair=False)
    assert not codes(wide)
    assert wide.elpd > tight.elpd + 2
    fit.save(tmp_path / "wide.fit")
    assert ho.load(tmp_path / "wide.fit").summary().parameters.prior["Intercept"].endswith(" 10)")
    with pytest.raises(ho.InputError, match="prior_scale must be"):
        ho.fit("y ~ x", table, family="bernoulli", prior_scale=0)


def test_the_score_of_a_test_set_is_checked_too(steep, rng):
    x = rng.normal(size=300)
    test = {"x": x, "y": rng.binomial(1, special.expit(40 * x))}
    with pytest.warns(ho.HeldoutWarning, match="prior_too_tight"):
        tight = ho.lppd(ho.fit("y ~ x", steep, family="bernoulli", seed=1), data=test)
    wide = ho.lppd(ho.fit("y ~ x", steep, family="bernoulli", prior_sd=30, seed=1), data=test)
    assert wide.reliable
    assert wide.elpd > tight.elpd + 2


def test_a_comparison_names_the_model_and_the_advice_works(steep):
    fits = {
        name: ho.fit("y ~ x", steep, family="bernoulli", prior_sd=sd, seed=1)
        for name, sd in (("default", None), ("wide", 30))
    }
    with pytest.warns(ho.HeldoutWarning, match="Model 'default': The default priors hold"):
        comparison = ho.compare(fits, criterion="waic")
    assert codes(comparison) == ["prior_too_tight"]
    assert comparison["wide"].score.elpd > comparison["default"].score.elpd + 2
    assert not codes(ho.compare(fits, criterion="aic"))


def test_the_independent_priors_of_an_old_saved_fit_are_caught():
    regression = ho.load(STORED / "v1_plain.fit").regression
    fit = ho.Fit(regression, Settings.of(seed=1))
    assert fit.relearning is None
    with pytest.warns(ho.HeldoutWarning, match="prior_too_tight.* 16 times as wide"):
        ho.loo(fit)


def test_a_flat_likelihood_is_not_followed_to_ever_wider_priors(rng, monkeypatch):
    widths, real_fit = [], ho.Fit
    x = rng.normal(size=100)
    fit = ho.fit("y ~ x; zi ~ x", {"x": x, "y": rng.poisson(3, 100)}, family="zip", seed=1)

    def recorded(regression, settings):
        widths.append(regression.default_priors.width)
        return real_fit(regression, settings)

    monkeypatch.setattr("heldout.regression.fit.Fit", recorded)
    monkeypatch.setattr("heldout.scoring.default_prior._is_felt_only_where_flat", lambda _: False)
    assert not codes(ho.loo(fit))
    assert widths == [10]


def test_a_prior_that_is_felt_only_where_the_likelihood_is_flat_needs_no_new_fit(rng):
    g = np.arange(200) % 2
    y = rng.poisson(3, 200) * (rng.random(200) > 0.6 * g)
    fit = ho.fit("y ~ 1; zi ~ g", {"g": g, "y": y}, family="zip", seed=1)
    assert fit.default_prior.log_widening(fit.flat_points).var() > 0.3
    object.__setattr__(fit.default_prior, "widened", pytest.fail)
    assert not codes(ho.loo(fit))


def test_nor_does_such_a_fit_with_group_effects(rng):
    g, site = np.arange(200) % 2, np.arange(200) // 20
    y = rng.poisson(np.exp(1 + rng.normal(0, 0.5, 10)[site])) * (rng.random(200) > 0.6 * g)
    table = {"g": g, "site": site, "y": y}
    fit = ho.fit("y ~ (1|site); zi ~ g", table, family="zip", draws=400, seed=1)
    assert fit.default_prior.log_widening(fit.flat_points).var() > 0.3
    object.__setattr__(fit.default_prior, "widened", pytest.fail)
    assert not codes(ho.dic(fit))


def test_a_prior_that_holds_back_a_fit_with_group_effects_is_found(steep):
    table = {**steep, "g": np.arange(400) % 10}
    fit = ho.fit("y ~ x + (1|g)", table, family="bernoulli", draws=400, seed=1)
    with pytest.warns(ho.HeldoutWarning, match="prior_too_tight"):
        ho.dic(fit)


@pytest.mark.parametrize(
    ("formula", "family"),
    [("log(y) ~ x + (x|g)", "gaussian"), ("y ~ x + (1|g)", "lognormal"), ("n ~ (x|g)", "poisson")],
)
def test_an_ordinary_fit_s_groups_are_fitted_a_little_below_the_maximum(rng, formula, family):
    """In the second, the slopes differ, and the groups' own lppd would be above the maximum."""
    x, g = rng.normal(size=200), np.arange(200) % 20
    mean = np.exp(2 + rng.normal(0, 0.5, 20)[g] + rng.normal(0, 0.5, 20)[g] * x)
    table = {"x": x, "g": g, "y": mean * rng.lognormal(0, 0.2, 200), "n": rng.poisson(mean)}
    best = ho.fit(formula, table, family=family, draws=400, seed=1).maximum()
    assert 0 < best.terms.sum() - best.marginal_lppd() < 2


def test_a_cost_that_shows_only_under_far_wider_priors_is_found(rng):
    # Half of the rows are far away, so that they set the prior's scale.
    x = rng.normal(size=300) + np.repeat([0, 500], 150)
    fit = ho.fit(
        "y ~ x", {"x": x, "y": rng.binomial(1, special.expit(2 * x))}, family="bernoulli", seed=1
    )
    with pytest.warns(ho.HeldoutWarning, match="prior_too_tight"):
        ho.loo(fit)


def test_levels_that_are_left_out_whole_are_predicted_by_the_prior(rng):
    g = np.arange(40) % 4
    fit = ho.fit("y ~ factor(g)", {"g": g, "y": g + rng.normal(size=40)}, seed=1)
    score = ho.kfold(fit, by="g", k=4)
    assert codes(score) == ["prior_matters"]
    assert score.reliable
    assert not codes(ho.kfold(fit, k=4))


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ x * f + I(x^2)", "gaussian"),
        ("y ~ x + (x|g)", "gaussian"),
        ("y ~ s(x); sigma ~ x", "gaussian"),
        ("I(y > 0) ~ x + f", "bernoulli"),
        ("n ~ x + f", "negbin"),
        ("n ~ x", "zip"),
        ("f ~ x", "categorical"),
    ],
)
def test_an_ordinary_fit_is_not_even_fitted_again(rng, formula, family):
    x, g = rng.normal(size=80), np.arange(80) % 8
    table = {"x": x, "g": g, "f": rng.choice([*"abc"], 80), "n": rng.poisson(np.exp(1 + x / 2))}
    table["y"] = x + rng.normal(0, 0.5, 8)[g] + rng.normal(size=80)
    fit = ho.fit(formula, table, family=family, draws=400, seed=1)
    object.__setattr__(fit.default_prior, "widened", pytest.fail)
    assert not codes(ho.dic(fit))


@pytest.fixture
def series(rng):
    t = np.arange(48.0)
    return pd.DataFrame(
        {"t": t, "y": np.sin(t / 4) + rng.normal(0, 0.4, 48), "x": rng.normal(size=48)}
    )


def from_training_rows(formula, table, train, test):
    """Return each test row's log predictive density, under a fit that never saw it."""
    terms = ho.fit(formula, table[train], seed=2).log_lik_of(table[test]).to_numpy()
    return special.logsumexp(terms, axis=(0, 1)) - np.log(terms[..., 0].size)


@pytest.mark.parametrize("formula", ["y ~ ns(t, df = 3)", "y ~ t + I(t^2)", "y ~ scale(x)"])
def test_a_forecast_is_that_of_a_fit_to_the_past_alone(series, formula):
    t = series["t"]
    exact = [from_training_rows(formula, series, t < row, t == row)[0] for row in range(10, 48)]
    score = ho.lfo(ho.fit(formula, series, seed=1), start=10)
    np.testing.assert_allclose(score.pointwise.elpd, exact, atol=0.25)
    assert score.elpd == pytest.approx(sum(exact), abs=0.5)


@pytest.mark.parametrize("formula", ["y ~ ns(t, df = 3)", "y ~ s(t, k = 5)", "y ~ scale(x)"])
def test_a_fold_is_scored_as_by_a_fit_to_the_others_alone(series, formula):
    folds = np.array([0, 1, 2, 3, 4, 5, 6, 7]).repeat(6) % 4
    exact = np.empty(48)
    for fold in range(4):
        exact[folds == fold] = from_training_rows(formula, series, folds != fold, folds == fold)
    score = ho.kfold(ho.fit(formula, series, seed=1), folds=folds)
    np.testing.assert_allclose(score.pointwise.elpd, exact, atol=0.3, rtol=0.1)


def test_a_held_out_outlier_does_not_widen_the_priors_that_predict_its_fold(series):
    series = series[:8]
    folds, formula = np.arange(8) // 4, "y ~ x"
    wild = series.assign(y=series["y"].where(series.index != 7, 1e3))
    fit = ho.fit(formula, wild, seed=1)
    own = fit.relearning.model(np.flatnonzero(folds == 0), 8)
    alone = ho.fit(formula, series[:4], seed=1)
    assert fit.relearning.priors_differ(np.flatnonzero(folds == 0))
    assert (
        own.summary().parameters["prior"][1:].tolist()
        == alone.summary().parameters["prior"][1:].tolist()
    )


@pytest.mark.parametrize("formula", ["y ~ ns(t, df = 3)", "y ~ x + (1|g)", "y ~ x + (x|g)"])
def test_no_held_out_row_shapes_the_predictions_of_its_fold(series, formula):
    series["g"] = np.arange(48) % 12
    series["y"] += series["g"]
    folds = np.arange(48) // 24
    predicted = ho.predictions(ho.fit(formula, series, seed=1), folds=folds)
    draws = ho.fit(formula, series[:24], seed=2).predict(series[24:])
    misses = (predicted.mean[24:] - draws.mean(axis=(0, 1))) / draws.std(axis=(0, 1))
    assert np.abs(misses).max() < 0.1
    np.testing.assert_allclose(predicted.sd[24:], draws.std(axis=(0, 1)), rtol=0.1)


@pytest.mark.filterwarnings("ignore::heldout.HeldoutWarning")
def test_shrinkage_that_hides_a_collinear_effect_is_named():
    rng = np.random.default_rng(1)
    year = np.repeat(np.arange(1991.0, 2021), 3)
    y = ((year - 2005.5) / 8.6) ** 2 + rng.normal(size=90)
    table = {"y": y, "year": year, "square": year**2, "noise": rng.normal(size=90)}
    for square, due in (("square", ["prior_too_tight"]), ("I(year^2)", [])):
        fit = ho.fit(f"y ~ year + {square} + noise", table, shrinkage=True, seed=1)
        assert codes(ho.loo(fit)) == due
