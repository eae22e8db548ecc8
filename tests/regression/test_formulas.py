"""Formulas mean what they mean in R, by the figures that formulas.R wrote."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import heldout as ho
from heldout.regression.formula.design import FormulaDesign, columns_of
from heldout.regression.formula.parsing import parse
from heldout.sources.tables.rows import Rows

R = json.loads(Path(__file__).with_name("formulas.json").read_text())
TABLE = pd.DataFrame(R["table"])
COMPLETE = TABLE.dropna().reset_index(drop=True)


def learnt(right, table):
    design = FormulaDesign(parse(f"real ~ {right}", list(table)))
    rows = Rows.of(table)
    rows = rows.complete(["real", *columns_of(design.formula.predictors, rows)])
    return design, rows, design.matrix(rows)


def check_space(right, table, n_rows, rank, explained):
    design, rows, matrix = learnt(right, table)
    assert matrix.shape == (n_rows, rank)
    assert np.linalg.matrix_rank(matrix) == rank
    y = rows.column("real").to_numpy() - design.offset(rows)
    assert np.square(np.linalg.qr(matrix).Q.T @ y).sum() == pytest.approx(explained, rel=1e-6)
    # A few new rows lack most levels, and have other means and quantiles.
    np.testing.assert_allclose(design.matrix(Rows(table, rows.used[-2:])), matrix[-2:], atol=1e-12)


@pytest.mark.parametrize("case", R["algebra"], ids=lambda case: case[0])
def test_terms_are_r_s(case):
    right, terms, n_rows, rank, explained = case
    table = TABLE.drop(columns="k")
    formula = parse(f"real ~ {right}", list(table))
    assert [{formula.variables[v].label for v in term} for term in formula.terms] == [
        set(term.split(":")) for term in terms.split(" + ") if term
    ]
    if rank:
        check_space(right, table, n_rows, rank, explained)
    else:
        with pytest.raises(ho.InputError, match="no coefficients"):
            FormulaDesign(formula)


@pytest.mark.parametrize("case", R["helpers"], ids=lambda case: case[0])
def test_helpers_are_r_s(case):
    check_space(case[0], TABLE, *case[2:])


@pytest.mark.parametrize("case", R["gaps"], ids=lambda case: case[0])
def test_rows_whose_gaps_the_formula_fills_are_kept_as_in_r(case):
    right, n_rows, rank, explained = case
    fit = ho.fit(f"real ~ {right}", TABLE, seed=1, draws=200)
    matrix = fit.regression.data.matrices["eta"]
    assert matrix.shape == (n_rows, rank)
    assert np.square(np.linalg.qr(matrix).Q.T @ fit.y).sum() == pytest.approx(explained, rel=1e-6)
    # Each row means the same alone, when a column may hold nothing but a gap.
    together = ho.lppd(fit, data=TABLE).pointwise.elpd
    for place in np.flatnonzero(TABLE.iloc[fit.regression.rows.used].isna().any(axis=1)):
        row = TABLE.iloc[[fit.regression.rows.used[place]]]
        alone = {name: [None if pd.isna(one) else one] for name, (one,) in row.items()}
        assert ho.lppd(fit, data=alone).elpd == pytest.approx(together[place])
        assert fit.predict(alone).shape[-1] == 1


def test_mgcv_s_defaults_may_be_spelt_out():
    plain, spelt = (
        FormulaDesign(parse(f"real ~ {right}", [])).formula.smooths[0]
        for right in ("s(x)", "s(x, bs = 'tp', k = -1, fx = FALSE, m = 2)")
    )
    assert (spelt.variable.label, spelt.k) == (plain.variable.label, plain.k)
    assert parse("real ~ s(x, bs = 'tp', k = 5)", []).smooths[0].k == 5


@pytest.mark.parametrize(
    ("right", "names"),
    [
        ("b:f", "Intercept f[v] b[t]:f[u] b[t]:f[v]"),
        ("0 + b:f", "b[s]:f[u] b[t]:f[u] b[s]:f[v] b[t]:f[v]"),
        ("x + b:x", "Intercept x b[t]:x"),
        ("x %in% b", "Intercept x:b[s] x:b[t]"),
        ("0 + factor(b, labels = c('no', 'yes'))", "[no] [yes]"),
        ("0 + cut(x, c(-Inf, 0, Inf))", "[(-Inf,0]] [(0,Inf]]"),
        ("0 + cut(k, c(1, 2, 4), include.lowest = TRUE)", "[[1,2]] [(2,4]]"),
    ],
)
def test_coefficients_are_named_by_their_levels(right, names):
    found = learnt(right, COMPLETE)[0].names
    assert [name.removeprefix(right[4:]) for name in found] == names.split()


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("I(z > 1 | log(x) > 0)", "must be finite"),
        ("I(!log(x))", "must be finite"),
        ("I(x > 0 | x < 0 & log(x))", "must be finite"),
        ("z + k == 1", r"inside I\(\)"),
        ("s(x, bs = 'cr')", "thin plate"),
        ("s(x, fx = TRUE)", "thin plate"),
        ("I(0 < x < 1)", "with &"),
        ("I(a:b)", "must hold numbers"),
        ("I(x:z)", "between two numbers"),
        ("1/x", r"inside I\(\)"),
        ("z + x:1", r"inside I\(\)"),
        ("(x + z)^0.5", "whole number"),
        ("x - offset(z)", "only be added"),
        ("x * (z + (1|a))", "only be added"),
        ("factor(k, labels = c('a', 'b'))", "2 labels for the levels 1, 2, 3 and 4"),
        ("cut(x, 3, labels = c('a', 'b'))", "2 labels for 3 intervals"),
        ("mean(x, trim = 0.1)", "takes x, not trim"),
        ("max(x, 0)", "too many arguments"),
        ("I(k %in% 1:1e9)", "10,000 values"),
        ("poly(x, z, k, degree = 100)", "over 100 columns"),
        ("bs(x, knots = seq(-1, 1, 0.001))", "100 knots"),
        ("*".join(f"I(x + {i})" for i in range(40)), "too many terms"),
        (f"({'+'.join(f'I(x + {i})' for i in range(40))})^99999999", "too many terms"),
        (":".join(f"I(x > 0.{i})" for i in range(10, 50)), "coefficients or more"),
        ("(" * 5000 + "x" + ")" * 5000, "nested"),
        ("-" * 5000 + "x", "nested"),
        ("x:" * 5000 + "x", "150 operations"),
        (f"I({'x+' * 5000}x)", "150 operations"),
    ],
    ids=lambda text: text[:40],
)
def test_refusals(right, message):
    with pytest.raises(ho.InputError, match=message):
        ho.fit(f"real ~ {right}", COMPLETE)


@pytest.mark.parametrize(
    "right", ["(x)^99999999", "(x)^1e300", "x+" * 9000 + "x", "x:" * 150 + "x", f"I({'x+' * 149}x)"]
)
def test_the_largest_formulas_are_fitted(right):
    fit = ho.fit(f"real ~ {right}", COMPLETE, seed=1)
    assert pickle.loads(pickle.dumps(fit)).n_params == 3
