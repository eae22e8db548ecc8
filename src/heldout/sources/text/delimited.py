"""The lines of a text table of draws, and the faults that any text table can have."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

from heldout.sources.blocks import limits
from heldout.sources.opening import Line
from heldout.sources.text.header import SEPARATORS, find_header, split
from heldout.support.errors import InputError

_COMMENTS = ("# ", "#\n", "##")
# The header is sought in this many lines. Draws of 100,000 observations have a megabyte a line, so
# the sample stops at this many characters, once it has enough lines for a title and a few rows.
_SAMPLE_LINES, _SAMPLE_CHARACTERS, _FEWEST_SAMPLE_LINES = 60, 2**22, 8
# A quote that is still open after this many lines is a mistake, and the rest is not loaded.
_LONGEST_QUOTE = 1000
# Markdown's fences and rules come along when a table is copied from a page.
BLANK = re.compile(r'(?:[\s,;|"]|:?-{2,}+:?|```\w*+)*+')


@dataclass(frozen=True)
class DelimitedText:
    """An open table of draws. `separator`, `width` and `row_names` are those of its `Header`."""

    separator: str
    width: int
    row_names: bool
    first: Line
    """The first line after any title: the header, where there is one."""
    rest: Iterator[Line]
    sample: list[Line]
    """The first few lines of `rest`, which still yields them."""
    comment: Line | None
    """The last comment above `first`, without its mark."""

    def fields(self, line: Line) -> list[str]:
        return split(line[1], self.separator)

    def header(self) -> list[str]:
        """Return a name for each field of a row. Row names and a final separator have none."""
        names = [name.strip() for name in self.fields(self.first)]
        ends_empty = not any(self.fields(line)[-1].strip() for line in self.sample)
        return [""] * self.row_names + names + [""] * (ends_empty and len(names) == self.width - 1)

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


def open_table(lines: Iterable[str], origin: str) -> DelimitedText:
    """Find the separator and the first row. Lines that start with # are comments."""
    remarks: list[Line] = []
    content = _content(lines, origin, remarks)
    sample: list[Line] = []
    size = 0
    for line in content:
        sample.append(line)
        size += len(line[1])
        if len(sample) >= (_FEWEST_SAMPLE_LINES if size > _SAMPLE_CHARACTERS else _SAMPLE_LINES):
            break
    start, separator, width, row_names = find_header(sample, origin)
    after = sample[start + 1 :]
    comment = max((line for line in remarks if line[0] < sample[start][0]), default=None)
    rest = chain(after, content)
    return DelimitedText(separator, width, row_names, sample[start], rest, after, comment)


def _content(lines: Iterable[str], origin: str, comments: list[Line]) -> Iterator[Line]:
    """Yield records, which may span lines within quotes, and move early comments to `comments`."""
    numbered = enumerate(lines, 1)
    for number, text in numbered:
        if BLANK.fullmatch(text) or text.startswith("sep="):
            continue
        if text.startswith(_COMMENTS):
            if number <= _SAMPLE_LINES:
                comments.append((number, text.strip("# \n")))
            continue
        if len(text) > limits.MAX_TEXT_COLUMNS:
            limits.check_text_width(max(map(text.count, SEPARATORS)), origin)
        if text.count('"') % 2 and re.search(r'(^|[,;|\t])"([^"]|"")*$', text):
            parts = [text]
            for _, more in numbered:
                parts.append(more)
                if more.count('"') % 2 or len(parts) > _LONGEST_QUOTE:
                    break
            text = "".join(parts)
            if text.count('"') % 2:
                raise InputError(f"{origin}, line {number}: a quote is never closed. Close it.")
        yield number, text.rstrip("\n")
