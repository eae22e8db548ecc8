"""Categories: making them, spelling their labels, and comparing a column with a label."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from heldout.core.types import Array, Floats
from heldout.models.formula.bases import whole
from heldout.models.formula.functions import CONSTANTS
from heldout.support.wording import listing


def spelt(level: object) -> str:
    """A column of whole numbers turns to floats as soon as one is missing."""
    return str(int(level)) if isinstance(level, float) and level.is_integer() else str(level)


def as_text(values: Any) -> Array:
    if np.ndim(values) == 0:
        return np.asarray(spelt(values))
    codes, distinct = pd.factorize(np.asarray(values, dtype=object))
    if (codes < 0).any():
        raise ValueError("it is undefined for some rows")
    return np.array([spelt(level) for level in distinct])[codes]


def categories(x: Any, levels: Any = None, *, ordered: bool | None = None) -> pd.Categorical:
    """A factor with the levels that occur: in the given order, or else sorted as R sorts them."""
    if np.ndim(x) != 1:
        raise ValueError("it has several values a row")
    factor = pd.Categorical(x, ordered=ordered).remove_unused_categories()
    found = factor.categories.tolist()
    if (factor.codes < 0).any():
        raise ValueError("it is undefined for some rows")
    if levels is not None:
        places = {label: place for place, label in enumerate(as_text(np.atleast_1d(levels)))}
        if absent := [repr(level) for level in found if spelt(level) not in places]:
            raise ValueError(f"its levels lack {listing(absent)}")
        return factor.reorder_categories(sorted(found, key=lambda level: places[spelt(level)]))
    if isinstance(getattr(x, "dtype", None), pd.CategoricalDtype):
        return factor
    if all(isinstance(level, str) for level in found):
        return factor.reorder_categories(sorted(found, key=lambda s: (s.casefold(), s.swapcase())))
    return factor


def interaction(*parts: Any, drop: bool = True) -> pd.Categorical:
    """The combinations that occur, whatever `drop` says. The first part's level varies fastest."""
    factors = [categories(part) for part in parts]
    cells = np.column_stack([factor.codes for factor in reversed(factors)])
    _, first, codes = np.unique(cells, axis=0, return_index=True, return_inverse=True)
    labels = map(".".join, zip(*(as_text(factor[first]) for factor in factors), strict=True))
    return pd.Categorical.from_codes(codes.ravel(), list(labels))


@dataclass(frozen=True, eq=False)
class Intervals:
    """R's cut."""

    breaks: Floats
    right: bool
    include_lowest: bool

    @classmethod
    def learn(
        cls, x: Floats, breaks: Any, *, right: bool = True, include_lowest: bool = False
    ) -> "Intervals":
        if np.ndim(breaks) == 0:
            breaks = np.linspace(x.min(), x.max(), whole("breaks", breaks, 2) + 1)
            breaks[[0, -1]] += np.ptp(x) / 1000 * np.array([-1, 1])
        if len(np.unique(breaks)) < len(breaks):
            raise ValueError("its breaks must differ")
        return cls(np.sort(breaks), bool(right), bool(include_lowest))

    def __call__(self, x: Floats) -> pd.Categorical:
        n = len(self.breaks) - 1
        codes = np.searchsorted(self.breaks, x, "left" if self.right else "right") - 1
        if self.include_lowest:
            codes = np.where(np.isin(x, self.breaks), np.clip(codes, 0, n - 1), codes)
        if (outside := (codes < 0) | (codes >= n)).any():
            raise ValueError(
                f"{x[outside][0]:g} is in none of its intervals, so widen the breaks or add "
                "include.lowest = TRUE"
            )
        spellings = ([f"{end:.{digits}g}" for end in self.breaks] for digits in range(3, 18))
        ends = next(ends for ends in spellings if len(set(ends)) > n)
        labels = [f"({a},{b}]" if self.right else f"[{a},{b})" for a, b in pairwise(ends)]
        return pd.Categorical.from_codes(codes, labels, ordered=True)


def compared_with_text(relation: Callable[[Any, Any], Any], values: Any, text: str) -> Array:
    """The text is read as whatever the values are: a number, a date, a logical or a label."""
    column = pd.Series(values).infer_objects()
    if isinstance(column.dtype, pd.CategoricalDtype) and relation not in (operator.eq, operator.ne):
        levels = as_text(column.cat.categories).tolist()
        if not column.cat.ordered or text not in levels:
            raise ValueError(f"< and > need an ordered factor that has the level {text!r}")
        return relation(column.cat.codes.to_numpy(), levels.index(text))
    if column.dtype.kind == "M":
        return relation(column, pd.Timestamp(text, tz=column.dt.tz)).to_numpy()
    if column.dtype.kind in "biuf":
        try:
            number = float(CONSTANTS.get(text, text))
        except ValueError:
            raise ValueError(f"{text!r} is compared with numbers") from None
        return compared(relation, column.to_numpy(dtype=np.float64), number)
    return relation(as_text(column), text)


def compared(relation: Callable[[Any, Any], Any], left: Any, right: Any) -> Array:
    """A comparison with NaN is false, which would hide a logarithm of a negative number."""
    undefined = np.isnan(left) | np.isnan(right)
    return np.where(undefined, np.nan, 0.0) if undefined.any() else relation(left, right)
