"""The completions of a table's rows, under a joint model that is learnt from the fitted rows."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy

from heldout.core.types import Flags, Floats, Indices
from heldout.regression.formula.design import GroupingFactor, columns_of
from heldout.regression.formula.evaluation import Evaluator
from heldout.regression.formula.parsing import Expression
from heldout.regression.imputation.columns import Factor, Number
from heldout.regression.imputation.joint import Encoded, JointModel, Nodes, contrasts, count_nodes
from heldout.regression.imputation.tilt import Tilt
from heldout.regression.reading import uses_in_all
from heldout.regression.specification import Specification
from heldout.sources.tables.new_rows import quantity_in
from heldout.sources.tables.request import Use
from heldout.sources.tables.rows import Rows, looks_numeric
from heldout.support.errors import InputError
from heldout.support.wording import counted, listing

# A number with no more values than this, such as an indicator, is imputed as a factor.
_MOST_LEVELS = 3
# Every combination of the levels that a row lacks is weighed in each round of EM.
_MOST_COMBINATIONS = 4096
MOST_COMPLETIONS = 1_000_000
"""Sampling evaluates each about 10,000 times, which takes minutes at this size."""
# Beyond this many parameters, the independence sampler gives way to one ten times as slow.
_MOST_TILTS = 30
# At most about this share of the columns that vary within groups is taken for a group's own value.
_BY_CHANCE = 0.001
# Multiples of the golden ratio spread evenly over the unit interval, however many there are.
_GOLDEN = (math.sqrt(5) - 1) / 2

Column = Factor | Number


class Completed(NamedTuple):
    """The completions of some rows, in the order of the rows that are their `owners`."""

    rows: Rows
    owners: Indices
    log_weights: Floats
    """These are at a tilt of 0, and lack the constant that makes each row's weights sum to 1."""
    statistics: Floats
    """These are (completion, k), and a `Tilt` gives their coefficients in the log weights."""


