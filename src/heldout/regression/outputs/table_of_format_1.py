"""Reading the columns that a saved fit of format 1 holds as text, though they were not.

That format wrote a column of mixed types as text, and lost the order of its levels. The draws
settle it: they have their recorded density under one order only.
"""

import re
from collections.abc import Iterator, Sequence

import pandas as pd


def other_readings(table: pd.DataFrame, names: Sequence[str]) -> Iterator[pd.DataFrame]:
    """Yield the table as it may have been, changing each of these columns in turn, and then all."""
    texts = [name for name in names if pd.api.types.infer_dtype(table[name]) == "string"]
    for reading in (_as_numbers, _in_sorted_order, _in_order_of_appearance):
        for changed in [[name] for name in texts] + [texts] * (len(texts) > 1):
            other = table.copy()
            for name in changed:
                other[name] = reading(table[name])
            yield other


def _as_numbers(column: pd.Series) -> pd.Series:
    """This is for numbers that Arrow has no type for, such as NumPy's long doubles."""
    numbers = pd.to_numeric(column.astype(object), errors="coerce")
    return numbers if numbers.count() == column.count() else column


def _in_sorted_order(column: pd.Series) -> pd.Series:
    """pandas sorts numbers before text, and tuples and intervals by their first members."""

    def members(label: str) -> list[tuple[bool, float, str]]:
        parts = label[1:-1].split(", ") if re.fullmatch(r"[(\[].*[)\]]", label) else [label]
        numbers = pd.to_numeric([{"False": "0", "True": "1"}.get(p, p) for p in parts], "coerce")
        return [
            (True, 0, part) if pd.isna(number) else (False, number, "")
            for part, number in zip(parts, numbers, strict=True)
        ]

    return column.astype(pd.CategoricalDtype(sorted(column.dropna().unique(), key=members)))


def _in_order_of_appearance(column: pd.Series) -> pd.Series:
    """pandas leaves labels in this order if they cannot be compared."""
    return column.astype(pd.CategoricalDtype(column.dropna().unique().tolist()))
