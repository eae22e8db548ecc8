"""Columns out of an n-dimensional array, whether in memory, in a file or on Dask."""

import math
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from heldout.core.types import Array
from heldout.results.finding import Finding
from heldout.sources.blocks import limits
from heldout.sources.blocks.numbers import check_real
from heldout.sources.blocks.spill import Spill, gather, spans
from heldout.sources.loglik import Columns, Fetch, as_indices


def package_of(value: object) -> str:
    """Return the library that defines a value's type, found without importing any."""
    return type(value).__module__.partition(".")[0]


@dataclass(frozen=True)
class StoredArray:
    """An array that stays in its file. `read` takes a slice of each axis, and loads that part."""

    read: Callable[[tuple[slice, ...]], Array]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunks: tuple[int, ...] | None
    portable: bool = True
    """If true, another process can open the file too, so that the values need not be sent."""
    findings: tuple[Finding, ...] = ()

    def __getitem__(self, key: tuple[slice, ...]) -> Array:
        return self.read(key)


def open_grid(
    data: Any, sample_axes: tuple[int, ...], obs_axes: tuple[int, ...], origin: str
) -> tuple[Fetch, int | None]:
    """Return a function that reads an array's observations, and how many are best read at once.

    `data` is a NumPy, Dask, h5py or Zarr array, or a `StoredArray`. `sample_axes` are the axes of
    chain and draw, or of the draw alone.
    """
    check_real(data.dtype, origin)
    n_draws = math.prod(data.shape[axis] for axis in sample_axes)
    limits.check_size(origin, n_draws, [data.shape[axis] for axis in obs_axes])
    axes = sample_axes + obs_axes
    if package_of(data) == "dask":
        from heldout.sources.blocks.dask_arrays import DaskColumns

        on_dask = DaskColumns.of(data.transpose(axes), len(sample_axes))
        return on_dask, on_dask.matrix.chunksize[1]
    if isinstance(data, np.ndarray) or 8 * math.prod(data.shape) <= limits.SMALL_BYTES:
        whole = data if isinstance(data, np.ndarray) else data[(slice(None),) * len(axes)]
        return InMemory(np.asarray(whole).transpose(axes), len(sample_axes)), None
    stored = _StoredColumns(data, sample_axes, obs_axes)
    if stored.stripe > limits.columns_in(limits.MAX_BLOCK_BYTES, n_draws) > 0:
        return stored.spilled(), None
    return stored, stored.block_size


class InMemory:
    """An array whose first axes are the draws. Only the block asked for is ever copied."""

    def __init__(self, values: Array, n_sample_axes: int = 1) -> None:
        samples = values.shape[:n_sample_axes]
        if values.flags.c_contiguous or values.ndim == n_sample_axes:
            values = values.reshape(*samples, -1)
        self._values = values
        self._n_draws = math.prod(samples)
        self._obs_shape = values.shape[n_sample_axes:]

    @property
    def in_place(self) -> bool:
        """Say whether the scoring kernels can read a range of columns without copying it."""
        flags = self._values.flags
        in_order = flags.c_contiguous or (flags.f_contiguous and self._values.ndim == 2)
        return in_order and flags.aligned and self._values.dtype in (np.float32, np.float64)

    def __call__(self, columns: Columns) -> Array:
        if len(self._obs_shape) == 1:
            block = self._values[..., columns]
        else:
            cells: Any = (..., *np.unravel_index(as_indices(columns), self._obs_shape))
            block = self._values[cells]
        return block.reshape(self._n_draws, block.shape[-1])


