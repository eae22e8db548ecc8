import numpy as np
import pytest
from scipy import special, stats

from heldout.families import FAMILIES
from heldout.families.censoring import Censored

N = 4000


def log_masses(name, law, eta, lower, upper, **params):
    """Return ours, and SciPy's from whichever tail loses fewer digits."""
    given = {"event": np.zeros(N), "lower": lower, "upper": upper, **params}
    found = Censored(FAMILIES[name]).log_prob((lower + upper) / 2, eta[None], given)[0]
    tails = np.array([law.cdf(upper), law.sf(lower)])
    exact = np.where(tails[0] < tails[1], tails[0] - law.cdf(lower), tails[1] - law.sf(upper))
    known = (exact > 1e-250) & (exact > 1e-4 * tails.min(axis=0))
    assert known.mean() > 0.5
    return found[known], np.log(exact[known])


def spread(rng, low, high):
    return np.exp(rng.uniform(np.log(low), np.log(high), N))


def test_student_intervals_from_narrow_to_far_wider_than_the_peak(rng):
    nu, lower, eta = spread(rng, 1, 1e3), 5 * rng.standard_t(2, N), rng.normal(size=N)
    upper = lower + spread(rng, 1e-2, 1e3)
    law = stats.t(nu, eta, 0.7)
    found, exact = log_masses("student", law, eta, lower, upper, nu=nu, sigma=np.array([0.7]))
    np.testing.assert_allclose(found, exact, rtol=0, atol=1e-9)


def test_beta_intervals_up_to_the_ends_of_the_range(rng):
    phi, eta, start = spread(rng, 0.1, 1e4), rng.normal(0, 2, N), rng.normal(0, 4, N)
    lower, upper = special.expit([start, start + spread(rng, 1e-2, 10)])
    law = stats.beta(phi * special.expit(eta), phi * special.expit(-eta))
    found, exact = log_masses("beta", law, eta, lower, upper, phi=phi)
    np.testing.assert_allclose(found, exact, rtol=0, atol=1e-7)


@pytest.mark.parametrize("name", ["gamma", "weibull"])
def test_intervals_of_skewed_laws_keep_their_digits_on_either_side_of_the_mean(rng, name):
    shape, eta, lower = spread(rng, 0.05, 30), rng.normal(size=N), spread(rng, 1e-4, 1e3)
    scale = np.exp(eta) / (shape if name == "gamma" else 1)
    law = (stats.gamma if name == "gamma" else stats.weibull_min)(shape, scale=scale)
    upper = lower * (1 + spread(rng, 1e-2, 10))
    found, exact = log_masses(name, law, eta, lower, upper, shape=shape)
    np.testing.assert_allclose(found, exact, rtol=0, atol=1e-9)
