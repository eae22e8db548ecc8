"""A result's tables as Markdown, LaTeX and CSV, in which users' text stays text."""

import re
import unicodedata
from collections.abc import Sequence
from typing import TYPE_CHECKING

from heldout.report.headings import for_readers
from heldout.report.kinds.parts import doubt_codes
from heldout.report.outline import outline
from heldout.report.tables import MISSING, PrintedTable
from heldout.results.result import Result
from heldout.support.wording import listing, plain

if TYPE_CHECKING:
    import pandas as pd

_MARKDOWN_MARKS = re.compile(r"[\\`*\[\]<>|~^$&#!@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
    "upsilon phi chi psi omega"
)
_LATEX = str.maketrans(
    {mark: f"\\{mark}" for mark in "&%$#_{}"}
    | {mark: f"{{{mark}}}" for mark in "[]*-"}  # They would join the \\ before, or each other.
    | {
        "\\": r"\textbackslash{}",
        "~": r"\(\sim\)",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
    }
    # pdfLaTeX has Greek only as mathematics.
    | {
        unicodedata.lookup(f"GREEK SMALL LETTER {n.replace('lambda', 'lamda')}"): rf"\(\{n}\)"
        for n in _GREEK.split()
    }
)
_FORMULA_STARTS = ("=", "+", "-", "@")


def render_markdown(result: Result) -> str:
    blocks = [*map(_markdown_table, _tables(result)), *map(_markdown, _warnings(result))]
    return "\n\n".join(blocks) + "\n"


def render_latex(result: Result) -> str:
    blocks = [*map(_latex_table, _tables(result)), *map(_latex, _warnings(result))]
    return "\n\n\\medskip\n".join(blocks) + "\n"


def render_csv(frame: "pd.DataFrame") -> str:
    frame = frame.reset_index()
    if "interval" in frame:
        frame[["interval_low", "interval_high"]] = frame.pop("interval").tolist()
    for name in frame.select_dtypes(exclude=["number", "bool"]):
        frame[name] = frame[name].map(_spreadsheet_text, na_action="ignore")
    return frame.to_csv(index=False, lineterminator="\n")


def _tables(result: Result) -> list[PrintedTable]:
    return list(map(for_readers, outline(result).tables))


def _warnings(result: Result) -> list[str]:
    """Return the sentence to put under an exported table, if the result has any doubts."""
    codes = doubt_codes(result)
    return [f"Not every value is reliable: the checks found {listing(codes)}."] if codes else []


def _markdown(text: str) -> str:
    return _MARKDOWN_MARKS.sub(lambda mark: "\\" + mark.group(), plain(text))


def _markdown_table(table: PrintedTable) -> str:
    rule = [":---" if j in table.text_columns else "---:" for j in range(len(table.header))]
    header, *rows = ([_markdown(cell) for cell in row] for row in (table.header, *table.rows))
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))


def _latex(text: str) -> str:
    return plain(text).translate(_LATEX)


def _latex_table(table: PrintedTable) -> str:
    def line(cells: Sequence[str]) -> str:
        return " & ".join(map(cell, range(len(cells)), cells)) + r" \\"

    def cell(column: int, text: str) -> str:
        if column in table.text_columns:
            return _latex(text)
        return "--" if text == MISSING else _latex(text).replace("{-}", "$-$")

    alignment = "".join("l" if j in table.text_columns else "r" for j in range(len(table.header)))
    lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\hline", line(table.header), r"\hline"]
    return "\n".join([*lines, *map(line, table.rows), r"\hline", r"\end{tabular}"])


def _spreadsheet_text(value: object) -> str:
    """Return a cell's text, with an apostrophe if a spreadsheet would run it as a formula."""
    text = plain(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
