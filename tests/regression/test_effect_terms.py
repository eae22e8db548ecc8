"""Slopes, crossed and nested groups and smooths, against dense algebra and quadrature."""

import numpy as np
import pandas as pd
import pytest
from scipy import interpolate, optimize, special, stats

import heldout as ho
from heldout.core.mixing import effective_size
from heldout.core.samplers import alternating
from heldout.core.samplers.chains import Sampler
from heldout.regression.multilevel import approximation
from heldout.regression.multilevel.splines import ThinPlate
from heldout.regression.regression import Regression
from heldout.regression.samplers import multilevel
from heldout.regression.specification import Specification
from heldout.sources.tables.rows import Rows

SHORT = {"chains": 2, "draws": 500, "seed": 1}
SLOPES = "y ~ x + (x|a) + (1|b)"


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(3)
    a, b, (x, z) = np.repeat(np.arange(10), 6), np.tile(np.arange(5), 12), rng.normal(size=(2, 60))
    eta = rng.normal(size=10)[a] + (0.5 + rng.normal(0, 0.6, 10)[a]) * x + rng.normal(size=5)[b]
    y = eta + rng.normal(0, 0.6, 60)
    counts, stars = rng.poisson(np.exp(1 + eta / 2)), np.digitize(y, [-1, 0, 1])
    return pd.DataFrame({"a": a, "b": b, "x": x, "z": z, "y": y, "n": counts, "stars": stars})


@pytest.fixture(scope="module")
def fit(table):
    return ho.fit(SLOPES, table, seed=1)


def covariance_of(table, sigma, sd_a, sd_x, cor, sd_b):
    """The covariance of y under `SLOPES`, given the coefficients."""
    a, b, x = (table[name].to_numpy() for name in "abx")
    within = sd_a**2 + cor * sd_a * sd_x * (x + x[:, None]) + sd_x**2 * x * x[:, None]
    return within * (a == a[:, None]) + sd_b**2 * (b == b[:, None]) + sigma**2 * np.eye(len(a))


def posterior_of(formula, table, family):
    rows = Rows.of(table)
    return Regression.learn(Specification.of(formula, rows, [], family, None, None), rows).posterior


def assert_same_mean(draws, mean, other_error=0.0):
    error = np.hypot(draws.std() / effective_size(draws) ** 0.5, other_error)
    assert draws.mean() == pytest.approx(mean, abs=4 * error)


def test_the_terms_are_those_of_the_reported_effects(fit, table):
    assert fit.names[2:] == ("sigma", "sd(a)", "sd(x|a)", "cor(Intercept,x|a)", "sd(b)")
    draws, effects = fit.draws, fit.group_effects()
    for row, (a, b, x, y) in enumerate(table[["a", "b", "x", "y"]][:9].itertuples(index=False)):
        eta = draws["Intercept"] + effects[f"a[{a}]"] + effects[f"b[{b}]"]
        eta += (draws["x"] + effects[f"x|a[{a}]"]) * x
        expected = stats.norm.logpdf(y, eta, draws["sigma"]).ravel()
        np.testing.assert_allclose(fit.log_lik(fit.flat_points, [row])[:, 0], expected)
    means = fit.with_draws(np.tile(fit.posterior_mean(), (1, 2, 1))).group_effects()
    for name, own in effects.items():
        assert means[name][0, 0] == pytest.approx(own.mean())


