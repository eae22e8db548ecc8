"""Reading a table as some formulas need it, and choosing its rows."""

import ast
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from heldout.core.survey import SurveyDesign
from heldout.families.family import is_count
from heldout.labels.observations import Observations
from heldout.labels.options import per_observation
from heldout.labels.survey import Survey
from heldout.regression.formula.evaluation import AS_FACTOR, AS_ORDERED
from heldout.regression.formula.gaps import Gaps
from heldout.regression.formula.parsing import Formula, function_of
from heldout.results.finding import Finding
from heldout.sources.tables.new_rows import quantity_in
from heldout.sources.tables.request import Use, Uses, use_of
from heldout.sources.tables.rows import Rows, lookalikes
from heldout.support.errors import InputError
from heldout.support.wording import counted, listing

_OF_LABELS = (*AS_FACTOR, *AS_ORDERED, "as.character", "interaction", "relevel")
_MOST_COUNTED = 2_000_000


def uses_in_all(formulas: Iterable[Formula], *options: Any) -> Uses:
    """Join the uses of several formulas, and of the options that name a column."""
    named = {option: Use.QUANTITY for option in options if isinstance(option, str)}
    return joined([*map(uses_of, formulas), named])


def joined(each: Sequence[Uses]) -> Uses:
    """Give each column every use that any of these has for it."""
    uses = {name: Use.NONE for own in each for name in own}
    for own, name in product(each, uses):
        uses[name] |= use_of(name, own)
    return uses


def uses_like(fitted: Rows, columns: list[str], formulas: Iterable[Formula]) -> Uses:
    """Return how to read these columns of a new table, so that they match the fitted ones."""
    uses, own = {}, uses_in_all(formulas)
    for name in columns:
        column, use = fitted.column(name), own.get(name) or Use.QUANTITY
        if quantity_in(column) in ("dates", "durations"):
            uses[name] = use | Use.QUANTITY
        else:
            uses[name] = use if column.infer_objects().dtype.kind in "biuf" else Use.TEXT
    return uses


def repeated(rows: Rows, counts: Any) -> Rows:
    """Return each row as often as it was seen. `counts` is a column, or a value for each row."""
    if isinstance(counts, str):
        name, column = f"Column {counts!r} gives the counts, so it", rows.column(counts)
    else:
        given = per_observation(counts, Observations(Rows.of(rows.table).layout()), "counts")
        name, column = "Each count", pd.Series(np.asarray(given)[rows.used], name="counts")
    values = rows.numbers(column)
    if (bad := ~is_count(values)).any():
        remedy = "A count is how many times a row was seen; survey weights are not counts."
        rows.refuse(bad, f"{name} must be a whole number of 0 or more", values, remedy)
    if not 0 < values.sum() <= _MOST_COUNTED:
        raise InputError(
            f"The counts add up to {values.sum():,.0f}, and from 1 to {_MOST_COUNTED:,} "
            "observations can be used. For larger totals, fit a poisson model to the counts, or "
            "a binomial one."
        )
    return Rows(rows.table, np.repeat(rows.used, values.astype(np.intp)), repeats=True)


def uses_of_survey(survey: Survey | None) -> Uses:
    """Return the columns that a survey names."""
    if survey is None:
        return {}
    parts = (survey.strata, Use.LABEL), (survey.psu, Use.LABEL), (survey.weights, Use.QUANTITY)
    return {part: use for part, use in parts if isinstance(part, str)}


def surveyed(rows: Rows, survey: Survey) -> tuple[Rows, SurveyDesign]:
    """Return those of the rows that have a weight, and their design within the whole table's."""
    whole = Rows.of(rows.table)
    design = survey.design(
        Observations(whole.layout(), column=whole.values),
        rows.used,
        lambda row: f"{whole.describe(row)} of {whole.origin}",
    )
    weighted = np.flatnonzero(design.row_weights)
    return Rows(rows.table, rows.used[weighted]), design.take(weighted)


def column_of_counts(rows: Rows, others: Collection[str]) -> str | None:
    """Name the column that says how often each of these rows is repeated, apart from `others`.

    It finds the column behind counts=table["n"]. Equal counts would match any constant column, so
    they name none.
    """
    used, counts = np.unique(rows.used, return_counts=True)
    for name in rows.names if len(np.unique(counts)) > 1 else ():
        # A column that the formula does not use may be unreadable.
        with suppress(InputError):
            column = Rows(rows.table, used).column(name)
            if name not in others and quantity_in(column) and np.array_equal(column, counts):
                return name
    return None


def complete_rows(table: pd.DataFrame, gaps: Gaps, remark: str) -> tuple[Rows, tuple[Finding, ...]]:
    """Return the rows that have none of the `gaps`, and a finding if that leaves some out."""
    lost = np.any([np.zeros(len(table), dtype=bool), *gaps.values()], axis=0)
    rows, dropped = Rows(table, np.flatnonzero(~lost)), np.flatnonzero(lost)
    if not lost.any():
        return rows, ()
    names = listing([repr(name) for name, missing in gaps.items() if missing.any()])
    if len(rows) == 0:
        raise InputError(f"Every row of {rows.origin} lacks a value in {names}. Use other columns.")
    places = listing((dropped[:8] + 1).tolist(), total=len(dropped))
    message = (
        f"Left out {counted(len(dropped), 'row')} of {len(table):,} with a missing value in "
        f"{names} (counting from 1: {places}). {remark}"
    )
    return rows, (Finding("dropped_rows", message),)


def similar_levels(rows: Rows, columns: list[str]) -> tuple[Finding, ...]:
    sets = [
        f"{listing([repr(level) for level in levels])} in {name}"
        for name in columns
        for levels in lookalikes(rows.column(name))
    ]
    message = (
        "Labels that differ only in capitals or spaces, or in how a sign is typed, were fitted "
        f"as separate levels: {listing(sets, most=3)}. If they mean the same, spell them alike."
    )
    return (Finding("similar_levels", message),) if sets else ()


def uses_of(formula: Formula) -> Uses:
    """Return how a formula uses each column, from the response on. A dot is kept as a name."""
    predictors = formula.predictors
    uses: dict[str, Use] = {}
    for expression in (formula.response, *predictors):
        is_group = expression in formula.grouping
        for name, use in _uses_in(expression.tree, Use.LABEL if is_group else Use.QUANTITY):
            uses[name] = uses.get(name, Use.NONE) | use
    subtracted = [name for one in formula.variables if one not in predictors for name in one.names]
    dot = uses.get(".", Use.NONE)
    outside_dot = {name: uses.get(name, Use.NONE) for name in subtracted}
    return {name: use | dot for name, use in uses.items()} | outside_dot


def _uses_in(node: ast.AST, use: Use) -> Iterator[tuple[str, Use]]:
    if isinstance(node, ast.Name):
        yield node.id, use
        return
    parts = list(ast.iter_child_nodes(node))
    use = Use.QUANTITY
    if isinstance(node, ast.Call):
        parts.remove(node.func)
        use = Use.LABEL if function_of(node) in _OF_LABELS else use
    elif isinstance(node, ast.Compare) and any(map(_is_text, ast.walk(node))):
        use |= Use.LABEL
    for part in parts:
        yield from _uses_in(part, use)


def _is_text(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)
