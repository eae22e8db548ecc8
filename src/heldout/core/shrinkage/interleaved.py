"""A horseshoe within the alternating sampler, for regressions with many effects."""

import numpy as np

from heldout.core.samplers.alternating import LatentTarget
from heldout.core.samplers.driver import Rates
from heldout.core.shrinkage.horseshoe import Horseshoe
from heldout.core.shrinkage.moves import ScaleMoves
from heldout.core.shrinkage.quadratic import DIFFERENCE, Roles, positive_definite
from heldout.core.types import Floats, Indices


class GivenScales:
    """A target times the horseshoe given its scales, under which the coefficients are normal.

    It is both the target and the `Scales` of the alternating sampler.
    """

    def __init__(
        self, target: LatentTarget, prior: Horseshoe, roles: Roles, rng: np.random.Generator
    ) -> None:
        self._target, self._roles, self._shrunk = target, roles, prior.shrunk
        self._moves = ScaleMoves(target.log_density, prior, roles, rng)
        self.steps, self.precision = self._moves.steps, self._moves.prior_precision()

    def log_density(self, points: Floats) -> Floats:
        return self._target.log_density(points) - np.vecdot(self.precision * points, points) / 2

    def latent_gradient(self, points: Floats) -> Floats:
        return self._target.latent_gradient(points) - self.precision * points

    @np.errstate(all="ignore")
    def move(self, points: Floats) -> tuple[Floats, Rates]:
        """Move each chain's scales, and return its point with the coefficients that moved too."""
        moves = self._moves
        # The quadratic must not depend on the coefficients that jump, only on all else.
        anchors = points.copy()
        anchors[:, self._shrunk] = self._centre
        moves.points, moves.log_p = points, self._target.log_density(points)
        rates = moves.move(self._slopes(anchors) + self._centre @ self._curvature)
        self.precision = moves.prior_precision()
        return moves.points, rates

    def select(self, chains: Indices) -> None:
        self._moves.select(chains)
        self.precision = self._moves.prior_precision()

    def reshape(self, visited: Floats) -> None:
        """Approximate the target in the shrunk coefficients by a quadratic, at the draws' mean."""
        point = visited.mean(axis=0)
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
