"""Tied responses whose score depends on an arbitrary choice of transformation.

A density stands in for the probability of a rounded value, over the width that it was rounded to.
That fails at the ends of the range in two ways: the transformation is far steeper at the value than
across that width, as log(y + 1e-6) is at 0; or the value is a point mass, which has no width.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from heldout.core.types import Floats, Indices
from heldout.core.verdicts import SMALL_DIFFERENCE

# For counts, log(y + 0.5) gains 0.34 at 0, log(y + 0.25) gains 0.6, and log(y) gains 0.16 at 1.
_MOST_GAIN_A_ROW = 0.5
_POINT_MASS = 5
"""An end is a point mass if it is this many times as common as any inner value."""


class Tie(NamedTuple):
    value: float
    n_rows: int
    at_stake: float
    """How much of the elpd is arbitrary."""


def deciding_ties(y: Floats, modelled: Floats, log_jacobian: Floats) -> Iterator[Tie]:
    """Yield the ties at the least and greatest y that could change a verdict."""
    values, first, counts = np.unique(y, return_index=True, return_counts=True)
    if len(values) < 2:
        return
    for end, inward in ((0, first[:3]), (-1, first[:-4:-1])):
        gain = _gain_from_steepness(y, modelled, log_jacobian, inward)
        arbitrary = gain if gain > _MOST_GAIN_A_ROW else 0.0
        if counts[end] > _POINT_MASS * counts[1:-1].max(initial=0):
            typical = np.median(log_jacobian[y != values[end]])
            arbitrary = max(arbitrary, abs(log_jacobian[first[end]] - typical))
        if counts[end] > 1 and counts[end] * arbitrary >= SMALL_DIFFERENCE:
            yield Tie(float(values[end]), int(counts[end]), float(counts[end] * arbitrary))


def _gain_from_steepness(y: Floats, modelled: Floats, log_jacobian: Floats, rows: Indices) -> float:
    """Return by how much the log slope at the first row exceeds that of the chord to the next.

    What the next row gains too is not counted, since tenfold dilutions are ordinary on a log scale.
    """
    with np.errstate(divide="ignore"):
        chords = np.log(np.abs(np.diff(modelled[rows]) / np.diff(y[rows])))
    # Two values that differ only in their last digits have no chord.
    gains = np.where(np.isfinite(chords), log_jacobian[rows[:-1]] - chords, 0.0)
    return float(gains[0] - gains[1:].max(initial=0))
