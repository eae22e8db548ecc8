"""Draws and the CDF of small Poisson and negative binomial counts, by adding up probabilities.

Each probability is a simple multiple of the one before (Panjer 1981). The twins are the families'
`simulate` and `cdf`, to which large counts are left, as NaN. A count has the mean exp(eta) and the
variance mean + dispersion x mean^2.
"""

import math

import numpy as np

from heldout.core.kernel.compiling import FLAG, FLOATS, VECTOR, kernel
from heldout.core.kernel.elementary import exp, log, log1p_to_one
from heldout.core.kernel.simd import (
    LANES,
    Vector,
    count,
    inlined,
    load,
    maximum,
    minimum,
    splat,
    sqrt,
    start_of,
    store,
    where,
)
from heldout.core.types import Floats

# Up to about here, adding is quicker than NumPy and SciPy. P(0) is then above 1e-112.
_LARGEST_COUNT = 256
# A sum stops at a probability this small, which is below any P(0) that is allowed.
_NEGLIGIBLE = 1e-120
# The rounded sum of all the probabilities may fall short of 1.
_SURE = 1 - 1e-12
# So many sums are set up before any is taken. A sum's end cannot be predicted, and the processor
# would wait after each for the exponentials of the next.
_CHUNK = 512


def cdf(y: Floats, eta: Floats, dispersion: Floats) -> Floats:
    """Return P(Y <= y), in the shape of eta."""
    goals = np.broadcast_to(y, eta.shape).flatten(order="F")
    return _walked(goals, eta, dispersion, to_count=True)


def simulate(eta: Floats, dispersion: Floats, rng: np.random.Generator) -> Floats:
    """Draw counts by inverting the CDF. A draw is NaN where the mean or variance is too large."""
    return _walked(rng.random(eta.size), eta, dispersion, to_count=False)


def _walked(goals: Floats, eta: Floats, dispersion: Floats, *, to_count: bool) -> Floats:
    # In Fortran order a row's points lie together, and they take about the same number of steps.
    dispersions = np.broadcast_to(dispersion, eta.shape) if dispersion.any() else np.empty(0)
    arrays = [goals, eta.ravel(order="F"), dispersions.ravel(order="F")]
    if eta.size % LANES:
        arrays = [np.pad(values, (0, -len(values) % LANES)) for values in arrays]
    _walk(*arrays, np.empty(3 * _CHUNK), to_count)
    return arrays[0][: eta.size].reshape(eta.shape, order="F")


@kernel("counts", FLOATS, VECTOR, VECTOR, FLOATS, FLAG)
def _walk(goals: Floats, etas: Floats, dispersions: Floats, room: Floats, to_count: bool) -> None:
    """Replace counts by their CDF if `to_count`, and otherwise probabilities by quantiles."""
    held = start_of(room)
    for first in range(0, len(goals), _CHUNK):
        last = min(first + _CHUNK, len(goals))
        for i in range(first, last, LANES):
            goal, eta = load(start_of(goals), i), load(start_of(etas), i)
            mean = exp(maximum(minimum(eta, 100.0), -700.0))
            # P(j + 1) is P(j) (start + j step) / (j + 1).
            log_first, start, step, variance = 0.0 - mean, mean, splat(0.0), mean
            if len(dispersions):
                odds = maximum(mean * load(start_of(dispersions), i), 1e-300)
                start, variance = mean / (1.0 + odds), mean * (1.0 + odds)
                log_first, step = log_first * (_log1p(odds) / odds), odds / (1.0 + odds)
            # The first test is false for a NaN.
            reach = where(eta < 100.0, maximum(goal, mean + 3.0 * sqrt(variance)), math.inf)
            small = reach < _LARGEST_COUNT
            store(start_of(goals), i, where(small, goal, -math.inf))
            store(held, i - first, exp(where(small, log_first, 0.0)))
            store(held, i - first + _CHUNK, start)
            store(held, i - first + 2 * _CHUNK, step)

        for i in range(first, last, LANES):
            goal, mass = load(start_of(goals), i), load(held, i - first)
            start, step = load(held, i - first + _CHUNK), load(held, i - first + 2 * _CHUNK)
            cumulative, result, j = splat(0.0), splat(0.0), 0.0
            while True:
                cumulative += mass
                if to_count:
                    result = where(splat(j) <= goal, minimum(cumulative, 1.0), result)
                    going = splat(j) < goal
                else:
                    going = cumulative <= where(splat(_NEGLIGIBLE) < mass, _SURE * goal, -1.0)
                    result = where(going, j + 1.0, result)
                if count(going) == 0:
                    break
                mass = maximum(mass * ((start + j * step) * (1 / (j + 1))), _NEGLIGIBLE**2)
                j += 1
            store(start_of(goals), i, where(splat(-math.inf) < goal, result, math.nan))


@inlined
def _log1p(x: Vector) -> Vector:
    return where(x < 1.0, log1p_to_one(x), log(1.0 + x))
