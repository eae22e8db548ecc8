"""pandas, Polars, Arrow and Dask tables of draws."""

from typing import Any

import numpy as np

from heldout.core.types import Array, Indices
from heldout.sources.loglik import LogLik, Names
from heldout.sources.readers.draws_tables.table import not_numbers, read_columns
from heldout.support.libraries import comes_from, is_instance

_ORIGIN = "the data frame"


def read(frame: Any, names: Names) -> LogLik:
    if is_instance(frame, "polars.LazyFrame"):
        frame = frame.collect()
    elif comes_from(frame, "dask", "dask_expr"):
        frame = frame.compute()
    if comes_from(frame, "pandas"):
        return _read_pandas(frame, names)
    # Polars and Arrow convert a column at a time, since `to_pandas` would copy the whole frame.
    is_polars = comes_from(frame, "polars")
    header = frame.columns if is_polars else frame.column_names
    columns = frame.get_columns() if is_polars else frame.columns
    return read_columns(header, lambda some: [np.asarray(columns[i]) for i in some], names, _ORIGIN)


def _read_pandas(frame: Any, names: Names) -> LogLik:
    levels = [name for name in frame.index.names if name in ("chain", "draw", "iteration")]
    header = [_column_name(label) for label in frame.columns]
    width = len(header)
    numeric = np.array([dtype.kind in "iuf" for dtype in frame.dtypes])

    def column(position: int) -> Array:
        if position < width:
            return frame.iloc[:, position].to_numpy()
        return frame.index.get_level_values(levels[position - width]).to_numpy()

    def take(positions: Indices) -> Array:
        if not numeric[positions].all():
            raise not_numbers(header[positions[np.argmin(numeric[positions])]], _ORIGIN)
        return frame.iloc[:, positions].to_numpy(dtype=np.float64, na_value=np.nan)

    return read_columns(
        header + levels, lambda some: [*map(column, some)], names, _ORIGIN, take=take
    )


def _column_name(label: Any) -> str:
    """Write a label from unstacking, such as ('log_lik', 3), as log_lik[3]."""
    if isinstance(label, tuple) and len(label) > 1:
        return f"{label[0]}[{', '.join(map(str, label[1:]))}]"
    return str(label)
