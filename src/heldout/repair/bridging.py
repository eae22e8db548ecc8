"""Bridge sampling between draws from both posteriors (Meng and Wong 1996).

Averaging the likelihood over a refit's draws is not exact: they miss the region where an
influential observation is likely. The original draws cover it, and the bridge uses both.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from heldout.core.logspace import log_mean_exp, softmax
from heldout.core.types import Floats
from heldout.repair.affine import Affine, halves
from heldout.repair.posteriors import (
    LogRatio,
    Particles,
    PosteriorPair,
    RepairError,
    evaluated,
    variance_of,
)

# A plain bridge with a smaller error is not worth warping.
_GOOD_ERROR = 0.02
# Log ratios are clipped here, so that infinite ones still give a finite bracket.
_FARTHEST = 1e12


class BridgeSolution(NamedTuple):
    """A log ratio of normalising constants, with the first-order effect of each draw on it.

    `influence_from` is for the draws of the first posterior, and `influence_to` for the second's.
    """

    log_ratio: float
    influence_from: Floats
    influence_to: Floats
    sound: bool
    """False if the two sets of draws cannot both be from their densities."""


def solve_bridge(at_start: Floats, at_end: Floats) -> BridgeSolution:
    """Find the log ratio of constants from the log ratio of densities at each side's draws.

    It is the fixed point of the iteration in Meng and Wong (1996, eq. 4.1), with the two sides
    given equal weight.
    """
    from scipy.optimize import brentq

    at_start, at_end = (np.clip(side, -_FARTHEST, _FARTHEST) for side in (at_start, at_end))

    def log_shares(guess: float) -> tuple[Floats, Floats]:
        return -np.logaddexp(0, guess - at_start), -np.logaddexp(0, at_end - guess)

    def imbalance(guess: float) -> float:
        start, end = log_shares(guess)
        return float(log_mean_exp(start) - log_mean_exp(end))

    # The same root as the usual fixed point, which crawls when the overlap is small.
    low, high = sorted((float(np.median(at_start)), float(np.median(at_end))))
    if not imbalance(low - 20) >= 0 >= imbalance(high + 20):
        raise RepairError("the draws with and without it could not be bridged")
    log_ratio = brentq(imbalance, low - 20, high + 20, xtol=1e-8, maxiter=500)
    start, end = map(softmax, log_shares(log_ratio))
    sound = _have_one_mean((at_start - log_ratio, start), (at_end - log_ratio, end))
    return BridgeSolution(log_ratio, start - 1 / len(start), 1 / len(end) - end, sound)


def _have_one_mean(*sides: tuple[Floats, Floats]) -> bool:
    """Tell whether the sides agree. Weighted by their shares, they sample one distribution.

    Draws that never reached their target would otherwise give a wrong ratio with a small error.
    """
    means = [weights @ values for values, weights in sides]
    variance = sum(
        np.square(weights * (values - mean)).sum()
        for (values, weights), mean in zip(sides, means, strict=True)
    )
    return bool(abs(means[0] - means[1]) < 0.1 + 8 * math.sqrt(variance))


def bridge(pair: PosteriorPair, start: Particles, end: Floats, *, n_chains: int) -> LogRatio:
    """Estimate the log ratio from draws of both posteriors.

    `start` holds those of the base, and `end` holds `n_chains` chains of the tilted one.
    """
    end_tilts = evaluated(pair.tilt, end)

    def estimate(solution: BridgeSolution) -> LogRatio:
        own_variance = variance_of(solution.influence_to, n_chains) if solution.sound else math.inf
        return bridged([solution], "bridge", start, end, end_tilts, own_variance)

    plain = estimate(solve_bridge(start.tilt, end_tilts))
    if plain.error < _GOOD_ERROR:
        return plain
    return min(plain, estimate(_solve_warped(pair, start, end)), key=lambda one: one.error)


def bridged(
    steps: Sequence[BridgeSolution],
    method: str,
    start: Particles,
    end: Floats,
    end_tilts: Floats,
    own_variance: float,
) -> LogRatio:
    """Add up the bridges that lead from `start` to the draws `end`, whose tilts are given."""
    log_ratio, influence = sum(step.log_ratio for step in steps), steps[0].influence_from
    error = math.sqrt(own_variance + variance_of(influence, start.n_chains))
    log_weights = np.full(len(end), -math.log(len(end)))
    return LogRatio(
        log_ratio, method, influence, own_variance, error, end, log_weights, float(end_tilts.max())
    )


def _solve_warped(pair: PosteriorPair, start: Particles, end: Floats) -> BridgeSolution:
    """Bridge after mapping each posterior's draws onto the other's (Meng and Schilling 2002)."""
    at_start, at_end = np.empty(len(start.points)), pair.tilted(end)
    for (learn, use), (learn_end, use_end) in zip(
        halves(len(at_start)), halves(len(end)), strict=True
    ):
        forward = Affine.fitted(start.points[learn]).inverse().then(Affine.fitted(end[learn_end]))
        at_start[use] = pair.tilted(forward(start.points[use])) - start.base[use]
        with np.errstate(invalid="ignore"):
            at_end[use_end] -= evaluated(pair.base, forward.inverse()(end[use_end]))
        at_start[use] += forward.log_jacobian
        at_end[use_end] += forward.log_jacobian
    # A refit can reach points where the omitted term is -inf, and cannot be subtracted.
    if not (at_end > -np.inf).all():
        return BridgeSolution(math.nan, np.zeros(len(at_start)), np.zeros(len(end)), sound=False)
    return solve_bridge(at_start, at_end)
