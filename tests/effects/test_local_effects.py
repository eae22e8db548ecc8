"""Local effects found in a bare Model and integrated out, against exact scores."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import slopes
from hierarchies import NormalEffects, OnGrid, indicators, mixed
from scipy import special, stats
from synthetic import codes

import heldout as ho
from heldout.effects.blocks import Blocks
from heldout.effects.blockwise.integrals import Integrals
from heldout.effects.blockwise.priors import StandardNormal
from heldout.effects.blockwise.rules import hermite
from heldout.effects.blockwise.tabulated import TabulatedPrior
from heldout.effects.discovery.candidates import Structure
from heldout.effects.discovery.coordinates import Effects
from heldout.effects.discovery.reach import rows_reached
from heldout.effects.sets import Sets
from heldout.scoring.integration.leave_out import integrate_local_effects
from heldout.scoring.options import Options
from heldout.scoring.prepare import prepare
from heldout.scoring.smoothing import psis_loo
from heldout.sources.sampler_findings import divergence_finding

rng = np.random.default_rng(0)
SITE = np.repeat(np.arange(20), 3)
X = np.where(np.arange(60) % 7 == 0, 0, rng.normal(size=60))
PLOT = np.arange(60) // 6
TIMES = np.sort(rng.uniform(0, 30, 30))
SLOPES = np.hstack([indicators(SITE), indicators(SITE) * X[:, None]])
WIDE = np.hstack([indicators(np.arange(60) // 6) * x[:, None] for x in rng.normal(size=(6, 60))])
CASES = {
    "per row": NormalEffects(np.eye(30)),
    "per row, centred": NormalEffects(np.eye(30), centred=True),
    "slopes": NormalEffects(SLOPES),
    "correlated slopes": NormalEffects(
        SLOPES, kernel=np.kron([[1, 0.6], [0.6, 1]], np.eye(20)), centred=True
    ),
    "six effects a group": NormalEffects(WIDE),
    "nested": NormalEffects(np.hstack([indicators(PLOT), indicators(SITE)])),
    "crossed": NormalEffects(
        np.hstack([indicators(np.arange(40) // 2), indicators(rng.permutation(40) // 2)])
    ),
    "gaussian process": NormalEffects(
        np.eye(30), kernel=np.exp(-np.abs(TIMES[:, None] - TIMES) / 2), noise=0.1, centred=True
    ),
    "gaussian process, non-centred": NormalEffects(
        np.linalg.cholesky(np.exp(-np.square(TIMES[:, None] - TIMES)) + 1e-9 * np.eye(30)),
        noise=0.1,
    ),
}


def assert_right(score, exact, total=0.3, each=0.12):
    assert score.reliable
    assert "integrated" in codes(score)
    assert score.elpd == pytest.approx(np.sum(exact), abs=total)
    np.testing.assert_allclose(score.pointwise.elpd, exact, atol=each)


@pytest.mark.parametrize("name", CASES)
def test_a_new_row(name):
    case = CASES[name]
    model, exact = case.model(), [case.exact([row]) for row in range(len(case.y))]
    score = ho.loo(model, seed=1)
    assert_right(score, exact)
    assert "integrated" in score.pointwise.method
    assert score.lppd == pytest.approx(ho.lppd(model).lppd)


@pytest.mark.parametrize(
    ("name", "by"),
    [("slopes", SITE), ("nested", PLOT), ("nested", SITE), ("crossed", np.arange(40) // 2)],
)
def test_a_new_group(name, by):
    case = CASES[name]
    exact = [case.exact(np.flatnonzero(by == group)) for group in range(by.max() + 1)]
    assert_right(ho.loo(case.model(), by=by, seed=1), exact)


def test_a_model_needs_no_gradient():
    case = CASES["per row, centred"]
    assert_right(ho.loo(case.model(gradient=None), seed=1), [case.exact([i]) for i in range(30)])


def test_folds_and_forecasts_of_effects_that_were_never_seen():
    case, fold = CASES["slopes"], SITE % 4
    exact = [case.exact([row], np.flatnonzero(fold == fold[row])) for row in range(60)]
    assert_right(ho.kfold(case.model(), folds=fold), exact)
    exact = [case.exact([row], np.arange(row, 60)) for row in range(45, 60)]
    assert_right(ho.lfo(case.model(), start=45, seed=1), exact)


def poisson(y, eta):
    return y * eta - np.exp(eta) - special.gammaln(y + 1)


GRID = np.linspace(-60, 12, 14_401)
COUNTS = np.random.default_rng(1).poisson(np.exp(np.random.default_rng(2).normal(1, 1.5, 40)))
SHAPES = {
    "poisson, normal": (lambda u: -((u - 1) ** 2) / 4.5, poisson, COUNTS, np.arange(40), GRID),
    "poisson, gamma": (lambda u: 0.8 * u - 0.1 * np.exp(u), poisson, COUNTS, np.arange(40), GRID),
    "poisson, wide fixed factor": (
        lambda u: -(u**2) / 200,
        poisson,
        COUNTS // 3,
        np.arange(40) // 2,
        GRID,
    ),
    "normal, student": (
        lambda u: -2.5 * np.log1p(u**2 / 4),
        lambda y, eta: stats.norm.logpdf(y, eta, 0.3),
        np.random.default_rng(3).standard_t(4, 40),
        np.arange(40),
        np.linspace(-60, 60, 24_001),
    ),
    "sharp normal, nearly normal student": (
        lambda u: -15.5 * np.log1p(u**2 / 30),
        lambda y, eta: stats.norm.logpdf(y, eta, 0.02),
        np.r_[np.random.default_rng(3).normal(size=19), 4],
        np.arange(20),
        np.linspace(-12, 12, 24_001),
    ),
    "student with two peaks, normal": (
        lambda u: -(u**2) / 8,
        lambda y, eta: stats.t.logpdf(y, 3, eta, 0.3),
        np.r_[np.random.default_rng(3).normal(0, 0.4, 28), -3, 3],
        np.arange(30) // 2,
        np.linspace(-12, 12, 4801),
    ),
    "normal, spike and slab": (
        lambda u: np.logaddexp(np.log(9 / 0.03) - (u / 0.03) ** 2 / 2, -((u / 3) ** 2) / 2 - 1.1),
        lambda y, eta: stats.norm.logpdf(y, eta, 0.5),
        np.r_[np.random.default_rng(3).normal(0, 0.5, 10), 4, -1.8],
        np.arange(12),
        np.linspace(-20, 20, 16_001),
    ),
    "normal, two distant peaks": (
        lambda u: np.logaddexp(-((u - 3) ** 2) / 0.5, -((u + 3) ** 2) / 0.5 - 1),
        lambda y, eta: stats.norm.logpdf(y, eta, 1),
        np.r_[np.random.default_rng(3).normal(3, 1, 8), -3.5, -2, -3, 0.2],
        np.arange(12),
        np.linspace(-12, 12, 4801),
    ),
    "narrow student with two peaks, normal": (
        lambda u: -(u**2) / 8,
        lambda y, eta: stats.t.logpdf(y, 2, eta, 0.05),
        np.r_[np.random.default_rng(3).normal(0, 0.1, 10), -3, 3],
        np.arange(12) // 2,
        np.linspace(-12, 12, 9601),
    ),
    "binomial, beta": (
        lambda u: 2 * special.log_expit(u) + 3 * special.log_expit(-u),
        lambda y, eta: y * eta + 50 * special.log_expit(-eta),
        np.random.default_rng(4).binomial(50, np.random.default_rng(5).beta(2, 3, 30)),
        np.arange(30),
        np.linspace(-20, 20, 8001),
    ),
}


@pytest.mark.parametrize("name", SHAPES)
def test_other_likelihoods_and_priors(name):
    case = OnGrid(*SHAPES[name])
    assert_right(ho.loo(case.model(), seed=1), case.exact(), total=0.1, each=0.03)


WEIGHTS = np.r_[0, np.random.default_rng(6).uniform(0.3, 3, 59)]


@pytest.mark.parametrize("design", [SLOPES, CASES["nested"].design], ids=["blocks", "field"])
def test_weights_shape_the_posterior_but_not_the_score(design):
    case = NormalEffects(design, weights=WEIGHTS)
    assert_right(ho.loo(case.model(), seed=1), [case.exact([row]) for row in range(60)])
    exact = [case.exact(np.flatnonzero(site == SITE)) for site in range(20)]
    assert_right(ho.loo(case.model(), by=SITE, seed=1), exact)


@pytest.mark.parametrize("name", ["poisson, wide fixed factor", "normal, spike and slab"])
def test_weights_with_quadrature(name):
    weights = 0.1 + WEIGHTS[: len(SHAPES[name][2])]
    case = OnGrid(*SHAPES[name], weights)
    assert_right(ho.loo(case.model(weights=weights), seed=1), case.exact(), total=0.1, each=0.03)


@pytest.mark.parametrize("declared", [False, True])
def test_one_unit_of_a_row_with_a_count_is_left_out(declared):
    counts = 1 + np.arange(40) % 3
    case = OnGrid(*SHAPES["poisson, normal"], counts)
    score = ho.loo(case.model(weights=counts if declared else None), counts=counts, seed=1)
    assert score.reliable
    np.testing.assert_allclose(score.pointwise.elpd, case.exact(removed=1), atol=0.03)
    assert score.elpd == pytest.approx(case.exact(removed=1) @ counts, abs=0.1)


@pytest.mark.filterwarnings("ignore::heldout.HeldoutWarning")
def test_a_wrong_gradient_is_caught_and_named():
    case = CASES["per row"]
    score = ho.loo(case.model(gradient=lambda p: 1.1 * case.gradient(p)), repair=1, seed=1)
    assert codes(score) >= {"not_integrated", "high_k"}


@pytest.mark.filterwarnings("ignore::heldout.HeldoutWarning")
@pytest.mark.parametrize("options", [{"repair": False}, {"conditional": True, "repair": 1}])
def test_it_can_be_turned_off(options):
    assert "integrated" not in codes(ho.loo(CASES["per row"].model(), seed=1, **options))


def test_effects_that_are_no_coordinates():
    """Contrasts spread them in fixed directions, and the root of a covariance in moving ones."""
    case = OnGrid(lambda u: -((u - 1) ** 2) / 4.5, poisson, COUNTS[:24], np.arange(24) // 2, GRID)
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(12, 12)))[0]
    score = ho.loo(mixed(case.model(), lambda first: rotation[None]), seed=1)
    assert_right(score, case.exact(), total=0.1, each=0.03)

    case = OnGrid(lambda u: -((u - 1) ** 2) / 4.5, poisson, COUNTS[:12], np.arange(12), GRID)
    lags = np.subtract.outer(np.arange(12), np.arange(12))

    def root(first):
        return np.tril(np.exp(-np.abs(lags) * np.exp(0.3 * first)[:, None, None]))

    assert_right(ho.loo(mixed(case.model(), root), seed=1), case.exact(), total=0.1, each=0.03)


@pytest.mark.parametrize("shared", [True, False])
def test_a_prior_whose_shape_changes_with_the_other_parameters(shared):
    """Gamma effects on the log scale, with the shape exp(first), have negative binomial terms."""
    y, rng = np.array([0, 0, 2, 0, 17, 0, 3, 1]), np.random.default_rng(0)
    means = np.full(8, 2.0) if shared else np.linspace(1, 5, 8)

    def log_lik(points, rows):
        return poisson(y, points[:, 1:])[:, rows]

    def log_density(points):
        shape, effects = np.exp(points[:, :1]), points[:, 1:]
        return (shape * (effects - np.exp(effects) / means) + poisson(y, effects)).sum(axis=1)

    shapes = np.exp(rng.normal(-0.7, 0.4, (200, 1)))
    draws = np.log(np.hstack([shapes, rng.gamma(shapes + y, 1 / (shapes / means + 1))]))
    model = ho.Model(draws=draws[None], n_obs=8, log_density=log_density, log_lik=log_lik)
    with np.errstate(all="ignore"):
        (integrator,) = Structure(model, None)._independent(np.arange(1, 9)[:, None])
        assert (integrator.recover is TabulatedPrior) != shared
    shapes = np.array([[0.02], [0.5], [30]])
    exact = stats.nbinom.logpmf(y, shapes, shapes / (shapes + means))
    found = integrator.finer().log_lik(np.log(shapes), np.arange(8))
    np.testing.assert_allclose(found, exact, atol=0.02)


def test_a_row_whose_probability_rounds_to_one_still_belongs_to_its_effect():
    group, cuts = np.arange(20) // 4, np.tile([-12.0, 0, 0.5, 12], 5)

    def log_lik(points, rows):
        return special.log_expit(4 * (points[:, group] - cuts) * np.sign(0.2 - cuts))[:, rows]

    draws = np.random.default_rng(0).normal(0.2, 0.3, (1, 200, 5))
    model = ho.Model(draws=draws, n_obs=20, log_density=lambda p: p[:, 0], log_lik=log_lik)
    np.testing.assert_array_equal(rows_reached(model), np.arange(20).reshape(5, 4))


def test_a_zero_that_only_its_inflation_explains_still_belongs_to_its_effect():
    rng, g = np.random.default_rng(0), np.arange(60) // 6
    y = rng.poisson(np.exp(np.linspace(0, 4.5, 10))[g]) * (np.arange(60) % 6 > 0)
    fit = ho.fit("y ~ (1|g)", {"y": y, "g": g}, family="zip", draws=200, seed=1)
    np.testing.assert_array_equal(rows_reached(fit)[-10:], np.arange(60).reshape(10, 6))


@pytest.mark.parametrize("is_built_in", [True, False])
def test_a_fit_s_k_that_barely_passes_is_left_if_effects_have_one_peak(monkeypatch, is_built_in):
    rng, g = np.random.default_rng(0), np.arange(120) // 10
    table = {"y": rng.poisson(np.exp(rng.normal(2, 0.5, 12)[g])), "g": g}
    fit = ho.fit("y ~ (1|g)", table, family="poisson", draws=500, seed=1)
    fit.evaluation = replace(fit.evaluation, built_in=is_built_in)
    estimate = psis_loo(prepare(fit, Options(seed=1)))
    for name, units in {"in_doubt": [], "near_threshold": [estimate.pareto_k.argmax()]}.items():
        monkeypatch.setattr(f"heldout.scoring.integration.leave_out.{name}", lambda _, u=units: u)
    assert (integrate_local_effects(estimate) is estimate) == is_built_in


def test_a_group_that_is_split_in_two_is_scored_at_both_of_its_peaks():
    """The draws stay with five rows. Without one of those, the other five are far the likelier."""
    rng, g = np.random.default_rng(0), np.arange(120) // 10
    y = rng.normal(size=12)[g] + 0.1 * rng.normal(size=120) + 3 * (np.arange(120) < 5)
    priors = {"nu": stats.uniform(2, 1)}
    with pytest.warns(ho.HeldoutWarning, match="two clusters"):
        fit = ho.fit(
            "y ~ (1|g)", {"y": y, "g": g}, family="student", priors=priors, draws=500, seed=1
        )
    mean, sigma, nu, sd = (draws.ravel()[:, None] for draws in fit.draws.values())
    effects = np.linspace(-1, 4, 251)
    terms = stats.t.logpdf(y[:10, None, None], nu, effects, sigma)
    whole = terms.sum(axis=0) + stats.norm.logpdf(effects, mean, sd)
    ratios = special.logsumexp(whole - terms, axis=2) - special.logsumexp(whole, axis=1)
    exact = -np.log(np.exp(ratios).mean(axis=1))
    assert exact[5:].max() < -3
    score = ho.loo(fit, seed=1)
    np.testing.assert_allclose(score.pointwise.elpd[:10], exact, atol=0.3)
    assert score.reliable
    with pytest.warns(ho.HeldoutWarning, match="hidden_peak"):
        assert not ho.waic(fit).reliable


@pytest.mark.filterwarnings("ignore::heldout.HeldoutWarning")
@pytest.mark.parametrize(
    ("formula", "size", "n_apart", "is_split"),
    [
        ("y ~ (1|g) + (1|h)", 10, 5, True),
        ("y ~ (1|g)", 60, 30, True),
        ("y ~ (1|g) + (1|h)", 10, 2, False),
    ],
)
def test_a_split_group_that_is_not_integrated_is_unreliable(formula, size, n_apart, is_split):
    """Two outliers among ten rows make a second peak too, but no row's absence gives it mass."""
    rng, rows = np.random.default_rng(0), np.arange(6 * size)
    y = rng.normal(size=6)[rows // size] + 0.1 * rng.normal(size=len(rows)) + 3 * (rows < n_apart)
    table, priors = {"y": y, "g": rows // size, "h": rows % 5}, {"nu": stats.uniform(2, 1)}
    fit = ho.fit(formula, table, family="student", priors=priors, draws=500, seed=1)
    score = ho.loo(fit, seed=1)
    assert ("hidden_peak" in codes(score)) == is_split
    assert score.reliable != is_split


def test_leaving_a_row_out_costs_no_more_for_the_size_of_another_block():
    """Each row far from its block's peak gets nodes of its own, where only its block is seen."""
    group, n_terms = np.r_[np.zeros(12, int), np.arange(2, 62) // 2], []
    y = np.where(np.arange(72) % 2, 30.0, 2.0)

    def log_lik(points, rows):
        # A compiled program would fail as a whole if the other blocks were put far out.
        assert np.abs(points).max() < 20
        n_terms.append(len(points) * len(rows))
        return poisson(y[rows], points[:, group[rows]])

    model = ho.Model(
        draws=np.random.default_rng(0).normal(2.7, 0.2, (1, 50, 31)),
        n_obs=72,
        log_density=lambda p: p[:, 0],
        log_lik=log_lik,
    )
    at = Effects(model, Blocks(group), np.arange(31)[:, None]).about_points(model.flat_points[:1])
    integrals = Integrals(at, StandardNormal(at.shape), hermite(9, 1))
    n_terms.clear()
    found = integrals.changed(Sets.singly(np.arange(72)), -np.ones(72))[0]
    # Twelve rounds over all the rows would take twice this.
    assert sum(n_terms) < 6 * 72 * (9 + 2 * 3)
    grid = np.linspace(-30, 30, 6001)[:, None]
    terms = poisson(y, at.points[0, group] + at.scales[group] * grid)
    whole = terms @ np.equal.outer(group, group) - grid**2 / 2
    exact = special.logsumexp(whole - terms, axis=0) - special.logsumexp(whole, axis=0)
    np.testing.assert_allclose(found, exact, atol=1e-3)


def test_a_flat_prior_leaves_a_lone_row_with_no_score():
    case = OnGrid(np.zeros_like, poisson, 1 + COUNTS[:30], np.arange(30), GRID)
    assert "not integrated out" in only_integration(case.model())


def test_new_points_replace_draws_that_missed_a_funnel():
    case = NormalEffects(np.eye(8), noise=1.5, centred=True)
    draws = case.draws(np.arange(8), 1).reshape(4000, -1)
    draws = draws[draws[:, 0] > np.quantile(draws[:, 0], 0.3)][:2400].reshape(4, 600, -1)
    model = case.model(draws=draws, findings=[divergence_finding(np.arange(2400) < 50)])
    score = ho.loo(model, seed=1)
    assert_right(score, [case.exact([row]) for row in range(8)], total=0.06, each=0.04)
    assert "50 of 2,400" in next(f.message for f in score.findings if f.code == "resampled")


@pytest.mark.parametrize(("ess", "n_passes"), [(60, 3), (600, 2)])
def test_a_failed_row_needs_many_effective_new_points_or_further_ones(monkeypatch, ess, n_passes):
    passes = []

    def smoothed(marginal):
        passes.append(estimate := psis_loo(marginal))
        estimate.doubts[:], estimate.pareto_k[:], estimate.ess[0] = "", 0, ess
        estimate.doubts[0] = "high_k" if marginal.new_points is None else ""
        return estimate

    monkeypatch.setattr("heldout.scoring.integration.leave_out._smoothed", smoothed)
    integrate_local_effects(psis_loo(prepare(CASES["per row"].model(), Options(seed=1))))
    assert len(passes) == n_passes


def test_new_subjects_of_sleepstudy(shared):
    reactions = pd.read_csv(shared / "datasets/sleepstudy.csv").Reaction.to_numpy()
    model, exact = slopes.model_of(reactions, 0)
    assert_right(ho.loo(model, by=np.arange(180) // 10, seed=0), exact, total=0.5, each=0.2)


def test_waic_is_integrated_too():
    case = NormalEffects(np.eye(60), seed=1)
    assert_right(ho.waic(case.model()), [case.exact([row]) for row in range(60)])


def test_threads_and_executors_give_the_same_result():
    model = CASES["slopes"].model()
    with ThreadPoolExecutor(3) as executor:
        one, many = (
            ho.loo(model, seed=1, **how) for how in ({"threads": 1}, {"executor": executor})
        )
    np.testing.assert_array_equal(one.pointwise.elpd, many.pointwise.elpd)


def test_finding_the_effects_takes_far_fewer_calls_than_there_are_effects():
    rng, calls = np.random.default_rng(0), []
    first, second = rng.integers(1, 2001, 6000), rng.integers(2001, 2501, 6000)

    def log_lik(points, rows):
        calls.append(len(points))
        return -np.square(points[:, :1] + points[:, first[rows]] + points[:, second[rows]])

    draws = rng.normal(size=(1, 20, 2501))
    model = ho.Model(draws=draws, n_obs=6000, log_density=lambda p: p[:, 0], log_lik=log_lik)
    reach = rows_reached(model)
    assert sum(calls) < 1000
    assert len(reach[0]) == 6000
    for effect in range(1, 2501):
        np.testing.assert_array_equal(
            reach[effect], np.flatnonzero((first == effect) | (second == effect))
        )


def only_integration(model):
    """Return the reason for a refusal, without the slow repairs that would follow it."""
    estimate = integrate_local_effects(psis_loo(prepare(model, Options(seed=1))))
    assert "high_k" in estimate.doubts
    return next(f.message for f in estimate.findings if f.code == "not_integrated")


def test_a_prior_with_a_bound_is_not_taken_for_normal():
    case = NormalEffects(np.eye(30), noise=0.05, centred=True)
    bound = case.y.min() - 0.3

    def log_density(points):
        return np.where(points[:, 1:].min(axis=1) > bound, case.log_density(points), -np.inf)

    assert "could not be recovered" in only_integration(case.model(log_density=log_density))


def test_blocks_that_hold_at_most_draws_are_caught_at_the_others():
    case = CASES["per row"]
    usual = case.model().flat_points[:, 0]
    rare = np.quantile(usual, 0.97)
    assert usual[np.linspace(0, 3999, 8, dtype=int)].max() < rare

    def log_lik(points, rows):
        # At the largest SDs, each row takes the effect of its neighbour.
        shifted = np.column_stack([points[:, 0], np.roll(points[:, 1:], 1, axis=1)])
        return case.log_lik(np.where(points[:, :1] > rare, shifted, points), rows)

    assert "at some draw" in only_integration(case.model(log_lik=log_lik))


def test_effects_are_left_in_when_another_parameter_makes_smoothing_fail():
    """An outlier moves the common mean, beside effects that are too small to matter."""
    y, draw = np.r_[np.zeros(19), 60.0], np.random.default_rng(0).normal

    def log_lik(points, rows):
        return -np.square(y[rows] - points[:, :1] - 1e-3 * points[:, 1:][:, rows]) / 2

    def log_density(points):
        return log_lik(points, slice(None)).sum(axis=1) - np.square(points[:, 1:]).sum(axis=1) / 2

    mean = draw(y.mean(), 20**-0.5, (4, 500, 1))
    draws = np.concatenate([mean, draw(1e-3 * (y - mean))], axis=-1)
    model = ho.Model(draws=draws, n_obs=20, log_density=log_density, log_lik=log_lik)
    assert "not what makes smoothing fail" in only_integration(model)


@pytest.mark.filterwarnings("ignore::heldout.HeldoutWarning")
def test_new_points_do_not_replace_draws_if_their_integrals_fail_where_there_is_mass():
    case = NormalEffects(np.eye(8), noise=1.5, centred=True)
    draws = case.draws(np.arange(8), 1).reshape(4000, -1)
    neck = np.quantile(draws[:, 0], 0.3)

    def log_lik(points, rows):
        return np.where(points[:, :1] < neck, np.nan, case.log_lik(points, rows))

    model = case.model(
        draws=draws[draws[:, 0] > neck][:2400].reshape(4, 600, -1),
        log_lik=log_lik,
        findings=[divergence_finding(np.arange(2400) < 50)],
    )
    assert codes(ho.loo(model, seed=1, repair=1)) >= {"integrated", "divergences"}


def test_an_error_in_the_model_is_quoted_and_one_of_our_own_is_raised(monkeypatch):
    case = CASES["per row"]

    def gradient(points):
        if armed:
            raise KeyError("no gradient")
        return case.gradient(points)

    armed = []
    model = case.model(gradient=gradient)
    armed.append(True)
    assert "KeyError: 'no gradient'" in only_integration(model)
    monkeypatch.setattr("heldout.scoring.integration.plan.first_sound", None)
    with pytest.raises(TypeError):
        only_integration(case.model())
