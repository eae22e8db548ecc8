"""Zarr stores of versions 2 and 3."""

import base64
import math
import os
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from heldout.core.types import Array
from heldout.results.finding import Finding
from heldout.sources.blocks import limits
from heldout.sources.blocks.grid import StoredArray
from heldout.sources.file_names import ZARR_METADATA, is_zarr
from heldout.sources.opening import refusing_damage
from heldout.sources.readers.arviz.labelled import Group, NamedArray, Tree, sampling_dims
from heldout.sources.readers.arviz.stored_groups import check_chunks, group_of
from heldout.sources.sampler_findings import DIVERGENCE_FLAG
from heldout.support.errors import InputError
from heldout.support.extras import MissingExtraError, require
from heldout.support.libraries import is_instance
from heldout.support.wording import counted


@contextmanager
def open_tree(path: Path) -> Iterator[Tree]:
    with refusing_damage(path, "Zarr"):
        yield _tree(path)


def _tree(path: Path) -> Tree:
    zarr = require("zarr", extra="zarr", purpose=f"Reading {path}")
    if zarr.__version__.startswith("2."):
        raise MissingExtraError(f"Reading {path} needs zarr 3 or later: pip install -U zarr.")
    if not any((path / name).exists() for name in ZARR_METADATA):
        raise InputError(
            f"{path} has no Zarr metadata. Version 2 keeps it in files whose names start with a "
            "dot; copy the store again with those."
        )
    root = zarr.open(path.resolve(), mode="r")
    if isinstance(root, zarr.Array):
        alone = group_of({"": _named_array(root, path)}, {})
        return Tree(str(path), {"": alone}.get, is_one_array=True)
    if path.name == "log_likelihood" and is_zarr(path.absolute().parent):
        # The groups around it hold its labels, the observed data and the sampler's statistics.
        return _tree(path.absolute().parent)
    return Tree(str(path), partial(_group, root, path), path.name)


def _group(root: Any, path: Path, name: str) -> Group | None:
    group = root.get(name) if name else root
    if not is_instance(group, "zarr.Group"):
        return None
    members = {key: _named_array(array, path) for key, array in sorted(group.arrays())}
    return group_of(members, dict(group.attrs), partial(_group, root, path, "") if name else None)


def _named_array(array: Any, path: Path) -> NamedArray:
    attributes = dict(array.attrs)
    names = array.metadata.dimension_names if array.metadata.zarr_format == 3 else None
    names = names or attributes.get("_ARRAY_DIMENSIONS")
    dims = tuple(str(names[axis]) if names else f"dim_{axis}" for axis in range(array.ndim))
    # What stands for 'missing': xarray keeps it as the array's fill value in format 2, where 0 is
    # only Zarr's default unless the values are packed, and a float in base64 in format 3.
    is_packed = "scale_factor" in attributes or "add_offset" in attributes
    if names and array.metadata.zarr_format == 2 and (array.fill_value or is_packed):
        attributes["_FillValue"] = array.fill_value
    elif array.dtype.kind == "f" and isinstance(encoded := attributes.get("_FillValue"), str):
        (attributes["_FillValue"],) = struct.unpack("<d", base64.b64decode(encoded))
    return NamedArray(dims, array.shape, partial(_open, array, path, dims), attributes)


def _open(array: Any, path: Path, dims: tuple[str, ...]) -> StoredArray:
    place = f"{array.path} in {path}" if array.path else str(path)
    if "pickle" in repr((array.filters, array.compressors, array.serializer)).lower():
        raise InputError(
            f"{place} holds pickled Python objects, which could run code and are never loaded. "
            "Save the store with numbers and plain text only."
        )
    check_chunks(place, array.chunks, array.dtype.itemsize)
    # Labels, data and flags often equal the fill value, as a lone chain's 0 does.
    is_data = (
        array.path.startswith("observed_data")
        or (array.path.startswith("posterior_predictive") and array.dtype.kind != "f")
        or DIVERGENCE_FLAG.fullmatch(array.basename)
    )
    findings = _check_written(array, path, dims, place) if array.ndim > 1 and not is_data else ()
    read_slices = partial(_read_slices, array, place)
    return StoredArray(read_slices, array.shape, array.dtype, array.chunks, findings=findings)


def _read_slices(array: Any, place: str, key: tuple[slice, ...]) -> Array:
    # A worker that cannot see the store would read nothing but the fill value.
    if not (root := array.store.root).is_dir():
        raise InputError(f"{root} is not there to be read. Any workers must see the same path.")
    with refusing_damage(place, "Zarr"):
        return array[key]


def _chunk_sizes(array: Any, folder: Path) -> dict[tuple[int, ...], int]:
    """Return the bytes of each chunk that is on disk, by its place in the grid of chunks."""
    sizes = {}
    for parent, _, files in os.walk(folder, followlinks=True):
        for file in (Path(parent, name) for name in files):
            key = file.relative_to(folder).as_posix()
            index = tuple(map(int, re.findall("[0-9]+", key)))
            if len(index) == array.ndim and array.metadata.encode_chunk_key(index) == key:
                sizes[index] = file.stat().st_size
    return sizes


def _check_written(
    array: Any, path: Path, dims: tuple[str, ...], place: str
) -> tuple[Finding, ...]:
    """Refuse an observation that lacks some of its chunks, and report those that lack all.

    Zarr writes no chunk that holds only the fill value, and reads a lost chunk as that value. It
    can be 0, a valid log-likelihood, but an observation that has it then has it in every draw.
    """
    written = _chunk_sizes(array, path / array.path)
    fill = str(array.fill_value or 0).replace("nan", "NaN")
    pieces = array.shards or array.chunks
    grid = [-(-size // piece) for size, piece in zip(array.shape, pieces, strict=True)]
    of_draws = [dims.index(dim) for dim in sampling_dims(dims) if dim]
    of_observations = [axis for axis in range(array.ndim) if axis not in of_draws]
    firsts = {
        tuple(0 if axis in of_draws else at for axis, at in enumerate(index))
        for index in written
        if all(at < count for at, count in zip(index, grid, strict=True))
    }
    n_unwritten = math.prod(array.shape[axis] for axis in of_observations)
    for first in sorted(firsts) or [(0,) * array.ndim]:
        index = list(first)
        for flat in range(math.prod(grid[axis] for axis in of_draws)):
            for axis in reversed(of_draws):
                flat, index[axis] = divmod(flat, grid[axis])
            if tuple(index) not in written:
                start = (f"{d} {i * p}" for d, i, p in zip(dims, index, pieces, strict=True))
                raise InputError(
                    f"{place} is missing the chunk {array.metadata.encode_chunk_key(tuple(index))} "
                    f"(from {', '.join(start)}), which would read as {fill}. Copy or save the "
                    "store again."
                )
        n_unwritten -= math.prod(
            min(pieces[axis], array.shape[axis] - first[axis] * pieces[axis])
            for axis in of_observations
        )
    size = math.prod(array.shape) * array.dtype.itemsize
    limits.check_expansion(place, sum(written.values()), max(size, math.prod(array.chunks)))
    message = (
        f"{place} has no chunks for {counted(n_unwritten, 'observation')}, so they read as {fill} "
        "in every draw. Zarr does not write such chunks, but a lost one looks the same: if those "
        "values are not meant, copy or save the store again."
    )
    return (Finding("unwritten_chunks", message),) if n_unwritten else ()
