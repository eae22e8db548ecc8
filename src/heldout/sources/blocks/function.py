"""A log-likelihood that the user's function computes a block at a time."""

from collections.abc import Callable
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from heldout.core.types import Array, Indices
from heldout.sources.blocks.limits import check_size
from heldout.sources.blocks.numbers import as_numbers, sample_shape
from heldout.support.errors import InputError
from heldout.support.workers import Verified


class ComputedColumns:
    """Gets columns from the user's function, at most `most` at a time.

    The function is first called for one observation, to count its chains and draws.
    """

    origin = "the function's result"
    portable = True

    def __init__(self, fn: Callable[[Indices], ArrayLike], n_obs: int, most: int) -> None:
        if not callable(fn):
            raise InputError(
                f"fn must be a function of observation indices, not {type(fn).__name__}."
            )
        for option, value in (("n_obs", n_obs), ("block_size", most)):
            if not isinstance(value, Integral) or value < 1:
                raise InputError(f"{option} must be a whole number of 1 or more, not {value!r}.")
        shape = as_numbers(fn(np.arange(1)), self.origin).shape
        if len(shape) not in (2, 3) or shape[-1] != 1:
            raise InputError(
                f"For one index the function returned the shape {shape}. Return (draw, k) or "
                "(chain, draw, k) for k indices."
            )
        self.n_chains, per_chain = sample_shape(shape, self.origin)
        self.n_draws, self.samples = self.n_chains * per_chain, shape[:-1]
        check_size(self.origin, self.n_draws, [n_obs])
        example = np.linspace(0, n_obs - 1, min(n_obs, most, 8), dtype=np.intp)
        self._fn, self._most = Verified(fn, example), int(most)

    def __call__(self, columns: slice | Indices) -> Array:
        # This is a copy, which the function is free to change.
        indices = np.r_[columns]
        starts = range(0, len(indices), self._most)
        blocks = [self._block(indices[start : start + self._most]) for start in starts]
        return blocks[0] if len(blocks) == 1 else np.hstack(blocks)

    def _block(self, indices: Indices) -> Array:
        values = as_numbers(self._fn(indices), self.origin)
        if values.shape != (expected := (*self.samples, len(indices))):
            raise InputError(
                f"For {len(indices):,} indices the function returned the shape {values.shape}, not "
                f"{expected}. Return a column per index, always from the same draws."
            )
        return values.reshape(-1, len(indices))
