"""Posterior draws against quadrature and closed forms, with the priors written out anew."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import special, stats

import heldout as ho
from heldout.core.mixing import effective_size
from heldout.core.modes.newton import Ellipsoid
from heldout.core.samplers.chains import RunLength
from heldout.core.samplers.classic import random_walk
from heldout.regression.samplers import sampling


def assert_matches(draws, grid, log_density):
    """The draws' distribution function, at five quantiles of a marginal on an even grid."""
    mass = np.exp(log_density - log_density.max())
    assert max(mass[0], mass[-1]) < 1e-3, "the grid is too short"
    below = (np.cumsum(mass) - mass / 2) / mass.sum()
    for share in (0.03, 0.25, 0.5, 0.75, 0.97):
        at = np.abs(below - share).argmin()
        inside = (draws <= grid[at]).astype(float)
        error = np.sqrt(below[at] * (1 - below[at]) / effective_size(inside))
        assert inside.mean() == pytest.approx(below[at], abs=4 * error + 0.003)


def marginal(log_density, axis):
    return special.logsumexp(log_density, axis=tuple(set(range(log_density.ndim)) - {axis}))


def default_extra(name, scale):
    """A grid, the way from it to the parameter and back, and the documented prior on the grid."""
    if name == "sigma":
        t = np.linspace(-2.5, 2, 70)
        return t, np.exp, np.log, stats.halfnorm(scale=2.5 * scale).logpdf(np.exp(t)) + t
    if name == "nu":
        t = np.linspace(-4, 5.5, 60)
        prior = stats.gamma(2, scale=10).logpdf(np.exp(t)) + t
        return t, lambda t: 1 + np.exp(t), lambda nu: np.log(nu - 1), prior
    if name == "zi":
        t = np.linspace(-13, 3, 90)
        return t, special.expit, special.logit, stats.logistic.logpdf(t)
    t = np.linspace(-5, 21, 140)
    return t, np.exp, np.log, stats.halfnorm(scale=2.5).logpdf(np.exp(-t / 2)) - t / 2


@pytest.fixture(params=["auto", "hamiltonian"])
def sampler(request, monkeypatch):
    if request.param == "hamiltonian":
        monkeypatch.setattr(sampling, "independence", lambda *args, **options: None)
    return request.param


def test_each_family_s_posterior_is_that_of_quadrature(law, sampler, rng):
    table, response = law.table(np.full(14, 1.0), rng)
    y = table["y"]
    fit = ho.fit(f"{response} ~ 1", table, family=law.name, draws=2000, seed=3)

    scale = y.std(ddof=1) if law.name in ("gaussian", "student") else 1.0
    centre = {
        "gaussian": y.mean(),
        "student": y.mean(),
        "lognormal": np.log(np.abs(y) + 1e-300).mean(),
        "bernoulli": special.logit(y.mean()),
        "binomial": special.logit(y.mean() / 12),
    }.get(law.name, np.log(y.mean()))
    intercepts = np.linspace(-3, 6, 200)
    extras = {name: default_extra(name, scale) for name in law.params if name != "trials"}
    eta, *others = np.meshgrid(
        intercepts, *(e[0] for e in extras.values()), indexing="ij", sparse=True
    )
    log_density = stats.norm(centre, 2.5 * scale).logpdf(eta)
    values = {}
    for (name, (_, place, _, prior)), t in zip(extras.items(), others, strict=True):
        values[name], log_density = place(t), log_density + prior.reshape(t.shape)
    for value, count in zip(*np.unique(y, return_counts=True), strict=True):
        log_density = log_density + count * law.log_prob(value, eta, **values)

    assert_matches(fit.draws["Intercept"], intercepts, marginal(log_density, 0))
    for axis, (name, (grid, _, locate, _)) in enumerate(extras.items(), start=1):
        assert_matches(locate(fit.draws[name]), grid, marginal(log_density, axis))


@pytest.mark.parametrize("stretch", [1, 30])
def test_complete_separation(stretch, sampler):
    x = np.linspace(-1, 2, 12) * stretch
    table = {"x": x, "y": x > 0.2 * stretch}
    fit = ho.fit("y ~ x", table, family="bernoulli", prior_sd=5, draws=2000, seed=1)
    grid = np.linspace(-25, 25, 1001)
    a, b = np.meshgrid(grid, grid, indexing="ij", sparse=True)
    log_density = -(a**2 + b**2) / 50
    for value, y in zip(x, table["y"], strict=True):
        log_density += special.log_expit((a + b * value) * (1 if y else -1))
    assert_matches(fit.draws["Intercept"], grid, marginal(log_density, 0))
    assert_matches(fit.draws["x"], grid, marginal(log_density, 1))
    assert fit.maximum_log_lik().sum() == pytest.approx(0, abs=1e-6)


