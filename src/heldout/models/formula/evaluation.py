"""The value of a formula's expression on some rows, by R's rules."""

import ast
import difflib
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd

from heldout.core.types import Array, Floats
from heldout.models.formula.bases import Polynomial, Spline
from heldout.models.formula.factors import (
    Intervals,
    as_text,
    categories,
    compared,
    compared_with_text,
    interaction,
    spelt,
)
from heldout.models.formula.functions import CONSTANTS, ROW_BY_ROW, SUMMARIES, Scaling
from heldout.models.formula.parsing import Expression, function_of
from heldout.models.formula.rows import Rows, looks_measured, looks_numeric
from heldout.support.errors import InputError
from heldout.support.wording import listing

_ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Not: np.logical_not,
    ast.And: np.logical_and,
    ast.Or: np.logical_or,
}
_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_LEARNERS: dict[str, Callable[..., Callable[[Floats], Any]]] = {
    "bs": Spline.learn,
    "cut": Intervals.learn,
    "ns": Spline.learn_natural,
    "poly": Polynomial.learn,
    "scale": Scaling.learn,
}
_OF_ANY_VALUES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("factor", "as.factor", "C"), categories),
    "I": lambda x: x,
    "c": lambda *values: np.array(values),
    "interaction": interaction,
    "ordered": partial(categories, ordered=True),
}
_FUNCTIONS = sorted({*ROW_BY_ROW, *SUMMARIES, *_LEARNERS, *_OF_ANY_VALUES, "ifelse", "relevel"})
_TEXT = ("string", "mixed", "mixed-integer")
_BINOMIAL = "For successes out of trials, the response is cbind(successes, failures)."
_SMOOTH = "For a smooth curve, use a spline such as ns(x, df = 4)."
# What users of mgcv, brms and Bambi type.
_INSTEAD = dict.fromkeys(("cbind", "p", "prop", "trials"), _BINOMIAL) | {"s": _SMOOTH}


