"""Tables that come with their types: pandas and Polars frames, dicts of columns, and Parquet."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from heldout.labels.identity import beyond_floats
from heldout.sources.blocks.grid import package_of
from heldout.sources.opening import refusing_damage
from heldout.sources.tables.labels import exact_series
from heldout.support.errors import InputError


def frame_of(data: Any) -> pd.DataFrame:
    """Copy a table that is held in memory into a pandas frame."""
    if isinstance(data, pd.DataFrame):
        frame = data.copy()
        frame.attrs = {}
        return frame
    if package_of(data) == "polars":
        return _from_polars(data)
    if isinstance(data, np.ndarray) and data.dtype.names:
        data = {name: data[name] for name in data.dtype.names}
    if not isinstance(data, Mapping):
        raise _not_a_table(data)
    columns = {}
    for name, values in data.items():
        try:
            if np.ndim(values) != 1:
                raise ValueError
            # By position: pandas would align Series on their indexes, and fill the gaps with NaN.
            columns[name] = exact_series(values).reset_index(drop=True)
        except (ValueError, TypeError) as error:
            raise InputError(f"Column {name!r} must be a flat list or array of values.") from error
    if len({len(column) for column in columns.values()}) > 1:
        lengths = ", ".join(f"{name} has {len(column):,}" for name, column in columns.items())
        raise InputError(f"The columns differ in length: {lengths}. Give each a value per row.")
    return pd.DataFrame(columns, copy=True)


def read_parquet(path: Path, origin: str) -> pd.DataFrame:
    from pyarrow import parquet

    with refusing_damage(origin, "Parquet"):
        return _from_arrow(parquet.read_table(path))


def _from_arrow(table: pa.Table) -> pd.DataFrame:
    """Convert to pandas, which would round long integers to floats wherever one is missing."""
    frame = table.to_pandas()
    frame.attrs = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        is_gappy = pa.types.is_integer(column.type) and column.null_count
        if is_gappy and name in frame and beyond_floats(frame[name].to_numpy()).any():
            frame[name] = pd.array(column.to_pylist())
    return frame


def _from_polars(data: Any) -> pd.DataFrame:
    """Convert a Polars frame. The order of a Categorical is an accident, unlike an Enum's."""
    from polars import Boolean, Categorical, DataFrame, Decimal, LazyFrame

    if not isinstance(data, DataFrame | LazyFrame):
        raise _not_a_table(data)
    frame: Any = data.lazy().collect()
    gappy = {one.name: float for one in frame if one.dtype == Boolean and one.null_count()}
    frame = frame.cast({Categorical: str, Decimal: float}).cast(gappy)
    converted = frame.to_pandas()
    for column in frame:
        if column.dtype.is_integer() and column.null_count():
            converted[column.name] = exact_series(column.to_list())
    return converted


def _not_a_table(data: object) -> InputError:
    return InputError(
        f"Cannot use a value of type {type(data).__name__} as a table. Give a file's path, a "
        "pandas or Polars frame, or a dict of columns."
    )
