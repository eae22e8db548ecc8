"""The splines of a formula whose knots are placed by the rows that it is fitted to."""

import ast
from typing import Any

from heldout.regression.formula.evaluation import Evaluator
from heldout.regression.formula.parsing import Expression, Formula, function_of
from heldout.sources.tables.rows import Rows


def places_knots(formula: Formula) -> bool:
    """Say whether other rows would give the formula other knots, and so other curves to fit."""
    return bool(formula.smooths or _splines(formula))


def learn_knots(formula: Formula, rows: Rows) -> dict[str, Any]:
    """Return the formula's bs() and ns() bases as these rows place them, for an `Evaluator`."""
    evaluator, splines = Evaluator(rows, {}), _splines(formula)
    for spline in splines:
        evaluator.variable(spline)
    # A knot on scale(x) means nothing without that mean and SD, so they go with it.
    return evaluator.learnt


def _splines(formula: Formula) -> list[Expression]:
    return [
        Expression(variable.label, node)
        for variable in formula.predictors
        for node in ast.walk(variable.tree)
        if isinstance(node, ast.Call)
        and function_of(node) in ("bs", "ns")
        and all(keyword.arg != "knots" for keyword in node.keywords)
    ]
