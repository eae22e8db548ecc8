"""How a text table was saved: its separator, its decimal mark and where it starts."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from heldout.sources import limits
from heldout.support.errors import InputError

Line = tuple[int, str]
"""A line's number, from 1, and its text."""

MISSING = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "missing")

# The comma comes late because it may be the decimal mark, and the space because it is in words.
_SEPARATORS = ("\t", ";", "|", ",", " ")
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 60, 2**22
_NUMBER = re.compile(r"[-+\u2212]?(\d[\d.,]*|[.,]\d+|inf(inity)?)(e[-+]?\d+)?", re.IGNORECASE)
_BLANK = re.compile(r'[\s,;|"]*')
_SPACED_FIELD = re.compile(r'"((?:[^"]|"")*)"|(\S+)')
_DECIMALS = {
    mark: re.compile(
        rf"[-+\u2212]?(\d*|\d{{1,3}}([{other}\s'\u2019]\d{{3}})+)[{mark}]\d+([eE][-+]?\d+)?"
    )
    for mark, other in ((".", ","), (",", "."))
}
_EITHER_WAY = re.compile(r"[-+\u2212]?[1-9]\d{0,2}[.,]\d{3}")


@dataclass(frozen=True)
class Table:
    separator: str
    """A space stands for any run of white space."""
    width: int
    first: Line
    """The first line after any title: the header, where there is one."""
    rest: Iterator[Line]
    sample: list[Line]
    """The first few of `rest`, which they are still part of."""

    def fields(self, line: Line) -> list[str]:
        return split(line[1], self.separator)

    def header(self) -> list[str]:
        """The first line's fields. R's write.table has no name for its column of row names."""
        names = [name.strip() for name in self.fields(self.first)]
        if len(names) == self.width - 1:
            if not any(self.fields(line)[-1].strip() for line in self.sample):
                names.append("")
            # Between commas, a spare field is as likely to be a number split at its decimal comma.
            elif self.separator != "," or all(text.startswith('"') for _, text in self.sample):
                names.insert(0, "")
        return names


def wrong_width(origin: str, number: int, expected: int, found: int) -> InputError:
    return InputError(
        f"{origin}, line {number}: expected {expected:,} fields but found {found:,}. The file is "
        "cut short, or the line is a note or has an unquoted separator. Mend or remove it."
    )


def open_table(lines: Iterable[str], origin: str, *, comments: bool) -> Table:
    """`comments`: whether lines that start with # are skipped. In data they may be values."""
    content = _content(lines, origin, ("sep=", "# ", "#\n", "##") if comments else ("sep=",))
    sample: list[Line] = []
    size = 0
    for line in content:
        sample.append(line)
        size += len(line[1])
        if len(sample) == _SAMPLE_LINES or (size > _SAMPLE_CHARACTERS and len(sample) > 7):
            break
    if not sample:
        raise InputError(f"{origin} is empty: it has no rows. Check that it was saved.")
    separator, width = _find_separator([text for _, text in sample])
    rows = [(number, split(text, separator)) for number, text in sample]
    start = find_start(rows, width)
    after = sample[start + 1 :]
    return Table(separator, width, sample[start], chain(after, content), after)


def _content(lines: Iterable[str], origin: str, skipped: tuple[str, ...]) -> Iterator[Line]:
    """Records without blank rows and comments. One may span lines within quotes."""
    numbered = enumerate(lines, 1)
    for number, text in numbered:
        if _BLANK.fullmatch(text) or text.startswith(skipped):
            continue
        if len(text) > limits.MAX_TEXT_COLUMNS:
            check_width(max(map(text.count, _SEPARATORS)), origin)
        if text.count('"') % 2 and re.search(r'(^|[,;|\t])"([^"]|"")*$', text):
            parts = [text]
            for _, more in numbered:
                parts.append(more)
                if more.count('"') % 2 or len(parts) > 1000:
                    break
            text = "".join(parts)
            if text.count('"') % 2:
                raise InputError(f"{origin}, line {number}: a quote is never closed. Close it.")
        yield number, text.rstrip("\n")


def check_width(n_columns: int, origin: str) -> None:
    if n_columns > limits.MAX_TEXT_COLUMNS:
        raise InputError(
            f"{origin} has {n_columns:,} columns, past the limit of {limits.MAX_TEXT_COLUMNS:,} "
            "for text. Save the log-likelihood as .npy or netCDF."
        )


