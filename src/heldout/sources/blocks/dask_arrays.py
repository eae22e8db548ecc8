"""Dask arrays, which stay lazy so that their blocks can be scored where they lie."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from heldout.core.types import Array, Floats
from heldout.sources.blocks import limits
from heldout.sources.loglik import Columns


@dataclass(frozen=True)
class DaskColumns:
    matrix: Any
    """This Dask array is shaped (n_draws, n_obs), and every chunk holds all the draws."""

    @classmethod
    def of(cls, array: Any, n_sample_axes: int) -> "DaskColumns":
        if isinstance(array._meta, np.ma.MaskedArray):
            array = array.astype(np.float64).map_blocks(np.ma.filled, np.nan, meta=np.empty(0))
        if array.ndim == n_sample_axes:
            array = array[..., None]
        n_draws = int(np.prod(array.shape[:n_sample_axes]))
        widest = limits.columns_in(limits.BLOCK_BYTES, n_draws)
        inner = int(np.prod(array.shape[n_sample_axes + 1 :]))
        chunks: list[Any] = [-1] * array.ndim
        if array.chunksize[n_sample_axes] * inner > widest:
            chunks[n_sample_axes] = max(widest // inner, 1)
        else:
            chunks[n_sample_axes] = array.chunks[n_sample_axes]
        matrix = array.rechunk(tuple(chunks)).reshape(n_draws, -1)
        return cls(matrix.rechunk((-1, min(matrix.chunksize[1], widest))))

    def __call__(self, columns: Columns) -> Array:
        return self.matrix[:, columns].compute()

    def mapped(
        self, function: Callable[[slice, Array], Floats], blocks: list[slice], widths: list[int]
    ) -> "DaskColumns":
        """Return the lazy array of `function(block, values)` for each block of columns.

        `widths` are the numbers of columns that the function returns for the blocks.
        """
        from dask.delayed import delayed

        matrix = self.matrix.rechunk((-1, tuple(block.stop - block.start for block in blocks)))
        # As a task of its own, the function is sent to each worker once.
        sent = delayed(function, name=f"heldout-{uuid.uuid4().hex}", traverse=False)
        chunks = matrix.chunks[0], tuple(widths)
        return DaskColumns(matrix.map_blocks(_of_chunk, sent, chunks=chunks, meta=np.empty((0, 0))))


def _of_chunk(values: Array, function: Callable[[slice, Array], Floats], block_info: Any) -> Floats:
    return function(slice(*block_info[0]["array-location"][1]), values)
