"""A formula learnt from one table, which turns that table or any other into arrays."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from heldout.core.types import Array, Flags, Floats, Indices
from heldout.regression.formula.aliases import Aliases
from heldout.regression.formula.coding import ColumnBlock, coded, without_overlap
from heldout.regression.formula.evaluation import Evaluator
from heldout.regression.formula.factors import combinations_of, joined_names, level_name
from heldout.regression.formula.functions import CONSTANTS
from heldout.regression.formula.parsing import (
    MOST_COEFFICIENTS,
    TOO_MANY_TERMS,
    Expression,
    Formula,
)
from heldout.sources.tables.rows import Rows
from heldout.support.errors import InputError
from heldout.support.wording import listing

# The variables that a column multiplies, each with its level or basis function.
_Column = list[tuple[int, int]]


@dataclass(frozen=True, eq=False)
class GroupingFactor:
    """The groups of (1|g) or (1|a:b): their `levels`, and in `codes` each row's level."""

    label: str
    levels: pd.Index
    codes: Indices

    @classmethod
    def of(cls, grouping: tuple[Expression, ...], evaluator: Evaluator) -> "GroupingFactor":
        parts = [evaluator.categories(part) for part in grouping]
        first, codes = combinations_of(parts)
        levels = pd.MultiIndex.from_arrays([np.asarray(part)[first] for part in parts])
        return cls(":".join(part.label for part in grouping), levels, codes)

    @property
    def names(self) -> list[str]:
        """Name each group. Those of a:b have the two labels, joined by a colon."""
        return joined_names([tuple(map(level_name, level)) for level in self.levels], ":", {})

    def codes_in(self, fitted: "GroupingFactor") -> Indices:
        """Number each row's group as `fitted` does, and new groups after those."""
        numbers = {tuple(map(level_name, level)): code for code, level in enumerate(fitted.levels)}
        unseen = itertools.count(len(fitted.levels))
        found = [numbers.get(tuple(map(level_name, level))) for level in self.levels]
        return np.array([next(unseen) if code is None else code for code in found])[self.codes]


