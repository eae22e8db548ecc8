"""With group effects, each submodel scores as the formula that it is printed as."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import heldout as ho
from heldout.selection.candidates import Candidates
from heldout.selection.forward import forward
from heldout.selection.multilevel import projector_for
from heldout.selection.reference import Reference
from heldout.selection.submodel import Submodels

RESPONSES = {
    "gaussian": lambda rng, eta: rng.normal(eta),
    "student": lambda rng, eta: eta + rng.standard_t(3, len(eta)) / 2,
    "bernoulli": lambda rng, eta: rng.binomial(1, special.expit(2 * eta)),
    "binomial": lambda rng, eta: rng.binomial(8, special.expit(eta)),
    "poisson": lambda rng, eta: rng.poisson(np.exp(0.7 * eta)),
    "negbin": lambda rng, eta: rng.poisson(rng.gamma(3, np.exp(0.7 * eta + 1) / 3)),
    "gamma": lambda rng, eta: rng.gamma(3, np.exp(eta)),
}


def grouped(rng, n_groups, size, family="gaussian", slopes=0.0):
    """Return a table to fit and one to test on. z is constant within groups, and x leans on it."""
    g = np.tile(np.arange(n_groups), 2 * size)
    z, (x, t, u) = rng.normal(size=n_groups)[g], rng.normal(size=(3, len(g)))
    table = pd.DataFrame({"g": g, "z": z, "x": x + z / 2, "t": t, "u": u})
    eta = 1.5 * z + 0.5 * table.x + rng.normal(0, 0.5, n_groups)[g]
    eta += slopes * t * (1 + z + rng.normal(0, 0.4, n_groups)[g])
    table["y"] = RESPONSES[family](rng, eta.to_numpy())
    return table[: len(g) // 2], table[len(g) // 2 :]


def mixed_loo(table, columns):
    """Return the closed-form LOO of the linear mixed model, at its most likely variances."""
    n, y, g = len(table), table.y.to_numpy(), table.g.to_numpy()
    x = np.column_stack([np.ones(n), table[columns]])

    def at(ratio):
        weights = np.linalg.inv(covariance := np.eye(n) + ratio * (g[:, None] == g))
        weights -= weights @ x @ np.linalg.solve(x.T @ weights @ x, x.T @ weights)
        noise = y @ weights @ y / n
        errors, variances = weights @ y / np.diag(weights), noise / np.diag(weights)
        loo = -np.sum(np.log(2 * np.pi * variances) + errors**2 / variances) / 2
        return -n * np.log(noise) - np.linalg.slogdet(covariance)[1], loo

    return max(map(at, np.geomspace(0.01, 30, 20)))[1]


def test_each_size_has_the_elpd_of_its_formula(rng):
    """With the reference's effects, size 0 would be 100 lower, and z would enter first."""
    table, _ = grouped(rng, 15, 12)
    path = ho.search("y ~ z + u + x + (1|g)", table, seed=1)
    assert path.order[0] == "x"
    exact = np.array([mixed_loo(table, [*path.order[:size]]) for size in range(4)])
    # Ten folds score a little below LOO, and the variances are not at their best for these rows.
    assert [step.elpd for step in path] == pytest.approx(exact - 2, abs=3)
    assert [step.elpd_diff for step in path] == pytest.approx(exact - exact[-1], abs=2.5)


@pytest.mark.parametrize(
    ("family", "right"),
    [
        *((family, "x + z + (1|g)") for family in RESPONSES),
        ("gaussian", "x + t * z + (t|g)"),
        ("poisson", "x + t * z + (t||g)"),
    ],
)
def test_new_rows_score_as_under_a_fit_of_the_formula(rng, family, right):
    table, new = grouped(rng, 15, 10, family, slopes=0.5 * ("t" in right))
    response = "cbind(y, 8 - y)" if family == "binomial" else "y"
    fit = ho.fit(f"{response} ~ {right}", table, family=family, draws=300, seed=1)
    candidates = Candidates.of(fit.regression)
    submodels = Submodels(fit.regression, Reference.of(fit, 1), candidates, 4)
    own = ho.fit(candidates.formula(["x"]), table, family=family, draws=300, seed=1)
    expected = ho.lppd(own.log_lik_of(new)).elpd
    assert submodels.log_density(["x"], new, None).sum() == pytest.approx(expected, abs=2)


