"""A quadratic approximation of a regression's log density, from which the sampler proposes."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from heldout.core.modes.newton import Target
from heldout.core.types import Flags, Floats

DIFFERENCE = 1e-6
"""The step over which gradients are differenced for a Hessian."""
# This is a little under the precision of the default prior, 1 / 2.5².
_LEAST_CURVATURE = 0.1


class Roles(NamedTuple):
    """The roles say which coordinates of a point are coefficients, and which is the noise."""

    coefficients: Flags
    log_noise: int | None
    """This coordinate is the log of the residual SD, if the family has one."""

    def noise_precision(self, points: Floats) -> Floats:
        """Return the factor on each precision, as (n, dim): 1 / SD² for a coefficient, or 1."""
        if self.log_noise is None:
            return np.ones(points.shape)
        return np.where(self.coefficients, np.exp(-2 * points[:, [self.log_noise]]), 1.0)


@dataclass(frozen=True, eq=False)
class Quadratic:
    """The quadratic is linear @ x - x @ precision @ x / 2, times the precision of the noise.

    The precision does not link the coefficients with the other parameters.
    """

    precision: Floats
    linear: Floats

    @classmethod
    def near(cls, target: Target, points: Floats, roles: Roles) -> "Quadratic":
        """Average the Taylor expansions about some points."""
        dim, noise_precision = points.shape[1], roles.noise_precision(points)
        steps = DIFFERENCE * np.vstack([np.zeros(dim), np.eye(dim)])
        precision, slope = np.zeros((dim, dim)), np.zeros(dim)
        for point, factor in zip(points, noise_precision, strict=True):
            gradients = target.with_gradient(point + steps)[1] / factor
            precision += (gradients[0] - gradients[1:]) / (DIFFERENCE * len(points))
            slope += gradients[0] / len(points)
        precision *= roles.coefficients[:, None] == roles.coefficients
        for block in (roles.coefficients, ~roles.coefficients):
            own = np.ix_(block, block)
            largest = noise_precision[:, block].max(initial=1)
            precision[own] = positive_definite(precision[own], largest)
        return cls(precision, slope + precision @ points.mean(axis=0))

    def log_density(self, points: Floats, noise_precision: Floats) -> Floats:
        return np.vecdot(points * noise_precision, self.linear - points @ self.precision / 2)

    def gradient(self, points: Floats, noise_precision: Floats) -> Floats:
        return noise_precision * (self.linear - points @ self.precision)


def positive_definite(precision: Floats, noise_precision: float) -> Floats:
    """Return the matrix with its eigenvalues made positive, and kept away from 0.

    Away from its mode, a log density may be flat or convex in some directions.
    """
    values, axes = np.linalg.eigh((precision + precision.T) / 2)
    return (axes * np.maximum(np.abs(values), _LEAST_CURVATURE / noise_precision)) @ axes.T
