"""The two textbook methods: random-walk Metropolis and the Laplace approximation."""

import math

import numpy as np

from heldout.core.modes.newton import Ellipsoid, Target
from heldout.core.samplers.chains import Advance, Chains, RunLength, Sampler

# The walk starts at the mode and tunes nothing, so this need only spread the chains.
_WARMUP = 1000


def random_walk(
    target: Target, mode: Ellipsoid, length: RunLength, rng: np.random.Generator, advance: Advance
) -> Chains:
    """Walk from the mode, with a proposal covariance of 2.4²/dim times the inverse Hessian.

    That scale is the best for a normal target (Gelman, Roberts and Gilks 1996).
    """
    dim = len(mode.centre)
    warmup = _WARMUP if length.warmup is None else length.warmup
    proposal_root = mode.root.T * (2.4 / math.sqrt(dim))
    current = np.tile(mode.centre, (length.chains, 1))
    log_p = target.log_density(current)
    points = np.empty((length.chains, length.draws, dim))
    accepted = 0
    for step in range(-warmup, length.draws):
        proposed = current + rng.standard_normal(current.shape) @ proposal_root
        proposed_log_p = target.log_density(proposed)
        accepts = proposed_log_p > log_p - rng.standard_exponential(length.chains)
        current[accepts], log_p[accepts] = proposed[accepts], proposed_log_p[accepts]
        if step >= 0:
            points[:, step] = current
            accepted += int(np.count_nonzero(accepts))
        advance(1 / (warmup + length.draws))
    return Chains(
        points,
        Sampler.RANDOM_WALK,
        acceptance=accepted / (length.chains * length.draws),
        evaluations=length.chains * (warmup + length.draws),
    )


def laplace(mode: Ellipsoid, length: RunLength, rng: np.random.Generator) -> Chains:
    """Return independent draws from the normal approximation at the mode, and their density."""
    dim = len(mode.centre)
    standard = rng.standard_normal((length.chains, length.draws, dim))
    log_q = -(np.square(standard).sum(axis=-1) + dim * math.log(2 * math.pi)) / 2 - mode.log_volume
    return Chains(mode.place(standard), Sampler.LAPLACE, 1.0, 0, log_q)