@pytest.mark.parametrize("sampler", ["independence sampler", Sampler.SPARSE])
def test_a_normal_model_s_posterior_is_that_of_dense_algebra(table, fit, sampler, monkeypatch):
    """The documented priors and the marginal likelihood weigh draws from a wide normal."""
    if sampler != fit.sampler:
        monkeypatch.setattr(multilevel, "independence", lambda *args, **options: None)
        fit = ho.fit(SLOPES, table, seed=1)
    assert fit.sampler == sampler
    draws = np.stack(list(fit.draws.values())[2:], axis=-1)
    is_cor, (x, y) = np.arange(5) == 3, table[["x", "y"]].to_numpy().T
    free = np.where(is_cor, np.arctanh(draws * is_cor), np.log(np.abs(draws))).reshape(-1, 5)
    wide = stats.multivariate_t(free.mean(axis=0), 1.2 * np.cov(free.T), df=6, seed=1)
    points, width = wide.rvs(4000), 2.5 * y.std(ddof=1)
    values = np.where(is_cor, np.tanh(points), np.exp(points))
    sds = width / np.array([1, 1, x.std(ddof=1), np.inf, 1])
    log_weights = np.where(is_cor, np.log1p(-(np.tanh(points) ** 2)), points).sum(axis=1)
    log_weights -= np.square(values[:, ~is_cor] / sds[~is_cor]).sum(axis=1) / 2 + wide.logpdf(
        points
    )
    slope = (x - x.mean()) * width / x.std(ddof=1)
    for j, one in enumerate(values):
        root = np.linalg.cholesky(covariance_of(table, *one) + width**2 + slope * slope[:, None])
        white = np.linalg.solve(root, y - y.mean())
        log_weights[j] -= white @ white / 2 + np.log(np.diag(root)).sum()
    weights = special.softmax(log_weights)
    for own, truth in zip(np.moveaxis(draws, -1, 0), values.T, strict=True):
        assert_same_mean(own, weights @ truth, np.linalg.norm(weights * (truth - weights @ truth)))


def test_draws_that_share_a_factorisation_have_the_same_posterior(table, monkeypatch):
    usual = ho.fit("y ~ x + (1|a) + (1|b)", table, seed=1)
    monkeypatch.setattr(multilevel, "_MOST_INDEPENDENT_WORK", 0)
    monkeypatch.setattr(multilevel, "_SAMPLING_WORK", 1e5)
    shared = ho.fit("y ~ x + (1|a) + (1|b)", table, seed=1)
    assert shared.sampler == Sampler.INDEPENDENCE
    assert len(np.unique(shared.draws["sigma"])) < 700 < len(np.unique(shared.draws["x"]))
    ours, theirs = (one.draws | one.group_effects() for one in (shared, usual))
    for name, draws in theirs.items():
        assert_same_mean(ours[name], draws.mean(), draws.std() / effective_size(draws) ** 0.5)
        assert ours[name].std() == pytest.approx(draws.std(), rel=0.25)


def test_aic_is_that_of_the_marginal_likelihood(fit, table):
    def deviance(p):
        covariance = covariance_of(table, *p[2:5], np.sin(p[5]), p[6])
        return -2 * stats.multivariate_normal.logpdf(
            table["y"], p[0] + p[1] * table["x"], covariance
        )

    best = optimize.minimize(deviance, [0, 0.5, 0.6, 1, 0.6, 0, 1]).fun
    assert ho.aic(fit).ic == pytest.approx(best + 14, abs=0.005)


@pytest.mark.parametrize("bar", ["|", "||"])
def test_aic_of_counts_with_slopes_is_that_of_a_grid(table, bar):
    table, z = table[:36], np.stack(np.meshgrid(*[np.linspace(-5, 5, 41)] * 2)).reshape(2, -1, 1)
    x, n = table[["x", "n"]].to_numpy().T

    def deviance(p):
        eta = p[0] + p[2] * z[0] + (p[1] + p[3] * z[1] + p[4] * (bar == "|") * z[0]) * x
        groups = (n * eta - np.exp(eta) - special.gammaln(n + 1)).reshape(-1, 6, 6).sum(axis=2)
        return (
            -2 * special.logsumexp(groups + special.log_softmax(-(z**2).sum(axis=0) / 2), 0).sum()
        )

    fit = ho.fit(f"n ~ x + (x{bar}a)", table, family="poisson", **SHORT)
    best = optimize.minimize(deviance, [1, 0.2, 0.5, 0.3, 0.1]).fun
    assert ho.deviance(fit).ic == pytest.approx(best, abs=0.02)


