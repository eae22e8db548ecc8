"""The generalised Pareto tail of importance ratios. A positive k is a heavy tail."""

import math

import numpy as np

from heldout.core.logspace import softmax
from heldout.core.types import Floats, Indices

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


@np.errstate(all="ignore")
def fit_paretos(exceedances: Floats, n: Indices) -> tuple[Floats, Floats]:
    """Return the shape k and scale of several tails, or NaN where no fit exists.

    Row i ends with its n[i] exceedances, ascending, and any places before them hold 0.

    This is the estimator of Zhang and Stephens (2009, section 4), whose k has the opposite sign.
    Ten pseudo-observations then shrink k toward 0.5 (Vehtari et al. 2024).
    """
    rows = np.arange(len(n))
    lowest, quartile = exceedances[rows, -n], exceedances[rows, np.maximum(n - 2, 0) // 4 - n]

    # The grids of shorter tails are filled up with copies of their last point, which get no weight.
    grid_size = 30 + np.floor(np.sqrt(n))[:, None]
    j = np.arange(grid_size.max())
    steps = 1 - np.sqrt(grid_size / (np.minimum(j, grid_size - 1) + 0.5))
    grid = 1 / exceedances[:, -1:] + steps / (3 * quartile[:, None])
    logs = -grid[:, :, None] * exceedances[:, None]
    sums = np.log1p(logs, out=logs).sum(axis=2)
    # At a grid point of exactly 0 the tail is exponential, and its scale is the mean exceedance.
    totals = np.where(sums == 0, exceedances.sum(axis=1, keepdims=True), sums / -grid)
    profile = -n[:, None] * np.log(totals) - sums
    theta = np.vecdot(softmax(np.where(j < grid_size, profile, -math.inf), axis=1), grid)
    k = np.log1p(-theta[:, None] * exceedances).sum(axis=1) / n
    scale = -k / theta
    exists = (n >= SHORTEST_TAIL) & (quartile > lowest) & (scale > 0) & (scale < math.inf)
    return np.where(exists, (n * k + 5) / (n + 10), math.nan), np.where(exists, scale, math.nan)


@np.errstate(over="ignore", invalid="ignore")
def pareto_quantiles(survival: Floats, k: Floats, scale: Floats) -> Floats:
    """Return the values that are exceeded with the probabilities `survival`."""
    exponential = -np.log(survival)
    return scale * np.where(k == 0, exponential, np.expm1(k * exponential) / k)