class _StoredColumns:
    """The columns of a stored array, which is quick to read only in ranges of them.

    To get scattered columns, the ranges around them must be read too. Once that waste adds up to
    two passes over the array, it is copied to a temporary file in column order.
    """

    def __init__(self, data: Any, sample_axes: tuple[int, ...], obs_axes: tuple[int, ...]) -> None:
        self.data, self.sample_axes, self.obs_axes = data, sample_axes, obs_axes
        self.portable: bool = isinstance(data, StoredArray) and data.portable
        self.obs_shape = tuple(data.shape[axis] for axis in obs_axes)
        self.n_obs = math.prod(self.obs_shape)
        self.n_draws = math.prod(data.shape[axis] for axis in sample_axes)
        chunks = data.chunks or (1,) * len(data.shape)
        self.chunks: tuple[int, ...] = tuple(map(min, chunks, data.shape))
        # A stripe is the fewest neighbouring columns that hold whole chunks.
        at = next((at for at, axis in enumerate(obs_axes) if self.chunks[axis] > 1), None)
        self.stripe = (
            1 if at is None else self.chunks[obs_axes[at]] * math.prod(self.obs_shape[at + 1 :])
        )
        n_stripes = max(limits.columns_in(limits.BLOCK_BYTES, self.n_draws) // self.stripe, 1)
        self.block_size = n_stripes * self.stripe
        self._wasted = 0
        self._by_column: Spill | None = None
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _StoredColumns, (self.data, self.sample_axes, self.obs_axes)

    def __call__(self, columns: Columns) -> Array:
        if isinstance(columns, slice):
            return self._read(columns.start, columns.stop)
        # The narrowest read costs about as much as one of this many columns.
        gap = max(self.stripe, 512)
        with self._lock:
            if self._by_column is None and len(columns):
                needed = spans(np.sort(columns), gap, self.block_size)
                self._wasted += sum(max(int(s[-1] - s[0]), gap) for s in needed) - len(columns)
                if self._wasted > 2 * self.n_obs:
                    self._by_column = self._copy([()], self.block_size)
        if self._by_column is not None:
            return self._by_column(columns)
        return gather(self._read, columns, self.n_draws, gap, self.block_size)

    def spilled(self) -> Spill:
        """Copy an array whose chunks are so wide that every block would unpack them all again."""
        *chain_axes, draw_axis = self.sample_axes
        per_chain, tall = self.data.shape[draw_axis], self.chunks[draw_axis]
        height = min(max(limits.BLOCK_BYTES // (8 * self.n_obs * tall), 1) * tall, per_chain)
        chunk_width = math.prod(self.chunks[axis] for axis in self.obs_axes)
        width = max(limits.columns_in(limits.MAX_BLOCK_BYTES, height), chunk_width)
        width = width // self.stripe * self.stripe or width
        chains = []
        for axis in chain_axes:
            # Draws are copied in order, so chains are read together only if each is read whole.
            step = self.chunks[axis] if tall == per_chain else 1
            chains.append([slice(c, c + step) for c in range(0, self.data.shape[axis], step)])
        draws = [slice(first, first + height) for first in range(0, per_chain, height)]
        return self._copy(product(*chains, draws), width)

    def _copy(self, bands: Iterable[tuple[slice, ...]], width: int) -> Spill:
        starts = range(0, self.n_obs, width)
        with Spill(self.n_obs).filling() as spill:
            for band in bands:
                spill.add_band(self._read(start, start + width, band) for start in starts)
        return spill

    def _read(self, start: int, stop: int, band: tuple[slice, ...] = ()) -> Array:
        """Return a range of columns, for the chains and draws in `band`, or else for all."""
        samples = band or (slice(None),) * len(self.sample_axes)
        axes = self.sample_axes + self.obs_axes
        pieces = []
        for box in _boxes(self.obs_shape, start, min(stop, self.n_obs)):
            by_axis = dict(zip(axes, samples + box, strict=True))
            key = tuple(by_axis[axis] for axis in range(len(axes)))
            piece = np.asarray(self.data[key]).transpose(axes)
            pieces.append(piece.reshape(math.prod(piece.shape[: len(samples)]), -1))
        return pieces[0] if len(pieces) == 1 else np.hstack(pieces)


def _boxes(shape: tuple[int, ...], start: int, stop: int) -> Iterator[tuple[slice, ...]]:
    """Yield boxes that cover, in order, the flat positions from `start` to `stop` of a grid."""
    if not shape:
        yield ()
        return
    inner = math.prod(shape[1:])
    while start < stop:
        row, offset = divmod(start, inner)
        whole_rows = 0 if offset else (stop - start) // inner
        if whole_rows:
            yield (slice(row, row + whole_rows), *[slice(None)] * len(shape[1:]))
            start += whole_rows * inner
        else:
            end = min(stop - row * inner, inner)
            yield from ((slice(row, row + 1), *box) for box in _boxes(shape[1:], offset, end))
            start = row * inner + end