def test_predictions_that_effects_make_hard_are_integrated(rng):
    group, x = np.repeat(np.arange(20), 3), rng.normal(size=60)
    y = rng.normal(size=20)[group] + rng.normal(size=20)[group] * x + rng.normal(0, 0.2, 60)
    fit = ho.fit("y ~ (x|g)", {"y": y, "x": x, "g": group}, **SHORT)
    predicted = ho.predictions(fit)
    assert (predicted.criterion, predicted.reliable, predicted.calibrated) == ("loo", True, True)
    assert "integrated" in predicted.method
    assert predicted.metrics["rmse"].value > 3 * np.std(y - fit.predict().mean(axis=(0, 1)))


def test_aic_is_nan_with_a_reason_where_the_integral_is_out_of_reach(table):
    crossed, plain = (
        ho.fit(f, table, family="poisson", **SHORT) for f in ("n ~ (1|a) + (1|b)", "n ~ x")
    )
    with pytest.warns(ho.HeldoutWarning, match="cannot be integrated"):
        score = ho.aic(crossed)
    assert np.isnan(score.ic)
    assert score.n_params == 3
    with pytest.raises(ho.InputError, match="cannot be integrated"):
        ho.compare({"crossed": crossed, "plain": plain}, criterion="aic")


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("n ~ x + (x + z|a) + (z||b); phi ~ s(z, k = 4) + (1|a)", "negbin"),
        ("stars ~ s(x) + (1|a/b)", "cumulative"),
        ("stars ~ x + (0 + x|a)", "categorical"),
        ("n ~ x + (1|a); zi ~ z", "zip"),
    ],
)
def test_the_gradient_is_that_of_the_density(table, formula, family, rng):
    posterior = posterior_of(formula, table, family)
    dim = posterior.parameters.dim
    point, steps = rng.normal(0, 0.4, (1, dim)), 1e-4 * np.eye(dim)
    slopes = (posterior.log_density(point + steps) - posterior.log_density(point - steps)) / 2e-4
    np.testing.assert_allclose(posterior.gradient(point)[0], slopes, atol=2e-3, rtol=1e-5)


@pytest.mark.parametrize(
    ("dense_cost", "most_pairs", "large"),
    [(0, 0, 1000), (1e9, 1e7, 0), (1e9, 0, 1000)],
    ids=["dense", "stored products and no inverse", "sparse"],
)
def test_the_whitened_density_of_a_normal_model_is_standard(
    table, dense_cost, most_pairs, large, monkeypatch, rng
):
    monkeypatch.setattr(approximation, "_DENSE_COST", dense_cost)
    monkeypatch.setattr("heldout.regression.multilevel.whitening.MOST_PAIRS", most_pairs)
    monkeypatch.setattr("heldout.regression.multilevel.whitening._LARGE", large)
    posterior = posterior_of("y ~ s(z) + (x|a) + (0 + z|a) + (x||b)", table, "gaussian")
    points = rng.normal(size=(3, posterior.parameters.dim))
    quadratic = approximation.QuadraticLikelihood.of(posterior, points)
    whitening = quadratic.given(points[:, quadratic.hyper])
    z = rng.normal(size=whitening.mean.shape)
    placed = whitening.place(z)
    np.testing.assert_allclose(whitening.standardise(placed), z, atol=1e-8)
    np.testing.assert_allclose(
        whitening.pull_back(posterior.latent_gradient(placed)), -z, atol=1e-6
    )
    moves = [
        quadratic.partition.latent(whitening.place(z + axis) - placed)
        for axis in np.eye(z.shape[1])
    ]
    volumes = np.linalg.slogdet(np.stack(moves, axis=1))[1]
    np.testing.assert_allclose(whitening.log_volume, volumes, atol=1e-6)


