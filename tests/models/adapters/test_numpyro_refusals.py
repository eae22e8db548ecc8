"""Runs of NumPyro that cannot be made into a Model."""

import numpy as np
import pytest

import heldout as ho

numpyro = pytest.importorskip("numpyro")
jax = pytest.importorskip("jax")
dist, infer = numpyro.distributions, numpyro.infer

Y = np.array([0.3, -0.8, 1.1, 0.4])


def mean(y, extra=lambda: 0):
    numpyro.sample("y", dist.Normal(numpyro.sample("m", dist.Normal()) + extra()), obs=y)


def run(kernel, *args, **options):
    mcmc = infer.MCMC(kernel, num_warmup=5, num_samples=20, progress_bar=False)
    mcmc.run(jax.random.key(0), *args, **options)
    return mcmc


def test_a_run_that_has_not_happened():
    with pytest.raises(ho.InputError, match="that has been run"):
        ho.from_numpyro(infer.MCMC(infer.NUTS(mean), num_warmup=5, num_samples=5), Y)


def test_a_potential_in_place_of_a_model():
    mcmc = run(infer.SA(potential_fn=lambda x: x**2), init_params=jax.numpy.zeros(()))
    with pytest.raises(ho.InputError, match="a potential, not a model"):
        ho.from_numpyro(mcmc)


@pytest.mark.parametrize("kernel", ["SA", "BarkerMH"])
def test_other_data_are_noticed_under_other_samplers(kernel):
    mcmc = run(getattr(infer, kernel)(mean), Y)
    with pytest.raises(ho.InputError, match="not the one that the sampler recorded"):
        ho.from_numpyro(mcmc, Y + 1)
    with pytest.raises(ho.InputError, match="no draws of 'shift'"):
        ho.from_numpyro(mcmc, Y, lambda: numpyro.sample("shift", dist.Normal()))


def test_a_discrete_parameter():
    def model(y):
        mean(y, lambda: numpyro.sample("z", dist.Bernoulli(0.5)))

    with pytest.raises(ho.InputError, match="'z' is discrete"):
        ho.from_numpyro(run(infer.DiscreteHMCGibbs(infer.NUTS(model)), Y), Y)


def test_a_parameter_without_a_prior():
    def model(y):
        mean(y, lambda: numpyro.param("shift", 0.0))

    guide = infer.autoguide.AutoNormal(model)
    svi = infer.SVI(model, guide, numpyro.optim.Adam(0.1), infer.Trace_ELBO())
    with pytest.raises(ho.InputError, match=r"'shift' is a numpyro\.param"):
        ho.from_numpyro(svi, Y)
    with pytest.raises(ho.InputError, match="raised TypeError"):
        ho.from_numpyro(svi)
