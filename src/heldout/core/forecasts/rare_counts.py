"""Checking a predictive mean where the draws take too few values for a Pareto tail.

A count that is nearly always 0 may still have a mean that rests on rare, huge values.
"""

import math
from typing import NamedTuple

import numpy as np

from heldout.core.forecasts.sample import k_of_mean
from heldout.core.forecasts.summary import Weighting
from heldout.core.types import Array, Floats

# A Pareto tail has no mean from this k on.
_NO_MEAN = 1.0
# Only draws that reach this multiple of their mean can have such a tail, so others are not fitted.
_FAR = 50
# One simulated draw may move a predictive mean by this share of the observed outcomes' SD.
_TOLERATED_SDS = 0.1


class RareCounts(NamedTuple):
    """The largest observed outcome and the outcomes' SD, by which a draw is judged extreme."""

    largest: float
    sd: float

    @classmethod
    def beside(cls, y: Floats) -> "RareCounts":
        return cls(float(y.max()), float(y.std()) or 1.0)

    @np.errstate(over="ignore", invalid="ignore")
    def check(self, means: Floats, weighting: Weighting, records: Array, *, exact: bool) -> None:
        """Flag, in `records['mean_k']`, the means that rest on a few extreme draws.

        Only observations with no `mean_k` yet are examined. `means` is shaped (observation, draw).
        If `exact`, it holds the model's own expectations, to which a Pareto tail is fitted.
        Otherwise it holds simulated outcomes, no single one of which may move the mean by much.
        """
        unchecked, highest = records["mean_k"] == -math.inf, means.max(axis=1)
        weights, ratios, r_eff = weighting
        if exact:
            for i in np.flatnonzero(unchecked & (highest > _FAR * np.abs(records["mean"]))):
                if (k := k_of_mean(means[i], ratios[i], r_eff[i])) > _NO_MEAN:
                    records["mean_k"][i] = k
            return
        for i in np.flatnonzero(unchecked & (highest > self.largest)):
            excess = means[i] - max(self.largest, records["mean"][i])
            if (weights[i] * excess).max() > _TOLERATED_SDS * self.sd:
                records["mean_k"][i] = math.inf
