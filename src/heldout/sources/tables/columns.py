"""Parsing cells of text as numbers, dates or labels. Columns not in use are parsed on demand."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from heldout.labels.identity import beyond_floats, cleaned
from heldout.sources.tables.cells import TextCells, cell_place
from heldout.sources.tables.dates import as_dates, as_times
from heldout.sources.tables.numbers import Decimals, decimals_of, matching, plain_numbers
from heldout.sources.tables.request import Hints, Use, Uses, use_of
from heldout.sources.text.numerals import MISSING
from heldout.support.errors import InputError

_UNPARSED = pd.ArrowDtype(pa.large_string())
# Among numbers these mean that there is none. Among labels they are labels.
_NO_NUMBER = (*MISSING, ".", "None", "na", "NAN", "Missing")
_NO_LABEL = tuple(word for word in MISSING if word not in ("null", "missing"))


def parsed_table(cells: TextCells, uses: Uses, hints: Hints) -> pd.DataFrame:
    """Make a frame in which the columns in use are parsed, and the others stay text."""
    columns, decimals = {}, decimals_of(cells, hints.decimal)
    for name, column in zip(cells.names, cells.columns, strict=True):
        if use := use_of(name, uses):
            place = partial(cell_place, f"{cells.origin}, line", cells.lines, name)
            columns[name] = _values(name, column, use, decimals, place, hints.date_format)
        else:
            columns[name] = pd.array(column, dtype=_UNPARSED)
    frame = pd.DataFrame(columns)
    frame.attrs["decimals"] = decimals
    return frame


def column_of(table: pd.DataFrame, name: str) -> pd.Series:
    """Return a column. One that was not in use when the file was read is taken as labels."""
    column = table[name]
    if "decimals" not in table.attrs or column.dtype != _UNPARSED:
        return column
    numbers = range(1, len(table) + 1)
    place = partial(cell_place, f"{table.attrs['origin']}, data row", numbers, name)
    values = _values(name, pa.array(column), Use.LABEL, table.attrs["decimals"], place)
    return pd.Series(values, name=name).set_axis(column.index)


def _values(
    name: str,
    cells: pa.Array,
    use: Use,
    decimals: Decimals,
    place: Callable[[int], str],
    date_format: str | None = None,
) -> Any:
    """Read a column as numbers, logicals or times if most cells are such, and else as labels."""
    if Use.TEXT in use:
        return _labels(cells)
    filled = _without(cells, _NO_NUMBER)
    if filled.null_count == len(filled):
        return np.full(len(cells), np.nan)
    may_be_dates = Use.QUANTITY in use
    # Dates such as 20240131 would pass for numbers.
    compact = may_be_dates and date_format and matching(filled, r"\d{8}").any()
    if compact and (dates := as_dates(_labels(filled, name), place, date_format)) is not None:
        return dates
    if (found := plain_numbers(filled, decimals, place)) is not None:
        plain, is_number = found
        if not (n_words := len(filled) - filled.null_count - is_number.sum()):
            return _numbers(cells, filled, plain, use)
        if use == Use.QUANTITY and n_words == 1 and filled[0].is_valid and not is_number[0]:
            raise InputError(
                f"{place(0)}: {cells[0].as_py()!r} stands above numbers, as a unit or a second "
                "header would. Remove that line, or correct the cell."
            )
        # The column stays text, and the formula refuses the stray word with its row.
        return _labels(plain if use == Use.QUANTITY else cells)
    if {c.lower() for c in pc.unique(filled).drop_null()[:9].to_pylist()} <= {"true", "false"}:
        truth = pc.equal(pc.utf8_lower(filled), "true")
        return (truth.cast(pa.float64()) if truth.null_count else truth).to_numpy(False, True)
    times = as_times(_labels(filled, name), place, date_format) if may_be_dates else None
    return _labels(cells) if times is None else times


def _numbers(cells: pa.Array, filled: pa.Array, plain: pa.Array, use: Use) -> Any:
    """Convert a column in which every cell is a number.

    `cells` are as written, `filled` have nulls where they are missing, and `plain` are spelt as
    Arrow reads numbers. Labels stay text if numbers would merge two of them, as 1.1 and 1.10.
    """
    numbers = plain.cast(pa.float64())
    values = numbers.to_numpy(zero_copy_only=False, writable=True)
    whole = (
        pc.replace_substring_regex(plain, r"^(-?\d+)\.0+$", r"\1") if Use.LABEL in use else plain
    )
    is_whole = np.isnan(values) | (values == np.floor(values))
    if is_whole.all() and (matching(whole, r"-?\d{1,18}") | np.isnan(values)).all():
        numbers = whole.cast(pa.int64())
        if not numbers.null_count:
            values = numbers.to_numpy(zero_copy_only=False, writable=True)
        elif beyond_floats(values).any():
            values = pd.array(numbers.to_pylist())
    # Months may be written 01 or 1, but 01 beside 1 and 1.1 is a code.
    coded = not is_whole.all() and matching(filled, r"0\d+").any()
    if Use.LABEL in use or coded:
        merged = pc.count_distinct(whole).as_py() > pc.count_distinct(numbers).as_py()
        rounded = values.dtype.kind == "f" and matching(filled, r"\d{16,}").any()
        if merged or (rounded and use == Use.LABEL):
            return _labels(cells).astype("category") if coded else _labels(cells)
    return values


def _labels(cells: pa.Array, name: str | None = None) -> pd.Series:
    """Return the cells as cleaned text, with NaN for the words that mean a missing label."""
    encoded = _without(cells, _NO_LABEL).dictionary_encode()
    levels = np.array([*map(cleaned, encoded.dictionary.to_pylist()), np.nan], dtype=object)
    return pd.Series(levels[encoded.indices.fill_null(-1).to_numpy()], name=name)


def _without(cells: pa.Array, missing: tuple[str, ...]) -> pa.Array:
    return pc.if_else(pc.is_in(cells, pa.array(missing, cells.type)), None, cells)
