"""How large an input may be, and how much of it is held at once."""

import math
from collections.abc import Sequence

from heldout.support.errors import InputError

# These are far beyond any real posterior. They stop a damaged header from claiming all memory.
MAX_DRAWS = 10**7
MAX_OBSERVATIONS = 10**8
MAX_TEXT_COLUMNS = 2 * 10**6
MAX_LINE_LENGTH = 2**26
MAX_LOADED_BYTES = 2**31
"""The most bytes of anything that can only be read whole: an R file, or one compressed chunk."""

MAX_EXPANSION = 250
"""The most that a file may expand. Draws hardly compress; a run of one byte expands 1000-fold."""
FREE_EXPANSION_BYTES = 2**24
"""Any file may expand by this much, since a small or constant array does compress well."""

BLOCK_BYTES = 2**25
"""The size that one read of a file aims for. Narrower blocks spend their time on seeks."""
MAX_BLOCK_BYTES = 2**27
"""A file whose chunks would need larger reads than this is copied in column order first."""
SMALL_BYTES = 2**24
"""A stored variable up to this size is simply loaded."""
SPILL_BYTES = 2**28
"""Parsed values beyond this size move from memory to a temporary file."""


def columns_in(n_bytes: int, n_draws: int) -> int:
    """Return how many columns of float64 draws fit in so many bytes, and at least one."""
    return max(n_bytes // (8 * n_draws), 1)


def check_size(origin: str, n_draws: int, obs_shape: Sequence[int]) -> None:
    n_obs = math.prod(obs_shape)
    if n_draws == 0 or n_obs == 0:
        raise InputError(
            f"{origin} is empty: it has {n_draws:,} draws of {n_obs:,} observations. "
            "Check that the sampler ran and saved the log-likelihood."
        )
    if n_draws > MAX_DRAWS or n_obs > MAX_OBSERVATIONS:
        raise InputError(
            f"{origin} claims {n_draws:,} draws of {n_obs:,} observations, and the limits are "
            f"{MAX_DRAWS:,} and {MAX_OBSERVATIONS:,}. If it is not damaged, thin the draws or "
            "score the observations in parts."
        )


def check_text_width(n_columns: int, origin: str) -> None:
    if n_columns > MAX_TEXT_COLUMNS:
        raise InputError(
            f"{origin} has {n_columns:,} columns, past the limit of {MAX_TEXT_COLUMNS:,} for text. "
            "Save the log-likelihood as .npy or netCDF."
        )


def check_expansion(origin: str, stored: int, expanded: int) -> None:
    if expanded > FREE_EXPANSION_BYTES + MAX_EXPANSION * stored:
        raise InputError(
            f"{origin} expands past the limit of {MAX_EXPANSION} times its stored size "
            f"({stored:,} bytes give {expanded:,}). If it is not damaged, save it uncompressed."
        )
