import pickle
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import heldout as ho
from heldout.regression.fitting import fit_all
from heldout.regression.samplers.maximum import maximum_of


@pytest.fixture
def table(rng):
    x = rng.normal(size=40)
    return pd.DataFrame(
        {
            "x": x,
            "z": rng.uniform(1, 3, 40),
            "f": np.tile(["oak", "Ash", "elm", "oak"], 10),
            "y": np.exp(1 + 0.3 * x + rng.normal(0, 0.3, 40)),
            "count": rng.poisson(np.exp(1 + 0.5 * x)),
        }
    )


def terms_of(fit):
    return fit.to_loglik().to_numpy()


def test_the_log_likelihood_is_that_of_the_reported_draws(law, rng):
    x, shift = rng.normal(3, 1, 30), rng.normal(0, 0.2, 30)
    data, response = law.table(0.3 * x + shift - 0.5, rng, x=x, shift=shift)
    fit = ho.fit(f"{response} ~ x + offset(shift)", data, family=law.name, draws=300, seed=1)
    draws = {name: values[..., None] for name, values in fit.draws.items()}
    eta = draws.pop("Intercept") + draws.pop("x") * x + shift
    np.testing.assert_allclose(terms_of(fit), law.log_prob(data["y"], eta, **draws), atol=1e-5)
    assert fit.measure == ("mass" if law.discrete else "density")
    assert fit.n_params == 2 + len(draws)

    rows, shape = np.arange(30), (-1, 30)
    np.testing.assert_allclose(
        fit.expected(fit.flat_points, rows), law.mean(eta, **draws).reshape(shape), rtol=1e-5
    )
    below, at_most = fit.cdf(fit.flat_points, rows)
    np.testing.assert_allclose(at_most, law.cdf(data["y"], eta, **draws).reshape(shape), atol=1e-6)
    strictly = law.cdf(data["y"] - law.discrete, eta, **draws)
    np.testing.assert_allclose(below, strictly.reshape(shape), atol=1e-6)


def test_a_seed_repeats_a_fit_and_one_is_always_recorded(table):
    first = ho.fit("count ~ x", table, family="poisson")
    again = ho.fit("count ~ x", table, family="poisson", seed=first.seed)
    other = ho.fit("count ~ x", table, family="poisson", seed=first.seed + 1)
    assert np.array_equal(first.points, again.points)
    assert np.array_equal(first.predict(), again.predict())
    assert not np.array_equal(first.points, other.points)


@pytest.mark.parametrize("family", ["gaussian", "student"])
@pytest.mark.parametrize("right", ["x + f", "0 + f + x"])
def test_units_change_no_conclusion(table, family, right):
    moved = table.assign(x=table["x"] * 1e-4 + 2020, y=table["y"] * 1e6 - 3e9)
    fits = [
        ho.fit(f"y ~ {right}", data, family=family, draws=3000, seed=1) for data in (table, moved)
    ]
    before, after = (ho.loo(fit).elpd for fit in fits)
    assert after + 40 * np.log(1e6) == pytest.approx(before, abs=0.15)
    slopes = [fit.draws["x"] for fit in fits]
    assert slopes[1].mean() / 1e10 == pytest.approx(slopes[0].mean(), abs=0.05 * slopes[0].std())


def test_the_default_priors_are_scaled_to_the_data(table):
    priors = ho.fit("y ~ x", table, seed=1).summary().to_pandas()["prior"]
    width = 2.5 * table["y"].std()
    assert priors["Intercept"] == f"normal({table['y'].mean():.4g}, {width:.4g})"
    assert priors["x"] == f"normal(0, {width / table['x'].std():.4g})"
    assert priors["sigma"] == f"half-normal({width:.4g})"


def test_a_slope_through_the_origin_is_not_shrunk_by_a_small_spread(rng):
    x = rng.normal(1000, 1, 30)
    fit = ho.fit("y ~ 0 + x", {"x": x, "y": 5 * x + rng.normal(size=30)}, seed=1)
    assert fit.draws["x"].mean() == pytest.approx(5, abs=0.001)


