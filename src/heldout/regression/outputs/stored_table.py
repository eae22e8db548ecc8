"""The table inside a saved fit: as little of the user's as gives the same model, in Arrow's format.

A fit is often shared where its data may not be. So the table has only some columns, and nothing of
the rows that were left out but their positions.
"""

import io
import json
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from heldout.core.types import Flags
from heldout.labels.identity import cleaned, name_of
from heldout.sources.tables.rows import Rows
from heldout.support.errors import InputError

# An Arrow file ends with the length of its footer, in four bytes, and "ARROW1".
_TRAILER = 10


def reduced_table(rows: Rows, names: Sequence[str], formula: str) -> pd.DataFrame:
    """Return these columns of the fitted rows' table, in types that every Arrow reader knows.

    Rows keep their positions, by which `by=` and other models refer to them. Each row that was left
    out is overwritten with the first that was fitted, since a gap would change a column's type.
    """
    is_fitted = np.isin(np.arange(len(rows.table)), rows.used)
    shown = np.where(is_fitted, np.arange(len(is_fitted)), rows.used[0])
    columns = {name: _plain(_column(rows, name).iloc[shown], formula).array for name in names}
    table = pd.DataFrame(columns, index=_labels(rows, is_fitted))
    table.attrs = _attributes(rows, table, formula)
    return table


def table_bytes(table: pd.DataFrame) -> bytes:
    """Return a reduced table as an Arrow file. Its `attrs` are for the caller to store."""
    bare = table.copy(deep=False)
    bare.attrs = {}
    columns, sink = pa.Table.from_pandas(bare), io.BytesIO()
    with pa.ipc.new_file(sink, columns.schema) as writer:
        writer.write(columns)
    return sink.getvalue()


def table_from_bytes(stored: bytes) -> pd.DataFrame:
    """Return the table in an Arrow file. One of format 1 may have columns of any type."""
    # Arrow misreads a factor of pandas' intervals or periods, if it has been told of those types.
    # Under other names, they arrive as plain values with a note. The schema is in the footer.
    start = len(stored) - _TRAILER - int.from_bytes(stored[-_TRAILER:][:4], "little")
    footer = re.sub(rb"pandas\.(?=interval|period)", b"pandas_", stored[start:])
    table = pa.ipc.open_file(stored[:start] + footer).read_all()
    table.validate(full=True)
    described = table.schema.pandas_metadata
    nullable = [one["field_name"] for one in described["columns"] if one["numpy_type"] == "boolean"]
    columns = {
        field.name: _from_arrow(column.combine_chunks(), field.metadata or {})
        for field, column in zip(table.schema, table.columns, strict=True)
    }
    columns |= {name: columns[name].astype("boolean") for name in nullable}
    match described["index_columns"]:
        case [{"start": start, "step": step}]:
            index = pd.RangeIndex(start, start + step * table.num_rows, step)
        case [name]:
            index = pd.Index(columns.pop(name), tupleize_cols=False)
        case names:
            index = pd.MultiIndex.from_arrays([columns.pop(name) for name in names])
    return pd.DataFrame({name: one.set_axis(index) for name, one in columns.items()}, index=index)


def _column(rows: Rows, name: str) -> pd.Series:
    """Return a whole column."""
    try:
        column = Rows.of(rows.table).column(name)
    except InputError:
        if name not in rows.names:
            raise
        # It is text that cannot be read as numbers. A column in use would have been refused.
        return rows.table[name].astype(object)
    # pandas cannot pick rows from numbers in another machine's byte order, as FITS files have.
    is_numpy = isinstance(column.dtype, np.dtype)
    return column.astype(column.dtype.newbyteorder("=")) if is_numpy else column


def _plain(column: pd.Series, formula: str) -> pd.Series:
    """Return numbers, times and text as they are, and any other labels as a factor of text.

    A model knows a level by its text and its place in the order, and both are kept.
    """
    if isinstance(column.dtype, pd.CategoricalDtype):
        # A formula such as `dose > "mid"` may name a level that no row has.
        levels = column.cat.categories
        is_kept = np.isin(np.arange(len(levels)), column.cat.codes)
        is_kept |= np.array([name_of(one) in formula for one in levels], dtype=bool)
        column = column.cat.set_categories(levels[is_kept])
        return column if _is_plain(column.cat.categories.to_series()) else _as_text(column)
    if isinstance(column.dtype, pd.SparseDtype):
        column = column.sparse.to_dense()
    if column.dtype.kind in "iuf":
        # New memory, since a nullable column still holds the numbers that its gaps hide.
        wide = np.dtype(f"{column.dtype.kind}{min(column.dtype.itemsize, 8)}")
        numbers = pd.Series(column.to_numpy(wide, na_value=np.nan if wide.kind == "f" else 0))
        gaps = column.isna().to_numpy()
        return numbers.convert_dtypes().mask(gaps) if gaps.any() and wide.kind != "f" else numbers
    if isinstance(column.dtype, pd.ArrowDtype):
        column = _from_arrow(pa.chunked_array(pa.array(column)).combine_chunks(), {})
    if _is_plain(column):
        return column
    if pd.api.types.infer_dtype(column) == "integer":
        # They are too long for 64 bits.
        return column.map(Decimal, "ignore")
    hashable = column if all(map(pd.api.types.is_hashable, column)) else column.map(str, "ignore")
    return _as_text(hashable.astype("category"))


