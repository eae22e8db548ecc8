"""What a comparison, an average and a check of the priors refuse, or say against themselves."""

from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from linear import Linear
from matplotlib.figure import Figure
from synthetic import codes, normal_data, normal_mean_log_lik

import heldout as ho
from heldout.comparison import compare as comparing
from heldout.results.score import Pointwise

pytestmark = pytest.mark.filterwarnings("ignore::heldout.HeldoutWarning")
Y = normal_data(20)
A, B = normal_mean_log_lik(Y), normal_mean_log_lik(Y, sd=2)
LINEAR = Linear(np.ones((20, 1)), Y, 1)


@pytest.mark.parametrize(
    ("call", "problem"),
    [
        (lambda: ho.compare(A), "as a dict"),
        (lambda: ho.compare({1: A, "1": B}), "same name"),
        (lambda: ho.compare([A] * 1001), "1,001 models"),
        (lambda: ho.compare([A, B], criterion="lppd"), "more flexible"),
        (lambda: ho.compare([ho.lppd(A), ho.lppd(B)]), "'model 1': lppd on the data"),
        (lambda: ho.compare([ho.loo(A), replace(ho.loo(B), elpd=-np.inf)]), "its elpd is -inf"),
        (lambda: ho.compare([ho.loo(A), ho.loo(B)], criterion="waic"), "finished scores of loo"),
        (lambda: ho.compare([ho.loo(A), ho.loo(B)], counts=np.ones(20)), "cannot be applied"),
        (lambda: ho.compare([A, ho.compare([A, B])]), "whole comparison"),
        (lambda: ho.compare([A, B], log_p=0 * A[..., 0], log_q=0 * A[..., 0]), "one model's draws"),
        (lambda: ho.average([0.5, 0.5], [A, B]), "must be a comparison"),
        (lambda: ho.average(ho.compare([A, B], weights=None), [A, B]), "has no weights"),
        (lambda: ho.Score.from_pointwise(["a"]), "array of numbers"),
        (lambda: ho.Score.from_pointwise([1.0, 2], labels=["a"]), "one label per value"),
        (lambda: ho.Score.from_pointwise([1.0, np.nan]), "not finite at observation 1"),
    ],
)
def test_refusals(call, problem):
    with pytest.raises(ho.InputError, match=problem):
        call()


def test_values_from_elsewhere_get_no_assurance():
    assert "could not be checked" in str(ho.Score.from_pointwise([-1.0, -2.0]))
    assert "No check casts doubt" in str(ho.loo(A))


def test_stacking_that_stops_short_says_so(monkeypatch):
    monkeypatch.setattr(comparing, "stacking", lambda *_: (np.array([0.5, 0.5]), 1e-3))
    assert "weights_not_optimal" in codes(ho.compare([A, B]))


def test_plain_arrays_are_not_averaged_if_the_models_orders_differed():
    labelled = {
        name: xr.DataArray(values, {"row": list("abcdefghijklmnopqrst")}, ("chain", "draw", "row"))
        for name, values in (("a", A), ("b", B))
    }
    ranking = ho.compare({"a": labelled["a"], "b": labelled["b"][..., ::-1]})
    with pytest.raises(ho.InputError, match="different orders"):
        ho.average(ranking, {"a": np.zeros((100, 20)), "b": np.ones((100, 20))})


def test_an_average_warns_of_weights_from_unreliable_scores():
    ranking = ho.compare({"a": A[:1, :20], "b": B[:1, :20]})
    with pytest.warns(ho.HeldoutWarning, match="weights are not reliable"):
        ho.average(ranking, {"a": np.zeros((100, 20)), "b": np.ones((100, 20))})


def with_prior(log_prior):
    model = LINEAR.model()
    model.log_prior = log_prior
    return model


def test_a_prior_that_is_not_finite_is_refused():
    with pytest.raises(ho.InputError, match="log_prior is not finite"):
        ho.sensitivity(with_prior(lambda b: np.where(b[:, 0] > 0, -np.inf, 0)))


def test_a_flat_prior_gets_no_assurance():
    result = ho.sensitivity(with_prior(lambda b: 0 * b[:, 0]))
    assert "flat_prior" in codes(result)
    assert "nothing to scale" in str(result)


def test_a_diagnosis_that_noise_could_decide_asks_for_more_draws():
    x = np.random.default_rng(0).normal(size=(60, 30))
    assert "more_draws" in codes(ho.sensitivity(Linear(x, normal_data(60), 0.1).model(100)))


def test_plots_refuse_what_they_cannot_draw():
    score = ho.loo(A)
    total = replace(score, pointwise=Pointwise.of(score.pointwise.layout, "total"))
    fit = ho.fit("y ~ x", {"y": Y, "x": np.arange(20), "z": -Y}, draws=100, seed=1)
    other = ho.fit("z ~ x", {"y": Y, "x": np.arange(20), "z": -Y}, draws=100, seed=1)
    for draw, arguments, problem in [
        (ho.plot.effects, (fit, "z"), "must name a predictor"),
        (lambda *given, ax: ho.plot.effects(*given, p=95, ax=ax), (fit, "x"), "between 0 and 1"),
        (ho.plot.effects, ([fit, other], "x"), "same response"),
        (ho.plot.pointwise, (score, "a"), "Names choose"),
        (ho.plot.pointwise, (total,), "no pointwise values"),
    ]:
        with pytest.raises(ho.InputError, match=problem):
            draw(*arguments, ax=Figure().subplots())


def test_one_observation_whose_weights_fail_under_a_weaker_prior_is_named():
    """Only row 0 informs the slope. A weaker prior widens the posterior without it."""
    x = np.column_stack([np.ones(20), 1.1 * (np.arange(20) == 0)])
    models = {
        "own": Linear(x, Y + x[:, 1], 1).model(),
        "none": Linear(x[:, :1], Y + x[:, 1], 1).model(),
    }
    failures = [
        one for one in ho.sensitivity(models, repair=False).findings if one.code == "scaling_failed"
    ]
    assert [one.observations for one in failures] == [(0,)]