def test_a_funnel_is_followed_into_its_neck(sampler):
    """Four groups say little of their SD, and the intercept's spread follows it."""
    y, group = np.array([0.9, 1.1, -0.3, 0.1, 2.2, 1.7, 0.4, 0.8]), np.repeat(np.arange(4), 2)
    fit = ho.fit("y ~ (1|g)", {"y": y, "g": group}, sigma=1, prior_sd=5, draws=1500, seed=1)
    grid, same = np.linspace(-12, 3, 500), group[:, None] == group
    covariances = [np.eye(8) + np.exp(2 * t) * same + 25 for t in grid]
    log_density = np.array([stats.multivariate_normal(cov=c).logpdf(y) for c in covariances])
    log_density += stats.halfnorm(scale=2.5 * y.std(ddof=1)).logpdf(np.exp(grid)) + grid
    assert_matches(np.log(fit.draws["sd(g)"]), grid, log_density)


def test_counts_that_are_all_zero(sampler):
    fit = ho.fit("y ~ 1", {"y": np.zeros(9)}, family="poisson", prior_sd=5, draws=2000, seed=1)
    grid = np.linspace(-30, 3, 1000)
    assert_matches(fit.draws["Intercept"], grid, -(grid**2) / 50 - 9 * np.exp(grid))


@pytest.mark.parametrize("how", ["exact", "general", "metropolis"])
def test_correlated_predictors_against_the_closed_form(how, rng):
    n, p = 70, 5 if how == "metropolis" else 50
    x = rng.normal(size=(n, p)) + rng.normal(size=(n, 1)) + 2
    y = x[:, 0] + rng.normal(size=n)
    table = {f"x{j}": x[:, j] for j in range(p)} | {"y": y}
    # A t with countless degrees of freedom is the same prior, but rules the exact sampler out.
    priors = {"x0": stats.t(1e9, scale=2)} if how == "general" else {}
    options = {"method": "metropolis", "draws": 8000} if how == "metropolis" else {}
    fit = ho.fit("y ~ .", table, prior_sd=2, priors=priors, seed=1, **options)
    assert (fit.sampler == "exact sampler") == (how == "exact")

    design, grid = np.column_stack([np.ones(n), x]), np.linspace(-1.5, 1.5, 150)
    covariances = [4 * design @ design.T + np.exp(2 * t) * np.eye(n) for t in grid]
    log_density = np.array([stats.multivariate_normal(cov=c).logpdf(y) for c in covariances])
    log_density += stats.halfnorm(scale=2.5 * y.std(ddof=1)).logpdf(np.exp(grid)) + grid
    assert_matches(np.log(fit.draws["sigma"]), grid, log_density)
    for j, name in enumerate(["Intercept", "x0", "x1"]):
        gains = [np.linalg.solve(c, 4 * design[:, j]) for c in covariances]
        means = np.array([gain @ y for gain in gains])
        sds = np.sqrt([4 - gain @ design[:, j] * 4 for gain in gains])
        values = np.linspace(-9, 9, 3000)
        mixture = special.logsumexp(log_density + stats.norm(means, sds).logpdf(values[:, None]), 1)
        assert_matches(fit.draws[name], values, mixture)


def test_fifty_predictors_in_a_small_logistic_model_are_calibrated(rng):
    """With coefficients drawn from the prior, each one's posterior rank is uniform."""
    ranks = []
    for seed in range(8):
        x, truth = rng.normal(size=(80, 50)), rng.normal(size=51)
        table = {f"x{j}": x[:, j] for j in range(50)}
        table["y"] = rng.random(80) < special.expit(truth[0] + x @ truth[1:])
        fit = ho.fit("y ~ .", table, family="bernoulli", prior_sd=1, draws=400, seed=seed)
        ranks += [np.mean(draws < t) for draws, t in zip(fit.draws.values(), truth, strict=True)]
    assert stats.kstest(ranks, "uniform").pvalue > 0.01
    assert np.mean(np.abs(np.array(ranks) - 0.5) > 0.45) == pytest.approx(0.1, abs=0.04)


