"""A formula learnt from one table, which turns that table or any other into arrays."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import formulaic
import numpy as np
import pandas as pd
from formulaic.errors import FormulaicError

from heldout.core.types import Array, Floats, Indices
from heldout.models.formula.evaluation import Evaluator
from heldout.models.formula.factors import spelt
from heldout.models.formula.functions import CONSTANTS
from heldout.models.formula.parsing import Expression, Formula
from heldout.models.formula.rows import Rows
from heldout.support.errors import InputError
from heldout.support.wording import listing

MOST_COEFFICIENTS = 500
_MOST_EXPANDED = 50_000
_PLACEHOLDER = re.compile(r"v(\d+)(?:\[(?:T\.)?(\d+)\])?")


@dataclass(frozen=True, eq=False)
class Groups:
    label: str
    levels: pd.Index
    codes: Indices

    @property
    def names(self) -> list[str]:
        return [":".join(map(spelt, level)) for level in self.levels]

    def codes_in(self, fitted: "Groups") -> Indices:
        """Each row's group as `fitted` numbers it, with other groups numbered after those.

        Labels are matched as they are spelt, since one file may give 7 and another "7" or 7.0.
        """
        numbers = {tuple(map(spelt, level)): code for code, level in enumerate(fitted.levels)}
        unseen = itertools.count(len(fitted.levels))
        found = [numbers.get(tuple(map(spelt, level))) for level in self.levels]
        return np.array([next(unseen) if code is None else code for code in found])[self.codes]


class Design:
    """The right-hand side of a formula."""

    def __init__(self, formula: Formula) -> None:
        self.formula = formula
        too_many = len(formula.variables) > MOST_COEFFICIENTS
        if too_many or _most_terms(iter(formula.terms.split())) > _MOST_EXPANDED:
            raise InputError(
                f"The formula expands to too many terms: at most {MOST_COEFFICIENTS} coefficients "
                "can be fitted. Name the columns and interactions that you want."
            )
        try:
            self._terms = formulaic.Formula(formula.terms)
        except (FormulaicError, ValueError, TypeError, AttributeError):
            raise InputError(
                "The terms cannot be read. Join them with +, -, *, : or /, as in y ~ a + b + a:b, "
                "and put a column name with spaces between backticks."
            ) from None
        # A variable that was subtracted, as in y ~ . - id, plays no part.
        used = {factor.expr for term in self._terms for factor in term.factors}
        self._variables = {
            f"v{place}": variable
            for place, variable in enumerate(formula.variables)
            if f"v{place}" in used
        }
        self._levels: dict[str, pd.Index] = {}
        self._spec: Any = None
        self.learnt: dict[str, Any] = {}
        self.names: list[str] = []

    @property
    def predictors(self) -> tuple[Expression, ...]:
        return (*self._variables.values(), *self.formula.offsets, *self.formula.grouping)

    def matrix(self, rows: Rows) -> Floats:
        """The design matrix. The first call settles the levels, the bases and `names`."""
        evaluator = Evaluator(rows, self.learnt)
        columns = {key: self._column(key, evaluator) for key in self._variables}
        frame = pd.DataFrame(
            {key: value for key, value in columns.items() if not isinstance(value, dict)},
            index=pd.RangeIndex(len(rows)),
        )
        bases = {key: value for key, value in columns.items() if isinstance(value, dict)}
        if self._spec is not None:
            return np.asarray(self._spec.get_model_matrix(frame, context=bases), dtype=np.float64)
        self._check_width({key: len(value) for key, value in bases.items()})
        matrix = self._terms.get_model_matrix(
            frame, context=bases, output="numpy", na_action="ignore"
        )
        self._spec = matrix.model_spec
        self.names = [_PLACEHOLDER.sub(self._name, name) for name in self._spec.column_names]
        return np.asarray(matrix, dtype=np.float64)

    def offset(self, rows: Rows) -> Floats:
        evaluator = Evaluator(rows, self.learnt)
        return sum(map(evaluator.numbers, self.formula.offsets), np.zeros(len(rows)))

    def groups(self, rows: Rows) -> Groups | None:
        if not self.formula.grouping:
            return None
        evaluator = Evaluator(rows, self.learnt)
        parts = [evaluator.categories(part) for part in self.formula.grouping]
        _, first, codes = np.unique(
            np.column_stack([part.codes for part in parts]),
            axis=0,
            return_index=True,
            return_inverse=True,
        )
        levels = pd.MultiIndex.from_arrays([np.asarray(part)[first] for part in parts])
        return Groups(":".join(part.label for part in self.formula.grouping), levels, codes.ravel())

    def lookalikes(self, groups: Groups | None) -> Iterator[tuple[str, list[str]]]:
        """Each set of a factor's levels that differ only in capitals or spaces."""
        factors = {self._variables[key].label: list(found) for key, found in self._levels.items()}
        if groups is not None:
            factors[groups.label] = groups.names
        for label, levels in factors.items():
            alike = defaultdict(list)
            for level in map(spelt, levels):
                alike["".join(level.casefold().split())].append(level)
            yield from ((label, same) for same in alike.values() if len(same) > 1)

    def _column(self, key: str, evaluator: Evaluator) -> Array | pd.Categorical | dict[int, Floats]:
        variable = self._variables[key]
        if self._spec is None:
            value = evaluator.variable(variable)
            if isinstance(value, pd.Categorical):
                self._levels[key] = _levels_of(value, variable)
        elif key in self._levels:
            value = evaluator.categories(variable)
        elif isinstance(value := evaluator.variable(variable), pd.Categorical):
            value = evaluator.numbers(variable)
        if not isinstance(value, pd.Categorical):
            return value if value.ndim == 1 else dict(enumerate(value.T, start=1))

        levels = self._levels[key]
        codes = levels.get_indexer(value.categories)[value.codes]
        if (codes < 0).any():
            evaluator.rows.refuse(
                codes < 0,
                f"{variable.label} must be a level that was fitted",
                np.asarray(value),
                f"Those are {listing(levels.tolist())}.",
            )
        return pd.Categorical.from_codes(codes, range(len(levels)))

    def _check_width(self, basis_widths: dict[str, int]) -> None:
        """Refuse before building: a column of labels can mean a coefficient for every row."""
        widths = basis_widths | {key: len(levels) - 1 for key, levels in self._levels.items()}
        by_term = {
            str(term): math.prod(widths.get(factor.expr, 1) for factor in term.factors)
            for term in self._terms
        }
        if not by_term:
            raise InputError("The model has no coefficients. Keep the intercept, as in y ~ 1.")
        if sum(by_term.values()) > MOST_COEFFICIENTS:
            widest = _PLACEHOLDER.sub(self._name, max(by_term, key=by_term.__getitem__))
            raise InputError(
                f"The model has {sum(by_term.values()):,} coefficients or more, and at most "
                f"{MOST_COEFFICIENTS} can be fitted. {widest} has the most: drop it, or for a "
                "factor with many levels use a group intercept, (1|factor)."
            )

    def _name(self, match: re.Match[str]) -> str:
        key = f"v{match[1]}"
        label = self._variables[key].label
        if match[2] is None:
            return label
        level = self._levels[key][int(match[2])] if key in self._levels else match[2]
        return f"{label}[{spelt(level)}]"


