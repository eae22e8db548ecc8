"""Centring the columns of a design matrix, and checking that each adds something."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from heldout.core.triangles import triangle_of
from heldout.core.types import Flags, Floats, Indices
from heldout.support.errors import InputError
from heldout.support.wording import counted, listing

# A column is collinear when less than this share of it is its own, as in R's lm.
_TOLERANCE = 1e-7
# A smaller share of the response is rounding error.
_EXACT = 1e-13


@dataclass(frozen=True, eq=False)
class Centring:
    """The means of a design's columns, and how its coefficients change when they are subtracted."""

    constant: Floats
    """The coefficients that give 1 in every row: the intercept, or every level of 0 + factor.

    If the columns span no constant, these are all 0 and nothing is centred.
    """
    means: Floats
    """These are subtracted from the columns. They are 0 for those that make up the constant."""

    @classmethod
    def learn(cls, matrix: Floats) -> "Centring":
        constant = _constant_of(matrix)
        return cls(constant, np.where(constant.any() & (constant == 0), matrix.mean(axis=0), 0.0))

    def to_centred(self, coefficients: Floats, raw: Flags) -> Floats:
        """Turn (n, p) coefficients of the raw columns into those of the centred ones.

        Only the coefficients that make up the constant change, and of those only the ones in `raw`.
        """
        return coefficients + np.outer(coefficients @ self.means, self.constant * raw)

    def to_raw(self, coefficients: Floats, centred: Flags) -> Floats:
        """Invert `to_centred`, for the coefficients that are marked as `centred`."""
        return coefficients - np.outer(coefficients @ self.means, self.constant * centred)


def check_rank(centred: Floats, means: Floats, names: Sequence[str], *, shrinkage: bool) -> None:
    """Refuse a design whose coefficients the data cannot tell apart, unless the prior can."""
    n, p = centred.shape
    if n < p and not shrinkage:
        raise InputError(
            f"The model has {p} coefficients and only {counted(n, 'complete row')}. Drop a term, "
            "or use the shrinkage prior."
        )
    sizes = np.linalg.norm(centred, axis=0)
    # Centring a constant leaves its rounding error.
    if (flat := sizes <= 1e-13 * np.sqrt(n) * np.abs(means)).any():
        raise InputError(
            f"The column {names[int(flat.argmax())]} is the same in every row that is used, so its "
            "effect cannot be estimated. Drop that term."
        )
    if shrinkage:
        return
    triangle = triangle_of(centred) / sizes
    if (dependent := np.abs(np.diag(triangle)) < _TOLERANCE).any():
        j = int(dependent.argmax())
        weights = np.abs(np.linalg.solve(triangle[:j, :j], triangle[:j, j]))
        others = listing([names[k] for k in np.flatnonzero(weights > 1e-6).tolist()])
        raise InputError(
            f"The column {names[j]} is collinear with {others}, so their effects cannot be told "
            "apart. Drop one of them; for high powers, use poly()."
        )


def independent_columns(matrix: Floats, tolerance: float = _TOLERANCE) -> Flags:
    """Mark each column that is no combination of the marked columns before it, as R's lm does."""
    triangle = triangle_of(matrix)
    sizes, kept = np.linalg.norm(triangle, axis=0), np.zeros(matrix.shape[1], dtype=bool)
    for j, size in enumerate(sizes):
        if (own := np.linalg.norm(triangle[:, j])) > tolerance * size:
            kept[j], axis = True, triangle[:, j] / own
            triangle -= np.outer(axis, axis @ triangle)
    return kept


def fits_exactly(centred: Floats, y: Floats, groups: Indices | None = None) -> bool:
    """Say whether y is a combination of the columns and of a mean for each group, up to rounding.

    That is not counted where there are as many coefficients as rows, since any y then is.
    """
    if np.ptp(y) == 0:
        return True
    columns, spare = np.column_stack([centred, y]), len(y)
    columns /= np.linalg.norm(columns, axis=0)
    if groups is not None:
        # The training rows of a fold may lack some groups.
        groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)[1:]
        for column in columns.T:
            column -= (np.bincount(groups, column) / sizes)[groups]
        spare -= len(sizes)
    triangle = triangle_of(columns)
    # The last entry is the least that any combination leaves, however collinear the columns.
    if len(triangle) == columns.shape[1] and abs(triangle[-1, -1]) > _EXACT:
        return False
    axes, singular_values, _ = np.linalg.svd(triangle[:, :-1], full_matrices=False)
    axes, target = axes[:, singular_values > 1e-12], triangle[:, -1]
    residual = np.linalg.norm(target - axes @ (target @ axes))
    return bool(spare > axes.shape[1] and residual <= _EXACT)


def _constant_of(matrix: Floats) -> Floats:
    """Return the coefficients for which every row gives 1, or zeros if there are none."""
    if (matrix[:, 0] == 1).all():
        return np.eye(matrix.shape[1])[0]
    sizes = np.maximum(np.abs(matrix).max(axis=0), np.finfo(float).tiny)
    weights = np.linalg.lstsq(matrix / sizes, np.ones(len(matrix)))[0]
    weights = np.where(np.abs(weights) > 1e-8, weights, 0.0) / sizes
    return weights if np.abs(matrix @ weights - 1).max() < 1e-8 else np.zeros_like(weights)
