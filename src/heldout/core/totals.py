"""Totals of pointwise values, and their standard errors. `counts` are frequency weights."""

import math

import numpy as np

from heldout.core.types import Floats


def total(values: Floats, counts: Floats | None = None) -> float:
    if counts is None:
        return float(values.sum())
    seen = counts > 0
    return float((values[seen] * counts[seen]).sum())


def standard_error(values: Floats, counts: Floats | None = None) -> float:
    """sqrt(N var(values)); NaN for a single observation or values that are not finite."""
    n = len(values) if counts is None else float(counts.sum())
    mean = total(values, counts) / n
    if n <= 1 or not math.isfinite(mean):
        return math.nan
    return math.sqrt(n * total(np.square(values - mean), counts) / (n - 1))
