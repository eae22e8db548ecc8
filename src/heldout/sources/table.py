"""A table of data to fit models to, from a file or a frame."""

import os
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from heldout.sources import limits
from heldout.sources.cells import frame_of_cells
from heldout.sources.delimited import find_start, open_table, wrong_width
from heldout.sources.grid import package_of
from heldout.sources.numerals import is_number
from heldout.sources.opening import first_bytes, read_lines, refusing_damage
from heldout.support.errors import InputError


def read_table(data: Any) -> pd.DataFrame:
    """A frame of our own from a CSV, TSV, xlsx or Parquet file, a frame or a dict of arrays.

    A number column with a stray word in it stays text. For a file, `attrs["origin"]` is its name.
    """
    is_file = isinstance(data, str | os.PathLike)
    origin = os.fspath(data) if is_file else "The table"
    frame = _read_file(Path(data).expanduser()) if is_file else _from_object(data)
    frame.columns = [str(name) for name in frame.columns]
    for name, count in Counter(frame.columns).items():
        if count > 1:
            raise InputError(f"{origin} has {count} columns called {name!r}. Rename all but one.")
    if frame.empty:
        raise InputError(
            f"{origin} has no rows of data. It needs column names and rows below them."
        )
    if is_file:
        frame.attrs["origin"] = Path(data).name
    return frame


def _from_object(data: Any) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame):
        return data.copy()
    if package_of(data) == "polars" and hasattr(data, "lazy"):
        return pd.DataFrame({column.name: _from_polars(column) for column in data.lazy().collect()})
    if isinstance(data, np.ndarray) and data.dtype.names:
        data = {name: data[name] for name in data.dtype.names}
    if not isinstance(data, Mapping):
        raise InputError(
            f"Cannot use a value of type {type(data).__name__} as a table. Give a file's path, a "
            "pandas or Polars frame, or a dict of columns."
        )
    columns = {}
    for name, values in data.items():
        try:
            if np.ndim(values) != 1:
                raise ValueError
            # By position: pandas would align Series on their indexes, and fill the gaps with NaN.
            columns[name] = pd.Series(values).reset_index(drop=True)
        except (ValueError, TypeError) as error:
            raise InputError(f"Column {name!r} must be a flat list or array of values.") from error
    if len({len(column) for column in columns.values()}) > 1:
        lengths = ", ".join(f"{name} has {len(column):,}" for name, column in columns.items())
        raise InputError(f"The columns differ in length: {lengths}. Give each a value per row.")
    return pd.DataFrame(columns, copy=True)


def _from_polars(column: Any) -> Any:
    """Through NumPy, since Polars's own conversion needs pyarrow."""
    kind = type(column.dtype).__name__
    if kind == "Enum":
        return pd.Categorical(column.to_list(), categories=column.dtype.categories.to_list())
    as_float = kind == "Decimal" or (kind == "Boolean" and column.null_count())
    return (column.cast(float) if as_float else column).to_numpy()


def _read_file(path: Path) -> pd.DataFrame:
    if not path.is_file():
        raise InputError(f"No such file: {str(path)!r}. Check the path and the working folder.")
    start = first_bytes(path)
    if start.startswith(b"PAR1"):
        with refusing_damage(path, "Parquet"):
            return pd.read_parquet(path)
    if start.startswith(b"PK\x03\x04"):
        return _read_workbook(path)
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{path} is an old or encrypted Excel file. Save it as .xlsx or CSV.")
    table = open_table(read_lines(path, errors="strict"), str(path), comments=False)
    header = table.header()

    def checked(line: tuple[int, str]) -> tuple[int, list[str]]:
        fields = table.fields(line)
        if len(fields) < len(header) or any(map(str.strip, fields[len(header) :])):
            raise wrong_width(str(path), line[0], len(header), len(fields))
        return line[0], fields[: len(header)]

    rows = map(checked, table.below_header(str(path)))
    return frame_of_cells(header, rows, table.separator, str(path))


def _read_workbook(path: Path) -> pd.DataFrame:
    import zipfile

    import openpyxl

    with refusing_damage(path, "an Excel workbook"), path.open("rb") as file:
        expanded = sum(member.file_size for member in zipfile.ZipFile(file).infolist())
        limits.check_expansion(str(path), path.stat().st_size, expanded)
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        sheets = {s.title: _filled_rows(s) for s in book.worksheets if s.sheet_state == "visible"}
    tables = {title: rows for title, rows in sheets.items() if _holds_numbers(rows)}
    if len(tables) > 1:
        raise InputError(
            f"{path} has tables on several sheets: {', '.join(map(repr, tables))}. Save the one "
            "you mean as CSV, or pass pandas.read_excel(path, sheet_name=...)."
        )
    rows = next(iter(tables.values()), None) or max(sheets.values(), key=len, default=[])
    if not rows:
        return pd.DataFrame()
    used = sorted({at for _, cells in rows for at, cell in enumerate(cells) if cell})
    rows = [(n, [cells[at] if at < len(cells) else "" for at in used]) for n, cells in rows]
    start = find_start(rows[:60], len(used))
    return frame_of_cells(rows[start][1], rows[start + 1 :], ",", str(path))


def _filled_rows(sheet: Any) -> list[tuple[int, list[str]]]:
    # Some programs record a wrong size for the sheet, which would cut its rows short.
    sheet.reset_dimensions()
    return [
        (number, [_as_text(cell) for cell in cells])
        for number, cells in enumerate(sheet.iter_rows(values_only=True), 1)
        if any(cell is not None and str(cell).strip() for cell in cells)
    ]


def _as_text(cell: object) -> str:
    text = "" if cell is None else str(cell)
    # A fourth decimal keeps a true 1.234 from being taken for a number in the thousands.
    return text + "0" * (isinstance(cell, float) and text[-4:-3] == "." and "e" not in text)


def _holds_numbers(rows: list[tuple[int, list[str]]]) -> bool:
    """Whether a sheet is data, and not notes about it."""
    return sum(any(map(is_number, cells)) for _, cells in rows[:60]) > max(len(rows[:60]) / 2, 1)
