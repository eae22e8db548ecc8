"""The top level of the prior, and new outcomes, for the same small hierarchy in each library.

It is y ~ normal(mean + u[group], 1), with u ~ normal(0, tau), mean ~ normal(0, 2) and tau ~
lognormal(0.5, 0.3). Two slopes have the prior of a non-centred effect, but no scale.
"""

import numpy as np
import pytest
from models.adapters.runs import as_mcmc, as_run
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import softmax

import heldout as ho
from heldout.report.methods import methods

N_GROUPS = 12
GROUP = np.arange(2 * N_GROUPS) // 2
_rng = np.random.default_rng(0)
X = _rng.normal(0, 0.3, (len(GROUP), 2))
Y = 1 + _rng.normal(0, 2, N_GROUPS)[GROUP] + _rng.normal(size=len(GROUP))
DESIGN = np.hstack([np.ones((len(Y), 1)), X, np.eye(N_GROUPS)[GROUP]])
TAU_PRIOR = stats.lognorm(0.3, scale=np.exp(0.5))
TAUS = TAU_PRIOR.ppf((np.arange(200) + 0.5) / 200)


def given(rows):
    """Each tau's posterior probability, with the other parameters' means and covariances."""
    variances = np.column_stack([np.tile([4, 1, 1], (200, 1)), np.outer(TAUS**2, [1] * N_GROUPS)])
    x, y = DESIGN[rows], Y[rows]
    covariances = np.linalg.inv(x.T @ x + np.eye(x.shape[1]) / variances[:, None])
    means = covariances @ (x.T @ y)
    evidence = np.linalg.slogdet(covariances)[1] - np.log(variances).sum(axis=1) + means @ x.T @ y
    return softmax(evidence / 2), means, covariances


def exact_draws(centred):
    rng, (chances, means, covariances) = np.random.default_rng(1), given(slice(None))
    at = rng.choice(200, (2, 600), p=chances)
    noise = np.linalg.cholesky(covariances)[at] @ rng.normal(size=(2, 600, DESIGN.shape[1], 1))
    draws, tau = means[at] + noise[..., 0], TAUS[at]
    u = draws[..., 3:] if centred else draws[..., 3:] / tau[..., None]
    return {"mean": draws[..., 0], "b": draws[..., 1:3], "tau": tau, "u": u}


def check_prior(model):
    values = dict(zip(model.names, model.constrain(model.flat_points).T, strict=True))
    slopes = [value for name, value in values.items() if name.startswith("b[")]
    exact = stats.norm.logpdf(values["mean"], 0, 2) + TAU_PRIOR.logpdf(values["tau"])
    exact += stats.norm.logpdf(slopes).sum(axis=0)
    assert np.ptp(model.log_prior(model.flat_points) - exact) < 1e-4


def check_predictions(model, by=None):
    result, units = ho.predictions(model, by=by, seed=0), np.arange(len(Y)) if by is None else by
    pit = []
    for x, y, unit in zip(DESIGN, Y, units, strict=True):
        chances, means, covariances = given(units != unit)
        pit.append(chances @ stats.norm.cdf(y, means @ x, np.sqrt(1 + covariances @ x @ x)))
    assert "integrated" in result.method
    assert_allclose(result.pit, pit, atol=0.06)


def in_pymc(centred):
    pm = pytest.importorskip("pymc")
    with pm.Model() as model:
        mean, b = pm.Normal("mean", 0, 2), pm.Normal("b", shape=2)
        tau = pm.LogNormal("tau", 0.5, 0.3)
        u = pm.Normal("u", 0, tau if centred else 1, shape=N_GROUPS) * (1 if centred else tau)
        pm.Normal("y", mean + X @ b + u[GROUP], 1, observed=Y)
    return ho.from_pymc(model, as_run(exact_draws(centred)))


