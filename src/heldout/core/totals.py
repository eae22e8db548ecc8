"""Totals of pointwise values, and their standard errors."""

import math
from typing import NamedTuple

import numpy as np

from heldout.core.types import Floats, Indices


class Design(NamedTuple):
    """How the pointwise values came about, as far as a standard error cares."""

    counts: Floats | None = None
    """Frequency weights."""
    clusters: Indices | None = None
    """Values with the same number, from 0, may depend on each other."""
    lags: int = 0
    """Values up to this far apart share data, as overlapping forecasts do."""


INDEPENDENT = Design()


def total(values: Floats, counts: Floats | None = None) -> float:
    if counts is None:
        return float(values.sum())
    seen = counts > 0
    return float((values[seen] * counts[seen]).sum())


def standard_error(values: Floats, design: Design = INDEPENDENT) -> float:
    """sqrt(N var(values)) for independent values; NaN for a single one, or any not finite."""
    counts, clusters, lags = design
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
        squares = total(np.square(residuals), counts)
    # Overlap gives covariance up to a known lag, so none is tapered. In a short series their sum
    # can come out negative, which overlap cannot cause.
    shared = sum(residuals[lag:] @ residuals[:-lag] for lag in range(1, min(lags + 1, int(n))))
    return math.sqrt(n * (squares + 2 * max(shared, 0)) / (n - 1))
