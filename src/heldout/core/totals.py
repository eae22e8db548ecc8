"""Totals of pointwise values, and their standard errors."""

import math
from typing import NamedTuple

import numpy as np

from heldout.core.types import Floats, Indices


class Subsample(NamedTuple):
    """The observations that were scored exactly, and a cheap approximation of their values.

    Every other value is its own approximation plus the mean error in this sample (Magnusson et al.
    2020).
    """

    indices: Indices
    surrogate: Floats


class SamplingDesign(NamedTuple):
    """How pointwise values are weighted and depend on each other, for their standard error."""

    counts: Floats | None = None
    """These are frequency weights."""
    clusters: Indices | None = None
    """Values with the same number, from 0, may depend on each other."""
    lags: int = 0
    """Values up to this far apart share data, as overlapping forecasts do."""
    sampled: Subsample | None = None

    def n_independent(self, n_values: int) -> int:
        """Return how many independent units lie behind this many values."""
        if self.clusters is not None:
            return int(self.clusters.max()) + 1
        return n_values if self.counts is None else int(self.counts.sum())


INDEPENDENT = SamplingDesign()


def total(values: Floats, counts: Floats | None = None) -> float:
    if counts is None:
        return float(values.sum())
    # A row that was seen 0 times adds nothing, even where it is infinite.
    return float((np.where(counts > 0, values, 0.0) * counts).sum())


def standard_error(values: Floats, design: SamplingDesign = INDEPENDENT) -> float:
    """Return the SE of the total, or NaN for a single value or any that is not finite.

    For independent values it is sqrt(N var(values)) (Vehtari et al. 2017, eqs. 23 and 24).
    """
    counts, clusters, lags, sampled = design
    n = len(values) if counts is None else float(counts.sum())
    mean = total(values, counts) / n
    if n <= 1 or not math.isfinite(mean):
        return math.nan
    residuals = values - mean
    if clusters is not None:
        weighted = residuals if counts is None else residuals * counts
        residuals = np.bincount(clusters, weighted).astype(np.float64)
        counts, n = None, len(residuals)
    with np.errstate(over="ignore"):
        squares = residuals @ residuals if counts is None else total(residuals**2, counts)
    if sampled is not None:
        # The surrogates lack some of the true values' spread; the sample shows how much.
        lacking = values[sampled.indices].var(ddof=1) - sampled.surrogate.var(ddof=1)
        squares = max(squares + (len(values) - len(sampled.indices)) * lacking, 0)
    # Overlap gives covariance up to a known lag, so none is tapered. In a short series their sum
    # can come out negative, which overlap cannot cause.
    shared = sum(residuals[lag:] @ residuals[:-lag] for lag in range(1, min(lags + 1, int(n))))
    return math.sqrt(n * (squares + 2 * max(shared, 0)) / (n - 1))


def subsampling_error(values: Floats, sampled: Subsample | None) -> float:
    """Return the SE of the total that comes from scoring only a subsample, or NaN if none was."""
    if sampled is None:
        return math.nan
    n, size = len(values), len(sampled.indices)
    return math.sqrt(
        n * (n - size) / size * (values[sampled.indices] - sampled.surrogate).var(ddof=1)
    )