def in_numpyro():
    """Half of each effect is centred and half is not, so that one run tests both."""
    numpyro = pytest.importorskip("numpyro")
    sample, dist = numpyro.sample, numpyro.distributions

    def model():
        mean, b = sample("mean", dist.Normal(0, 2)), sample("b", dist.Normal().expand([2]))
        tau = sample("tau", dist.LogNormal(0.5, 0.3))
        with numpyro.plate("group", N_GROUPS):
            half = tau / np.sqrt(2)
            u = sample("u", dist.Normal(0, half)) + half * sample("z", dist.Normal())
        sample("y", dist.Normal(mean + X @ b + u[GROUP], 1), obs=Y)

    draws = exact_draws(centred=True)
    whole, tau = draws["u"], draws["tau"][..., None]
    u = np.random.default_rng(2).normal(whole / 2, tau / 2)
    return ho.from_numpyro(as_mcmc(model, draws | {"u": u, "z": (whole - u) * np.sqrt(2) / tau}))


@pytest.mark.usefixtures("interpreted")
def test_pymc():
    check_prior(in_pymc(centred=False))
    check_prior(model := in_pymc(centred=True))
    check_predictions(model, by=GROUP)
    assert "tau ~ LogNormal(0.5, 0.3)" in methods(ho.lppd(model)).paragraph


def test_numpyro():
    with pytest.importorskip("jax").enable_x64(True):
        check_prior(model := in_numpyro())
        check_predictions(model)
    assert "tau ~ LogNormal(loc=0.5, scale=0.3)" in methods(ho.lppd(model)).paragraph


STAN = """data { int N, J; vector[N] y; matrix[N, 2] X; array[N] int g; }
parameters { real mean; vector[2] b; real<lower=0> tau; vector[J] u; }
transformed parameters { real lprior = normal_lpdf(mean | 0, 2) + lognormal_lpdf(tau | 0.5, 0.3); }
model { target += lprior; b ~ std_normal(); %s }"""


def in_stan(centred):
    pytest.importorskip("stanli")
    lines = (
        "u ~ normal(0, tau); y ~ normal_id_glm(X, mean + u[g], b, 1);"
        if centred
        else "u ~ std_normal(); for (n in 1:N) y[n] ~ normal(mean + X[n] * b + tau * u[g[n]], 1);"
    )
    data = {"N": len(Y), "J": N_GROUPS, "y": Y, "X": X, "g": GROUP + 1}
    return ho.from_stan(STAN % lines, data, exact_draws(centred))


@pytest.mark.parametrize(("centred", "by"), [(True, None), (False, GROUP)])
def test_stan(centred, by):
    check_prior(model := in_stan(centred))
    check_predictions(model, by)
    assert "tau ~ lognormal(0.5, 0.3)" in methods(ho.lppd(model)).paragraph


@pytest.mark.parametrize(
    ("likelihood", "mean"),
    [
        ("y ~ poisson_log(m);", np.exp(0.5)),
        ("target += binomial_logit_lpmf(y | 9, m);", 9 / (1 + np.exp(-0.5))),
        ("y ~ neg_binomial_2_log(m, 3);", np.exp(0.5)),
        ("for (n in 1:4) y[n] ~ poisson(exp(m)) T[0, 8];", None),
        ("for (n in 1:4) { if (y[n] == 0) y[n] ~ poisson(1); else y[n] ~ poisson_log(m); }", None),
    ],
)
def test_a_stan_outcome_is_drawn_only_from_its_whole_distribution(likelihood, mean):
    pytest.importorskip("stanli")
    program = "data { array[4] int y; } parameters { real m; } model { m ~ std_normal(); %s }"
    draws = {"m": np.random.default_rng(0).normal(size=(2, 50))}
    model = ho.from_stan(program % likelihood, {"y": [0, 3, 1, 2]}, draws)
    if mean is None:
        with pytest.raises(ho.InputError, match="y_rep="):
            ho.predictions(model)
    else:
        drawn = model.predictive.simulate(np.full((2000, 1), 0.5), np.arange(4), _rng)
        assert drawn.mean() == pytest.approx(mean, rel=0.04)
