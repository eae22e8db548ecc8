"""Which priors of an adapted model are scaled, and that those left out are named."""

import numpy as np
import pytest
from models.adapters.runs import as_mcmc, as_run
from scipy import stats

import heldout as ho

_rng = np.random.default_rng(0)
X, GROUP = _rng.normal(size=(12, 2)), np.arange(12) % 3
Y = _rng.normal(size=12)
DRAWS = {
    "alpha": _rng.normal(size=(2, 60)),
    "beta": _rng.normal(size=(2, 60, 2)),
    "sigma": _rng.uniform(1, 2, size=(2, 60)),
    "tau": _rng.uniform(1, 2, size=(2, 60)),
    "u": _rng.normal(size=(2, 60, 3)),
}


def in_stan():
    pytest.importorskip("stanli")
    program = """data { vector[12] y; matrix[12, 2] X; array[12] int g; }
    parameters { real alpha; vector[2] beta; real<lower=0> sigma; real<lower=0, upper=5> tau;
      vector<lower=-9>[3] u; }
    model { alpha ~ normal(225 * beta[1], 10); beta ~ normal(0, 2 * sigma); sigma ~ exponential(1);
      for (j in 1:3) u[j] ~ student_t(1, 0, tau) T[-9, ];
      y ~ normal(alpha + X * beta + u[g], sigma); }"""
    return ho.from_stan(program, {"y": Y, "X": X, "g": GROUP + 1}, DRAWS)


def in_pymc():
    pm = pytest.importorskip("pymc")
    with pm.Model() as model:
        sigma, tau = pm.Exponential("sigma", 1), pm.Uniform("tau", 0, 5)
        beta, u = pm.Normal("beta", 0, 2 * sigma, shape=2), pm.Normal("u", 0, tau, shape=3)
        alpha = pm.Normal("alpha", 225 * beta[0], 10)
        pm.Normal("y", alpha + X @ beta + u[GROUP], sigma, observed=Y)
    return ho.from_pymc(model, as_run(DRAWS))


def in_numpyro():
    numpyro = pytest.importorskip("numpyro")
    sample, dist = numpyro.sample, numpyro.distributions

    def model():
        sigma, tau = sample("sigma", dist.Exponential(1)), sample("tau", dist.Uniform(0, 5))
        beta = sample("beta", dist.Normal(0, 2 * sigma).expand([2]))
        u = sample("u", dist.Normal(0, tau).expand([3]))
        alpha = sample("alpha", dist.Normal(225 * beta[0], 10))
        sample("y", dist.Normal(alpha + X @ beta + u[GROUP], sigma), obs=Y)

    return ho.from_numpyro(as_mcmc(model, DRAWS))


@pytest.mark.parametrize("make", [in_stan, in_pymc, in_numpyro])
def test_a_prior_that_reads_other_parameters_is_scaled_unless_it_is_of_effects(make, request):
    if make is in_pymc:
        request.getfixturevalue("interpreted")
    model, beta, sigma = make(), DRAWS["beta"], DRAWS["sigma"]
    exact = stats.norm.logpdf(DRAWS["alpha"], 225 * beta[..., 0], 10) - sigma
    exact += stats.norm.logpdf(beta, 0, 2 * sigma[..., None]).sum(axis=-1)
    assert np.ptp(model.log_prior(model.flat_points) - exact.ravel()) < 1e-3
    assert model.unscaled_priors() == (("u",), ("tau",))


@pytest.mark.filterwarnings("ignore::heldout.HeldoutWarning")
def test_the_result_names_what_was_not_scaled():
    printed = " ".join(str(ho.sensitivity(in_stan())).split())
    assert "The distribution of u was taken to be part of the model" in printed
    assert "flat in tau," in printed
