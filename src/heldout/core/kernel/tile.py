"""Copying a few columns into a tile that fits the cache, each column contiguous and in float64."""

from typing import NamedTuple

import numpy as np

from heldout.core.kernel.simd import (
    LANES,
    Pointer,
    Vector,
    inlined,
    load,
    offset,
    pointer_to,
    prefetch,
    routine,
    store,
    transposed,
)

WIDTH = 16
_ROWS_AHEAD = 24


@inlined
def padded(n: int) -> int:
    """n, rounded up to whole vectors."""
    return (n + LANES - 1) & -LANES


class Lookahead(NamedTuple):
    """One column's share of the next tile, as addresses in bytes."""

    start: int
    step: int
    """From one pair of cache lines to the next."""


@inlined
def lookahead(next_tile: int, row_bytes: int, column_bytes: int, j: int) -> Lookahead:
    """Column j fetches the next tile's column j or, where rows are contiguous, each 16th row."""
    if row_bytes < column_bytes:
        return Lookahead(next_tile + j * column_bytes, 2 * LANES * row_bytes)
    return Lookahead(next_tile + j * row_bytes, WIDTH * row_bytes)


@inlined
def fetch_ahead(ahead: Lookahead, s: int) -> None:
    """Ask for one cache line, for the vector of draws that starts at s."""
    pair = pointer_to(ahead.start + s // (2 * LANES) * ahead.step, np.float64)
    # A vector's last element: its first may share a line with the tile at hand.
    prefetch(pair, (s & LANES) + LANES - 1)


@routine
def fill_tile(
    source: Pointer,
    row_step: int,
    column_step: int,
    n_draws: int,
    width: int,
    counts: Pointer,
    tile: Pointer,
    stride: int,
    totals: Pointer,
) -> None:
    """Copy `width` columns to tile[j * stride + s], and add them to the totals.

    One of the two steps is 1.
    """
    whole_rows, whole_columns = n_draws & -LANES, width & -LANES
    for s in range(0, whole_rows, LANES):
        if row_step != 1:
            # Rows lie too far apart for the processor to foresee.
            for row in range(s + _ROWS_AHEAD, s + _ROWS_AHEAD + LANES):
                prefetch(source, row * row_step)
                prefetch(source, row * row_step + LANES)
                prefetch(source, row * row_step + WIDTH - 1)
        total = load(totals, s)
        for j in range(0, whole_columns, LANES):
            corner = offset(source, s * row_step + j * column_step)
            if row_step == 1:
                columns = _square(corner, column_step)
            else:
                columns = transposed(_square(corner, row_step))
            total += _place(columns, offset(counts, j), offset(tile, j * stride + s), stride)
        store(totals, s, total)

    for j in range(width):
        for s in range(whole_rows if j < whole_columns else 0, n_draws):
            tile[j * stride + s] = value = source[s * row_step + j * column_step]
            totals[s] += counts[j] * value


@inlined
def _square(source: Pointer, step: int) -> tuple[Vector, ...]:
    return (
        load(source, 0),
        load(source, step),
        load(source, 2 * step),
        load(source, 3 * step),
        load(source, 4 * step),
        load(source, 5 * step),
        load(source, 6 * step),
        load(source, 7 * step),
    )


@inlined
def _place(columns: tuple[Vector, ...], counts: Pointer, target: Pointer, stride: int) -> Vector:
    """Store eight columns' vectors, and return their weighted sum."""
    a, b, c, d, e, f, g, h = columns
    store(target, 0, a)
    store(target, stride, b)
    store(target, 2 * stride, c)
    store(target, 3 * stride, d)
    store(target, 4 * stride, e)
    store(target, 5 * stride, f)
    store(target, 6 * stride, g)
    store(target, 7 * stride, h)
    first = counts[0] * a + counts[1] * b + counts[2] * c + counts[3] * d
    return first + (counts[4] * e + counts[5] * f + counts[6] * g + counts[7] * h)