@pytest.mark.parametrize(
    ("response", "forward", "slope"),
    [
        ("log(y)", np.log, lambda y: 1 / y),
        ("sqrt(y)", np.sqrt, lambda y: 0.5 / np.sqrt(y)),
        ("log10(y + 1)", lambda y: np.log10(y + 1), lambda y: 1 / (y + 1) / np.log(10)),
        ("I(1000 * y)", lambda y: 1000 * y, lambda y: 1000),
        ("I(2/y)", lambda y: 2 / y, lambda y: -2 / y**2),
        ("I(y^0.25 - 1)", lambda y: y**0.25 - 1, lambda y: 0.25 * y**-0.75),
        (
            "asin(sqrt(y/100))",
            lambda y: np.arcsin(np.sqrt(y / 100)),
            lambda y: 0.5 / np.sqrt(y * (100 - y)),
        ),
        (
            "log(y/100/(1 - y/100))",
            lambda y: np.log(y / (100 - y)),
            lambda y: 100 / (y * (100 - y)),
        ),
    ],
)
def test_a_transformed_response_gets_its_jacobian(table, response, forward, slope):
    fit, y = ho.fit(f"{response} ~ 1", table, seed=1), table["y"].to_numpy()
    law = stats.norm(fit.draws["Intercept"][..., None], fit.draws["sigma"][..., None])
    np.testing.assert_array_equal(fit.y, y)
    np.testing.assert_allclose(terms_of(fit), law.logpdf(forward(y)) + np.log(np.abs(slope(y))))
    at_most = np.where(np.asarray(slope(y)) > 0, law.cdf(forward(y)), law.sf(forward(y)))
    cdf = fit.cdf(fit.flat_points, np.arange(40))[1]
    np.testing.assert_allclose(cdf, at_most.reshape(-1, 40), atol=1e-12)
    np.testing.assert_allclose((fit.predict() <= y).mean(axis=(0, 1)), cdf.mean(axis=0), atol=0.04)


def test_a_logged_response_is_the_lognormal_model(table):
    logged, lognormal = (
        ho.fit("log(y) ~ x", table, seed=1),
        ho.fit("y ~ x", table, family="lognormal"),
    )
    np.testing.assert_allclose(logged.maximum_log_lik(), lognormal.maximum_log_lik(), atol=1e-3)
    draws = {name: values.ravel() for name, values in logged.draws.items()}
    mean = np.exp(draws["Intercept"] + draws["x"] * table["x"][3] + draws["sigma"] ** 2 / 2)
    np.testing.assert_allclose(logged.expected(logged.flat_points, [3])[:, 0], mean)
    with pytest.raises(ho.InputError, match="no usable mean"):
        ho.fit("I(1/y) ~ x", table, seed=1).expected(logged.flat_points, [3])


def test_sigma_may_be_a_column(table):
    fit = ho.fit("y ~ 1", table, sigma="z", prior_sd=3, draws=5000, seed=1)
    precision = (table["z"] ** -2).sum() + 1 / 9
    assert list(fit.draws) == ["Intercept"]
    assert fit.draws["Intercept"].std() == pytest.approx(precision**-0.5, rel=0.03)
    mean = (table["y"] / table["z"] ** 2).sum() / precision
    assert fit.draws["Intercept"].mean() == pytest.approx(mean, abs=0.01)


def test_the_classic_dic_plugs_in_the_reported_means(table):
    fit = ho.fit("y ~ x", table.iloc[:8], seed=1)
    a, b, sigma = (draws.mean() for draws in fit.draws.values())
    expected = stats.norm(a + b * table["x"][:8], sigma).logpdf(table["y"][:8])
    np.testing.assert_allclose(fit.log_lik(fit.posterior_mean()[None], np.arange(8))[0], expected)


def test_a_maximum_at_a_boundary_is_the_simpler_model_s():
    even = {"y": [2, 3, 2, 3, 3, 2, 4, 2, 3, 1], "g": list("ababababab")}
    poisson = stats.poisson(2.5).logpmf(even["y"]).sum()
    for formula, family in [("y ~ 1", "negbin"), ("y ~ 1", "zinb"), ("y ~ (1|g)", "poisson")]:
        fit = ho.fit(formula, even, family=family, seed=1)
        assert fit.maximum_log_lik().sum() == pytest.approx(poisson, abs=1e-5)
    normal = stats.norm(2.5, np.std(even["y"])).logpdf(even["y"]).sum()
    student = ho.fit("y ~ 1", even, family="student", seed=1)
    assert student.maximum_log_lik().sum() == pytest.approx(normal, abs=1e-5)


def test_a_likelihood_without_a_maximum_gives_no_aic():
    fit = ho.fit("y ~ x", {"x": [0, 1], "y": [1, 3]}, seed=1)
    with pytest.raises(ho.InputError, match="no maximum"):
        fit.maximum_log_lik()


def test_new_rows_are_treated_as_the_fitted_ones_were(table):
    fit = ho.fit("sqrt(y) ~ poly(x, 2) + f + I(z - mean(z))", table, seed=1)
    some = table.iloc[[7, 3, 4]]
    np.testing.assert_allclose(fit.log_lik_of(some).to_numpy(), terms_of(fit)[..., [7, 3, 4]])
    assert fit.log_lik_of(some).labels.tolist() == [7, 3, 4]
    predicted = fit.predict(some.drop(columns="y"), seed=2)
    expected = fit.expected(fit.flat_points, [7, 3, 4]).mean(axis=0)
    np.testing.assert_allclose(predicted.mean(axis=(0, 1)), expected, rtol=0.02)
    with pytest.raises(ho.InputError, match=r"row 1 \(index 7\).*'yew'"):
        fit.predict(some.assign(f="yew"))
    with pytest.raises(ho.InputError, match="'x' needs a value"):
        fit.predict(some.assign(x=np.nan))


