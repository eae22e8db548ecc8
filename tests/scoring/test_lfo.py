import conjugate
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import heldout as ho


def exact(data, start, horizon):
    rows = range(start, data.n - horizon + 1)
    return np.array([data.exact(np.arange(t, t + horizon), np.arange(t)) for t in rows])


@pytest.mark.parametrize("sampler", [True, False])
@pytest.mark.parametrize("horizon", [1, 4])
def test_predictions_match_the_closed_form(horizon, sampler):
    data = conjugate.plain(n=60)
    score = ho.lfo(data.model(sampler=sampler), start=12, horizon=horizon, seed=0)
    expected = exact(data, 12, horizon)
    assert_allclose(score.pointwise.elpd, expected, atol=0.3)
    assert score.elpd == pytest.approx(expected.sum(), abs=4 * score.mcse)
    assert list(score.pointwise.labels) == list(range(12, 61 - horizon))
    assert 1 < (score.pointwise.method == "refit").sum() < 12


def test_a_surprise_is_bridged():
    data = conjugate.plain()
    data.y[30] += 25
    score = ho.lfo(data.model(sampler=True), start=20, seed=0)
    assert_allclose(score.pointwise.elpd, exact(data, 20, 1), atol=0.2)
    with pytest.warns(ho.HeldoutWarning):
        assert not ho.lfo(data.model(sampler=True), start=20, repair=False, seed=0).reliable


def test_overlapping_predictions_widen_the_se():
    model = conjugate.plain(n=400).model(sampler=True)
    one, four = (ho.lfo(model, start=50, horizon=horizon, seed=0) for horizon in (1, 4))
    # Each row is counted four times, so the SE should be about four times as large, not twice.
    assert four.se / one.se == pytest.approx(4, rel=0.2)
    with pytest.raises(ho.InputError, match="different criteria"):
        ho.compare({"one": one, "four": four})


def test_another_observed_variable_casts_doubt():
    model = conjugate.plain().model(sampler=True, unscored=["z"])
    with pytest.warns(ho.HeldoutWarning, match="also observes 'z'"):
        assert not ho.lfo(model, start=35, seed=0).reliable
    assert ho.kfold(model, k=2).reliable


def test_lake_huron(shared):
    level = pd.read_csv(shared / "datasets" / "lakehuron.csv").iloc[:, -1]
    table = pd.DataFrame({f"lag{lag}": level.shift(lag) for lag in range(5)}).dropna()
    fit = ho.fit("lag0 ~ lag1 + lag2 + lag3 + lag4", table, seed=1)
    score = ho.lfo(fit, start=16)
    # The closed form for a prior flat in sigma, as ours nearly is. Flat in log sigma, it is -93.00.
    assert (score.n_obs, score.elpd) == (78, pytest.approx(-92.68, abs=0.15))


@pytest.mark.parametrize(
    "options", [{"start": 40}, {"start": 38, "horizon": 3}, {"start": 0}, {"start": 5.5}]
)
def test_a_start_outside_the_series(options):
    with pytest.raises(ho.InputError, match="start"):
        ho.lfo(conjugate.plain().model(), **options)
