"""xarray objects, and ArviZ's of both generations, recognised without importing either."""

from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np

from heldout.core.types import Array
from heldout.sources.blocks.grid import StoredArray
from heldout.sources.readers.arviz.labelled import Group, NamedArray, Tree
from heldout.sources.readers.choice import check_scale_known
from heldout.support.libraries import is_instance


def open_tree(source: Any) -> nullcontext[Tree]:
    origin = f"the {type(source).__name__}"
    if is_instance(source, "xarray.DataArray"):
        check_scale_known([str(source.name)], origin)
        root = _group({source.name or "": source}, source.coords, {})
        return nullcontext(Tree(origin, {"": root}.get, is_one_array=True))
    if is_instance(source, "xarray.DataTree", "datatree.DataTree"):
        if source.name == "log_likelihood" and source.parent is not None:
            # The groups beside it hold the observed data and the sampler's statistics.
            source = source.parent
        nodes, name = {"": source, **source.children}, source.name or ""
    elif is_instance(source, "xarray.Dataset"):
        nodes, name = {"": source}, ""
    else:
        # The InferenceData of ArviZ 0.x is a mapping from names to datasets.
        nodes, name = source, ""

    def group(key: str) -> Group | None:
        if key not in list(nodes):
            return None
        return _group(nodes[key].data_vars, nodes[key].coords, nodes[key].attrs)

    return nullcontext(Tree(origin, group, name))


def _group(variables: Any, coords: Any, attributes: Any) -> Group:
    def coordinate(name: str, size: int) -> Array | None:
        fits = name in list(coords) and coords[name].shape == (size,)
        return np.asarray(coords[name].values) if fits else None

    arrays = {
        str(name): NamedArray(tuple(map(str, a.dims)), a.shape, partial(_open, a.variable), {})
        for name, a in variables.items()
    }
    return Group(arrays, coordinate, attributes)


def _open(variable: Any) -> Any:
    if variable.chunks is not None:
        return variable.data
    if getattr(variable, "_in_memory", True):
        return variable.values
    # Asking for the values of a variable that xarray opened lazily would load it whole.
    preferred = variable.encoding.get("preferred_chunks", {})
    chunks = tuple(preferred.get(dim, 1) for dim in variable.dims)
    return StoredArray(
        lambda key: variable[key].values, variable.shape, variable.dtype, chunks, portable=False
    )