def columns_of(expressions: tuple[Expression, ...], rows: Rows) -> list[str]:
    """The names of the columns that these expressions read, each once."""
    constants = CONSTANTS.keys() - set(rows.names)
    names = (name for expression in expressions for name in expression.names)
    return [name for name in dict.fromkeys(names) if name not in constants]


def _most_terms(tokens: Iterator[str]) -> int:
    """A bound on the terms that are made on the way to expanding these, up to a closing bracket."""
    total, term, last, sign = 0, 1, 1, ":"
    for token in tokens:
        if token == ")":
            break
        if token in ("+", "-"):
            total, term, sign = total + term, 1, ":"
        elif token in ("*", "/", ":", "%in%", "^", "**"):
            sign = token
        elif sign in ("^", "**"):
            term *= last ** (min(int(token), 20) - 1) if token.isdigit() and token != "0" else 1
        else:
            last = _most_terms(tokens) if token == "(" else 1
            term = term * last + (term + last) * (sign == "*") + term * (sign == "/")
    return total + term


def _levels_of(factor: pd.Categorical, variable: Expression) -> pd.Index:
    if len(factor.categories) < 2:
        raise InputError(
            f"{variable.label} is {str(factor.categories[0])!r} in every row that is used, so it "
            "can explain nothing. Drop it from the formula."
        )
    return factor.categories
