"""Each criterion against closed forms."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats
from scipy.signal import lfilter
from synthetic import codes, normal_data, normal_mean_exact_loo, normal_mean_log_lik

import heldout as ho

Y = normal_data(40)
LOG_LIK = normal_mean_log_lik(Y, shape=(4, 5000))


def test_loo_is_the_exact_leave_one_out_density():
    score = ho.loo(LOG_LIK)
    assert np.all(
        np.abs(score.pointwise.elpd - normal_mean_exact_loo(Y)) < 4 * score.pointwise.mcse
    )


def test_lppd_and_waic():
    lppd = stats.norm.logpdf(Y, Y.mean(), np.sqrt(1 + 1 / 40))
    penalty = (Y - Y.mean()) ** 2 / 40 + 1 / (2 * 40**2)
    assert_allclose(ho.lppd(LOG_LIK).pointwise.elpd, lppd, atol=0.01)
    assert_allclose(ho.waic(LOG_LIK).pointwise.p, penalty, rtol=0.05)
    assert ho.waic(LOG_LIK).elpd == pytest.approx((lppd - penalty).sum(), abs=0.03)


def test_both_dics_count_one_parameter():
    at_mean = stats.norm.logpdf(Y, Y.mean())
    classic, variance = ho.dic(LOG_LIK, at_mean=at_mean), ho.dic(LOG_LIK)
    assert (classic.variant, variance.variant) == ("classic", "variance")
    for score in (classic, variance):
        assert score.p == pytest.approx(1, abs=0.06)
        assert score.ic == pytest.approx(-2 * at_mean.sum() + 2, abs=8 * score.mcse)
    deviance = -2 * LOG_LIK.sum(axis=-1)
    assert variance.ic == pytest.approx(deviance.mean() + deviance.var(ddof=1) / 2)
    assert classic.ic == pytest.approx(2 * deviance.mean() + 2 * at_mean.sum())
    assert classic.pointwise.elpd.sum() == pytest.approx(classic.elpd)
    assert np.isnan(variance.se)
    assert classic.se > 0


def test_negative_pd():
    with pytest.warns(ho.HeldoutWarning, match="negative_pd"):
        assert not ho.dic(LOG_LIK, at_mean=stats.norm.logpdf(Y, 3)).reliable


@pytest.mark.parametrize("criterion", [ho.loo, ho.waic, ho.lppd, ho.dic])
@pytest.mark.filterwarnings("ignore::heldout.HeldoutWarning")
def test_the_total_mcse_is_the_spread_over_repeated_runs(criterion):
    def run(seed):
        noise = np.random.default_rng(seed).normal(size=(2, 500))
        mean = Y.mean() + lfilter([0.8], [1, -0.6], noise) / np.sqrt(40)
        return criterion(stats.norm.logpdf(Y, mean[..., None]), engine="numba")

    scores = [run(seed) for seed in range(200)]
    reported = np.sqrt(np.mean([score.mcse**2 for score in scores]))
    assert reported == pytest.approx(np.std([score.elpd for score in scores]), rel=0.2)


def test_a_log_jacobian_gives_the_score_of_the_original_response():
    lognormal = LOG_LIK - Y
    for criterion in (ho.loo, ho.waic, ho.lppd, ho.dic):
        assert criterion(LOG_LIK, log_jacobian=-Y).elpd == pytest.approx(criterion(lognormal).elpd)


def test_groups_are_left_out_whole():
    groups = np.array(list("abcdefghij") * 4)
    score = ho.loo(LOG_LIK, by=groups)
    exact = [
        stats.multivariate_normal.logpdf(
            Y[groups == g], np.full(4, Y[groups != g].mean()), np.eye(4) + 1 / 36
        )
        for g in "abcdefghij"
    ]
    assert_allclose(score.pointwise.elpd, exact, atol=0.03)
    assert (score.unit, list(score.pointwise.labels)) == ("group", list("abcdefghij"))
    assert score.se == pytest.approx(np.sqrt(10 * np.var(exact, ddof=1)), rel=0.02)
    assert "10 groups" in str(score)


def test_groups_by_a_dimension():
    grid = xr.DataArray(LOG_LIK.reshape(4, -1, 4, 10), dims=("chain", "draw", "visit", "site"))
    assert ho.loo(grid, by="site").elpd == pytest.approx(
        ho.loo(LOG_LIK, by=np.arange(40) % 10).elpd
    )


def test_an_approximation_is_corrected():
    rng = np.random.default_rng(3)
    q = stats.norm(Y.mean() + 0.1, 1.4 / np.sqrt(40))
    draws = q.rvs((1, 20000), random_state=rng)
    model = ho.Model(
        draws=draws[..., None],
        n_obs=40,
        log_density=lambda x: stats.norm.logpdf(Y, x).sum(axis=1),
        log_lik=lambda x, i: stats.norm.logpdf(Y[i], x),
        log_q=q.logpdf(draws),
    )
    exact = normal_mean_exact_loo(Y).sum()
    for criterion in (ho.loo, ho.waic):
        assert criterion(model).elpd == pytest.approx(exact, abs=0.05)
    assert ho.dic(model).p == pytest.approx(1, abs=0.05)
    with pytest.warns(ho.HeldoutWarning, match="not corrected"):
        assert ho.loo(model, correct=False).elpd < exact - 0.5


@pytest.mark.parametrize("k", [-0.3, 0.2, 0.5, 0.9])
@pytest.mark.filterwarnings("ignore::heldout.HeldoutWarning")
def test_psis_recovers_a_known_shape(k):
    ratios = stats.genpareto.rvs(k, size=(20000, 20), random_state=np.random.default_rng(0))
    weights = ho.psis(np.log(ratios))
    assert weights.pareto_k.mean() == pytest.approx(k, abs=0.05)
    assert_allclose(np.exp(weights.log_weights).sum(axis=0), 1)


def test_a_lone_outlying_draw_is_flagged_though_its_tail_looks_light():
    values = LOG_LIK[:, :1000].copy()
    values[2, 500, 7] -= 13
    with pytest.warns(ho.HeldoutWarning):
        score = ho.loo(values)
    assert score.pointwise.pareto_k[7] < 0.7
    assert [(f.code, f.observations) for f in score.findings] == [("dominant_draw", (7,))]


def test_a_transposed_matrix_is_flagged_even_with_many_observations():
    with pytest.warns(ho.HeldoutWarning, match="Transpose"):
        ho.waic(normal_mean_log_lik(normal_data(500), shape=(1000,)).T)


def test_poorly_mixing_chains_count_as_few_draws():
    with pytest.warns(ho.HeldoutWarning):
        assert "few_draws" in codes(ho.waic(np.repeat(LOG_LIK[:, :10], 100, axis=1)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"counts": [1, 2]}, "40 observations"),
        ({"counts": np.full(40, 0.5)}, "fractional"),
        ({"counts": np.zeros(40)}, "Every count is 0"),
        ({"log_jacobian": np.where(np.arange(40) == 5, np.inf, 0)}, "at observation 5"),
        ({"r_eff": 0}, "above 0"),
        ({"r_eff": "high"}, "must be numbers"),
        ({"engine": "gpu"}, "'numpy' or 'numba'"),
        ({"threads": 0}, "1 or more"),
        ({"by": [1, 2]}, "40 observations"),
        ({"by": ["a"] * 40}, "single group"),
        ({"by": [None, *range(39)]}, "no label for observation 0"),
        ({"by": "site"}, "names no column"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ho.InputError, match=message):
        ho.loo(LOG_LIK[:, :100], **options)


def test_identical_draws_are_refused():
    with pytest.raises(ho.InputError, match="not posterior draws"):
        ho.loo(np.tile(Y, (500, 1)))


def test_results_are_read_only_and_inputs_untouched():
    values, counts = LOG_LIK[:, :200].copy(), np.ones(40)
    score = ho.loo(values, counts=counts, log_jacobian=Y)
    assert np.array_equal(values, LOG_LIK[:, :200])
    assert counts.flags.writeable
    with pytest.raises(ValueError, match="read-only"):
        score.pointwise.elpd[0] = 0


def test_a_fit_that_never_saw_the_counts_refuses_them():
    with pytest.raises(ho.InputError, match="saw each row once"):
        ho.loo(ho.fit("y ~ 1", {"y": Y}, seed=0), counts=np.full(40, 3))


def test_a_held_out_term_that_rests_on_one_draw_is_marked():
    values = LOG_LIK[:, :250].copy()
    values[..., 3] -= 50
    values[0, 0, 3] += 50
    with pytest.warns(ho.HeldoutWarning, match="dominant_draw"):
        score = ho.lppd(values, held_out=True)
    assert np.flatnonzero(~score.pointwise.reliable).tolist() == [3]


def test_no_lowest_dic_is_named_among_two_variants():
    fit = ho.fit("y ~ 1", {"y": normal_data(200)}, seed=0)
    values = ho.read(fit).to_numpy()
    mixed = ho.criteria({"fit": fit, "draws": values - 0.1})
    assert "mixed_dic" in codes(mixed)
    assert "lowest WAIC and LOOIC" in str(mixed)
    assert "lowest DIC, WAIC and LOOIC" in str(ho.criteria({"a": values, "b": values - 0.1}))
