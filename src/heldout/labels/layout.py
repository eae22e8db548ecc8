"""Which observation each column of a log-likelihood is."""

import datetime
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from heldout.core.types import Array, Indices
from heldout.labels.identity import beyond_floats
from heldout.support.libraries import is_instance
from heldout.support.wording import listing


@dataclass(frozen=True, eq=False)
class Axis:
    """One dimension of an observed variable, such as its subjects or its days."""

    size: int
    name: str | None = None
    coords: Array | None = None
    """The label of each position, as a number or text, or None if the source has no labels."""


@dataclass(frozen=True, eq=False)
class Variable:
    """An observed variable: a grid of observations, in which the last index runs fastest."""

    axes: tuple[Axis, ...]
    name: str | None = None
    cells: Indices | None = None
    """Each observation's position in the flattened grid, or None if the grid is full."""
    first_index: int = 0
    """The number that the source counts from: 1 for Stan, JAGS and R."""
    dotted: bool = False
    """If true, the source writes log_lik.2.3 for log_lik[2, 3]."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.size for axis in self.axes)

    @property
    def n_obs(self) -> int:
        return math.prod(self.shape) if self.cells is None else len(self.cells)

    def positions(self, columns: Indices) -> tuple[Indices, ...]:
        """Return where these columns lie along each axis, counting from 0."""
        if not self.axes:
            return ()
        return np.unravel_index(columns if self.cells is None else self.cells[columns], self.shape)

    def labels_by_axis(self, columns: Indices) -> list[Array]:
        """Return the labels of these columns along each axis, or their indices if it has none."""
        return [
            position + self.first_index if axis.coords is None else axis.coords[position]
            for axis, position in zip(self.axes, self.positions(columns), strict=True)
        ]

    def describe(self, columns: Indices, *, named: bool) -> list[str]:
        """Write each column as "[2, 3]", or if `named` as "log_lik[2, 3]"."""
        if not self.axes:
            return [self.name or "0"] * len(columns)
        cells = zip(
            *(map(str, part.tolist()) for part in self.labels_by_axis(columns)), strict=True
        )
        if self.name and self.dotted:
            return [".".join((self.name, *cell)) for cell in cells]
        if self.name and named:
            return [f"{self.name}[{', '.join(cell)}]" for cell in cells]
        return [cell[0] if len(cell) == 1 else f"[{', '.join(cell)}]" for cell in cells]


@dataclass(frozen=True, eq=False)
class Layout:
    """The observation in each column of a log-likelihood: those of one variable after another."""

    variables: tuple[Variable, ...]

    @classmethod
    def of_shape(cls, *shape: int, name: str | None = None, first_index: int = 0) -> "Layout":
        return cls((Variable(tuple(map(Axis, shape)), name, first_index=first_index),))

    @classmethod
    def of_labels(cls, labels: Any, *, axis: str | None = None) -> "Layout":
        return cls((Variable((Axis(len(labels), axis, as_coords(labels)),)),))

    @cached_property
    def starts(self) -> Indices:
        """The first column of each variable, and then the number of columns."""
        return np.cumsum([0, *(variable.n_obs for variable in self.variables)])

    @property
    def n_obs(self) -> int:
        return int(self.starts[-1])

    @property
    def first_index(self) -> int:
        return self.variables[0].first_index

    @cached_property
    def labels(self) -> Array:
        """A column's label is its coordinate or index, a tuple of them, or 'variable[index]'."""
        columns = np.arange(self.n_obs)
        if len(self.variables) > 1 or not self.variables[0].axes:
            labels = np.array(self.describe(columns), dtype=object)
        elif len(by_axis := self.variables[0].labels_by_axis(columns)) == 1:
            labels = by_axis[0]
        else:
            cells = zip(*(part.tolist() for part in by_axis), strict=True)
            labels = np.fromiter(cells, dtype=object, count=self.n_obs)
        labels.flags.writeable = False
        return labels

    def describe(self, columns: Sequence[int] | Indices) -> list[str]:
        """Name these observations as a message should."""
        columns = np.asarray(columns, dtype=np.intp)
        owners = np.searchsorted(self.starts, columns, side="right") - 1
        names = np.empty(len(columns), dtype=object)
        for owner in np.unique(owners):
            variable, own = self.variables[owner], owners == owner
            named = len(self.variables) > 1 or variable.first_index == 1
            names[own] = variable.describe(columns[own] - self.starts[owner], named=named)
        return names.tolist()

    def listing(self, columns: Sequence[int] | Indices, most: int = 8) -> str:
        """Name the first few of these observations, for a sentence."""
        return listing(self.describe(columns[:most]), most=most, total=len(columns))

    def select(self, columns: Indices) -> "Layout":
        """Return the layout of some columns, given in ascending order. They keep their labels."""
        if len(columns) == self.n_obs:
            return self
        kept = []
        for variable, start in zip(self.variables, self.starts, strict=False):
            own = columns[(columns >= start) & (columns < start + variable.n_obs)] - start
            if len(own) == variable.n_obs:
                kept.append(variable)
            elif len(own):
                cells = own if variable.cells is None else variable.cells[own]
                kept.append(replace(variable, cells=cells))
        return Layout(tuple(kept))


