"""An adapter declares which observations are censored, and predictions allow for them.

The outcome is normal(mean, 1), and the draws of the mean are so close to 0 that each observation's
predictive distribution is the standard normal.
"""

import numpy as np
import pytest
from models.adapters.runs import as_mcmc, as_run
from numpy.testing import assert_array_equal
from scipy import stats

import heldout as ho

_rng = np.random.default_rng(0)
LATENT, LIMITS = _rng.normal(size=(2, 60))
DRAWS = {"mean": _rng.normal(0, 0.01, (2, 500))}


def check(model, y, *, left=False, right=False):
    result, censored = ho.predictions(model, seed=0), left | right
    assert_array_equal(result.censored, censored)
    assert (result.pit > np.where(left, 0, stats.norm.cdf(y)) - 0.06).all()
    assert (result.pit < np.where(right, 1, stats.norm.cdf(y)) + 0.06).all()
    assert np.abs(result.pit - stats.norm.cdf(y))[censored].mean() > 0.1
    assert result.calibrated
    return result


def in_pymc(y, lower, upper):
    pm = pytest.importorskip("pymc")
    with pm.Model() as model:
        law = pm.Normal.dist(pm.Normal("mean", 0, 0.01), 1)
        pm.Censored("y", law, lower=lower, upper=upper, observed=y)
    return ho.from_pymc(model, as_run(DRAWS))


@pytest.mark.usefixtures("interpreted")
def test_pymc_predicts_past_the_limit_of_each_row():
    y, right = np.minimum(LATENT, LIMITS), LATENT > LIMITS
    result = check(in_pymc(y, None, np.where(right, y, np.inf)), y, right=right)
    assert np.abs(result.quantile(0.95) - 1.645).max() < 0.3
    assert np.isnan(result.metrics["rmse"].value)


@pytest.mark.usefixtures("interpreted")
def test_pymc_predicts_the_recorded_value_under_one_limit():
    y = np.maximum(LATENT, 0)
    result = check(in_pymc(y, 0, None), y, left=y == 0)
    assert result.mean.mean() == pytest.approx(stats.norm.pdf(0), abs=0.02)


@pytest.mark.parametrize("side", ["left", "right"])
def test_numpyro(side):
    numpyro = pytest.importorskip("numpyro")
    dist = numpyro.distributions
    y = np.maximum(LATENT, LIMITS) if side == "left" else np.minimum(LATENT, LIMITS)
    kind = dist.LeftCensoredDistribution if side == "left" else dist.RightCensoredDistribution

    def model():
        mean = numpyro.sample("mean", dist.Normal(0, 0.01))
        with numpyro.plate("row", len(y)):
            numpyro.sample("y", kind(dist.Normal(mean, 1), y != LATENT), obs=y)

    check(ho.from_numpyro(as_mcmc(model, DRAWS)), y, **{side: y != LATENT})


def test_a_right_censored_count_of_numpyro_is_refused():
    numpyro = pytest.importorskip("numpyro")
    dist, y = numpyro.distributions, np.arange(6)

    def model():
        law = dist.Poisson(2 + numpyro.sample("mean", dist.Uniform(-1, 1)))
        numpyro.sample("y", dist.RightCensoredDistribution(law, y > 3), obs=y)

    with pytest.raises(ho.InputError, match="y_rep="):
        ho.predictions(ho.from_numpyro(as_mcmc(model, DRAWS)))
