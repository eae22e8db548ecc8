"""Copying a few columns into a tile that fits the cache, each column contiguous and in float64."""

from heldout.core.kernel.simd import (
    LANES,
    Pointer,
    inlined,
    load,
    offset,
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


@routine
def fill_tile(
    source: Pointer,
    row_step: int,
    column_step: int,
    n_draws: int,
    width: int,
    tile: Pointer,
    stride: int,
) -> None:
    """Copy `width` columns to tile[j * stride + s]. One of the two steps is 1."""
    whole_rows = n_draws & -LANES
    whole_columns = width
    if row_step == 1:
        for j in range(width):
            for s in range(0, whole_rows, LANES):
                store(tile, j * stride + s, load(source, j * column_step + s))
    else:
        whole_columns = width & -LANES
        for s in range(0, whole_rows, LANES):
            # Rows lie too far apart for the processor to foresee.
            for row in range(s + _ROWS_AHEAD, s + _ROWS_AHEAD + LANES):
                prefetch(source, row * row_step)
                prefetch(source, row * row_step + LANES)
                prefetch(source, row * row_step + WIDTH - 1)
            for j in range(0, whole_columns, LANES):
                corner = offset(source, s * row_step + j)
                _copy_square(corner, row_step, offset(tile, j * stride + s), stride)

    for j in range(width):
        for s in range(whole_rows if j < whole_columns else 0, n_draws):
            tile[j * stride + s] = source[s * row_step + j * column_step]


@inlined
def _copy_square(source: Pointer, step: int, target: Pointer, stride: int) -> None:
    columns = transposed(
        (
            load(source, 0),
            load(source, step),
            load(source, 2 * step),
            load(source, 3 * step),
            load(source, 4 * step),
            load(source, 5 * step),
            load(source, 6 * step),
            load(source, 7 * step),
        )
    )
    store(target, 0, columns[0])
    store(target, stride, columns[1])
    store(target, 2 * stride, columns[2])
    store(target, 3 * stride, columns[3])
    store(target, 4 * stride, columns[4])
    store(target, 5 * stride, columns[5])
    store(target, 6 * stride, columns[6])
    store(target, 7 * stride, columns[7])
