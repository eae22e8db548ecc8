"""The scratch memory of one call of the kernel."""

from typing import NamedTuple

import numpy as np

from heldout.core.kernel.simd import LANES, Pointer, inlined, offset, pointer_to
from heldout.core.kernel.tile import padded
from heldout.core.types import Floats


class Workspace(NamedTuple):
    """Pointers to scratch rows of doubles, each a little longer than a column of draws."""

    totals: Pointer
    influence: Pointer
    likelihoods: Pointer
    ratios: Pointer
    minima: Pointer
    depths: Pointer
    sorted_depths: Pointer
    exceedances: Pointer
    smoothed: Pointer
    grid: Pointer
    profile: Pointer
    autocovariance: Pointer
    # These four hold int32, and so twice as many.
    candidates: Pointer
    sorted_draws: Pointer
    keys: Pointer
    buckets: Pointer
    centred: Pointer
    tile: Pointer


def scratch_rows(n_draws: int, n_chains: int, tile_width: int) -> Floats:
    """Return the memory of a workspace whose tile holds this many columns."""
    # A row holds a column, or its half-chains with the zeros that follow each.
    length = -(-(n_draws + 48 * n_chains + 64) // LANES) * LANES
    # An odd number of cache lines, so that the rows do not compete for the same cache sets.
    length |= LANES
    return aligned((len(Workspace._fields) - 1 + tile_width) * length).reshape(-1, length)


def aligned(size: int) -> Floats:
    """Return an empty array that starts on a cache line."""
    memory = np.empty(size + LANES)
    return memory[-memory.ctypes.data % 64 // 8 :][:size]


@inlined
def half_chain_stride(length: int) -> int:
    return padded(length) + 2 * LANES


@inlined
def workspace_at(address: int, stride: int) -> Workspace:
    doubles, integers = pointer_to(address, np.float64), pointer_to(address, np.int32)
    return Workspace(
        doubles,
        offset(doubles, stride),
        offset(doubles, 2 * stride),
        offset(doubles, 3 * stride),
        offset(doubles, 4 * stride),
        offset(doubles, 5 * stride),
        offset(doubles, 6 * stride),
        offset(doubles, 7 * stride),
        offset(doubles, 8 * stride),
        offset(doubles, 9 * stride),
        offset(doubles, 10 * stride),
        offset(doubles, 11 * stride),
        offset(integers, 2 * 12 * stride),
        offset(integers, 2 * 13 * stride),
        offset(integers, 2 * 14 * stride),
        offset(integers, 2 * 15 * stride),
        offset(doubles, 16 * stride),
        offset(doubles, 17 * stride),
    )
