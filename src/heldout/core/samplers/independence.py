"""Metropolis-Hastings with proposals that ignore the current point, so all are evaluated at once.

The proposal is a multivariate t, tuned by importance sampling. It is quick where the posterior is
roughly elliptical, and its weights reveal when that is not so.
"""

import math
from typing import NamedTuple

import numpy as np

from heldout.core.logspace import log_mean_exp, softmax
from heldout.core.optimising import Ellipsoid, Target
from heldout.core.samplers.chains import Advance, Chains, Plan
from heldout.core.types import Floats, Indices

_PILOT = 1000
_TUNING_ROUNDS = 4
_DEGREES = (5.0, 12.0, 40.0, 400.0)
# This share of the proposals has very heavy tails, which keeps the weights bounded.
_HEAVY_SHARE, _HEAVY_DEGREES = 0.1, 3.0
_GOOD_EFFICIENCY, _LEAST_EFFICIENCY = 0.7, 0.2
# The most kept draws for which a chain may be expected to rest at one point.
_LONGEST_REST = 10
_MOST_THINNING = 10
_PIECES = 16


class _Proposal(NamedTuple):
    shape: Ellipsoid
    degrees: float

    def draw(self, n: int, rng: np.random.Generator) -> Floats:
        degrees = np.where(rng.random(n) < _HEAVY_SHARE, _HEAVY_DEGREES, self.degrees)
        stretch = np.sqrt(degrees / rng.chisquare(degrees))
        return self.shape.place(rng.standard_normal((n, len(self.shape.centre))) * stretch[:, None])

    def log_density(self, points: Floats) -> Floats:
        squares, dim = np.square(self.shape.standardise(points)).sum(axis=1), points.shape[1]
        body = math.log1p(-_HEAVY_SHARE) + _log_t(squares, self.degrees, dim)
        tails = math.log(_HEAVY_SHARE) + _log_t(squares, _HEAVY_DEGREES, dim)
        return np.logaddexp(body, tails) - self.shape.log_volume


class _Sample(NamedTuple):
    points: Floats
    log_p: Floats
    log_weights: Floats

    @property
    def weights(self) -> Floats:
        return softmax(self.log_weights)

    @property
    def heaviest(self) -> float:
        """The largest weight, over the mean."""
        return float(self.weights.max()) * len(self.points)

    @property
    def efficiency(self) -> float:
        """The effective share of the points."""
        if not np.isfinite(self.log_weights.max()):
            return 0.0
        return float(1 / np.square(self.weights).sum() / len(self.points))


def independence(
    target: Target,
    mode: Ellipsoid,
    plan: Plan,
    rng: np.random.Generator,
    advance: Advance,
    *,
    thrifty: bool,
) -> Chains | None:
    """Posterior draws, or None where no proposal fits well enough to be trusted.

    Chains are thinned until their draws are nearly independent; half as much when `thrifty`.
    """
    n_pilot = max(_PILOT, plan.chains * (plan.warmup or 0))
    proposal = _Proposal(mode, max(12.0, 4.0 * len(mode.centre)))
    evaluations, previous = 0, 0.0
    for rounds_left in reversed(range(_TUNING_ROUNDS)):
        pilot = _weigh(target, proposal, n_pilot, rng)
        evaluations += n_pilot
        if pilot.efficiency * n_pilot < 2 * len(mode.centre):
            return None
        stalled = pilot.efficiency < 1.1 * previous and pilot.efficiency >= 2 * _LEAST_EFFICIENCY
        if pilot.efficiency >= _GOOD_EFFICIENCY or stalled or rounds_left == 0:
            break
        proposal, previous = _tuned(proposal, pilot), pilot.efficiency
    if pilot.efficiency < _LEAST_EFFICIENCY:
        return None

    thinning = math.ceil((0.75 if thrifty else 1.5) / pilot.efficiency)
    n_kept = plan.chains * plan.draws
    sample = _weigh(target, proposal, n_kept * thinning, rng, advance)
    # A chain rests at a point for as many steps as its weight is times the mean.
    while (needed := math.ceil(sample.heaviest / _LONGEST_REST)) > thinning:
        if needed > _MOST_THINNING:
            return None
        more = _weigh(target, proposal, n_kept * (needed - thinning), rng)
        sample, thinning = _Sample(*map(np.concatenate, zip(sample, more, strict=True))), needed

    starts = rng.choice(n_pilot, plan.chains, p=pilot.weights)
    visited = _walk(sample.log_weights, pilot.log_weights[starts], rng)
    acceptance = float(np.mean(visited.ravel() == np.arange(visited.size)))
    kept = np.vstack([sample.points, pilot.points[starts]])[visited[:, thinning - 1 :: thinning]]
    return Chains(kept, "independence sampler", acceptance, evaluations + len(sample.points))


def _weigh(
    target: Target,
    proposal: _Proposal,
    n: int,
    rng: np.random.Generator,
    advance: Advance | None = None,
) -> _Sample:
    points = proposal.draw(n, rng)
    pieces = []
    for piece in np.array_split(points, 1 if advance is None else min(_PIECES, n // _PILOT + 1)):
        pieces.append(target.log_density(piece))
        if advance is not None:
            advance(len(piece) / n)
    log_p = np.concatenate(pieces)
    return _Sample(points, log_p, log_p - proposal.log_density(points))


def _tuned(proposal: _Proposal, sample: _Sample) -> _Proposal:
    """The proposal whose weights would vary least, as estimated from this sample."""
    weights, dim = sample.weights, sample.points.shape[1]
    effective = sample.efficiency * len(weights)
    standard = proposal.shape.standardise(sample.points)
    mean = weights @ standard
    covariance = (standard - mean).T * weights @ (standard - mean)
    trust = effective / (effective + 2 * dim)
    root = proposal.shape.root @ np.linalg.cholesky(trust * covariance + (1 - trust) * np.eye(dim))
    centre = proposal.shape.place(mean)

    def cost(candidate: _Proposal) -> float:
        ratios = sample.log_weights + sample.log_p - candidate.log_density(sample.points)
        # Moments fitted to this very sample look better on it than they are.
        flattery = 0 if candidate.shape is proposal.shape else dim * (dim + 3) / (2 * effective)
        return float(log_mean_exp(ratios)) + flattery

    candidates = [_Proposal(proposal.shape, degrees) for degrees in _DEGREES]
    candidates += [_Proposal(Ellipsoid(centre, root * math.sqrt(1 - 1 / d)), d) for d in _DEGREES]
    return min(candidates, key=cost)


def _walk(log_weights: Floats, at_starts: Floats, rng: np.random.Generator) -> Indices:
    """Which proposal each chain holds at each step. The starts are numbered after them."""
    n = len(log_weights)
    length = n // len(at_starts)
    heights = log_weights.tolist()
    bars = (log_weights + rng.standard_exponential(n)).tolist()
    visited = []
    for chain, height in enumerate(at_starts.tolist()):
        held = n + chain
        for step in range(chain * length, (chain + 1) * length):
            if bars[step] > height:
                held, height = step, heights[step]
            visited.append(held)
    return np.array(visited).reshape(-1, length)


def _log_t(squares: Floats, degrees: float, dim: int) -> Floats:
    power = (degrees + dim) / 2
    scale = math.lgamma(power) - math.lgamma(degrees / 2) - dim / 2 * math.log(degrees * math.pi)
    return scale - power * np.log1p(squares / degrees)
