"""The compiled version of `core.block`, with the same interface."""

import math

import numba
import numpy as np

from heldout.core import block as twin
from heldout.core.block import COLUMN, BlockStats, Estimator
from heldout.core.kernel.column import add_plain_influence, is_odd, leave_out, survey
from heldout.core.kernel.compiling import FLAGS, FLOATS, WHOLE, kernel
from heldout.core.kernel.simd import offset, pointer_to, start_of
from heldout.core.kernel.tile import fill_tile, share_of_next_tile, tile_width
from heldout.core.kernel.workspace import scratch_rows, workspace_at
from heldout.core.types import Array, Flags, Floats

_CRITERIA = ("loo", "waic", "lppd")
_LOO, _WAIC = 0, 1
# Columns are copied for the twin this many values at a time, which is 8 MB.
_MOST_COPIED = 2**20


def score_block(values: Array, counts: Floats, r_eff: Floats, estimator: Estimator) -> BlockStats:
    """Do as `core.block.score_block` does, leaving it the columns that the kernel cannot take."""
    n_draws, n_columns = values.shape
    if estimator.log_correction is not None or n_draws < 2:
        return twin.score_block(values, counts, r_eff, estimator)
    stats, done = BlockStats.blank(n_draws, n_columns), np.zeros(n_columns, dtype=bool)
    values = _addressable(values)
    most = min(tile_width(values), n_columns)
    rows = scratch_rows(n_draws, estimator.n_chains, most)
    rows[:2] = 0
    _score(
        values.ctypes.data,
        values.itemsize,
        *(step // values.itemsize for step in values.strides),
        n_draws,
        estimator.n_chains,
        _CRITERIA.index(estimator.criterion),
        np.array(counts),
        np.array(r_eff),
        rows.ctypes.data,
        rows.shape[1],
        most,
        stats.columns,
        done,
    )
    stats.totals[:], stats.influence[:] = rows[:2, :n_draws]
    left, most = np.flatnonzero(~done), max(_MOST_COPIED // n_draws, 1)
    for odd in (left[start : start + most] for start in range(0, len(left), most)):
        rest = twin.score_block(values[:, odd], counts[odd], r_eff[odd], estimator)
        stats.columns[odd] = rest.columns
        stats.influence[:] += rest.influence
    if not np.isfinite(stats.totals).all():
        parts = (slice(start, start + most) for start in range(0, n_columns, most))
        with np.errstate(over="ignore", invalid="ignore"):
            stats.totals[:] = sum(twin.weighted_sum(values.T[one], counts[one]) for one in parts)
    return stats


def _addressable(values: Array) -> Array:
    """Return the block as aligned floats, adjacent along one axis. It is copied only if need be."""
    if values.dtype not in (np.float32, np.float64):
        return values.astype(np.float64)
    if values.flags.aligned and values.itemsize in values.strides:
        return values
    return values.copy()


@kernel("scores", *[WHOLE] * 7, FLOATS, FLOATS, *[WHOLE] * 3, numba.from_dtype(COLUMN)[::1], FLAGS)
def _score(
    address: int,
    item_bytes: int,
    row_step: int,
    column_step: int,
    n_draws: int,
    n_chains: int,
    criterion: int,
    counts: Floats,
    r_eff: Floats,
    scratch: int,
    stride: int,
    most: int,
    records: Array,
    done: Flags,
) -> None:
    work = workspace_at(scratch, stride)
    byte_steps = row_step * item_bytes, column_step * item_bytes
    for start in range(0, len(records), most):
        width = min(most, len(records) - start)
        corner = address + start * column_step * item_bytes
        own_counts = offset(start_of(counts), start)
        layout = (
            row_step,
            column_step,
            n_draws,
            width,
            own_counts,
            work.tile,
            stride,
            work.totals,
        )
        if item_bytes == 4:
            fill_tile(pointer_to(corner, np.float32), *layout)
        else:
            fill_tile(pointer_to(corner, np.float64), *layout)

        for j in range(start, start + width):
            column, record = offset(work.tile, (j - start) * stride), records[j]
            ahead = share_of_next_tile(corner, *byte_steps, n_draws, most, j - start)
            # LOO needs the likelihoods themselves only to estimate r_eff.
            wanted = criterion != _LOO or math.isnan(r_eff[j]), criterion == _LOO
            dealt = survey(column, n_draws, ahead, *wanted, work, record)
            if is_odd(dealt):
                continue
            if criterion == _LOO:
                done[j] = leave_out(
                    column, n_draws, n_chains, counts[j], r_eff[j], dealt, work, record
                )
            else:
                penalised = criterion == _WAIC
                add_plain_influence(column, n_draws, counts[j], penalised, work, record)
                done[j] = True
