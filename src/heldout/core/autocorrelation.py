"""Whether neighbours have like residuals: Moran's I, for neighbours in time, groups or space.

The statistic is the sum of the products of neighbours' residuals. Its variance and skewness are
those under random signs of the residuals, so it holds its level whatever their spreads, as for
counts and binary outcomes. benchmarks/dependence.py measures the level and the power.
"""

import math
from typing import NamedTuple

import numpy as np

from heldout.core.types import Floats, Indices


class Neighbours(NamedTuple):
    """Sets in which every two observations are neighbours: pairs, or whole groups."""

    rows: Indices
    sets: Indices
    """The set that each of `rows` is in. A row may be in several."""

    @classmethod
    def of_pairs(cls, first: Indices, second: Indices) -> "Neighbours":
        return cls(np.r_[first, second], np.tile(np.arange(len(first)), 2))

    def sums(self, values: Floats) -> Floats:
        return np.bincount(self.sets, values[self.rows]).astype(np.float64)

    def products(self, a: Floats, b: Floats) -> float:
        """Sum a[i] b[j] over all neighbours i and j, both ways round."""
        return float(self.sums(a) @ self.sums(b) - (a * b)[self.rows].sum())


class Likeness(NamedTuple):
    correlation: float
    """The correlation between neighbours' residuals."""
    p_value: float
    """It is one-sided: a fitted effect or correlation makes neighbours' residuals unlike."""


def likeness(
    residuals: Floats, neighbours: Neighbours, series: Indices, curves: Floats
) -> Likeness:
    """Test for a positive correlation between neighbours, all of which share their `series`.

    Each series' mean and any sum of the columns of `curves` are first taken out of the residuals,
    since a term that the model lacks would otherwise pass for dependence.
    """
    sizes = np.bincount(series)[series]
    residuals, *centred = (
        values - np.bincount(series, values)[series] / sizes for values in (residuals, *curves.T)
    )
    basis, lengths, _ = np.linalg.svd(np.reshape(centred, (-1, len(series))).T, full_matrices=False)
    basis = basis[:, lengths > 1e-6]
    residuals = residuals - basis @ (basis.T @ residuals)
    squares = np.square(residuals)
    variances = squares / np.maximum(1 - 1 / sizes - np.square(basis).sum(axis=1), 1e-6)

    # Taking those out has made neighbours unlike, by the entries of the hat matrix.
    products, ones = neighbours.products, np.ones(len(series))
    statistic = products(residuals, residuals) + products(variances / sizes, ones)
    statistic += sum(products(variances * column, column) for column in basis.T)
    # Where no two rows are neighbours, these products are only the rounding of a difference.
    if (variance := 2 * products(squares, squares)) <= 1e-20 + 1e-10 * (squares @ squares):
        return Likeness(0.0, 1.0)
    z, correlation = statistic / math.sqrt(variance), statistic / products(variances, ones)

    # Within a few large groups the statistic is skewed, as a chi-square is (Imhof 1961, section 4).
    p1, p2, p3 = (neighbours.sums(squares**power) for power in (1, 2, 3))
    skewness = 8 * (p1**3 - 3 * p1 * p2 + 2 * p3).sum() / variance**1.5
    if skewness < 0.01:
        return Likeness(correlation, math.erfc(z / math.sqrt(2)) / 2)
    from scipy.special import chdtrc

    degrees = 8 / skewness**2
    return Likeness(
        correlation, float(chdtrc(degrees, max(degrees + z * math.sqrt(2 * degrees), 0)))
    )
