"""Everything that predictions need from some observations' weighted draws, in plain NumPy.

This is the definition. `core.kernel.forecasts` computes the same, faster.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from heldout.core.forecasts.sample import PredictiveSample, k_of_mean
from heldout.core.smoothing import smooth_rows, tiles
from heldout.core.types import Array, Flags, Floats, Indices

FORECAST = np.dtype(
    [
        ("mean", float),
        ("sd", float),
        # E|X - y| and E|X - X'|, which make the CRPS.
        ("distance", float),
        ("spread", float),
        # P(X < y), P(X <= y), and how finely the draws resolve them.
        ("below", float),
        ("at_most", float),
        ("step", float),
        # The sum of the squared weights, which is 1 over the effective number of draws.
        ("noise", float),
        ("mean_k", float),
        ("binary", bool),
    ],
    align=True,
)


class Weighting(NamedTuple):
    """Importance weights that turn posterior draws into each observation's leave-out posterior."""

    weights: Floats
    """They are shaped (observation, draw), and each row sums to 1."""
    ratios: Floats
    """These are the weights before smoothing, on any scale."""
    r_eff: Floats


class Forecasts(NamedTuple):
    records: Array
    """Each observation has a FORECAST record."""
    quantiles: Floats
    """They are shaped (observation, level)."""
    reliable: Flags
    """This says whether enough draws lie beyond each quantile."""
    probabilities: Floats
    """The probability of each of some values, as (observation, value)."""

    @classmethod
    def blank(cls, n_obs: int, n_levels: int, n_values: int) -> "Forecasts":
        shape = (n_obs, n_levels)
        records, probabilities = np.zeros(n_obs, FORECAST), np.empty((n_obs, n_values))
        return cls(records, np.empty(shape), np.empty(shape, dtype=bool), probabilities)


def leave_out_weighting(removed: Floats, r_eff: Floats) -> Weighting:
    """Return the Pareto smoothed weights for leaving out each observation.

    `removed` is the log-likelihood that leaves the posterior with it, as (observation, draw).
    """
    weighting = Weighting(np.empty(removed.shape), np.empty(removed.shape), r_eff)
    weigh_rows(removed, np.arange(len(removed)), weighting)
    return weighting


def weigh_rows(removed: Floats, which: Indices, weighting: Weighting) -> None:
    for tile in tiles(len(which), removed.shape[1]):
        log_ratios = -removed[rows := which[tile]]
        weighting.weights[rows] = np.exp(smooth_rows(log_ratios, weighting.r_eff[rows])[0])
        weighting.ratios[rows] = np.exp(log_ratios - log_ratios.max(axis=1, keepdims=True))


def summarise(
    draws: Floats, means: Floats, weighting: Weighting, y: Floats, levels: Floats, values: Floats
) -> Forecasts:
    """Summarise predictive draws, with their quantiles at `levels` and probabilities of `values`.

    `draws` are shaped (observation, draw). `means` are the same, or else their expectations.
    """
    forecasts = Forecasts.blank(len(y), len(levels), len(values))
    summarise_rows(draws, means, weighting, y, levels, values, range(len(y)), forecasts)
    return forecasts


# A model may overflow; whatever is then not finite is marked as unreliable.
@np.errstate(over="ignore", invalid="ignore")
def summarise_rows(
    draws: Floats,
    means: Floats,
    weighting: Weighting,
    y: Floats,
    levels: Floats,
    values: Floats,
    which: Iterable[int],
    forecasts: Forecasts,
) -> None:
    weights, ratios, r_eff = weighting
    for i in which:
        sample, record = PredictiveSample.of(draws[i], weights[i]), forecasts.records[i]
        record["mean"], record["sd"] = weights[i] @ means[i], sample.sd()
        record["distance"], record["spread"] = sample.distance_to(y[i]), sample.spread()
        record["below"], record["at_most"] = sample.shares(y[i])
        record["step"], record["noise"] = sample.step_at(y[i]), weights[i] @ weights[i]
        forecasts.probabilities[i] = [
            at_most - below for below, at_most in map(sample.shares, values)
        ]
        # Steps between a few values would pass for a heavy tail.
        record["mean_k"] = (
            -math.inf if sample.few_values else k_of_mean(means[i], ratios[i], r_eff[i])
        )
        whole = bool((sample.values == np.round(sample.values)).all())
        record["binary"] = whole and sample.values[0] >= 0 and sample.values[-1] <= 1
        forecasts.quantiles[i], forecasts.reliable[i] = sample.quantiles(levels, discrete=whole)
