"""The conventions by which xarray stores a group, shared by netCDF and Zarr."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from heldout.core.types import Array
from heldout.sources.blocks import limits
from heldout.sources.blocks.grid import StoredArray
from heldout.sources.readers.arviz.labelled import Group, NamedArray
from heldout.support.errors import InputError

_TIME_UNITS = {
    "days": "D",
    "hours": "h",
    "minutes": "m",
    "seconds": "s",
    "milliseconds": "ms",
    "microseconds": "us",
    "nanoseconds": "ns",
}
_PACKING = ("_FillValue", "missing_value", "scale_factor", "add_offset")
ATTRIBUTES = ("coordinates", "units", "dtype", "inference_library", "sampling_time", *_PACKING)
"""No other attributes are ever used."""


def group_of(
    arrays: Mapping[str, NamedArray],
    attributes: Mapping[str, Any],
    parent: Callable[[], Group | None] | None = None,
) -> Group:
    """Make a group of a file's arrays, of which some are variables and the others coordinates.

    A DataTree saves an index once, in the highest group that has it, and the others inherit it.
    """
    owners: Iterable[Mapping[str, Any]] = (attributes, *(a.attributes for a in arrays.values()))
    coordinates = {name for owner in owners for name in text(owner.get("coordinates", "")).split()}
    dims = {dim for array in arrays.values() for dim in array.dims}
    coordinates |= {"chain", "draw", *dims}

    def coordinate(name: str, size: int) -> Array | None:
        array = arrays.get(name)
        if array is None:
            above = parent() if parent and name in dims else None
            return None if above is None else above.coordinate(name, size)
        if array.shape != (size,):
            return None
        return _as_labels(array.load(), array.attributes)

    variables = {
        name: replace(array, open=partial(_open_decoded, array))
        for name, array in arrays.items()
        if name not in coordinates
    }
    return Group(variables, coordinate, {key: text(value) for key, value in attributes.items()})


def text(value: object) -> str:
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def check_chunks(origin: str, chunks: tuple[int, ...], itemsize: int) -> None:
    if math.prod(chunks) * itemsize > limits.MAX_LOADED_BYTES:
        raise InputError(
            f"{origin} has chunks shaped {chunks}, past the limit of "
            f"{limits.MAX_LOADED_BYTES:,} bytes each. Save it with smaller chunks."
        )


def _as_labels(values: Array, attributes: Mapping[str, Any]) -> Array:
    """Decode booleans, and times, which each file counts in its own unit from its own date."""
    if values.dtype.kind not in "iuf":
        return values
    dtype = text(attributes.get("dtype", ""))
    if dtype == "bool":
        return values.astype(bool)
    unit, _, epoch = text(attributes.get("units", "")).partition(" since ")
    start = re.match(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:[\d.]+)?)?", epoch)
    if unit not in _TIME_UNITS or not (start or dtype.startswith("timedelta64")):
        return values
    step = np.timedelta64(1, _TIME_UNITS[unit])  # type: ignore[call-overload]
    elapsed = values * (step.astype("m8[ns]") if values.dtype.kind == "f" else step)
    return np.datetime64(start[0]) + elapsed if start else elapsed


def _open_decoded(array: NamedArray) -> StoredArray:
    """Open values that may be packed into integers, one of which may stand for 'missing'."""
    data = array.open()
    numbers = {
        name: float(value.ravel()[0])
        for name in _PACKING
        if (value := np.asarray(array.attributes.get(name))).dtype.kind in "iuf" and value.size
    }
    if data.dtype.kind not in "iuf" or all(map(math.isnan, numbers.values())):
        return data
    return replace(data, read=partial(_decode, data, numbers), dtype=np.dtype(np.float64))


def _decode(data: StoredArray, numbers: Mapping[str, float], key: tuple[slice, ...]) -> Array:
    values = np.array(data[key], dtype=np.float64)
    for name in ("_FillValue", "missing_value"):
        values[values == numbers.get(name, np.nan)] = np.nan
    return values * numbers.get("scale_factor", 1) + numbers.get("add_offset", 0)
