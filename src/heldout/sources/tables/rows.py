"""The rows of a table that a model uses, and how a message names them."""

import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from heldout.core.types import Array, Flags, Floats, Indices
from heldout.labels.identity import cleaned
from heldout.labels.layout import Axis, Layout, Variable, as_coords
from heldout.sources.tables.columns import column_of
from heldout.sources.tables.dates import MONTHS
from heldout.support.errors import InputError
from heldout.support.wording import counted, listing

_NUMBER_FIRST = re.compile(rf"(?i)[\s<>~$€£(\u2212+-]*[.,]?\d|({'|'.join(MONTHS)})[a-z]*\W+\d")
# Up to this many values such as "5 mg" are taken for the arms of an experiment.
_MOST_TREATMENTS = 8
_TYPEWRITTEN = str.maketrans("\u2018\u2019\u2013\u2014", "''--")


@dataclass(frozen=True, eq=False)
class Rows:
    table: pd.DataFrame
    """The whole table, which is never changed."""
    used: Indices
    """The positions of these rows in it."""
    repeats: bool = False
    """If this is true, a row may be used several times, and each use is an observation."""

    @classmethod
    def of(cls, table: pd.DataFrame) -> "Rows":
        return cls(table, np.arange(len(table)))

    def __len__(self) -> int:
        return len(self.used)

    @property
    def names(self) -> list[str]:
        return self.table.columns.tolist()

    @property
    def origin(self) -> str:
        return self.table.attrs.get("origin") or "the table"

    @property
    def counts_column(self) -> str | None:
        """This is the name of the column that says how often each row repeats, if one does."""
        return self.table.attrs.get("counts")

    def column(self, name: str) -> pd.Series:
        names = self.names
        if name not in names:
            folded = {known.casefold(): known for known in names}
            nearest = difflib.get_close_matches(str(name).casefold(), folded, n=1, cutoff=0.5)
            hint = f"Did you mean {folded[nearest[0]]!r}? " if nearest else ""
            known = listing([repr(known) for known in names], most=12)
            if self.table.attrs.get("saved"):
                raise InputError(
                    f"There is no column {name!r} in this saved fit. {hint}It has {known}. A fit "
                    "is saved with the columns that it uses. To add this one, save the original "
                    f"fit with save(path, keep={name!r})."
                )
            raise InputError(
                f"There is no column {name!r} in {self.origin}. {hint}It has {known}. Add the "
                "column, or correct its name."
            )
        values = column_of(self.table, name)
        return values if len(self) == len(values) and not self.repeats else values.iloc[self.used]

    def values(self, name: str) -> Array:
        """Return a copy of a column, on these rows."""
        return self.column(name).to_numpy(copy=True)

    def codes(self, name: object) -> dict[str, Any]:
        """Return the code of each label of a Stata or SPSS variable. Other columns have none."""
        return self.table.attrs.get("codes", {}).get(cleaned(str(name)), {})

    def complete(self, names: Iterable[str]) -> "Rows":
        """Keep the rows with a value in each of these columns."""
        missing = np.zeros(len(self), dtype=bool)
        for name in names:
            missing |= self.column(name).isna().to_numpy()
        return replace(self, used=self.used[~missing])

    def numbers(self, column: pd.Series) -> Floats:
        """Return a column as floats, so that no power or product of integers overflows.

        Dates are days since 1970, as in R, and durations are days. A labelled variable of Stata
        or SPSS gives its codes. A missing value is NaN.
        """
        if codes := self.codes(column.name):
            column = column.astype(object).map(lambda label: codes.get(label, label))
        if column.dtype == object:
            column = column.infer_objects()
        if column.dtype.kind in "biuf":
            return column.to_numpy(np.float64, na_value=np.nan)
        if column.dtype.kind == "M":
            column = pd.to_datetime(column, utc=True) - pd.Timestamp("1970-01-01", tz="UTC")
        if column.dtype.kind == "m":
            return (column / pd.Timedelta(days=1)).to_numpy(np.float64, na_value=np.nan)
        values = pd.to_numeric(column.astype(object), errors="coerce")
        if values.dtype.kind == "c":
            raise InputError(f"Column {column.name!r} of {self.origin} holds complex numbers.")
        strays = (values.isna() & column.notna()).to_numpy()
        if strays.any():
            # In a file with decimal commas, the numbers beside a stray word are text as well.
            words = strays & ~looks_numeric(column)
            self.refuse(
                words if words.any() else strays,
                f"Column {column.name!r} must hold numbers",
                column.to_numpy(),
                f"Correct it or leave the cell empty; for categories, write factor({column.name}).",
            )
        return values.to_numpy(dtype=np.float64)

    def refuse(self, bad: Flags, rule: str, values: Array, remedy: str) -> NoReturn:
        """Raise an InputError that names the rule, the first `bad` row and its value."""
        first = int(np.argmax(bad))
        value = values[first]
        shown = f"{value:.15g}" if isinstance(value, float | np.number) else repr(str(value)[:60])
        more = int(bad.sum()) - 1
        others = f" ({counted(more, 'more row')} at fault)" if more else ""
        place = self.describe(int(self.used[first]))
        raise InputError(f"{rule}, but {place} of {self.origin} has {shown}{others}. {remedy}")

    def describe(self, position: int) -> str:
        """Name a row, counting from 1 as R does, and with its index if it is from a frame."""
        if self.table.attrs.get("origin"):
            return f"data row {position + 1}"
        return f"row {position + 1} (index {self.table.index[position]})"

    def layout(self) -> Layout:
        """Label the rows by a frame's index, or else by their positions in the whole table."""
        if self.repeats:
            return Layout.of_shape(len(self))
        index: Any = self.table.index
        # Only a pandas frame brings an index of its own. The rows of a dict are merely numbered.
        labelled = index.is_unique and self.table.attrs.get("indexed", True)
        axis = Axis(len(index), coords=as_coords(index.to_flat_index()) if labelled else None)
        return Layout((Variable((axis,), cells=None if len(self) == len(index) else self.used),))


def lookalikes(column: pd.Series) -> list[list[str]]:
    """Find each set of a column's labels that seem to be spellings of one."""
    alike = defaultdict(list)
    for label in () if column.dtype.kind in "biufmM" else column.unique():
        if isinstance(label, str):
            plain = unicodedata.normalize("NFKC", label).translate(_TYPEWRITTEN).casefold()
            alike[re.sub(r"\s|\.0*\s*$", "", plain)].append(label)
    return [sorted(same, key=str.swapcase) for same in alike.values() if len(same) > 1]


def looks_numeric(column: pd.Series) -> Flags:
    """Say which cells of a text column are numbers, with a decimal point or comma."""
    codes, distinct = pd.factorize(column.astype(object))
    text = pd.Series(distinct, dtype=object).map(str).str.replace(",", ".")
    return np.append(pd.to_numeric(text, errors="coerce").notna(), False)[codes]


def looks_measured(column: pd.Series) -> bool:
    """Say whether text holds dates, or numbers with a unit, too varied to be treatments."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return False
    distinct = column.unique()
    starting_as_numbers = sum(bool(_NUMBER_FIRST.match(str(cell))) for cell in distinct)
    return starting_as_numbers > max(_MOST_TREATMENTS, len(distinct) / 2)
