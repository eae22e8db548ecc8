"""Typed columns from the cells of a data table, as people write them."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from heldout.core.types import Array
from heldout.sources.numerals import MISSING, Marks, is_number
from heldout.support.errors import InputError

_TEXT = np.dtypes.StringDType()
_SUMMARY = re.compile(r"(grand )?(totals?|sum|mean|average)( \(.*\))?:?", re.IGNORECASE)
_STATISTIC = re.compile(r"(s\.?[de]\.?|std?\.? ?(dev)?|median|min|max|n|count):?", re.IGNORECASE)
_UNITS = "%$\u20ac\u00a3"
_GROUPING = " '\u2019\u202f"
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
    names = _cleaned(header).tolist()
    if all(map(is_number, filter(None, names))):
        raise InputError(f"{origin} starts with numbers. Add a first line with the column names.")
    lines: list[int] = []
    batches = []
    rows = iter(rows)
    while batch := list(islice(rows, 20_000)):
        lines += [number for number, _ in batch]
        batches.append([_cleaned(cells) for cells in zip(*(r for _, r in batch), strict=True)])
    if not lines:
        return pd.DataFrame()
    columns = []
    for _ in names:
        columns.append(np.concatenate([pieces.pop(0) for pieces in batches]))
    _refuse_summary_rows(columns, lines, origin)
    _refuse_units_row(columns, lines[0], origin)
    marks = [Marks.of(_marked_cells(cells, lines)) for cells in columns]
    certain = {mark.certain for mark in marks if mark.certain}
    decimals = [mark.decimal(separator, origin, certain) for mark in marks]
    kept = [at for at, name in enumerate(names) if name or (columns[at] != "").any()]
    frame = pd.DataFrame(
        {at: _typed(columns[at], decimals[at], f"Column {names[at]!r} of {origin}") for at in kept}
    )
    frame.columns = [names[at] or f"column_{at + 1}" for at in kept]
    _refuse_sums(frame, lines[-1], origin)
    return frame


def _cleaned(cells: Sequence[str]) -> Array:
    """Labels that look the same must be one level, however an accent or a space was typed."""
    if not all(map(str.isascii, cells)):
        cells = [unicodedata.normalize("NFC", cell).replace("\u00a0", " ") for cell in cells]
    return np.strings.strip(np.array(cells, dtype=_TEXT))


def _refuse_summary_rows(columns: Sequence[Array], lines: Sequence[int], origin: str) -> None:
    """A spreadsheet's row of totals would otherwise be fitted as one more observation."""
    for cells in columns:
        row = len(cells) - 1
        while row > 0 and _STATISTIC.fullmatch(cells[row]):
            row -= 1
        if _SUMMARY.fullmatch(cells[row]) and (cells == cells[row]).sum() == 1:
            raise InputError(
                f"{origin}, line {lines[row]}: the row {cells[row]!r} is a summary, not an "
                "observation. Remove it."
            )


def _refuse_sums(frame: pd.DataFrame, line: int, origin: str) -> None:
    """Totals without a label: all that the last row holds are the sums of the rows above."""
    values = frame.loc[:, frame.iloc[-1].notna().to_numpy()]
    if values.empty or any(dtype.kind not in "iuf" for dtype in values.dtypes):
        return
    above, last = np.split(values.to_numpy(dtype=float), [-1])
    with np.errstate(invalid="ignore", over="ignore"):
        sums = np.nansum(above, axis=0)
    # Among a few small counts it happens by chance.
    if (np.abs(above) > 0).sum() >= 8 and np.allclose(last, sums, rtol=1e-9, atol=0) and sums.any():
        raise InputError(
            f"{origin}, line {line}: the last row is the sum of the others. Remove it, or move it "
            "up if it is an observation."
        )


def _refuse_units_row(columns: Sequence[Array], line: int, origin: str) -> None:
    tops = [cells[0] for cells in columns if len(cells) > 3 and all(map(is_number, cells[1:4]))]
    words = [top for top in tops if top not in MISSING]
    if len(words) > 1 and not any(re.match(r"\W*\d", top) for top in words):
        raise InputError(
            f"{origin}, line {line}: {words[0]!r} and {words[1]!r} stand above numbers, as units "
            "or a second header would. Remove that line."
        )


def _marked_cells(cells: Array, lines: Sequence[int]) -> Iterator[tuple[int, str]]:
    """The cells with a point or a comma, if the column holds mostly numbers."""
    present = [re.sub(f"[{_UNITS}{_GROUPING}]", "", c) for c in cells[:200] if c not in MISSING]
    if 2 * sum(map(is_number, present)) >= len(present):
        marked = (np.strings.find(cells, ".") >= 0) | (np.strings.find(cells, ",") >= 0)
        for row in map(int, np.flatnonzero(marked)):
            yield lines[row], cells[row].strip(_UNITS + _GROUPING)


def _typed(cells: Array, decimal: str, place: str) -> Any:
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
            present, numbers = _respelled(present, distinct, decimal, place)
    if numbers is not None and numbers.dtype.kind != "b" and _are_long_ids(present, numbers):
        numbers = numbers if numbers.dtype.kind == "i" and not missing.any() else None
    if numbers is not None and not missing.any():
        return numbers
    column = np.full(len(cells), np.nan, dtype=object if numbers is None else np.float64)
    column[~missing] = present if numbers is None else numbers
    return column


def _respelled(
    cells: Array, distinct: set[str], decimal: str, place: str
) -> tuple[Array, Array | None]:
    """Only a column that is mostly numbers is respelled, so that its stray word stands out."""
    plain = {cell: _plain_number(cell, decimal) for cell in distinct}
    spelled = [plain[cell] for cell in cells.tolist()]
    # Beside 2,5 and 2.5, nothing says what 1.250 is.
    two_marks = any(plain[cell] is None and is_number(cell) for cell in distinct)
    if two_marks or 2 * spelled.count(None) > len(spelled):
        return cells, None
    _refuse_mixed_units(sorted(cell for cell in distinct if float(plain[cell] or 0)), place)
    cells = np.array([new or old for new, old in zip(spelled, cells, strict=True)], _TEXT)
    return cells, _as_numbers(cells)


def _refuse_mixed_units(cells: Sequence[str], place: str) -> None:
    """Beside 0.5, 12% is not 12. A currency sign on only some amounts is harmless."""
    by_unit = {re.sub(f"[^{_UNITS}]", "", cell): cell for cell in cells}
    if "%" not in by_unit:
        by_unit.pop("", None)
    if len(by_unit) > 1:
        a, b, *_ = by_unit.values()
        raise InputError(f"{place} mixes units, as in {a!r} and {b!r}. Write them all in one.")


def _are_long_ids(cells: Array, numbers: Array) -> bool:
    """Whole numbers that floats would round, so that different groups would become one."""
    return bool((np.abs(numbers) > 2**53).any() and np.strings.isdigit(cells).all())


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
