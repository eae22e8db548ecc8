"""Finding the separator and the header of a text table, whether of data or of draws.

If some column names are known, as they are from a formula, the header is the line that holds them.
Otherwise the table's shape must tell: the separator is the one that splits most lines alike, and
the header is the first line that is no title.
"""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from heldout.labels.identity import cleaned
from heldout.sources.opening import Line
from heldout.sources.text.numerals import MISSING, is_number
from heldout.support.errors import InputError

# The comma comes late because it may be the decimal mark, and the space because it is in words.
SEPARATORS = "\t;|, "
_SPACED_FIELD = re.compile(r'"((?:[^"]|"")*)"|(\S+)')


class Header(NamedTuple):
    position: int
    """The table starts at this position among the lines. One of draws may start with a draw."""
    separator: str
    """A space stands for any run of white space."""
    width: int
    """Each row has this many fields."""
    row_names: bool
    """If true, rows start with a name that has no heading, as those of R's write.table do."""


def find_header(
    lines: Sequence[Line], origin: str, wanted: Collection[str] = (), separators: str = SEPARATORS
) -> Header:
    """Find the header among a table's first lines that are not blank, by the `wanted` names."""
    if not lines:
        raise InputError(f"{origin} is empty: it has no rows. Check that it was saved.")
    texts = [text for _, text in lines]
    if (header := _header_by_names(texts, wanted, separators)) is not None:
        return header
    separator, width = _commonest_split(texts, separators)
    rows = [split(text, separator) for text in texts]
    start = _first_after_titles([number for number, _ in lines], rows, width)
    is_short = len(rows[start]) == width - 1
    row_names = is_short and _start_with_names(rows[start + 1 :], texts[-1], separator)
    return Header(start, separator, width, row_names)


def columns_held(fields: Iterable[str], wanted: Collection[str]) -> tuple[int, int]:
    """Count the wanted names among some fields: exactly, and apart from capitals.

    The second count finds the header of a table whose names are misspelt in the formula, so that
    the refusal can suggest the right ones.
    """
    found, names = set(map(cleaned, fields)), {cleaned(name) for name in wanted if name != "."}
    return len(found & names), len({*map(str.casefold, found)} & {*map(str.casefold, names)})


def split(text: str, separator: str) -> list[str]:
    """Split a line into fields, and take off their quotes."""
    if '"' not in text:
        return text.split() if separator == " " else text.split(separator)
    if separator == " ":
        return [bare or inner.replace('""', '"') for inner, bare in _SPACED_FIELD.findall(text)]
    try:
        return next(csv.reader([text], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        # The quotes do not pair up under this separator, which the field count will show.
        return [text]


def _header_by_names(texts: list[str], wanted: Collection[str], separators: str) -> Header | None:
    """Return the first line that holds the most wanted names, or None if no line holds any."""
    ranks = {}
    for separator in separators if wanted else ():
        rows = [split(text, separator) for text in texts]
        widths_below = Counter(map(len, rows))
        for at, fields in enumerate(rows):
            widths_below[len(fields)] -= 1
            if not any(held := columns_held(fields, wanted)):
                continue
            below, half = rows[at + 1 :], widths_below.total() / 2
            is_short = widths_below[len(fields) + 1] > half
            row_names = is_short and _start_with_names(below, texts[-1], separator)
            # A title may mention the columns too, but it does not split as the rows do.
            fits = row_names or widths_below[len(fields)] > half
            fits = fits or any(_has_numbers(row, fields, wanted) for row in below[:1])
            header = Header(at, separator, len(fields) + row_names, row_names)
            ranks[header] = (held, fits, len(fields) > 1, -at)
    return max(ranks, key=ranks.__getitem__, default=None)


def _has_numbers(row: list[str], header: list[str], wanted: Collection[str]) -> bool:
    """Say whether a row fits the header, and has a number in a column that is wanted."""
    return len(row) == len(header) and any(
        name.strip() in wanted and is_number(cell) for name, cell in zip(header, row, strict=True)
    )


def _start_with_names(rows: list[list[str]], last_line: str, separator: str) -> bool:
    """Say whether the spare field of rows that are longer than their header is a row's name.

    It could also be the empty one after a final separator, the second half of a number with a
    decimal comma, or a measurement whose heading is missing.
    """
    if not any(row[-1].strip() for row in rows):
        return False
    names, is_quoted = [row[0] for row in rows], last_line.startswith('"')
    are_distinct = len(set(names)) == len(names)
    if separator == ",":
        return is_quoted and are_distinct
    return is_quoted or (are_distinct and 2 * sum("." in name for name in names) < len(names))


def _commonest_split(texts: Sequence[str], separators: str) -> tuple[str, int]:
    """Return the separator that splits most lines alike, and the number of fields that it gives."""
    candidates = []
    for separator in separators:
        counts = [len(split(text, separator)) for text in texts]
        # Among equally common widths the later one wins, since titles come first.
        width, agreeing = Counter(reversed(counts)).most_common(1)[0]
        # A lone column of decimal commas, or of phrases, has a header that does not split.
        lone = counts[0] == 1 and _is_one_column(texts[1:], separator)
        if width > 1 and not lone:
            # One that splits every line alike is best, since a semicolon may be part of a value.
            always = separator != " " and agreeing == len(texts)
            candidates.append((always + (agreeing >= len(texts) / 2), separator, width))
    _, separator, width = max(candidates, key=lambda c: c[0], default=(0, separators[0], 1))
    return separator, width


def _is_one_column(rows: Sequence[str], separator: str) -> bool:
    """Say whether the commas in these lines are decimal marks, or the spaces are within labels."""
    if separator != " ":
        return separator == "," and all(re.fullmatch(r"-?\d+(,\d+)?|NA", r.strip()) for r in rows)
    # Labels such as "plot 7" or "New York City", unlike a row name and a value.
    fields = [split(row, " ") for row in rows]
    short = all(len(row) < 3 for row in fields) and all(r.lstrip()[0].isalpha() for r in rows)
    return short or not any(is_number(field) for row in fields for field in row)


def _first_after_titles(numbers: list[int], rows: list[list[str]], width: int) -> int:
    """Return the position of the first row that is not a title or a note above the table.

    `numbers` are the rows' line numbers, whose gaps show the blank lines.
    """
    filled = [sum(bool(field.strip()) for field in fields) for fields in rows]
    for at, fields in enumerate(rows[:-1]):
        words_follow = not any(is_number(field) or field in MISSING[1:] for field in rows[at + 1])
        # R's write.table leaves out the name of the row names.
        fits = len(fields) == width or (len(fields) == width - 1 and not words_follow)
        if width == 1:
            is_title = words_follow and is_number(rows[-1][0])
        elif filled[at] == 1 and fields[0].strip():
            is_title = words_follow or width > 2
        else:
            sparser = filled[at] + (not fields[0].strip()) < filled[at + 1]
            set_apart = numbers[at + 1] > numbers[at] + 1 or sparser or fields[0].startswith("#")
            is_title = (words_follow and set_apart and any(map(is_number, rows[-1]))) or (
                2 * filled[at] < max(filled) and not is_number(fields[0])
            )
        if fits and not is_title:
            return at
    return len(rows) - 1 if len(rows[0]) != width else 0