@dataclass(frozen=True, eq=False)
class Imputer:
    """The model of a regression's predictors. It never reads the response."""

    specification: Specification
    fitted: Rows
    factors: tuple[Factor, ...]
    numbers: tuple[Number, ...]
    seen: dict[Expression, Any]
    """Each expression's value in the fitted rows that have all of its columns."""
    learnt: dict[str, Any]
    weights: Floats
    """The weight of each fitted row, which is 1 unless they are a survey's."""

    @classmethod
    def learn(cls, specification: Specification, rows: Rows) -> "Imputer":
        """Put the predictors on their scales, or refuse those that cannot be imputed."""
        names = specification.plain_predictors(rows)
        observed = {name: rows.complete([name]) for name in names}
        for name, own in observed.items():
            if len(own) == 0:
                raise InputError(
                    f"Column {name!r} of {rows.origin} is empty in every row that has an outcome, "
                    "so there is nothing to impute it from. Take it out of the formula."
                )
        learnt: dict[str, Any] = {}
        seen = _observed_values(specification, rows, names, learnt)
        uses, factors, numbers = uses_in_all(specification.formulas.values()), [], []
        # A column is regressed on those before it, so the best observed come first.
        for name in sorted(names, key=lambda name: (-len(observed[name]), name)):
            if Use.LABEL in uses[name] or not _is_measured(observed[name].column(name)):
                factors.append(Factor.learn(name, observed[name]))
            else:
                is_possible = partial(_is_possible, name, rows, seen, learnt)
                numbers.append(Number.learn(name, observed[name], is_possible))
        return cls(
            specification, rows, tuple(factors), tuple(numbers), seen, learnt, np.ones(len(rows))
        )

    @cached_property
    def n_missing(self) -> dict[str, int]:
        """The number of gaps in each column of the fitted table that has any."""
        rows = self._distinct
        names = self.specification.plain_predictors(rows)
        return {name: n for name in names if (n := int(rows.column(name).isna().sum()))}

    def lacking(self, rows: Rows) -> Flags:
        """Mark the rows that have a gap to be imputed."""
        gaps = (rows.column(column.name).isna().to_numpy() for column in self._columns)
        return np.any([np.zeros(len(rows), dtype=bool), *gaps], axis=0)

    def describe(self, rows: Rows) -> str:
        """Count the fitted rows' gaps, as in "5 missing values in 4 rows (3 of x and 2 of z)"."""
        n_rows = len(np.unique(rows.used[self.lacking(rows)]))
        each = listing([f"{n:,} of {name}" for name, n in self.n_missing.items()], most=12)
        total = counted(sum(self.n_missing.values()), "missing value")
        return f"{total} in {counted(n_rows, 'row')} ({each})"

    def completed(self, rows: Rows, fineness: Indices) -> Completed:
        """Return the rows' completions at which the formula is defined."""
        nodes = self._model.nodes(self._encoded(rows), fineness)
        copies = replace(rows, used=rows.used[nodes.owners], repeats=True)
        names = [name for name in self.specification.columns(rows) if name in rows.names]
        table = pd.DataFrame({name: copies.column(name).reset_index(drop=True) for name in names})
        table.attrs = rows.table.attrs
        gaps = table.isna()
        values = np.hstack([nodes.values.codes, nodes.values.scores]).T
        for column, own in zip(self._columns, values, strict=True):
            if gaps[column.name].any():
                table[column.name] = column.filled(copies, own)

        completed = Completed(Rows.of(table), nodes.owners, nodes.log_weights, self._slopes(nodes))
        possible = np.ones(len(table), dtype=bool)
        for factor, codes in zip(self.factors, nodes.values.codes.T.astype(np.intp), strict=True):
            possible &= ~(factor.is_lone[codes] & gaps[factor.name].to_numpy())
        for expression, seen in self.seen.items():
            if (imputed := gaps[columns_of((expression,), rows)].any(axis=1).to_numpy()).any():
                value = Evaluator(completed.rows, self.learnt).per_row(expression)
                possible &= _is_like(value, seen) | ~imputed
        return keeping(completed, possible, rows)

    def filled(self, rows: Rows, among: Completed | None = None) -> Rows:
        """Return the rows with one completion each, which is in effect a random one.

        Such rows have about the spread of complete data, so they place the knots and scale the
        priors. The choice depends on the predictors, and not on the rows' order. `among`
        limits it to some of the completions.
        """
        if not (lacking := self.lacking(rows)).any():
            return rows
        if self.specification.has_serial_residuals:
            rows.refuse(
                lacking,
                "With ar() on a normal response no predictor can be imputed, since it would move "
                "its neighbours' residuals too",
                np.full(len(rows), "a gap", dtype=object),
                "Leave such rows out, as missing='drop' does: ar() allows for uneven times.",
            )
        _observed_values(self.specification, rows, [c.name for c in self._columns], self.learnt)
        completed = among or self.completed(rows, np.zeros(len(rows), dtype=np.intp))
        order = np.lexsort(np.hstack(self._encoded(rows)).round(9).T)
        marks = (np.argsort(order) + 0.5) * _GOLDEN % 1
        weights = np.exp(completed.log_weights)
        ends = np.cumsum(weights / np.bincount(completed.owners, weights)[completed.owners])
        chosen = np.zeros(len(rows.table), dtype=np.intp)
        chosen[rows.used] = np.searchsorted(ends, np.arange(len(rows)) + marks)
        table = rows.table.copy(deep=False)
        for name in (column.name for column in self._columns):
            if rows.column(name).isna().any():
                table[name] = completed.rows.column(name).iloc[chosen].array
        return replace(rows, table=table)

    @cached_property
    def _distinct(self) -> Rows:
        """Each fitted row once, however often `counts` repeats it."""
        return replace(self.fitted, used=np.unique(self.fitted.used))

    @property
    def _columns(self) -> tuple[Column, ...]:
        return (*self.factors, *self.numbers)

    @property
    def _sizes(self) -> tuple[int, ...]:
        return tuple(len(factor.levels) for factor in self.factors)

    @cached_property
    def _model(self) -> JointModel:
        rows = self._encoded(self.fitted)
        n_features = rows.given.shape[1] + sum(self._sizes) - len(self.factors) + len(self.numbers)
        for name, n_missing in self.n_missing.items():
            if (n_observed := len(self._distinct) - n_missing) <= n_features:
                raise InputError(
                    f"Column {name!r} of {self.fitted.origin} has {counted(n_observed, 'value')}, "
                    f"and over {n_features} are needed to impute it from the other predictors. "
                    "Take it out of the formula, or use fewer predictors."
                )
        return JointModel.learn(rows, self._sizes, self.weights)

    def _encoded(self, rows: Rows) -> Encoded:
        """Put rows on the model's scales, and refuse those that lack too much."""
        values = np.column_stack([column.encoded(rows) for column in self._columns])
        codes, scores = np.hsplit(values, [len(self.factors)])
        combinations = np.where(np.isnan(codes), self._sizes, 1.0).prod(axis=1)
        if (too_many := combinations > _MOST_COMBINATIONS).any():
            rule = f"The levels that a row lacks may have {_MOST_COMBINATIONS:,} combinations"
            rows.refuse(too_many, rule, combinations, "Drop such rows, or merge rare levels.")
        n_nodes = count_nodes(combinations, np.isnan(scores).sum(axis=1))
        if (total := int(n_nodes[n_nodes > 1].sum())) > MOST_COMPLETIONS:
            raise InputError(
                f"The gaps of {rows.origin} need {total:,} completions, and at most "
                f"{MOST_COMPLETIONS:,} can be summed. Use a sample of the rows, or take the "
                "column with most gaps out of the formula."
            )
        given = np.column_stack([np.ones(len(rows)), *self._group_means(rows)])
        return Encoded(given, codes, scores)

    def _group_means(self, rows: Rows) -> Iterator[Floats]:
        """Yield, for each grouping and incomplete column, its mean in the group's other rows.

        The means are of the fitted rows. One more row at the overall mean is counted in each, which
        shrinks those of small groups and defines those of new ones.
        """
        fitted = self._distinct
        terms = [term for one in self.specification.formulas.values() for term in one.groups]
        for grouping in dict.fromkeys(term.grouping for term in terms):
            groups = GroupingFactor.of(grouping, Evaluator(fitted, self.learnt))
            codes = GroupingFactor.of(grouping, Evaluator(rows, self.learnt)).codes_in(groups)
            for column in (one for one in self._columns if one.name in self.n_missing):
                known = ~np.isnan(values := column.encoded(fitted))
                _check_varies_within(groups, column.name, values, fitted)
                features = values[known, None]
                if isinstance(column, Factor):
                    features = contrasts(len(column.levels))[values[known].astype(np.intp)]
                own = np.zeros((len(fitted), 1 + features.shape[1]))
                own[known] = np.column_stack([np.ones(len(features)), features - features.mean(0)])
                totals = np.zeros((max(len(groups.levels), codes.max() + 1), own.shape[1]))
                np.add.at(totals, groups.codes, own)
                others = totals[codes]
                if rows.table is fitted.table:
                    others -= own[np.searchsorted(fitted.used, rows.used)]
                yield others[:, 1:] / (others[:, :1] + 1)

    @cached_property
    def _tilted(self) -> tuple[Indices, Indices]:
        """The parameters of the tilt, as pairs of a feature and one that it is regressed on.

        They are each incomplete column's intercept and slopes, the slopes of other columns on it,
        and its variance, which pairs it with itself. If those are too many, the slopes stay fixed.
        """
        widths = [size - 1 for size in self._sizes] + [1] * len(self.numbers)
        n_given = self._encoded(self.fitted).given.shape[1]
        place = np.r_[np.zeros(n_given, int), np.repeat(np.arange(len(widths)) + 1, widths)]
        has_gaps = np.array([False, *(one.name in self.n_missing for one in self._columns)])[place]
        slopes = (place[:, None] > place) & (has_gaps[:, None] | has_gaps) & (place > 0)[:, None]
        main = np.diag(has_gaps & (place > len(self.factors)))
        main[:, 0] = has_gaps
        later, earlier = np.nonzero(main | slopes if (main | slopes).sum() <= _MOST_TILTS else main)
        return later, earlier

    def _slopes(self, nodes: Nodes) -> Floats:
        """Return the derivative of each node's log density in each parameter of the tilt."""
        features, (later, earlier) = self._model.features(nodes.values), self._tilted
        residuals = self._model.residuals(features)[:, later]
        return np.where(later == earlier, residuals**2 - 1, residuals * features[:, earlier])

    @cached_property
    def tilt(self) -> Tilt:
        """The joint model's sampled parameters, scaled by what the predictors alone say of them.

        Their Fisher information is estimated by the cross products of the rows' derivatives. About
        one row's worth is added, so that it can be inverted.
        """
        slopes = self._row_slopes
        information = (slopes.T * self.weights) @ slopes + np.eye(slopes.shape[1])
        return Tilt.of(information, *self._tilted)

    @property
    def tilt_scores(self) -> Floats:
        """The derivatives of the log density of each fitted row's predictors, as (row, tilt)."""
        return self._row_slopes @ self.tilt.root.T

    @cached_property
    def _row_slopes(self) -> Floats:
        """The derivatives of `_slopes` for each fitted row, averaged over its completions."""
        rows = self._encoded(self.fitted)
        nodes = self._model.nodes(rows, np.zeros(len(self.fitted), dtype=np.intp))
        weighted = np.exp(nodes.log_weights)[:, None] * self._slopes(nodes)
        return np.add.reduceat(weighted, np.unique(nodes.owners, return_index=True)[1])


