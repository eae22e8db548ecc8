"""A predictor on the scale of the joint model: a number as a normal score, a factor as a code."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy

from heldout.core.types import Flags, Floats
from heldout.regression.formula.factors import categories
from heldout.sources.tables.new_rows import quantity_in
from heldout.sources.tables.rows import Rows

# The scales reach this many SDs, far beyond the last node of any quadrature.
_REACH = 50.0
# Normal scores leave about 2.5 / n of a normal sample's variance unexplained, at the 95th centile.
# The further 2% lets pass a skewness of 0.5, as where the chance of a gap varies with the value.
_NORMAL_MISFIT, _SAMPLING_MISFIT = 0.02, 2.5


@dataclass(frozen=True, eq=False)
class Factor:
    """A column whose gaps take one of the values that were observed."""

    name: str
    levels: pd.Index
    is_lone: Flags
    """This marks a level that only one row has, among commoner ones. It is never imputed: with
    that row left out, its coefficient would rest on the gaps alone, and be hard to sample.
    """

    @classmethod
    def learn(cls, name: str, observed: Rows) -> "Factor":
        factor = categories(observed.column(name))
        sizes = np.bincount(factor.codes)
        return cls(name, factor.categories.astype(object), (sizes == 1) & (sizes.max() > 1))

    def encoded(self, rows: Rows) -> Floats:
        """Return each row's position among the levels, or NaN if it has none."""
        codes = self.levels.get_indexer(pd.Index(rows.column(self.name), dtype=object))
        return np.where(codes < 0, np.nan, codes)

    def filled(self, rows: Rows, codes: Floats) -> pd.Series:
        """Return the column of these rows, with the levels that `codes` give in its gaps."""
        column = rows.column(self.name).reset_index(drop=True)
        whole = column.astype(object).where(column.notna(), self.levels[codes.astype(np.intp)])
        is_ordered = isinstance(column.dtype, pd.CategoricalDtype)
        return whole.astype(column.dtype) if is_ordered else whole.infer_objects()


@dataclass(frozen=True, eq=False)
class Number:
    """A quantity, with an increasing map to a standard normal score and one back.

    A column that looks normal is only standardised. Any other is mapped by its ranks, so that the
    imputed values have its own distribution, with its skew and its ties.
    """

    name: str
    to_score: tuple[Floats, Floats]
    """Values and their scores, between which the map is linear."""
    to_value: tuple[Floats, Floats]
    """Scores and their values. Tied values share an interval of scores."""
    limits: tuple[float, float]
    origin: pd.Series | None
    """For dates and durations, one observed value, to give imputed days their type."""

    @classmethod
    def learn(cls, name: str, observed: Rows, is_possible: Callable[[Floats], bool]) -> "Number":
        """`is_possible` says whether the formula is defined at all of some values of the column.

        If it is not, as log(x) is not below 0, that end is limited to the observed range.
        """
        column = observed.column(name).infer_objects()
        x = np.sort(observed.numbers(column))
        # These are Blom's approximations to the expected order statistics.
        scores = scipy.special.ndtri((np.arange(len(x)) + 0.625) / (len(x) + 0.25))
        if 1 - np.corrcoef(x, scores)[0, 1] ** 2 < _NORMAL_MISFIT + _SAMPLING_MISFIT / len(x):
            ends = np.array([-_REACH, _REACH])
            to_value = ends, x.mean() + x.std() * ends
            to_score = to_value[1], ends
        else:
            distinct, places, sizes = np.unique(x, return_inverse=True, return_counts=True)
            means = np.bincount(places, scores) / sizes
            to_score = distinct, means / means[places].std()
            # Each tail goes on with the slope that it has over its last unit of score.
            slopes = x[[0, -1]] - np.interp([scores[0] + 1, scores[-1] - 1], scores, x)
            low, high = x[[0, -1]] + slopes * (_REACH - scores[-1])
            to_value = np.r_[-_REACH, scores, _REACH], np.r_[low, x, high]

        def limit(end: float, score: float) -> float:
            beyond = np.linspace(end, np.interp(score, *to_value), 100)
            # A pole at 0, as of 1/x, would lie between the other values.
            beyond = np.append(beyond, np.clip(0, beyond.min(), beyond.max()))
            return score * np.inf if is_possible(beyond) else end

        if quantity_in(column) in ("dates", "durations"):
            return cls(name, to_score, to_value, (x[0], x[-1]), column.iloc[:1])
        return cls(name, to_score, to_value, (limit(x[0], -8), limit(x[-1], 8)), None)

    def encoded(self, rows: Rows) -> Floats:
        """Return each row's score, or NaN if it has no value."""
        return np.interp(rows.numbers(rows.column(self.name)), *self.to_score)

    def filled(self, rows: Rows, scores: Floats) -> pd.Series:
        """Return the column of these rows, with the values that `scores` give in its gaps."""
        own = rows.numbers(rows.column(self.name))
        imputed = np.clip(np.interp(scores, *self.to_value), *self.limits)
        values = pd.Series(np.where(np.isnan(own), imputed, own))
        if self.origin is None:
            return values
        days = values - rows.numbers(self.origin)[0]
        return self.origin.iloc[0] + pd.to_timedelta(days, unit="D").dt.round("ms")
