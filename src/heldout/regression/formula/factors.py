"""Making factors, naming their levels, and comparing a column with a label."""

import operator
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from heldout.core.types import Array, Floats, Indices
from heldout.labels.alphabet import alphabetical
from heldout.labels.identity import cleaned, duration_in, name_of
from heldout.regression.formula.bases import whole
from heldout.regression.formula.functions import CONSTANTS
from heldout.regression.formula.logic import compared, logical
from heldout.support.wording import listing

TextOrder = Callable[[str], Any]
"""A key that sorts text."""


def level_name(level: object) -> str:
    """Write a level as it appears in the names of parameters. 7.0 is written as 7."""
    return str(int(level)) if isinstance(level, float) and level.is_integer() else str(level)


def as_text(values: Any, name: Callable[[Any], str] = level_name) -> Array:
    """Return each value's name, or None where it is missing."""
    if np.ndim(values) == 0:
        return np.asarray(name(values))
    codes, distinct = pd.factorize(np.asarray(values, dtype=object))
    return np.array([*map(name, distinct), *[None] * bool((codes < 0).any())])[codes]


def is_factor(value: Any) -> bool:
    is_column = isinstance(value, pd.Series | pd.Categorical)
    return is_column and isinstance(value.dtype, pd.CategoricalDtype)


def places_among(stated: Sequence[str], levels: Iterable[object]) -> list[int]:
    """Return each level's position among the names that are `stated`, or -1 if it is not there.

    Another spelling will do, such as '2024-01-31' for a datetime.
    """
    places = {name_of(name): at for at, name in enumerate(stated)}
    as_written = {name: at for at, name in enumerate(stated)}
    return [as_written.get(level_name(one), places.get(name_of(one), -1)) for one in levels]


def categories(
    x: Any, levels: Any = None, *, ordered: bool | None = None, order: TextOrder = alphabetical
) -> pd.Categorical:
    """Make a factor of the levels that occur.

    They are in the order of `levels`, or else of a factor's own levels, or else ascending.
    """
    if np.ndim(x) != 1:
        raise ValueError("it has several values a row")
    factor = pd.Categorical(x, ordered=ordered).remove_unused_categories()
    found = factor.categories.tolist()
    if (factor.codes < 0).any():
        raise ValueError("it is undefined for some rows")
    if levels is not None:
        places = places_among(as_text(np.atleast_1d(levels)).tolist(), found)
        if absent := [repr(level) for level, at in zip(found, places, strict=True) if at < 0]:
            raise ValueError(f"its levels lack {listing(absent)}")
        return factor.reorder_categories(factor.categories[np.argsort(places, kind="stable")])
    if is_factor(x):
        return factor
    if all(isinstance(level, str) for level in found):
        return factor.reorder_categories(sorted(found, key=order))
    return factor


def relabelled(factor: pd.Categorical, levels: Any, labels: Any) -> pd.Categorical:
    """Give each of these levels a label. Levels with the same label are merged."""
    levels, labels = (as_text(np.atleast_1d(part)).tolist() for part in (levels, labels))
    if len(labels) == 1 and len(levels) > 1:
        labels = [f"{labels[0]}{place + 1}" for place in range(len(levels))]
    if len(labels) != len(levels):
        raise ValueError(f"it has {len(labels)} labels for the levels {listing(levels)}")
    renamed = np.array(labels)[places_among(levels, factor.categories)][factor.codes]
    return pd.Categorical(renamed, list(dict.fromkeys(labels)), ordered=factor.ordered)


def combined(*values: Any) -> Array:
    """Join values as R's c does, so that any text turns the numbers to text."""
    parts = [np.atleast_1d(value) for value in values]
    has_text = any(part.dtype.kind in "OU" for part in parts)
    return np.concatenate([as_text(part) for part in parts] if has_text else parts)


def interaction(
    factors: list[pd.Categorical], separator: str, named: dict[tuple[str, ...], str]
) -> pd.Categorical:
    """Make a factor of the combinations that occur, with the first factor varying fastest.

    `named` is as for `joined_names`.
    """
    first, codes = combinations_of(factors[::-1])
    cells = list(zip(*(as_text(factor[first]).tolist() for factor in factors), strict=True))
    return pd.Categorical.from_codes(codes, joined_names(cells, separator, named))


def joined_names(
    cells: list[tuple[str, ...]], separator: str, named: dict[tuple[str, ...], str]
) -> list[str]:
    """Name distinct combinations of labels, as "a:b". Quote the parts where two names would clash.

    `named` holds the names that were given to earlier rows, which new rows must keep clear of.

    >>> joined_names([("1", "1:1"), ("1:1", "1"), ("2", "1:1")], ":", {})
    ["'1':'1:1'", "'1:1':'1'", '2:1:1']
    """
    taken = Counter(map(separator.join, {*cells, *named}))
    for cell in cells:
        plain = separator.join(cell)
        named.setdefault(cell, plain if taken[plain] == 1 else separator.join(map(repr, cell)))
    return [named[cell] for cell in cells]