def keeping(completed: Completed, possible: Flags, rows: Rows) -> Completed:
    """Return the `possible` completions of these rows, or refuse a row that has none."""
    if (stranded := np.bincount(completed.owners, possible) == 0).any():
        rows.refuse(
            stranded,
            "The formula must be defined at some likely value of a row's missing predictors",
            np.full(len(rows), "none", dtype=object),
            "Check that row's other values, or drop it.",
        )
    copies, owners, log_weights, statistics = completed
    copies = replace(copies, used=copies.used[possible])
    return Completed(copies, owners[possible], log_weights[possible], statistics[possible])


def _is_measured(column: pd.Series) -> bool:
    """Say whether a column without gaps holds a quantity, even as text, and not a few codes."""
    is_plain = not isinstance(column.dtype, pd.CategoricalDtype)
    is_number = quantity_in(column) or (is_plain and looks_numeric(column).all())
    return bool(is_number and column.nunique() > _MOST_LEVELS)


def _observed_values(
    specification: Specification, rows: Rows, names: Sequence[str], learnt: dict[str, Any]
) -> dict[Expression, Any]:
    """Evaluate each expression of the named columns where they are observed, adding to `learnt`.

    A bad value is thereby refused in its own row, before any copies are made.
    """
    values = {}
    for expression in specification.predictors:
        own = [name for name in columns_of((expression,), rows) if name in names]
        if own and len(complete := rows.complete(own)):
            values[expression] = Evaluator(complete, learnt).variable(expression)
    return values


