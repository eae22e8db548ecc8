"""How numbers are spelled in text tables: missing values, decimal marks and thousands."""

import re
from collections.abc import Iterable, Sequence

from heldout.support.errors import InputError

MISSING = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "missing")

_NUMBER = re.compile(r"[-+\u2212]?(\d[\d.,]*|[.,]\d+|inf(inity)?)(e[-+]?\d+)?", re.IGNORECASE)
_SIGN = "[-+\u2212]?"
GROUPING = " '\u2019\u00a0\u202f"
"""The characters that may separate thousands, besides a point or a comma."""
SPELLINGS = {
    mark: rf"{_SIGN}((\d+|[1-9]\d?\d?([{other}{GROUPING}]\d\d\d)+)([{mark}]\d*)?|[{mark}]\d+)"
    rf"([eE][-+]?\d+)?|{_SIGN}(?i:inf|infinity)"
    for mark, other in (".,", ",.")
}
"""The pattern of a number under each decimal mark, in a syntax that Python and Arrow share."""
EITHER_WAY = {mark: rf"{_SIGN}[1-9]\d?\d?[{mark}]\d\d\d" for mark in ".,"}
"""The patterns of numbers such as 1.234, whose mark could be decimal or separate thousands."""


def is_number(field: str) -> bool:
    return _NUMBER.fullmatch(field.strip()) is not None


def mark_shown(cells: Sequence[str]) -> str | None:
    """Return the decimal mark that fits all of these numbers, if only one does."""
    marks = [m for m in ".," if all(re.fullmatch(SPELLINGS[m], cell) for cell in cells)]
    return marks[0] if len(marks) == 1 else None


def usual_mark(separator: str) -> str:
    """Return the likelier decimal mark. Spreadsheets write semicolons where it is the comma."""
    return "," if separator == ";" else "."


def reads_two_ways(place: str, cell: str, remedy: str) -> InputError:
    return InputError(
        f"{place}: {cell!r} could be a decimal or a number in the thousands. Save it with decimal "
        f"points and no thousands separators, {remedy}"
    )


def decimal_mark(cells: Iterable[tuple[int, str]], separator: str, origin: str) -> str:
    """Return the mark of a table of draws, which the first cell that shows one settles.

    Each cell comes with the number of its line.
    """
    usual, doubtful = usual_mark(separator), None
    for number, cell in cells:
        if "." not in cell and "," not in cell:
            continue
        if mark := mark_shown([cell]):
            return mark
        if doubtful is None and any(re.fullmatch(one, cell) for one in EITHER_WAY.values()):
            doubtful = number, cell
    if doubtful and usual not in doubtful[1]:
        number, cell = doubtful
        raise reads_two_ways(f"{origin}, line {number}", cell, "and commas between the fields.")
    return usual
