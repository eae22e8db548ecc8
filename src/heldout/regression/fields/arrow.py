"""Cholesky factors of arrow matrices: a band, with a few full rows and columns at its end.

A field's precision is a band. Coefficients, and effects that many rows share, are the border. The
cost of a factor is the length of the band times the square of its width.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy

from heldout.core.types import Floats, Indices
from heldout.regression.multilevel.whitening import inverse_roots

# The band of the inverse is found in blocks of columns, which are a fifth of its width or these.
_BLOCKS = 8, 40


class Arrow(NamedTuple):
    """The shape of an arrow matrix. Its lower triangle is stored in one row of cells."""

    n_band: int
    width: int
    """The band has this many diagonals under the main one."""
    n_border: int

    @property
    def size(self) -> int:
        return self.n_band * (self.width + 1) + self.n_border * (self.n_band + self.n_border)

    @property
    def work(self) -> float:
        """A factorisation takes about as long as this many terms of a likelihood, by timings."""
        n, width, k = self
        of_band = n * (10 + width / 4 + width**2 / 110)
        return of_band + n * k * (3 + width / 10 + k / 75) + k**2 * (2 + k / 300)

    def cells(self, one: Indices, other: Indices) -> Indices:
        """Return the cell of each of these entries, or of its mirror image."""
        row, column = np.maximum(one, other), np.minimum(one, other)
        in_border = (row - self.n_band) * (self.n_band + self.n_border) + column
        in_band = column * self.width + row
        return np.where(row < self.n_band, in_band, self.n_band * (self.width + 1) + in_border)

    def split(self, cells: Floats) -> tuple[Floats, Floats]:
        """View (point, cell) matrices as LAPACK's (column, diagonal) bands, and border rows."""
        n, width, k = self
        band, border = np.split(cells, [n * (width + 1)], axis=1)
        return band.reshape(len(cells), n, width + 1), border.reshape(len(cells), k, n + k)


