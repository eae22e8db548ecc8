"""Interactions in which some combination of levels never occurs."""

import numpy as np
import pandas as pd
import pytest

import heldout as ho
from heldout.regression.outputs.curves import curves

CROSSED = [(a, b) for a in "pqr" for b in "uvw"]
CELLS = {
    "last": [cell for cell in CROSSED if cell != ("r", "w")],
    "baseline": CROSSED[1:],
    "nested": [(a, f"{a}{i}") for a in "pqr" for i in range(3)],
}


def table_of(cells, rng):
    table = pd.DataFrame(CELLS[cells] * 10, columns=["a", "b"])
    return table.assign(y=rng.normal(size=len(table)), year=rng.integers(1990, 2020, len(table)))


@pytest.mark.parametrize(
    ("formula", "cells", "n_dropped"),
    [("y ~ a * b", "last", 1), ("y ~ a * b", "baseline", 1), ("y ~ a / b", "nested", 18)],
)
def test_the_fit_is_that_of_the_cells_that_occur(rng, tmp_path, formula, cells, n_dropped):
    table = table_of(cells, rng)
    ho.fit(formula, table, seed=1).save(tmp_path / "fit")
    fit, n = ho.load(tmp_path / "fit"), len(table)
    means = table.groupby(["a", "b"])["y"].transform("mean")
    deviance = n * np.log(2 * np.pi * np.square(table["y"] - means).mean()) + n
    assert ho.aic(fit).ic == pytest.approx(deviance + 2 * (len(CELLS[cells]) + 1), abs=1e-3)
    (finding,) = (one for one in ho.loo(fit).findings if one.code == "dropped_columns")
    assert f"without {n_dropped} column" in finding.message
    np.testing.assert_allclose(fit.predict(table).mean(axis=(0, 1)), means, atol=0.08)


@pytest.mark.parametrize("formula", ["y ~ a * b", "y ~ a * b * year", "y ~ 0 + a:b"])
@pytest.mark.parametrize(("cells", "a", "b"), [("last", "r", "w"), ("baseline", "p", "u")])
def test_an_empty_cell_is_not_predicted(rng, formula, cells, a, b):
    fit = ho.fit(formula, table_of(cells, rng), seed=1)
    new = pd.DataFrame({"a": ["q", a], "b": ["v", b], "year": 2050, "y": 0.0})
    assert np.isfinite(fit.predict(new[:1])).all()
    for method in (fit.predict, fit.log_lik_of):
        with pytest.raises(ho.InputError, match=f"combination.*row 2 .*a = {a}, b = {b}"):
            method(new)


def test_a_curve_has_a_gap_at_an_empty_cell(rng):
    table = table_of("nested", rng)
    fit = ho.fit("y ~ a / b", table, seed=1)
    (curve,) = curves(fit.regression, fit.flat_points, "a", pd.Series([*"pqr"]), 0.9)
    assert np.isnan(curve.median).tolist() == [False, True, True]


def test_shrinkage_drops_only_columns_that_are_empty(rng):
    fit = ho.fit("y ~ a * b", table_of("last", rng), shrinkage=True, seed=1)
    assert fit.regression.designs[0].dropped == ["a[r]:b[w]"]
