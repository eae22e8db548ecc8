import math

import numpy as np
import pytest
from scipy import special, stats

from heldout.families import FAMILIES
from heldout.families.gamma_functions import log_factorial, log_gamma, log_rising


def test_log_gamma_is_scipy_s():
    x = np.geomspace(1e-300, 1e300, 6001)
    np.testing.assert_allclose(log_gamma(x), special.gammaln(x), rtol=1e-14, atol=1e-11)


@pytest.mark.parametrize("y", [range(1024), [3, 1024], [2, 2.5], [-1, 4], [np.nan, 1]])
def test_log_factorials_are_scipy_s_in_the_table_and_beyond(y):
    y = np.array(y, float)
    np.testing.assert_allclose(log_factorial(y), special.gammaln(y + 1), rtol=2e-15)


@pytest.mark.parametrize("count", [0, 1, 7, 5000])
def test_a_rising_factorial_is_the_product_of_its_factors(count):
    x = np.geomspace(1e-280, 1e280, 141)
    exact = [math.fsum(np.log(one + np.arange(count))) for one in x]
    np.testing.assert_allclose(log_rising(x, np.array([count])), exact, rtol=1e-14, atol=1e-11)


@pytest.mark.parametrize("phi", [1e12, 1e100])
def test_a_precise_beta_binomial_is_binomial(phi):
    y, trials, eta = np.array([0.0, 3, 40]), np.array([5.0, 9, 40]), np.array([[0.5, -1, 3.5]])
    found = FAMILIES["betabinomial"].log_prob(y, eta, {"phi": np.array([[phi]]), "trials": trials})
    np.testing.assert_allclose(found, stats.binom.logpmf(y, trials, special.expit(eta)), atol=1e-8)
