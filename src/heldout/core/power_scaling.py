"""How fast a posterior moves with the power of a part of its density (Kallioinen et al. 2023).

The paper takes differences at powers near 1. This is their limit, which needs no importance
weights: the slope of a distribution function P in the power is its covariance with the log density.
"""

import math

import numpy as np

from heldout.core.types import Floats

THRESHOLD = 0.05
"""The paper calls a parameter sensitive from this value on."""


def sensitivity_of(values: Floats, weights: Floats, log_densities: Floats) -> Floats:
    """Return the slope of the cumulative Jensen-Shannon distance in log2 of each part's power.

    Args:
        values: one parameter's draws.
        weights: the draws' weights, which sum to 1.
        log_densities: the parts that are scaled, as (part, draw).
    """
    order = np.argsort(values)
    widths, weights = np.diff(values[order]), weights[order]
    if not widths.any():
        return np.zeros(len(log_densities))
    centred = log_densities[:, order] - log_densities[:, order] @ weights[:, None]
    squares = np.square(np.cumsum(centred * weights, axis=1)[:, :-1])
    # The distance is not symmetric in the parameter's sign, so the larger of the two is taken.
    tails = np.cumsum(weights)[:-1], np.cumsum(weights[::-1])[-2::-1]
    ratios = [squares @ (widths / np.maximum(tail, 1e-12)) / (widths @ tail) for tail in tails]
    return np.sqrt(math.log(2) / 8 * np.maximum(*ratios))


def noise_floor(log_density: Floats, effective_size: float) -> float:
    """Return the typical value of `sensitivity_of` that Monte Carlo error alone produces."""
    return math.sqrt(math.log(2) / 8 * log_density.var() / effective_size)
