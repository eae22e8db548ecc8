"""`core.pareto`, eight grid points or quantiles at a time."""

import math

from heldout.core.kernel.elementary import exp, expm1, log, log_scaled
from heldout.core.kernel.simd import (
    LANES,
    Pointer,
    Vector,
    exponent,
    inlined,
    lane_numbers,
    load,
    mantissa,
    max_of,
    maximum,
    min_of,
    minimum,
    routine,
    splat,
    sqrt,
    store,
    sum_of,
    where,
)
from heldout.core.kernel.workspace import Workspace

# Beyond this ratio of the largest exceedance to the quartile, eight factors could overflow.
_WIDEST_TAIL = 1e35
# The logarithm of a product has a fixed absolute error, too coarse for a sum nearer 0 than this.
_SMALLEST_SUM = 1e-5


@routine
def fit_pareto(x: Pointer, n: int, work: Workspace) -> tuple[float, float]:
    """Return k and the scale, or NaN where NumPy should decide. `x` is followed by zeros."""
    quartile = x[int(n / 4 + 0.5) - 1]
    if not (quartile > x[0] and x[n - 1] < _WIDEST_TAIL * quartile and quartile > 1e-150):
        return math.nan, math.nan

    # Each step has a loop of its own, so that the processor overlaps its rounds.
    grid_size = 30 + int(math.sqrt(n))
    for j in range(0, grid_size, LANES):
        steps = 1.0 - sqrt(grid_size / minimum(lane_numbers() + (j + 0.5), grid_size - 0.5))
        store(work.grid, j, 1 / x[n - 1] + steps * (1 / (3 * quartile)))
    for j in range(0, grid_size, LANES):
        store(work.profile, j, _sum_log1p(load(work.grid, j), x, n))
    best, nearest_zero = splat(-math.inf), splat(math.inf)
    for j in range(0, grid_size, LANES):
        sums = load(work.profile, j)
        profile = n * (log(-n * load(work.grid, j) / sums) - 1.0) - sums
        profile = where(lane_numbers() < grid_size - j, profile, -math.inf)
        store(work.profile, j, profile)
        best, nearest_zero = maximum(best, profile), minimum(nearest_zero, sums * sums)

    peak = max_of(best)
    weighted, weights = splat(0.0), splat(0.0)
    for j in range(0, grid_size, LANES):
        weight = exp(maximum(load(work.profile, j) - peak, -300.0))
        weighted += weight * load(work.grid, j)
        weights += weight
    theta = sum_of(weighted) / sum_of(weights)

    product, power = splat(1.0), splat(0.0)
    for i in range(0, n, LANES):
        product *= 1.0 - theta * load(x, i)
        product, power = mantissa(product), power + exponent(product)
    summed = sum_of(log_scaled(product, power))
    if not min(min_of(nearest_zero), summed * summed) > _SMALLEST_SUM * _SMALLEST_SUM:
        return math.nan, math.nan
    return (summed + 5) / (n + 10), -summed / n / theta


@inlined
def _sum_log1p(theta: Vector, x: Pointer, n: int) -> Vector:
    """Return the sum of log1p(-theta x), as one logarithm of a running product."""
    product, power = splat(1.0), splat(0.0)
    for i in range(0, n, LANES):
        first = (1.0 - theta * x[i]) * (1.0 - theta * x[i + 1])
        second = (1.0 - theta * x[i + 2]) * (1.0 - theta * x[i + 3])
        third = (1.0 - theta * x[i + 4]) * (1.0 - theta * x[i + 5])
        fourth = (1.0 - theta * x[i + 6]) * (1.0 - theta * x[i + 7])
        product *= (first * second) * (third * fourth)
        power += exponent(product)
        product = mantissa(product)
    return log_scaled(product, power)


@routine
def capped_quantiles(n: int, k: float, scale: float, cap: float, quantiles: Pointer) -> None:
    for j in range(0, n, LANES):
        survival = maximum((n - j - 0.5) - lane_numbers(), 0.5) * (1 / n)
        store(quantiles, j, minimum(maximum(-k * log(survival), -700.0), 700.0))
    for j in range(0, n, LANES):
        store(quantiles, j, minimum(expm1(load(quantiles, j)) * (scale / k), cap))