@pytest.mark.parametrize(
    "prior",
    [stats.expon(0, 0.3), stats.uniform(-0.2, 0.5), stats.weibull_max(2), stats.laplace(0, 0.2)],
    ids=["above", "between", "below", "kinked"],
)
def test_a_prior_of_any_range(prior, sampler):
    x, y = np.array([1.0, 2, 3, 4, 5]), np.array([0.3, -0.2, 0.1, -0.4, 0.2])
    priors = {"x": prior, "Intercept": stats.norm(1, 0.5)}
    fit = ho.fit("y ~ x", {"x": x, "y": y}, sigma=1, priors=priors, draws=2000, seed=2)
    grid = np.linspace(-3, 3, 6000)
    given_slope = stats.multivariate_normal(np.ones(5), np.eye(5) + 0.25)
    log_density = given_slope.logpdf(y - grid[:, None] * x) + prior.logpdf(grid)
    assert_matches(fit.draws["x"], grid, log_density)


def test_a_refit_keeps_the_priors_of_the_whole_fit_when_a_level_is_absent(sampler):
    table = {"f": list("aaaabbbb"), "y": [3, 5, 2, 4, 40, 38, 45, 51]}
    fit = ho.fit("y ~ f", table, family="poisson", draws=2000, seed=1)
    draws = fit.refit(np.arange(4), 5)
    assert draws.shape == fit.points.shape
    assert np.array_equal(draws, fit.refit(np.arange(4), 5))

    grids = np.linspace(-9, 9, 700), np.linspace(-9, 9, 701)
    points = np.stack(np.meshgrid(*grids, indexing="ij"), axis=-1).reshape(-1, 2)
    log_density = fit.log_density(points) - fit.joint(points, np.arange(4, 8))
    for axis, grid in enumerate(grids):
        assert_matches(draws[..., axis], grid, marginal(log_density.reshape(700, 701), axis))


def test_a_refit_to_rows_without_noise_is_refused():
    fit = ho.fit("y ~ 1", {"y": [2, 2, 2, 5, 1]}, seed=1)
    with pytest.raises(ho.InputError, match="3 rows exactly"):
        fit.refit(np.arange(3), 1)


def test_a_laplace_fit_knows_its_density_and_refits_truly():
    table = {"y": [0, 1, 0, 0, 1]}
    fit = ho.fit("y ~ 1", table, family="poisson", prior_sd=5, method="laplace", draws=4000, seed=1)
    points = fit.points[..., 0]
    expected = stats.norm(points.mean(), points.std()).logpdf(points)
    assert np.abs(fit.log_q - expected).mean() < 0.02

    grid = np.linspace(-12, 4, 2000)
    assert_matches(fit.refit(np.arange(5), 1)[..., 0], grid, fit.log_density(grid[:, None]))


def test_chains_that_have_not_converged_are_reported_once(examples):
    with pytest.warns(ho.HeldoutWarning, match="not converged") as caught:
        fit = ho.fit(
            "y ~ poly(x, 6)", examples / "line100.csv", method="metropolis", draws=60, seed=1
        )
    assert len(caught) == 1
    assert [finding.code for finding in fit.findings] == ["not_converged"]
    assert "not_converged" in str(fit.summary())


def test_judging_steps_ahead_does_not_change_the_random_walk():
    target = SimpleNamespace(log_density=lambda x: -np.abs(x).sum(axis=1))
    shape, length = Ellipsoid(np.ones(2), np.eye(2)), RunLength(3, 200, 7)
    rng, walk = np.random.default_rng(0), [np.ones((3, 2))]
    for _ in range(207):
        move, fall = rng.normal(0, 2.4 / 2**0.5, (3, 2)), rng.standard_exponential(3)
        accepts = target.log_density(walk[-1] + move) > target.log_density(walk[-1]) - fall
        walk.append(walk[-1] + move * accepts[:, None])
    for at_once in (0, 9, 1000):
        shares = []
        chains = random_walk(
            target, shape, length, np.random.default_rng(0), shares.append, at_once=at_once
        )
        np.testing.assert_allclose(chains.points, np.stack(walk[8:], axis=1), atol=1e-12)
        assert sum(shares) == pytest.approx(1)


def test_a_seed_gives_the_same_exact_draws_however_the_sums_are_rounded(rng):
    table = {name: rng.uniform(size=200) for name in ("y", "a", "b", "c", "d")}
    backwards = {name: column[::-1] for name, column in table.items()}
    one, other = (ho.fit("y ~ .", rows, seed=1).points for rows in (table, backwards))
    np.testing.assert_allclose(one, other, atol=1e-8)
