"""A refit may diverge where the whole fit did not, and that must not pass unseen."""

import conjugate
import numpy as np
import pytest
from models.adapters.runs import as_mcmc, as_run
from synthetic import codes

import heldout as ho
from heldout.models.diverged import Diverged
from heldout.repair.methods import estimate_log_ratio
from heldout.repair.omission import Omission, particles_of

DATA = conjugate.plain()
# The data hold v near 0. Without them, it runs into a cliff in its prior at 1.
Y, DRAWS = np.array([-0.01, 0.01]), {"v": np.random.default_rng(0).normal(0, 0.07, (1, 400))}


def from_pymc():
    pm = pytest.importorskip("pymc")
    with pm.Model() as model:
        v = pm.Normal("v")
        pm.Potential("cliff", -1e4 * (v > 1))
        pm.Normal("y", v, 0.1, observed=Y)
    return ho.from_pymc(model, as_run(DRAWS))


def from_numpyro():
    numpyro = pytest.importorskip("numpyro")
    normal = numpyro.distributions.Normal

    def model(y):
        v = numpyro.sample("v", normal())
        numpyro.factor("cliff", -1e4 * (v > 1))
        numpyro.sample("y", normal(v, 0.1), obs=y)

    return ho.from_numpyro(as_mcmc(model, DRAWS), Y)


def from_stan():
    pytest.importorskip("stanli")
    program = """
    data { vector[2] y; }
    parameters { real v; }
    model { v ~ std_normal(); target += v > 1 ? -1e4 : 0; y ~ normal(v, 0.1); }
    """
    return ho.from_stan(program, {"y": Y}, seed=1)


@pytest.mark.parametrize("make", [from_pymc, from_numpyro, from_stan])
def test_an_adapter_marks_only_the_refit_that_diverges(make):
    model = make()
    assert not isinstance(model.refit(np.arange(1), 1), Diverged)
    assert isinstance(model.refit(np.arange(0), 1), Diverged)


def diverging(kept, seed):
    return DATA.sample(kept, seed).view(Diverged)


@pytest.mark.parametrize(
    "score", [lambda model: ho.kfold(model, k=2), lambda model: ho.lfo(model, start=38)]
)
def test_a_score_from_such_a_refit_is_unreliable(score):
    assert score(DATA.model(sampler=True)).reliable
    with pytest.warns(ho.HeldoutWarning, match="diverged"):
        assert "divergences" in codes(score(DATA.model(refit=diverging)))


@pytest.mark.parametrize("kind", [np.ndarray, Diverged])
def test_a_bridge_ends_on_a_refit_only_if_that_did_not_diverge(kind):
    draws = DATA.sample(np.arange(1, 40), 0)
    model = DATA.model(refit=lambda kept, seed: draws.view(kind))
    pair, rng = Omission(model, np.arange(1)).posteriors(), np.random.default_rng(0)
    attempt = estimate_log_ratio(
        pair, particles_of(pair, model.points), rng, match=False, sample=True
    )
    assert np.isin(draws[0, 0, 0], attempt.estimate.points) == (kind is np.ndarray)
    assert -attempt.estimate.log_ratio == pytest.approx(DATA.exact_loo()[0], abs=0.05)