def layout_of(values: Any, like: Layout | None = None) -> Layout:
    """Return the layout of a value per observation, with the labels of a pandas or xarray object.

    A Series with several levels of index is read as a grid if `like` is one.
    """
    shape = np.shape(values)
    if is_instance(values, "xarray.DataArray"):
        coords = [values[dim].values if dim in values.coords else None for dim in values.dims]
        axes = [
            Axis(size, str(name), None if labels is None else as_coords(labels))
            for size, name, labels in zip(shape, values.dims, coords, strict=True)
        ]
        return Layout((Variable(tuple(axes)),))
    if not is_instance(values, "pandas.Series", "pandas.DataFrame"):
        return Layout.of_shape(*shape)
    index = values.index
    if like is not None and 1 < index.nlevels == len(like.variables[0].axes) and len(shape) == 1:
        levels = [index.get_level_values(level).factorize() for level in range(index.nlevels)]
        axes = [
            Axis(len(labels), name, as_coords(labels))
            for (_, labels), name in zip(levels, index.names, strict=True)
        ]
        cells = np.ravel_multi_index([codes for codes, _ in levels], [a.size for a in axes], "clip")
        return Layout((Variable(tuple(axes), cells=cells),))
    axes = [Axis(len(labels), None, as_coords(labels.to_flat_index())) for labels in values.axes]
    return Layout((Variable(tuple(axes)),))


def as_coords(labels: Any) -> Array:
    """Copy a sequence of labels as numbers or text, the two kinds that JSON can hold."""
    values = np.asarray(labels)
    if values.dtype.kind == "O":
        items = values.tolist()
        if all(isinstance(item, int | float | np.number) for item in items):
            numbers = np.array(items)
            # Long ids that NumPy can hold only as floats would be rounded, so they become text.
            values = values if beyond_floats(numbers).any() else numbers
    if values.dtype.kind in "iuf":
        return values.copy()
    if values.dtype.kind == "M":
        # One spelling for a moment, whatever resolution it was stored at.
        values = np.datetime_as_string(values, unit="auto")
    items = values if values.dtype.kind == "m" else values.tolist()
    return np.array([_as_text(item) for item in items], dtype=object)


def _as_duration(label: np.timedelta64) -> str:
    """Write a length of time in the longest unit that measures it exactly."""
    in_units = (label.astype(f"m8[{unit}]") for unit in ("D", "h", "m", "s", "ms", "us"))
    return str(next((rounded for rounded in in_units if rounded == label), label))


def _as_text(label: Any) -> str:
    if isinstance(label, datetime.timedelta | np.timedelta64):
        return _as_duration(np.timedelta64(label))
    # Escapes keep labels distinct that are not UTF-8.
    return label.decode(errors="backslashreplace") if isinstance(label, bytes) else str(label)
