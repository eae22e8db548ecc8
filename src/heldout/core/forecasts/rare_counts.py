"""Checking a predictive mean where the draws take too few values for a Pareto tail.

A count that is nearly always 0 may still have a mean that rests on rare, huge values.
"""

import math
from typing import NamedTuple

import numpy as np

from heldout.core.forecasts.sample import k_of_mean
from heldout.core.forecasts.summary import Weighting
from heldout.core.types import Array, Floats

# Up to this k the mean exists, and what the draws miss of a small count's is small too.
_NO_MEAN = 1.0
# A tail with that k has draws far beyond this multiple of their mean.
_FAR = 50
_TOLERATED_SDS = 0.1


class RareCounts(NamedTuple):
    """It holds the largest observed value and the SD of all, which say what is far off."""

    largest: float
    sd: float

    @classmethod
    def beside(cls, y: Floats) -> "RareCounts":
        return cls(float(y.max()), float(y.std()) or 1.0)

    @np.errstate(over="ignore", invalid="ignore")
    def check(self, means: Floats, weighting: Weighting, records: Array, *, exact: bool) -> None:
        """Set `mean_k` where it is wanting and the mean is in doubt.

        If `exact`, the (observation, draw) values are the model's own means, which have a tail.
        Otherwise they are the draws, and a single one must not move the mean by much.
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
