"""Text tables of draws, as R, NIMBLE, Turing, pandas and spreadsheets write them."""

import re
from contextlib import closing
from itertools import chain
from pathlib import Path

import numpy as np

from heldout.core.types import Array
from heldout.sources.delimited import MISSING, Marks, Table, is_number, open_table
from heldout.sources.draws_table import plan_table
from heldout.sources.loglik import LogLik, Names
from heldout.sources.opening import read_lines
from heldout.sources.spill import Spill
from heldout.sources.text_rows import RowParser
from heldout.support.errors import InputError


def read(path: Path, names: Names) -> LogLik:
    origin = str(path)
    with closing(read_lines(path)) as text:
        table = open_table(text, origin, comments=True)
        header = _header(table)
        lines, sample = table.rest, table.sample
        if header is None:
            lines, sample = chain([table.first], lines), [table.first, *sample]
        if not sample:
            raise InputError(f"{origin} has column names but no draws. Check how it was saved.")
        rows = [(line[0], table.fields(line)) for line in sample]
        header = header or _numbered([fields for _, fields in rows], table.width)
        cells = ((number, cell.strip()) for number, fields in rows for cell in fields)
        decimal = Marks.of(cells).decimal(table.separator, origin)
        plan = plan_table(header, _as_column([fields[0] for _, fields in rows]), names, origin)
        labelled = frozenset(at for role, at in plan.roles.items() if role == "chain")
        parser = RowParser(origin, header, table.separator, decimal, labelled)
        with Spill(len(plan.positions)).filling() as spill:
            extras = parser.fill(spill, lines, plan.positions, list(plan.roles.values()))
            return plan.assemble(spill, spill.n_draws, dict(zip(plan.roles, extras.T, strict=True)))


def _header(table: Table) -> list[str] | None:
    """The column names, or None when the first line is already a draw."""
    fields = table.header()
    named = [field for field in fields if field]
    # pandas and rstanarm number their columns.
    if all(re.fullmatch(r"[0-9]+", field) for field in named) and len(set(named)) == len(named):
        return fields
    # Judged by most fields, so that one damaged number does not turn a draw into a header.
    numbers = sum(is_number(field) or field in MISSING for field in named)
    return None if 2 * numbers > len(named) else fields


def _numbered(rows: list[list[str]], width: int) -> list[str]:
    """Names for a table without any. A spreadsheet may have left empty columns around it."""
    used = [at for at in range(width) if any(at < len(row) and row[at].strip() for row in rows)]
    return [f"V{at - used[0] + 1}" if used[0] <= at <= used[-1] else "" for at in range(width)]


def _as_column(cells: list[str]) -> Array:
    """Whole numbers as such, words as words, and any other number as NaN."""
    cells = [cell.strip() for cell in cells]
    if not any(is_number(cell) or cell in MISSING for cell in cells):
        return np.array(cells, dtype=object)
    whole = (re.fullmatch(r"([0-9]{1,15})([.,]0*(e\+00)?)?", cell) for cell in cells)
    return np.array([float(match[1]) if match else np.nan for match in whole])