def _is_plain(values: pd.Series) -> bool:
    """Tell whether Arrow has a type of its own for these values, which is no container."""
    if pd.api.types.infer_dtype(values) in ("mixed", "mixed-integer"):
        return False
    try:
        kind = pa.array(values).type
    except (pa.ArrowException, OverflowError):
        return False
    return not (pa.types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType))


def _as_text(factor: pd.Series) -> pd.Series:
    """Write each level of a factor as text."""
    texts = [name_of(one) for one in factor.cat.categories]
    places, levels = pd.factorize(np.array(texts, dtype=object))
    codes = np.append(places, -1)[factor.cat.codes]
    return pd.Series(pd.Categorical.from_codes(codes, levels, factor.cat.ordered))


def _labels(rows: Rows, is_fitted: Flags) -> pd.Index:
    """Return the index where it labels the observations, with new labels for the other rows."""
    (axis,) = rows.layout().variables[0].axes
    if axis.coords is None:
        return pd.RangeIndex(len(is_fitted))
    kept = axis.coords[is_fitted]
    # Row numbers from 0 or 1 remain a whole set, which is how pairing recognises them.
    numbers = np.arange(len(is_fitted)) + (0 not in axis.coords.tolist())
    spare = numbers.astype(str).astype(object) if kept.dtype == object else numbers
    labels = axis.coords.astype(np.result_type(kept, np.int64) if kept.itemsize < 8 else kept.dtype)
    labels[~is_fitted] = spare[~pd.Index(spare).isin(kept)][: np.count_nonzero(~is_fitted)]
    return pd.Index(labels)


def _attributes(rows: Rows, table: pd.DataFrame, formula: str) -> dict[str, Any]:
    """Return what the model needs of the table's `attrs`. That is not the name of its file."""
    codes = {}
    for name in filter(rows.codes, table):
        present = set(table[name])
        codes[cleaned(name)] = {
            label: code
            for label, code in rows.codes(name).items()
            if label in present or label in formula
        }
    return {
        "indexed": rows.layout().variables[0].axes[0].coords is not None,
        "counts": rows.counts_column,
        "level_order": rows.table.attrs.get("level_order"),
        "codes": codes,
    }


def _from_arrow(values: pa.Array, notes: Mapping[bytes, bytes]) -> pd.Series:
    """Convert a column, given its field's metadata."""
    if pa.types.is_dictionary(values.type):
        levels = pd.Index(_from_arrow(values.dictionary, notes), tupleize_cols=False)
        codes = values.indices.cast(pa.int64()).fill_null(-1).to_numpy()
        return pd.Series(pd.Categorical.from_codes(codes, levels, values.type.ordered))
    kind = notes.get(b"ARROW:extension:name")
    if kind == b"pandas_interval":
        closed = json.loads(notes[b"ARROW:extension:metadata"])["closed"]
        left, right = (ends.to_pandas() for ends in values.flatten())
        return pd.Series(pd.arrays.IntervalArray.from_arrays(left, right, closed))
    if kind == b"pandas_period":
        frequency = json.loads(notes[b"ARROW:extension:metadata"])["freq"]
        ordinals = values.fill_null(pd.NaT.value).to_numpy()
        return pd.Series(pd.PeriodIndex.from_ordinals(ordinals, freq=frequency))
    if pa.types.is_nested(values.type):
        return pd.Series([_hashable(one) for one in values.to_pylist()], dtype=object)
    if values.null_count and pa.types.is_integer(values.type):
        # As floats, long ids would lose digits.
        nullable = pd.array(np.zeros(0, values.type.to_pandas_dtype())).dtype
        return values.to_pandas(types_mapper=lambda _: nullable)
    return values.to_pandas()


def _hashable(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_hashable, value))
    return str(value) if isinstance(value, dict) else value
