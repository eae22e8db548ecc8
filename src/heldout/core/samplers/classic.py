"""The two textbook methods: random-walk Metropolis and the Laplace approximation."""

import math

import numpy as np

from heldout.core.modes.newton import Ellipsoid, Target
from heldout.core.samplers.chains import Advance, Chains, RunLength, Sampler

# The walk starts at the mode and tunes nothing, so this need only spread the chains.
_WARMUP = 1000
# A walk that accepts a quarter of its steps rests for longer than this only once in ten.
_MOST_AHEAD = 8


def random_walk(
    target: Target,
    mode: Ellipsoid,
    length: RunLength,
    rng: np.random.Generator,
    advance: Advance,
    *,
    at_once: float,
) -> Chains:
    """Walk from the mode, with a proposal covariance of 2.4²/dim times the inverse Hessian.

    That scale is the best for a normal target (Gelman, Roberts and Gilks 1996). The density takes
    about `at_once` points in twice the time of one. So each call judges a chain's next few steps
    from where it stands, and any after an accepted one are judged again. The walk is unchanged.
    """
    dim, chains = len(mode.centre), np.arange(length.chains)
    warmup = _WARMUP if length.warmup is None else length.warmup
    n_steps = warmup + length.draws
    moves, tolerated = np.empty((len(chains), n_steps, dim)), np.empty((len(chains), n_steps))
    proposal_root = mode.root.T * (2.4 / math.sqrt(dim))
    # Drawing step by step makes a longer run begin as a shorter one does.
    for step in range(n_steps):
        moves[:, step] = rng.standard_normal((len(chains), dim)) @ proposal_root
        tolerated[:, step] = rng.standard_exponential(len(chains))
    ahead = np.arange(int(np.clip(at_once / length.chains, 1, _MOST_AHEAD)))
    current = np.tile(mode.centre, (length.chains, 1))
    log_p, taken = target.log_density(current), np.zeros(length.chains, dtype=np.intp)
    accepted = np.zeros(tolerated.shape, dtype=bool)
    while (least := taken.min()) < n_steps:
        steps = chains[:, None], np.minimum(taken[:, None] + ahead, n_steps - 1)
        proposed = current[:, None] + moves[steps]
        heights = target.log_density(np.concatenate(proposed)).reshape(length.chains, -1)
        accepts = (heights > log_p[:, None] - tolerated[steps]) & (taken[:, None] < n_steps)
        moved, first = accepts.any(axis=1), accepts.argmax(axis=1)
        own = chains[moved], first[moved]
        current[moved], log_p[moved] = proposed[own], heights[own]
        accepted[moved, steps[1][own]] = True
        taken = np.minimum(taken + np.where(moved, first + 1, len(ahead)), n_steps)
        advance((taken.min() - least) / n_steps)
    moves[~accepted] = 0
    moves[:, 0] += mode.centre
    points = moves.cumsum(axis=1, out=moves)[:, warmup:]
    return Chains(points, Sampler.RANDOM_WALK, float(accepted[:, warmup:].mean()), accepted.size)


def laplace(mode: Ellipsoid, length: RunLength, rng: np.random.Generator) -> Chains:
    """Return independent draws from the normal approximation at the mode, and their density."""
    dim = len(mode.centre)
    standard = rng.standard_normal((length.chains, length.draws, dim))
    log_q = -(np.square(standard).sum(axis=-1) + dim * math.log(2 * math.pi)) / 2 - mode.log_volume
    return Chains(mode.place(standard), Sampler.LAPLACE, 1.0, 0, log_q)
