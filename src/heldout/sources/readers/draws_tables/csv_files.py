"""Text tables of draws, as R, NIMBLE, Turing, pandas and spreadsheets write them."""

import re
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from heldout.core.types import Array
from heldout.sources.blocks.spill import Spill
from heldout.sources.loglik import LogLik, Names
from heldout.sources.opening import open_lines
from heldout.sources.readers.draws_tables.table import plan_table
from heldout.sources.text.delimited import DelimitedText, open_table
from heldout.sources.text.numerals import MISSING, decimal_mark, is_number
from heldout.sources.text.rows import RowParser
from heldout.support.errors import InputError


def read(path: Path, names: Names) -> LogLik:
    origin = str(path)
    with open_lines(path) as numbered:
        table = open_table((text for _, text in numbered), origin)
        header = _header(table)
        lines, sample = table.below_header(origin), table.sample
        if header is None:
            lines, sample = chain([table.first], table.rest), [table.first, *sample]
        if not sample:
            raise InputError(f"{origin} has column names but no draws. Check how it was saved.")
        rows = [(line[0], table.fields(line)) for line in sample]
        if header is None:
            header = _commented(table) or _numbered([fields for _, fields in rows], table.width)
        cells = ((number, cell.strip()) for number, fields in rows for cell in fields)
        decimal = decimal_mark(cells, table.separator, origin)
        plan = plan_table(header, partial(_column, rows), names, origin)
        labelled = frozenset(at for role, at in plan.roles.items() if role == "chain")
        flags = frozenset(at for role, at in plan.roles.items() if role.startswith("divergent"))
        parser = RowParser(origin, header, table.separator, decimal, labelled, flags)
        with Spill(len(plan.positions)).filling() as spill:
            extras = parser.fill(spill, lines, plan.positions, list(plan.roles.values()))
            return plan.assemble(spill, spill.n_draws, dict(zip(plan.roles, extras.T, strict=True)))


def _header(table: DelimitedText) -> list[str] | None:
    """Return the column names, or None when the first line is already a draw."""
    fields = table.header()
    named = [field for field in fields if field]
    numbers = [field for field in named if is_number(field) or field in MISSING]
    # Judged by most fields, so that one damaged number does not turn a draw into a header.
    if 2 * len(numbers) <= len(named):
        return fields
    # pandas and rstanarm number their columns, and R quotes such names but no values.
    numbered = all(map(str.isdecimal, numbers)) and (len(set(numbers)) > 1 or len(numbers) == 1)
    last_quoted = [text.rstrip().endswith('"') for _, text in (table.first, *table.sample)]
    return fields if numbered or last_quoted[:2] == [True, False] or _only_unsigned(table) else None


def _only_unsigned(table: DelimitedText) -> bool:
    """Tell whether the first line has no negative number, and those below it have little else."""
    rows = [table.fields(line)[1:] for line in (table.first, *table.sample[:20])]
    negative = [[field.strip().startswith("-") for field in row] for row in rows]
    return (
        len(rows) > 20 and table.width > 2 and not any(negative[0]) and all(map(all, negative[1:]))
    )


def _commented(table: DelimitedText) -> list[str] | None:
    """Return the column names that numpy.savetxt wrote as a comment, if there are any."""
    names = [name.strip() for name in table.fields(table.comment)] if table.comment else []
    return names if len(names) == table.width > 1 else None


def _numbered(rows: list[list[str]], width: int) -> list[str]:
    """Name the columns of a bare table. A spreadsheet may have left empty columns around it."""
    used = [at for at in range(width) if any(at < len(row) and row[at].strip() for row in rows)]
    return [f"V{at - used[0] + 1}" if used[0] <= at <= used[-1] else "" for at in range(width)]


def _column(rows: list[tuple[int, list[str]]], position: int) -> Array:
    """Return a column's words, or else its numbers, with NaN for any that could not be a count."""
    cells = [fields[position].strip() for _, fields in rows if position < len(fields)]
    if not any(is_number(cell) or cell in MISSING for cell in cells):
        return np.array(cells, dtype=object)
    whole = (re.fullmatch(r"[0-9]+([.,][0-9]*(e\+[0-9]+)?)?", cell) for cell in cells)
    return np.array([float(match[0].replace(",", ".")) if match else np.nan for match in whole])
