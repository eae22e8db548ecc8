"""Measures of predictive accuracy, each with every observation's influence on it."""

import math
from typing import NamedTuple

import numpy as np

from heldout.core.totals import SamplingDesign, standard_error
from heldout.core.types import Floats, Indices

LOWER_IS_BETTER = frozenset({"mse", "rmse", "mae", "brier"})
BEST_AT = {"calibration_intercept": 0, "calibration_slope": 1}
"""These metrics are best at one value, and neither high nor low."""
PROPORTIONS = frozenset({"accuracy", "balanced_accuracy", "brier", "auc", "c_index"})
POSITIVE = frozenset({"mse", "rmse", "mae"})


class Measured(NamedTuple):
    value: float
    terms: Floats
    """Each observation's term in the metric's linear approximation, for SEs and paired SEs."""

    def se(self, clusters: Indices | None = None) -> float:
        return standard_error(self.terms, SamplingDesign(clusters=clusters)) / len(self.terms)

    def minus(self, other: "Measured") -> "Measured":
        return Measured(self.value - other.value, self.terms - other.terms)


@np.errstate(all="ignore")
def measure(
    y: Floats, mean: Floats, crps: Floats, scrps: Floats, *, binary: bool
) -> dict[str, Measured]:
    """Return each metric by name. For binary data, `mean` is the probability of a 1."""
    mse, variance = _mean_of(np.square(y - mean)), _mean_of(np.square(y - y.mean()))
    rmse = math.sqrt(mse.value)
    unexplained = mse.value / variance.value if variance.value > 0 else math.nan
    measured = {
        "mse": mse,
        "rmse": Measured(rmse, mse.terms / (2 * rmse or 1.0)),
        "mae": _mean_of(np.abs(y - mean)),
        "r2": Measured(
            1 - unexplained, (unexplained * variance.terms - mse.terms) / variance.value
        ),
    }
    if binary:
        right = ((mean > 0.5) == (y == 1)).astype(float)
        measured |= {
            "accuracy": _share_of(right),
            "balanced_accuracy": _balanced(right, y.astype(np.intp)),
            "brier": mse,
        }
    return measured | {"crps": _mean_of(crps), "scrps": _mean_of(scrps)}


def _mean_of(terms: Floats) -> Measured:
    return Measured(float(terms.mean()), terms)


def _share_of(right: Floats) -> Measured:
    """Scale the terms to give the binomial SE, whose divisor is n."""
    return Measured(float(right.mean()), right * math.sqrt(1 - 1 / len(right)))


def _balanced(right: Floats, classes: np.ndarray) -> Measured:
    sizes = np.bincount(classes, minlength=2)
    rates = np.bincount(classes, right, minlength=2) / sizes
    terms = (right - rates[classes]) * len(right) / (2 * sizes[classes])
    return Measured(float(rates.mean()), terms if sizes.all() else terms * np.nan)
