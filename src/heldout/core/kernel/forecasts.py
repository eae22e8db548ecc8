"""The compiled version of `core.forecasts.summary`, which is left any row that this cannot take."""

import math
from typing import Any, NamedTuple

import numba
import numpy as np

from heldout.core.block import COLUMN
from heldout.core.forecasts import summary
from heldout.core.forecasts.sample import (
    FEW_VALUES,
    FEWEST_BEYOND,
    INFINITE_VARIANCE,
    NEIGHBOURS,
    k_of_mean,
)
from heldout.core.forecasts.summary import FORECAST, Forecasts, Weighting
from heldout.core.kernel.column import is_odd, smooth_tail, sums, survey, tail_length
from heldout.core.kernel.compiling import FLAGS, MATRIX, VECTOR, WHOLE, kernel
from heldout.core.kernel.pareto import fit_pareto
from heldout.core.kernel.selection import deal, groups_for, sort_lowest, sort_tail
from heldout.core.kernel.simd import LANES, Pointer, inlined, offset, routine, start_of
from heldout.core.kernel.tile import padded, run_at
from heldout.core.kernel.workspace import Workspace, scratch_rows, workspace_at
from heldout.core.pareto import SHORTEST_TAIL
from heldout.core.types import Array, Flags, Floats

# Over a wider range, the keys of the sort could overflow.
_WIDEST_SORTED = 1e290
_TABLE, _FLAG_TABLE = numba.float64[:, ::1], numba.boolean[:, ::1]


def leave_out_weighting(removed: Floats, r_eff: Floats) -> Weighting:
    removed = np.ascontiguousarray(removed, float)
    weighting = Weighting(np.empty(removed.shape), np.empty(removed.shape), r_eff)
    rows, done = scratch_rows(removed.shape[1], 1, 1), np.zeros(len(removed), dtype=bool)
    _weigh(removed, rows.ctypes.data, rows.shape[1], np.empty(1, COLUMN), *weighting, done)
    summary.weigh_rows(removed, np.flatnonzero(~done), weighting)
    return weighting


def summarise(
    draws: Floats, means: Floats, weighting: Weighting, y: Floats, levels: Floats, values: Floats
) -> Forecasts:
    forecasts, done = (
        Forecasts.blank(len(y), len(levels), len(values)),
        np.zeros(len(y), dtype=bool),
    )
    inputs = [
        np.ascontiguousarray(one, float) for one in (draws, means, *weighting, y, levels, values)
    ]
    rows = scratch_rows(draws.shape[1], 1, 1)
    _summarise(*inputs, rows.ctypes.data, rows.shape[1], *forecasts, done)
    odd = np.flatnonzero(~done).tolist()
    summary.summarise_rows(draws, means, weighting, y, levels, values, odd, forecasts)
    mean_k = forecasts.records["mean_k"]
    with np.errstate(over="ignore", invalid="ignore"):
        for i in np.flatnonzero(done & ~(mean_k <= INFINITE_VARIANCE)):
            mean_k[i] = k_of_mean(means[i], weighting.ratios[i], weighting.r_eff[i])
    return forecasts


@kernel(
    "weights", MATRIX, WHOLE, WHOLE, numba.from_dtype(COLUMN)[::1], _TABLE, _TABLE, VECTOR, FLAGS
)
def _weigh(
    removed: Floats,
    scratch: int,
    stride: int,
    records: Array,
    weights: Floats,
    ratios: Floats,
    r_eff: Floats,
    done: Flags,
) -> None:
    work, record, n = workspace_at(scratch, stride), records[0], removed.shape[1]
    for i in range(len(removed)):
        source = offset(start_of(removed), i * n)
        for s in range(n):
            work.tile[s] = source[s]
        dealt = survey(
            work.tile, n, run_at(removed[i].ctypes.data + 8 * n), False, True, work, record
        )
        if is_odd(dealt):
            continue
        tail = smooth_tail(work.tile, n, r_eff[i], dealt, work)
        if math.isnan(tail.k):
            continue
        own = weights[i]
        for s in range(n):
            own[s] = ratios[i, s] = work.ratios[s]
        for j in range(tail.length):
            own[tail.draws[j]] = work.ratios[tail.draws[j]] = tail.unit * (1 + work.smoothed[j])
        for s in range(n, padded(n)):
            work.ratios[s] = 0.0
        per_weight = 1 / sums(work.ratios, n)[0]
        for s in range(n):
            own[s] *= per_weight
        done[i] = True


