"""Effects whose prior has a tail that no draw reaches, so that Pareto k shows nothing."""

from functools import partial

import numpy as np
import pytest
from hierarchies import OnGrid
from scipy import stats
from synthetic import codes

import heldout as ho
from heldout.repair.omission import Omission
from heldout.repair.schedule import Schedule
from heldout.repair.stretching import falls_short
from heldout.scoring.options import Options
from heldout.scoring.prepare import prepare
from heldout.scoring.smoothing import psis_loo
from heldout.scoring.tails import tail_bias

GRID = np.linspace(-12, 12, 12_001)


def spike_and_slab(effect, slab_sd=300):
    spike, slab = (-np.square(effect / sd) / 2 - np.log(sd) for sd in (0.05, slab_sd))
    return np.logaddexp(spike + np.log(0.9), slab + np.log(0.1))


def studies(prior, n_obs, size=1):
    """Return a model with an effect for each study of `size` rows, and its data."""
    y = np.random.default_rng(1).normal(0, 0.5, n_obs)
    case = OnGrid(prior, lambda y, u: -2 * (y - u) ** 2, y, np.arange(n_obs) // size, GRID)
    return case.model(), y


def exact_spike_and_slab(y, size, slab_sd=300):
    """Return elpd for new studies, on the scale of the unnormalised likelihood of `studies`."""
    of_study = [
        weight * stats.multivariate_normal(cov=0.25 * np.eye(size) + sd**2).pdf(y.reshape(-1, size))
        for weight, sd in ((0.9, 0.05), (0.1, slab_sd))
    ]
    return np.log(sum(of_study)).sum() + len(y) * np.log(2 * np.pi * 0.25) / 2


@pytest.mark.parametrize(("n_obs", "size"), [(20, 1), (60, 1), (40, 2)])
def test_the_bias_is_measured(n_obs, size):
    model, y = studies(spike_and_slab, n_obs, size)
    options = Options(by=np.arange(n_obs) // size) if size > 1 else Options()
    estimate = psis_loo(prepare(model, options))
    error = estimate.elpd.sum() - exact_spike_and_slab(y, size)
    assert error > 1.5
    assert tail_bias(estimate) == pytest.approx(error, rel=0.25)


def test_a_score_that_misses_the_tail_is_unreliable():
    model, _ = studies(spike_and_slab, 20)
    with pytest.warns(ho.HeldoutWarning, match="missed_tail"):
        score = ho.loo(model, seed=1, repair=1)
    assert not score.reliable
    assert not score.pointwise.reliable.any()


def test_a_slab_that_the_terms_do_not_hide_is_integrated():
    model, y = studies(partial(spike_and_slab, slab_sd=30), 60)
    exact = exact_spike_and_slab(y, 1, slab_sd=30)
    assert ho.loo(model, seed=1).elpd == pytest.approx(exact, abs=0.2)


def test_a_tail_that_can_be_integrated_is():
    y = np.random.default_rng(1).normal(0, 0.3, 100)
    case = OnGrid(
        lambda u: -2 * np.log1p(np.square(u / 0.15) / 3),
        lambda y, u: -2 * (y - u) ** 2,
        y,
        np.arange(100),
        GRID,
    )
    score = ho.loo(case.model(), seed=1)
    assert score.reliable
    assert score.elpd == pytest.approx(case.exact().sum(), abs=0.1)


@pytest.mark.parametrize("sd", [0.05, 0.2, 0.4])
def test_normal_effects_raise_no_alarm(sd):
    model, _ = studies(lambda u: -np.square(u / sd) / 2, 40)
    assert tail_bias(psis_loo(prepare(model, Options()))) == 0
    assert "missed_tail" not in codes(ho.loo(model, seed=1))


def with_lone_row(dim=30, n_obs=100, prior_sd=1e3):
    """Return a normal regression whose first row alone informs a direction that is no axis."""
    rng = np.random.default_rng(1)
    x = rng.normal(size=(n_obs, dim))
    x[:, 0] = np.arange(n_obs) == 0
    x, y = x @ np.linalg.qr(rng.normal(size=(dim, dim)))[0], rng.normal(size=n_obs)
    covariance = np.linalg.inv(x.T @ x + np.eye(dim) / prior_sd**2)

    def log_lik(points, rows=slice(None)):
        return -(np.square(y[rows] - points @ x[rows].T) + np.log(2 * np.pi)) / 2

    return ho.Model(
        draws=rng.multivariate_normal(covariance @ x.T @ y, covariance, (4, 1000)),
        n_obs=n_obs,
        log_lik=log_lik,
        log_density=lambda b: log_lik(b).sum(axis=1) - np.square(b / prior_sd).sum(axis=1) / 2,
    )


def test_a_repair_that_stops_short_along_no_axis_is_caught():
    model = with_lone_row()
    pair, draws = Omission(model, np.array([0])).posteriors(), model.flat_points
    assert falls_short(pair, pair.evaluate(draws[:200]), 1.0, np.random.default_rng(0), draws)
    assert not falls_short(pair, pair.evaluate(draws[:200]), 0.0, np.random.default_rng(0), draws)


def fit_with_lone_row():
    rng, lone = np.random.default_rng(53), 1 * (np.arange(200) == 0)
    x = rng.normal(size=200)
    table = {"y": 5 * x + rng.normal(size=200), "x": x, "lone": lone}
    fit = ho.fit("y ~ x + lone", table, sigma=1, prior_sd=100, seed=67)
    assert psis_loo(prepare(fit, Options())).pareto_k[0] < 0.62
    return fit


def test_a_lone_row_whose_k_passes_by_chance_is_repaired():
    score = ho.loo(fit_with_lone_row(), seed=1)
    assert score.reliable
    assert score.pointwise.elpd[0] == pytest.approx(stats.norm.logpdf(0, 0, 100), abs=0.1)


def test_a_lone_group_whose_k_passes_by_chance_is_integrated():
    rng, g = np.random.default_rng(35), np.r_[0, np.repeat(np.arange(1, 15), 20)]
    y = rng.normal(0, 100, 15)[g] + rng.normal(size=len(g))
    fit = ho.fit("y ~ (1|g)", {"y": y, "g": g}, seed=35)
    assert psis_loo(prepare(fit, Options())).pareto_k[0] < 0.7
    mean, sigma, sd = (draws.ravel() for draws in fit.draws.values())
    exact = -np.log(np.mean(1 / stats.norm.pdf(y[0], mean, np.hypot(sigma, sd))))
    assert ho.loo(fit, seed=1).pointwise.elpd[0] == pytest.approx(exact, abs=0.1)


def test_a_lone_row_that_is_not_repaired_is_unreliable_whatever_its_k(monkeypatch):
    monkeypatch.setattr(Schedule, "repair", lambda self, units, work, all_needed: work)
    with pytest.warns(ho.HeldoutWarning, match="far wider than the draws"):
        score = ho.loo(fit_with_lone_row(), seed=1)
    assert "wide_prior" in codes(score)
    assert not score.reliable
