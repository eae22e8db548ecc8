"""A Metropolis move of every level of a large factor at once, each accepted on its own.

Given the other parameters, the levels share no row. So one pass over the rows tests a new value for
each, and a level that the data bound on one side only, as when all its outcomes are 0, needs no
small steps.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from heldout.core.modes.newton import Ellipsoid
from heldout.core.types import Floats

# Each level's proposal is a t distribution with these degrees of freedom, and a scale on each side.
_DEGREES = 8
# A scale is sought among these multiples of the SD at the mode, which may lie on a plateau.
_DISTANCES = np.geomspace(1e-3, 1e3, 100)


class Levels(NamedTuple):
    """Directions along which the log density is nearly a sum, with one term for each.

    At `points + shifts @ directions` it is the sum of `conditional(points)(shifts)`, less
    `shifts @ coupling @ shifts / 2`, plus a function of the points alone.
    """

    directions: Floats
    """The move that raises one level's linear predictor by 1, as (level, dim)."""
    conditional: Callable[[Floats], Callable[[Floats], Floats]]
    """Given (n, dim) points, return the function from (n, level) shifts to (n, level) terms."""
    coupling: Floats
    """The (level, level) precision of the prior, without its diagonal."""


class LevelMove:
    """Proposes each level's shift from the mode anew, and leaves the directions `others` alone."""

    def __init__(self, levels: Levels, mode: Ellipsoid) -> None:
        self.levels, self.centre, n_levels = levels, mode.centre, len(levels.directions)
        whitened = np.linalg.solve(mode.root, levels.directions.T)
        self.sds = 1 / np.linalg.norm(whitened, axis=0)
        self.others = mode.root @ np.linalg.qr(whitened, mode="complete").Q[:, n_levels:]
        """These (dim, k) axes are independent of the levels under Laplace's approximation."""
        inverse = np.linalg.inv(np.hstack([levels.directions.T, self.others]))
        self.to_shifts, self.to_others = np.split(inverse, [n_levels])
        self.reshape(mode.centre)

    @np.errstate(all="ignore")
    def reshape(self, point: Floats) -> None:
        """Fit the proposals, with the other parameters as they are at this point.

        A normal log density falls by 2 at two SDs, which gives the scale below and above the mode.
        """
        _, terms = self._from_mode(point[None])
        top = terms(np.zeros((1, len(self.sds))))
        n_near = [
            sum(top - terms(side * distance * self.sds[None]) < 2 for distance in _DISTANCES)
            for side in (-1, 1)
        ]
        self.below, self.above = self.sds * _DISTANCES[np.maximum(np.array(n_near) - 1, 0)] / 2

    @np.errstate(all="ignore")
    def __call__(self, points: Floats, rng: np.random.Generator) -> Floats:
        """Return the (chain, dim) points after the move."""
        shifts, terms = self._from_mode(points)
        is_above = rng.random(shifts.shape) < self.above / (self.below + self.above)
        proposed = np.abs(rng.standard_t(_DEGREES, shifts.shape))
        proposed *= np.where(is_above, self.above, -self.below)
        old, new = (terms(one) - self._log_proposal(one) for one in (shifts, proposed))
        steps = np.where(new + rng.standard_exponential(new.shape) > old, proposed - shifts, 0.0)
        # That is reversible for the sum of the terms, and so a fair proposal for the whole density.
        fall = np.vecdot(steps @ self.levels.coupling, shifts + steps / 2)
        steps[fall > rng.standard_exponential(len(points))] = 0
        return points + steps @ self.levels.directions

    def _from_mode(self, points: Floats) -> tuple[Floats, Callable[[Floats], Floats]]:
        """Return each level's shift from the mode, and its term as a function of that shift."""
        shifts = (points - self.centre) @ self.to_shifts.T
        return shifts, self.levels.conditional(points - shifts @ self.levels.directions)

    def _log_proposal(self, shifts: Floats) -> Floats:
        standard = shifts / np.where(shifts > 0, self.above, self.below)
        return -(_DEGREES + 1) / 2 * np.log1p(standard**2 / _DEGREES)
