"""Comparing two observations by a posterior that has seen neither.

A leave-one-out prediction leans away from its own outcome and towards all the others. With only an
intercept, every 1 gets a lower probability than every 0, and the plain AUC is 0. So both members of
a pair are left out (Airola et al. 2011), by the product of their importance weights.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from heldout.core.forecasts.concordance import (
    TIE,
    Ordering,
    Tally,
    ranks_of,
    tally_of_ranks,
    tally_of_scores,
)
from heldout.core.forecasts.metrics import Measured
from heldout.core.types import Floats, Indices
from heldout.labels.groups import Groups
from heldout.predicting.batches import Batch

# Up to 1,024 observations, every pair is left out. More are dealt at random into blocks, of which
# all the pairs are; these shrink to 128 observations, so that the cost grows only linearly.
_MOST_PAIRS, _SMALLEST_BLOCK = 2**20, 128
# A block holds several arrays of at most this many values, 32 MB each.
_BLOCK_VALUES = 2**22


class Compared(NamedTuple):
    concordances: dict[str, Measured]
    log_odds: Floats
    """Each prediction, less the amount by which leaving it out moves everybody's predictions."""


def log_odds_of(risks: Floats, floor: float) -> Floats:
    """Return log odds, with the risks kept at least `floor` away from 0 and 1."""
    from scipy.special import logit

    return logit(np.clip(risks, floor, 1 - floor))


def within_folds(
    log_odds: Floats, orderings: Mapping[str, Ordering], folds: Indices, weights: Floats
) -> Compared:
    """Compare only observations of one fold, which one refit predicts. A test set is one fold."""
    ranks, centred = ranks_of(log_odds), log_odds.copy()
    tallies = {name: Tally.blank(len(ranks)) for name in orderings}
    for rows in Groups(np.unique(folds), folds).members():
        centred[rows] -= weights[rows] @ log_odds[rows] / (weights[rows].sum() or 1)
        for name, ordering in orderings.items():
            tallies[name].put(rows, tally_of_ranks(ordering.take(rows), ranks[rows]))
    return Compared({name: tally.mean() for name, tally in tallies.items()}, centred)


def leaving_pairs_out(
    log_odds: Floats,
    orderings: Mapping[str, Ordering],
    shared: Batch,
    units: Indices,
    weights: Floats,
    *,
    floor: float,
    n_draws: int,
    seed: int,
) -> Compared:
    """Score all pairs by the leave-one-out `log_odds`, and add what leaving both out changes.

    `shared` predicts every observation from one set of draws. It gives only the change, so a
    prediction that was repaired keeps its repair. `units` numbers what is left out together, and
    `weights` are a survey's, or all 1.
    """
    n_obs, rng = len(log_odds), np.random.default_rng([seed, 5])
    size = max(min(_MOST_PAIRS // n_obs, _BLOCK_VALUES // n_draws), _SMALLEST_BLOCK)
    ranks, lean, all_tied = ranks_of(log_odds), np.zeros(n_obs), True
    changes = {name: Tally.blank(n_obs) for name in orderings}
    for block in np.array_split(rng.permutation(n_obs), math.ceil(n_obs / size)):
        rows = np.sort(block)
        alone, paired = _without_each_other(shared, rows, rng, floor)
        apart = units[rows, None] != units[rows]
        shifts = np.where(apart, paired - alone[:, None], 0)
        moved = log_odds[rows, None] + shifts
        # Two observations that the draws cannot tell apart are tied, whatever a repair's noise.
        is_tied = np.abs(np.where(apart, paired - paired.T, moved - moved.T)) <= TIE
        after = np.where(is_tied, 0, np.sign(moved - moved.T))
        change = (after - np.sign(ranks[rows, None] - ranks[rows])) / 2
        for name, ordering in orderings.items():
            changes[name].put(rows, tally_of_scores(ordering.take(rows), change))
        # A logistic regression weights each observation by p (1 - p), which this is 4 times.
        information = weights[rows] * np.cosh(log_odds[rows] / 2) ** -2
        lean[rows] = information @ shifts / (information.sum() or 1)
        all_tied &= bool(is_tied.all())

    concordances = {}
    for name, ordering in orderings.items():
        plain, gain = tally_of_ranks(ordering, ranks).mean(), changes[name].mean()
        value = float(np.clip(plain.value + gain.value, 0, 1))
        concordances[name] = Measured(value, plain.terms + gain.terms)
    return Compared(concordances, np.zeros(n_obs) if all_tied else log_odds - lean)


def _without_each_other(
    shared: Batch, rows: Indices, rng: np.random.Generator, floor: float
) -> tuple[Floats, Floats]:
    """Return each row's log odds without itself, and a matrix of row i's without i and j."""
    weights = shared.weighting(rows).weights
    weighted = weights * shared.outcomes(rows, rng, only_risks=True).event_probabilities.T
    alone, overlap = weighted.sum(axis=1), weights @ weights.T
    # Weights that have no draw in common say nothing of the pair.
    paired = np.repeat(alone[:, None], len(rows), axis=1)
    np.divide(weighted @ weights.T, overlap, out=paired, where=overlap > 0)
    return log_odds_of(alone, floor), log_odds_of(paired, floor)
