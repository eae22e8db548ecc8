"""A program's text with its included files inserted, and without comments and print statements."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

from heldout.support.errors import InputError
from heldout.support.wording import listing

_STRING = r'"[^"\n]*"'
_INCLUDE = re.compile(rf"{_STRING}|#include[ \t]*(?P<file>{_STRING}|<[^>\n]*>|'[^'\n]*'|\S+)")
# Until Stan 2.33, any other line that began with # was a comment.
_COMMENT = re.compile(
    rf"(?P<kept>{_STRING}|#include(?=[ \t\"<]))|//[^\n]*|#[^\n]*|(?s:/\*.*?\*/)",
)
_PRINT = re.compile(rf'(?P<kept>{_STRING})|\bprint\s*\((?:{_STRING}|[^";])*\)\s*;')


@dataclass(frozen=True)
class Line:
    """One line of code, and where the user wrote it."""

    code: str
    written: str
    """The line as it stands in its file, with any comment."""
    number: int
    """Its number in that file."""
    program_line: int
    """Its number in the program. For an included line, that is the number of the `#include`."""
    file: Path | None = None
    """The included file that holds it, or None for a line of the program itself."""

    @property
    def place(self) -> str:
        """Return the words with which a message points to this line."""
        if self.file is None:
            return f"line {self.number}"
        return f"line {self.number} of {self.file}, which line {self.program_line} includes"


def program_lines(
    text: str, folders: Sequence[Path], including: tuple[Path, ...] = ()
) -> list[Line]:
    """Return a program's lines, with each `#include` replaced by the lines of its file.

    Included files are sought in `folders`, in order. `including` lists the files that are being
    inserted, from the outermost in; the last of them holds `text`.
    """
    text = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))
    code = _PRINT.sub(_blanked("{}"), _COMMENT.sub(_blanked(" "), text))
    file = including[-1] if including else None
    lines = []
    for number, pair in enumerate(zip(code.split("\n"), text.split("\n"), strict=True), 1):
        line = Line(*pair, number, number, file)
        start = 0
        for match in (one for one in _INCLUDE.finditer(line.code) if one["file"]):
            path = _included_file(match["file"].strip("\"'<>"), line, folders, including)
            included = program_lines(read_code(path), folders, (*including, path))
            lines.append(replace(line, code=line.code[start : match.start()]))
            lines += [replace(one, program_line=number) for one in included]
            start = match.end()
        lines.append(replace(line, code=line.code[start:].rstrip()))
    return lines


def on_program_lines(code: str, lines: Sequence[Line]) -> str:
    """Join each included file into one line, so that lines have their numbers in the program.

    `code` has one line for each of `lines`.
    """
    pairs = zip(lines, code.split("\n"), strict=True)
    groups = groupby(pairs, key=lambda pair: pair[0].program_line)
    return "\n".join(" ".join(text for _, text in group) for _, group in groups)


def read_code(path: Path) -> str:
    """Return the text of a Stan file. Only comments and strings can hold anything but ASCII."""
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except OSError as error:
        raise InputError(f"The program {path} cannot be read: {error.strerror}.") from None


def _blanked(filler: str) -> Callable[[re.Match[str]], str]:
    """Return a function that replaces a match by `filler` and its line breaks, unless kept."""
    return lambda match: match["kept"] or filler + "\n" * match[0].count("\n")


def _included_file(
    name: str, line: Line, folders: Sequence[Path], including: tuple[Path, ...]
) -> Path:
    folders = list(dict.fromkeys([*folders, *(path.parent for path in including[-1:])]))
    # Stan appends the name to each folder even if it starts with a slash, as it does in the R
    # packages that rstantools builds. Failing that, it is an absolute path.
    candidates = [*(folder / name.lstrip("/") for folder in folders), Path(name)]
    found = next((path.resolve() for path in candidates if path.is_file()), None)
    place = f"Line {line.number}" + (f" of {line.file}" if line.file else "")
    if found is None:
        raise InputError(
            f"{place} includes {name!r}, which is not in {listing(list(map(str, folders)), 'or')}. "
            "Put the file beside the program, or include it by its full path."
        )
    if found in including:
        raise InputError(f"{place} includes {name!r} within itself. Remove that #include.")
    return found
