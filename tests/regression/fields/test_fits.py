"""Fits with ar(), gp() and covariance=, against nlme and against full covariance matrices."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import heldout as ho
from heldout.core.samplers.chains import Chains, Sampler
from heldout.regression.fit import Fit
from heldout.regression.fitting import learn_all
from heldout.regression.refitting import relearnt
from heldout.regression.samplers import multilevel
from heldout.regression.samplers.settings import Settings
from heldout.scoring.integration import leave_out

R = json.loads((Path(__file__).parents[2] / "reference" / "fields.json").read_text())
TABLE = pd.DataFrame(R["data"]).sample(frac=1, random_state=1)
TABLE["count"] = np.random.default_rng(1).poisson(np.exp(1 + TABLE["y"] / 2))
RELATED = pd.DataFrame(R["related"], R["data"]["species"], R["data"]["species"])
SHORT = {"seed": 1, "chains": 2, "draws": 300}
NOTHING = np.arange(0)
NORMAL = [
    "swing ~ x + ar(step)",
    "y ~ x + (1|g) + ar(time, g)",
    "y ~ x + gp(time, step)",
    "trait ~ x + (1|species)",
    "y ~ x + (1|g) + gp(time, step) + ar(step)",
]


@cache
def fitted(formula, rows=60, **options):
    covariance = {"species": RELATED} if "species" in formula else None
    return ho.fit(formula, TABLE[:rows], covariance=covariance, **SHORT | options)


def unsampled(formula, family="gaussian"):
    """Return a fit at arbitrary points, for identities that hold anywhere."""
    covariance = {"species": RELATED} if "species" in formula else None
    models = [(formula, family, None)]
    (regression,) = learn_all(TABLE, models, None, None, "", False, covariance=covariance)
    points = np.random.default_rng(1).normal(size=(1, 10, regression.parameters.dim)) / 2
    return Fit(regression, Settings.of(), Chains(points, Sampler.EXACT, 1, 0))


def normal_laws(fit, points):
    """Return the residuals and their covariance at each point, for all 60 rows, from scratch."""
    values = dict(zip(fit.names, fit.constrain(points).T[..., None, None], strict=True))
    gaps = {
        name: np.subtract.outer(*[TABLE[name].to_numpy()] * 2) for name in ("time", "step", "g")
    }
    noise = np.eye(60)
    if "cor(ar(step))" in values:
        noise = values["cor(ar(step))"] ** np.abs(gaps["step"])
    if "cor(ar(time, g))" in values:
        usual = fit.regression.fields[0].correlation.step
        noise = values["cor(ar(time, g))"] ** (np.abs(gaps["time"]) / usual) * (gaps["g"] == 0)
    covariance = values["sigma"] ** 2 * noise + values.get("sd(g)", 0) ** 2 * (gaps["g"] == 0)
    if "sd(species)" in values:
        covariance += (
            values["sd(species)"] ** 2 * RELATED.loc[TABLE["species"], TABLE["species"]].to_numpy()
        )
    if "sd(gp(time, step))" in values:
        x = 3**0.5 * np.hypot(gaps["time"], gaps["step"]) / values["range(gp(time, step))"]
        covariance += values["sd(gp(time, step))"] ** 2 * (1 + x) * np.exp(-x)
    mean = values["Intercept"][:, 0] + values["x"][:, 0] * TABLE["x"].to_numpy()
    return TABLE[fit.formula.split()[0]].to_numpy() - mean, covariance


def log_marginal(laws, rows):
    residuals, covariance = laws[0][:, rows], laws[1][:, rows][:, :, rows]
    squares = np.vecdot(residuals, np.linalg.solve(covariance, residuals[..., None])[..., 0])
    return -(squares + np.linalg.slogdet(2 * np.pi * covariance)[1]) / 2


def given(laws, rows, others):
    return log_marginal(laws, np.union1d(rows, others)) - log_marginal(
        laws, np.setdiff1d(others, rows)
    )


def elpd_without(laws, cases):
    """Sum the elpd of each (rows, omitted rows), by reweighting with all effects integrated out."""
    precision, total = np.linalg.inv(laws[1]), 0.0
    pulls = (precision @ laws[0][..., None])[..., 0]
    for rows, omitted in cases:
        covariance = np.linalg.inv(precision[:, omitted][:, :, omitted])
        law = (covariance @ pulls[:, omitted, None])[..., 0], covariance
        weights = special.log_softmax(-log_marginal(law, np.arange(len(omitted))))
        total += special.logsumexp(weights + log_marginal(law, np.searchsorted(omitted, rows)))
    return total


@pytest.mark.parametrize(
    ("case", "formula"),
    [("uneven", NORMAL[1]), ("negative", NORMAL[0]), ("tree", NORMAL[3])],
)
def test_aic_is_nlme_s(case, formula):
    assert ho.aic(fitted(formula)).ic == pytest.approx(R["aic"][case], abs=0.02)


@pytest.mark.parametrize(
    ("case", "formula"),
    [
        ("ovary", "follicles ~ sin(2*pi*Time) + cos(2*pi*Time) + (1|Mare) + ar(visit, Mare)"),
        (
            "ovary_in_time",
            "follicles ~ sin(2*pi*Time) + cos(2*pi*Time) + (1|Mare) + ar(Time, Mare)",
        ),
        ("huron", "level ~ year + ar(year)"),
        ("topo_exponential", "z ~ x + y + gp(x, y, cov = 'exponential')"),
        ("topo_exp_quad", "z ~ x + y + gp(x, y, cov = 'exp_quad')"),
    ],
)
def test_aic_is_nlme_s_on_public_data(shared, case, formula):
    name = case.split("_")[0].replace("huron", "lakehuron")
    table = pd.read_csv(shared / "datasets" / f"{name}.csv")
    if name == "ovary":
        table["visit"] = table.groupby("Mare").cumcount()
    assert ho.aic(ho.fit(formula, table, **SHORT)).ic == pytest.approx(R["aic"][case], abs=0.01)


@pytest.mark.parametrize("formula", NORMAL)
def test_sets_given_the_rest_are_the_multivariate_normal_s(formula, rng):
    fit, every = unsampled(formula), np.arange(60)
    points = fit.flat_points[:3, : len(fit.names)]
    laws, each = (
        normal_laws(fit, points),
        fit.integrator(fit).each if fit.integrator else fit.given_kept,
    )
    omitted = np.sort(rng.choice(60, 30, replace=False))
    for sets, missing in [
        ([rng.choice(60, size, replace=False) for size in [1, 2, 5, 30] * 4], NOTHING),
        ([omitted], NOTHING),
        ([every], NOTHING),
        ([rng.choice(omitted, size, replace=False) for size in [1, 3, 9] * 4], omitted),
        ([omitted[:20]], omitted),
    ]:
        expected = [given(laws, rows, np.delete(every, missing)) for rows in sets]
        assert pytest.approx(np.array(expected), abs=2e-3) == each(points, sets, missing).T
    prior = fit.regression.parameters.log_density(points)
    density = fit.integrator(fit).log_density if fit.integrator else fit.log_density
    assert density(points) - prior == pytest.approx(log_marginal(laws, every), abs=2e-3)


@pytest.mark.parametrize("formula", NORMAL[:4])
def test_loo_is_the_closed_form_s(formula):
    fit = fitted(formula)
    score, laws = ho.loo(fit), normal_laws(fit, fit.flat_points)
    assert score.reliable
    assert score.elpd == pytest.approx(elpd_without(laws, [([i], [i]) for i in range(60)]), abs=0.5)


def test_a_costly_pass_that_would_be_too_rough_is_skipped(monkeypatch):
    fit = fitted(NORMAL[3])
    monkeypatch.setattr(leave_out, "_COSTLY_PASS", 0)
    monkeypatch.delattr(leave_out.Integration, "at_draws")
    score, laws = ho.loo(fit), normal_laws(fit, fit.flat_points)
    assert score.reliable
    assert score.elpd == pytest.approx(elpd_without(laws, [([i], [i]) for i in range(60)]), abs=0.5)


def test_new_points_follow_wide_buffers_with_no_repair(shared):
    """The truth is by quadrature over sigma, the SD and the range, with full covariances."""
    fit = ho.fit("z ~ gp(x, y)", shared / "datasets" / "topo.csv", seed=1)
    score = ho.loo(fit, near=["x", "y"], radius=2, seed=1)
    assert score.reliable
    assert set(score.pointwise.method) == {"integrated"}
    assert score.elpd == pytest.approx(-278.40, abs=3 * score.mcse)
    assert score.mcse < 0.45


@pytest.mark.filterwarnings("ignore:.* groups of species")
@pytest.mark.parametrize("formula", NORMAL[:4])
def test_new_rows_are_given_the_fitted_ones(formula):
    fit, old = fitted(formula, rows=54), np.arange(54)
    laws, loglik = normal_laws(fit, fit.flat_points), fit.log_lik_of(TABLE[54:])
    expected = [special.logsumexp(given(laws, [row], old)) - np.log(600) for row in range(54, 60)]
    assert ho.lppd(loglik).pointwise.elpd == pytest.approx(expected, abs=0.1)
    together = special.logsumexp(given(laws, [54, 57], old))
    assert special.logsumexp(loglik.joint(np.array([0, 3]))) == pytest.approx(together, abs=0.3)

    weights = np.linalg.solve(laws[1][:, :54, :54], laws[1][:, :54, 54:])
    errors = laws[0][:, 54:] - (laws[0][:, None, :54] @ weights)[:, 0]
    variances = np.einsum("nii->ni", laws[1][:, 54:, 54:] - laws[1][:, 54:, :54] @ weights)
    sds, y = np.sqrt(variances.mean(axis=0) + errors.var(axis=0)), TABLE[formula.split()[0]][54:]
    draws = np.concatenate(fit.predict(TABLE[54:]))
    for means in (draws.mean(axis=0), fit.predict_mean(TABLE[54:]).mean(axis=(0, 1))):
        assert (means - y + errors.mean(axis=0)).to_numpy() / sds == pytest.approx(0, abs=0.15)
    assert draws.std(axis=0) == pytest.approx(sds, rel=0.1)


def test_a_formula_for_sigma_that_is_held_at_no_slope_changes_nothing():
    usual, priors = fitted(NORMAL[0]), {"sigma_x": stats.norm(0, 1e-4)}
    fit = ho.fit(f"{NORMAL[0]}; sigma ~ x", TABLE, priors=priors, **SHORT)
    for name in ("x", "cor(ar(step))"):
        draws = usual.draws[name]
        assert fit.draws[name].mean() == pytest.approx(draws.mean(), abs=0.3 * draws.std())


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("count ~ x + ar(time, g) + (1|g)", "negbin"),
        ("count ~ s(x) + gp(time, cov = 'exponential')", "poisson"),
        ("y ~ x + (1|g) + ar(step); sigma ~ x", "gaussian"),
        ("exp(y) ~ x + ar(time, g)", "lognormal"),
    ],
)
def test_the_gradient_is_the_density_s(formula, family):
    fit = unsampled(formula, family)
    point, steps = fit.flat_points[-1], 1e-5 * np.eye(fit.n_params)
    differences = (fit.log_density(point + steps) - fit.log_density(point - steps)) / 2e-5
    assert fit.gradient(point[None])[0] == pytest.approx(differences, rel=1e-4, abs=1e-4)


@pytest.mark.parametrize("formula", NORMAL[:3])
def test_groups_and_the_future_are_left_out_as_in_the_closed_form(formula):
    fit = fitted(formula)
    laws = normal_laws(fit, fit.flat_points)
    groups = [(rows, rows) for rows in TABLE.groupby("g").indices.values()]
    assert ho.loo(fit, by="g").elpd == pytest.approx(elpd_without(laws, groups), abs=0.6)
    futures = [([row], np.arange(row, 60)) for row in range(57, 60)]
    assert ho.lfo(fit, start=57).elpd == pytest.approx(elpd_without(laws, futures), abs=0.2)


def test_a_fold_that_lacks_some_sites_can_place_its_own_knots():
    regression = unsampled("y ~ s(x, k = 4) + gp(step)").regression
    assert relearnt(regression, np.arange(20, 60), 60).parameters.dim == regression.parameters.dim


@pytest.mark.parametrize(
    ("pilot", "r_hat", "sampler"),
    [(100, 1.05, "independence"), (0, 1.05, "independence"), (0, 0, "sparse")],
    ids=["long", "mended by a second run", "never mixing"],
)
def test_a_large_normal_model_has_the_same_posterior_however_its_pilot_goes(
    pilot, r_hat, sampler, monkeypatch
):
    usual = fitted(NORMAL[1], chains=4, draws=5000, seed=9)
    monkeypatch.setattr(multilevel, "_MOST_INDEPENDENT_WORK", 0)
    monkeypatch.setattr(multilevel, "_SAMPLING_WORK", 1e5)
    monkeypatch.setattr(multilevel, "_PILOT_SHARE", pilot)
    monkeypatch.setattr(multilevel, "HIGHEST_R_HAT", r_hat)
    fit = ho.fit(NORMAL[1], TABLE, seed=1)
    assert fit.sampler.startswith(sampler)
    for name, draws in usual.draws.items():
        gaps = np.quantile(fit.draws[name], [0.2, 0.8]) - np.quantile(draws, [0.2, 0.8])
        assert gaps / draws.std() == pytest.approx(0, abs=0.3)


@pytest.mark.parametrize(
    ("formula", "option"), [(NORMAL[0], "folds"), (NORMAL[1], "by"), (NORMAL[2], "by")]
)
def test_rows_that_are_left_out_together_do_not_predict_each_other(formula, option):
    fit, labels = fitted(formula), np.argsort(np.argsort(TABLE["step"].to_numpy())) // 3
    labels = labels % 4 if option == "folds" else labels
    table = ho.predictions(fit, **{option: labels}).to_pandas()
    laws, errors = normal_laws(fit, fit.flat_points), np.empty(60)
    precision = np.linalg.inv(laws[1])
    for rows in pd.Series(labels).groupby(labels).indices.values():
        covariance = np.linalg.inv(precision[:, rows][:, :, rows])
        own = (covariance @ precision[:, rows] @ laws[0][..., None])[..., 0]
        errors[rows] = special.softmax(-log_marginal((own, covariance), np.arange(len(rows)))) @ own
    gaps = (table["y"] - table["mean"] - errors) / table["sd"]
    assert np.abs(gaps).mean() < 0.06