@pytest.mark.parametrize(("n_groups", "size", "first"), [(60, 12, "u"), (250, 2, "z")])
def test_a_group_level_term_counts_for_what_it_adds_to_predictions(rng, n_groups, size, first):
    """It matters little where a group's other rows tell its level, and much where they do not."""
    table, _ = grouped(rng, n_groups, size)
    table["y"] += 0.25 * table.u - 0.5 * table.x
    fit = ho.fit("y ~ z + u + (1|g)", table, draws=200, seed=1)
    order, _ = forward(projector_for(Reference.of(fit, 1)), Candidates.of(fit.regression), (), 2)
    assert order[0] == first == max("uz", key=lambda term: mixed_loo(table, [term]))


def test_a_new_group_gets_the_submodels_wider_spread(rng):
    table, _ = grouped(rng, 30, 6)
    path = ho.search(ho.fit("y ~ z + (1|g)", table, draws=400, seed=1), k=2)
    new = {"z": [0, 0], "g": [0, 99]}
    with pytest.warns(ho.NewGroupsWarning, match="1 of 2 groups"):
        expected = ho.fit("y ~ (1|g)", table, seed=1).predict(new).std(axis=(0, 1))
    with pytest.warns(ho.NewGroupsWarning, match="1 of 2 groups"):
        assert path.predict(new, size=0).std(axis=(0, 1)) == pytest.approx(expected, rel=0.08)


def test_a_term_that_the_groups_absorb_is_named(rng):
    """Eighty rows tell a group's level without z, but nothing else tells a new group's."""
    table, _ = grouped(rng, 12, 80)
    path = ho.search(ho.fit("y ~ x + z + (1|g)", table, draws=400, seed=1), k=3)
    assert (path.suggested, [one.code for one in path.findings]) == (("x",), ["absorbed_by_groups"])
    assert "keep=['z']" in path.findings[0].message


def test_correlated_effects_leave_the_intercept_of_the_formula(shared):
    """Without Days, the subjects' own slopes take its place, and move the intercept by 35."""
    table = shared / "datasets/sleepstudy.csv"
    fit = ho.fit("Reaction ~ Days + (Days|Subject)", table, seed=1)
    projector = projector_for(Reference.of(fit, 1))
    ours = projector.project(projector.fit_mean(np.array([0]))).coefficients.mean()
    own = ho.fit("Reaction ~ (Days|Subject)", table, seed=1)
    assert ours == pytest.approx(own.draws["Intercept"].mean(), abs=8)


def test_a_prior_on_the_groups_holds_in_every_submodel(rng):
    table, _ = grouped(rng, 10, 6)
    priors = {"sd(g)": stats.uniform(0, 0.01)}
    path = ho.search(ho.fit("y ~ z + (1|g)", table, priors=priors, draws=400, seed=1), k=2)
    assert np.ptp(path.predict(size=0).mean(axis=(0, 1))) < 0.5


def test_folds_split_each_group_evenly(rng):
    """A fold that held out both rows of a pair would have to predict them as a new group."""
    table = pd.DataFrame({"g": np.arange(60) // 2, "x": rng.normal(size=60)})
    table["y"] = rng.normal(rng.normal(0, 20, 30)[table.g])
    path = ho.search(ho.fit("y ~ x + (1|g)", table, draws=400, seed=1), k=2)
    # A row of a new group would score about -4.4.
    assert path.reference_elpd > -60 * 3.8
