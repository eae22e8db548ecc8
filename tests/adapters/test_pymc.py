import conjugate
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import heldout as ho

pm = pytest.importorskip("pymc")


def sample(model, draws=1000, chains=4):
    return pm.sample(draws, chains=chains, cores=1, model=model, random_seed=1, progressbar=False)


@pytest.fixture(scope="module")
def outlier():
    data = conjugate.with_outlier(size=300)
    with pm.Model(coords={"plot": [f"p{i}" for i in range(data.n)]}) as model:
        sigma = pm.math.sqrt(pm.InverseGamma("variance", conjugate.SHAPE, conjugate.RATE))
        beta = pm.Normal("beta", 0, conjugate.PRIOR_SD * sigma, shape=3)
        pm.Normal("y", data.x @ beta, sigma, observed=data.y, dims="plot")
    return data, ho.from_pymc(model, sample(model, chains=2))


def test_a_gross_outlier_is_refitted_by_nuts(outlier):
    data, model = outlier
    score = ho.loo(model, seed=1)
    assert score.pointwise.method[5] == "bridge"
    assert score.elpd == pytest.approx(data.exact_loo().sum(), abs=4 * score.mcse)
    assert (score.reliable, score.measure, score.pointwise.labels[5]) == (True, "density", "p5")
    assert_allclose(score.y, data.y)


def test_refits_leave_out_what_they_are_told_to(outlier):
    data, model = outlier
    for kept in (np.arange(10, 40), np.arange(30)):
        draws = model.refit(kept, 1).reshape(-1, 4)
        exact = data.sample(kept, 1).reshape(-1, 4)
        assert draws[:, 0].mean() / 2 == pytest.approx(exact[:, -1].mean(), abs=0.03)


def test_constrained_parameters_and_several_variables():
    counts, sizes = np.array([[3, 1, 6], [2, 2, 6], [5, 0, 5]]), np.array([0.5, 1.2, 0.1, 2.0])
    with pm.Model() as model:
        pm.Multinomial("counts", 10, pm.Dirichlet("shares", np.ones(3)), observed=counts)
        upper = pm.Gamma("upper", 20, 4)
        pm.Exponential("sizes", pm.Uniform("rate", 0, upper), observed=sizes)
    idata = sample(model, chains=2)
    with pytest.raises(ho.InputError, match="'counts' and 'sizes'"):
        ho.from_pymc(model, idata)
    both = ho.from_pymc(model, idata, var=["counts", "sizes"])
    assert_allclose(both.log_density(both.flat_points), idata["sample_stats"]["lp"].values.ravel())
    rate = idata["posterior"]["rate"].values[..., None]
    assert_allclose(ho.read(both).to_numpy()[..., 3:], stats.expon.logpdf(sizes, scale=1 / rate))

    score = ho.loo(ho.from_pymc(model, idata, var="counts"), seed=1)
    exact = [stats.dirichlet_multinomial.logpmf(row, 1 + counts.sum(0) - row, 10) for row in counts]
    assert_allclose(score.pointwise.elpd, exact, atol=0.15)


def test_refusals():
    with pm.Model() as model:
        pm.Normal("y", pm.Bernoulli("switch", 0.5), observed=[0.2, 0.4])
    with pytest.raises(ho.InputError, match="no posterior group"):
        ho.from_pymc(model, {})
    with pytest.raises(ho.InputError, match="'switch' is discrete"):
        ho.from_pymc(model, sample(model, 20, 1))


def test_roaches(roaches):
    x = np.column_stack([np.ones(len(roaches)), roaches[["root", "treatment", "senior"]]])
    with pm.Model() as model:
        eta = x @ pm.Normal("beta", 0, 5, shape=4) + np.log(roaches.exposure2.to_numpy())
        pm.Poisson("y", pm.math.exp(eta), observed=roaches.y)
    score = ho.loo(ho.from_pymc(model, sample(model)), seed=1)
    print(f"PyMC {pm.__version__}: {score.elpd:.2f}")
    assert score.elpd == pytest.approx(-5478.98, abs=1.5)
    assert score.reliable