def split(text: str, separator: str) -> list[str]:
    if '"' not in text:
        return text.split() if separator == " " else text.split(separator)
    if separator == " ":
        return [bare or inner.replace('""', '"') for inner, bare in _SPACED_FIELD.findall(text)]
    try:
        return next(csv.reader([text], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        # The quotes do not pair up under this separator, which the field count will show.
        return [text]


def is_number(field: str) -> bool:
    return _NUMBER.fullmatch(field.strip()) is not None


def _find_separator(sample: Sequence[str]) -> tuple[str, int]:
    """The separator that splits most lines alike, and the number of fields that it gives."""
    candidates = []
    for separator in _SEPARATORS:
        counts = [len(split(text, separator)) for text in sample]
        # Among equally common widths the later one wins, since titles come first.
        width, agreeing = Counter(reversed(counts)).most_common(1)[0]
        # A lone column of decimal commas, or of phrases, has a header that does not split.
        lone = counts[0] == 1 and _is_one_column(sample[1:], separator)
        if width > 1 and not lone:
            candidates.append((agreeing >= len(sample) / 2, separator, width))
    _, separator, width = max(candidates, key=lambda c: c[0], default=(True, "\t", 1))
    return separator, width


def _is_one_column(rows: Sequence[str], separator: str) -> bool:
    if separator != " ":
        return separator == "," and all(re.fullmatch(r"-?\d+(,\d+)?|NA", r.strip()) for r in rows)
    # Labels such as "plot 7" or "New York City", unlike a row name and a value.
    fields = [split(row, " ") for row in rows]
    short = all(len(row) < 3 for row in fields) and all(r.lstrip()[0].isalpha() for r in rows)
    return short or not any(is_number(field) for row in fields for field in row)


def find_start(rows: Sequence[tuple[int, Sequence[str]]], width: int) -> int:
    """The position of the first row that is not a title or a note above the table."""
    filled = [sum(bool(field.strip()) for field in fields) for _, fields in rows]
    for position, (number, fields) in enumerate(rows[:-1]):
        next_number, following = rows[position + 1]
        words_follow = not any(is_number(field) or field in MISSING[1:] for field in following)
        # R's write.table leaves out the name of the row names.
        fits = len(fields) == width or (len(fields) == width - 1 and not words_follow)
        if width == 1:
            is_title = words_follow and is_number(rows[-1][1][0])
        elif filled[position] == 1 and fields[0].strip():
            is_title = words_follow or width > 2
        else:
            sparser = filled[position] + (not fields[0].strip()) < filled[position + 1]
            set_apart = next_number > number + 1 or sparser or fields[0].startswith("#")
            has_numbers = any(map(is_number, rows[-1][1]))
            is_title = (words_follow and set_apart and has_numbers) or (
                2 * filled[position] < max(filled) and not is_number(fields[0])
            )
        if fits and not is_title:
            return position
    return len(rows) - 1 if len(rows[0][1]) != width else 0


@dataclass(frozen=True)
class Marks:
    """What some cells show of their decimal mark."""

    certain: str | None
    """From the first number that cannot have been grouped in thousands."""
    doubtful: tuple[int, str] | None
    """The line and text of the first that can, such as 1.234."""

    @classmethod
    def of(cls, cells: Iterable[tuple[int, str]]) -> "Marks":
        doubtful = None
        for number, cell in cells:
            if _EITHER_WAY.fullmatch(cell):
                doubtful = doubtful or (number, cell)
            else:
                for mark, pattern in _DECIMALS.items():
                    if pattern.fullmatch(cell):
                        return cls(mark, doubtful)
        return cls(None, doubtful)

    def decimal(self, separator: str, origin: str, elsewhere: Collection[str] = ()) -> str:
        """`elsewhere` are the marks that the table's other columns are certain of."""
        if self.certain or len(elsewhere) == 1:
            return self.certain or next(iter(elsewhere))
        usual = "," if separator == ";" else "."
        if self.doubtful and (elsewhere or usual not in self.doubtful[1]):
            raise InputError(
                f"{origin}, line {self.doubtful[0]}: {self.doubtful[1]!r} could be a decimal or a "
                "number in the thousands. Save the table with decimal points, commas between "
                "fields and no thousands separators."
            )
        return usual
