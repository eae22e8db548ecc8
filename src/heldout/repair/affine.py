"""Affine maps that carry one set of draws onto another."""

from typing import NamedTuple

import numpy as np

from heldout.core.types import Array, Floats

# With fewer draws per dimension a covariance is too noisy, and only the variances are used.
DRAWS_PER_DIMENSION = 10


class Affine(NamedTuple):
    """The map takes x to x @ matrix + shift. A vector for `matrix` stands for a diagonal one."""

    matrix: Floats
    shift: Floats

    @classmethod
    def identity(cls, dim: int) -> "Affine":
        return cls(np.ones(dim), np.zeros(dim))

    @classmethod
    def fitted(cls, points: Floats) -> "Affine":
        """Return the map from standard normal draws to ones with the moments of `points`."""
        mean = points.mean(axis=0)
        centred = points - mean
        if len(points) < DRAWS_PER_DIMENSION * points.shape[1]:
            return cls(positive(centred.std(axis=0)), mean)
        return cls(covariance_root(centred.T @ centred / len(points)), mean)

    def __call__(self, points: Floats) -> Floats:
        return self._linear(points) + self.shift

    @property
    def log_jacobian(self) -> float:
        if self.matrix.ndim == 1:
            return float(np.log(self.matrix).sum())
        return float(np.linalg.slogdet(self.matrix)[1])

    def inverse(self) -> "Affine":
        matrix: Array = 1 / self.matrix if self.matrix.ndim == 1 else np.linalg.inv(self.matrix)
        return Affine(matrix, -Affine(matrix, self.shift)._linear(self.shift))

    def then(self, other: "Affine") -> "Affine":
        """Return the map that applies this one first, and then `other`."""
        widen = self.matrix.ndim < other.matrix.ndim
        return Affine(
            other._linear(np.diag(self.matrix) if widen else self.matrix), other(self.shift)
        )

    def _linear(self, points: Floats) -> Floats:
        return points * self.matrix if self.matrix.ndim == 1 else points @ self.matrix


def covariance_root(covariance: Floats) -> Floats:
    """Return R with R'R = covariance, by way of the correlation so that units do not matter."""
    scales = positive(np.sqrt(covariance.diagonal()))
    correlation = covariance / np.outer(scales, scales)
    np.fill_diagonal(correlation, 1 + 1e-10)
    return np.linalg.cholesky(correlation).T * scales


def positive(scales: Floats) -> Floats:
    """Replace zeros by 1, so that a coordinate that never moves keeps its scale."""
    return np.where(scales > 0, scales, 1.0)


def halves(n: int) -> tuple[tuple[slice, slice], ...]:
    """Pair the draws to learn a map from with the draws to use it on, both ways round.

    A map flatters the draws that it was fitted to, by about its parameters per draw, and the error
    would not show that bias.
    """
    first, second = slice(0, n // 2), slice(n // 2, n)
    return (second, first), (first, second)
