"""The mass of a leave-out posterior that lies beyond all the draws, where Pareto k cannot see it.

A parameter that only one unit informs, such as a study's effect, falls back on its prior when that
unit is left out. If the prior is a narrow core with a heavy tail, the likelihood keeps every draw
in the core. The importance ratios then look tame, and the score is too high by the tail's mass.
That is a few percent, too little to notice in one unit, but it adds up over all of them.

The mass is measured by quadrature along rays. From each of a few draws, the unit's own parameters
are scaled about their median by a geometric series of factors. Summing the leave-out density along
a ray, and dividing by the same sum of the full density, gives an unbiased estimate of the mass of
any region, however seldom the sampler goes there.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from heldout.core.logspace import log_sum_exp
from heldout.core.types import Floats, Indices
from heldout.effects.discovery.reach import rows_reached
from heldout.repair.omission import Omission, Omissions
from heldout.repair.stretching import evaluate_leniently

# From a sixteenth of a draw's distance from the median, to 400,000 times that distance.
_FACTORS = 2.5 ** np.arange(-3, 15)
# These hold the cost to about two passes over 4,000 draws, for units of one parameter each.
_N_RAYS, _MOST_UNITS = 16, 32
# Enough for an intercept and two slopes.
_MOST_SINGLY = 3


class Rays(NamedTuple):
    """Points along rays in some coordinates, which together sample a leave-out posterior."""

    tilts: Floats
    """Each point's log importance ratio, which is minus the unit's log-likelihood."""
    shares: Floats
    """Each point's share of the posterior's mass."""


@dataclass(frozen=True, eq=False)
class Tails:
    """The leave-out posteriors of the units that have parameters of their own."""

    units: Indices
    """All such units."""
    rays: dict[int, list[Rays]]
    """The rays of a random sample of those units."""

    def share_beyond(self, unit: int, tilt: float) -> float:
        """Return the share of a unit's leave-out posterior where the log ratio exceeds `tilt`."""
        # A tail that the rays do not point along is underestimated, so the largest share counts.
        return max(float(rays.shares[rays.tilts > tilt].sum()) for rays in self.rays[unit])


def trace_tails(omissions: Omissions) -> Tails | None:
    """Trace rays for a sample of the units. Return None if none has a parameter of its own."""
    if not (own := own_coordinates(omissions)):
        return None
    units, rng = np.array(sorted(own)), np.random.default_rng(0)
    draws = omissions.model.flat_points
    rays = {}
    for unit in rng.permutation(units)[:_MOST_UNITS].tolist():
        starts, together = draws[rng.choice(len(draws), _N_RAYS)], np.array(own[unit])
        # A heavy tail may belong to all of a unit's parameters together, or to one of them.
        singly = rng.permutation(together)[:_MOST_SINGLY, None] if len(together) > 1 else ()
        rays[unit] = [
            _trace(omissions[unit], starts, coordinates) for coordinates in (together, *singly)
        ]
    return Tails(units, rays)


def own_coordinates(omissions: Omissions) -> dict[int, list[int]]:
    """Return, for each unit, the coordinates that enter its term and no other observation's."""
    model, groups = omissions.model, omissions.groups
    unit_of = np.full(model.n_obs, -1)
    unit_of[omissions.rows] = np.arange(len(omissions.rows)) if groups is None else groups.codes
    own: dict[int, list[int]] = {}
    for coordinate, rows in enumerate(rows_reached(model)):
        units = unit_of[rows]
        if len(units) and units[0] >= 0 and (units == units[0]).all():
            own.setdefault(int(units[0]), []).append(coordinate)
    return own


def _trace(omission: Omission, starts: Floats, coordinates: Indices) -> Rays:
    centre = np.median(omission.model.flat_points[:, coordinates], axis=0)
    points = np.tile(starts, (len(_FACTORS), 1, 1))
    points[..., coordinates] = centre + _FACTORS[:, None, None] * (starts[:, coordinates] - centre)
    points = points.reshape(-1, starts.shape[1])
    base, tilt = evaluate_leniently(omission.posteriors(), points)
    log_volumes = len(coordinates) * np.log(_FACTORS)
    full = base.reshape(len(_FACTORS), -1) + log_volumes[:, None]
    with np.errstate(invalid="ignore"):
        log_masses = (full - log_sum_exp(full)).ravel() + tilt
        shares = np.nan_to_num(np.exp(log_masses - log_sum_exp(log_masses)))
    return Rays(tilt, shares)
