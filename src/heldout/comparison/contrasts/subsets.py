"""Splitting the fitted rows by the values of some columns."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from heldout.core.types import Indices
from heldout.regression.formula.factors import as_text, categories, combinations_of
from heldout.regression.regression import Regression
from heldout.support.errors import InputError
from heldout.support.wording import listing

Subset = tuple[str, ...]
"""The value of each column, as text."""

# More than this are the values of a measurement, and their table would not be read.
_MOST_SUBSETS = 200


def columns_in(by: Any) -> tuple[str, ...]:
    """Return the names that a user gave as `by`, each once."""
    names = () if by is None else by if isinstance(by, list | tuple) else (by,)
    if not all(isinstance(name, str) for name in names):
        raise InputError("by must be the name of a column of the fitted table, or a list of names.")
    return tuple(dict.fromkeys(names))


def subsets_of(
    regressions: Mapping[str, Regression], by: tuple[str, ...]
) -> tuple[list[Subset], dict[str, Indices]]:
    """Return the subsets in order, and for each regression the number of each row's subset."""
    found = {name: _split(regression, by) for name, regression in regressions.items()}
    subsets = next(iter(found.values()))[0]
    memberships = {}
    for name, (own, codes) in found.items():
        if set(own) != set(subsets):
            raise InputError(
                f"{name!r} has other values of {listing(by)} than the first model. Fit all the "
                "models to one table."
            )
        memberships[name] = np.array([subsets.index(subset) for subset in own])[codes]
    return subsets, memberships


def _split(regression: Regression, by: tuple[str, ...]) -> tuple[list[Subset], Indices]:
    rows = regression.rows
    if not by:
        return [()], np.zeros(len(rows), dtype=np.intp)
    factors: list[pd.Categorical] = []
    for name in by:
        if (missing := (column := rows.column(name)).isna().to_numpy()).any():
            rule = f"To be used in by=, column {name!r} needs a value in every fitted row"
            rows.refuse(missing, rule, column.to_numpy(), "Fill it in, or drop those rows.")
        factors.append(categories(column))
    first, codes = combinations_of(factors)
    if len(first) > _MOST_SUBSETS:
        raise InputError(
            f"by={listing(by)} makes {len(first):,} subsets, and at most {_MOST_SUBSETS} can be "
            "shown. Add a column of a few bands to the table, and name that."
        )
    return list(zip(*(as_text(one[first]).tolist() for one in factors), strict=True)), codes
