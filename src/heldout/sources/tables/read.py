"""A table of data to fit models to, from a file or a frame."""

import os
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from heldout.labels.identity import cleaned, name_of, refuse_rounded
from heldout.sources.opening import first_bytes, open_bytes
from heldout.sources.tables.archives import ZIP, decompressed, is_workbook, on_disk, unzipped
from heldout.sources.tables.cells import TextCells, cell_place
from heldout.sources.tables.columns import parsed_table
from heldout.sources.tables.dates import as_times
from heldout.sources.tables.frames import frame_of, read_parquet
from heldout.sources.tables.labels import unified
from heldout.sources.tables.packages import read_labelled
from heldout.sources.tables.r_frames import read_r
from heldout.sources.tables.request import Hints, Use, Uses, use_of
from heldout.sources.tables.text import read_text
from heldout.sources.tables.totals import refuse_totals
from heldout.support.errors import InputError

_SIGNATURES = {
    "Parquet": rb"PAR1",
    "zip": ZIP,
    "old Excel": rb"\xd0\xcf\x11\xe0",
    "Stata": rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01",
    "SPSS": rb"\$FL[23]",
    "R": rb"(RDX[23]\n)?X\n\0",
}


def read_table(data: Any, uses: Uses | None = None, **overrides: Any) -> pd.DataFrame:
    """Make a frame of our own from a file, standard input ("-"), a frame or a dict of arrays.

    `uses` names the columns that are wanted, and by default all are. `overrides` are the fields of
    `Hints`. For a file, `attrs["origin"]` is its name. Take columns out with `column_of`.
    """
    uses, hints = {".": Use.QUANTITY} if uses is None else uses, Hints(**overrides)
    if not isinstance(data, str | os.PathLike):
        _refuse_sheet("The table", hints)
        frame = _from_frame(frame_of(data), "The table", uses, hints)
        frame.attrs["indexed"] = isinstance(data, pd.DataFrame)
        return frame
    origin = "standard input" if data == "-" else os.fspath(data)
    with on_disk(data) as path:
        found = _read_file(path, origin, uses, hints)
    if isinstance(found, TextCells):
        frame = _from_cells(found, uses, hints)
    else:
        frame = _from_frame(found, origin, uses, hints)
    frame.attrs.update(origin=Path(origin).name, indexed=False)
    return frame


def _read_file(
    path: Path, origin: str, uses: Uses, hints: Hints, *, was_zipped: bool = False
) -> TextCells | pd.DataFrame:
    start = first_bytes(path)
    kind = next((kind for kind, pattern in _SIGNATURES.items() if re.match(pattern, start)), None)
    if kind == "old Excel":
        raise InputError(f"{origin} is an old or encrypted Excel file. Save it as .xlsx or CSV.")
    if kind == "R":
        return read_r(path, origin, uses, hints)
    if kind != "zip":
        _refuse_sheet(origin, hints)
    if kind is None:
        with open_bytes(path) as file:
            return read_text(file.read(), origin, uses, hints)
    with decompressed(path) as plain:
        if kind == "Parquet":
            return read_parquet(plain, origin)
        if kind != "zip":
            return read_labelled(plain, origin, kind)
        if is_workbook(plain, origin):
            from heldout.sources.tables.workbook import read_workbook

            return read_workbook(plain, origin, uses, hints)
        if was_zipped:
            raise InputError(f"{origin} holds another archive. Unzip it, and give the table.")
        with unzipped(plain, origin) as member:
            return _read_file(member, origin, uses, hints, was_zipped=True)


def _refuse_sheet(origin: str, hints: Hints) -> None:
    if hints.sheet is not None:
        raise InputError(f"{origin} is not a workbook, so it has no sheets. Leave out the sheet.")


def _from_cells(cells: TextCells, uses: Uses, hints: Hints) -> pd.DataFrame:
    cells = replace(cells, names=_checked_names(cells.names, len(cells.lines), cells.origin, uses))
    frame = parsed_table(cells, uses, hints)
    in_use = [n for n in dict.fromkeys([*uses, *frame]) if n in frame and use_of(n, uses)]
    for name in in_use:
        frame[name] = _checked_labels(frame[name], use_of(name, uses), cells.origin)
    numeric = [name for name in in_use if frame[name].dtype.kind in "if"]
    if numeric and numeric[0] == in_use[0] and not hints.keep_totals:
        refuse_totals(
            cells, [frame[name].to_numpy(np.float64, na_value=np.nan) for name in numeric]
        )
    return frame


def _from_frame(frame: pd.DataFrame, origin: str, uses: Uses, hints: Hints) -> pd.DataFrame:
    """Check a frame's names, and give its labels one spelling and its dates one type."""
    frame.columns = _checked_names([str(name) for name in frame.columns], len(frame), origin, uses)
    for name, column in frame.items():
        if use := use_of(name, uses):
            column = _checked_labels(column, use, origin)
            if Use.QUANTITY in use and column.dtype.kind not in "biufc":
                place = partial(cell_place, f"{origin}, row", range(1, len(frame) + 1), name)
                column = _with_times(column, place, hints.date_format)
            frame[name] = column
    return frame


def _checked_labels(column: pd.Series, use: Use, origin: str) -> pd.Series:
    """Give the labels in a column one spelling, unless they are to be matched with fitted ones."""
    if column.dtype == object and not all(map(pd.api.types.is_hashable, column)):
        raise InputError(
            f"Column {column.name!r} of {origin} holds lists or other collections. Give it one "
            "number or label a row."
        )
    if use & (Use.LABEL | Use.TEXT):
        refuse_rounded(column.dropna().to_numpy(), f"Column {column.name!r} of {origin}")
    if column.dtype == np.float16:
        # pandas cannot make a factor of these.
        column = column.astype(np.float32)
    is_quantity = column.dtype.kind == "f" and Use.LABEL not in use
    return column if is_quantity or Use.TEXT in use else unified(column)


def _with_times(
    column: pd.Series, place: Callable[[int], str], date_format: str | None
) -> pd.Series:
    """Turn dates of any type into datetimes in UTC, and times of day into durations."""
    kind = pd.api.types.infer_dtype(column)
    if kind == "period":
        return pd.Series(pd.PeriodIndex(column).to_timestamp(), column.index)
    if kind in ("date", "datetime"):
        return pd.to_datetime(column.astype(object), utc=True).dt.tz_localize(None)
    if kind == "time":
        column = column.astype(object).map(name_of, na_action="ignore")
    times = as_times(column, place, date_format) if kind in ("string", "time") else None
    return column if times is None else times


def _checked_names(names: list[str], n_rows: int, origin: str, uses: Uses) -> list[str]:
    """Refuse repeated names, and spell those that look like the formula's as it does."""
    spellings = {cleaned(name): name for name in uses if name not in names}
    names = [spellings.get(cleaned(name), name) for name in names]
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"{origin} has {count} columns called {name!r}. Rename all but one.")
    if not n_rows or not names:
        raise InputError(
            f"{origin} has no rows of data. It needs column names and rows below them."
        )
    return names
