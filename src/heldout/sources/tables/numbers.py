"""Numbers, as people and spreadsheets write them."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heldout.core.types import Flags
from heldout.sources.tables.cells import HEAD, TextCells
from heldout.sources.tables.request import overriding
from heldout.sources.text.numerals import (
    EITHER_WAY,
    GROUPING,
    SPELLINGS,
    is_number,
    mark_shown,
    reads_two_ways,
    usual_mark,
)
from heldout.support.errors import InputError

Decimals = dict[str, str]
"""For the point of 1.234 and the comma of 1,234, the table's decimal mark, where that is known."""

_UNIT = "[%$\u20ac\u00a3]"


def matching(cells: pa.Array, pattern: str) -> Flags:
    """Mark the cells that match a pattern from end to end. Missing ones do not."""
    found = pc.match_substring_regex(cells, f"^(?:{pattern})$")
    return found.fill_null(False).to_numpy(zero_copy_only=False)


def decimals_of(cells: TextCells, given: str | None) -> Decimals:
    """Find the table's decimal mark: the one `given`, or shown by its first rows, or usual."""
    shown = set(given or "")
    for column in [] if given else cells.columns[:HEAD]:
        marked = [cell for cell in column[:HEAD].to_pylist() if "." in cell or "," in cell]
        if all(map(is_number, marked)) and (mark := mark_shown(marked)):
            shown.add(mark)
    # Between commas, one column of quoted "1,5" does not make 1.234 a number in the thousands.
    if len(shown) == 1 and (given or cells.separator != "," or "." in shown):
        return dict.fromkeys(".,", shown.pop())
    usual = usual_mark(cells.separator)
    return {} if shown else {usual: usual}


def plain_numbers(
    cells: pa.Array, decimals: Decimals, place: Callable[[int], str]
) -> tuple[pa.Array, Flags] | None:
    """Respell numbers as -1234.5, and mark the cells that are numbers. If few are, give None."""
    for mark, other in (".,", ",."):
        if decimals.get(mark) == mark and not pc.any(pc.match_substring(cells, other)).as_py():
            plain = pc.replace_substring(cells, mark, ".")
            with suppress(pa.ArrowInvalid):
                # The first rows are tried alone, since a cast that fails is slow.
                plain[:HEAD].cast(pa.float64())
                return plain, ~np.isnan(plain.cast(pa.float64()).to_numpy(zero_copy_only=False))
    present = len(cells) - cells.null_count
    if 2 * matching(cells, r"[^\pL]*\pN[^\pL]*([eE][-+]?\d+)?|-?(?i:inf)").sum() < present:
        return None
    bare = cells
    if matching(cells, r".*[^\d.,].*").any():
        bare = _without_signs(cells)
    fits = {mark: matching(bare, spelling) for mark, spelling in SPELLINGS.items()}
    if 2 * (fits["."] | fits[","]).sum() < max(present, 1):
        return None
    mark = _decimal_mark(bare, fits, decimals, place)
    if bare is not cells:
        _refuse_mixed_units(cells, fits[mark] & ~matching(bare, "[0.,]+"), place)
    plain = pc.replace_substring_regex(bare, f"[{'.,'.replace(mark, '')}{GROUPING}]", "")
    return pc.if_else(fits[mark], pc.replace_substring(plain, mark, "."), cells), fits[mark]


def _without_signs(cells: pa.Array) -> pa.Array:
    """Take off currency and percent signs, and write every kind of minus as a hyphen."""
    # Only cells with full-width characters are normalised, which would make 10² into 102.
    if (wide := matching(cells, ".*[\uff01-\uff5e].*")).any():
        cells = pc.if_else(wide, pc.utf8_normalize(cells, "NFKC"), cells)
    cells = pc.replace_substring(cells, "\u2212", "-")
    cells = pc.replace_substring_regex(cells, rf"\s*{_UNIT}\s*", "")
    # Beside ordinary negatives, an accountant's (2.5) or 2.5- must mean something else.
    if matching(cells, r"-.*\d.*").any():
        return cells
    return pc.replace_substring_regex(cells, r"^\(([\d.][^()]*)\)$|^(\d.*)-$", r"-\1\2")


def _decimal_mark(
    cells: pa.Array, fits: dict[str, Flags], decimals: Decimals, place: Callable[[int], str]
) -> str:
    """Return a column's decimal mark. `fits` marks the cells that are numbers under each mark."""
    point, comma = fits["."] & ~fits[","], fits[","] & ~fits["."]
    if point.any() and comma.any():
        first, second = sorted([int(point.argmax()), int(comma.argmax())])
        raise InputError(
            f"{place(second)}: {cells[second].as_py()!r} has another decimal mark than "
            f"{cells[first].as_py()!r} above it. Use one mark in a column."
        )
    if point.any() or comma.any():
        return "." if point.any() else ","
    marks = set()
    for mark in ".,":
        if not (doubtful := matching(cells, EITHER_WAY[mark])).any():
            continue
        if mark not in decimals:
            row = int(doubtful.argmax())
            raise reads_two_ways(place(row), cells[row].as_py(), "or " + overriding("--decimal"))
        marks.add(decimals[mark])
    return marks.pop() if marks else "."


def _refuse_mixed_units(cells: pa.Array, amounts: Flags, place: Callable[[int], str]) -> None:
    """Refuse two currencies, or percentages among plain numbers, since 12% may there be 0.12."""
    rows = np.flatnonzero(amounts)
    units = pc.replace_substring_regex(cells.take(rows), f"[^{_UNIT[1:]}", "")
    found = pc.unique(units).to_pylist()
    found = found if "%" in found else [unit for unit in found if unit]
    if len(found) > 1:
        a, b = (int(rows[units.index(unit).as_py()]) for unit in found[:2])
        raise InputError(
            f"{place(b)}: the column mixes units, as in {cells[a].as_py()!r} and "
            f"{cells[b].as_py()!r}. Write them all in one."
        )
