"""The table inside a saved fit, written and read in Arrow's format."""

import io
from typing import Any

import pandas as pd
import pyarrow as pa

from heldout.sources.tables.columns import column_of
from heldout.support.errors import InputError


def table_from_bytes(stored: bytes) -> pd.DataFrame:
    """Return the table that `table_bytes` stored."""
    columns = pa.ipc.open_file(stored).read_all()
    columns.validate(full=True)
    table: pd.DataFrame = columns.to_pandas()
    return table


def table_bytes(table: pd.DataFrame) -> bytes:
    """Store every column, since `by=` may name any. One that mixes types is stored as text."""
    plain = pd.DataFrame(index=_storable(table.index))
    for name in table.columns:
        try:
            column = column_of(table, name)
        except InputError:
            # The model does not use it, or the table would have been refused.
            column = table[name].astype(object)
        plain[name] = _storable(column).set_axis(plain.index)
    columns, sink = pa.Table.from_pandas(plain), io.BytesIO()
    with pa.ipc.new_file(sink, columns.schema) as writer:
        writer.write(columns)
    return sink.getvalue()


def _storable(values: Any) -> Any:
    try:
        pa.Table.from_pandas(values.to_frame().reset_index(drop=True).rename(columns=str))
    except (pa.ArrowException, OverflowError):
        return values.map(str, na_action="ignore")
    return values
