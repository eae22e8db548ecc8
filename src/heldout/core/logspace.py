"""Weights, and sums of numbers held as logarithms. SciPy's are slower to import and to call."""

import numpy as np

from heldout.core.types import Floats, Indices


def log_sum_exp(values: Floats, axis: int = 0) -> Floats:
    peak = np.max(values, axis=axis, keepdims=True)
    peak = np.where(np.isfinite(peak), peak, 0.0)
    with np.errstate(divide="ignore"):
        return np.log(np.exp(values - peak).sum(axis=axis)) + peak.squeeze(axis)


def log_mean_exp(values: Floats, axis: int = 0) -> Floats:
    return log_sum_exp(values, axis) - np.log(values.shape[axis])


def softmax(values: Floats, axis: int = 0) -> Floats:
    scaled = np.exp(values - np.max(values, axis=axis, keepdims=True))
    return scaled / scaled.sum(axis=axis, keepdims=True)


def resampled(weights: Floats, rng: np.random.Generator, size: int | None = None) -> Indices:
    """Return the indices of a systematic resample, in ascending order.

    Copies of a draw are therefore adjacent, so that an effective sample size counts them as
    correlated.
    """
    size = size or len(weights)
    marks = (np.arange(size) + rng.random()) / size
    return np.minimum(np.searchsorted(np.cumsum(weights), marks), len(weights) - 1)
