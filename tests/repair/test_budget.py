"""What the budget may and may not decide."""

import conjugate
import numpy as np
import pandas as pd
import pytest
import slopes
from scipy import stats
from synthetic import codes

import heldout as ho
from heldout.repair import budget
from heldout.results.finding import Finding

N_GROUPS, SIZE = 8, 4
GROUP = np.repeat(np.arange(N_GROUPS), SIZE)
rng = np.random.default_rng(3)
Y = 0.7 * rng.normal(size=N_GROUPS)[GROUP] + rng.normal(size=len(GROUP))


class Counted:
    """A normal(0, 1) effect for each group. Without its rows, a group's effect is the prior."""

    def __init__(self, seed=0):
        self.evaluations = 0
        centre = Y.reshape(N_GROUPS, SIZE).sum(axis=1) / (SIZE + 1)
        draws = np.random.default_rng(seed).normal(centre, (SIZE + 1) ** -0.5, (4, 1000, N_GROUPS))
        self.model = ho.Model(
            draws=draws,
            n_obs=len(Y),
            log_density=self.log_density,
            log_lik=self.log_lik,
            integrable=False,
        )

    def log_lik(self, points, rows):
        return -0.5 * (Y[rows] - points[:, GROUP[rows]]) ** 2 - 0.5 * np.log(2 * np.pi)

    def log_density(self, points):
        self.evaluations += len(points)
        return self.log_lik(points, np.arange(len(Y))).sum(axis=1) - (points**2).sum(axis=1) / 2


EXACT = stats.multivariate_normal(cov=np.eye(SIZE) + 1).logpdf(Y.reshape(N_GROUPS, SIZE))


@pytest.mark.filterwarnings("ignore::heldout.HeldoutWarning")
@pytest.mark.parametrize("passes", [0, 4, 12, 40, 1000])
def test_no_row_with_a_high_k_passes_for_want_of_work(monkeypatch, passes):
    case = Counted()
    monkeypatch.setattr(ho.Model, "sampling_work", 0)
    monkeypatch.setattr(budget, "_NEEDED_PASSES", 0)
    for name in ("_NEEDED_WORK", "_OPTIONAL_WORK"):
        monkeypatch.setattr(budget, name, passes * case.model.pass_work)
    assert case.model.modes == ()
    before = case.evaluations
    points = ho.loo(case.model, by=GROUP, seed=1).pointwise
    # The checks of the density and of the tails take five passes beside the two budgets.
    assert case.evaluations - before <= (2 * passes + 5) * 4000
    repaired = points.reliable & (points.pareto_k > 0.7)
    np.testing.assert_allclose(points.elpd[repaired], EXACT[repaired], atol=0.1)
    assert (points.pareto_k > 0.7).any()
    if passes in (0, 1000):
        assert points.reliable.all() == bool(passes)


def test_rows_near_the_threshold_stay_in_doubt_once_smoothing_is_caught_flattering(monkeypatch):
    monkeypatch.setattr("heldout.repair.policy._flatters", lambda *_: True)
    model = Counted().model
    with pytest.warns(ho.HeldoutWarning):
        k = ho.loo(model, by=GROUP, repair=False).pointwise.pareto_k
    with pytest.warns(ho.HeldoutWarning):
        score = ho.loo(model, by=GROUP, repair=int((k > 0.7).sum()), seed=1)
    assert "unconfirmed" in codes(score)
    assert np.array_equal(~score.pointwise.reliable, (k > 0.45) & (k <= 0.7))


@pytest.mark.filterwarnings("ignore::heldout.HeldoutWarning")
def test_threads_do_not_change_what_the_budget_buys(monkeypatch):
    x = np.r_[np.linspace(0, 1, 36), 4, 5, 6, 7]
    y = np.r_[np.arange(36) % 4, 40, 0, 30, 1]
    fit = ho.fit("y ~ x", {"x": x, "y": y}, family="poisson", seed=1)
    monkeypatch.setattr(budget, "_OPTIONAL_WORK", 25 * fit.pass_work)
    one, four = (ho.loo(fit, threads=threads).pointwise.elpd for threads in (1, 4))
    np.testing.assert_array_equal(one, four)


