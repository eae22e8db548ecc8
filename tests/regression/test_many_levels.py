"""Fits with a large fixed factor or many categories, against quadrature and plain formulas."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, logsumexp, softmax

import heldout as ho
from heldout.core.modes.newton import Ellipsoid
from heldout.core.samplers.chains import RunLength, unobserved
from heldout.core.samplers.hamiltonian import hamiltonian
from heldout.core.samplers.levels import LevelMove, Levels
from heldout.core.triangles import triangle_of
from heldout.regression.design_products import SparseColumns, columns_of
from heldout.regression.fitting import learn_all
from heldout.regression.levels import Factor, levels_of
from heldout.regression.likelihood import Independent
from heldout.regression.samplers.convergence import mixing

pytestmark = pytest.mark.filterwarnings("ignore::heldout.HeldoutWarning")

N_LEVELS, PRIOR_SD = 45, 15.0
LOG_PROBS = {
    "poisson": lambda y, eta: stats.poisson.logpmf(y, np.exp(eta)),
    "bernoulli": lambda y, eta: -np.logaddexp(0, (1 - 2 * y) * eta),
}


def table_of(family, seed=0):
    """The levels have 2 to 9 rows, so several have no event, or only one."""
    rng = np.random.default_rng(seed)
    codes = rng.permutation(np.repeat(np.arange(N_LEVELS), rng.integers(2, 10, N_LEVELS)))
    x = rng.normal(size=len(codes))
    eta = 0.4 * x + rng.normal(size=N_LEVELS)[codes]
    y = {
        "poisson": rng.poisson(np.exp(eta - 1)),
        "bernoulli": 1 * (rng.random(len(x)) < expit(eta)),
        "gaussian": eta + rng.normal(size=len(x)),
    }[family]
    return {"y": y, "x": x, "f": np.array([f"L{j:02}" for j in codes])}, codes


def posterior_of(formula, table, family, link=None, **priors):
    (regression,) = learn_all(table, [(formula, family, link)], None, None, "", False)
    return regression.with_priors(**priors).posterior


@pytest.mark.parametrize("family", LOG_PROBS)
def test_separated_levels_have_the_posterior_and_the_loo_of_quadrature(family):
    table, codes = table_of(family)
    slopes, levels = np.linspace(-0.6, 1.8, 49), np.sinh(np.linspace(-5.2, 5.2, 209))
    log_weights = stats.norm.logpdf(levels, 0, PRIOR_SD) + np.log(np.hypot(1, levels))
    terms = LOG_PROBS[family](table["y"], slopes[:, None, None] * table["x"] + levels[:, None])
    joint = terms @ np.eye(N_LEVELS)[codes] + log_weights[:, None]
    of_levels = logsumexp(joint, axis=1)
    of_slope = softmax(of_levels.sum(axis=1) + stats.norm.logpdf(slopes, 0, PRIOR_SD))
    shares = np.einsum("s,sgl->gl", of_slope, softmax(joint, axis=1))
    means = np.r_[levels @ shares, slopes @ of_slope]
    sds = np.sqrt(np.r_[levels**2 @ shares, slopes**2 @ of_slope] - means**2)
    gains = logsumexp(joint[..., codes] - terms, axis=1) - of_levels[:, codes]
    elpd = -logsumexp(gains, axis=0, b=of_slope[:, None])
    assert (sds > 8).sum() >= 3

    fit = ho.fit("y ~ 0 + f + x", table, family=family, prior_sd=PRIOR_SD, seed=1)
    draws = np.array([one.ravel() for one in fit.draws.values()])
    assert min(fit.ess.values()) > 1500
    assert np.abs((draws.mean(axis=1) - means) / sds).max() < 0.08
    assert draws.std(axis=1) == pytest.approx(sds, rel=0.08)
    score = ho.loo(fit, seed=1)
    assert score.reliable
    assert score.pointwise.elpd == pytest.approx(elpd, abs=0.08)
    assert score.elpd == pytest.approx(elpd.sum(), abs=0.25)


@pytest.mark.parametrize("sigma", [1, 1e-3])
def test_a_normal_model_with_lone_rows_has_the_loo_of_the_closed_form(sigma):
    table, codes = table_of("gaussian")
    table["f"][:3], codes[:3] = ["M0", "M1", "M2"], N_LEVELS + np.arange(3)
    table["y"] *= sigma
    matrix = np.column_stack([np.eye(codes.max() + 1)[codes], table["x"]])
    precision = np.linalg.inv(sigma**2 * np.eye(len(codes)) + PRIOR_SD**2 * matrix @ matrix.T)
    variances = 1 / precision.diagonal()
    elpd = stats.norm.logpdf(precision @ table["y"] * variances, 0, np.sqrt(variances))
    score = ho.loo(ho.fit("y ~ 0 + f + x", table, sigma=sigma, prior_sd=PRIOR_SD, seed=1), seed=1)
    assert set(score.pointwise.method) == {"integrated"}
    assert score.pointwise.elpd == pytest.approx(elpd, abs=0.04)


@pytest.mark.parametrize("priors", [{}, {"prior_sd": 2.0}])
@pytest.mark.parametrize("kept", [slice(None), slice(60)])
def test_the_levels_terms_add_up_to_the_density(priors, kept):
    table, codes = table_of("poisson")
    posterior = posterior_of("y ~ x + f", table, "negbin", **priors)
    posterior = posterior.keeping(np.arange(len(codes))[kept])
    levels, rng = levels_of(posterior), np.random.default_rng(0)
    points = rng.normal(0, 0.05, (3, posterior.parameters.dim))
    shifts, terms = rng.normal(size=(3, len(levels.directions))), levels.conditional(points)
    rises = (terms(shifts) - terms(0 * shifts)).sum(axis=1)
    rises -= np.vecdot(shifts @ levels.coupling, shifts) / 2
    moved = posterior.log_density(points + shifts @ levels.directions)
    assert rises == pytest.approx(moved - posterior.log_density(points))


@pytest.mark.parametrize("formula", ["y ~ x:f", "y ~ bs(x, df = 25)"])
def test_a_wide_term_that_is_no_factor_has_no_levels(formula):
    assert Factor.largest_of(posterior_of(formula, table_of("poisson")[0], "poisson")) is None


def test_a_factor_alone_leaves_nothing_for_the_trajectories():
    table, codes = table_of("poisson")
    fit = ho.fit("y ~ f", table, family="poisson", seed=1)
    counts, means = np.bincount(codes, table["y"]), fit.predict_mean().mean(axis=(0, 1))
    # Under so wide a prior, a level's rate is about gamma, with the mean of its counts.
    assert np.bincount(codes, means)[counts > 3] == pytest.approx(counts[counts > 3], rel=0.05)


def test_the_move_of_the_levels_allows_for_a_prior_that_ties_them():
    coupling = np.array([[0, 0.6], [0.6, 0]])
    levels = Levels(np.eye(2), lambda points: lambda shifts: -(shifts**2) / 2, coupling)
    move, rng = LevelMove(levels, Ellipsoid(np.zeros(2), np.eye(2))), np.random.default_rng(0)
    covariance = np.linalg.inv(np.eye(2) + coupling)
    points = rng.multivariate_normal(np.zeros(2), covariance, 20_000)
    for _ in range(20):
        points = move(points, rng)
    assert np.cov(points.T) == pytest.approx(covariance, abs=0.05)


def test_short_runs_that_disagree_are_not_spliced_into_chains_that_agree():
    class FarModes:
        """Each chain falls into one of eight modes, and stays."""

        def with_gradient(self, points):
            misses = (points - np.sign(points)) / 0.1
            return -np.vecdot(misses, misses) / 2, -misses / 0.1

        def log_density(self, points):
            return self.with_gradient(points)[0]

    start, rng = Ellipsoid(np.zeros(3), np.eye(3)), np.random.default_rng(0)
    chains = hamiltonian(FarModes(), start, RunLength(4, 300), rng, unobserved)
    assert (np.diff(np.sign(chains.points), axis=1) == 0).mean() > 0.999
    assert mixing(chains.points)[0].max() > 1.3


def test_sparse_products_are_the_dense_ones():
    rng = np.random.default_rng(0)
    f, g, x = rng.integers(90, size=500), rng.integers(30, size=500), rng.normal(size=(500, 1))
    matrix = np.hstack([x**0, x, np.eye(90)[f, 1:], np.eye(30)[g, 1:] * x])
    matrix[:, 1:] -= matrix[:, 1:].mean(axis=0)
    columns, coefficients = columns_of(matrix), rng.normal(size=(5, matrix.shape[1]))
    assert isinstance(columns, SparseColumns)
    for rows in (slice(None), slice(20, 70), rng.permutation(500)):
        linear = coefficients @ matrix[rows].T
        assert columns.times(coefficients, rows, "C") == pytest.approx(linear)
        assert columns.summed(linear, rows) == pytest.approx(linear @ matrix[rows])


@pytest.mark.parametrize(("own_share", "unit"), [(1, 1), (1e-6, 1), (1, 1e-160), (1, 1e160)])
def test_a_large_matrix_s_triangle_keeps_its_digits(own_share, unit):
    matrix = np.random.default_rng(0).normal(size=(3000, 60))
    matrix[:, -1] = unit * (matrix[:, 0] + own_share * matrix[:, -1])
    expected = np.abs(np.linalg.qr(matrix, mode="r").diagonal())
    assert np.abs(triangle_of(matrix).diagonal()) == pytest.approx(expected, rel=1e-9, abs=0)


@pytest.mark.parametrize(
    ("family", "link"),
    [
        ("categorical", None),
        ("cumulative", None),
        ("cumulative", "probit"),
        ("cumulative", "cloglog"),
    ],
)
@pytest.mark.parametrize("n_categories", [2, 12])
def test_sums_over_categories_are_those_of_the_family_s_rows(family, link, n_categories):
    rng = np.random.default_rng(0)
    table = {"y": np.arange(1500) % n_categories, "x": rng.normal(size=1500)}
    table["t"] = rng.normal(size=1500)
    posterior = posterior_of("y ~ x + offset(t)", table, family, link)
    likelihood, rows = posterior.likelihood, rng.permutation(1500)
    points = rng.normal(0, 0.3, (40, posterior.parameters.dim))
    # These log odds would overflow.
    points[-1] *= 2000 if family == "categorical" else 1
    plain = Independent(likelihood.family, likelihood.data)
    values = posterior.parameters.values(points)
    assert likelihood.pointwise(values, rows) == pytest.approx(plain.pointwise(values, rows))
    assert likelihood.total(values) == pytest.approx(plain.total(values))
    (total, found), (expected_total, expected) = (
        one.with_derivatives(values) for one in (likelihood, plain)
    )
    assert total == pytest.approx(expected_total)
    for name, slopes in (expected.coefficients | expected.extras).items():
        assert (found.coefficients | found.extras)[name] == pytest.approx(slopes)