def combinations_of(factors: list[pd.Categorical]) -> tuple[Indices, Indices]:
    """Return the first row of each combination of levels, and each row's combination."""
    cells = np.column_stack([factor.codes for factor in factors])
    _, first, codes = np.unique(cells, axis=0, return_index=True, return_inverse=True)
    return first, codes.ravel()


def intervals(
    x: Floats,
    breaks: Any,
    labels: Any = None,
    include_lowest: bool = False,
    right: bool = True,
    dig_lab: float = 3,
    ordered_result: bool = True,
) -> Callable[[Floats], Any]:
    """Place the breaks of R's cut on the fitted values, and return a function that cuts any.

    The factor is ordered whatever `ordered_result` says, which changes no fit.
    """
    if np.size(breaks) == 1:
        breaks = np.linspace(x.min(), x.max(), whole("breaks", breaks.item(), 2) + 1)
        breaks[[0, -1]] += np.ptp(x) / 1000 * np.array([-1, 1])
    breaks = np.sort(breaks)
    if not (np.diff(breaks) > 0).all():
        raise ValueError("its breaks must differ")
    if labels is None:
        labels = _spans(breaks, whole("dig.lab", dig_lab, 1), right, include_lowest)
    elif labels is not False and np.size(labels) != len(breaks) - 1:
        raise ValueError(f"it has {np.size(labels)} labels for {len(breaks) - 1} intervals")
    return partial(_cut, breaks, labels, right, include_lowest)


def _cut(breaks: Floats, labels: Any, right: bool, include_lowest: bool, x: Floats) -> Any:
    n = len(breaks) - 1
    codes = np.searchsorted(breaks, x, "left" if right else "right") - 1
    if include_lowest:
        codes = np.where(np.isin(x, breaks), np.clip(codes, 0, n - 1), codes)
    if (outside := (codes < 0) | (codes >= n)).any():
        raise ValueError(
            f"{x[outside][0]:g} is in none of its intervals, so widen the breaks or add "
            "include.lowest = TRUE"
        )
    if labels is False:
        return codes + 1.0
    return relabelled(pd.Categorical(codes, ordered=True), np.arange(n), labels)


def _spans(breaks: Floats, least_digits: int, right: bool, include_lowest: bool) -> list[str]:
    """Write labels such as (0,5], with enough digits to tell the breaks apart."""
    for digits in range(min(least_digits, 17), 18):
        ends = [f"{end:.{digits}g}".replace("inf", "Inf") for end in breaks]
        if len(set(ends)) == len(ends):
            break
    labels = [f"({a},{b}]" if right else f"[{a},{b})" for a, b in pairwise(ends)]
    if include_lowest:
        closed = 0 if right else -1
        labels[closed] = f"[{labels[closed][1:-1]}]"
    return labels


def compared_with_text(
    relation: Callable[[Any, Any], Any], values: Any, text: str, order: TextOrder
) -> Array:
    """Compare values with a text, read as what they are: a number, a date, a logical or a label."""
    column = pd.Series(values).infer_objects()
    missing, of_equality = column.isna().to_numpy(), relation in (operator.eq, operator.ne)
    if isinstance(column.dtype, pd.CategoricalDtype) and not of_equality:
        (place,) = places_among(as_text(column.cat.categories).tolist(), [text])
        if not column.cat.ordered or place < 0:
            raise ValueError(f"< and > need an ordered factor that has the level {text!r}")
        return logical(relation(column.cat.codes.to_numpy(), place), missing)
    if column.dtype.kind == "M":
        # pandas would take the month first in 01/02/2024, and the day first in 13/02/2024.
        if re.match(r"\s*\d\d?[-/. ]+\d", text):
            raise ValueError(f"write the date {text!r} year first, as in '2024-01-31'")
        moment = pd.Timestamp(text, tz=column.dt.tz)
        return logical(relation(column, moment).to_numpy(bool, na_value=False), missing)
    if column.dtype.kind == "m" and (duration := duration_in(text)) is not None:
        return logical(relation(column, duration).to_numpy(bool, na_value=False), missing)
    if column.dtype.kind in "biuf":
        try:
            number = float(CONSTANTS.get(text, text))
        except ValueError:
            raise ValueError(f"{text!r} is compared with numbers") from None
        return compared(relation, column.to_numpy(np.float64, na_value=np.nan), number)
    codes, labels = pd.factorize(as_text(column))
    if of_equality:
        outcomes = [relation(label in (text, cleaned(text)), True) for label in labels]
    else:
        outcomes = [relation(order(label), order(text)) for label in labels]
    return logical(np.array([*outcomes, False])[codes], missing)