class FormulaDesign:
    """Turns rows into the design matrix and the offset of a formula's right side."""

    def __init__(self, formula: Formula) -> None:
        self.formula = formula
        if len(formula.terms) > MOST_COEFFICIENTS:
            raise InputError(TOO_MANY_TERMS)
        if not (formula.terms or formula.intercept):
            raise InputError("The model has no coefficients. Keep the intercept, as in y ~ 1.")
        used = sorted({place for term in formula.terms for place in term})
        self._variables = {place: formula.variables[place] for place in used}
        self._levels: dict[int, pd.Index] = {}
        self._columns: list[_Column] = []
        self.learnt: dict[str, Any] = {}
        self.names: list[str] = []
        self.dropped: list[str] = []
        """The names of the columns that `drop_aliased` left out."""
        self._aliases: Aliases | None = None

    @property
    def term_ends(self) -> list[int]:
        """Each term's columns end with the last one that multiplies all of its variables."""
        kept = np.ones(len(self._columns), bool) if self._aliases is None else self._aliases.kept
        counts = zip(self._columns, np.cumsum(kept).tolist(), strict=True)
        ends = {frozenset(dict(column)): end for column, end in counts}
        return [ends[frozenset(term)] for term in self.formula.terms]

    @property
    def baselines(self) -> dict[str, str]:
        """Map each factor to its first level, where some term sets the other levels against it."""
        pairs = [(frozenset(dict(column)), *pair) for column in self._columns for pair in column]
        with_first = {(term, place) for term, place, part in pairs if part == 0}
        return {
            self._variables[place].label: level_name(self._levels[place][0])
            for term, place, _ in pairs
            if place in self._levels and (term, place) not in with_first
        }

    def matrix(self, rows: Rows) -> Floats:
        """Build the design matrix. The first call settles the levels, the bases and `names`."""
        matrix = self._every_column(rows)
        if self._aliases is None:
            return matrix
        if not (estimable := self._aliases.estimable(matrix)).all():
            used = columns_of(tuple(self._variables.values()), rows)
            first = int(np.argmin(estimable))
            shown = ", ".join(f"{name} = {rows.column(name).iloc[first]}" for name in used)
            rows.refuse(
                ~estimable,
                "A row's levels must be a combination whose effect the fitted rows show",
                np.full(len(rows), shown, dtype=object),
                "Leave such rows out, or fit a model without that interaction.",
            )
        return matrix[:, self._aliases.kept]

    def estimable(self, rows: Rows) -> Flags:
        """Mark the rows that `matrix` accepts, which are those outside any empty cell."""
        if self._aliases is None:
            return np.ones(len(rows), dtype=bool)
        return self._aliases.estimable(self._every_column(rows))

    def drop_aliased(self, matrix: Floats, *, only_empty: bool = False) -> Floats:
        """Return the fitted rows' matrix without the columns that empty cells make redundant.

        As R's lm does, drop each column of a factor's interaction that earlier columns give.
        """
        droppable = np.array(
            [len(one) > 1 and any(v in self._levels for v, _ in one) for one in self._columns]
        )
        self._aliases = Aliases.find(matrix, droppable, only_empty=only_empty)
        if self._aliases is None:
            return matrix
        names, kept = np.array(self.names, dtype=object), self._aliases.kept
        self.names, self.dropped = names[kept].tolist(), names[~kept].tolist()
        return matrix[:, kept]

    def _every_column(self, rows: Rows) -> Floats:
        evaluator = Evaluator(rows, self.learnt)
        values = {place: self._values(place, evaluator) for place in self._variables}
        if not self._columns:
            self._columns = self._choose_columns(values)
            self.names = [self._name(column, values) for column in self._columns]
        matrix = np.empty((len(rows), len(self._columns)))
        for j, column in enumerate(self._columns):
            product = np.ones(len(rows))
            for place, part in column:
                if place in self._levels:
                    product *= values[place] == part
                else:
                    product *= values[place].reshape(len(rows), -1)[:, part]
            matrix[:, j] = product
        return matrix

    def offset(self, rows: Rows) -> Floats:
        evaluator = Evaluator(rows, self.learnt)
        return sum(map(evaluator.numbers, self.formula.offsets), np.zeros(len(rows)))

    def _values(self, place: int, evaluator: Evaluator) -> Array:
        """Return a variable's numbers, or each row's position among a factor's fitted levels."""
        variable = self._variables[place]
        if not self._columns:
            value = evaluator.variable(variable)
            if isinstance(value, pd.Categorical):
                self._levels[place] = _levels_of(value, variable)
        elif place in self._levels:
            value = evaluator.categories(variable)
        elif isinstance(value := evaluator.variable(variable), pd.Categorical):
            value = evaluator.numbers(variable)
        if not isinstance(value, pd.Categorical):
            return value

        levels = self._levels[place]
        codes = levels.get_indexer(value.categories)[value.codes]
        if (codes < 0).any():
            evaluator.rows.refuse(
                codes < 0,
                f"{variable.label} must be a level that was fitted",
                np.asarray(value),
                f"Those are {listing(levels.tolist())}.",
            )
        return codes

    def _choose_columns(self, values: dict[int, Array]) -> list[_Column]:
        factors = self._levels
        sizes = {v: len(factors[v]) if v in factors else x[0].size for v, x in values.items()}
        blocks = coded(self.formula.terms, factors, intercept=self.formula.intercept)
        # Refuse before building: a column of labels can mean a coefficient for every row.
        widest = max(reversed(blocks), key=lambda block: block.width(sizes, factors))
        at_least = sum(ColumnBlock(block.variables).width(sizes, factors) for block in blocks)
        self._check_width(max(at_least, widest.width(sizes, factors)), widest)
        blocks = without_overlap(blocks)
        self._check_width(sum(block.width(sizes, factors) for block in blocks), widest)
        return [
            list(zip(block.variables, parts, strict=True))
            for block in blocks
            for parts in block.columns(sizes, factors)
        ]

    def _check_width(self, width: int, widest: ColumnBlock) -> None:
        if width > MOST_COEFFICIENTS:
            term = ":".join(self._variables[place].label for place in widest.variables)
            raise InputError(
                f"The model has {width:,} coefficients or more, and at most {MOST_COEFFICIENTS} "
                f"can be fitted. {term} has the most: drop it, or for a factor "
                "with many levels use a group intercept, (1|factor)."
            )

    def _name(self, column: _Column, values: dict[int, Array]) -> str:
        def name(place: int, part: int) -> str:
            label = self._variables[place].label
            if place in self._levels:
                return f"{label}[{level_name(self._levels[place][part])}]"
            return label if values[place].ndim == 1 else f"{label}[{part + 1}]"

        return ":".join(itertools.starmap(name, column)) or "Intercept"


def columns_of(expressions: tuple[Expression, ...], rows: Rows) -> list[str]:
    """Name the columns that these expressions read, each once."""
    constants = CONSTANTS.keys() - set(rows.names)
    names = (name for expression in expressions for name in expression.names)
    return [name for name in dict.fromkeys(names) if name not in constants]


def _levels_of(factor: pd.Categorical, variable: Expression) -> pd.Index:
    if len(factor.categories) < 2:
        raise InputError(
            f"{variable.label} is {str(factor.categories[0])!r} in every row that is used, so it "
            "can explain nothing. Drop it from the formula."
        )
    return factor.categories