class Evaluator:
    """Interprets expressions on some rows.

    Whatever depends on all rows, such as a mean or a spline's knots, is kept in `learnt` the first
    time, so that new rows are treated exactly as the fitted ones were.
    """

    def __init__(self, rows: Rows, learnt: dict[str, Any]) -> None:
        self.rows, self.learnt = rows, learnt

    def variable(self, expression: Expression) -> Floats | pd.Categorical:
        """Finite numbers, as (rows,) or (rows, k), or else the categories of a factor."""
        value = self._checked(expression)
        if self._is_category(value):
            if isinstance(value, pd.Series) and looks_measured(value):
                raise InputError(
                    f"Column {value.name!r} of {self.rows.origin} holds text such as "
                    f"{value.iloc[0]!r}, so each of its {value.nunique():,} values would be a "
                    "category. For a quantity or a date, give plain numbers with no unit; for "
                    f"labels, write factor({value.name})."
                )
            return self.categories(expression)
        return self._finite(expression, value)

    def numbers(self, expression: Expression) -> Floats:
        """One finite number a row."""
        values = self._finite(expression, self._checked(expression))
        if values.ndim != 1:
            raise InputError(f"{expression.label} must be one number a row.")
        return values

    def categories(self, expression: Expression) -> pd.Categorical:
        values = self._checked(expression)
        try:
            return categories(values)
        except ValueError as error:
            raise InputError(f"{expression.label} cannot be a factor: {error}.") from None

    def value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name) if name in CONSTANTS and name not in self.rows.names:
                return CONSTANTS[name]
            case ast.Name(name):
                return self.rows.column(name)
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                return _ARITHMETIC[type(op)](self._number(left), self._number(right))
            case ast.UnaryOp(op, operand) if type(op) in _ARITHMETIC:
                return _ARITHMETIC[type(op)](self._number(operand))
            case ast.BoolOp(op, operands):
                return reduce(_ARITHMETIC[type(op)], map(self._number, operands))
            case ast.Compare(ast.BinOp(), [ast.In()]) | ast.Compare(_, [ast.In()], [ast.BinOp()]):
                # R would bind %in% first.
                raise ValueError("put the test with %in% in brackets, and no arithmetic in it")
            case ast.Compare(left, [ast.In()], [right]):
                values, choices = self.value(left), np.atleast_1d(self.value(right)).tolist()
                found = sum(self._compare(node, operator.eq, values, one) for one in choices)
                return found if np.isnan(found).any() else found > 0
            case ast.Compare(left, [op], [right]):
                relation = _COMPARISONS[type(op)]
                return self._compare(node, relation, self.value(left), self.value(right))
            case ast.Call(ast.Name()):
                return self._call(function_of(node), node)
        raise TypeError("this is not an expression that a formula can hold")

    def learn(self, node: ast.Call) -> Any:
        """What a call to a summary or a basis takes from the fitted rows."""
        key, name = ast.dump(node), function_of(node)
        if key not in self.learnt:
            x, *rest = (self._argument(argument) for argument in node.args)
            options = self._options(node, self._argument)
            if not np.isfinite(x).all():
                self._finite(Expression(f"The argument of {name}()", node), x)
            try:
                self.learnt[key] = (SUMMARIES | _LEARNERS)[name](x, *rest, **options)
            except InputError as error:
                raise ValueError(str(error)) from None
        return self.learnt[key]

    def _checked(self, expression: Expression) -> Any:
        try:
            with np.errstate(all="ignore"):
                value = self.value(expression.tree)
        except InputError:
            raise
        except (TypeError, ValueError, ArithmeticError, RecursionError) as error:
            reason = str(error).rpartition("() ")[2]
            raise InputError(f"{expression.label} cannot be computed: {reason}.") from None
        if np.shape(value)[:1] != (len(self.rows),):
            raise InputError(f"{expression.label} must give a value for each row. Use a column.")
        return value

    def _finite(self, expression: Expression, value: Any) -> Floats:
        values = self._as_number(value)
        bad = ~np.isfinite(values).reshape(len(values), -1).all(axis=1)
        if bad.any():
            shown = values if values.ndim == 1 else values.sum(axis=1)
            remedy = "Correct or drop that row, or change the formula."
            self.rows.refuse(bad, f"{expression.label} must be finite", shown, remedy)
        return values

    def _is_category(self, column: Any) -> bool:
        """Text is a factor, unless it is mostly numbers: then it is a spoilt number column."""
        if isinstance(getattr(column, "dtype", None), pd.CategoricalDtype):
            return True
        if not isinstance(column, pd.Series):
            return np.asarray(column).dtype.kind in "bOU"
        if column.infer_objects().dtype.kind == "b":
            return True
        if column.infer_objects().dtype.kind in "iufcmM":
            return False
        numeric = looks_numeric(column)
        if numeric.all() and isinstance(column.iloc[0], str):
            raise InputError(
                f"Column {column.name!r} of {self.rows.origin} holds numbers stored as text. Write "
                f"as.numeric({column.name}) for quantities, or factor({column.name}) for labels."
            )
        return bool(numeric.mean() < 0.5 and column[numeric].nunique() <= column.nunique() / 2)

    def _is_text(self, value: Any) -> bool:
        return self._is_category(value) and pd.api.types.infer_dtype(np.ravel(value)) in _TEXT

    def _number(self, node: ast.expr) -> Any:
        return self._as_number(self.value(node))

    def _argument(self, node: ast.expr) -> Any:
        value = self.value(node)
        return value if isinstance(value, bool) else self._as_number(value)

    def _as_number(self, value: Any) -> Any:
        if isinstance(value, pd.Categorical):
            value = pd.Series(value)
            if self._is_text(value) and not looks_numeric(value).all():
                raise InputError(
                    f"A factor's labels, such as {str(value[0])!r}, are used as numbers. Give the "
                    "numbers a column of their own."
                )
        if isinstance(value, pd.Series):
            return self.rows.numbers(value)
        return np.asarray(value, dtype=np.float64)

    def _compare(
        self, node: ast.Compare, relation: Callable[[Any, Any], Any], left: Any, right: Any
    ) -> Array:
        of_equality = relation in (operator.eq, operator.ne)
        if isinstance(left, str) and not isinstance(right, str):
            flipped = relation if of_equality else lambda a, b: relation(b, a)
            return self._compare(node, flipped, right, left)
        if isinstance(right, str):
            if of_equality:
                occurs = compared_with_text(operator.eq, left, right).any()
                self._require(node, right, occurs)
            return compared_with_text(relation, left, right)
        if of_equality and self._is_text(left) and self._is_text(right):
            return relation(as_text(left), as_text(right))
        return compared(relation, self._as_number(left), self._as_number(right))

    def _require(self, node: ast.expr, label: str, occurs: Any) -> None:
        """A label that no fitted row has is misspelt. New rows need not have it."""
        if not self.learnt.setdefault(f"{ast.dump(node)} {label}", bool(occurs)):
            raise ValueError(f"no row that is used has the level {label!r}")

    def _call(self, name: str, node: ast.Call) -> Any:
        if name in ROW_BY_ROW:
            return ROW_BY_ROW[name](
                *map(self._number, node.args), **self._options(node, self._number)
            )
        if name in SUMMARIES:
            return self.learn(node)
        if name in _LEARNERS:
            return self.learn(node)(self._number(node.args[0]))
        others: dict[str, Callable[..., Any]] = {
            **_OF_ANY_VALUES,
            "ifelse": self._choose,
            "relevel": partial(self._relevel, node),
        }
        if name in others:
            return others[name](*map(self.value, node.args), **self._options(node, self.value))
        nearest = difflib.get_close_matches(name, _FUNCTIONS, n=1)
        hint = f"Did you mean {nearest[0]}()? " if nearest else ""
        known = listing(_FUNCTIONS, "or", most=len(_FUNCTIONS))
        remedy = _INSTEAD.get(name, f"{hint}Make it a column of the table, or use {known}.")
        raise InputError(f"A formula has no function {name}(). {remedy}")

    def _choose(self, test: Any, yes: Any, no: Any) -> Any:
        test = self._as_number(test)
        if self._is_text(yes) or self._is_text(no):
            if np.isnan(test).any():
                raise ValueError("its test is undefined for some rows")
            return np.where(test, as_text(yes), as_text(no))
        chosen = np.where(test, self._as_number(yes), self._as_number(no))
        return np.where(np.isnan(test), np.nan, chosen)

    def _relevel(self, node: ast.Call, x: Any, ref: Any) -> pd.Categorical:
        factor, first = categories(x), spelt(ref)
        self._require(node, first, first in as_text(factor.categories))
        return factor.reorder_categories(
            sorted(factor.categories, key=lambda level: spelt(level) != first)
        )

    @staticmethod
    def _options(node: ast.Call, evaluate: Callable[[ast.expr], Any]) -> dict[str, Any]:
        """R's Boundary.knots becomes boundary_knots. No row has an NA, so na.rm is idle."""
        return {
            str(keyword.arg).lower().replace(".", "_"): evaluate(keyword.value)
            for keyword in node.keywords
            if keyword.arg != "na.rm"
        }
