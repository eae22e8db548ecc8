"""The generalised Pareto tail of importance ratios. A positive k is a heavy tail."""

import math

import numpy as np

from heldout.core.logspace import softmax
from heldout.core.types import Floats

# R's loo fits no shorter tail either.
SHORTEST_TAIL = 5


def tail_length(n_draws: int, r_eff: float) -> int:
    """Return how many of the largest ratios are smoothed (Vehtari et al. 2024, algorithm 1).

    The number is rounded up, as in R's loo.
    """
    return math.ceil(min(n_draws / 5, 3 * math.sqrt(n_draws / r_eff)))


def k_threshold(n_draws: int) -> float:
    """Return the Pareto k above which this many draws are too few (Vehtari et al. 2024, eq. 13)."""
    return min(1 - 1 / math.log10(n_draws), 0.7) if n_draws > 1 else -math.inf


def fit_pareto(exceedances: Floats) -> tuple[float, float] | None:
    """Return the shape k and scale for ascending exceedances, or None where no fit exists.

    This is the estimator of Zhang and Stephens (2009, section 4), whose k has the opposite sign.
    Ten pseudo-observations then shrink k toward 0.5 (Vehtari et al. 2024).
    """
    n = len(exceedances)
    if n < SHORTEST_TAIL:
        return None
    quartile = exceedances[math.floor(n / 4 + 0.5) - 1]
    if not quartile > exceedances[0]:
        return None

    grid_size = 30 + math.isqrt(n)
    with np.errstate(all="ignore"):
        steps = 1 - np.sqrt(grid_size / (np.arange(grid_size) + 0.5))
        grid = 1 / exceedances[-1] + steps / (3 * quartile)
        shapes = np.log1p(-grid[:, None] * exceedances).mean(axis=1)
        # At a grid point of exactly 0 the tail is exponential, and -t/k tends to 1/mean.
        inverse_scales = np.where(shapes == 0, 1 / exceedances.mean(), -grid / shapes)
        theta = softmax(n * (np.log(inverse_scales) - shapes - 1)) @ grid
        k = np.log1p(-theta * exceedances).mean()
        scale = -k / theta
    if not (math.isfinite(k) and 0 < scale < math.inf):
        return None
    return float(n * k + 5) / (n + 10), float(scale)


def pareto_quantiles(n: int, k: float, scale: float) -> Floats:
    """Return the quantiles at the midpoints of n equal steps of probability."""
    exponential = -np.log1p(-(np.arange(n) + 0.5) / n)
    if k == 0:
        return scale * exponential
    with np.errstate(over="ignore"):
        return scale * np.expm1(k * exponential) / k