@pytest.mark.parametrize(
    ("y", "family"),
    [
        ([3, 4, 2, 3, 4, 3, 3, 2, 4, 3, 3, 3], "poisson"),
        ([0, 0, 0, 0, 9, 14, 11, 12, 2, 0, 1, 3], "poisson"),
        ([0, 0, 0, 0, 1, 1, 1, 1, 0, 1, 1, 0], "bernoulli"),
    ],
    ids=["an SD near 0", "a group of zeros", "separated groups"],
)
def test_three_groups_have_the_posterior_of_quadrature(y, family):
    group, y = np.repeat(np.arange(3), 4), np.array(y)
    fit = ho.fit("y ~ (1|g)", {"y": y, "g": group}, family=family, prior_sd=2, draws=2500, seed=1)
    assert fit.sampler == Sampler.SPARSE
    levels, sds = np.linspace(-8, 8, 101), np.arange(0.04, 11, 0.08)
    z = np.linspace(-6, 6, 241)
    eta = levels[:, None, None] + sds[:, None] * z
    cumulant = np.exp(eta) if family == "poisson" else np.logaddexp(0, eta)
    log_density = -(levels[:, None] ** 2) / 8 - sds**2 / 12.5
    for total in np.bincount(group, y):
        log_density += special.logsumexp(total * eta - 4 * cumulant - z**2 / 2, axis=-1)
    weights = special.softmax(log_density)
    assert_same_mean(fit.draws["Intercept"], weights.sum(axis=1) @ levels)
    assert_same_mean(fit.draws["sd(g)"], weights.sum(axis=0) @ sds)
    assert_same_mean(1.0 * (fit.draws["sd(g)"] < 0.8), weights[:, sds < 0.8].sum())


def test_correlations_that_the_data_say_nothing_of_are_uniform_over_matrices(table):
    """Each correlation of a uniform 3 x 3 matrix has the variance 1/4. An SD keeps its prior."""
    priors = {"sd(z|a)": stats.halfnorm(0, 2)}
    fit = ho.fit("y ~ (x + z|a)", table, sigma=1e4, priors=priors, seed=1)
    for name in ("cor(Intercept,x|a)", "cor(Intercept,z|a)", "cor(x,z|a)"):
        assert_same_mean(fit.draws[name] ** 2, 0.25)
    assert_same_mean(fit.draws["sd(z|a)"] ** 2, 4)


def test_a_covariance_that_the_data_say_nothing_of_is_the_same_in_every_direction(table):
    """Each of three whitened columns then has the mean variance of one half-normal SD."""
    fit = ho.fit("y ~ (x + z|a)", table, sigma=1e4, seed=1)
    inverse = np.linalg.inv(table[["x", "z"]].cov())
    for name, precision in zip("xz", np.diag(inverse), strict=True):
        assert_same_mean(fit.draws[f"sd({name}|a)"] ** 2, 2.5**2 * table["y"].var() * precision)


def test_divergences_cast_doubt(table, monkeypatch):
    monkeypatch.setattr(alternating, "_DIVERGENT_ERROR", 0.01)
    with pytest.warns(ho.HeldoutWarning, match="ended in a divergence"):
        fit = ho.fit("n ~ (1|a)", table, family="poisson", **SHORT)
    assert f"{fit.divergences} of 1,000 draws" in fit.findings[0].message


def test_a_lone_intercept_that_mixes_slowly_is_sampled_marginally(table, monkeypatch):
    sparse = ho.fit("n ~ (1|b)", table, family="poisson", **SHORT)
    for name, value in (("_LEAST_EFFICIENCY", 1e9), ("LEAST_ESS", 1e6)):
        monkeypatch.setattr(f"heldout.regression.samplers.sampling.{name}", value)
    marginal = ho.fit("n ~ (1|b)", table, family="poisson", **SHORT)
    assert (sparse.sampler, marginal.sampler) == (Sampler.SPARSE, "independence sampler")
    assert_same_mean(sparse.draws["sd(b)"], marginal.draws["sd(b)"].mean(), 0.015)
    assert marginal.points.shape == sparse.points.shape
    assert marginal.refit(np.arange(50), 1).shape == marginal.points.shape


