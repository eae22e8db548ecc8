"""Sampling a program again when the first draws are in doubt, and what counts as doubt."""

import numpy as np
import pytest
from scipy import stats

import heldout as ho
from heldout.models.adapters.stan.running import sampling
from heldout.models.adapters.stan.running.divergences import may_bias
from heldout.models.adapters.stan.running.engine import Engine
from heldout.models.adapters.stan.running.nuts import Settings, run_nuts

pytest.importorskip("stanli")

SCHOOLS = {"y": [28, 8, -3, 7, -1, 1, 18, 12], "s": [15, 10, 16, 11, 9, 11, 10, 18]}


def engine(parameters, model):
    code = f"data {{ vector[8] y, s; }} parameters {{ {parameters} }} model {{ {model} }}"
    return Engine(code, SCHOOLS)


def two_modes(log_weight):
    far, near = f"{log_weight} + normal_lpdf(a | -1, 0.02)", "normal_lpdf(a | 1, 0.02)"
    return engine("real a;", f"target += log_sum_exp({far}, {near});")


def codes(result):
    return [finding.code for finding in result.findings if finding]


def test_sound_draws_are_sampled_once():
    draws = sampling.sample(engine("real a;", "a ~ normal(0, 1);"), seed=1)
    assert (draws.sampler, draws.tried, codes(draws)) == ("NUTS in stanli", "", [])


def test_a_chain_in_a_negligible_mode_is_restarted():
    assert (run_nuts(two_modes(-60), Settings(), 1, "").points < 0).any()
    draws = sampling.sample(two_modes(-60), seed=1)
    assert "restarted" in draws.sampler
    assert draws.points.mean() == pytest.approx(1, abs=0.005)


def test_a_mode_that_holds_mass_is_not_hidden():
    draws = sampling.sample(two_modes(-3), seed=1)
    assert (draws.points < 0).any()
    assert not draws.tried


def test_a_narrow_ridge_gets_a_dense_metric():
    ridge = engine("real a, b;", "a ~ normal(0, 1); b ~ normal(a, 1e-4);")
    draws = sampling.sample(ridge, seed=1)
    assert "dense metric" in draws.sampler
    assert draws.points[..., 0].std() == pytest.approx(1, abs=0.1)


def test_slow_chains_are_lengthened():
    hops = "target += log_sum_exp(normal_lpdf(a | -1, 0.28), normal_lpdf(a | 1, 0.28));"
    draws = sampling.sample(engine("real a;", hops), seed=1)
    assert "times as long" in draws.sampler
    assert (draws.points > 0).mean() == pytest.approx(0.5, abs=0.1)


def test_a_slow_parameter_that_the_score_does_not_feel_is_not_sampled_again():
    program = """data { vector[8] y, s; } parameters { real m, a; } model {
      target += log_sum_exp(normal_lpdf(a | -1, 0.28), normal_lpdf(a | 1, 0.28));
      y ~ normal(m, s);
    }"""
    model = ho.from_stan(program, SCHOOLS, seed=1)
    assert "times as long" not in model.description.sampler
    assert codes(model) == ["switched_labels"]


def test_the_budget_ends_the_runs_and_the_finding_says_so(monkeypatch):
    monkeypatch.setattr(sampling, "_BUDGET", 3)
    funnel = engine("real a; vector[9] u;", "a ~ normal(0, 3); u ~ normal(0, exp(a));")
    (finding,) = sampling.sample(funnel, seed=1).findings
    assert finding.casts_doubt
    assert "2 times, the last with adapt_delta 0.99, and another run would" in finding.message


def test_steps_past_an_undeclared_bound_cast_no_doubt():
    draws = sampling.sample(engine("real a;", "a ~ exponential(1);"), seed=1)
    assert codes(draws) == ["undeclared_bounds"]
    assert not draws.tried
    assert draws.points.mean() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("parameters", "model"),
    [
        ("real a; vector[8] t;", "a ~ uniform(0, 100); t ~ normal(4, a); y ~ normal(t, s);"),
        ("real a;", "a ~ normal(0, 1); 0 ~ normal(0 * sqrt(a), 1);"),
    ],
    ids=["a funnel at the bound", "a NaN"],
)
def test_other_divergences_at_a_bound_still_do(parameters, model, seed):
    program = engine(parameters, model)
    assert may_bias(run_nuts(program, Settings(), seed, ""), program)


MIXTURE = """data { int N; vector[N] y; }
parameters { vector[2] mu; }
model {
  mu ~ normal(0, 10);
  for (n in 1:N)
    target += log_mix(WEIGHT, normal_lpdf(y[n] | mu[1], 1), normal_lpdf(y[n] | mu[2], 1));
}"""


@pytest.mark.parametrize(("weight", "code"), [(0.5, "switched_labels"), (0.4, "not_converged")])
def test_chains_may_switch_labels_but_must_agree_on_the_likelihood(weight, code, rng):
    groups = rng.normal([[-8], [8]], 1, (2, 20))
    variance = 1 / (20 + 1 / 100)
    mu = rng.normal(groups.sum(axis=1) * variance, variance**0.5, (4, 500, 2))
    mu[2:] = mu[2:, :, ::-1]
    program = MIXTURE.replace("WEIGHT", str(weight))
    model = ho.from_stan(program, {"N": 40, "y": groups.ravel()}, {"mu": mu})
    assert codes(model) == [code]
    if code == "switched_labels":
        variance = 1 / (19 + 1 / 100)
        others = (groups.sum(axis=1, keepdims=True) - groups) * variance
        exact = stats.norm.logpdf(groups, others, np.sqrt(1 + variance)) + np.log(0.5)
        assert ho.loo(model, seed=1).elpd == pytest.approx(exact.sum(), abs=0.2)
