import numpy as np
import pytest
from numpy.testing import assert_allclose

from heldout.core import pseudo_bma
from heldout.core.pseudo_bma import bootstrapped_pseudo_bma
from heldout.core.stacking import stacking


@pytest.mark.parametrize("seed", range(80))
def test_stacking_meets_its_optimality_condition(seed):
    rng = np.random.default_rng(seed)
    n_obs, n_models = rng.choice([1, 3, 30, 2000, 13_000]), rng.integers(2, 30)
    elpd = rng.choice([1e-4, 0.1, 1, 50, 900]) * rng.standard_t(3, size=(n_obs, n_models))
    elpd += rng.choice([0, 0.3]) * rng.normal(size=n_models)
    weights, shortfall = stacking(elpd.T)
    densities = np.exp(elpd - elpd.max(axis=1, keepdims=True))
    assert (densities / (densities @ weights)[:, None]).mean(axis=0).max() < 1 + 1e-8
    assert shortfall < 1e-8
    assert weights.min() >= 0
    assert weights.sum() == pytest.approx(1)


def test_models_that_each_explain_their_own_observations_get_those_shares():
    elpd = np.where(np.repeat(np.eye(3), [1, 99, 900], axis=0), 0, -2000.0)
    assert_allclose(stacking(elpd.T)[0], [0.001, 0.099, 0.9], rtol=1e-7)


def test_a_model_that_explains_one_observation_of_many_gets_that_share():
    elpd = np.zeros((3, 50_000)) - [[0], [2000], [1]]
    elpd[:, 1] = [-2000, 0, -2000]
    assert_allclose(stacking(elpd)[0], [1 - 2e-5, 2e-5, 0], rtol=1e-7, atol=1e-15)


@pytest.mark.parametrize("n_obs", [300, 20_000])
def test_a_copy_takes_half_of_its_twins_weight_in_any_order(n_obs):
    elpd = np.random.default_rng(0).normal(size=(n_obs, 3))
    a, b, c = stacking(elpd.T)[0]
    assert_allclose(stacking(elpd.T[[2, 0, 1, 0]])[0], [c, a / 2, b, a / 2], atol=1e-6)


def test_counts_are_repeated_rows():
    rng = np.random.default_rng(1)
    elpd, counts = rng.normal(size=(40, 3)), rng.integers(0, 5, 40)
    repeated, counts = np.repeat(elpd, counts, axis=0), counts.astype(float)
    assert_allclose(stacking(elpd.T, counts)[0], stacking(repeated.T)[0], atol=1e-7)
    assert_allclose(
        bootstrapped_pseudo_bma(elpd, counts, rng),
        bootstrapped_pseudo_bma(repeated, None, rng),
        atol=0.06,
    )


def test_the_normal_limit_matches_the_bootstrap(monkeypatch):
    rng = np.random.default_rng(2)
    elpd = 0.05 * rng.normal(size=(2000, 3))
    bootstrapped = bootstrapped_pseudo_bma(elpd, None, rng)
    monkeypatch.setattr(pseudo_bma, "_NORMAL_FROM", 1000)
    assert_allclose(bootstrapped_pseudo_bma(elpd, None, rng), bootstrapped, atol=0.03)


@pytest.mark.parametrize("jitter", [0, 1e-9, 1e-2, 300])
def test_stacking_finds_the_optimum_among_hundreds_of_similar_models(jitter):
    rng = np.random.default_rng(0)
    kinds = -0.5 * (rng.normal(0, 2, 200) - np.linspace(-4, 4, 60)[:, None]) ** 2
    elpd = np.tile(kinds, (5, 1)) + jitter * rng.normal(size=(300, 200))
    weights, shortfall = stacking(list(elpd))
    densities = np.exp(elpd - elpd.max(axis=0))
    assert max(shortfall, (densities / (weights @ densities)).mean(axis=1).max() - 1) < 1e-9
    if jitter == 0:
        assert np.ptp(weights.reshape(5, 60), axis=0).max() < 1e-5
