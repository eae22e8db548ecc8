"""Checks that a user's array holds real numbers, in a shape that draws can have."""

from typing import Any

import numpy as np

from heldout.core.types import Array
from heldout.sources.blocks.limits import check_size
from heldout.support.errors import InputError
from heldout.support.libraries import is_instance


def check_real(dtype: Any, origin: str) -> None:
    if getattr(dtype, "kind", None) not in ("i", "u", "f"):
        raise InputError(
            f"{origin} holds values of type {dtype}, which are not real numbers. "
            "Give the pointwise log-likelihood as a numeric array."
        )


def sample_shape(shape: tuple[int, ...], origin: str) -> tuple[int, int]:
    """Return the number of chains, and of draws in each, of an array of this shape."""
    if len(shape) < 2:
        raise InputError(
            f"{origin} is shaped {shape}, but a pointwise log-likelihood is shaped (draw, obs) "
            "or (chain, draw, obs). Keep a value per observation, not their sum."
        )
    n_chains, per_chain, *obs_shape = (1, *shape) if len(shape) == 2 else shape
    check_size(origin, n_chains * per_chain, obs_shape)
    if n_chains > per_chain:
        raise InputError(
            f"{origin} is shaped {shape}, which as (chain, draw, obs) has more chains than draws. "
            "If the draws come first, as in R, use swapaxes(0, 1); if there is no chain axis, "
            "add one with [None]."
        )
    return n_chains, per_chain


def as_numbers(source: Any, origin: str) -> Array:
    """Return a NumPy view of real numbers. Nothing is copied that NumPy can share."""
    # NumPy has no bfloat16, and cannot see a tensor that is on a GPU or has a gradient.
    if is_instance(source, "torch.Tensor"):
        source = source.detach().cpu()
        source = source.float() if "bfloat16" in str(source.dtype) else source
    try:
        # np.asarray would drop the masks of a list of masked chains.
        values = np.ma.asarray(source) if isinstance(source, list | tuple) else source
        plain = np.asarray(values)
    except ValueError as error:
        raise InputError(
            f"The parts of {origin} differ in length. Give every chain the same number of draws "
            "and every draw the same number of observations."
        ) from error
    if plain.dtype.name == "bfloat16":
        plain = plain.astype(np.float32)
    check_real(plain.dtype, origin)
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        cell = [int(i) for i in np.unravel_index(np.argmax(values.mask), values.shape)]
        words = ["chain", "draw"] if values.ndim > 2 else ["draw"]
        place = [f"{word} {index}" for word, index in zip(words, cell, strict=False)]
        observation = ", ".join(map(str, cell[len(words) :]))
        raise InputError(
            f"{origin} has masked values, the first at {', '.join(place)}, observation "
            f"{observation}. To leave out observations that are masked throughout, pass "
            "array.filled(np.nan) with drop_nan=True."
        )
    return plain
