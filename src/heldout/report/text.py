"""Results as plain text, the same on a terminal and in a log."""

import textwrap
import unicodedata

from heldout.report.kinds.parts import ResultOutline
from heldout.report.names import with_short_names
from heldout.report.outline import abridged, outline, sensitivity_beside
from heldout.report.tables import PrintedTable
from heldout.results.result import Result
from heldout.support.wording import plain

_WIDTH = 100


def render_text(result: Result) -> str:
    text = _outline_text(abridged(result))
    if (check := sensitivity_beside(with_short_names(result)[0])) is not None:
        text += f"\n\n{_outline_text(outline(check))}"
    return text


def _outline_text(parts: ResultOutline) -> str:
    findings = [
        _wrapped(f"{'!' if finding.casts_doubt else '*'} {finding.code}: {finding.message}", "  ")
        for finding in parts.findings
    ]
    sections = [
        _wrapped(parts.title),
        *map(table_text, parts.tables),
        "\n".join(_wrapped(f"{word}: {meaning}", "  ") for word, meaning in parts.key.items()),
        _wrapped(" ".join(parts.notes)),
        _wrapped(parts.conclusion),
        "\n".join(findings),
    ]
    return "\n\n".join(section for section in sections if section)


def table_text(table: PrintedTable) -> str:
    """Write every column in full, however narrow the terminal."""
    lines = [[plain(cell) for cell in row] for row in (table.header, *table.rows)]
    widths = [max(map(_display_width, column)) for column in zip(*lines, strict=True)]

    def padded(cell: str, column: int) -> str:
        padding = " " * (widths[column] - _display_width(cell))
        return cell + padding if column in table.text_columns else padding + cell

    return "\n".join(
        "  ".join(padded(cell, column) for column, cell in enumerate(line)).rstrip()
        for line in lines
    )


def _wrapped(text: str, indent: str = "") -> str:
    return textwrap.fill(
        plain(text),
        _WIDTH,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _display_width(text: str) -> int:
    return sum(
        0 if unicodedata.combining(letter) else 1 + (unicodedata.east_asian_width(letter) in "WF")
        for letter in text
    )