@kernel(
    "predictions",
    *[MATRIX] * 4,
    *[VECTOR] * 4,
    *[WHOLE] * 2,
    numba.from_dtype(FORECAST)[::1],
    _TABLE,
    _FLAG_TABLE,
    _TABLE,
    FLAGS,
)
def _summarise(
    draws: Floats,
    means: Floats,
    weights: Floats,
    ratios: Floats,
    r_eff: Floats,
    y: Floats,
    levels: Floats,
    values: Floats,
    scratch: int,
    stride: int,
    records: Array,
    quantiles: Floats,
    reliable: Flags,
    probabilities: Floats,
    done: Flags,
) -> None:
    work, n = workspace_at(scratch, stride), draws.shape[1]
    for i in range(len(draws)):
        record = records[i]
        own_means, own_weights = offset(start_of(means), i * n), offset(start_of(weights), i * n)
        if not _sort(offset(start_of(draws), i * n), n, work):
            continue
        # The sample borrows rows that are idle until `_k_of_lowest`, which must come last.
        sample = _Sample(n, work.sorted_depths, work.likelihoods, work.minima, work.ratios)
        n_distinct, whole = _measure(
            sample, work.sorted_draws, own_weights, own_means, y[i], record
        )
        _locate(sample, y[i], record)
        for j in range(len(values)):
            below, at_most = _shares(sample, values[j])
            probabilities[i, j] = at_most - below
        for j in range(len(levels)):
            quantiles[i, j], reliable[i, j] = _quantile(sample, levels[j], whole)
        record["binary"] = whole and sample.values[0] >= 0 and sample.values[n - 1] <= 1
        record["mean_k"] = -math.inf
        if n_distinct > FEW_VALUES:
            own_ratios, n_tail = offset(start_of(ratios), i * n), tail_length(n, r_eff[i])
            lower = _k_of_lowest(1.0, own_means, own_ratios, n, n_tail, work)
            upper = _k_of_lowest(-1.0, own_means, own_ratios, n, n_tail, work)
            record["mean_k"] = upper if math.isnan(upper) or upper > lower else lower
        done[i] = True


class _Sample(NamedTuple):
    """This is a `PredictiveSample`, with the cumulative squares of its weights too."""

    size: int
    values: Pointer
    weights: Pointer
    cumulative: Pointer
    squares: Pointer


@routine
def _sort(draws: Pointer, n: int, work: Workspace) -> bool:
    """Fill `sorted_depths` and `sorted_draws`, unless the draws are not finite or too clustered."""
    for s in range(n):
        work.tile[s] = -draws[s]
    dealt = deal(work.tile, n, LANES, work.minima)
    low, high = dealt.low, dealt.high
    if not high - low < _WIDEST_SORTED:
        return False
    if low < high:
        return sort_lowest(work.tile, n, high, work) == n
    for s in range(n):
        work.sorted_depths[s], work.sorted_draws[s] = draws[s], s
    return True


