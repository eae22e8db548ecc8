"""Finding a group whose effect has a second peak that no draw visits.

Under a family that discounts outliers, a group whose rows fall into two clusters can sit with
either. A chain stays with one, and neither R-hat nor Pareto k need show the other.
"""

import math

import numpy as np

from heldout.core.logspace import log_mean_exp
from heldout.core.types import Flags, Floats, Indices
from heldout.families.family import Params
from heldout.regression.imputation.likelihood import Incomplete
from heldout.regression.likelihood import EVERY, Independent
from heldout.regression.posterior import Posterior
from heldout.regression.terms import ETA
from heldout.regression.weighting import WEIGHT
from heldout.results.finding import Finding
from heldout.support.wording import counted

# Climbs start at these quantiles of a group's residuals, so in any cluster of a quarter of them.
_STARTS, _NEWTON_STEPS = (0.125, 0.375, 0.625, 0.875), 5
# A peak matters if it has these odds once a row is left out. That row's score is then 0.26 off.
_LEAST_ODDS = 0.3
# The odds are averaged over as many draws as give this many terms, within these bounds.
_MOST_VALUES, _SOME_DRAWS = 2**19, (20, 500)


def hidden_peak(formula: str, posterior: Posterior, draws: Floats) -> Finding | None:
    """Report the groups with a peak that matters, and that none of the (n, dim) draws reach."""
    likelihood = posterior.likelihood
    is_plain = isinstance(likelihood, Independent) and not isinstance(likelihood.data, Incomplete)
    if not (likelihood.family.discounts_outliers and is_plain):
        return None
    for name, one in posterior.parameters.effects.items():
        term = one.term
        is_grouping = term.predictor == ETA and term.has_constant and term.correlation is None
        if is_grouping and (n_split := len(_split_levels(posterior, name, draws))):
            message = (
                f"In {formula}, {counted(n_split, 'group')} of {name} may sit with either of two "
                "clusters of rows, and the draws visit only one. Check those rows, add a predictor "
                "that tells the clusters apart, or use a family with lighter tails."
            )
            return Finding("hidden_peak", message)
    return None


def _split_levels(posterior: Posterior, name: str, draws: Floats) -> Indices:
    """Return the levels of one effect term whose rows could all be shifted to an unvisited peak.

    A shift keeps volume, so the mean density ratio over the draws estimates the odds of that peak.
    """
    family, data = posterior.likelihood.family, posterior.likelihood.data
    n_used = int(np.clip(_MOST_VALUES // len(data), *_SOME_DRAWS))
    values = posterior.parameters.values(draws[:: max(len(draws) // n_used, 1)])
    (_, root, standard), (y, eta, params) = values.effects[name], data.terms(values, EVERY)
    assert standard is not None
    levels, codes, sizes = np.unique(data.groups[name], return_inverse=True, return_counts=True)
    # The standard coordinates make these moves to raise a level's linear predictor by 1.
    moves = np.linalg.pinv(root) @ np.linalg.lstsq(data.loadings[name], np.ones(len(data)))[0]
    prior_slopes = -(moves[:, None] @ standard)[:, 0, levels]
    precisions = np.vecdot(moves, moves)[:, None]
    centre, firsts = eta.mean(axis=0), np.cumsum(sizes) - sizes
    order, here = np.lexsort((y - centre, codes)), family.kernel(y, eta, params)

    def sums(of_rows: Floats) -> Floats:
        return np.add.reduceat((of_rows * data.given.get(WEIGHT, 1.0))[:, order], firsts, axis=1)

    split = np.zeros(len(levels), dtype=bool)
    for quantile in _STARTS:
        rows = order[firsts + (quantile * sizes).astype(np.intp)]
        shifts = (y - centre)[rows]
        for _ in range(_NEWTON_STEPS):
            there = y, centre + shifts[None, codes], _of_first_point(params)
            slopes = sums(family.slope(*there)) + prior_slopes[0] - precisions[0] * shifts
            shifts += (slopes / (sums(family.curvature(*there).clip(0)) + precisions[0]))[0]
        gains = family.kernel(y, eta + shifts[codes], params) - here
        log_odds = sums(gains) + (prior_slopes - precisions * shifts / 2) * shifts
        log_odds -= np.minimum.reduceat(gains[:, order], firsts, axis=1).clip(max=0)
        # Most climbs come back to the draws' own peak, which a few draws are enough to show.
        is_far = _is_beyond(eta[:, rows], shifts)
        if len(far := np.flatnonzero(is_far & (log_mean_exp(log_odds) > math.log(_LEAST_ODDS)))):
            at_all = data.terms(posterior.parameters.values(draws), rows[far]).eta
            split[far] |= _is_beyond(at_all, shifts[far])
    return levels[split]


def _is_beyond(visited: Floats, shifts: Floats) -> Flags:
    """Tell whether each level's shift would carry its (draw, level) values out of their range."""
    return np.ptp(visited, axis=0) < np.abs(shifts)


def _of_first_point(params: Params) -> Params:
    """Return the family's parameters at one point, which is enough to locate a peak."""
    return {name: value[:1] if np.ndim(value) == 2 else value for name, value in params.items()}
