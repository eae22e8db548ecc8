"""Pareto smoothed importance sampling of log ratios (Vehtari et al. 2024)."""

import math
from typing import NamedTuple

import numpy as np

from heldout.core.pareto import fit_paretos, pareto_quantiles, tail_length
from heldout.core.types import Flags, Floats, Indices

# With fewer, the threshold of k is under 0.5 and the tail has under 20 draws to be fitted to.
FEWEST_DRAWS = 100
# With fewer, the cost of calling NumPy shows. With more, that of reading memory does.
_TILE_VALUES = 2**16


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
    (log_weights,), (k,), (fitted,) = smooth_rows(log_ratios[None], np.array([r_eff]))
    return Smoothed(log_weights, float(k), bool(fitted))


def smooth_rows(log_ratios: Floats, r_eff: Floats) -> tuple[Floats, Floats, Flags]:
    """Do as `smooth` does to each row of a (row, draw) array. Pass one of `tiles` at a time."""
    n_draws = log_ratios.shape[1]
    log_weights = log_ratios - log_ratios.max(axis=1, keepdims=True)
    n_tail = np.array([tail_length(n_draws, one) for one in r_eff.tolist()])
    k = _smooth_tails(log_weights, log_ratios, np.minimum(n_tail, n_draws - 1))
    log_weights -= log_weights.max(axis=1, keepdims=True)
    log_weights -= np.log(np.exp(log_weights).sum(axis=1, keepdims=True))

    # A tail that cannot be fitted is often just tied, as in a constant column: no cause for alarm.
    if (unfitted := np.isnan(k)).any():
        ess = 1 / np.exp(2 * log_weights[unfitted]).sum(axis=1)
        k[unfitted] = np.where((n_draws >= FEWEST_DRAWS) & (ess >= n_draws / 10), 0.0, math.inf)
    return log_weights, k, ~unfitted


def tiles(n_rows: int, n_draws: int, most_rows: int = _TILE_VALUES) -> list[slice]:
    """Split rows of draws into runs that stay in the processor's cache while they are smoothed."""
    height = max(min(_TILE_VALUES // n_draws, most_rows), 1)
    return [slice(start, start + height) for start in range(0, n_rows, height)]


def posterior_weights(log_correction: Floats | None, n_draws: int) -> Floats:
    """Return the weight of each draw in the posterior. The weights sum to 1.

    They are equal, unless the draws come from an approximation q: `log_correction` is then log p -
    log q, and the weights are its Pareto smoothed ratios.
    """
    if log_correction is None:
        return np.full(n_draws, 1 / n_draws)
    return np.exp(smooth(log_correction).log_weights)


@np.errstate(divide="ignore", invalid="ignore")
def _smooth_tails(log_weights: Floats, log_ratios: Floats, n_tail: Indices) -> Floats:
    """Overwrite the tail of each row of `log_weights`, whose maximum is 0, and return k or NaN."""
    # Each row holds the draw at its cutoff, as often as there is room, and then those of its tail.
    draws = np.empty((len(n_tail), n_tail.max() + 1), dtype=np.intp)
    for own, ratios, n in zip(draws, log_ratios, n_tail.tolist(), strict=True):
        own[-n - 1 :] = _largest(ratios, n + 1)
        own[: -n - 1] = own[-n - 1]
    places = np.arange(len(draws))[:, None], draws
    raw, tails = log_weights[places], log_ratios[places]

    # exp(a) - exp(b), in a form that keeps its digits when a and b are close.
    exceedances = np.exp(raw) * -np.expm1(tails[:, :1] - tails)
    k, scale = fit_paretos(exceedances, n_tail)
    survival = (np.arange(draws.shape[1], 0, -1) - 0.5) / n_tail[:, None]
    smoothed = np.exp(raw[:, :1]) + pareto_quantiles(survival, k[:, None], scale[:, None])
    changes = (survival < 1) & ~np.isnan(k)[:, None]
    log_weights[places] = np.where(changes, np.log(np.minimum(smoothed, 1.0)), raw)
    return k


def _largest(values: Floats, n: int) -> Indices:
    """Return the positions of the n largest values, from the smallest of them to the largest."""
    candidates = (~(values < np.partition(values, -n)[-n])).nonzero()[0]
    # Among tied draws the later counts as larger, so that every engine picks the same ones.
    return candidates[values[candidates].argsort(kind="stable")[-n:]]
