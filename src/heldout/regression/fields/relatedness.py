"""The correlation of `covariance=`: a known matrix, such as a phylogeny's or a pedigree's."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy

from heldout.core.types import Floats, Indices
from heldout.labels.identity import name_of, positions
from heldout.regression.fields.correlation import (
    Correlation,
    Prediction,
    full_regression,
    inverse_root,
)
from heldout.sources.tables.read import read_table
from heldout.sources.tables.request import Use
from heldout.support.errors import InputError, concerning
from heldout.support.wording import listing

# Checking a matrix of this many labels takes 200 MB and a second or two.
_MOST_LABELS = 5000
# Each step of the sampler factorises a full matrix of this size, in a tenth of a second.
_MOST_FITTED = 2000
# A matrix that was written with six digits, or in single precision, is symmetric to this share.
_ASYMMETRY = 1e-5
# If the labels before it leave less than this share of a variance, the rest is rounding.
_SINGULAR = 1e-9


@dataclass(frozen=True, eq=False)
class LabelledMatrix:
    """A positive definite matrix, with a label for each row and the column in the same place."""

    labels: tuple[str, ...]
    values: Floats

    @classmethod
    def of(cls, given: Any) -> "LabelledMatrix":
        """Read and check a frame, a dict of dicts or a file."""
        frame = _frame(given)
        if not 0 < len(frame) <= _MOST_LABELS:
            raise InputError(
                f"It has {len(frame):,} rows, and from 1 to {_MOST_LABELS:,} can be used. Keep "
                "only the groups that are to be fitted or predicted."
            )
        labels, frame = _aligned(frame)
        values = frame.apply(pd.to_numeric, errors="coerce").to_numpy(np.float64, na_value=np.nan)
        for i, j in np.argwhere(~np.isfinite(values))[:1]:
            cell = "nothing" if pd.isna(frame.iat[i, j]) else repr(str(frame.iat[i, j])[:60])
            raise InputError(
                f"Its row {labels[i]!r} has {cell} in column {labels[j]!r}. Give a number in every "
                "cell, on both sides of the diagonal."
            )
        for i, j in np.argwhere(np.abs(values - values.T) > _ASYMMETRY * np.abs(values).max())[:1]:
            raise InputError(
                f"It is not symmetric: row {labels[i]!r} has {values[i, j]:g} in column "
                f"{labels[j]!r}, and the reverse is {values[j, i]:g}. Check the labels of its rows "
                "and columns. For a Cholesky factor L, give L @ L.T."
            )
        matrix = cls(tuple(labels), (values + values.T) / 2)
        matrix.check_definite()
        return matrix

    def check_definite(self) -> None:
        root, failed = scipy.linalg.lapack.dpotrf(self.values)
        left = np.square(root.diagonal()) <= _SINGULAR * self.values.diagonal()
        if failed or left.any():
            label = self.labels[failed - 1 if failed else left.argmax()]
            raise InputError(
                f"It is not positive definite: given the rows above it, {label!r} has no variance "
                "left. Give covariances, not distances. If two groups are identical, merge them, "
                "or add a small number to the diagonal."
            )

    def places_of(self, names: Sequence[str], grouping: str) -> Floats:
        """Return the row of each of these groups, as (group, 1)."""
        found = positions(names, self.labels)
        if lacking := [repr(name) for name, row in zip(names, found, strict=True) if row < 0]:
            raise InputError(
                f"The covariance of {grouping} lacks {listing(lacking, most=5)}. Its labels are "
                f"{listing([repr(label) for label in self.labels], most=4)}. Spell them alike, add "
                "those groups to the matrix, or leave their rows out."
            )
        return found[:, None].astype(np.float64)


@dataclass(frozen=True, eq=False)
class Relatedness(Correlation):
    """A place is a row of the matrix, and there is no decay."""

    matrix: LabelledMatrix

    @classmethod
    def of(cls, matrix: LabelledMatrix, names: Sequence[str], grouping: str) -> "Relatedness":
        if len(names) > _MOST_FITTED:
            raise InputError(
                f"{grouping} has {len(names):,} groups, and at most {_MOST_FITTED:,} can be fitted "
                "with a covariance matrix. Fit a sample of them; the others can be predicted."
            )
        return cls(matrix.places_of(names, grouping), matrix)

    @property
    def variance(self) -> float:
        return float(self.matrix.values.diagonal()[_rows(self.places)].mean())

    def entries(self, decay: Floats) -> Floats:
        return self._root[None]

    def precision(self, decay: Floats) -> Floats:
        return self._precision

    def over(self, places: Floats) -> Self:
        return replace(self, places=places)

    def prediction(self, places: Floats) -> Prediction:
        values, new = self.matrix.values, _rows(places)
        between = values[np.ix_(_rows(self.places), new)]
        coefficients = full_regression(self._root, between, values.diagonal()[new])[None]
        return Prediction(None, lambda decay: coefficients)

    @cached_property
    def _root(self) -> Floats:
        return inverse_root(self.matrix.values[np.ix_(*[_rows(self.places)] * 2)])

    @cached_property
    def _precision(self) -> Floats:
        return self._gram(self._root[None])


def labelled_matrices(covariance: Any) -> dict[str, LabelledMatrix]:
    """Read the option `covariance`, which maps each grouping to its matrix."""
    if covariance is None:
        return {}
    if not isinstance(covariance, Mapping):
        raise InputError(
            "covariance must be a dict from a grouping to its matrix, as in {'species': matrix}."
        )
    matrices = {}
    for name, given in covariance.items():
        with concerning(f"The covariance of {name}"):
            matrices[str(name)] = LabelledMatrix.of(given)
    return matrices


def _rows(places: Floats) -> Indices:
    return places[:, 0].astype(np.intp)


def _frame(given: Any) -> pd.DataFrame:
    if isinstance(given, str | os.PathLike):
        return read_table(given, {".": Use.LABEL | Use.QUANTITY | Use.MATRIX}, keep_totals=True)
    if isinstance(given, pd.DataFrame | Mapping):
        return pd.DataFrame(given)
    raise InputError(
        "It has no labels, so its rows cannot be matched with the groups. Give a file, or "
        "pandas.DataFrame(matrix, index=labels, columns=labels)."
    )


def _aligned(frame: pd.DataFrame) -> tuple[list[str], pd.DataFrame]:
    """Return the labels of the columns, and the frame with its rows in their order.

    Rows are labelled by a further first column or by the index. Without either, they are taken to
    be in the order of the columns.
    """
    if frame.shape[1] == len(frame) + 1:
        frame = frame.iloc[:, 1:].set_axis(pd.Index(frame.iloc[:, 0]))
    if frame.shape[1] != len(frame):
        raise InputError(
            f"It has {len(frame):,} rows and {frame.shape[1]:,} columns. Give a square matrix, "
            "with the labels as its header."
        )
    labels = [name_of(label) for label in frame.columns]
    for label in pd.Index(labels)[pd.Index(labels).duplicated()][:1]:
        raise InputError(f"It has two columns labelled {label!r}. Give each group one.")
    if isinstance(frame.index, pd.RangeIndex):
        return labels, frame
    rows = positions(labels, frame.index.unique().tolist())
    if (rows < 0).any():
        spare = [repr(name_of(one)) for one in frame.index.unique().delete(rows[rows >= 0])]
        instead = f" Rows without a column: {listing(spare, most=3)}." * bool(spare)
        raise InputError(
            f"It has a column {labels[rows.argmin()]!r} but no such row.{instead} Give its rows "
            "and columns the same labels, with those of the rows in the first column."
        )
    return labels, frame.iloc[rows]