def test_a_thinned_run_has_the_same_posterior(table, monkeypatch):
    plain = ho.fit("n ~ x + (x|a)", table, family="poisson", **SHORT)
    monkeypatch.setattr(alternating, "_LEAST_EFFICIENCY", 1.5)
    thinned = ho.fit("n ~ x + (x|a)", table, family="poisson", **SHORT)
    assert min(thinned.ess.values()) > min(plain.ess.values())
    for name, draws in thinned.draws.items():
        assert_same_mean(plain.draws[name], draws.mean(), draws.std() / thinned.ess[name] ** 0.5)


def test_a_mode_that_ignores_outlying_predictors_is_found(table):
    table = table.assign(y=20 * table["z"] + table["y"], z=table["z"] + 50 * (table.index < 2))
    fit = ho.fit("y ~ z + (x|a) + (1|b)", table, family="student", **SHORT)
    assert fit.draws["z"].mean() == pytest.approx(20, abs=0.5)


@pytest.mark.filterwarnings("ignore::heldout.NewGroupsWarning")
def test_new_groups_get_new_effects_and_known_ones_keep_theirs(fit, table):
    new = pd.DataFrame({"a": [77, 77, 88], "b": [9, 8, 9], "x": [0, 2, -1], "y": [0.5, 1, 0]})
    draws, hyper = fit.draws, [own.ravel() for own in list(fit.draws.values())[2:]]
    covariances = np.array([covariance_of(new, *one) for one in zip(*hyper, strict=True)])
    means = (draws["Intercept"][..., None] + draws["x"][..., None] * new["x"].to_numpy()).reshape(
        -1, 3
    )
    white = np.linalg.solve(
        np.linalg.cholesky(covariances), (fit.predict(new).reshape(-1, 3) - means)[..., None]
    )
    np.testing.assert_allclose(np.cov(white[..., 0].T), np.eye(3), atol=0.08)
    sds = np.sqrt(np.einsum("nii->ni", covariances))
    expected = np.log(stats.norm.pdf(new["y"], means, sds).mean(axis=0))
    np.testing.assert_allclose(ho.lppd(fit, data=new).pointwise.lppd, expected, atol=0.08)
    np.testing.assert_allclose(
        fit.log_lik_of(table[::-7]).to_numpy(), fit.to_loglik().to_numpy()[..., ::-7]
    )


@pytest.mark.parametrize("by", [None, "a"])
def test_loo_and_k_fold_are_those_of_the_closed_form(fit, table, by):
    """Given the SDs, what is left out is normal given the rest, which reweights the draws."""
    x, y = table[["x", "y"]].to_numpy().T
    units = [[row] for row in range(60)] if by is None else list(table.groupby(by).indices.values())
    width = 2.5 * y.std(ddof=1)
    slope, terms = (x - x.mean()) * width / x.std(ddof=1), []
    for one in fit.constrain(fit.flat_points[::3])[:, 2:]:
        precision = np.linalg.inv(covariance_of(table, *one) + width**2 + slope * slope[:, None])
        blocks = precision[np.array(units)[..., None], np.array(units)[:, None]]
        pulls = (precision @ (y - y.mean()))[units][..., None]
        squares = (pulls.mT @ np.linalg.solve(blocks, pulls))[:, 0, 0]
        terms.append((np.linalg.slogdet(blocks / (2 * np.pi))[1] - squares) / 2)
    exact = np.sum(np.log(len(terms)) - special.logsumexp(-np.array(terms), axis=0))
    score = ho.loo(fit, by=by)
    assert score.reliable
    assert score.elpd == pytest.approx(exact, abs=0.7)
    if by is not None:
        short = ho.fit(SLOPES, table, chains=2, draws=250, seed=1)
        assert ho.kfold(short, by=by, k=10).elpd == pytest.approx(exact, abs=1)


