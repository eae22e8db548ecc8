import conjugate
import numpy as np
import pytest
from numpy.testing import assert_allclose

import heldout as ho

numpyro = pytest.importorskip("numpyro")
jax = pytest.importorskip("jax")
dist = numpyro.distributions


def run(model, *args, draws=1000, **kwargs):
    mcmc = numpyro.infer.MCMC(
        numpyro.infer.NUTS(model),
        num_warmup=draws // 2,
        num_samples=draws,
        num_chains=4,
        chain_method="vectorized",
        progress_bar=False,
    )
    mcmc.run(jax.random.key(1), *args, **kwargs)
    return mcmc


def regression(x, y=None):
    sigma = numpyro.sample("variance", dist.InverseGamma(conjugate.SHAPE, conjugate.RATE)) ** 0.5
    beta = numpyro.sample("beta", dist.Normal(0, conjugate.PRIOR_SD * sigma).expand([3]))
    numpyro.factor("constant", 1.0)
    numpyro.sample("y", dist.Normal(numpyro.deterministic("mean", x @ beta), sigma), obs=y)


@pytest.fixture(scope="module")
def outlier():
    data = conjugate.with_outlier(size=300)
    mcmc = run(regression, data.x, y=data.y)
    return data, mcmc, ho.from_numpyro(mcmc, data.x, y=data.y)


def test_the_density_has_its_jacobian_and_double_precision(outlier):
    data, _, model = outlier
    ours = np.column_stack([model.flat_points[:, 1:], model.flat_points[:, 0] / 2])
    assert np.ptp(model.log_density(model.flat_points) - data.log_density(ours)) < 1e-9
    assert_allclose(
        model.log_lik(model.flat_points, [5, 2]), data.log_lik(ours, [5, 2]), rtol=1e-12
    )
    assert (data.x @ jax.numpy.ones(3)).dtype == np.float32


def test_a_gross_outlier_is_refitted_by_nuts(outlier):
    data, _, model = outlier
    score = ho.loo(model, seed=1)
    assert score.pointwise.method[5] == "bridge"
    assert score.elpd == pytest.approx(data.exact_loo().sum(), abs=4 * score.mcse)


def test_the_data_must_be_passed_again(outlier):
    data, mcmc, _ = outlier
    with pytest.raises(ho.InputError, match="no observed variable"):
        ho.from_numpyro(mcmc, data.x)
    with pytest.raises(ho.InputError, match="raised TypeError"):
        ho.from_numpyro(mcmc)
    with pytest.raises(ho.InputError, match="not the one that the sampler recorded"):
        ho.from_numpyro(mcmc, data.x, y=data.y + 1)


def test_roaches(roaches):
    def poisson(x, offset, y):
        beta = numpyro.sample("beta", dist.Normal(0, 5).expand([4]))
        numpyro.sample("y", dist.Poisson(jax.numpy.exp(x @ beta + offset)), obs=y)

    x = np.column_stack([np.ones(len(roaches)), roaches[["root", "treatment", "senior"]]])
    data = x, np.log(roaches.exposure2.to_numpy()), roaches.y.to_numpy()
    score = ho.loo(ho.from_numpyro(run(poisson, *data), *data), seed=1)
    print(f"NumPyro: {score.elpd:.2f}")
    assert score.elpd == pytest.approx(-5478.98, abs=1.5)
    assert score.reliable
