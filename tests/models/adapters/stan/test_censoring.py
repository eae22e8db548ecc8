"""Every censored observation is counted, and a probability is never compared with a density."""

import numpy as np
import pytest
from scipy import stats
from synthetic import codes

import heldout as ho

pytest.importorskip("stanli")

LIMIT = 2.0
lives = np.sort(np.random.default_rng(1).exponential(2.5, 40))
died, times = lives < LIMIT, np.minimum(lives, LIMIT)
N, M = died.sum(), (~died).sum()
DATA = {"N": N, "M": M, "U": LIMIT, "y": times[died], "late": times[~died], "m": [M - 5, 5]}


def program(censored, parameters=""):
    return f"""data {{ int N, M; real U; vector[N] y; vector[M] late; array[2] int m; }}
        parameters {{ real<lower=0> rate; {parameters} }}
        model {{ rate ~ gamma(1, 1); y ~ exponential(rate); {censored} }}"""


def exact(kept=None):
    """Each observation given the kept ones, by default all the others. The rate is conjugate."""
    shape = 1 + (died.sum() - died if kept is None else died[kept].sum())
    rate = 1 + (times.sum() - times if kept is None else times[kept].sum())
    return shape * np.log(rate / (rate + times)) + died * np.log(shape / (rate + times))


LATENT = "vector<lower=U>[M] z;"
SPELLINGS = [
    ("for (i in 1:M) target += exponential_lccdf(U | rate);", ""),
    ("target += exponential_lccdf(U | rep_vector(rate, M));", ""),
    ("target += M * exponential_lccdf(U | rate);", ""),
    ("for (j in 1:2) target += log1m(exponential_cdf(2 | rate)) * m[j];", ""),
    ("target += exponential_lccdf(late | rate);", ""),
    ("z ~ exponential(rate);", LATENT),
    ("for (i in 1:M) target += exponential_lpdf(z[i] | rate);", "array[M] real<lower=U> z;"),
    ("z ~ exponential(rate);", "vector<lower=late>[M] z;"),
    ("z ~ exponential(rate);", "vector<lower=U, upper=500>[M] z;"),
]


@pytest.mark.parametrize(("censored", "parameters"), SPELLINGS)
def test_every_censored_observation_is_scored(censored, parameters):
    model = ho.from_stan(program(censored, parameters), DATA, seed=1)
    score = ho.loo(model, seed=1)
    assert not score.findings
    np.testing.assert_allclose(score.pointwise.elpd, exact(), atol=0.02)
    np.testing.assert_array_equal(score.point_masses, ~died)


@pytest.mark.parametrize(("censored", "parameters"), [SPELLINGS[2], SPELLINGS[5]])
def test_a_refit_leaves_censored_observations_out(censored, parameters):
    kept = np.arange(N + 3)
    rates = np.exp(ho.from_stan(program(censored, parameters), DATA, seed=1).refit(kept, 1)[..., 0])
    assert rates.mean() == pytest.approx((1 + N) / (1 + times[kept].sum()), rel=0.03)


@pytest.mark.parametrize("var", ["y", ["y", "U"]])
def test_naming_the_outcome_keeps_its_censored_observations(var):
    assert ho.from_stan(program(SPELLINGS[0][0]), DATA, var=var, seed=1).n_obs == 40


def test_a_log_lik_of_the_events_alone_does_not_drop_the_rest():
    saved = "generated quantities { vector[N] log_lik = log(rate) - rate * y; }"
    assert ho.from_stan(program(SPELLINGS[4][0]) + saved, DATA, seed=1).n_obs == 40


def test_missing_values_are_not_censored_ones():
    model = ho.from_stan(program("z ~ exponential(rate);", "vector<lower=0>[M] z;"), DATA, seed=1)
    assert model.n_obs == N
    assert not model.findings


def test_a_censored_value_that_cannot_be_scored_is_named():
    text = program("U + z ~ exponential(rate);", "vector<lower=0>[M] z;")
    assert codes(ho.from_stan(text, DATA, var="y", seed=1)) == {"unscored_term"}


@pytest.mark.filterwarnings("ignore:.*rows are tied")
def test_it_pairs_with_a_built_in_fit_of_the_same_censoring():
    stan = ho.from_stan(program(SPELLINGS[2][0]), DATA, seed=1)
    fit = ho.fit("Surv(t, e) ~ 1", {"t": times, "e": died}, family="weibull", seed=1)
    assert "mixed_measures" not in codes(ho.compare({"stan": stan, "fit": fit}, seed=1))
    with pytest.warns(ho.HeldoutWarning, match=f"At {M} observations, a density"):
        ho.compare({"stan": stan, "fit": ho.fit("t ~ 1", {"t": times}, family="weibull", seed=1)})


HEAD = "data { vector[60] y; } parameters { real m; real<lower=0> s; real<lower=0, upper=1> p; }"
HURDLE = """functions { real hurdle_lpdf(real y, real m, real s, real p) {
    if (y == 0) return log(p); return log1m(p) + lognormal_lpdf(y | m, s); } }"""


@pytest.mark.parametrize("unit", [1, 1000])
@pytest.mark.parametrize("by", [None, np.arange(60) // 2])
def test_a_hurdle_is_not_ranked_against_a_density(unit, by, tmp_path):
    rng = np.random.default_rng(1)
    data = {"y": stats.lognorm(0.4, scale=20).rvs(60, rng) * (rng.random(60) < 0.75) / unit}
    texts = {
        "hurdle": HURDLE + HEAD + "model { for (n in 1:60) y[n] ~ hurdle(m, s, p); }",
        "normal": HEAD + "model { y ~ normal(m, s); }",
    }
    for name, text in texts.items():
        ho.loo(ho.from_stan(text, data, seed=1), by=by).to_json(tmp_path / name)
    scores = {name: ho.load(tmp_path / name) for name in texts}
    with pytest.warns(ho.HeldoutWarning, match=r"mixed_measures.*a density \('normal'\)"):
        comparison = ho.compare(scores)
    assert [row.verdict for row in comparison.models] == ["best", "unreliable"]
    assert ho.compare({"a": scores["hurdle"], "b": scores["hurdle"]}).reliable