def test_nested_and_independent_terms_are_their_long_forms(table):
    for short, long in [("(1|a/b)", "(1|a) + (1|a:b)"), ("(x||a)", "(1|a) + (0 + x|a)")]:
        fits = [ho.fit(f"y ~ x + {right}", table, **SHORT) for right in (short, long)]
        assert fits[0].names == fits[1].names
        np.testing.assert_allclose(fits[0].points, fits[1].points, atol=1e-4)


def test_a_full_basis_with_its_penalty_is_the_smoothing_spline(rng):
    x, y = np.sort(rng.uniform(0, 5, 15)), rng.normal(size=15)
    basis, fine = ThinPlate.learn(x, 15), np.linspace(x[0], x[-1], 20_001)
    bends = np.diff(basis(fine), 2, axis=0) / (fine[1] - fine[0]) ** 2
    roughness = bends.T @ bends * (fine[1] - fine[0])
    np.testing.assert_allclose(roughness / roughness[0, 0], np.eye(13), atol=2e-3)
    design = np.column_stack([np.ones(15), x, basis(x)])
    penalty = np.diag(np.r_[0, 0, np.full(13, 0.1 * roughness[0, 0])])
    fitted = design @ np.linalg.solve(design.T @ design + penalty, design.T @ y)
    np.testing.assert_allclose(
        fitted, interpolate.make_smoothing_spline(x, y, lam=0.1)(x), atol=2e-3
    )
    np.testing.assert_allclose(np.diff(basis(np.array([6.0, 7, 8])), 2, axis=0), 0, atol=1e-7)


def test_a_smooth_follows_a_curve_and_is_straight_without_one(rng):
    x = rng.uniform(0, 6, 150)
    table = {"x": x, "z": rng.uniform(size=150), "y": np.sin(2 * x) + rng.normal(0, 0.2, 150)}
    fit = ho.fit("y ~ s(x, k = 15) + s(z)", table, **SHORT)
    new = {"x": np.linspace(0.3, 5.7, 12), "z": np.linspace(0.1, 0.9, 12)}
    np.testing.assert_allclose(fit.predict(new).mean(axis=(0, 1)), np.sin(2 * new["x"]), atol=0.15)
    assert np.median(fit.draws["sd(s(z))"]) < 0.1


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ (x|many)", "120,000 effects, and at most 100,000"),
        ("y ~ (1|many) + (1|some)", "5,000 effects beside those of its largest"),
        ("y ~ (factor(few)|some)", "30 effects, and at most 20"),
    ],
)
def test_too_many_effects_are_refused(formula, message, rng):
    rows = np.arange(120_000)
    table = {"many": rows // 2, "some": rows // 24, "few": rows % 30, "x": rows % 7, "y": rows % 11}
    with pytest.raises(ho.InputError, match=message):
        ho.fit(formula, table)


@pytest.mark.parametrize(
    ("name", "formula", "column", "of_rows", "of_groups"),
    [
        ("sleepstudy", "Reaction ~ Days + (Days|Subject)", "Subject", -862.1, -886.1),
        ("penicillin", "diameter ~ 1 + (1|plate) + (1|sample)", "plate", -135.0, -155.8),
        ("pastes", "strength ~ 1 + (1|batch/cask)", "batch", -95.4, -127.4),
    ],
)
def test_published_mixed_models_have_their_exact_loo(
    shared, name, formula, column, of_rows, of_groups
):
    fit = ho.fit(formula, shared / f"datasets/{name}.csv", seed=1)
    for by, exact in ((None, of_rows), (column, of_groups)):
        score = ho.loo(fit, by=by)
        assert score.reliable
        assert score.elpd == pytest.approx(exact, abs=0.7)
