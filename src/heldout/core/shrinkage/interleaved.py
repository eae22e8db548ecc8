"""A horseshoe within the alternating sampler, for regressions with many effects."""

import numpy as np

from heldout.core.samplers.alternating import LatentTarget
from heldout.core.shrinkage.horseshoe import Horseshoe
from heldout.core.shrinkage.moves import ScaleMoves
from heldout.core.shrinkage.quadratic import DIFFERENCE, Roles, positive_definite
from heldout.core.types import Floats

# All of these steps fall within that sampler's warm-up.
_EXPANDED_AT, _TUNED_UNTIL = (0, 5, 15, 40), 70


class GivenScales:
    """This is a target times the horseshoe given its scales, which `step` keeps moving."""

    def __init__(
        self, target: LatentTarget, prior: Horseshoe, roles: Roles, rng: np.random.Generator
    ) -> None:
        self._target, self._roles, self._shrunk = target, roles, prior.shrunk
        self._moves, self._count = ScaleMoves(target.log_density, prior, roles, rng), 0
        self.precision = self._moves.prior_precision()

    def log_density(self, points: Floats) -> Floats:
        return self._target.log_density(points) - np.vecdot(self.precision * points, points) / 2

    def latent_gradient(self, points: Floats) -> Floats:
        return self._target.latent_gradient(points) - self.precision * points

    @np.errstate(all="ignore")
    def step(self, points: Floats) -> Floats:
        """Move each chain's scales, and return its point with the coefficients that moved too."""
        moves = self._moves
        if self._count == 0:
            moves.copy_chain(len(points))
        if self._count in _EXPANDED_AT:
            self._expand_about(points.mean(axis=0))
        # The quadratic must not depend on the coefficients that jump, only on all else.
        anchors = points.copy()
        anchors[:, self._shrunk] = self._centre
        moves.points, moves.log_p = points, self._target.log_density(points)
        rates = moves.move(self._slopes(anchors) + self._centre @ self._curvature)
        if self._count < _TUNED_UNTIL:
            moves.tune(rates, self._count)
        self._count, self.precision = self._count + 1, moves.prior_precision()
        return moves.points

    def _expand_about(self, point: Floats) -> None:
        points = np.tile(point, (len(self._shrunk) + 1, 1))
        points[1:, self._shrunk] += DIFFERENCE * np.eye(len(self._shrunk))
        slopes = self._slopes(points)
        noise_precision = self._roles.noise_precision(points[:1])[0, self._shrunk[0]]
        self._curvature = positive_definite((slopes[0] - slopes[1:]) / DIFFERENCE, noise_precision)
        self._centre = point[self._shrunk]
        self._moves.set_precision(self._curvature)

    def _slopes(self, points: Floats) -> Floats:
        slopes = self._target.latent_gradient(points) / self._roles.noise_precision(points)
        return slopes[:, self._shrunk]
