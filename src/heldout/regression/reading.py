"""Reading a table as some formulas need it, and choosing its rows."""

import ast
from collections.abc import Iterable, Iterator
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from heldout.families.family import is_count
from heldout.labels.observations import Observations
from heldout.labels.options import per_observation
from heldout.regression.formula.parsing import Formula, function_of
from heldout.results.finding import Finding
from heldout.sources.tables.request import Use, Uses, use_of
from heldout.sources.tables.rows import Rows, lookalikes
from heldout.support.errors import InputError
from heldout.support.wording import counted, listing

_OF_LABELS = ("factor", "as.factor", "C", "ordered", "interaction", "relevel")
_MOST_COUNTED = 2_000_000


def uses_in_all(formulas: Iterable[Formula], *options: Any) -> Uses:
    """Join the uses of several formulas, and of the options that name a column."""
    named = {option: Use.QUANTITY for option in options if isinstance(option, str)}
    each = [*map(uses_of, formulas), named]
    uses = {name: Use.NONE for own in each for name in own}
    for own, name in product(each, uses):
        uses[name] |= use_of(name, own)
    return uses


def uses_like(fitted: Rows, columns: list[str], formulas: Iterable[Formula]) -> Uses:
    """Return the uses that give new rows text and dates where the fitted rows had them."""
    uses, own = {}, uses_in_all(formulas)
    for column in map(fitted.column, columns):
        if isinstance(column.iloc[0], str):
            uses[column.name] = Use.TEXT
        elif column.dtype.kind == "M":
            uses[column.name] = Use.QUANTITY
        else:
            uses[column.name] = own.get(column.name) or Use.QUANTITY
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
            "observations can be fitted. For larger totals, fit a poisson model to the counts, or "
            "a binomial one."
        )
    return Rows(rows.table, np.repeat(rows.used, values.astype(np.intp)), repeats=True)


def complete_rows(
    table: pd.DataFrame, columns: list[str], remark: str
) -> tuple[Rows, tuple[Finding, ...]]:
    """Return the rows with a value in all of the columns, and a finding if that leaves some out."""
    everything = Rows.of(table)
    rows = everything.complete(columns)
    if len(rows) == len(table):
        return rows, ()
    gaps = listing([repr(name) for name in dict.fromkeys(columns) if table[name].isna().any()])
    if len(rows) == 0:
        raise InputError(f"Every row of {rows.origin} lacks a value in {gaps}. Use other columns.")
    dropped = np.setdiff1d(everything.used, rows.used)
    places = listing((dropped[:8] + 1).tolist(), total=len(dropped))
    message = (
        f"Left out {counted(len(dropped), 'row')} of {len(table):,} with a missing value in {gaps} "
        f"(counting from 1: {places}). {remark}"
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