@routine
def _measure(
    sample: _Sample, order: Pointer, weights: Pointer, means: Pointer, y: float, record: Any
) -> tuple[int, bool]:
    """Fill the sample and record its moments. Count its values, and say whether all are whole."""
    values, whole = sample.values, True
    below = squares = centre = mean = distance = 0.0
    for s in range(sample.size):
        weight, value = weights[order[s]], values[s]
        below += weight
        squares += weight * weight
        sample.weights[s], sample.cumulative[s], sample.squares[s] = weight, below, squares
        centre += weight * value
        mean += weights[s] * means[s]
        distance += weight * abs(value - y)
        whole &= value == np.rint(value)

    above, spread, n_distinct = 0.0, 0.0, 1
    variance = sample.weights[0] * (values[0] - centre) ** 2.0
    for s in range(sample.size - 1, 0, -1):
        gap = values[s] - values[s - 1]
        above += sample.weights[s]
        spread += sample.cumulative[s - 1] * above * gap
        variance += sample.weights[s] * (values[s] - centre) ** 2.0
        n_distinct += gap != 0

    unbiasing = 1 / (1 - squares) if squares < 1 else math.nan
    record["mean"], record["sd"] = mean, math.sqrt(variance * unbiasing)
    record["distance"], record["spread"] = distance, 2 * spread * unbiasing
    record["noise"] = squares
    return n_distinct, whole


@routine
def _shares(sample: _Sample, y: float) -> tuple[float, float]:
    """Return P(X < y) and P(X <= y)."""
    first = _count_below(sample.values, sample.size, y, False)
    last = _count_below(sample.values, sample.size, y, True)
    below = sample.cumulative[first - 1] if first else 0.0
    return below, sample.cumulative[last - 1] if last else 0.0


@routine
def _locate(sample: _Sample, y: float, record: Any) -> None:
    record["below"], record["at_most"] = _shares(sample, y)
    first = _count_below(sample.values, sample.size, y, False)
    start, stop, near = max(first - NEIGHBOURS, 0), min(first + NEIGHBOURS, sample.size), 0.0
    for s in range(start, stop):
        near += sample.weights[s]
    record["step"] = near / (stop - start)


@routine
def _quantile(sample: _Sample, level: float, discrete: bool) -> tuple[float, bool]:
    n, values, weights, cumulative, squares = sample
    at = min(_count_below(cumulative, n, level, False), n - 1)
    quantile = values[at]
    if not discrete:
        after = _count_below(cumulative, n, level, True)
        quantile = values[min(after, n - 1)]
        if 0 < after < n:
            share = (level - cumulative[after - 1]) / (cumulative[after] - cumulative[after - 1])
            quantile = values[after - 1] + share * (values[after] - values[after - 1])
    outer = squares[at] if level <= 0.5 else squares[n - 1] - squares[at] + weights[at] ** 2.0
    return quantile, min(level, 1 - level) ** 2.0 >= FEWEST_BEYOND * outer


@inlined
def _count_below(ascending: Pointer, n: int, value: float, or_equal: bool) -> int:
    low, high = 0, n
    while low < high:
        middle = (low + high) // 2
        if ascending[middle] < value or (or_equal and ascending[middle] == value):
            low = middle + 1
        else:
            high = middle
    return low


@routine
def _k_of_lowest(
    sign: float, means: Pointer, ratios: Pointer, n: int, n_tail: int, work: Workspace
) -> float:
    """Return the Pareto k of the lower tail of sign x mean x ratio.

    It is -inf if the tail has too many ties, and NaN if NumPy must decide.
    """
    for s in range(n):
        work.tile[s] = sign * means[s] * ratios[s]
    dealt = deal(work.tile, n, groups_for(n_tail + 1, n), work.minima)
    if n_tail < SHORTEST_TAIL or not dealt.high - dealt.low < _WIDEST_SORTED:
        return math.nan
    n_sorted = sort_tail(work.tile, n, n_tail, dealt, work)
    if n_sorted == 0:
        return math.nan
    depths = offset(work.sorted_depths, n_sorted - n_tail)
    for j in range(padded(n_tail)):
        work.exceedances[j] = depths[j] - depths[-1] if j < n_tail else 0.0
    if work.exceedances[int(n_tail / 4 + 0.5) - 1] == work.exceedances[0]:
        return -math.inf
    return fit_pareto(work.exceedances, n_tail, work)[0]