def _is_like(value: Any, seen: Any) -> Flags:
    """Mark the rows in which an expression is a finite number, or a level that was `seen`."""
    if isinstance(seen, pd.Categorical):
        return pd.Series(np.asarray(value, dtype=object)).isin(list(seen.categories)).to_numpy()
    if isinstance(value, pd.Series):
        return value.notna().to_numpy()
    return np.isfinite(np.asarray(value, dtype=np.float64).reshape(len(value), -1).sum(axis=1))


def _is_possible(
    name: str, rows: Rows, seen: dict[Expression, Any], learnt: dict[str, Any], values: Floats
) -> bool:
    """Say whether the expressions of one column alone are defined at all of these values."""
    evaluator = Evaluator(Rows.of(pd.DataFrame({name: values})), learnt)
    own = (one for one in seen if name in one.names and columns_of((one,), rows) == [name])
    try:
        return all(_is_like(evaluator.per_row(one), seen[one]).all() for one in own)
    except InputError:
        return False


def _check_varies_within(groups: GroupingFactor, name: str, values: Floats, rows: Rows) -> None:
    """Refuse to impute, row by row, a value that all the rows of a group must share.

    Such a column never varies within a group, or is recorded at most once in each. Either sign
    counts only if a column that varies from row to row would hardly ever show it by chance.
    """
    column = pd.Series(values)
    by_group = column.groupby(groups.codes)
    n_known, sizes = by_group.count().to_numpy(), by_group.size().to_numpy()
    if n_known.max() > 1:
        of_a_tie = np.square(column.value_counts(normalize=True)).sum()
        chance = of_a_tie ** np.maximum(n_known - 1, 0).sum()
    else:
        chance = scipy.special.bdtr(1, sizes, column.notna().mean()).prod()
    if by_group.nunique().max() == 1 and chance < _BY_CHANCE:
        lacking = np.array(groups.names)[np.unique(groups.codes[np.isnan(values)])].tolist()
        raise InputError(
            f"Column {name!r} of {rows.origin} has one value for each {groups.label}, which cannot "
            f"be imputed row by row. It has gaps for {listing(lacking, most=4)}. Copy each group's "
            "value into all of its rows, and drop the groups that have none."
        )