def test_rows_with_missing_values_are_left_out_and_reported(table):
    table.loc[2, "x"] = table.loc[5, "z"] = np.nan
    kept = table.copy()
    by_x, by_z = (ho.fit(formula, table, seed=1) for formula in ("y ~ x", "y ~ z"))
    pd.testing.assert_frame_equal(table, kept)
    assert by_x.n_obs == 39
    assert [finding.code for finding in by_x.findings] == ["dropped_rows"]
    np.testing.assert_array_equal(by_x.column("count"), table["count"].drop(2))
    with pytest.raises(ho.InputError, match="different observations"):
        ho.compare({"x": by_x, "z": by_z})

    fits = fit_all(table, ["y ~ x", "y ~ z"], "gaussian", seed=1)
    assert [fit.n_obs for fit in fits] == [38, 38]
    assert "same other rows" in fits[0].findings[0].message
    assert ho.compare(dict(zip("xz", fits, strict=True))).best == "x"


def test_shuffled_rows_are_paired_by_their_index(table):
    fits = {"plain": table, "shuffled": table.sample(frac=1, random_state=1)}
    ranking = ho.compare({name: ho.fit("y ~ x", data, seed=1) for name, data in fits.items()})
    assert max(ranking[name].se_diff for name in fits) < 0.1


@pytest.mark.parametrize("formula", ["count ~ ns(x, 2) + f", "count ~ x + (1|f)"])
def test_a_fit_can_be_pickled(table, formula):
    fit = ho.fit(
        formula, table, family="poisson", priors={"Intercept": stats.t(5)}, draws=300, seed=1
    )
    copy = pickle.loads(pickle.dumps(fit))
    # Copied arrays may be aligned differently, which can change the last bit of a sum.
    np.testing.assert_allclose(copy.refit(np.arange(30), 1), fit.refit(np.arange(30), 1), atol=1e-6)
    assert np.array_equal(copy.predict(table[:3]), fit.predict(table[:3]))


def test_the_summary_shows_estimates_diagnostics_and_priors(table):
    table["f"] = table["f"].replace("oak", "<b>\x1b[31m")
    fit = ho.fit(
        "count ~ f + I(x ^ 2)", table, family="negbin", priors={"I( x^2 )": stats.t(3)}, seed=1
    )
    summary = fit.summary()
    frame = summary.to_pandas()
    assert list(frame.index) == ["Intercept", "f[Ash]", "f[elm]", "I(x^2)", "phi"]
    assert frame.loc["I(x^2)", "mean"] == fit.draws["I(x^2)"].mean()
    for text in ("r_hat", "ess", f"acceptance {fit.acceptance:.2f}", "t(3)", "1/sqrt(phi)"):
        assert text in str(summary)
    marked = ho.fit("count ~ 0 + f", table, family="poisson", seed=1).summary()
    assert "\x1b" not in str(marked)
    assert "<b>" not in marked._repr_html_()


def test_a_predictor_may_share_a_parameter_s_name(table):
    fit = ho.fit("y ~ sigma", table.rename(columns={"x": "sigma"}), seed=1)
    assert list(fit.draws) == ["Intercept", "`sigma`", "sigma"]


def test_progress_is_shown_on_request(table, capsys):
    ho.fit("count ~ x", table, family="poisson", progress=True, seed=1)
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize("formula", ["y ~ I(x/2)", "y ~ x + (1|f)"])
def test_the_arviz_object_scores_as_the_fit_does(table, formula):
    pytest.importorskip("arviz")
    fit = ho.fit(formula, table, seed=1)
    exported = fit.to_arviz()
    assert ho.loo(exported).elpd == pytest.approx(ho.loo(fit, repair=False).elpd)
    np.testing.assert_array_equal(exported["posterior"]["sigma"], fit.draws["sigma"])


@pytest.mark.parametrize("prefix", ["", "a name that is too long to be printed whole: "])
def test_a_loo_comparison_maximises_likelihoods_only_for_its_criteria(table, monkeypatch, prefix):
    maximise = Mock(wraps=maximum_of)
    monkeypatch.setattr("heldout.regression.fit.maximum_of", maximise)
    ranking = ho.compare({prefix + name: ho.fit(f"y ~ {name}", table, seed=1) for name in "zx"})
    printed = str(ranking)
    ranking.to_pandas(), ranking._repr_html_()
    assert maximise.call_count == 0
    for text in (printed, str(ranking.criteria)):
        assert (f"[2]: {prefix}x" in text) == bool(prefix)
    assert maximise.call_count == 2
