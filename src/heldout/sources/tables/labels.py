"""Columns of labels: one spelling for each label, and no digit of a long id lost."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from heldout.labels.identity import beyond_floats, name_of, one_spelling

_MAY_BE_SPELT_TWO_WAYS = ("string", "mixed", "mixed-integer", "floating", "categorical")


def exact_series(values: Any) -> pd.Series:
    """Make a Series, with nullable integers where floats would round whole numbers beside a gap."""
    column = pd.Series(values)
    if beyond_floats(column.to_numpy()).any():
        as_given = pd.Series(values, dtype=object)
        if pd.api.types.infer_dtype(as_given) in ("integer", "integer-na"):
            return pd.Series(pd.array(as_given.to_numpy()), column.index)
    return column


def unified(column: pd.Series) -> pd.Series:
    """Give each label of a column one spelling. Blank text is missing, as an empty cell is.

    A column that mixes text with other types gets one type, as it would in a text file.
    """
    if pd.api.types.infer_dtype(column) not in _MAY_BE_SPELT_TWO_WAYS:
        return column
    codes, distinct = distinct_labels(column)
    labels = [None if is_blank(one) else one for one in one_spelling(distinct)]
    labels = _of_one_type(labels)
    if labels == distinct:
        return column
    if isinstance(column.dtype, pd.CategoricalDtype):
        levels = pd.Series(labels, dtype=object).dropna().unique().tolist()
        return relabelled(column, codes, labels).astype(
            pd.CategoricalDtype(levels, column.cat.ordered)
        )
    return relabelled(column, codes, labels)


def _of_one_type(labels: list[Any]) -> list[Any]:
    """Make text into numbers if it stands among numbers. If it cannot be, make everything text."""
    texts = [label for label in labels if isinstance(label, str)]
    if not texts or all(label is None or isinstance(label, str) for label in labels):
        return labels
    number_of = {text: pd.to_numeric(text, errors="coerce") for text in texts}
    if pd.isna(list(number_of.values())).any():
        return [one if one is None or one in number_of else name_of(one) for one in labels]
    return [number_of.get(label, label) for label in labels]


def is_blank(label: Any) -> bool:
    return isinstance(label, str) and not label


def distinct_labels(column: pd.Series) -> tuple[Any, list[Any]]:
    """Return each row's position among the distinct labels, or -1 if it has none, and those labels.

    Those of a factor are all of its levels, in their order.
    """
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.codes.to_numpy(), column.cat.categories.tolist()
    codes, distinct = pd.factorize(column)
    return codes, distinct.tolist()


def relabelled(column: pd.Series, codes: Any, labels: Sequence[Any]) -> pd.Series:
    """Return the column with `labels[code]` in each row, and nothing where the code is -1."""
    choices = np.fromiter([*labels, None], dtype=object)
    return exact_series(choices[codes].tolist()).set_axis(column.index).rename(column.name)
