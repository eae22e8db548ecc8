"""Finding and ordering the lowest values of a column, without sorting the rest."""

import math
from typing import NamedTuple

from heldout.core.kernel.simd import (
    LANES,
    Pointer,
    count,
    inlined,
    load,
    max_of,
    maximum,
    min_of,
    minimum,
    offset,
    routine,
    splat,
    store,
    store_positions,
    store_truncated,
    sum_of,
)
from heldout.core.kernel.tile import padded
from heldout.core.kernel.workspace import Workspace

# Insertion sort gives up after this many moves for each value, so that it is never quadratic.
_MOVES_PER_VALUE = 64


class Dealt(NamedTuple):
    """The range and moments of a column, and how many groups `deal` split its draws into."""

    n_groups: int
    low: float
    highest_minimum: float
    high: float
    mean: float
    variance: float


@inlined
def groups_for(wanted: int, n_draws: int) -> int:
    return min(padded(3 * wanted), padded(n_draws))


@routine
def deal(column: Pointer, n_draws: int, n_groups: int, minima: Pointer) -> Dealt:
    """Split a column's draws into interleaved groups, and store each group's minimum.

    Those minima give a cheap bound on the lowest draws. The same pass pads the column to whole
    vectors, and finds its range and moments. `low` is NaN if any draw is.
    """
    origin = column[0]
    for s in range(n_draws, padded(n_draws)):
        column[s] = origin
    low, middle, high = splat(math.inf), splat(-math.inf), splat(-math.inf)
    totals = squares = splat(0.0)
    for group in range(0, n_groups, LANES):
        least = most = load(column, group)
        total = least - origin
        square = total * total
        s = group + n_groups
        while s < n_draws:
            values = load(column, s)
            least, most = minimum(least, values), maximum(most, values)
            total += values - origin
            square += (values - origin) * (values - origin)
            s += n_groups
        store(minima, group, least)
        low, middle, high = minimum(low, least), maximum(middle, least), maximum(high, most)
        totals, squares = totals + total, squares + square
    shift = sum_of(totals) / n_draws
    variance = (sum_of(squares) - n_draws * shift * shift) / (n_draws - 1)
    # A NaN can slip past a minimum, but not past a sum.
    lowest = math.nan if math.isnan(shift) else min_of(low)
    return Dealt(n_groups, lowest, max_of(middle), max_of(high), origin + shift, variance)


@routine
def sort_tail(column: Pointer, n_draws: int, n_tail: int, dealt: Dealt, work: Workspace) -> int:
    """Sort at least the `n_tail + 1` lowest draws of a column, as `sort_lowest` does."""
    # The padding may stand among the minima.
    wanted = n_tail + 1 + padded(n_draws) - n_draws
    if 3 * wanted > 2 * dealt.n_groups:
        dealt = deal(column, n_draws, groups_for(wanted, n_draws), work.minima)
    return sort_lowest(column, n_draws, _bound_on_lowest(work.minima, dealt, wanted), work)


@routine
def _bound_on_lowest(minima: Pointer, dealt: Dealt, wanted: int) -> float:
    """Return a bound that at least `wanted` draws lie at or below, and few more.

    It is found by bisection among the groups' minima, which are far fewer than the draws.
    """
    n_groups, below, above = dealt.n_groups, dealt.low, dealt.highest_minimum
    for _ in range(40):
        middle = 0.5 * (below + above)
        reached = 0
        for group in range(0, n_groups, LANES):
            reached += count(load(minima, group) <= middle)
        if reached < wanted:
            below = middle
        else:
            above = middle
            if reached <= wanted + wanted // 12:
                break
    return above


@routine
def sort_lowest(column: Pointer, n_draws: int, bound: float, work: Workspace) -> int:
    """Put the draws at or below `bound` in `sorted_draws`, lowest last and ties in draw order.

    Returns how many there are, or 0 where they are too clustered to sort quickly.
    """
    n = 0
    for s in range(0, n_draws, LANES):
        reached = load(column, s) <= bound
        store_positions(offset(work.candidates, n), reached, s)
        n += count(reached)
    while work.candidates[n - 1] >= n_draws:
        n -= 1

    # A depth is minus the log-likelihood: the log ratio, exactly.
    excess = 0.0
    for i in range(n):
        work.depths[i] = depth = -column[work.candidates[i]]
        excess += depth + bound
    if not excess > 1e-300:
        return 0

    # The excess is roughly exponential, so x / (x + mean) fills the buckets about evenly.
    n_buckets = 2 * n
    for i in range(0, n, LANES):
        above = load(work.depths, i) + bound
        store_truncated(work.keys, i, n_buckets * above / (above + excess / n))
    for bucket in range(n_buckets + 2):
        work.buckets[bucket] = 0
    for i in range(n):
        work.buckets[work.keys[i] + 1] += 1
    filled = 0
    for bucket in range(n_buckets + 1):
        filled += work.buckets[bucket]
        work.buckets[bucket] = filled
    for i in range(n):
        place = work.buckets[work.keys[i]]
        work.buckets[work.keys[i]] = place + 1
        work.sorted_depths[place] = work.depths[i]
        work.sorted_draws[place] = work.candidates[i]
    return n if _finish_by_insertion(work.sorted_depths, work.sorted_draws, n) else 0


@routine
def _finish_by_insertion(depths: Pointer, draws: Pointer, n: int) -> bool:
    moves_left = _MOVES_PER_VALUE * n
    for i in range(1, n):
        depth = depths[i]
        if depth < depths[i - 1]:
            draw, place = draws[i], i
            while place > 0 and depth < depths[place - 1]:
                depths[place], draws[place] = depths[place - 1], draws[place - 1]
                place -= 1
            depths[place], draws[place] = depth, draw
            moves_left -= i - place
            if moves_left < 0:
                return False
    return True
