"""How a text table of draws was saved. With no formula to go by, its shape must tell."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from heldout.sources.blocks import limits
from heldout.sources.opening import Line
from heldout.sources.text.numerals import MISSING, is_number
from heldout.support.errors import InputError

# The comma comes late because it may be the decimal mark, and the space because it is in words.
SEPARATORS = ("\t", ";", "|", ",", " ")
_COMMENTS = ("# ", "#\n", "##")
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 60, 2**22
# Markdown's fences and rules come along when a table is copied from a page.
BLANK = re.compile(r'(?:[\s,;|"]|:?-{2,}+:?|```\w*+)*+')
_SPACED_FIELD = re.compile(r'"((?:[^"]|"")*)"|(\S+)')


@dataclass(frozen=True)
class DelimitedText:
    separator: str
    """A space stands for any run of white space."""
    width: int
    first: Line
    """This is the first line after any title: the header, where there is one."""
    rest: Iterator[Line]
    sample: list[Line]
    """These are the first few lines of `rest`, which still yields them."""
    comment: Line | None
    """This is the last comment above `first`, without its mark."""

    def fields(self, line: Line) -> list[str]:
        return split(line[1], self.separator)

    def header(self) -> list[str]:
        """Return the column names. R's write.table has none for its column of row names."""
        names = [name.strip() for name in self.fields(self.first)]
        if len(names) == self.width - 1:
            if not any(self.fields(line)[-1].strip() for line in self.sample):
                names.append("")
            # Between commas, a spare field is as likely to be a number split at its decimal comma.
            elif self.separator != "," or all(text.startswith('"') for _, text in self.sample):
                names.insert(0, "")
        return names

    def below_header(self, origin: str) -> Iterator[Line]:
        """Yield `rest`, but refuse a repeated header, whose numbers would pass for a row."""
        for number, text in self.rest:
            if text == self.first[1] and self.width > 1:
                raise repeated_header(origin, number)
            yield number, text


def repeated_header(origin: str, number: int) -> InputError:
    return InputError(
        f"{origin}, line {number}: the header comes again, as when files are pasted together. "
        "Remove that line, or keep the files apart."
    )


def wrong_width(origin: str, number: int, expected: int, found: int) -> InputError:
    return InputError(
        f"{origin}, line {number}: expected {expected:,} fields but found {found:,}. The file is "
        "cut short, or the line is a note or has an unquoted separator. Mend or remove it."
    )


def open_table(lines: Iterable[str], origin: str, *, comments: bool) -> DelimitedText:
    """Find the separator and first row. With `comments`, lines that start with # are skipped."""
    remarks: list[Line] = []
    content = _content(lines, origin, remarks if comments else None)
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
    start = _find_start(rows, width)
    after = sample[start + 1 :]
    comment = max((line for line in remarks if line[0] < sample[start][0]), default=None)
    return DelimitedText(separator, width, sample[start], chain(after, content), after, comment)


def _content(lines: Iterable[str], origin: str, comments: list[Line] | None) -> Iterator[Line]:
    """Yield records, which may span lines within quotes, and move early comments to `comments`."""
    numbered = enumerate(lines, 1)
    for number, text in numbered:
        if BLANK.fullmatch(text) or text.startswith("sep="):
            continue
        if comments is not None and text.startswith(_COMMENTS):
            if number <= _SAMPLE_LINES:
                comments.append((number, text.strip("# \n")))
            continue
        if len(text) > limits.MAX_TEXT_COLUMNS:
            limits.check_text_width(max(map(text.count, SEPARATORS)), origin)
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


def _find_separator(sample: Sequence[str]) -> tuple[str, int]:
    """Return the separator that splits most lines alike, and the number of fields that it gives."""
    candidates = []
    for separator in SEPARATORS:
        counts = [len(split(text, separator)) for text in sample]
        # Among equally common widths the later one wins, since titles come first.
        width, agreeing = Counter(reversed(counts)).most_common(1)[0]
        # A lone column of decimal commas, or of phrases, has a header that does not split.
        lone = counts[0] == 1 and _is_one_column(sample[1:], separator)
        if width > 1 and not lone:
            # Every line counts most, since a semicolon or a bar may be part of some values.
            always = separator != " " and agreeing == len(sample)
            candidates.append((always + (agreeing >= len(sample) / 2), separator, width))
    _, separator, width = max(candidates, key=lambda c: c[0], default=(0, "\t", 1))
    return separator, width


def _is_one_column(rows: Sequence[str], separator: str) -> bool:
    if separator != " ":
        return separator == "," and all(re.fullmatch(r"-?\d+(,\d+)?|NA", r.strip()) for r in rows)
    # Labels such as "plot 7" or "New York City", unlike a row name and a value.
    fields = [split(row, " ") for row in rows]
    short = all(len(row) < 3 for row in fields) and all(r.lstrip()[0].isalpha() for r in rows)
    return short or not any(is_number(field) for row in fields for field in row)


def _find_start(rows: Sequence[tuple[int, Sequence[str]]], width: int) -> int:
    """Return the position of the first row that is not a title or a note above the table."""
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
