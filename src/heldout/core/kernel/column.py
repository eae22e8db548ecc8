"""One column's statistics, from a tile in the cache.

Likelihoods are relative to the column's largest, and ratios are their reciprocals. So every
unsmoothed draw has ratio x likelihood = 1, and the weights are never stored.
"""

import math
from typing import Any, NamedTuple

from heldout.core import pareto
from heldout.core.kernel.elementary import exp_both_ways, expm1, reduced
from heldout.core.kernel.mixing import relative_efficiency
from heldout.core.kernel.pareto import capped_quantiles, fit_pareto
from heldout.core.kernel.selection import Dealt, deal, groups_for, sort_tail
from heldout.core.kernel.simd import (
    LANES,
    Pointer,
    inlined,
    lane_numbers,
    load,
    offset,
    routine,
    splat,
    store,
    sum_of,
    where,
)
from heldout.core.kernel.tile import Ahead, ask_for, padded
from heldout.core.kernel.workspace import Workspace

# Over a wider range of the log-likelihood, the square of a ratio could overflow.
_WIDEST_RANGE = 300.0
tail_length = inlined(pareto.tail_length)


class Tail(NamedTuple):
    """A fitted Pareto tail. The workspace has its `exceedances` and their `smoothed` values."""

    length: int
    draws: Pointer
    unit: float
    """This is the ratio at the cutoff. A draw's ratio is unit x (1 + exceedance)."""
    k: float


@routine
def survey(
    column: Pointer,
    n_draws: int,
    ahead: Ahead,
    with_likelihoods: bool,
    with_ratios: bool,
    work: Workspace,
    record: Any,
) -> Dealt:
    """Make the first pass over a column, and write its range, moments and lppd to `record`.

    It also fills the workspace's `minima`, and its `likelihoods` and `ratios` if asked to. It
    records nothing for a column that `is_odd`.
    """
    n_groups = groups_for(tail_length(n_draws, 1.0) + 1, n_draws)
    dealt = deal(column, n_draws, n_groups, work.minima)
    if is_odd(dealt):
        return dealt

    # Padding at the maximum adds 1 to the likelihoods.
    high, n_padding = dealt.high, padded(n_draws) - n_draws
    for s in range(n_draws, n_draws + n_padding):
        column[s] = high
    likelihoods, (r, carrier) = splat(0.0), reduced(load(column, 0) - high)
    for s in range(0, n_draws, LANES):
        # It waits on arithmetic, so memory is free to bring what is read next.
        ask_for(ahead, s)
        likelihood, ratio = exp_both_ways(r, carrier)
        # Starting on the next vector now shortens the chain of steps that each waits for.
        r, carrier = reduced(load(column, s + LANES) - high)
        if with_likelihoods:
            store(work.likelihoods, s, likelihood)
        if with_ratios:
            store(work.ratios, s, ratio)
        likelihoods += likelihood

    record["low"], record["high"] = dealt.low, high
    record["mean"], record["variance"] = dealt.mean, dealt.variance
    record["lppd"] = high + math.log((sum_of(likelihoods) - n_padding) / n_draws)
    return dealt


@inlined
def is_odd(dealt: Dealt) -> bool:
    """Tell whether a column must be left to NumPy: it is not finite, is constant or is too wide."""
    return not 0 < dealt.high - dealt.low < _WIDEST_RANGE


@routine
def add_plain_influence(
    column: Pointer, n_draws: int, count: float, penalised: bool, work: Workspace, record: Any
) -> None:
    """Add the column's influence on lppd or, if `penalised`, on WAIC."""
    per_likelihood = math.exp(record["high"] - record["lppd"]) / n_draws
    per_square = penalised / (n_draws - 1)
    constant = (penalised * record["variance"] - 1) / n_draws
    mean, squares = record["mean"], splat(0.0)
    for s in range(0, n_draws, LANES):
        deviation = load(column, s) - mean
        effect = load(work.likelihoods, s) * per_likelihood + constant
        effect -= deviation * deviation * per_square
        effect = where(lane_numbers() < n_draws - s, effect, 0.0)
        squares += effect * effect
        store(work.influence, s, load(work.influence, s) + count * effect)
    record["error"] = sum_of(squares)


