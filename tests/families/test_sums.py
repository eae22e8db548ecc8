"""Distribution functions of counts, narrow and wide, against SciPy and against the whole sum."""

import numpy as np
import pytest
from scipy import special, stats

from heldout.families import family_named


def whole_beta_binomial_cdf(trials, a, b):
    """Add up every probability, in extended precision and with no gamma function."""
    count = np.arange(trials, dtype=np.longdouble)
    ratios = (trials - count) * (count + a) / ((count + 1) * (trials - count - 1 + b))
    log_masses = np.r_[0, np.cumsum(np.log(ratios))]
    below = np.cumsum(np.exp(log_masses - log_masses.max()))
    return (below / below[-1]).astype(float)


@pytest.mark.parametrize("trials", [1, 60, 66, 130, 4000, 60_000])
@pytest.mark.parametrize("phi", [1e-3, 0.7, 30, 3000, 4e4, 1e13])
def test_the_beta_binomial_cdf_at_any_width(trials, phi):
    # With 60,000 trials, an eta of -2.3 is where the series hands over to the expansion.
    for eta in (-40, -7, -2.3, 0, 5, 16):
        truth = whole_beta_binomial_cdf(trials, *phi * special.expit([eta, -eta]))
        inside = np.searchsorted(truth, special.ndtr(np.linspace(-6, 6, 13)))
        y = np.unique(np.r_[inside, 0, 64, 65, trials // 2, trials - 1, trials].clip(0, trials))
        params = {"trials": np.array([float(trials)]), "phi": np.array([[phi]])}
        found = family_named("betabinomial").cdf(1.0 * y, np.full((1, len(y)), 1.0 * eta), params)
        np.testing.assert_allclose(found[0], truth[y], atol=1e-9 if trials < 1e4 else 2e-7, rtol=0)
        # The check for outliers reads the far tails, which need digits of their own.
        for ours, true in ((found[0], truth[y]), (1 - found[0], 1 - truth[y])):
            np.testing.assert_allclose(ours[true > 1e-7], true[true > 1e-7], rtol=0.01)


def test_each_row_and_draw_keeps_its_own_parameters():
    rng = np.random.default_rng(0)
    y = np.r_[-1.0, 0, 1, 7, 64, 65, 300, 3000]
    eta = np.log(y + 2) + rng.normal(0, 1, (1100, len(y)))
    eta[0], eta[1] = -800, 30
    phi, mean = np.exp(rng.normal(1, 3, (1100, 1))), np.exp(eta)
    found = family_named("poisson").cdf(y, eta, {})
    np.testing.assert_allclose(found, stats.poisson.cdf(y, mean), rtol=1e-11, atol=1e-200)
    found = family_named("negbin").cdf(y, eta, {"phi": phi})
    np.testing.assert_allclose(found, stats.nbinom.cdf(y, phi, phi / (phi + mean)), atol=1e-9)
    trials, eta = np.r_[5.0, 0, 1, 70, 64, 200, 301, 4000], rng.normal(size=(3, len(y)))
    found = family_named("betabinomial").cdf(y, eta, {"phi": phi[:3], "trials": trials})
    shapes = phi[:3] * special.expit(eta), phi[:3] * special.expit(-eta)
    np.testing.assert_allclose(found, stats.betabinom.cdf(y, trials, *shapes), atol=1e-9)


@pytest.mark.parametrize("mean", [9e5, 1.1e6, 1e9])
def test_the_far_tails_of_a_huge_poisson_count(mean):
    counts = np.arange(round(mean - 9 * mean**0.5), round(mean + 9 * mean**0.5), dtype=float)
    masses = special.softmax(np.cumsum(np.log(mean / counts)))
    places = np.searchsorted(counts, mean + np.array([-5, -1, 0, 2, 4.6, 5.5]) * mean**0.5)
    found = family_named("poisson").cdf(counts[places], np.full((1, 6), np.log(mean)), {})[0]
    truth = np.cumsum(masses)[places]
    np.testing.assert_allclose(found, truth, atol=1e-8, rtol=0)
    np.testing.assert_allclose(1 - found, 1 - truth, rtol=1e-4)
