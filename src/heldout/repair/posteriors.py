"""The problem that every repair solves: the ratio of two posteriors' normalising constants.

The second posterior is the first, tilted by a log-likelihood term. Leaving an observation out
tilts by minus its term, and the log ratio is then minus its leave-out score. Adding a held-out
observation to a fold's training data tilts by plus its term, and the log ratio is its score.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from heldout.core.mixing import relative_efficiency
from heldout.core.types import Flags, Floats
from heldout.models.contract import OfPoints
from heldout.models.failures import Abandoned, Reporting


class RepairError(Abandoned):
    """One repair cannot go on. The message is quoted in its finding."""


@dataclass(frozen=True, eq=False)
class PosteriorPair:
    """One posterior has the log density `base`, and the other has `base` plus `tilt`."""

    base: OfPoints
    tilt: OfPoints
    refit: Callable[[int], Floats] | None = None
    """The model's own sampler: it takes a seed, and gives (chain, draw, dim) tilted draws."""
    n_movable: int = 0
    """How many draws the budget allows to be moved by Metropolis steps, to check a match."""

    def reporting_failures(self) -> "PosteriorPair":
        """Return the same pair, with functions that raise `ModelFailure` in place of any error."""
        refit = self.refit and Reporting(self.refit)
        return replace(self, base=Reporting(self.base), tilt=Reporting(self.tilt), refit=refit)

    def evaluate(self, points: Floats) -> "Particles":
        """Evaluate both terms at the points. Where the base is zero, the tilt is not called."""
        base = evaluated(self.base, points)
        inside = base > -np.inf
        if inside.all():
            return Particles(points, base, evaluated(self.tilt, points))
        tilt = np.zeros(len(points))
        if inside.any():
            tilt[inside] = evaluated(self.tilt, points[inside])
        if (tilt == np.inf).any():
            raise RepairError("log_lik is -inf at a point where log_density is not")
        return Particles(points, base, tilt)

    def tilted(self, points: Floats) -> Floats:
        """Return the log density of the tilted posterior."""
        particles = self.evaluate(points)
        return particles.base + particles.tilt


class Particles(NamedTuple):
    """Draws, chain after chain, with the base log density and the tilt at each."""

    points: Floats
    base: Floats
    tilt: Floats
    n_chains: int = 1

    def take(self, which: slice | np.ndarray) -> "Particles":
        return Particles(self.points[which], self.base[which], self.tilt[which])

    def moved_to(self, other: "Particles", accepted: Flags) -> "Particles":
        """Return the particles with the accepted ones replaced by those of `other`."""
        return Particles(
            np.where(accepted[:, None], other.points, self.points),
            np.where(accepted, other.base, self.base),
            np.where(accepted, other.tilt, self.tilt),
        )


class LogRatio(NamedTuple):
    """An estimate of the log of the tilted posterior's normalising constant over the base's."""

    log_ratio: float
    method: str
    influence: Floats
    """Each base draw's first-order effect on it. Other estimates share those draws."""
    own_variance: float
    """The Monte Carlo variance from draws that were made for this estimate alone."""
    error: float
    """The Monte Carlo standard error, from both kinds of draws."""
    points: Floats
    log_weights: Floats
    """With these weights, `points` are a sample of the tilted posterior."""
    highest_tilt: float
    """The largest tilt at any of `points`. The estimate lacks whatever mass lies beyond it."""

    def divided_by(self, other: "LogRatio", n_chains: int) -> "LogRatio":
        """Divide this tilted posterior's constant by another's, found from the same base draws."""
        influence = self.influence - other.influence
        own_variance = self.own_variance + other.own_variance
        return self._replace(
            log_ratio=self.log_ratio - other.log_ratio,
            influence=influence,
            own_variance=own_variance,
            error=math.sqrt(own_variance + variance_of(influence, n_chains)),
        )


def evaluated(density: OfPoints, points: Floats) -> Floats:
    """Return a log density at the points. Overflow is allowed, but NaN abandons the repair."""
    # Moved draws reach places where the model overflows; -inf there is just zero density.
    with np.errstate(all="ignore"):
        values = np.asarray(density(points), dtype=np.float64)
    if np.isnan(values).any():
        raise RepairError("the model returned NaN at a moved draw")
    return values


def variance_of(influence: Floats, n_chains: int) -> float:
    """Return the Monte Carlo variance of an estimate on which the draws have this influence."""
    squares = float(influence @ influence)
    if not 0 < squares < math.inf:
        return squares
    return squares / min(relative_efficiency(influence.reshape(n_chains, -1)), 1.0)