@routine
def smooth_tail(column: Pointer, n_draws: int, r_eff: float, dealt: Dealt, work: Workspace) -> Tail:
    """Fit and smooth the largest ratios of a column, after `survey`. k is NaN if NumPy must."""
    n_tail, odd = tail_length(n_draws, r_eff), Tail(0, work.sorted_draws, math.nan, math.nan)
    if n_tail < pareto.SHORTEST_TAIL:
        return odd
    n_sorted = sort_tail(column, n_draws, n_tail, dealt, work)
    if n_sorted == 0:
        return odd
    draws = offset(work.sorted_draws, n_sorted - n_tail)
    depths = offset(work.sorted_depths, n_sorted - n_tail)
    for j in range(0, n_tail, LANES):
        excess = where(lane_numbers() < n_tail - j, load(depths, j) - depths[-1], 0.0)
        store(work.exceedances, j, expm1(excess))
    k, scale = fit_pareto(work.exceedances, n_tail, work)
    if not (scale > 0 and abs(k) > 1e-100):
        return odd
    capped_quantiles(n_tail, k, scale, work.exceedances[n_tail - 1], work.smoothed)
    return Tail(n_tail, draws, work.ratios[draws[-1]], k)


@routine
def leave_out(
    column: Pointer,
    n_draws: int,
    n_chains: int,
    count: float,
    r_eff: float,
    dealt: Dealt,
    work: Workspace,
    record: Any,
) -> bool:
    """Record a column's PSIS-LOO, and add each draw's influence on it to the workspace.

    Return False, having added nothing, if the column must be left to NumPy.
    """
    if math.isnan(r_eff):
        r_eff = relative_efficiency(work.likelihoods, n_draws, n_chains, work)
        if math.isnan(r_eff):
            return False
    n_tail, tail, unit, k = smooth_tail(column, n_draws, r_eff, dealt, work)
    if math.isnan(k):
        return False
    largest = work.exceedances[n_tail - 1]

    raws = weights = squares = terms = splat(0.0)
    for j in range(0, n_tail, LANES):
        inside = lane_numbers() < n_tail - j
        ratio = unit * (1.0 + load(work.exceedances, j))
        smoothed = where(inside, unit * (1.0 + load(work.smoothed, j)), 0.0)
        term = smoothed / ratio
        store(work.smoothed, j, smoothed)
        store(work.exceedances, j, term)
        raws += where(inside, ratio, 0.0)
        weights += smoothed
        squares += smoothed * smoothed
        terms += term

    # From here on, a ratio of 0 marks a draw that is not in the body.
    for j in range(n_tail):
        work.ratios[tail[j]] = 0.0
    for s in range(n_draws, padded(n_draws)):
        work.ratios[s] = 0.0
    body, body_squares = sums(work.ratios, n_draws)
    weight, term_sum = body + sum_of(weights), n_draws - n_tail + sum_of(terms)

    record["elpd"] = record["high"] + math.log(term_sum / weight)
    record["pareto_k"], record["fitted"], record["r_eff"] = k, 1.0, r_eff
    record["ess"] = r_eff * weight * weight / (body_squares + sum_of(squares))
    record["top_share"] = unit * (1 + largest) / (body + sum_of(raws))
    record["error"] = _add_influence(n_draws, count, tail, n_tail, 1 / term_sum, 1 / weight, work)
    return True


@routine
def sums(values: Pointer, n: int) -> tuple[float, float]:
    """Return the sum of the values and of their squares, with any padding."""
    # Several sums take turns, so that none waits for its last addition.
    total = other = a = b = c = d = splat(0.0)
    for s in range(0, n, LANES):
        value = load(values, s)
        total, other = other, total + value
        a, b, c, d = b, c, d, a + value * value
    return sum_of(total + other), sum_of((a + b) + (c + d))


@routine
def _add_influence(
    n_draws: int,
    count: float,
    tail: Pointer,
    n_tail: int,
    per_term: float,
    per_weight: float,
    work: Workspace,
) -> float:
    """Add each draw's influence on elpd to the workspace, and return their sum of squares.

    A draw's influence is its share of the weighted likelihood, less its share of the weight.
    """
    squares = spare = splat(0.0)
    for s in range(0, n_draws, LANES):
        ratio = load(work.ratios, s)
        effect = where(splat(0.0) < ratio, per_term - ratio * per_weight, 0.0)
        # Two sums in turn, so that neither waits for its last addition.
        squares, spare = spare, squares + effect * effect
        store(work.influence, s, load(work.influence, s) + count * effect)
    for j in range(0, n_tail, LANES):
        effect = load(work.exceedances, j) * per_term - load(work.smoothed, j) * per_weight
        squares += effect * effect
        store(work.smoothed, j, count * effect)
    for j in range(n_tail):
        work.influence[tail[j]] += work.smoothed[j]
    return sum_of(squares + spare)
