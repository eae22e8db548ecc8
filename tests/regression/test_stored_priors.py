"""A saved fit keeps the priors that it was fitted under, whichever version saved it."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy import special, stats

import heldout as ho
from heldout.regression import default_priors
from heldout.regression.multilevel.marginal import marginal_of

FOLDER = Path(__file__).parents[1] / "reference" / "stored_fits"
MAKE = runpy.run_path(str(FOLDER / "make.py"))


def assert_answers(fit, known):
    found = MAKE["answers"](fit)
    assert found["priors"] == known["priors"]
    assert found["means"] == pytest.approx(known["means"], rel=1e-7)
    np.testing.assert_allclose(found["log_density"], known["log_density"], atol=1e-5)
    np.testing.assert_allclose(found["log_lik"], known["log_lik"], atol=1e-5)


@pytest.mark.parametrize("name", [name for name in MAKE["FITS"] if name != "intercept"])
def test_a_fit_of_format_1_keeps_its_priors_and_so_does_a_new_copy(name, tmp_path):
    known = json.loads((FOLDER / "v1.json").read_text())[name]
    fit = ho.load(FOLDER / f"v1_{name}.fit")
    assert_answers(fit, known)
    fit.save(tmp_path / "again.fit")
    assert_answers(ho.load(tmp_path / "again.fit"), known)


def test_a_fit_of_format_1_without_its_intercepts_gets_draws_of_them(tmp_path):
    known, table = json.loads((FOLDER / "v1.json").read_text())["intercept"], MAKE["table"]()
    fit = ho.load(FOLDER / "v1_intercept.fit")
    found = MAKE["answers"](fit)
    assert found["priors"] == known["priors"]
    assert found["means"] == pytest.approx(known["means"], rel=1e-7)
    marginal = marginal_of(fit.regression.posterior).log_density(fit.flat_points[:3, :3])
    np.testing.assert_allclose(marginal, known["log_density"], atol=1e-5)

    # Each intercept is at a uniformly distributed quantile of its posterior given its draw.
    a, b, sd = (fit.draws[name].reshape(-1, 1) for name in ("Intercept", "x", "sd(g)"))
    z, levels = np.linspace(-8, 8, 1601), []
    for group, effects in fit.group_effects().items():
        own = np.asarray(table["g"]).astype(str) == group
        eta = (a + b * np.asarray(table["x"])[own])[:, None] + (sd * z)[..., None]
        terms = stats.poisson.logpmf(np.asarray(table["n"])[own], np.exp(eta)).sum(axis=-1)
        weights = special.softmax(terms - z**2 / 2, axis=1)
        levels += list((weights * (sd * z < effects.reshape(-1, 1))).sum(axis=1))
    assert stats.kstest(levels, "uniform").pvalue > 0.01

    fit.save(tmp_path / "again.fit")
    np.testing.assert_array_equal(ho.load(tmp_path / "again.fit").points, fit.points)


def test_refits_of_a_fit_of_format_1_are_under_its_own_priors():
    old = ho.load(FOLDER / "v1_plain.fit")
    new = ho.fit(old.formula, MAKE["table"](), seed=1)
    squares = [fit.constrain(fit.refit(np.arange(34), 1))[..., 2].mean() for fit in (old, new)]
    # The true coefficient is 0.01, which the independent priors of format 1 all but removed.
    assert abs(squares[0]) < 1e-4
    assert squares[1] == pytest.approx(0.01, abs=0.005)


@pytest.mark.parametrize("name", ["plain", "shrinkage", "slopes", "smooth", "categories"])
def test_a_later_change_of_the_defaults_does_not_alter_a_saved_fit(name, tmp_path, monkeypatch):
    formula, options = MAKE["FITS"][name]
    with pytest.warns(ho.HeldoutWarning):
        fit = ho.fit(formula, MAKE["table"](), chains=1, draws=20, seed=1, **options)
    fit.save(tmp_path / "saved.fit")
    for constant in ("WIDTH", "_SMOOTH_UNIT", "_RELEVANT"):
        monkeypatch.setattr(default_priors, constant, 0.3)
    monkeypatch.setattr(
        default_priors, "moment_root", lambda matrix, has_constant: np.eye(matrix.shape[1])
    )
    assert_answers(ho.load(tmp_path / "saved.fit"), MAKE["answers"](fit))
