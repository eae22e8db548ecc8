"""A saved fit keeps the priors that it was fitted under, whichever version saved it."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest

import heldout as ho
from heldout.regression import default_priors

FOLDER = Path(__file__).parents[1] / "reference" / "stored_fits"
MAKE = runpy.run_path(str(FOLDER / "make.py"))


def assert_answers(fit, known):
    found = MAKE["answers"](fit)
    assert found["priors"] == known["priors"]
    assert found["means"] == pytest.approx(known["means"], rel=1e-7)
    np.testing.assert_allclose(found["log_density"], known["log_density"], atol=1e-5)
    np.testing.assert_allclose(found["log_lik"], known["log_lik"], atol=1e-5)


@pytest.mark.parametrize("name", MAKE["FITS"])
def test_a_fit_of_format_1_keeps_its_priors_and_so_does_a_new_copy(name, tmp_path):
    known = json.loads((FOLDER / "v1.json").read_text())[name]
    fit = ho.load(FOLDER / f"v1_{name}.fit")
    assert_answers(fit, known)
    fit.save(tmp_path / "again.fit")
    assert_answers(ho.load(tmp_path / "again.fit"), known)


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
