"""Summaries of one observation's predictive distribution, from weighted draws."""

import math
from typing import NamedTuple

import numpy as np

from heldout.core.pareto import fit_paretos, tail_length
from heldout.core.types import Flags, Floats, Indices

FEWEST_BEYOND = 5
"""A quantile needs this many effective draws on its outer side."""
# Draws with no more distinct values than this get no Pareto tail: its steps would seem heavy.
FEW_VALUES = 30
# The weights of this many draws on each side of y are averaged for `step_at`.
NEIGHBOURS = 3
# A Pareto tail has no variance from this k on.
INFINITE_VARIANCE = 0.5


class PredictiveSample(NamedTuple):
    """Predictive draws in ascending order, with weights that sum to 1 and their running sum."""

    values: Floats
    weights: Floats
    cumulative: Floats

    @classmethod
    def of(cls, draws: Floats, weights: Floats) -> "PredictiveSample":
        order = _stable_order(draws)
        return cls(draws[order], weights := weights[order], np.cumsum(weights))

    @property
    def few_values(self) -> bool:
        """This is True if there is no tail to speak of, as with binary data or small counts."""
        return bool(np.count_nonzero(np.diff(self.values)) < FEW_VALUES)

    def sd(self) -> float:
        squares = np.square(self.values - self.weights @ self.values)
        return math.sqrt(self.weights @ squares * self._unbiasing())

    def distance_to(self, y: float) -> float:
        """Return E|X - y|."""
        return float(self.weights @ np.abs(self.values - y))

    def spread(self) -> float:
        """Return E|X - X'| over all pairs of different draws, which needs no second sample."""
        below = self.cumulative[:-1]
        above = np.cumsum(self.weights[:0:-1])[::-1]
        return float(2 * (below * above) @ np.diff(self.values) * self._unbiasing())

    def shares(self, y: float) -> tuple[float, float]:
        """Return P(X < y) and P(X <= y)."""
        first, last = np.searchsorted(self.values, y), np.searchsorted(self.values, y, "right")
        return float(self.weights[:first].sum()), float(self.weights[:last].sum())

    def step_at(self, y: float) -> float:
        """Return the typical weight of a draw near y, which limits how finely `shares` resolves."""
        at = int(np.searchsorted(self.values, y))
        return float(self.weights[max(at - NEIGHBOURS, 0) : at + NEIGHBOURS].mean())

    def quantiles(self, levels: Floats, *, discrete: bool) -> tuple[Floats, Flags]:
        """Return the quantiles, and whether enough draws lie beyond each.

        They are interpolated as in R's loo, except that a count's quantile is a count.
        """
        at = np.minimum(np.searchsorted(self.cumulative, levels), len(self.values) - 1)
        quantiles = self.values[at] if discrete else np.interp(levels, self.cumulative, self.values)
        squares = np.square(self.weights)
        below = np.cumsum(squares)
        outer = np.where(levels <= 0.5, below[at], below[-1] - below[at] + squares[at])
        return quantiles, np.minimum(levels, 1 - levels) ** 2 >= FEWEST_BEYOND * outer

    def _unbiasing(self) -> float:
        pairs = 1 - float(self.weights @ self.weights)
        return 1 / pairs if pairs > 0 else math.nan


@np.errstate(invalid="ignore")
def _stable_order(draws: Floats) -> Indices:
    """Return the stable argsort, which NumPy is slow to find for floats."""
    if ((counts := draws.astype(np.int16)) == draws).all():
        return np.argsort(counts, kind="stable")
    order = np.argsort(draws)
    return order if (np.diff(draws[order]) > 0).all() else np.argsort(draws, kind="stable")


def k_of_mean(values: Floats, ratios: Floats, r_eff: float) -> float:
    """Return the Pareto k that says whether a weighted mean of `values` can be trusted.

    It is that of the heavier tail of value x importance ratio (Vehtari et al. 2024), or -inf if
    both tails have too many ties to be fitted.
    """
    if (k := _k_of_tails(values * ratios, r_eff)) <= INFINITE_VARIANCE:
        return k
    # A few values of the rarer sign, beyond many terms near 0, pass for a heavy tail. The error of
    # the mean does not depend on where 0 lies, so a real one shows about the mean too.
    return min(k, _k_of_tails((values - ratios @ values / ratios.sum()) * ratios, r_eff))


def _k_of_tails(terms: Floats, r_eff: float) -> float:
    terms = np.sort(terms)
    n_tail = tail_length(len(terms), r_eff)
    tails = terms[-n_tail:] - terms[-n_tail - 1], terms[n_tail] - terms[:n_tail][::-1]
    k, _ = fit_paretos(np.array(tails), np.full(2, n_tail))
    return float(np.fmax.reduce(k, initial=-math.inf))