@dataclass(frozen=True, eq=False)
class ArrowRoot:
    """The Cholesky factor L of an arrow matrix at each point. It is NaN where that fails.

    Its methods take and return (point, coordinate) vectors.
    """

    band: Floats
    coupling: Floats
    """The rows of L under the band, as (point, border, band)."""
    corner_inverse: Floats
    """The inverse of the rest of those rows."""

    @classmethod
    def of(cls, band: Floats, border: Floats) -> "ArrowRoot":
        """Factorise the matrices that `Arrow.split` gives, which are overwritten."""
        n = band.shape[1]
        coupling = np.ascontiguousarray(border[..., :n])
        for own, rows in zip(band, coupling, strict=True) if n else ():
            if scipy.linalg.lapack.dpbtrf(own.T, lower=True, overwrite_ab=True)[1]:
                own[:] = np.nan
            scipy.linalg.lapack.dtbtrs(own.T, rows.T, uplo="L", overwrite_b=True)
        corner = np.tril(border[..., n:])
        corner += np.tril(corner, -1).mT
        return cls(band, coupling, inverse_roots(corner - coupling @ coupling.mT))

    @property
    def log_diagonal(self) -> Floats:
        corner = np.einsum("nii->ni", self.corner_inverse)
        return np.hstack([np.log(self.band[..., 0]), -np.log(corner)])

    def solve(self, x: Floats) -> Floats:
        """Return L⁻¹ x."""
        head, tail = self._split(x)
        head = self._solve_band(head[:, None], "N")[:, 0]
        tail = tail[..., None] - self.coupling @ head[..., None]
        return np.hstack([head, (self.corner_inverse @ tail)[..., 0]])

    def solve_transposed(self, x: Floats) -> Floats:
        """Return L⁻ᵀ x."""
        head, tail = self._split(x)
        tail = tail[:, None] @ self.corner_inverse
        head = self._solve_band(head[:, None] - tail @ self.coupling, "T")
        return np.hstack([head[:, 0], tail[:, 0]])

    def transposed_times(self, x: Floats) -> Floats:
        """Return L' x."""
        head, tail = self._split(x)
        product = (tail[:, None] @ self.coupling)[:, 0]
        for band, own, total in zip(self.band, head, product, strict=True) if head.size else ():
            total += scipy.linalg.blas.dtbmv(band.shape[1] - 1, band.T, own, lower=True, trans=True)
        return np.hstack(
            [product, np.linalg.solve(self.corner_inverse.mT, tail[..., None])[..., 0]]
        )

    def without_last(self, n: int) -> "ArrowRoot":
        """Return the factor of the matrix that lacks its last n rows and columns."""
        return ArrowRoot(self.band, self.coupling[:, :-n], self.corner_inverse[:, :-n, :-n])

    def inverse_within(self, sets: list[Indices]) -> list[Floats]:
        """Return small blocks of the inverse of L L', without forming the whole.

        Each of `sets` has (set, member) coordinates, and gets (point, set, member, member) values.
        """
        n_band = self.band.shape[1]
        pairs = [np.broadcast_arrays(one[..., None], one[:, None]) for one in sets]
        one, other = (np.concatenate(side, axis=None) for side in zip(*pairs, strict=True))
        rows, columns = np.maximum(one, other), np.minimum(one, other)
        entries, inside = np.zeros((len(self.band), len(rows))), rows < n_band
        if inside.any():
            entries[:, inside] = self._inverse_of_band(rows[inside], columns[inside])
        # The border adds F F' to the inverse of the band.
        head = -self._solve_band(self.corner_inverse @ self.coupling, "T")
        spread = np.concatenate([head, self.corner_inverse], axis=2).mT
        parts = np.split(entries, np.cumsum([pair[0].size for pair in pairs])[:-1], axis=1)
        return [
            part.reshape(-1, *pair[0].shape) + (own := spread[:, members]) @ own.mT
            for part, pair, members in zip(parts, pairs, sets, strict=True)
        ]

    def _inverse_of_band(self, rows: Indices, columns: Indices) -> Floats:
        """Return entries of the lower triangle by Takahashi's (1973) recursion, from the end back.

        `window` holds the inverse among the coordinates just after the block of columns in hand.
        """
        n_points, n, width = self.band.shape[0], self.band.shape[1], self.band.shape[2] - 1
        reach, block = max(width, int((rows - columns).max())), int(np.clip(width / 5, *_BLOCKS))
        order = np.argsort(columns, kind="stable")
        wanted = np.split(order, np.searchsorted(columns[order], np.arange(block, n, block)))
        entries, window = np.empty((n_points, len(rows))), np.empty((n_points, 0, 0))
        for number in reversed(range(columns.min() // block, math.ceil(n / block))):
            start, own = number * block, wanted[number]
            size, depth = min(block, n - start), min(width, window.shape[1])
            # Rows of the band that are padded and then cut shorter each move one place along.
            padded = np.zeros((n_points, size, width + 1 + size))
            padded[..., : width + 1] = self.band[:, start : start + size]
            panel = padded.reshape(n_points, -1)[:, :-size].reshape(n_points, size, -1)
            inverse = np.linalg.inv(panel[..., :size])
            regression = inverse @ panel[..., size : size + depth]
            beside = -regression @ window[:, :depth]
            grown = np.empty((n_points, *[size + window.shape[1]] * 2))
            corner = inverse @ inverse.mT - beside[..., :depth] @ regression.mT
            # Any asymmetry from rounding would grow at each step, for a smooth field.
            grown[:, :size, :size] = (corner + corner.mT) / 2
            grown[:, :size, size:], grown[:, size:, :size] = beside, beside.mT
            grown[:, size:, size:] = window
            entries[:, own] = grown[:, columns[own] - start, rows[own] - start]
            window = grown[:, :reach, :reach]
        return entries

    def _split(self, x: Floats) -> tuple[Floats, Floats]:
        return x[:, : self.band.shape[1]], x[:, self.band.shape[1] :]

    def _solve_band(self, x: Floats, trans: str) -> Floats:
        """Solve for (point, vector, band) values."""
        x = np.array(x, order="C")
        for band, own in zip(self.band, x, strict=True) if x.size else ():
            scipy.linalg.lapack.dtbtrs(band.T, own.T, uplo="L", trans=trans, overwrite_b=True)
        return x
