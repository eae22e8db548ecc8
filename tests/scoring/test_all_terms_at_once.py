"""A model that computes all its terms at once, as a Stan program does, is not run for each unit."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import heldout as ho
from heldout.models.capabilities import Evaluation
from heldout.scoring.integration.plan import plan_integration
from heldout.scoring.options import Options
from heldout.scoring.prepare import prepare

Y = np.random.default_rng(0).normal(size=120)


def counting_model(*, all_terms_at_once):
    """Return the model of a normal mean, and a list of the number of points in each call."""
    calls = []

    def log_lik(points, indices):
        calls.append(len(points))
        return stats.norm.logpdf(Y[indices], points)

    def refit(rows, seed):
        return np.random.default_rng(seed).normal(Y[rows].mean(), len(rows) ** -0.5, (4, 500, 1))

    model = ho.Model(
        draws=refit(np.arange(len(Y)), 0),
        n_obs=len(Y),
        log_density=lambda points: -len(Y) * (points[:, 0] - Y.mean()) ** 2 / 2,
        log_lik=log_lik,
        refit=refit,
        evaluation=Evaluation(all_terms_at_once=all_terms_at_once),
    )
    calls.clear()
    return model, calls


@pytest.mark.parametrize(
    "score",
    [
        lambda model: ho.kfold(model, k=2, by=np.arange(len(Y)) % 40),
        lambda model: ho.lfo(model, start=60, horizon=3, seed=1),
    ],
    ids=["kfold by groups", "lfo"],
)
def test_refits_take_a_few_passes_and_give_the_same_score(score):
    (plain, _), (compiled, calls) = (counting_model(all_terms_at_once=one) for one in (False, True))
    assert score(compiled).pointwise.elpd == pytest.approx(score(plain).pointwise.elpd, abs=1e-10)
    assert sum(calls) < 10 * 2000


def test_the_marginal_terms_of_all_groups_come_from_one_pass():
    rng = np.random.default_rng(0)
    groups = np.arange(60) // 3
    table = {"g": groups, "y": rng.normal(size=20)[groups] + rng.normal(size=60)}
    fit = ho.fit("y ~ (1|g)", table, draws=100, seed=1)
    integration, _ = plan_integration(prepare(fit, Options(by="g")), [])
    marginal, calls = integration.marginal(1), []
    each = marginal.effects.each
    marginal.effects = replace(marginal.effects, each=lambda *some: calls.append(1) or each(*some))
    terms = prepare(marginal, Options(by=groups)).loglik.to_numpy()[0, 0]
    assert len(calls) == 1
    mean, sd, sigma = (fit.draws[name][0, 0] for name in ("Intercept", "sd(g)", "sigma"))
    of_a_group = stats.multivariate_normal(np.full(3, mean), sd**2 + sigma**2 * np.eye(3))
    assert terms == pytest.approx(of_a_group.logpdf(table["y"].reshape(20, 3)))
