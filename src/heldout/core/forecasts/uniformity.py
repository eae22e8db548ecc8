"""Whether PIT values are uniform, allowing for their dependence.

Tesso and Vehtari (2026, arXiv:2603.02928) pool many dependent p-values by Cauchy combination. One
of their tests looks at each order statistic, and sees any shape; but fitted parameters pull
leave-one-out values toward uniform, and it then hardly ever rejects a true model. Another looks at
how extreme each value is, which keeps its level, and sees only the tails. Their statistics are
pooled here in turn; benchmarks/pit_level.py measures the level.
"""

import math

import numpy as np

from heldout.core.types import Floats, Indices

# The weight of the test of order statistics. benchmarks/pit_level.py gives the level it keeps.
_ORDER_WEIGHT = 0.3
# With groups, this many samples of one value from each are tested and pooled.
_N_PICKS = 20


def uniformity_p_value(pit: Floats) -> float:
    from scipy.special import betainc

    ranks = np.arange(1, len(pit) + 1)
    of_order = _cauchy(betainc(ranks, ranks[::-1], np.sort(pit)))
    # Truncated, as values that are too regular must not cancel evidence from the others.
    statistic = _ORDER_WEIGHT * np.maximum(of_order, 0).mean()
    statistic += (1 - _ORDER_WEIGHT) * _cauchy(pit).mean()
    return math.atan2(1, statistic) / math.pi


def uniformity_by_groups(pit: Floats, members: list[Indices], rng: np.random.Generator) -> float:
    """Test one value from each group at a time, since those of a group miss together."""
    picks = np.transpose([np.resize(rng.permutation(rows), _N_PICKS) for rows in members])
    p_values = np.clip([uniformity_p_value(pit[rows]) for rows in picks], 1e-290, 0.99)
    return math.atan2(1, np.mean(1 / np.tan(np.pi * p_values))) / math.pi


def far_out(pit: Floats) -> Indices:
    """Return the positions, worst first, of values more extreme than 95% of uniform sets have."""
    tail = np.minimum(pit, 1 - pit)
    return np.argsort(tail, kind="stable")[: (tail < 0.025 / len(pit)).sum()]


def _cauchy(uniform: Floats) -> Floats:
    """Return the Cauchy quantile of each value's two-sided p-value."""
    # A value of exactly a half would otherwise outweigh all the rest.
    p = np.clip(2 * np.minimum(uniform, 1 - uniform), 1e-290, 1 - 0.1 / len(uniform))
    return 1 / np.tan(np.pi * p)
