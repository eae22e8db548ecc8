"""Pareto smoothed importance sampling of one column of log ratios (Vehtari et al. 2024)."""

import math
from typing import NamedTuple

import numpy as np

from heldout.core.pareto import SHORTEST_TAIL, fit_pareto, pareto_quantiles, tail_length
from heldout.core.types import Floats

# With fewer, the threshold of k is under 0.5 and the tail has under 20 draws to be fitted to.
FEWEST_DRAWS = 100


class Smoothed(NamedTuple):
    log_weights: Floats
    """Their exponentials sum to 1."""
    pareto_k: float
    fitted: bool
    """This is False where no tail could be fitted, and the weights are the raw ratios."""


def smooth(log_ratios: Floats, r_eff: float = 1.0) -> Smoothed:
    """Replace the largest ratios by the quantiles of a Pareto tail fitted to them.

    This is algorithm 1 of the paper. A log ratio may be -inf, but at least one must be finite.
    """
    n_draws = len(log_ratios)
    log_weights = log_ratios - log_ratios.max()
    n_tail = tail_length(n_draws, r_eff)
    k = _smooth_tail(log_weights, log_ratios, n_tail) if n_tail >= SHORTEST_TAIL else None
    log_weights -= log_weights.max()
    log_weights -= math.log(np.exp(log_weights).sum())
    if k is not None:
        return Smoothed(log_weights, k, fitted=True)

    # A tail that cannot be fitted is often just tied, as in a constant column: no cause for alarm.
    ess = 1 / np.exp(2 * log_weights).sum()
    tame = n_draws >= FEWEST_DRAWS and ess >= n_draws / 10
    return Smoothed(log_weights, 0.0 if tame else math.inf, fitted=False)


def posterior_weights(log_correction: Floats | None, n_draws: int) -> Floats:
    """Return the weight of each draw in the posterior. The weights sum to 1.

    They are equal, unless the draws come from an approximation q: `log_correction` is then log p -
    log q, and the weights are its Pareto smoothed ratios.
    """
    if log_correction is None:
        return np.full(n_draws, 1 / n_draws)
    return np.exp(smooth(log_correction).log_weights)


def _smooth_tail(log_weights: Floats, log_ratios: Floats, n_tail: int) -> float | None:
    """Overwrite the tail of `log_weights`, whose maximum is 0, and return k."""
    # Among tied draws the later counts as larger, so that every engine picks the same ones.
    bound = np.partition(log_ratios, -n_tail - 1)[-n_tail - 1]
    if bound == -math.inf:
        return None
    candidates = np.flatnonzero(log_ratios >= bound)
    order = candidates[np.argsort(log_ratios[candidates], kind="stable")]
    tail, cutoff = order[-n_tail:], order[-n_tail - 1]

    # exp(a) - exp(b), in a form that keeps its digits when a and b are close.
    exceedances = np.exp(log_weights[tail]) * -np.expm1(bound - log_ratios[tail])
    fit = fit_pareto(exceedances)
    if fit is None:
        return None
    smoothed = math.exp(log_weights[cutoff]) + pareto_quantiles(n_tail, *fit)
    with np.errstate(divide="ignore"):
        log_weights[tail] = np.log(np.minimum(smoothed, 1.0))
    return fit[0]
