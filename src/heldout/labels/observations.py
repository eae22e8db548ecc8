"""What a source knows about its observations, beside their log-likelihood."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from heldout.core.types import Array, Flags
from heldout.labels.layout import Layout

Column = Callable[[str], Array]
"""A function from a column's name to its value for each observation. It refuses unknown names."""


@dataclass(frozen=True, eq=False)
class Observations:
    layout: Layout
    y: Array | None = None
    """The observed data, with a value or a row for each observation."""
    column: Column | None = None
    """The columns of the table that the model was fitted to, if there is one."""


def differing(ours: Array | None, theirs: Array | None) -> Flags | None:
    """Mark the observations that differ in two sets of data. Return None if they do not compare."""
    if ours is None or theirs is None or ours.shape != theirs.shape:
        return None
    numeric = [values.dtype.kind in "biuf" for values in (ours, theirs)]
    if numeric[0] != numeric[1]:
        return None
    if numeric[0]:
        # One sampler may have stored the data in single precision, which is exact to 1.2e-7.
        same = np.isclose(ours.astype(float), theirs.astype(float), 2e-7, 1e-30, equal_nan=True)
    else:
        same = ours.astype(str) == theirs.astype(str)
    return ~same.reshape(len(ours), -1).all(axis=1)


def agree(ours: Array | None, theirs: Array | None) -> bool:
    """Tell whether two sets of data are known, and are the same."""
    flags = differing(ours, theirs)
    return flags is not None and not flags.any()
