"""Tables of finished text, which every output format lays out, and the numbers in them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

MISSING = "-"


class Verbatim(str):
    """A heading that is the user's own word, such as a column's name, and is never reworded."""

    __slots__ = ()


class PrintedTable(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: Sequence[int] = (0,)
    """These columns hold words, and so align left."""

    def only(self, columns: Sequence[int]) -> "PrintedTable":
        """Keep only these columns, in this order."""
        header, *rows = ([row[j] for j in columns] for row in (self.header, *self.rows))
        text = [place for place, j in enumerate(columns) if j in self.text_columns]
        return PrintedTable(header, rows, text)


def number(value: float, decimals: int = 2) -> str:
    if math.isnan(value):
        return MISSING
    return f"{value:.{decimals}f}" if abs(value) < 1e12 else f"{value:.6g}"


def never_zero(value: float) -> str:
    """Write two decimals, or two digits for a value that they would all but round away."""
    return f"{value:#.2g}" if 0 < abs(value) < 0.0995 else number(value)


def span(low: float, high: float) -> str:
    """Write an interval, with more digits for an end that would seem to be 0."""
    if math.isnan(low):
        return MISSING
    ends = (never_zero(end) if 0 < abs(end) < 0.05 else number(end, 1) for end in (low, high))
    return f"[{', '.join(ends)}]"


def probability(value: float) -> str:
    return ">0.999" if value > 0.999 else number(value, 3)


def p_value(value: float) -> str:
    return "p < 0.001" if value < 0.001 else f"p = {value:.3f}"
