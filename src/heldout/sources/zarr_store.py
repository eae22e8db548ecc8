"""Zarr stores of versions 2 and 3."""

import math
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from heldout.core.types import Array
from heldout.sources import limits
from heldout.sources.labelled import Group, Tree, read_tree, read_tree_predictive
from heldout.sources.loglik import LogLik, Names
from heldout.sources.opening import refusing_damage
from heldout.sources.stored_groups import Stored, check_chunks, group_of
from heldout.support.errors import InputError
from heldout.support.extras import MissingExtraError, require


def read(path: Path, names: Names) -> LogLik:
    with refusing_damage(path, "Zarr"):
        tree, is_array = _open_tree(path)
        return read_tree(tree, () if is_array else names)


def read_predictive(path: Path, names: Names) -> LogLik | None:
    with refusing_damage(path, "Zarr"):
        return read_tree_predictive(_open_tree(path)[0], names)


def _open_tree(path: Path) -> tuple[Tree, bool]:
    zarr = require("zarr", extra="zarr", purpose=f"Reading {path}")
    if zarr.__version__.startswith("2."):
        raise MissingExtraError(f"Reading {path} needs zarr 3 or later: pip install -U zarr.")
    if not any((path / name).exists() for name in ("zarr.json", ".zgroup", ".zarray")):
        raise InputError(
            f"{path} has no Zarr metadata. Version 2 keeps it in files whose names start with a "
            "dot; copy the store again with those."
        )
    root = zarr.open(path.resolve(), mode="r")
    if isinstance(root, zarr.Array):
        alone = group_of({"": _stored(root, path)}, {})
        return Tree(str(path), {"": alone}.get, "log_likelihood"), True
    return Tree(str(path), partial(_group, root, path), path.name), False


def _group(root: Any, path: Path, name: str) -> Group | None:
    group = root.get(name) if name else root
    if not hasattr(group, "arrays"):
        return None
    members = {key: _stored(array, path) for key, array in sorted(group.arrays())}
    return group_of(members, dict(group.attrs))


def _stored(array: Any, path: Path) -> Stored:
    attributes = dict(array.attrs)
    names = getattr(array.metadata, "dimension_names", None) or attributes.get("_ARRAY_DIMENSIONS")
    dims = tuple(str(names[axis]) if names else f"dim_{axis}" for axis in range(array.ndim))
    if names and array.metadata.zarr_format == 2 and array.dtype.kind == "f" and array.fill_value:
        attributes["_FillValue"] = array.fill_value
    return Stored(dims, array.shape, attributes, partial(_open, array, path, dims))


def _open(array: Any, path: Path, dims: tuple[str, ...]) -> "_Array":
    place = f"{array.path} in {path}" if array.path else str(path)
    if "pickle" in repr((array.filters, array.compressors, array.serializer)).lower():
        raise InputError(
            f"{place} holds pickled Python objects, which could run code and are never loaded. "
            "Save the store with numbers and plain text only."
        )
    pieces = array.shards or array.chunks
    check_chunks(place, array.chunks, array.dtype.itemsize)
    size = math.prod(array.shape) * array.dtype.itemsize
    # Labels and data may be left out where they equal the fill value, such as a lone chain's 0.
    is_data = array.path.startswith("observed_data") or (
        array.path.startswith("posterior_predictive") and array.dtype.kind != "f"
    )
    if array.ndim > 1 and not is_data:
        stored = _stored_bytes(array, path / array.path, pieces, dims, place)
        limits.check_expansion(place, stored, max(size, math.prod(array.chunks)))
    return _Array(array, place)


def _stored_bytes(
    array: Any, folder: Path, pieces: tuple[int, ...], dims: tuple[str, ...], place: str
) -> int:
    """Zarr reads a lost chunk as the fill value, which can be 0: a valid log-likelihood."""
    grid = [-(-size // piece) for size, piece in zip(array.shape, pieces, strict=True)]
    total = 0
    for flat in range(math.prod(grid)):
        index = tuple(flat // math.prod(grid[axis + 1 :]) % n for axis, n in enumerate(grid))
        key = array.metadata.encode_chunk_key(index)
        if not (folder / key).is_file():
            start = ", ".join(f"{d} {i * p}" for d, i, p in zip(dims, index, pieces, strict=True))
            raise InputError(
                f"{place} is missing the chunk {key} (from {start}), which would read as "
                f"{str(array.fill_value).replace('nan', 'NaN')}. Copy or save the store again."
            )
        total += (folder / key).stat().st_size
    return total


@dataclass(frozen=True)
class _Array:
    array: Any
    place: str
    portable = True

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.array.dtype

    @property
    def chunks(self) -> tuple[int, ...]:
        return self.array.chunks

    def __getitem__(self, key: tuple[slice, ...]) -> Array:
        # A worker that cannot see the store would read nothing but the fill value.
        if not (root := self.array.store.root).is_dir():
            raise InputError(f"{root} is not there to be read. Any workers must see the same path.")
        with refusing_damage(self.place, "Zarr"):
            return self.array[key]
