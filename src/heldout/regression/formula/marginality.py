"""Which terms are of lower order than others: the principle of marginality (Nelder 1977).

Adding a constant to x changes I(x^2) by a multiple of x, and x:z by a multiple of z. So a model
means the same under any origin of x only if each term comes with its lower-order terms.
"""

import ast
from collections import Counter
from collections.abc import Sequence

import numpy as np

from heldout.core.types import Floats, Indices
from heldout.regression.formula.design import FormulaDesign
from heldout.regression.formula.functions import SUMMARIES
from heldout.regression.formula.parsing import Formula, Term, function_of

# A smaller residual is rounding error, as for the square of a 0/1 column. That of year^4 is 1e-8.
_ROUNDING = 1e-11

Powers = Counter[str]
"""The power of each factor of a product: x:I(z^2) has x once and z twice."""


def lower_terms(formula: Formula) -> list[list[int]]:
    """Return, for each term, the positions of the formula's terms that divide it.

    >>> from heldout.regression.formula.parsing import parse
    >>> lower_terms(parse("y ~ x + z + I(x^2) + z:I(x^2)", []))
    [[], [], [0], [0, 1, 2]]
    """
    terms = [powers_of(formula, term) for term in formula.terms]
    return [[j for j, other in enumerate(terms) if other < term] for term in terms]


def lower_columns(design: FormulaDesign) -> list[Indices]:
    """Return, for each column of a design, the columns of lower order, without the intercept.

    These are the columns of its term's lower terms. In a term with poly(), whose raw form has
    plain powers in rising order, they include the term's earlier columns.
    """
    formula = design.formula
    ends = [int(formula.intercept), *design.term_ends]
    lower = [np.empty(0, dtype=np.intp)] * ends[0]
    for j, (term, parts) in enumerate(zip(formula.terms, lower_terms(formula), strict=True)):
        of_parts = [column for part in parts for column in range(ends[part], ends[part + 1])]
        polynomial = any(function_of(formula.variables[place].tree) == "poly" for place in term)
        for column in range(ends[j], ends[j + 1]):
            earlier = range(ends[j], column) if polynomial else ()
            lower.append(np.array([*of_parts, *earlier], dtype=np.intp))
    return lower


def residualising(matrix: Floats, lower: Sequence[Indices]) -> Floats:
    """Return the matrix that takes each column to its residual from its `lower` columns.

    The residuals have a root mean square of 1, and do not change with the origin or unit of any
    predictor. Columns beyond those that `lower` covers are only scaled.
    """
    sizes = np.sqrt(np.square(matrix).mean(axis=0))
    scaled, basis = matrix / sizes, np.eye(len(sizes))
    # The lowest orders go first, so that each regression is on columns that are already residuals.
    for column in sorted(range(len(lower)), key=lambda column: len(lower[column])):
        if len(others := lower[column]):
            weights = np.linalg.lstsq(scaled[:, others], scaled[:, column], rcond=_ROUNDING)[0]
            scaled[:, column] -= scaled[:, others] @ weights
            basis[:, column] -= basis[:, others] @ weights
            if (size := np.sqrt(np.square(scaled[:, column]).mean())) > _ROUNDING:
                scaled[:, column] /= size
                basis[:, column] /= size
    return basis / sizes[:, None]


def powers_of(formula: Formula, term: Term) -> Powers:
    """Return the powers in one of a formula's terms."""
    return sum((_leading_powers(formula.variables[place].tree) for place in term), Counter())


def straight_part(formula: Formula, term: Term) -> Powers:
    """Return a term's powers, with x for poly(x), ns(x) or bs(x), which each include that line."""
    trees = (formula.variables[place].tree for place in term)
    return sum((_leading_powers(_without_basis(tree)) for tree in trees), Counter())


def _without_basis(node: ast.expr) -> ast.expr:
    match node:
        case ast.Call(_, [inner, *_]) if function_of(node) in ("poly", "ns", "bs"):
            return inner
    return node


def _leading_powers(node: ast.expr) -> Powers:
    """Return the highest-order product in an expression, ignoring its origin and unit.

    Anything that is no polynomial, such as log(x), counts as a variable of its own.
    """
    match node:
        case _ if _is_constant(node):
            return Counter()
        case ast.Call(_, [inner, *_]) if function_of(node) in ("I", "scale"):
            return _leading_powers(inner)
        case ast.UnaryOp(ast.UAdd() | ast.USub(), inner):
            return _leading_powers(inner)
        case ast.BinOp(base, ast.Pow(), ast.Constant(float(n))) if n.is_integer() and n > 0:
            return Counter({name: power * int(n) for name, power in _leading_powers(base).items()})
        case ast.BinOp(left, ast.Mult(), right):
            return _leading_powers(left) + _leading_powers(right)
        case ast.BinOp(left, ast.Add() | ast.Sub() | ast.Div(), right) if _is_constant(right):
            return _leading_powers(left)
        case ast.BinOp(left, ast.Add() | ast.Sub(), right) if _is_constant(left):
            return _leading_powers(right)
    return Counter([ast.dump(node)])


def _is_constant(node: ast.expr) -> bool:
    """Say whether an expression is the same in every row, as a number or mean(x) is."""
    match node:
        case ast.BinOp(left, _, right):
            return _is_constant(left) and _is_constant(right)
        case ast.UnaryOp(_, inner):
            return _is_constant(inner)
    return isinstance(node, ast.Constant) or function_of(node) in SUMMARIES
