import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from synthetic import normal_data, normal_mean_log_lik

import heldout as ho
from heldout.comparison.averaging import average

HUMP = Path(__file__).parents[2] / "examples" / "hump.csv"
DRAWS = {
    "a": np.arange(1000.0)[:, None] * np.ones(3),
    "b": -1 - np.arange(6000.0).reshape(2, -1, 3),
}
HALVES = {"a": 0.5, "b": 0.5}


def test_whole_draws_are_taken_once_in_their_shares():
    mixed = average({"b": 0.7, "a": 0.3}, DRAWS, seed=1)
    from_a = mixed[:, 0] >= 0
    assert mixed.shape == (1000, 3)
    assert from_a.sum() == pytest.approx(300, abs=1)
    assert 100 < from_a[:500].sum() < 200
    assert len(np.unique(mixed[:, 0])) == 1000
    assert_array_equal(mixed[:, 0] - mixed[:, 2], np.where(from_a, 0, 2))
    assert_array_equal(mixed, average({"b": 0.7, "a": 0.3}, DRAWS, seed=1))


def test_fits_predict_new_data_by_the_weights():
    fits = [ho.fit(formula, HUMP, family="poisson", seed=1) for formula in ("y ~ x", "y ~ I(x^2)")]
    comparison, x = ho.compare(fits), np.array([-2.0, 0.0, 2.0])
    weights = [comparison[fit.formula].weight for fit in fits]
    means = []
    for fit, term in zip(fits, (x, x**2), strict=True):
        intercept, slope = (draws.reshape(-1, 1) for draws in fit.draws.values())
        means.append(np.exp(intercept + slope * term).mean(axis=0))
    assert min(weights) > 0.1
    mixed = average(comparison, fits, new_data={"x": x}, seed=1)
    assert_allclose(mixed.mean(axis=0), np.dot(weights, means), atol=0.08)
    assert average(comparison, fits, draws=10).shape == (10, 80)


def test_labelled_draws_are_lined_up_and_a_log_likelihood_is_never_mixed():
    xarray = pytest.importorskip("xarray")
    values = np.broadcast_to([1.0, 2.0, 3.0], (2, 50, 3))
    a = xarray.DataArray(values, {"site": ["x", "y", "z"]}, ("chain", "draw", "site"))
    assert (average(HALVES, {"a": a, "b": a[..., ::-1]}) == [1, 2, 3]).all()
    with pytest.raises(ho.InputError, match="no posterior predictive"):
        average(HALVES, {"a": a, "b": xarray.Dataset({"log_lik": a})})


def test_the_dict_that_was_compared_is_not_taken_for_predictions():
    log_liks = {sd: normal_mean_log_lik(normal_data(20), sd) for sd in (1, 2)}
    with pytest.raises(ho.InputError, match="log-likelihood's values"):
        average(ho.compare(log_liks), log_liks)


def test_named_variables_and_flags_are_mixed():
    ones = ho.read({"y_rep": np.ones((100, 3)), "log_lik": np.zeros((100, 3))}, var="y_rep")
    assert average(HALVES, {"a": ones, "b": np.zeros((100, 3), bool)}).mean() == 0.5


@pytest.mark.parametrize(
    ("weights", "models", "options", "message"),
    [
        ({"a": 0.5, "b": 0.2}, DRAWS, {}, "sum to 1"),
        ({"a": 1.5, "b": -0.5}, DRAWS, {}, "0 or more"),
        (HALVES, {"a": DRAWS["a"]}, {}, "'b' has weight"),
        ({"a": 1}, DRAWS, {}, "'b' has no weight"),
        (HALVES, DRAWS | {"b": np.zeros((100, 4))}, {}, "cannot be mixed"),
        (HALVES, DRAWS | {"b": np.full((100, 3), np.nan)}, {}, "finite"),
        (HALVES, DRAWS, {"draws": 1001}, "from 1 to 1,000"),
        (HALVES, DRAWS, {"new_data": {"x": [1]}}, "Only a heldout.fit"),
    ],
)
def test_bad_input(weights, models, options, message):
    with pytest.raises(ho.InputError, match=message):
        average(weights, models, **options)


def test_only_one_fits_predictions_are_held_at_a_time():
    rng = np.random.default_rng(0)
    fit = ho.fit("y ~ x", {"x": rng.normal(size=30), "y": rng.normal(size=30)}, draws=100, seed=1)
    fits, new = dict.fromkeys("abcdefghij", fit), {"x": rng.normal(size=2000)}
    tracemalloc.start()
    mixed = ho.average(dict.fromkeys(fits, 0.1), fits, new_data=new, seed=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * mixed.nbytes
