"""The value of a formula's expression on some rows, by R's rules."""

import ast
import difflib
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd

from heldout.core.types import Floats
from heldout.models.formula.bases import Polynomial, Spline
from heldout.models.formula.parsing import Expression
from heldout.models.formula.rows import Rows, looks_numeric
from heldout.support.errors import InputError
from heldout.support.wording import listing

CONSTANTS = {"pi": math.pi} | {
    name: name[0] == "T" for name in ("TRUE", "FALSE", "T", "F", "True", "False")
}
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
_OF_ONE = ("abs", "cos", "exp", "expm1", "floor", "log10", "log1p", "log2", "sin", "sqrt")


def _of_one(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """NumPy would take a second argument as the place to write to."""
    return lambda x: function(x)


def _joined(*values: Any) -> Any:
    return np.array(values)


def _log(x: Floats, base: float = math.e) -> Floats:
    return np.log(x) / np.log(base)


def _round(x: Floats, digits: float = 0) -> Floats:
    return np.round(x, int(digits))


_ROW_BY_ROW: dict[str, Callable[..., Any]] = {
    **{name: _of_one(getattr(np, name)) for name in _OF_ONE},
    "as.numeric": lambda x: x,
    "ceiling": _of_one(np.ceil),
    "log": _log,
    "pmax": lambda *values: reduce(np.maximum, values),
    "pmin": lambda *values: reduce(np.minimum, values),
    "qlogis": lambda p: np.log(p / (1 - p)),
    "round": _round,
}
_SUMMARIES: dict[str, Callable[[Floats], Any]] = {
    "max": np.max,
    "mean": np.mean,
    "median": np.median,
    "min": np.min,
    "sd": lambda x: np.std(x, ddof=1),
}


@dataclass(frozen=True)
class Scaling:
    centre: float
    spread: float

    @classmethod
    def learn(cls, x: Floats, center: bool = True, scale: bool = True) -> "Scaling":
        """As in R, `center` and `scale` are each a switch or the number to use."""
        centre = x.mean() * center if isinstance(center, bool) else center
        spread = math.sqrt(np.square(x - centre).sum() / (len(x) - 1)) if scale is True else scale
        return cls(float(centre), 1.0 if scale is False else float(spread))

    def __call__(self, x: Floats) -> Floats:
        return (x - self.centre) / self.spread


_LEARNERS: dict[str, Callable[..., Callable[[Floats], Floats]]] = {
    "bs": Spline.learn,
    "ns": Spline.learn_natural,
    "poly": Polynomial.learn,
    "scale": Scaling.learn,
}
_FACTOR_MAKERS = ("factor", "as.factor", "C")
_FUNCTIONS = sorted(
    {*_ROW_BY_ROW, *_SUMMARIES, *_LEARNERS, *_FACTOR_MAKERS, "I", "c", "ifelse", "relevel"}
)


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
        of_column = isinstance(value, pd.Series)
        if self._is_category(value) if of_column else value.dtype.kind in "bOU":
            return _categories(value)
        return self._finite(expression, value)

    def numbers(self, expression: Expression) -> Floats:
        """One finite number a row."""
        values = self._finite(expression, self._checked(expression))
        if values.ndim != 1:
            raise InputError(f"{expression.label} must be one number a row.")
        return values

    def categories(self, expression: Expression) -> pd.Categorical:
        return _categories(self._checked(expression))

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
            case ast.Compare(left, [op], [right]):
                return self._compare(_COMPARISONS[type(op)], self.value(left), self.value(right))
            case ast.Call(ast.Name(name)):
                return self._call(name.removeprefix("np."), node)
        raise TypeError("this is not an expression that a formula can hold")

    def learn(self, node: ast.Call) -> Any:
        """What a call to a summary or a basis takes from the fitted rows."""
        key, name = ast.dump(node), getattr(node.func, "id", "").removeprefix("np.")
        if key not in self.learnt:
            x, *rest = (self._argument(argument) for argument in node.args)
            options = self._options(node, self._argument)
            if not np.isfinite(x).all():
                self._finite(Expression(f"The argument of {name}()", node), x)
            try:
                self.learnt[key] = (_SUMMARIES | _LEARNERS)[name](x, *rest, **options)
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

    def _is_category(self, column: pd.Series) -> bool:
        """Text is a factor, unless it is mostly numbers: then it is a spoilt number column."""
        if (
            isinstance(column.dtype, pd.CategoricalDtype)
            or column.infer_objects().dtype.kind == "b"
        ):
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

    def _number(self, node: ast.expr) -> Any:
        return self._as_number(self.value(node))

    def _argument(self, node: ast.expr) -> Any:
        value = self.value(node)
        return value if isinstance(value, bool) else self._as_number(value)

    def _as_number(self, value: Any) -> Any:
        if isinstance(value, pd.Categorical):
            value = pd.Series(value, name="the factor")
        if isinstance(value, pd.Series):
            return self.rows.numbers(value)
        return np.asarray(value, dtype=np.float64)

    def _compare(self, relation: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
        if isinstance(left, str) or isinstance(right, str):
            return relation(np.asarray(left, dtype=str), np.asarray(right, dtype=str))
        left, right = self._as_number(left), self._as_number(right)
        # A comparison with NaN is false, which would hide a logarithm of a negative number.
        undefined = np.isnan(left) | np.isnan(right)
        return np.where(undefined, np.nan, 0.0) if undefined.any() else relation(left, right)

    def _call(self, name: str, node: ast.Call) -> Any:
        if name in _ROW_BY_ROW:
            return _ROW_BY_ROW[name](
                *map(self._number, node.args), **self._options(node, self._number)
            )
        if name in _SUMMARIES:
            return self.learn(node)
        if name in _LEARNERS:
            return self.learn(node)(self._number(node.args[0]))
        arguments, options = map(self.value, node.args), self._options(node, self.value)
        if name in _FACTOR_MAKERS:
            return _categories(*arguments, **options)
        others: dict[str, Callable[..., Any]] = {
            "I": _of_one(lambda value: value),
            "c": _joined,
            "ifelse": self._choose,
            "relevel": partial(self._relevel, node),
        }
        if name in others:
            return others[name](*arguments, **options)
        nearest = difflib.get_close_matches(name, _FUNCTIONS, n=1)
        hint = f"Did you mean {nearest[0]}()? " if nearest else ""
        raise InputError(
            f"A formula has no function {name}(). {hint}Make it a column of the table, or use "
            f"{listing(_FUNCTIONS, 'or', most=len(_FUNCTIONS))}."
        )

    def _choose(self, test: Any, yes: Any, no: Any) -> Any:
        test = self._as_number(test)
        if isinstance(yes, str) or isinstance(no, str):
            if np.isnan(test).any():
                raise ValueError("its test is undefined for some rows")
            return np.where(test, np.asarray(yes, dtype=str), np.asarray(no, dtype=str))
        chosen = np.where(test, self._as_number(yes), self._as_number(no))
        return np.where(np.isnan(test), np.nan, chosen)

    def _relevel(self, node: ast.Call, x: Any, ref: Any) -> pd.Categorical:
        factor = _categories(x)
        # New rows need not include the reference level, but the fitted ones must.
        if not self.learnt.setdefault(ast.dump(node), ref in factor.categories):
            raise ValueError(f"it has no level {ref!r}")
        return factor.reorder_categories(sorted(factor.categories, key=lambda level: level != ref))

    @staticmethod
    def _options(node: ast.Call, evaluate: Callable[[ast.expr], Any]) -> dict[str, Any]:
        """R's Boundary.knots becomes boundary_knots."""
        return {
            str(keyword.arg).lower().replace(".", "_"): evaluate(keyword.value)
            for keyword in node.keywords
        }


def _categories(values: Any, levels: Any = None) -> pd.Categorical:
    """A factor with the levels that occur: in the given order, or else sorted as R sorts them."""
    factor = pd.Categorical(values).remove_unused_categories()
    found = factor.categories.tolist()
    if (factor.codes < 0).any():
        raise ValueError("it is undefined for some rows")
    if levels is not None:
        levels = np.atleast_1d(levels).tolist()
        if absent := [repr(level) for level in found if level not in levels]:
            raise ValueError(f"its levels lack {listing(absent)}")
        return factor.reorder_categories(sorted(found, key=levels.index))
    if isinstance(getattr(values, "dtype", None), pd.CategoricalDtype):
        return factor
    if all(isinstance(level, str) for level in found):
        return factor.reorder_categories(sorted(found, key=lambda s: (s.casefold(), s.swapcase())))
    return factor
