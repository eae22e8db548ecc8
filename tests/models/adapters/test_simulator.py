"""The refusals of a predictive distribution that can only be drawn from."""

import numpy as np
import pytest

import heldout as ho
from heldout.models.adapters.simulator import Simulator
from heldout.models.capabilities import Censoring

POINTS, ROWS = np.zeros((3, 1)), np.arange(2)


def failing(points, seed):
    raise NotImplementedError("No sampler for this distribution.\nA long traceback")


def test_a_model_that_cannot_draw_says_what_to_pass_instead():
    with pytest.raises(ho.InputError, match=r"this distribution\. Pass .* y_rep="):
        Simulator(failing).simulate(POINTS, ROWS, np.random.default_rng(0))


def test_a_bound_is_not_compared_with_the_mean_of_uncensored_draws():
    censoring = Censoring(left=np.zeros(2, dtype=bool), right=np.array([True, False]))
    with pytest.raises(ho.InputError, match="only a bound"):
        Simulator(failing, censoring=censoring).expected(POINTS, ROWS)
    censored = Simulator(failing, censoring=censoring, draws_are_censored=True)
    assert censored.expected(POINTS, ROWS) is None
