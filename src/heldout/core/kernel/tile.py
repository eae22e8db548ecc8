"""Copying a few columns into a tile that stays in the cache, each contiguous and in float64."""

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
from heldout.core.types import Array

# A tile of 2 MB fits a processor's second-level cache. A row is read four cache lines at a time.
_TILE_VALUES, _ROW_BYTES = 2**18, 256


@inlined
def padded(n: int) -> int:
    """Round n up to whole vectors."""
    return (n + LANES - 1) & -LANES


def tile_width(values: Array) -> int:
    """Return how many columns of a (draw, observation) block to copy into a tile at once.

    If the block is stored draw by draw, each visit to a draw is slow and should bring many columns.
    """
    if values.strides[0] == values.itemsize:
        return LANES
    most = min(_TILE_VALUES, values.size // 8) // len(values)
    return min(LANES * max(most // LANES, 2), _ROW_BYTES // values.itemsize)


class Ahead(NamedTuple):
    """The memory to prefetch: runs of 256 bytes, each `step` bytes after the last."""

    start: Pointer
    step: int


@inlined
def run_at(address: int) -> Ahead:
    return Ahead(pointer_to(address, np.uint8), _ROW_BYTES)


@inlined
def share_of_next_tile(
    corner: int, row_bytes: int, column_bytes: int, n_draws: int, width: int, column: int
) -> Ahead:
    """Return the part of the next tile to prefetch while this tile's `column` is scored."""
    start = corner + width * column_bytes
    if row_bytes < column_bytes:
        return run_at(start + column * column_bytes)
    if width * column_bytes < _ROW_BYTES:
        # Such a tile has so many draws that the next would not stay in the cache.
        return Ahead(pointer_to(corner, np.uint8), 0)
    # The cache line that a row starts in has come with this tile.
    start += 63 + column * n_draws // width * row_bytes
    return Ahead(pointer_to(start, np.uint8), row_bytes)


@inlined
def ask_for(ahead: Ahead, draw: int) -> None:
    """Prefetch one cache line for each vector of draws, and so one run for every 32 draws."""
    prefetch(ahead.start, (draw >> 5) * ahead.step + 8 * (draw & 31))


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
            for row in range(s + LANES, s + 2 * LANES):
                for j in range(0, width, LANES):
                    prefetch(source, row * row_step + j)
                prefetch(source, row * row_step + width - 1)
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
