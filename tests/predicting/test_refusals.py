"""What predictions refuse, and what they say of refits that failed."""

import numpy as np
import pytest
from linear import Linear
from matplotlib.figure import Figure
from synthetic import codes, normal_data

import heldout as ho
from heldout.models.diverged import Diverged

pytestmark = pytest.mark.filterwarnings("ignore::heldout.HeldoutWarning")
LINEAR = Linear(np.ones((20, 1)), normal_data(20), 1)


def with_refit(change):
    model = LINEAR.model(100)
    model.refit = lambda kept, seed: change(model.points.copy())
    return model


@pytest.mark.parametrize(
    ("options", "problem"),
    [({"k": 2}, "cannot be refitted"), ({"stratify": np.arange(20) % 2}, "Pass k= too")],
)
def test_options_that_need_refits(options, problem):
    with pytest.raises(ho.InputError, match=problem):
        ho.predictions(LINEAR.model(100), **options)


def test_terms_given_the_others_cannot_leave_a_group_out():
    model = LINEAR.model(100)
    model.dependent = True
    with pytest.raises(ho.InputError, match="cannot leave a group out"):
        ho.predictions(model, by=np.arange(20) // 2, repair=False)


@pytest.mark.parametrize(
    ("change", "code"),
    [
        (lambda draws: draws + np.arange(4)[:, None, None], "not_converged"),
        (lambda draws: draws.view(Diverged), "divergences"),
    ],
)
def test_a_failed_refit_makes_them_unreliable(change, code):
    failed, sound = (ho.predictions(with_refit(one), k=2) for one in (change, np.asarray))
    assert (code in codes(failed), failed.reliable, sound.reliable) == (True, False, True)
    with pytest.warns(ho.HeldoutWarning, match="differences are not reliable"):
        sound.difference(failed)


def test_the_result_refuses_bad_arguments():
    result = ho.predictions(LINEAR.model(100))
    with pytest.raises(ho.InputError, match="between 0 and 1"):
        result.interval(90)
    with pytest.raises(ho.InputError, match="other model's"):
        result.difference(ho.loo(LINEAR.model(100)))


def test_censored_times_have_no_reliability_curve():
    table = {"time": np.arange(1, 21), "died": np.arange(20) % 2}
    result = ho.predictions(ho.fit("Surv(time, died) ~ 1", table, family="weibull", seed=1))
    assert result.censored.tolist() == (table["died"] == 0).tolist()
    with pytest.raises(ho.InputError, match="no mean to draw"):
        ho.plot.reliability(result, ax=Figure().subplots())
