"""`core.mixing.relative_efficiency`, by direct sums: the sequence usually ends in a few lags."""

import math

from heldout.core.kernel.simd import (
    LANES,
    Pointer,
    lane_numbers,
    load,
    offset,
    routine,
    splat,
    store,
    sum_of,
    where,
)
from heldout.core.kernel.workspace import Workspace, half_chain_stride
from heldout.core.mixing import SHORTEST_HALF_CHAIN

# Past this lag, NumPy's FFT is quicker.
_LONGEST_LAG = 1024


@routine
def relative_efficiency(draws: Pointer, n_draws: int, n_chains: int, work: Workspace) -> float:
    """Return r_eff of one column of draws, or NaN where NumPy must compute it."""
    per_chain = n_draws // n_chains
    length, n_halves = per_chain // 2, 2 * n_chains
    if length < SHORTEST_HALF_CHAIN:
        return 1.0

    mean_of_means = spread_of_means = 0.0
    for half in range(n_halves):
        start = half // 2 * per_chain + half % 2 * (per_chain - length)
        centred = offset(work.centred, half * half_chain_stride(length))
        mean = _centre(offset(draws, start), length, centred)
        step = mean - mean_of_means
        mean_of_means += step / (half + 1)
        spread_of_means += step * (mean - mean_of_means)

    covariance = work.autocovariance
    _four_lags(work.centred, length, n_halves, 0, covariance)
    within = covariance[0] * length / (length - 1)
    pooled = covariance[0] + spread_of_means / (n_halves - 1)
    if not pooled > 1e-16 * mean_of_means * mean_of_means:
        return math.nan

    lag, summed, ceiling = 0, 0.0, math.inf
    even, odd = 1.0, 1 - (within - covariance[1]) / pooled
    while lag < length - 5 and even + odd > 0:
        ceiling = min(ceiling, even + odd)
        summed += ceiling
        lag += 2
        if lag > _LONGEST_LAG:
            return math.nan
        if lag % 4 == 0:
            _four_lags(work.centred, length, n_halves, lag, covariance)
        even = 1 - (within - covariance[lag % 4]) / pooled
        odd = 1 - (within - covariance[lag % 4 + 1]) / pooled

    closing = max(even, 0.0) if even + odd < 0 else even
    time = 2 * summed - 1 + closing if lag else 2.0
    size = length * n_halves
    return size / max(time, 1 / math.log10(size)) / n_draws


@routine
def _centre(draws: Pointer, length: int, centred: Pointer) -> float:
    """Copy a half-chain less its mean, followed by zeros, and return the mean."""
    whole = length & -LANES
    in_last = lane_numbers() < length - whole
    sums = where(in_last, load(draws, whole), 0.0)
    for s in range(0, whole, LANES):
        sums += load(draws, s)
    mean = sum_of(sums) / length
    for s in range(0, whole, LANES):
        store(centred, s, load(draws, s) - mean)
    store(centred, whole, where(in_last, load(draws, whole) - mean, 0.0))
    for s in range(whole + LANES, half_chain_stride(length), LANES):
        store(centred, s, splat(0.0))
    return mean


@routine
def _four_lags(centred: Pointer, length: int, n_halves: int, lag: int, covariance: Pointer) -> None:
    """Store the mean autocovariance of the half-chains at `lag` and the three after it."""
    first = second = third = fourth = splat(0.0)
    for half in range(n_halves):
        start = half * half_chain_stride(length)
        for s in range(start, start + length - lag, LANES):
            here = load(centred, s)
            first += here * load(centred, s + lag)
            second += here * load(centred, s + lag + 1)
            third += here * load(centred, s + lag + 2)
            fourth += here * load(centred, s + lag + 3)
    size = length * n_halves
    covariance[0], covariance[1] = sum_of(first) / size, sum_of(second) / size
    covariance[2], covariance[3] = sum_of(third) / size, sum_of(fourth) / size
