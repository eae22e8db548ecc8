"""Options that have a value per observation, and labels of their own."""

from typing import Any

import numpy as np

from heldout.core.types import Array, Indices
from heldout.results.layout import Layout, as_coords


def in_order_of(layout: Layout, given: Any) -> Any:
    """A pandas Series or xarray DataArray in the source's order, where their labels are the same.

    Anything else is returned as it is, and goes by position.
    """
    if len(layout.variables) > 1 or layout.variables[0].cells is not None:
        return given
    axes = layout.variables[0].axes
    if hasattr(given, "iloc") and given.ndim == len(axes) == 1:
        places = _places(axes[0].coords, given.index.to_flat_index())
        return given if places is None else given.iloc[places]
    if hasattr(given, "isel") and set(given.dims) == {axis.name for axis in axes}:
        given = given.transpose(*(axis.name for axis in axes))
        for axis in axes:
            if (places := _places(axis.coords, given[axis.name].values)) is not None:
                given = given.isel({axis.name: places})
    return given


def _places(wanted: Array | None, labels: Any) -> Indices | None:
    """Where each wanted label stands, if they are the same distinct ones."""
    import pandas as pd

    if wanted is None or len(wanted) != len(labels):
        return None
    index = pd.Index(as_coords(labels))
    # Samplers and pandas number from 0 what has no labels; a sorted table keeps its old numbers.
    numbered = any(np.array_equal(side, np.arange(len(side))) for side in (wanted, index))
    if numbered or not index.is_unique:
        return None
    places = index.get_indexer(wanted)
    return places if np.array_equal(np.sort(places), np.arange(len(places))) else None
