"""Arrays without dimension names: NumPy, JAX, PyTorch, Dask, h5py, Zarr and nested lists."""

import math
from typing import Any

from heldout.labels.layout import Layout
from heldout.sources.blocks.grid import open_grid
from heldout.sources.blocks.numbers import as_numbers, sample_shape
from heldout.sources.loglik import LogLik, Names
from heldout.support.errors import InputError
from heldout.support.libraries import is_instance


def read(source: Any, names: Names, origin: str = "the array") -> LogLik:
    """Read an array. It has no variables, so `names`, which all models share, is ignored."""
    lazy = is_instance(source, "dask.Array", "h5py.Dataset", "zarr.Array")
    data = source if lazy else as_numbers(source, origin)
    if any(math.isnan(size) for size in data.shape):
        raise InputError(f"{origin} has chunks of unknown size. Call compute_chunk_sizes() on it.")
    sample_shape(data.shape, origin)
    return by_axes(data, (0, 1) if len(data.shape) > 2 else (0,), origin)


def by_axes(
    data: Any, sample_axes: tuple[int, ...], origin: str, *, first_index: int = 0, step: int = 1
) -> LogLik:
    """Read an array with these axes for (chain, draw) or (draw,). The others are observations.

    A `step` of -1 takes the others from last to first, as for a transposed array.
    """
    obs_axes = tuple(axis for axis in range(len(data.shape)) if axis not in sample_axes)[::step]
    fetch, block_size = open_grid(data, sample_axes, obs_axes, origin)
    *chains, per_chain = (data.shape[axis] for axis in sample_axes)
    return LogLik(
        fetch=fetch,
        layout=Layout.of_shape(*(data.shape[axis] for axis in obs_axes), first_index=first_index),
        n_draws=math.prod(chains) * per_chain,
        n_chains=math.prod(chains),
        has_chains=bool(chains),
        origin=origin,
        block_size=block_size,
    )
