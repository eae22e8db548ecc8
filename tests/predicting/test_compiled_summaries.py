"""The compiled weights and summaries of predictions equal their NumPy twins."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import heldout as ho
from heldout.core.forecasts import summary as plain
from heldout.core.kernel import forecasts as compiled

LEVELS = np.array([0.001, 0.025, 0.25, 0.5, 0.75, 0.975, 0.9999])
VALUES = np.array([0, 1, 2.5])
ORDINARY = {
    "normal": lambda rng, n: rng.normal(5, 2, n),
    "far from 0": lambda rng, n: 1e9 + rng.normal(size=n),
    "skewed": lambda rng, n: -rng.gamma(2, size=n),
    "student": lambda rng, n: rng.standard_t(5, n),
    "rounded": lambda rng, n: rng.normal(size=n).round(1),
    "small counts": lambda rng, n: rng.poisson(2, n),
    "counts with zeros": lambda rng, n: rng.poisson(80, n) * (rng.random(n) < 0.7),
    "binary": lambda rng, n: rng.random(n) < 0.1,
    "constant": lambda rng, n: np.zeros(n),
}
ODD = {
    "cauchy": lambda rng, n: rng.standard_cauchy(n) ** 3,
    "huge": lambda rng, n: 1e307 * rng.random(n),
    "infinite": lambda rng, n: np.r_[rng.normal(size=n - 1), np.inf],
    "nan": lambda rng, n: np.r_[0, np.nan, rng.normal(size=n - 2)],
}


def problem(kinds, n, seed):
    rng = np.random.default_rng(seed)
    draws = np.array([make(rng, n) for make in kinds.values()], dtype=float)
    removed = -np.square(rng.normal(1, rng.choice([0.01, 0.3, 1], (len(draws), 1)), draws.shape))
    y = np.where(rng.random(len(draws)) < 0.5, draws[:, 0], rng.normal(0, 10, len(draws)))
    return draws, removed, rng.uniform(0.1, 1.5, len(draws)), y


@pytest.mark.parametrize("n", [3, 21, 100, 1003, 4000])
@pytest.mark.parametrize("seed", range(4))
def test_the_twins_agree(n, seed):
    draws, removed, r_eff, y = problem(ORDINARY | ODD, n, seed)
    removed[0], removed[1, 0] = -1, -1000
    weighting = plain.leave_out_weighting(removed, r_eff)
    weights, ratios, _ = compiled.leave_out_weighting(removed, r_eff)
    assert_allclose(weights, weighting.weights, rtol=1e-9)
    assert_allclose(ratios / ratios.max(axis=1, keepdims=True), weighting.ratios, rtol=1e-9)

    means = draws if seed % 2 else draws / 2 + removed
    fast, slow = (
        one.summarise(draws, means, weighting, y, LEVELS, VALUES) for one in (compiled, plain)
    )
    for name in plain.FORECAST.names:
        assert_allclose(fast.records[name], slow.records[name], 1e-7, 1e-12, err_msg=name)
    assert_allclose(fast.quantiles, slow.quantiles, rtol=1e-12, atol=1e-12)
    assert_allclose(fast.probabilities, slow.probabilities, atol=1e-12)
    assert_array_equal(fast.reliable, slow.reliable)


def test_ordinary_rows_are_not_handed_back(monkeypatch):
    handed = []
    monkeypatch.setattr(plain, "weigh_rows", lambda _, which, __: handed.extend(which))
    monkeypatch.setattr(plain, "summarise_rows", lambda *given: handed.extend(given[6]))
    draws, removed, r_eff, y = problem(ORDINARY, 4000, 0)
    compiled.summarise(
        draws, draws, compiled.leave_out_weighting(removed, r_eff), y, LEVELS, VALUES
    )
    assert handed == []


@pytest.mark.parametrize("by", [None, np.arange(24) % 8])
def test_either_engine_gives_the_same_predictions(by):
    rng = np.random.default_rng(0)
    table = {"x": rng.normal(size=24), "y": rng.poisson(40, 24)}
    fit = ho.fit("y ~ x", table, family="poisson", seed=1)
    fast, slow = (ho.predictions(fit, by=by, engine=engine) for engine in ("numba", "numpy"))
    for name in ("mean", "sd", "pit", "crps", "mean_k"):
        assert_allclose(getattr(fast, name), getattr(slow, name), rtol=1e-8, err_msg=name)
    assert_array_equal(fast.quantiles.values, slow.quantiles.values)
