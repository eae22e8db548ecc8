"""Effects that are drawn without a row, against the same posterior on a fine grid."""

from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np
import pytest
from scipy.special import softmax

import heldout as ho
from heldout.effects.blockwise import integrator as blockwise
from heldout.effects.blockwise.conditional import OfModel
from heldout.effects.blockwise.rules import ADAPTIVE, hermite
from heldout.effects.sets import Sets
from heldout.scoring.integration.plan import plan_integration
from heldout.scoring.options import Options
from heldout.scoring.prepare import prepare

GROUPS = np.arange(48) // 8


@cache
def counts(formula, family, level=1.0):
    rng = np.random.default_rng(0)
    x = rng.normal(size=48)
    y = rng.poisson(np.exp(level + rng.normal(0, 1, 6)[GROUPS] + 0.3 * x))
    y[[1, 9, 10]], y[0] = 0, 3 * y[0] + 5
    table = {"y": y, "x": x, "g": GROUPS}
    fit = ho.fit(formula, table, family=family, seed=1, draws=250)
    return fit, plan_integration(prepare(fit, Options()), [])[0].integrator


def worst_gap(fit, integrator, monkeypatch):
    """Return the largest gap between a row's drawn and true CDFs, and the rounds that were used."""
    point, rounds = integrator.probes[3:4], []
    integrals = blockwise.BlockIntegrator._integrals
    monkeypatch.setattr(
        blockwise.BlockIntegrator, "_integrals", lambda *a: rounds.append(1) or integrals(*a)
    )
    points, rows = point.repeat(100, axis=0), np.arange(4)
    drawn = integrator.drawn_without(points, Sets.singly(rows), np.random.default_rng(1), 40)
    drawn = {int(row): whole for which, whole in drawn for row in which}
    assert sorted(drawn) == list(rows)

    at = integrator.conditional(point)
    coordinates = at.coordinates[integrator.blocks.of_row[2]]
    gaps = []
    for row in rows[:3]:
        own = drawn[row][:, coordinates]
        axes = own.mean(axis=0) + own.std(axis=0) * np.linspace(-8, 8, 161)[:, None]
        grid = np.tile(at.points, (161 ** len(coordinates), 1))
        grid[:, coordinates] = list(product(*axes.T))
        shares = softmax(fit.log_density(grid) - fit.log_lik(grid, rows[[row]])[:, 0])
        for slot, axis in enumerate(axes.T):
            marginal = np.moveaxis(shares.reshape((161,) * len(coordinates)), slot, 0)
            marginal = marginal.reshape(161, -1).sum(axis=1)
            seen = (own[:, slot, None] <= axis).mean(axis=0)
            gaps.append(np.abs(seen - (np.cumsum(marginal) - marginal / 2)).max())
    return max(gaps), len(rounds)


@pytest.mark.parametrize(
    ("formula", "family"),
    [("y ~ x + (1|g)", "zip"), ("y ~ x + (1|g)", "hurdle_poisson"), ("y ~ x + (x|g)", "negbin")],
)
def test_shared_nodes_give_each_row_its_own_posterior(formula, family, monkeypatch):
    gap, n_rounds = worst_gap(*counts(formula, family), monkeypatch)
    assert gap < 0.03
    assert n_rounds == 0


def test_a_row_that_moves_its_effect_beyond_the_nodes_is_drawn_alone(monkeypatch):
    gap, n_rounds = worst_gap(*counts("y ~ 1 + (1|g)", "poisson", level=5), monkeypatch)
    assert gap < 0.03
    assert n_rounds > 0


@pytest.mark.parametrize("rule", [None, hermite(5, 1), ADAPTIVE])
def test_a_few_rows_need_only_their_own_groups(rule, monkeypatch):
    _, integrator = counts("y ~ x + (1|g)", "hurdle_poisson")
    integrator, rows, asked = replace(integrator, rule=rule), np.array([30, 1, 4, 26]), []
    every = integrator.log_lik(integrator.probes, np.arange(48))
    terms = OfModel.terms
    monkeypatch.setattr(OfModel, "terms", lambda *a: asked.append(terms(*a)) or asked[-1])
    found = integrator.log_lik(integrator.probes, rows)
    np.testing.assert_allclose(found, every[:, rows], atol=1e-3 if rule is ADAPTIVE else 1e-7)
    assert 0 < min(one.shape[-1] for one in asked) <= 16
