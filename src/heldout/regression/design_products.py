"""Products with a design matrix, which skip the repeated values of a large factor's columns."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from heldout.core.types import Floats, Indices

Selection = Indices | slice

# Looking up one coefficient for each row takes as long as multiplying about 20 columns.
_COLUMNS_PER_LOOKUP = 32
# A column's usual value is the median of this many rows.
_SAMPLED_ROWS = 15


@dataclass(frozen=True, eq=False)
class Columns:
    """A (row, column) design matrix."""

    matrix: Floats

    def times(self, coefficients: Floats, rows: Selection, order: Literal["C", "F"]) -> Floats:
        """Return the rows' linear predictor at (point, column) coefficients, as (point, row)."""
        return np.matmul(coefficients, self.matrix[rows].T, order=order)

    def summed(self, slopes: Floats, rows: Selection) -> Floats:
        """Turn (point, row) derivatives in that predictor into those in the coefficients."""
        return slopes @ self.matrix[rows]

    @property
    def cost(self) -> float:
        """The work of one row's linear predictor, as a number of plain columns."""
        return self.matrix.shape[1]


@dataclass(frozen=True, eq=False)
class SparseColumns(Columns):
    """The design is `matrix @ spread + rare.T`, where the first has few columns."""

    spread: Floats
    rare: Any
    """The entries that differ from their column's usual value, as a sparse (column, row) matrix."""
    places: Indices
    """The columns of each row's rare entries, as (slot, row)."""
    loadings: Floats
    """The entries themselves, likewise. They are 0 in the slots that a row does not need."""

    def times(self, coefficients: Floats, rows: Selection, order: Literal["C", "F"]) -> Floats:
        linear = super().times(coefficients @ self.spread.T, rows, order)
        for places, loadings in zip(self.places[:, rows], self.loadings[:, rows], strict=True):
            products = coefficients.take(places, axis=1)
            products *= loadings
            linear += products
        return linear

    def summed(self, slopes: Floats, rows: Selection) -> Floats:
        is_whole = isinstance(rows, slice) and slopes.shape[1] == len(self.matrix)
        rare = self.rare if is_whole else self.rare[:, rows]
        return super().summed(slopes, rows) @ self.spread + (rare @ slopes.T).T

    @property
    def cost(self) -> float:
        # The map from a point to the coefficients is dense, and no longer small beside the rest.
        of_prior = self.spread.shape[1] ** 2 / len(self.matrix)
        return super().cost + _COLUMNS_PER_LOOKUP * len(self.places) + of_prior


def columns_of(matrix: Floats) -> Columns:
    """Return the matrix in the form whose products are quicker."""
    n_rows, n_columns = matrix.shape
    if min(n_rows, n_columns) <= _COLUMNS_PER_LOOKUP:
        return Columns(matrix)
    sample = matrix[np.linspace(0, n_rows - 1, _SAMPLED_ROWS, dtype=np.intp)]
    # Centring has moved the zeros of a factor's columns, but all by the same amount.
    unusual = matrix != (usual := np.median(sample, axis=0))
    is_dense = unusual.sum(axis=0) > n_rows / 8
    unusual &= ~is_dense
    counts = unusual.sum(axis=1)
    if _COLUMNS_PER_LOOKUP * max(counts.max(), 1) >= np.count_nonzero(~is_dense):
        return Columns(matrix)
    from scipy.sparse import csr_array

    rows, columns = np.nonzero(unusual)
    entries = matrix[rows, columns] - usual[columns]
    slots = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
    places, loadings = (np.zeros((counts.max(), n_rows), kind) for kind in (np.intp, float))
    places[slots, rows], loadings[slots, rows] = columns, entries
    picking = np.flatnonzero(is_dense)[:, None] == np.arange(n_columns)
    return SparseColumns(
        np.column_stack([np.ones(n_rows), matrix[:, is_dense]]),
        np.vstack([np.where(is_dense, 0.0, usual), picking]),
        csr_array((entries, (columns, rows)), shape=matrix.T.shape),
        places,
        loadings,
    )
