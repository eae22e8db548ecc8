"""Metropolis-Hastings with proposals that ignore the current point, so all are evaluated at once.

The proposal is tuned by importance sampling. It is quick wherever a few multivariate t
distributions can cover the posterior, and its weights reveal when they cannot. This is the
independence chain of Tierney (1994).
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from heldout.core.modes.newton import Mode, Target
from heldout.core.modes.search import mass_shares
from heldout.core.samplers.chains import Advance, Chains, RunLength, Sampler, unobserved
from heldout.core.samplers.proposals import (
    MOST_TUNED_DIMENSIONS,
    Proposal,
    WeightedSample,
    tuned,
    tuned_by_mode,
)
from heldout.core.types import Floats, Indices

# A pilot is an importance sample from which the proposal is tuned. One of this size gives the
# covariance of 20 dimensions about five points for each of its entries.
_PILOT = 1000
_TUNING_ROUNDS, _ATTEMPTS = 8, 3
# Efficiency is the effective share of an importance sample. Tuning stops at the first, or at the
# second if it no longer improves. Under the third, chains would be thinned over tenfold.
_GOOD_EFFICIENCY, _FAIR_EFFICIENCY, _LEAST_EFFICIENCY = 0.7, 0.45, 0.15
# The most kept draws for which a chain may be expected to rest at one point.
_LONGEST_REST = 10
_MOST_THINNING = 10
# A long sample is evaluated in this many pieces, which is how often a progress bar moves.
_PIECES = 16

Retune = Callable[..., Proposal]


def independence(
    target: Target,
    modes: Sequence[Mode],
    length: RunLength,
    rng: np.random.Generator,
    advance: Advance,
    *,
    thrifty: bool,
) -> Chains | None:
    """Return posterior draws, or None where no proposal fits well enough to be trusted.

    Chains are thinned until their draws are nearly independent; half as much when `thrifty`.
    """
    n_pilot = max(_PILOT, length.chains * (length.warmup or 0))
    n_kept = length.chains * length.draws
    proposal, retune = _first_proposal(modes)
    runs: list[tuple[Proposal, WeightedSample]] = []
    for _ in range(_ATTEMPTS):
        if not _tune(target, proposal, retune, runs, n_pilot, rng):
            return None
        proposal, pilot = runs[-1]
        thinning = math.ceil((0.75 if thrifty else 1.5) / pilot.efficiency)
        sample = _importance_sample(target, proposal, n_kept * thinning, rng, advance)
        # A chain rests at a point for as many steps as its weight is times the mean.
        while thinning < (needed := math.ceil(sample.heaviest / _LONGEST_REST)) <= _MOST_THINNING:
            more = _importance_sample(target, proposal, n_kept * (needed - thinning), rng)
            sample, thinning = WeightedSample.joined([sample, more]), needed
        runs.append((proposal, sample))
        if needed <= thinning:
            break
        # The long run met a region that the pilots missed.
        proposal = retune(proposal, WeightedSample.pooled(runs), rng, split=True)
    else:
        return None

    starts = rng.choice(n_pilot, length.chains, p=pilot.weights)
    visited = _accept_reject(sample.log_weights, pilot.log_weights[starts], rng)
    acceptance = float(np.mean(visited.ravel() == np.arange(visited.size)))
    kept = np.vstack([sample.points, pilot.points[starts]])[visited[:, thinning - 1 :: thinning]]
    return Chains(kept, Sampler.INDEPENDENCE, acceptance, sum(len(s.points) for _, s in runs))


def covering(
    target: Target, modes: Sequence[Mode], rng: np.random.Generator, n_pilot: int = _PILOT
) -> Proposal:
    """Return a mixture of t distributions that is tuned to the target, starting at its modes."""
    runs: list[tuple[Proposal, WeightedSample]] = []
    _tune(target, *_first_proposal(modes), runs, n_pilot, rng)
    return runs[-1][0]


def _first_proposal(modes: Sequence[Mode]) -> tuple[Proposal, Retune]:
    """Return a proposal made from the modes' curvatures, and the function that improves it."""
    shapes = [mode.shape for mode in modes]
    if len(modes) == 1:
        return Proposal.single(shapes[0], max(12.0, 4.0 * len(shapes[0].centre))), tuned
    return Proposal.over_modes(shapes, mass_shares(modes)), tuned_by_mode


def _tune(
    target: Target,
    proposal: Proposal,
    retune: Retune,
    runs: list[tuple[Proposal, WeightedSample]],
    n_pilot: int,
    rng: np.random.Generator,
) -> bool:
    """Draw a pilot and retune the proposal to all of `runs`, until its efficiency levels off.

    Each proposal is appended to `runs` with its pilot. Return whether the last is good enough.
    """
    dim, previous = len(proposal.overall.centre), 0.0
    for _ in range(_TUNING_ROUNDS):
        pilot = _importance_sample(target, proposal, n_pilot, rng)
        runs.append((proposal, pilot))
        if pilot.effective <= (2 * dim if dim > MOST_TUNED_DIMENSIONS else 0):
            return False
        stalled = _FAIR_EFFICIENCY <= pilot.efficiency < 1.1 * previous
        if pilot.efficiency >= _GOOD_EFFICIENCY or stalled:
            return True
        split = len(runs) > 1 and dim <= MOST_TUNED_DIMENSIONS
        proposal = retune(proposal, WeightedSample.pooled(runs), rng, split=split)
        previous = pilot.efficiency
    return pilot.efficiency >= _LEAST_EFFICIENCY


def _importance_sample(
    target: Target,
    proposal: Proposal,
    n: int,
    rng: np.random.Generator,
    advance: Advance = unobserved,
) -> WeightedSample:
    points = proposal.draw(n, rng)
    pieces = []
    for piece in np.array_split(points, min(_PIECES, math.ceil(n / _PILOT))):
        pieces.append(target.log_density(piece))
        advance(len(piece) / n)
    log_p = np.concatenate(pieces)
    return WeightedSample(points, log_p, log_p - proposal.log_density(points))


def _accept_reject(log_weights: Floats, at_starts: Floats, rng: np.random.Generator) -> Indices:
    """Run Metropolis-Hastings through a list of proposals, which the chains share out in order.

    Return the index of the point that each chain holds at each step, as (chain, step). Chain c
    starts at the index len(log_weights) + c, whose log weight is in `at_starts`.
    """
    n = len(log_weights)
    n_steps = n // len(at_starts)
    proposed = log_weights.tolist()
    thresholds = (log_weights + rng.standard_exponential(n)).tolist()
    visited = []
    for chain, current in enumerate(at_starts.tolist()):
        held = n + chain
        for step in range(chain * n_steps, (chain + 1) * n_steps):
            if thresholds[step] > current:
                held, current = step, proposed[step]
            visited.append(held)
    return np.array(visited).reshape(-1, n_steps)
