"""Typed columns from the cells of a data table, as people write them."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from heldout.core.types import Array
from heldout.sources.delimited import MISSING, Marks, is_number
from heldout.support.errors import InputError

_TEXT = np.dtypes.StringDType()
_SUMMARY = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)
_UNITS = "%$\u20ac\u00a3"
_GROUPING = " '\u2019\u00a0\u202f"
_SPELLINGS = {
    mark: re.compile(
        rf"[-+]?(\d*|[1-9]\d{{0,2}}([{other}{_GROUPING}]\d{{3}})+)([{mark}]\d*)?(?<=[\d{mark}])"
        r"([eE][-+]?\d+)?"
    )
    for mark, other in ((".", ","), (",", "."))
}


def frame_of_cells(
    header: Sequence[str], rows: Iterable[tuple[int, Sequence[str]]], separator: str, origin: str
) -> pd.DataFrame:
    """`rows` are a line number and as many cells as the header has."""
    names = [name.strip() for name in header]
    if all(map(is_number, filter(None, names))):
        raise InputError(f"{origin} starts with numbers. Add a first line with the column names.")
    lines: list[int] = []
    batches = []
    rows = iter(rows)
    while batch := list(islice(rows, 20_000)):
        lines += [number for number, _ in batch]
        batches.append([_stripped(cells) for cells in zip(*(r for _, r in batch), strict=True)])
    if not lines:
        return pd.DataFrame()
    columns = []
    for _ in names:
        columns.append(np.concatenate([pieces.pop(0) for pieces in batches]))
    _refuse_summary_row(columns, lines[-1], origin)
    marks = [Marks.of(_marked_cells(cells, lines)) for cells in columns]
    certain = {mark.certain for mark in marks if mark.certain}
    decimals = [mark.decimal(separator, origin, certain) for mark in marks]
    kept = [at for at, name in enumerate(names) if name or (columns[at] != "").any()]
    frame = pd.DataFrame({at: _typed(columns[at], decimals[at]) for at in kept})
    frame.columns = [names[at] or f"column_{at + 1}" for at in kept]
    return frame


def _stripped(cells: Sequence[str]) -> Array:
    return np.strings.strip(np.array(cells, dtype=_TEXT))


def _refuse_summary_row(columns: Sequence[Array], line: int, origin: str) -> None:
    """A spreadsheet's row of totals would otherwise be fitted as one more observation."""
    for cells in columns:
        if _SUMMARY.fullmatch(cells[-1]) and (cells == cells[-1]).sum() == 1:
            raise InputError(
                f"{origin}, line {line}: the row {cells[-1]!r} is a summary, not an observation. "
                "Remove it."
            )


def _marked_cells(cells: Array, lines: Sequence[int]) -> Iterator[tuple[int, str]]:
    """The cells with a point or a comma, if the column holds mostly numbers."""
    present = [re.sub(f"[{_UNITS}{_GROUPING}]", "", c) for c in cells[:200] if c not in MISSING]
    if 2 * sum(map(is_number, present)) >= len(present):
        marked = (np.strings.find(cells, ".") >= 0) | (np.strings.find(cells, ",") >= 0)
        for row in map(int, np.flatnonzero(marked)):
            yield lines[row], cells[row].strip(_UNITS + _GROUPING)


def _typed(cells: Array, decimal: str) -> Any:
    missing = np.logical_or.reduce([cells == word for word in MISSING])
    present = cells[~missing]
    numbers = None
    if decimal == "." or (np.strings.find(present, ".") < 0).all():
        numbers = _as_numbers(present if decimal == "." else np.strings.replace(present, ",", "."))
    if numbers is None:
        distinct = set(present.tolist())
        if {word.lower() for word in distinct} <= {"true", "false"}:
            numbers = np.array([word.lower() == "true" for word in present.tolist()])
        else:
            plain = {cell: _plain_number(cell, decimal) for cell in distinct}
            # Only a column that is mostly numbers is respelled, so that its stray word stands out.
            spelled = [plain[cell] for cell in present.tolist()]
            if 2 * spelled.count(None) <= len(spelled):
                present = np.array([a or b for a, b in zip(spelled, present, strict=True)], _TEXT)
                numbers = _as_numbers(present)
    if numbers is not None and not missing.any():
        return numbers
    column = np.full(len(cells), np.nan, dtype=object if numbers is None else np.float64)
    column[~missing] = present if numbers is None else numbers
    return column


def _as_numbers(cells: Array) -> Array | None:
    # Python reads 1_2 as twelve.
    if (np.strings.find(cells, "_") >= 0).any():
        return None
    for dtype in (np.int64, np.float64):
        try:
            return cells.astype(dtype)
        except (ValueError, OverflowError):
            continue
    return None


def _plain_number(cell: str, decimal: str) -> str | None:
    """'1234.5' for '1.234,5 %', so that a formatted number does not become a factor's level."""
    text = re.sub(rf"^([-+]?)[{_UNITS}]\s*|\s*[{_UNITS}]$", r"\1", cell.replace("\u2212", "-"))
    if not _SPELLINGS[decimal].fullmatch(text) or not re.search(r"\d", text):
        return None
    return re.sub(rf"[^-+\deE{decimal}]", "", text).replace(",", ".")
