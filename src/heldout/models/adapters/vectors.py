"""Marginal and conditional densities of multivariate normal and Student-t observations.

They are written in a sampler's own symbolic arrays, so that it can compile and differentiate them.
"""

from dataclasses import dataclass, replace
from typing import Any

from heldout.models.correlated import log_conditional


@dataclass(frozen=True, eq=False)
class Vectors:
    """One multivariate normal or Student-t observation, or a stack of them.

    The methods take `seen`, which is 1 for an element that counts and 0 for one that is
    integrated out. It may be symbolic, so one compiled function serves every choice.
    """

    xp: Any
    """The array library: pytensor.tensor or jax.numpy."""
    gammaln: Any
    """That library's log gamma function."""
    residual: Any
    """The observed values less their mean, as (..., n)."""
    scale: Any
    """The covariance, or the Student-t's scale matrix, as (..., n, n)."""
    df: Any = None
    """The Student-t's degrees of freedom, or None for the normal."""

    def single(self, size: int) -> "Vectors":
        """Drop the leading axes of a stack that holds just one vector, of this size."""
        df = None if self.df is None else self.xp.sum(self.df)
        scale = self.scale.reshape((size, size))
        return replace(self, residual=self.residual.ravel(), scale=scale, df=df)

    def log_marginal(self, seen: Any) -> Any:
        """Return the log density of each vector's seen elements, as (...)."""
        xp, (residual, scale) = self.xp, self._restricted(seen)
        root = xp.linalg.cholesky(scale)
        log_det = -2 * xp.log(xp.diagonal(root, axis1=-2, axis2=-1)).sum(axis=-1)
        distance = xp.square(xp.linalg.solve(root, residual[..., None])[..., 0]).sum(axis=-1)
        length = seen.sum(axis=-1)
        student = None if self.df is None else (self.df, length, distance)
        return log_conditional(xp, self.gammaln, distance, log_det, length, student)

    def log_conditionals(self, seen: Any) -> Any:
        """Return the log density of each element of a single vector, given the other seen ones."""
        xp, (residual, scale) = self.xp, self._restricted(seen)
        precision = xp.linalg.inv(scale)
        slopes, diagonal = precision @ residual, xp.diagonal(precision)
        student = None if self.df is None else (self.df, seen.sum(), (slopes * residual).sum())
        own = xp.square(slopes) / diagonal
        return log_conditional(xp, self.gammaln, own, xp.log(diagonal), 1, student)

    def _restricted(self, seen: Any) -> tuple[Any, Any]:
        """Return the residual and the scale with the unseen elements made to add nothing.

        Each gets residual 0, variance 1 and no covariance, so the arrays keep their shapes.
        """
        both = seen[..., :, None] * seen[..., None, :]
        identity = self.xp.eye(seen.shape[-1])
        return self.residual * seen, self.scale * both + identity * (1 - both)
