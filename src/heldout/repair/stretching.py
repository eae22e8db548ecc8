"""Stretching draws about their centre, to reach mass that lies far beyond them.

Without its one informative observation, a parameter may fall back on a wide prior. Affine maps and
local moves then stop short, and nothing in the draws themselves shows it.
"""

import math

import numpy as np

from heldout.core.types import Flags, Floats
from heldout.repair.posteriors import Particles, PosteriorPair

# Draws are stretched by random factors of up to 50.
_WIDEST = math.log(50)
# True draws leave about one draw's share of the mass beyond them, and seldom this many.
_MOST_SHARES = 8
# Beyond this, rounding leaves nothing of the sum of base and tilt.
_LARGEST_TILT = 1e13


def falls_short(
    pair: PosteriorPair, particles: Particles, power: float, rng: np.random.Generator
) -> bool:
    """Tell whether base + power * tilt has much mass at higher tilts than these draws reach.

    The draws are stretched about their median. A stretch keeps the normalising constant, so the
    mean density ratio at those that pass the highest tilt is a lower bound on the share of mass
    there.
    """
    log_factors = rng.uniform(0, _WIDEST, len(particles.points))
    there, log_ratios = _stretched(pair, particles, power, log_factors, rng)
    beyond = log_ratios[there.tilt > particles.tilt.max()]
    return bool(np.exp(np.minimum(beyond, 50)).sum() > _MOST_SHARES)


def stretch_move(
    pair: PosteriorPair, particles: Particles, power: float, rng: np.random.Generator
) -> Particles:
    """Make one Metropolis move by a random stretch, which can cross orders of magnitude."""
    n_draws = len(particles.points)
    log_factors = rng.choice([0.7, 2.0], n_draws) * rng.standard_normal(n_draws)
    there, log_odds = _stretched(pair, particles, power, log_factors, rng)
    return particles.moved_to(there, -rng.standard_exponential(n_draws) < log_odds)


def _stretched(
    pair: PosteriorPair,
    particles: Particles,
    power: float,
    log_factors: Floats,
    rng: np.random.Generator,
) -> tuple[Particles, Floats]:
    """Return the stretched draws and their log ratios. Some are stretched along one axis only."""
    centre = np.median(particles.points, axis=0)
    offsets = particles.points - centre
    along: Flags = (rng.random((len(offsets), 1)) < 0.5) | _freest_axis(offsets, particles.tilt)
    log_scales = log_factors[:, None] * along
    points = centre + offsets * np.exp(log_scales)
    base, tilt = evaluate_leniently(pair, points)
    log_ratios = base - particles.base + power * (tilt - particles.tilt) + log_scales.sum(axis=1)
    return Particles(points, base, tilt), log_ratios


def _freest_axis(offsets: Floats, tilt: Floats) -> Flags:
    """Mark the coordinate in which the draws of the highest tilt stand out most."""
    squares = np.square(offsets)
    highest = squares[tilt >= np.quantile(tilt, 0.9)].mean(axis=0)
    usual = squares.mean(axis=0)
    return np.arange(len(usual)) == np.argmax(highest / np.where(usual > 0, usual, 1))


def evaluate_leniently(pair: PosteriorPair, points: Floats) -> tuple[Floats, Floats]:
    """Return the base and the tilt. A model that breaks down so far out has no mass there."""
    try:
        with np.errstate(all="ignore"):
            base, tilt = (np.asarray(term(points), np.float64) for term in (pair.base, pair.tilt))
    except Exception:  # The model's own code may raise anything.
        base = tilt = np.full(len(points), np.nan)
    usable = np.isfinite(base) & (np.abs(tilt) < _LARGEST_TILT)
    return np.where(usable, base, -np.inf), np.where(usable, tilt, 0.0)
