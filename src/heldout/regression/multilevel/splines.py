"""The penalised part of a thin plate regression spline of one variable (Wood 2003)."""

from dataclasses import dataclass

import numpy as np

from heldout.core.types import Floats

# The basis takes an eigendecomposition of this size, which is three times the largest k.
_MOST_KNOTS = 300
# Distances from this many rows to every knot take 10 MB.
_ROWS_AT_ONCE = 4096


@dataclass(frozen=True, eq=False)
class ThinPlate:
    """A function from x to the columns of a spline's curved part.

    The sum of a curve's squared coefficients is proportional to its integrated squared curvature.
    On the fitted values the columns are orthogonal to a straight line, and their squares add up to
    1 on average. Beyond those values they are straight.
    """

    low: float
    width: float
    knots: Floats
    weights: Floats
    """They take 1, x and the cubed distance from each knot to the columns."""

    @classmethod
    def learn(cls, x: Floats, k: int) -> "ThinPlate":
        """Return the k - 2 smoothest curves. x must have k distinct values."""
        low, width = float(x.min()), float(np.ptp(x))
        knots = (np.unique(x) - low) / width
        if len(knots) > _MOST_KNOTS:
            knots = np.quantile(knots, np.linspace(0, 1, _MOST_KNOTS))
        cubes = np.abs(knots[:, None] - knots) ** 3
        sizes, axes = np.linalg.eigh(cubes)
        axes = axes[:, np.argsort(-np.abs(sizes))[:k]]
        # Weights that are orthogonal to a line give curves that are straight at both ends.
        axes = axes @ np.linalg.qr(axes.T @ np.vander(knots, 2), mode="complete").Q[:, 2:]
        penalties, turn = np.linalg.eigh(axes.T @ cubes @ axes)
        weights = axes @ turn / np.sqrt(np.maximum(penalties, 1e-14 * penalties[-1]))
        # The signs of eigenvectors differ between machines, and a saved fit depends on them.
        weights *= np.sign(np.exp(np.arange(len(knots)) / len(knots) * 7) @ weights)

        weights = np.vstack([np.zeros((2, k - 2)), weights])
        columns, line = cls(low, width, knots, weights)(x), np.vander((x - low) / width, 2, True)
        weights[:2] = -np.linalg.lstsq(line, columns)[0]
        size = np.linalg.norm(columns + line @ weights[:2]) / np.sqrt(len(x))
        return cls(low, width, knots, weights / size)

    def __call__(self, x: Floats) -> Floats:
        x = (x - self.low) / self.width
        curves = [
            np.abs(x[start : start + _ROWS_AT_ONCE, None] - self.knots) ** 3 @ self.weights[2:]
            for start in range(0, len(x), _ROWS_AT_ONCE)
        ]
        return np.vander(x, 2, True) @ self.weights[:2] + np.vstack(curves)
