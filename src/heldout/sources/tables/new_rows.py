"""New rows, rewritten in the terms of the rows that a model was fitted to.

A new table may give the same subject, day or category in another type or spelling. Each of its
labels is replaced here by the fitted label that it stands for, so that whatever follows can compare
labels exactly.
"""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from heldout.core.types import Indices
from heldout.labels.identity import cleaned, name_of, one_spelling, positions
from heldout.sources.tables.dates import readings_as_dates
from heldout.sources.tables.labels import distinct_labels, is_blank, relabelled
from heldout.sources.tables.request import Use, Uses
from heldout.sources.tables.rows import Rows, looks_numeric
from heldout.support.errors import InputError, concerning

_QUANTITIES = dict.fromkeys("iuf", "numbers") | {"M": "dates", "m": "durations"}


def quantity_in(column: pd.Series) -> str | None:
    """Say whether a column holds "numbers", "dates" or "durations". For labels, return None."""
    return _QUANTITIES.get(column.infer_objects().dtype.kind)


def in_terms_of(fitted: Rows, table: pd.DataFrame, uses: Uses) -> pd.DataFrame:
    """Return a new table with the types and the labels that its columns in use had when fitted."""
    new, rewritten = Rows.of(table), table.copy()
    codes = dict(fitted.table.attrs.get("codes", {}))
    for name, use in uses.items():
        column, own = new.column(name), fitted.column(name)
        if quantity_in(own) and (own_codes := new.codes(name)):
            column = column.astype(object).map(own_codes)
        if quantity_in(own) and Use.QUANTITY in use:
            column = _as_quantity(column, own, new)
        if not quantity_in(own) or Use.LABEL in use:
            with concerning(f"Column {name!r} of {new.origin}"):
                column = _as_fitted_labels(column, own, fitted.codes(name), new.codes(name))
        if fitted.codes(name):
            codes[cleaned(name)] = new.codes(name) | fitted.codes(name)
        rewritten[name] = column
    rewritten.attrs.update(codes=codes, level_order=fitted.table.attrs.get("level_order"))
    return rewritten


def _as_quantity(column: pd.Series, own: pd.Series, new: Rows) -> pd.Series:
    """Read text as the numbers that were fitted, and refuse a quantity of another kind."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    wanted, found = quantity_in(own), quantity_in(column)
    if wanted == "numbers" and not found and (looks_numeric(column) | column.isna()).all():
        return column if column.dtype.kind == "b" else pd.Series(new.numbers(column), column.index)
    if wanted == found == "dates":
        moments = pd.to_datetime(column, utc=True)
        return moments.dt.tz_convert(own.infer_objects().dt.tz)
    if wanted != found and (found or wanted != "numbers") and column.notna().any():
        raise InputError(
            f"Column {column.name!r} held {wanted} when the model was fitted, but in {new.origin} "
            f"it holds {found or 'text'}, such as {name_of(column.dropna().iloc[0])}. Give it "
            f"{wanted} there too."
        )
    return column


def _as_fitted_labels(
    column: pd.Series, own: pd.Series, own_codes: dict[str, Any], new_codes: dict[str, Any]
) -> pd.Series:
    """Replace each label by the fitted one that it stands for. Others stay, as new labels."""
    rows, labels = distinct_labels(column)
    _, known = distinct_labels(own)
    found = _positions_of_dates(labels, known, positions(labels, known))
    if (own_codes or new_codes) and not (own_codes and new_codes):
        # One file has the labels of a Stata or SPSS variable, and the other may have its codes.
        by_code = positions(_coded(labels, new_codes), _coded(known, own_codes))
        if (by_code == found)[found >= 0].all():
            found = by_code
    are_text = all(isinstance(label, str) for label in known)
    unseen = one_spelling(
        name_of(label) if are_text and not isinstance(label, str) else label for label in labels
    )
    unseen = [None if is_blank(label) else label for label in unseen]
    labels = [known[at] if at >= 0 else label for at, label in zip(found, unseen, strict=True)]
    column = relabelled(column, rows, labels)
    if not isinstance(own.dtype, pd.CategoricalDtype):
        return column.astype(object) if column.isna().all() else column
    levels = pd.Series([*known, *labels], dtype=object).dropna().unique().tolist()
    return column.astype(pd.CategoricalDtype(levels, own.cat.ordered))


def _coded(labels: Sequence[Any], codes: dict[str, Any]) -> list[Any]:
    return [codes.get(label, label) for label in labels]


def _positions_of_dates(labels: list[Any], known: list[Any], found: Indices) -> Indices:
    """Match the labels that are not `found` yet as dates, such as 31.01.2024 and 2024-01-31."""
    if (found >= 0).all():
        return found
    ours, theirs = readings_as_dates(labels), readings_as_dates(known)
    # Two tables that can both be read day first, or both month first, were written alike.
    orders = [(order, order) for order in ours if order in theirs] or product(ours, theirs)
    outcomes = [np.where(found >= 0, found, positions(ours[a], theirs[b])) for a, b in orders]
    if any((outcome != outcomes[0]).any() for outcome in outcomes):
        raise InputError(
            f"Its dates, such as {name_of(labels[0])}, cannot be matched with the fitted ones, "
            f"such as {name_of(known[0])}, since the day or the month could be first. Write both "
            "year first, as in 2024-01-31."
        )
    return outcomes[0] if outcomes else found
