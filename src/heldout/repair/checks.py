"""What must hold of a model before observations can be taken out of its density."""

import math

import numpy as np

from heldout.core.logspace import resampled, softmax
from heldout.core.mixing import effective_size
from heldout.core.types import Floats, Indices
from heldout.models.failures import EXPECTED_FAILURES
from heldout.models.model import Model
from heldout.repair.affine import Affine
from heldout.repair.omission import Omission, Omissions
from heldout.repair.posteriors import RepairError, evaluated
from heldout.repair.stretching import evaluate_leniently, shares_beyond

# Bounds are sought at as many draws as give about this many terms.
_PROBED_VALUES = 2**20
# A log-likelihood that varies by more than this over the draws may reach -inf by underflow.
_STEEP = 15
# A bound is located to a thousandth of its distance from a draw.
_HALVINGS = 10
# This many draws are stretched. A k that passes leaves about a twentieth of the mass beyond them.
_PROBED, _MOST_BEYOND = 200, 0.3


def check_density_fits_draws(model: Model, draws: Floats, rng: np.random.Generator) -> None:
    """Refuse a log density that the draws plainly did not come from.

    Under the right density, its slope averages 0 in every direction, and -dim along the line from
    the mean (Stein's identity).
    """
    if model.evaluation.built_in:
        return
    thinned = draws[:, :: max(draws[..., 0].size // 1000, 1)]
    points = thinned.reshape(-1, draws.shape[-1])
    shape, dim = Affine.fitted(points), points.shape[1]
    directions = np.linalg.qr(rng.standard_normal((dim, min(dim, 4))))[0].T
    moves = [(shape(direction) - shape.shift, 0.0) for direction in directions]
    moves.append(((points - shape.shift) / dim, -1.0))
    for move, expected in moves:
        ahead, behind = (
            evaluated(model.log_density, points + step * move) for step in (0.01, -0.01)
        )
        if not (np.isfinite(ahead) & np.isfinite(behind)).all():
            return  # At the edge of a support, the identity does not hold.
        slopes = ((ahead - behind) / 0.02).reshape(len(thinned), -1)
        gap = abs(slopes.mean() - expected)
        if gap > 0.35 and gap > 6 * slopes.std() / math.sqrt(effective_size(slopes)):
            raise RepairError(
                "log_density does not describe the draws; it must be the whole log posterior, "
                "prior and Jacobian included, on the unconstrained scale that the draws are on"
            )


def bounding_units(omissions: Omissions) -> Indices:
    """Find the units that alone give a likelihood of zero to points just beyond the draws.

    The largest observation under a uniform does so. Leaving it out frees a region where no draw
    lies, so k shows nothing; nor can a term of -inf be taken out of the density.
    """
    model, rows, groups = omissions.model, omissions.rows, omissions.groups
    if model.evaluation.built_in or model.dependent:
        return rows[:0]
    points = model.flat_points
    some = points[:: math.ceil(len(points) / np.clip(_PROBED_VALUES // len(rows), 8, 200))]
    centre = points.mean(axis=0)
    beyond = centre - 1.5 * (some - centre)
    try:
        with np.errstate(all="ignore"):
            beside = model.log_lik(beyond, rows)
    except Exception:  # The model's own code may raise anything.
        return rows[:0]
    counts = np.ones(len(rows)) if omissions.counts is None else omissions.counts
    owners = np.arange(len(rows)) if groups is None else groups.codes
    ruled_out = (beside == -np.inf) & (counts > 0)
    found: dict[int, list[int]] = {}
    for place in np.flatnonzero(ruled_out.any(axis=1)).tolist():
        culprits = np.flatnonzero(ruled_out[place])
        whole = groups is not None or counts[culprits[0]] == 1
        if whole and len(set(owners[culprits])) == 1:
            found.setdefault(int(owners[culprits[0]]), []).append(place)
    return np.array(
        [u for u, at in sorted(found.items()) if _bounds(omissions[u], some, beyond, at)], np.intp
    )


def falls_back(omission: Omission) -> bool:
    """Tell whether much of the posterior without a unit lies beyond all the draws.

    It does if the unit alone informs a parameter, which then falls back on a far wider prior. The
    true k is 1, yet one run in twelve estimates it below the threshold.
    """
    pair, draws = omission.posteriors().reporting_failures(), omission.model.flat_points
    rng = np.random.default_rng(0)
    try:
        weights = softmax(evaluated(pair.tilt, draws))
        particles = pair.evaluate(draws[resampled(weights, rng, _PROBED)])
    except EXPECTED_FAILURES:
        return False
    return shares_beyond(pair, particles, 1.0, rng, draws) > _MOST_BEYOND * _PROBED


def _bounds(omission: Omission, draws: Floats, beyond: Floats, ruled_out: list[int]) -> bool:
    """Tell whether the posterior without a unit has mass where the unit's term drops to -inf.

    That edge lies between each of the `draws` and its point `beyond`, at the places `ruled_out`.
    A probability that rounds to 1 makes such an edge too, but far out where there is no mass.
    """
    pair, inside, outside = omission.posteriors(), draws[ruled_out], beyond[ruled_out]
    for _ in range(_HALVINGS):
        middle = (inside + outside) / 2
        possible = np.isfinite(evaluate_leniently(pair, middle)[0])[:, None]
        inside, outside = np.where(possible, middle, inside), np.where(possible, outside, middle)
    at_edge, at_draws = (np.add(*evaluate_leniently(pair, points)) for points in (inside, draws))
    if at_edge.max() < at_draws.min() - _STEEP:
        return False
    # A term that already falls steeply over the draws may merely have underflowed.
    return bool(np.ptp(omission.term(omission.model.flat_points)) < _STEEP)
