"""Results as plain text, the same on a terminal and in a log."""

import textwrap

from heldout.report.kinds.parts import ResultOutline
from heldout.report.kinds.score import estimate
from heldout.report.names import with_short_names
from heldout.report.outline import abridged, outline, sensitivity_beside
from heldout.report.tables import PrintedTable
from heldout.results.result import Result
from heldout.results.score import Score
from heldout.support.wording import display_width, plain

_WIDTH = 100


def render_text(result: Result, *, conclusion_first: bool = False) -> str:
    parts = abridged(result)
    if conclusion_first and isinstance(result, Score):
        parts = parts._replace(conclusion=f"{estimate(result)} {parts.conclusion}")
    text = _outline_text(parts, conclusion_first)
    if (check := sensitivity_beside(with_short_names(result)[0])) is not None:
        text += f"\n\n{_outline_text(outline(check), conclusion_first)}"
    return text


def _outline_text(parts: ResultOutline, conclusion_first: bool) -> str:
    title, conclusion = _wrapped(parts.title), _wrapped(parts.conclusion)
    tables = "\n\n".join(map(table_text, parts.tables))
    key = "\n".join(_wrapped(f"{word}: {meaning}", "  ") for word, meaning in parts.key.items())
    notes = _wrapped(" ".join(parts.notes))
    findings = "\n".join(
        _wrapped(f"{'!' if finding.casts_doubt else '*'} {finding.code}: {finding.message}", "  ")
        for finding in parts.findings
    )
    sections = [title, tables, key, notes, conclusion, findings]
    if conclusion_first:
        sections = [
            conclusion,
            _joined([title, tables, key], "\n"),
            _joined([notes, findings], "\n"),
        ]
    return _joined(sections, "\n\n")


def _joined(texts: list[str], separator: str) -> str:
    return separator.join(filter(None, texts))


def table_text(table: PrintedTable) -> str:
    """Write every column in full, however narrow the terminal."""
    lines = [[plain(cell) for cell in row] for row in (table.header, *table.rows)]
    widths = [max(map(display_width, column)) for column in zip(*lines, strict=True)]

    def padded(cell: str, column: int) -> str:
        padding = " " * (widths[column] - display_width(cell))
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
