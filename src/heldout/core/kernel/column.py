"""One column's statistics, from a tile in the cache.

Likelihoods are relative to the column's largest, and ratios are their reciprocals. So every
unsmoothed draw has ratio x likelihood = 1, and the weights are never stored.
"""

import math
from typing import Any

from heldout.core.kernel.elementary import exp_both_ways, expm1
from heldout.core.kernel.mixing import relative_efficiency
from heldout.core.kernel.pareto import capped_quantiles, fit_pareto
from heldout.core.kernel.selection import bound_on_lowest, sort_lowest
from heldout.core.kernel.simd import (
    LANES,
    Pointer,
    lane_numbers,
    load,
    max_of,
    maximum,
    min_of,
    minimum,
    offset,
    routine,
    splat,
    store,
    sum_of,
    where,
)
from heldout.core.kernel.tile import padded
from heldout.core.kernel.workspace import Workspace
from heldout.core.pareto import SHORTEST_TAIL

# Over a wider range of the log-likelihood, the square of a ratio could overflow.
_WIDEST_RANGE = 300.0


@routine
def moments(column: Pointer, n_draws: int, work: Workspace, record: Any) -> bool:
    """Record the range, moments and lppd, and fill `likelihoods` and `ratios`.

    False where the column is not finite, is constant or is too wide.
    """
    first = column[0]
    n_padding = padded(n_draws) - n_draws
    for s in range(n_draws, n_draws + n_padding):
        column[s] = first
    lows = highs = splat(first)
    sums = splat(0.0)
    for s in range(0, n_draws, LANES):
        values = load(column, s)
        lows, highs = minimum(lows, values), maximum(highs, values)
        sums += values - first
    low, high = min_of(lows), max_of(highs)
    mean = sum_of(sums) / n_draws + (first - high)
    # A NaN can slip past a minimum, but not past a sum.
    if not (math.isfinite(mean) and 0 < high - low < _WIDEST_RANGE):
        return False

    for s in range(n_draws, n_draws + n_padding):
        column[s] = high
    sums = squares = splat(0.0)
    for s in range(0, n_draws, LANES):
        shifted = load(column, s) - high
        likelihood, ratio = exp_both_ways(shifted)
        store(work.likelihoods, s, likelihood)
        store(work.ratios, s, ratio)
        sums += likelihood
        squares += (shifted - mean) * (shifted - mean)

    record["low"], record["high"], record["mean"] = low, high, high + mean
    record["variance"] = (sum_of(squares) - n_padding * mean * mean) / (n_draws - 1)
    record["lppd"] = high + math.log((sum_of(sums) - n_padding) / n_draws)
    return True


@routine
def add_plain_influence(
    column: Pointer, n_draws: int, count: float, penalised: bool, work: Workspace, record: Any
) -> None:
    """Add the column to the totals, and its influence on lppd or, if `penalised`, on WAIC."""
    per_likelihood = math.exp(record["high"] - record["lppd"]) / n_draws
    per_square = penalised / (n_draws - 1)
    constant = (penalised * record["variance"] - 1) / n_draws
    mean = record["mean"]
    squares = splat(0.0)
    for s in range(0, n_draws, LANES):
        values = load(column, s)
        effect = load(work.likelihoods, s) * per_likelihood + constant
        effect -= (values - mean) * (values - mean) * per_square
        effect = where(lane_numbers() < n_draws - s, effect, 0.0)
        squares += effect * effect
        store(work.influence, s, load(work.influence, s) + count * effect)
        store(work.totals, s, load(work.totals, s) + count * values)
    record["error"] = sum_of(squares)


@routine
def leave_out(
    column: Pointer,
    n_draws: int,
    n_chains: int,
    count: float,
    r_eff: float,
    work: Workspace,
    record: Any,
) -> bool:
    """Record PSIS-LOO, and add the column to the totals and the influence.

    False, with nothing added, where the tail is one for NumPy.
    """
    if math.isnan(r_eff):
        r_eff = relative_efficiency(work.likelihoods, n_draws, n_chains, work)
        if math.isnan(r_eff):
            return False
    n_tail = math.ceil(min(n_draws / 5, 3 * math.sqrt(n_draws / r_eff)))
    if n_tail < SHORTEST_TAIL:
        return False
    bound = bound_on_lowest(column, n_draws, n_tail + 1, work.minima)
    n_sorted = sort_lowest(column, n_draws, bound, work)
    if n_sorted == 0:
        return False
    tail = offset(work.sorted_draws, n_sorted - n_tail)
    depths = offset(work.sorted_depths, n_sorted - n_tail)

    # The tail is measured in units of the ratio at the cutoff.
    unit = work.ratios[tail[-1]]
    for j in range(0, n_tail, LANES):
        excess = where(lane_numbers() < n_tail - j, load(depths, j) - depths[-1], 0.0)
        store(work.exceedances, j, expm1(excess))
    k, scale = fit_pareto(work.exceedances, n_tail, work)
    if not (scale > 0 and abs(k) > 1e-100):
        return False
    largest = work.exceedances[n_tail - 1]
    capped_quantiles(n_tail, k, scale, largest, work.smoothed)

    # From here on, a ratio of 0 marks a draw that is not in the body.
    for j in range(n_tail):
        work.ratios[tail[j]] = 0.0
    for s in range(n_draws, padded(n_draws)):
        work.ratios[s] = 0.0
    weights = squares = raw = terms = splat(0.0)
    for s in range(0, n_draws, LANES):
        ratio = load(work.ratios, s)
        weights += ratio
        squares += ratio * ratio
    body = sum_of(weights)
    for j in range(0, n_tail, LANES):
        inside = lane_numbers() < n_tail - j
        before = unit * (1.0 + load(work.exceedances, j))
        after = where(inside, unit * (1.0 + load(work.smoothed, j)), 0.0)
        term = after / before
        store(work.smoothed, j, after)
        store(work.exceedances, j, term)
        weights += after
        squares += after * after
        raw += where(inside, before, 0.0)
        terms += term
    weight, term_sum = sum_of(weights), n_draws - n_tail + sum_of(terms)

    record["elpd"] = record["high"] + math.log(term_sum / weight)
    record["pareto_k"], record["fitted"], record["r_eff"] = k, 1.0, r_eff
    record["ess"] = r_eff * weight * weight / sum_of(squares)
    record["top_share"] = unit * (1 + largest) / (body + sum_of(raw))
    record["error"] = _add_influence(
        column, n_draws, count, tail, n_tail, 1 / term_sum, 1 / weight, work
    )
    return True


@routine
def _add_influence(
    column: Pointer,
    n_draws: int,
    count: float,
    tail: Pointer,
    n_tail: int,
    per_term: float,
    per_weight: float,
    work: Workspace,
) -> float:
    """A draw's influence is its share of the weighted likelihood, less its share of the weight."""
    squares = splat(0.0)
    for s in range(0, n_draws, LANES):
        ratio = load(work.ratios, s)
        effect = where(splat(0.0) < ratio, per_term - ratio * per_weight, 0.0)
        squares += effect * effect
        store(work.influence, s, load(work.influence, s) + count * effect)
        store(work.totals, s, load(work.totals, s) + count * load(column, s))
    error = sum_of(squares)
    for j in range(n_tail):
        single = work.exceedances[j] * per_term - work.smoothed[j] * per_weight
        error += single * single
        work.influence[tail[j]] += count * single
    return error