@pytest.mark.parametrize("seed", [0, 1])
def test_new_subjects_of_a_model_with_slopes_are_right_or_in_doubt(shared, monkeypatch, seed):
    reactions = pd.read_csv(shared / "datasets/sleepstudy.csv").Reaction.to_numpy()[:130]
    model, exact = slopes.model_of(reactions, seed, integrable=False)
    monkeypatch.setattr(ho.Model, "sampling_work", 0)
    monkeypatch.setattr(budget, "_NEEDED_WORK", 1e9)
    monkeypatch.setattr(budget, "_OPTIONAL_WORK", 2e8)
    with pytest.warns(ho.HeldoutWarning):
        points = ho.loo(model, by=np.arange(130) // 10, seed=seed).pointwise
    assert np.abs(points.elpd - exact).max() > 1
    np.testing.assert_allclose(points.elpd[points.reliable], exact[points.reliable], atol=0.2)


def test_the_work_of_a_pass_grows_with_the_dimension():
    level = np.arange(500) % 100
    table = {"y": level % 5, "level": level}
    few, many = (
        ho.fit(f"y ~ {term}", table, family="poisson", method="laplace", seed=1)
        for term in ("level", "factor(level)")
    )
    assert many.pass_work > 4 * few.pass_work


def test_a_number_of_repairs_needs_a_model():
    model = Counted().model
    terms = ho.read(model)
    for call in (ho.loo, ho.loo_subsample, lambda s, **o: ho.compare({"a": s, "b": s}, **o)):
        with pytest.raises(ho.InputError, match="repair=20 needs a model"):
            call(terms, repair=20)
    assert len(ho.compare({"a": terms, "b": model}, repair=20)) == 2


def test_repairs_that_cannot_all_be_afforded_stop_early_and_say_what_was_tried(monkeypatch):
    # Each row has an effect of its own, so nearly every k is high.
    y, n_points = np.random.default_rng(0).normal(0, 3, 40), [0]

    def log_lik(points, rows):
        return -0.5 * (y[rows] - points[:, rows]) ** 2

    def log_density(points):
        n_points[0] += len(points)
        return log_lik(points, np.arange(40)).sum(axis=1) - (points**2).sum(axis=1) / 18

    draws = np.random.default_rng(1).normal(0.9 * y, 0.9**0.5, (4, 250, 40))
    model = ho.Model(
        draws=draws, n_obs=40, log_density=log_density, log_lik=log_lik, integrable=False
    )
    monkeypatch.setattr(ho.Model, "sampling_work", 0)
    monkeypatch.setattr(budget, "_NEEDED_WORK", 100 * model.pass_work)
    with pytest.warns(ho.HeldoutWarning, match=r"tried for \d observations.*repair=40"):
        assert not ho.loo(model, seed=1).reliable
    assert n_points[0] < 70 * 1000


def test_a_gain_that_is_small_beside_the_standard_error_is_not_paid_for():
    """Groups of eight rows give dozens of k between 0.3 and 0.55, and almost no bias."""
    rng, group = np.random.default_rng(2028), np.repeat(np.arange(60), 8)
    y = 2 * rng.normal(size=60)[group] + rng.normal(size=480)
    sums = np.bincount(group, y)

    def log_lik(points, rows):
        return -0.5 * (y[rows] - points[:, group[rows]]) ** 2 - 0.5 * np.log(2 * np.pi)

    model = ho.Model(
        draws=rng.normal(sums / 8.25, 8.25**-0.5, (4, 1000, 60)),
        n_obs=480,
        log_density=lambda x: log_lik(x, np.arange(480)).sum(axis=1) - (x**2).sum(axis=1) / 8,
        log_lik=log_lik,
    )
    score = ho.loo(model, seed=1)
    exact = stats.norm.logpdf(y, (sums[group] - y) / 7.25, np.sqrt(1 + 1 / 7.25))
    assert (score.pointwise.pareto_k > 0.3).sum() > 20
    assert "integrated" not in codes(score)
    assert score.elpd == pytest.approx(exact.sum(), abs=2 * score.mcse)
    assert score.mcse < 0.03 * score.se


def test_polishing_stops_when_matching_does_no_better_than_smoothing(monkeypatch):
    tried = []
    monkeypatch.setattr("heldout.repair.methods._matched", lambda *given: tried.append(1) or ())
    monkeypatch.setattr("heldout.repair.policy._worth_polishing", lambda _: list(range(40)))
    assert ho.loo(conjugate.plain(n=200).model(), seed=0).reliable
    assert len(tried) == 4


def test_draws_that_are_in_doubt_get_no_refit(monkeypatch):
    monkeypatch.setattr("heldout.repair.methods.is_sound", lambda *_: False)
    monkeypatch.setattr(budget, "_OPTIONAL_WORK", 0)
    diverged = Finding("divergences", "Some transitions diverged.")
    model = conjugate.with_outlier().model(refit=pytest.fail, findings=[diverged])
    with pytest.warns(ho.HeldoutWarning):
        assert {"divergences", "high_k"} <= set(codes(ho.loo(model, seed=0)))


def test_a_built_in_fit_is_not_repaired_for_a_suspect_k_that_cannot_matter():
    rng = np.random.default_rng(0)
    x = np.r_[rng.normal(size=399), 14]
    fit = ho.fit("y ~ x", {"x": x, "y": x + np.r_[rng.normal(size=399), 1.5]}, seed=14)
    points = ho.loo(fit).pointwise
    assert 0.55 < points.pareto_k[-1] < 0.7
    assert points.method[-1] == "psis"
